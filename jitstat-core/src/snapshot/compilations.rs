//! How compilations ended, and where their time went. Every time is in microseconds.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::{Measure, add_count, add_entries, add_optional, total};
use crate::catalog::{FailureReason, Name, Outcome};
use crate::observation::{Level, Method};
use crate::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Compilations {
    /// Requests, by the level that they ask for.
    pub requested: BTreeMap<Level, u64>,
    pub ended: BTreeMap<Outcome, BTreeMap<Level, Ended>>,
    pub failures: BTreeMap<FailureReason, u64>,
    /// The statuses behind [`FailureReason::OtherStatus`].
    pub other_statuses: BTreeMap<u8, u64>,
    pub in_flight: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_in_flight_us: Option<u64>,
}

/// The measures cover the compilations that were followed from their request on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ended {
    pub count: u64,
    #[serde(default, skip_serializing_if = "Measure::is_empty")]
    pub round_trips: Measure,
    #[serde(default, skip_serializing_if = "Measure::is_empty")]
    pub duration_us: Measure,
}

impl Compilations {
    pub fn requests(&self) -> u64 {
        total(self.requested.values().copied())
    }

    /// Those that were under way at any time. An interval also has some that began before it.
    pub(crate) fn under_way(&self) -> u64 {
        let ended = self.groups().map(|(_, _, ended)| ended.count);
        self.requests().max(total(ended.chain([self.in_flight])))
    }

    pub fn groups(&self) -> impl Iterator<Item = (Outcome, Level, &Ended)> {
        self.ended.iter().flat_map(|(&outcome, levels)| {
            levels.iter().map(move |(&level, ended)| (outcome, level, ended))
        })
    }

    /// The sum of the groups that `wanted` picks.
    pub fn ended_where(&self, wanted: impl Fn(Outcome, Level) -> bool) -> Ended {
        let mut sum = Ended::default();
        for (_, _, ended) in self.groups().filter(|&(outcome, level, _)| wanted(outcome, level)) {
            sum.add(ended);
        }
        sum
    }

    pub fn add(&mut self, other: &Self) {
        add_entries(&mut self.requested, &other.requested, add_count);
        add_entries(&mut self.ended, &other.ended, |ours, theirs| {
            add_entries(ours, theirs, Ended::add)
        });
        add_entries(&mut self.failures, &other.failures, add_count);
        add_entries(&mut self.other_statuses, &other.other_statuses, add_count);
        add_count(&mut self.in_flight, &other.in_flight);
        self.oldest_in_flight_us = self.oldest_in_flight_us.max(other.oldest_in_flight_us);
    }

    pub(super) fn take_in_flight(&mut self) -> Self {
        Self {
            in_flight: std::mem::take(&mut self.in_flight),
            oldest_in_flight_us: self.oldest_in_flight_us.take(),
            ..Self::default()
        }
    }
}

impl Ended {
    pub fn add(&mut self, other: &Self) {
        add_count(&mut self.count, &other.count);
        self.round_trips.add(&other.round_trips);
        self.duration_us.add(&other.duration_us);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timing {
    pub phases: Phases,
    pub queries: BTreeMap<Name, Query>,
    /// From a request to the server's next message.
    #[serde(default, skip_serializing_if = "Measure::is_empty")]
    pub first_reply_us: Measure,
    /// The longest compilations, longest first.
    pub slowest: Vec<Slow>,
}

/// What the gap before a message is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
pub enum Phase {
    Server,
    Queries,
    Other,
}

/// Each phase across workers. A worker is a connection. A phase without data is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Phases {
    pub span_us: Option<Spread>,
    pub server_us: Option<Spread>,
    pub queries_us: Option<Spread>,
    pub round_trips: Option<Spread>,
    pub other_us: Option<Spread>,
    pub families: BTreeMap<Name, Family<Spread>>,
    /// The workers with the longest spans, longest first. The spreads cover all workers.
    pub workers: Vec<Worker>,
}

/// One value for each worker that has one. After a subtraction only the sum is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spread {
    pub sum: u64,
    pub min: Option<u64>,
    pub max: Option<u64>,
    pub workers: Option<u64>,
}

/// The queries whose types share a prefix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Family<T> {
    pub wait_us: T,
    pub round_trips: T,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Worker {
    #[serde(rename = "start_us")]
    pub start: Timestamp,
    pub server_us: Option<u64>,
    pub other_us: Option<u64>,
    pub families: BTreeMap<Name, Family<u64>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    /// One value for each round trip.
    pub wait_us: Measure,
    /// The compilations that asked it at least once.
    pub compilations: u64,
    /// The query before it in the same compilation. Kept in total, not for each client.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub preceded_by: BTreeMap<Name, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slow {
    pub duration_us: u64,
    #[serde(rename = "start_us")]
    pub start: Timestamp,
    pub outcome: Outcome,
    pub level: Level,
    pub round_trips: u64,
    /// The query type that it waited longest for, and how long.
    pub dominant_query: Option<(Name, u64)>,
    /// The client's number in this snapshot.
    pub client: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<Method>,
}

