//! Compares where the time went. TimeChanges depends on the machine and its load, so it gets no verdict.

use std::collections::BTreeSet;

use super::direction::{ids_agree, is_exhaustive, is_one_type};
use super::rule::Compared;
use super::run::ComparedRun;
use crate::catalog::{Name, Outcome};
use crate::observation::{Level, Sender};
use crate::snapshot::{Ended, Measure, Phase, Tally};

#[derive(Debug)]
pub struct TimeChanges {
    /// Whether sums are divided by the number of compilations.
    pub per_compilation: bool,
    pub figures: Vec<TimeFigure>,
    /// The mean duration of the compilations with each outcome and level.
    pub durations_us: Vec<(Outcome, Level, Compared)>,
    /// The wait for each query type. Those that changed most come first.
    pub waits_us: Vec<(Name, Compared)>,
    pub all_waits_us: Compared,
}

#[derive(Debug)]
pub struct TimeFigure {
    /// For programs. It ends in `_us` if the figure is a time.
    pub key: &'static str,
    pub title: &'static str,
    /// Whether it adds up over a run, unlike a mean or a percentile.
    pub is_sum: bool,
    pub pair: Compared,
}

impl TimeChanges {
    /// `None` unless every run has times.
    pub fn compare(before: &[ComparedRun], after: &[ComparedRun]) -> Option<Self> {
        let tallies = || before.iter().chain(after).map(|run| &run.snapshot.total);
        let timings = tallies().map(|tally| tally.timing.as_ref()).collect::<Option<Vec<_>>>()?;
        let compilations = |tally: &Tally| tally.compilation_count(Some(Sender::Server));
        let per_compilation = tallies().all(|tally| compilations(tally).is_some());

        let pair = |value: &dyn Fn(&Tally) -> Option<f64>| {
            Compared::of(before, after, |run| value(&run.snapshot.total))
        };
        let sum = |amount: &dyn Fn(&Tally) -> Option<u64>| {
            pair(&|tally| {
                let divisor = compilations(tally).filter(|_| per_compilation).unwrap_or(1);
                Some(amount(tally)? as f64 / divisor as f64)
            })
        };
        let phase = |phase| sum(&|tally| Some(tally.timing.as_ref()?.phases.of(phase)?.sum));
        let percentile = |measure: fn(&Tally) -> Option<Measure>, percent| {
            pair(&|tally| Some(measure(tally)?.percentile(percent)? as f64))
        };
        let round_trips = sum(&|tally| Some(round_trips_us(tally)?.count));
        // A compilation crosses the network for its request and final, and for each query.
        let added_us = sum(&|tally| {
            let crossings = round_trips_us(tally)?.count.saturating_add(compilations(tally)?);
            Some(crossings.saturating_mul(1000))
        });
        let sums = [
            ("server_us", "Server phase", phase(Phase::Server)),
            ("queries_us", "Queries phase", phase(Phase::Queries)),
            ("other_us", "Other phase", phase(Phase::Other)),
            ("round_trips", "Round trips", round_trips),
            ("added_millisecond_us", "Cost of 1 ms more round trip", added_us),
        ];
        let statistics = [
            ("round_trip_p50_us", "One round trip, p50", percentile(round_trips_us, 50)),
            ("round_trip_p99_us", "One round trip, p99", percentile(round_trips_us, 99)),
            ("first_reply_p50_us", "First reply, p50", percentile(first_reply_us, 50)),
            ("first_reply_p99_us", "First reply, p99", percentile(first_reply_us, 99)),
            ("duration_mean_us", "Duration, mean", pair(&|tally| duration_us(tally)?.mean())),
            ("duration_p99_us", "Duration, p99", percentile(duration_us, 99)),
        ];
        let figure = |is_sum| move |(key, title, pair)| TimeFigure { key, title, is_sum, pair };
        let figures = sums.map(figure(true)).into_iter().chain(statistics.map(figure(false)));

        let groups = tallies().filter_map(|tally| tally.compilations.as_ref());
        let groups =
            groups.flat_map(|all| all.groups().map(|(outcome, level, _)| (outcome, level)));
        let duration = |(outcome, level)| {
            let mean = pair(&|tally| ended(tally, outcome, level)?.duration_us.mean());
            mean.both().map(|_| (outcome, level, mean))
        };

        let ids_agree = ids_agree(before.iter().chain(after));
        let wait = |name: &Name| {
            let wait_us = |tally: &Tally| match tally.timing.as_ref()?.queries.get(name) {
                Some(query) => Some(query.wait_us.sum),
                None => is_exhaustive(tally.from_server.as_ref()?, ids_agree).then_some(0),
            };
            is_one_type(name, ids_agree).then(|| (name.clone(), sum(&wait_us)))
        };
        let names: BTreeSet<_> = timings.iter().flat_map(|timing| timing.queries.keys()).collect();
        let mut waits_us: Vec<_> = names.into_iter().filter_map(wait).collect();
        let moved = |pair: &Compared| pair.difference().map_or(0.0, f64::abs);
        waits_us.sort_by(|(_, a), (_, b)| moved(b).total_cmp(&moved(a)));

        Some(Self {
            per_compilation,
            figures: figures.collect(),
            durations_us: BTreeSet::from_iter(groups).into_iter().filter_map(duration).collect(),
            waits_us,
            all_waits_us: phase(Phase::Queries),
        })
    }
}

fn round_trips_us(tally: &Tally) -> Option<Measure> {
    Some(tally.timing.as_ref()?.round_trips_us())
}

fn first_reply_us(tally: &Tally) -> Option<Measure> {
    Some(tally.timing.as_ref()?.first_reply_us.clone())
}

fn duration_us(tally: &Tally) -> Option<Measure> {
    Some(tally.compilations.as_ref()?.ended_where(|_, _| true).duration_us)
}

fn ended(tally: &Tally, outcome: Outcome, level: Level) -> Option<&Ended> {
    tally.compilations.as_ref()?.ended.get(&outcome)?.get(&level)
}
