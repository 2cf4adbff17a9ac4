//! The exact figures of one client.

use std::collections::BTreeMap;

use super::counting::TypedMessage;
use super::histograms::Histograms;
use super::inspection::InspectionCounters;
use crate::catalog::{Outcome, Role};
use crate::conversation::TypeIndex;
use crate::observation::{Level, Observation};
use crate::snapshot::{Compilations, Measure, Phases, SIZES_MEASURED, Slow, Timing};
use crate::time::Span;

#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// By sender.
    pub sizes: [ByType<Moments>; 2],
    /// By sender: those of the sizes that are [`Unrequested`](crate::snapshot::Unrequested).
    pub unrequested: [ByType<Moments>; 2],
    pub queries: ByType<QueryCounters>,
    pub endings: BTreeMap<(Outcome, Level), EndingCounters>,
    pub first_reply: Moments,
    pub encrypted_round_trips: Moments,
    /// Of its encrypted messages: the sizes by sender, and the round trips. A sum leaves them out.
    pub encrypted_histograms: Histograms,
    /// Requests and failures, which are rare enough to be kept as a snapshot has them.
    pub compilations: Compilations,
    /// Of the connections that have closed.
    pub phases: Phases,
    /// Longest first. The dominant query is named when a snapshot is taken, by its index here.
    pub slowest: Vec<(Slow, Option<TypeIndex>)>,
    pub inspection: InspectionCounters,
    pub seen: Option<Span>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct QueryCounters {
    pub wait: Moments,
    /// Those that asked it at least once.
    pub compilations: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct EndingCounters {
    pub count: u64,
    pub round_trips: Moments,
    pub duration: Moments,
}

/// A [`Measure`] without its histogram, in less than half the memory.
#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub count: u64,
    pub sum: u64,
    squares: u128,
    min: u64,
    max: u64,
}

impl Counters {
    /// It follows those of the two senders.
    pub const ROUND_TRIP_HISTOGRAM: usize = 2;

    #[inline]
    pub fn count_message(&mut self, message: &TypedMessage<'_>) {
        let Observation { sender, bytes, .. } = *message.observation;
        let sizes = self.sizes[sender as usize].get_or_default(message.of_type.index);
        if SIZES_MEASURED {
            sizes.record(bytes.into())
        } else {
            sizes.count_only(bytes.into())
        }
        if message.of_type.role == Role::Encrypted {
            self.count_encrypted(message);
        }
        if let Some(time) = message.time.or(message.received) {
            self.seen.get_or_insert(Span::at(time)).include(time);
        }
    }

    #[inline(never)]
    fn count_encrypted(&mut self, message: &TypedMessage<'_>) {
        let Observation { sender, bytes, .. } = *message.observation;
        // Their compilations are unknown, so they count for none.
        let index = message.of_type.index;
        self.unrequested[sender as usize].get_or_default(index).count_only(bytes.into());
        self.encrypted_histograms.record(sender as usize, bytes.into());
    }

    pub fn count_encrypted_round_trip(&mut self, time_us: u64) {
        self.encrypted_round_trips.record(time_us);
        self.encrypted_histograms.record(Self::ROUND_TRIP_HISTOGRAM, time_us);
    }

    /// The pairs of sender and type.
    pub fn rows(&self) -> usize {
        self.sizes.iter().map(ByType::len).sum()
    }

    pub fn is_among_slowest(&self, duration_us: u64) -> bool {
        self.slowest
            .get(Timing::SLOWEST_KEPT - 1)
            .is_none_or(|(last, _)| duration_us >= last.duration_us)
    }

    pub fn add_slow(&mut self, slow: (Slow, Option<TypeIndex>)) {
        self.slowest.insert(self.slowest.partition_point(|kept| kept.0 > slow.0), slow);
        self.slowest.truncate(Timing::SLOWEST_KEPT);
    }

    pub fn add(&mut self, other: &Self) {
        let ours = self.sizes.iter_mut().chain(&mut self.unrequested);
        for (ours, theirs) in ours.zip(other.sizes.iter().chain(&other.unrequested)) {
            theirs.iter().for_each(|(index, sizes)| ours.get_or_default(index).add(sizes));
        }
        for (index, theirs) in other.queries.iter() {
            let ours = self.queries.get_or_default(index);
            ours.wait.add(&theirs.wait);
            ours.compilations += theirs.compilations;
        }
        for (&key, theirs) in &other.endings {
            let ours = self.endings.entry(key).or_default();
            ours.count += theirs.count;
            ours.round_trips.add(&theirs.round_trips);
            ours.duration.add(&theirs.duration);
        }
        self.first_reply.add(&other.first_reply);
        self.encrypted_round_trips.add(&other.encrypted_round_trips);
        self.compilations.add(&other.compilations);
        self.phases.add(&other.phases);
        other.slowest.iter().for_each(|slow| self.add_slow(slow.clone()));
        self.inspection.add(&other.inspection);
        self.seen = Span::union(self.seen, other.seen);
    }
}

impl Default for Moments {
    fn default() -> Self {
        Self { count: 0, sum: 0, squares: 0, min: u64::MAX, max: 0 }
    }
}

impl Moments {
    #[inline]
    pub fn record(&mut self, value: u64) {
        self.add(&Self {
            count: 1,
            sum: value,
            squares: u128::from(value).pow(2),
            min: value,
            max: value,
        });
    }

    fn count_only(&mut self, value: u64) {
        self.count += 1;
        self.sum = self.sum.saturating_add(value);
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.sum = self.sum.saturating_add(other.sum);
        self.squares = self.squares.saturating_add(other.squares);
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    pub fn measure(&self, histogram: Vec<(u64, u64)>) -> Measure {
        let Self { count, sum, squares, min, max } = *self;
        let (min, max) = (count > 0).then_some((min, max)).unzip();
        Measure { count, sum, squares: Some(squares), min, max, histogram }
    }
}

/// A table by type that needs no hashing. A type that is absent takes two bytes.
#[derive(Clone, Debug, Default)]
pub struct ByType<T> {
    /// By index: the type's place in `entries`, if that entry is its own.
    places: Vec<u16>,
    entries: Vec<(TypeIndex, T)>,
}

impl<T: Default> ByType<T> {
    #[inline]
    pub fn get_or_default(&mut self, index: TypeIndex) -> &mut T {
        let place = self.places.get(usize::from(index.0)).map_or(0, |&place| usize::from(place));
        match self.entries.get(place) {
            Some((known, _)) if *known == index => &mut self.entries[place].1,
            _ => self.insert(index),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (TypeIndex, &T)> {
        self.entries.iter().map(|(index, value)| (*index, value))
    }

    #[cold]
    fn insert(&mut self, index: TypeIndex) -> &mut T {
        self.places.resize(self.places.len().max(usize::from(index.0) + 1), 0);
        self.places[usize::from(index.0)] = self.entries.len() as u16;
        &mut self.entries.push_mut((index, T::default())).1
    }
}