impl Timing {
    pub(crate) const SLOWEST_KEPT: usize = 5;

    pub fn add(&mut self, other: &Self) {
        self.phases.add(&other.phases);
        add_entries(&mut self.queries, &other.queries, Query::add);
        self.first_reply_us.add(&other.first_reply_us);
        self.slowest.extend_from_slice(&other.slowest);
        self.keep_slowest();
    }

    pub(super) fn keep_slowest(&mut self) {
        self.slowest.sort_by(|a, b| b.cmp(a));
        self.slowest.truncate(Self::SLOWEST_KEPT);
    }

    /// The waits of all query types together.
    pub fn round_trips_us(&self) -> Measure {
        let mut all = Measure::default();
        for query in self.queries.values() {
            all.add(&query.wait_us);
        }
        all
    }
}

impl Query {
    pub fn add(&mut self, other: &Self) {
        self.wait_us.add(&other.wait_us);
        add_count(&mut self.compilations, &other.compilations);
        add_entries(&mut self.preceded_by, &other.preceded_by, add_count);
    }

    /// The query that most often comes before it, and how often.
    pub(crate) fn usual_predecessor(&self) -> Option<(&Name, u64)> {
        let (name, count) = self.preceded_by.iter().min_by_key(|&(_, count)| Reverse(count))?;
        Some((name, *count))
    }
}

impl Phase {
    pub const ALL: [Self; 3] = [Self::Server, Self::Queries, Self::Other];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Phases {
    const WORKERS_KEPT: usize = 64;

    pub fn of(&self, phase: Phase) -> Option<Spread> {
        match phase {
            Phase::Server => self.server_us,
            Phase::Queries => self.queries_us,
            Phase::Other => self.other_us,
        }
    }

    pub fn add(&mut self, other: &Self) {
        add_optional(&mut self.span_us, &other.span_us, Spread::add);
        add_optional(&mut self.server_us, &other.server_us, Spread::add);
        add_optional(&mut self.queries_us, &other.queries_us, Spread::add);
        add_optional(&mut self.round_trips, &other.round_trips, Spread::add);
        add_optional(&mut self.other_us, &other.other_us, Spread::add);
        add_entries(&mut self.families, &other.families, |ours, theirs| {
            ours.wait_us.add(&theirs.wait_us);
            ours.round_trips.add(&theirs.round_trips);
        });
        for worker in &other.workers {
            let rank = |worker: &Worker| Reverse(worker.span_us());
            let place =
                self.workers.partition_point(|kept| (rank(kept), kept) < (rank(worker), worker));
            if place < Self::WORKERS_KEPT {
                self.workers.insert(place, worker.clone());
                self.workers.truncate(Self::WORKERS_KEPT);
            }
        }
    }
}

impl From<Worker> for Phases {
    fn from(worker: Worker) -> Self {
        let spreads = |(name, family): (&Name, &Family<u64>)| {
            let wait_us = Spread::of(family.wait_us);
            (name.clone(), Family { wait_us, round_trips: Spread::of(family.round_trips) })
        };
        Self {
            span_us: Some(Spread::of(worker.span_us())),
            server_us: worker.server_us.map(Spread::of),
            queries_us: worker.queries_us().map(Spread::of),
            round_trips: worker.round_trips().map(Spread::of),
            other_us: worker.other_us.map(Spread::of),
            families: worker.families.iter().map(spreads).collect(),
            workers: vec![worker],
        }
    }
}

impl Spread {
    fn of(value: u64) -> Self {
        Self { sum: value, min: Some(value), max: Some(value), workers: Some(1) }
    }

    fn add(&mut self, other: &Self) {
        add_count(&mut self.sum, &other.sum);
        self.min = self.min.zip(other.min).map(|(a, b)| a.min(b));
        self.max = self.max.zip(other.max).map(|(a, b)| a.max(b));
        self.workers = self.workers.zip(other.workers).map(|(a, b)| a.saturating_add(b));
    }
}

impl Worker {
    pub(crate) fn queries_us(&self) -> Option<u64> {
        self.families.values().map(|family| family.wait_us).reduce(u64::saturating_add)
    }

    pub fn round_trips(&self) -> Option<u64> {
        self.families.values().map(|family| family.round_trips).reduce(u64::saturating_add)
    }

    pub(crate) fn span_us(&self) -> u64 {
        total([self.server_us, self.queries_us(), self.other_us].into_iter().flatten())
    }
}
