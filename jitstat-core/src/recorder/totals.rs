//! What all clients share, and how a conversation's events add to it and to a client's counters.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use strum::VariantArray;

use super::counters::Counters;
use super::counting::{Origin, TypedMessage};
use super::histograms::Histograms;
use super::inspection::Inspections;
use super::observer::{Diagnostic, Observer, RecordedConnection};
use super::types::{OVERFLOW, TypeTable};
use crate::catalog::{Edition, FailureReason, Outcome, Role};
use crate::conversation::{Compilation, Ending, Event, RoundTrip, TypeIndex};
use crate::health::Peer;
use crate::observation::{Level, Sender, Source};
use crate::snapshot::{Limits, Loss, Losses, Slow};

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
    EncryptedRoundTrip,
}

impl HistogramKey {
    /// Its place in a list. The four kinds alternate, since the number of types is not known.
    #[inline]
    pub fn number(self) -> usize {
        let ending = |outcome, level| outcome as usize * Level::VARIANTS.len() + level as usize;
        let (kind, within) = match self {
            Self::Size(index, sender) => (sender as usize, index.0.into()),
            Self::Wait(index) => (2, index.0.into()),
            Self::FirstReply => (3, 0),
            Self::EncryptedRoundTrip => (3, 1),
            Self::Duration(outcome, level) => (3, 2 * ending(outcome, level) + 2),
            Self::RoundTrips(outcome, level) => (3, 2 * ending(outcome, level) + 3),
        };
        4 * within + kind
    }
}

pub struct Totals {
    pub types: TypeTable,
    pub histograms: Histograms,
    /// How often a query came right after another, by the indexes of the later and the earlier.
    pub query_pairs: HashMap<(TypeIndex, TypeIndex), u64>,
    pub inspections: Inspections,
    pub notes: BTreeSet<&'static str>,
    pub losses: Arc<Losses>,
    pub observers: Vec<Arc<dyn Observer>>,
    pub has_heard_server: bool,
    /// That of the latest compilation which a server did not refuse.
    accepted: Option<Edition>,
}

impl Totals {
    pub fn new(limits: Limits, losses: Arc<Losses>) -> Self {
        Self {
            types: TypeTable::new(limits.types),
            histograms: Histograms::default(),
            query_pairs: HashMap::default(),
            inspections: Inspections::new(limits.methods),
            notes: BTreeSet::new(),
            losses,
            observers: Vec::new(),
            has_heard_server: false,
            accepted: None,
        }
    }

    pub fn tell(&self, diagnostic: Diagnostic<'_>) {
        self.observers.iter().for_each(|observer| observer.diagnostic(diagnostic));
    }

    #[inline]
    pub fn count_message(&mut self, message: &TypedMessage<'_>) {
        let (index, observation) = (message.of_type.index, message.observation);
        self.record(HistogramKey::Size(index, observation.sender), observation.bytes.into());
        if index == OVERFLOW {
            self.losses.add(Loss::OverflowMessages, 1);
        }
        self.has_heard_server |= observation.sender == Sender::Server;
        self.inspections.is_on |= observation.method.is_some() || observation.digest.is_some();
    }

    /// `message` is the one that brought the event about.
    #[inline]
    pub fn count_event(
        &mut self,
        event: Event<'_>,
        on: Option<&RecordedConnection>,
        message: Option<&TypedMessage<'_>>,
        counters: &mut Counters,
    ) {
        match event {
            Event::Requested { level, followed } => {
                if !followed && on.is_some() {
                    self.notes.insert(OVERLAP_NOTE);
                }
                let level = level.unwrap_or(Level::Unknown);
                *counters.compilations.requested.entry(level).or_default() += 1;
            }
            Event::FirstReply(wait) => {
                counters.first_reply.record(wait.0);
                self.record(HistogramKey::FirstReply, wait.0);
            }
            Event::EncryptedRoundTrip(gap) => {
                counters.count_encrypted_round_trip(gap.0);
                self.record(HistogramKey::EncryptedRoundTrip, gap.0);
            }
            Event::Answered(round_trip) => self.count_round_trip(round_trip, counters),
            Event::Ended(ending, compilation) => {
                self.count_ending(ending, compilation, on, counters);
                if let Some(message) = message.filter(|_| ending.role.is_some()) {
                    self.count_failure(ending, message, on, counters);
                }
            }
            Event::ClockStepped => self.losses.add(Loss::ClockSteps, 1),
            _ => {}
        }
    }

