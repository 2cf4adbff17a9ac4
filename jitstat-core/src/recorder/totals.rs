//! Adds what a conversation says to a client's counters, and to the figures kept in total only.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use strum::VariantArray;

use super::counters::Counters;
use super::diagnostic::Diagnostic;
use super::histograms::Histograms;
use super::observer::{Observer, RecordedConnection};
use super::types::{OVERFLOW, TypeTable};
use crate::catalog::{FailureReason, Numbering, Outcome, Role};
use crate::conversation::{Compilation, Ending, Event, RoundTrip, TypeIndex};
use crate::observation::{Level, Observation, Sender, Source};
use crate::snapshot::{Loss, Losses, Slow};
use crate::time::Timestamp;

const MAX_QUERY_PAIRS: usize = 28_672;

const OVERLAP_NOTE: &str = "compilations overlapped on one connection, so their round trips and durations are unknown; give each compilation thread a connection of its own";
const ORPHAN_NOTE: &str = "compilations ended on connections that had not requested them, so more may have ended than were requested; a connection lasts only as long as its Record call, so send a request and its result in one call";

/// What a histogram holds.
#[derive(Clone, Copy, Debug)]
pub enum HistogramKey {
    Size(TypeIndex, Sender),
    Wait(TypeIndex),
    Duration(Outcome, Level),
    RoundTrips(Outcome, Level),
    FirstReply,
}

impl HistogramKey {
    /// Small, and different for each. The kinds take turns, so none needs a known count.
    #[inline]
    pub fn number(self) -> usize {
        let ending = |outcome, level| outcome as usize * Level::VARIANTS.len() + level as usize;
        let (kind, within) = match self {
            Self::Size(index, sender) => (sender as usize, index.0.into()),
            Self::Wait(index) => (2, index.0.into()),
            Self::FirstReply => (3, 0),
            Self::Duration(outcome, level) => (3, 2 * ending(outcome, level) + 1),
            Self::RoundTrips(outcome, level) => (3, 2 * ending(outcome, level) + 2),
        };
        4 * within + kind
    }
}

pub struct Totals {
    pub histograms: Histograms,
    /// How often a query came right after another, by the indexes of the later and the earlier.
    pub query_pairs: HashMap<(TypeIndex, TypeIndex), u64>,
    pub notes: BTreeSet<&'static str>,
}

/// Whom the recorder tells what it sees and loses.
pub struct Hooks {
    pub observers: Vec<Arc<dyn Observer>>,
    pub log: fn(Diagnostic<'_>),
    pub losses: Arc<Losses>,
}

impl Totals {
    pub fn new() -> Self {
        Self {
            histograms: Histograms::new(),
            query_pairs: HashMap::default(),
            notes: BTreeSet::new(),
        }
    }

    #[inline]
    pub fn count_message(&mut self, index: TypeIndex, message: &Observation, hooks: &Hooks) {
        self.record(HistogramKey::Size(index, message.sender), message.bytes.into(), hooks);
        if index == OVERFLOW {
            hooks.losses.add(Loss::OverflowMessages, 1);
        }
    }

    /// `numbering` is that of the message that brought the event about.
    #[inline]
    pub fn count_event(
        &mut self,
        event: Event<'_>,
        on: Option<&RecordedConnection>,
        numbering: Option<&Arc<Numbering>>,
        counters: &mut Counters,
        hooks: &Hooks,
    ) {
        match event {
            Event::Requested { level, followed } => {
                if !followed && on.is_some() {
                    self.notes.insert(OVERLAP_NOTE);
                }
                *counters
                    .compilations
                    .requested
                    .entry(level.unwrap_or(Level::Unknown))
                    .or_default() += 1;
            }
            Event::FirstReply(wait) => {
                counters.first_reply.record(wait.0);
                self.record(HistogramKey::FirstReply, wait.0, hooks);
            }
            Event::Answered(round_trip) => self.count_round_trip(round_trip, counters, hooks),
            Event::Ended(ending, compilation) => {
                self.count_ending(ending, compilation, on, counters, hooks);
                numbering.inspect(|numbering| count_failure(ending, numbering, counters, hooks));
            }
            Event::ClockStepped => hooks.losses.add(Loss::ClockSteps, 1),
            _ => {}
        }
    }

