//! How compilations ended.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Measure, add_count, add_entries, total};
use crate::catalog::{FailureReason, Outcome};
use crate::observation::Level;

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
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
    pub fn under_way(&self) -> u64 {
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
}

impl Ended {
    pub fn add(&mut self, other: &Self) {
        add_count(&mut self.count, &other.count);
        self.round_trips.add(&other.round_trips);
        self.duration_us.add(&other.duration_us);
    }
}