    #[inline]
    fn count_round_trip(&mut self, round_trip: RoundTrip<'_>, counters: &mut Counters) {
        let RoundTrip { query, wait: Some(wait), after, ordinal, .. } = round_trip else { return };
        let index = query.of_type.index;
        let query = counters.queries.get_or_default(index);
        query.wait.record(wait.0);
        query.compilations += u64::from(ordinal == Some(1));
        self.record(HistogramKey::Wait(index), wait.0);

        let is_tracked = after.is_none_or(|after| self.count_pair((index, after)));
        if !is_tracked || ordinal.is_none() {
            self.losses.add(Loss::UntrackedQueries, 1);
        }
    }

    /// Returns whether there was room for it.
    #[inline]
    fn count_pair(&mut self, pair: (TypeIndex, TypeIndex)) -> bool {
        let has_room =
            self.query_pairs.len() < MAX_QUERY_PAIRS || self.query_pairs.contains_key(&pair);
        if has_room {
            *self.query_pairs.entry(pair).or_default() += 1;
        }
        has_room
    }

    fn count_ending(
        &mut self,
        ending: Ending,
        compilation: Option<&Compilation>,
        on: Option<&RecordedConnection>,
        counters: &mut Counters,
    ) {
        let outcome = ending.outcome;
        let level = compilation.and_then(|it| it.level).unwrap_or(Level::Unknown);
        let ended = counters.endings.entry((outcome, level)).or_default();
        ended.count += 1;
        if outcome == Outcome::Crash {
            self.tell(Diagnostic::ServerCrashed { connection: on.map_or(0, |on| on.number) });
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
        self.record(HistogramKey::RoundTrips(outcome, level), round_trips);

        let Some((start, duration)) = compilation.start.zip(compilation.duration) else { return };
        ended.duration.record(duration.0);
        self.record(HistogramKey::Duration(outcome, level), duration.0);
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
    fn record(&mut self, key: HistogramKey, value: u64) {
        if !self.histograms.record(key.number(), value) {
            self.losses.add(Loss::UnbucketedValues, 1);
        }
    }

    fn count_failure(
        &mut self,
        ending: Ending,
        message: &TypedMessage<'_>,
        on: Option<&RecordedConnection>,
        counters: &mut Counters,
    ) {
        let Origin { numbering, address, .. } = message.origin;
        let is_accepted = self.accepted.as_ref() == Some(numbering.edition());
        let reason = match (ending.role, ending.status) {
            (Some(Role::AotCacheFailure), _) => Some(FailureReason::AotCache),
            (Some(Role::Final(Outcome::Failure)), Some(status)) => {
                Some(numbering.failure_reason(status, ending.is_first_reply && !is_accepted))
            }
            (Some(Role::Final(Outcome::Failure)), None) => Some(FailureReason::Unknown),
            _ => None,
        };
        if !is_accepted && reason != Some(FailureReason::VersionMismatch) {
            self.accepted = Some(numbering.edition().clone());
        }
        let Some(reason) = reason else { return };
        *counters.compilations.failures.entry(reason).or_default() += 1;
        match (reason, ending.status.map(u8::try_from)) {
            (FailureReason::OtherStatus, Some(Ok(status))) => {
                *counters.compilations.other_statuses.entry(status).or_default() += 1;
            }
            (FailureReason::VersionMismatch, _) => {
                let client = Peer { number: on.and_then(|on| on.client), address: address.clone() };
                message.server.refused_version(client, message.moment());
                self.tell(Diagnostic::VersionRefused(numbering.edition()));
            }
            _ => {}
        }
    }
}