    #[inline]
    fn count_round_trip(
        &mut self,
        round_trip: RoundTrip<'_>,
        counters: &mut Counters,
        hooks: &Hooks,
    ) {
        let RoundTrip { query, wait: Some(wait), after, ordinal, .. } = round_trip else { return };
        let index = query.of_type.index;
        let query = counters.queries.get_or_default(index);
        query.wait.record(wait.0);
        query.compilations += u64::from(ordinal == Some(1));
        self.record(HistogramKey::Wait(index), wait.0, hooks);

        let pair = after.map(|after| (index, after));
        let has_room = pair.is_none_or(|pair| {
            self.query_pairs.len() < MAX_QUERY_PAIRS || self.query_pairs.contains_key(&pair)
        });
        if let Some(pair) = pair.filter(|_| has_room) {
            *self.query_pairs.entry(pair).or_default() += 1;
        }
        if !has_room || ordinal.is_none() {
            hooks.losses.add(Loss::UntrackedQueries, 1);
        }
    }

    fn count_ending(
        &mut self,
        ending: Ending,
        compilation: Option<&Compilation>,
        on: Option<&RecordedConnection>,
        counters: &mut Counters,
        hooks: &Hooks,
    ) {
        let (outcome, level) =
            (ending.outcome, compilation.and_then(|it| it.level).unwrap_or(Level::Unknown));
        let ended = counters.endings.entry((outcome, level)).or_default();
        ended.count += 1;
        if outcome == Outcome::Crash {
            (hooks.log)(Diagnostic::ServerCrashed { connection: on.map_or(0, |on| on.number) });
        }
        let Some(compilation) = compilation else {
            if on.is_some_and(|on| on.source == Source::Grpc) && !self.notes.contains(OVERLAP_NOTE)
            {
                self.notes.insert(ORPHAN_NOTE);
            }
            return;
        };
        let round_trips = compilation.round_trips;
        ended.round_trips.record(round_trips);
        self.record(HistogramKey::RoundTrips(outcome, level), round_trips, hooks);

        let Some((start, duration)) = compilation.start.zip(compilation.duration) else { return };
        ended.duration.record(duration.0);
        self.record(HistogramKey::Duration(outcome, level), duration.0, hooks);
        if counters.is_among_slowest(duration.0) {
            let dominant = compilation.dominant_query();
            let dominant_query = dominant.map(|query| (Default::default(), query.wait.0));
            let client = on.and_then(|on| on.client);
            let slow = Slow {
                duration_us: duration.0,
                start,
                outcome,
                level,
                round_trips,
                dominant_query,
                method: compilation.method.as_deref().cloned(),
                client,
            };
            counters.add_slow((slow, dominant.map(|query| query.index)));
        }
    }

    #[inline]
    fn record(&mut self, key: HistogramKey, value: u64, hooks: &Hooks) {
        if !self.histograms.record(key.number(), value) {
            hooks.losses.add(Loss::UnbucketedValues, 1);
        }
    }
}

fn count_failure(ending: Ending, numbering: &Numbering, counters: &mut Counters, hooks: &Hooks) {
    let reason = match (ending.role, ending.status) {
        (Some(Role::AotCacheFailure), _) => FailureReason::AotCache,
        (Some(Role::Final(Outcome::Failure)), Some(status)) => {
            numbering.failure_reason(status, ending.is_first_reply)
        }
        (Some(Role::Final(Outcome::Failure)), None) => FailureReason::Unknown,
        _ => return,
    };
    *counters.compilations.failures.entry(reason).or_default() += 1;
    match (reason, ending.status.map(u8::try_from)) {
        (FailureReason::OtherStatus, Some(Ok(status))) => {
            *counters.compilations.other_statuses.entry(status).or_default() += 1;
        }
        (FailureReason::VersionMismatch, _) => {
            (hooks.log)(Diagnostic::VersionRefused(numbering.edition()))
        }
        _ => {}
    }
}

impl Hooks {
    #[inline]
    pub fn tell(
        &self,
        on: Option<&RecordedConnection>,
        event: Event<'_>,
        time: Option<Timestamp>,
        types: &TypeTable,
    ) {
        let Some(on) = on else { return };
        self.observers.iter().for_each(|observer| observer.event(on, event, time, types));
    }

    pub fn limit_reached(&self, loss: Loss, what: &str, limit: usize, consequence: &str) {
        self.losses.add(loss, 1);
        (self.log)(Diagnostic::LimitReached { what, limit, consequence });
    }

    pub fn resized(&self, what: &str, old: usize, new: usize) {
        (self.log)(Diagnostic::Resized { what, old, new });
    }
}
