//! How time and the cost of each method changed. Both are shown, and never judged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::ComparedRun;
use super::changes::{Compared, ids_agree, is_exhaustive, is_one_type};
use crate::catalog::{Name, Outcome};
use crate::observation::{Level, Method, Sender};
use crate::report::view::grid::Unit;
use crate::snapshot::{Inspection, Measure, MethodCost, Phase, Tally};

/// The key of the figure that sums up the others.
pub const MEAN_DURATION: &str = "duration_mean_us";

/// Time depends on the machine and its load, so it gets no verdict.
#[derive(Debug, Serialize)]
pub struct TimeChanges {
    /// Whether sums are divided by the number of compilations.
    pub per_compilation: bool,
    #[serde(serialize_with = "by_key")]
    pub figures: Vec<TimeFigure>,
    pub durations: Vec<DurationChange>,
    /// Those that changed most come first.
    pub queries: Vec<WaitChange>,
    #[serde(skip)]
    pub all_waits_us: Compared,
}

#[derive(Debug)]
pub struct TimeFigure {
    /// For programs.
    pub key: &'static str,
    pub title: &'static str,
    pub unit: Unit,
    pub per_compilation: bool,
    pub pair: Compared,
}

#[derive(Debug, Serialize)]
pub struct DurationChange {
    pub outcome: Outcome,
    pub level: Level,
    pub mean_us: Compared,
}

#[derive(Debug, Serialize)]
pub struct WaitChange {
    #[serde(rename = "type")]
    pub name: Name,
    pub wait_us: Compared,
}

fn by_key<S: Serializer>(figures: &[TimeFigure], serializer: S) -> Result<S::Ok, S::Error> {
    BTreeMap::from_iter(figures.iter().map(|it| (it.key, it.pair))).serialize(serializer)
}

impl TimeChanges {
    /// `None` unless every run has times.
    pub fn compare(before: &[ComparedRun], after: &[ComparedRun]) -> Option<Self> {
        let tallies = || before.iter().chain(after).map(|run| &run.snapshot.total);
        if tallies().any(|tally| tally.timing.is_none()) {
            return None;
        }
        let per_compilation = tallies().all(|tally| compilations(tally).is_some());
        let runs = TimedRuns { before, after, per_compilation };
        Some(Self {
            per_compilation,
            figures: runs.figures(),
            durations: runs.durations(),
            queries: runs.waits(),
            all_waits_us: runs.sum(&|tally| phase_us(tally, Phase::Queries)),
        })
    }
}

struct TimedRuns<'a> {
    before: &'a [ComparedRun],
    after: &'a [ComparedRun],
    per_compilation: bool,
}

impl TimedRuns<'_> {
    fn figures(&self) -> Vec<TimeFigure> {
        let per_compilation = self.per_compilation;
        let sum = |key, title, unit, amount: &dyn Fn(&Tally) -> Option<u64>| TimeFigure {
            key,
            title,
            unit,
            per_compilation,
            pair: self.sum(amount),
        };
        let phase = |key, title, phase| sum(key, title, Unit::Micros, &|it| phase_us(it, phase));
        let statistic = |key, title, value: &dyn Fn(&Tally) -> Option<f64>| {
            let pair = self.compare(value);
            TimeFigure { key, title, unit: Unit::Micros, per_compilation: false, pair }
        };
        let percentile = |key, title, measure: fn(&Tally) -> Option<Measure>, percent| {
            statistic(key, title, &|tally| Some(measure(tally)?.percentile(percent)? as f64))
        };
        let count = if per_compilation { Unit::Rate } else { Unit::Count };
        let round_trips = |tally: &Tally| Some(round_trips_us(tally)?.count);
        // A compilation crosses the network for its request and final, and for each query.
        let added_us = |tally: &Tally| {
            Some(round_trips(tally)?.saturating_add(compilations(tally)?).saturating_mul(1000))
        };
        vec![
            phase("server_us", "Server phase", Phase::Server),
            phase("queries_us", "Queries phase", Phase::Queries),
            phase("other_us", "Other phase", Phase::Other),
            sum("round_trips", "Round trips", count, &round_trips),
            sum("added_millisecond_us", "Cost of 1 ms more round trip", Unit::Micros, &added_us),
            percentile("round_trip_p50_us", "One round trip, p50", round_trips_us, 50),
            percentile("round_trip_p99_us", "One round trip, p99", round_trips_us, 99),
            percentile("first_reply_p50_us", "First reply, p50", first_reply_us, 50),
            percentile("first_reply_p99_us", "First reply, p99", first_reply_us, 99),
            statistic(MEAN_DURATION, "Duration, mean", &|tally| duration_us(tally)?.mean()),
            percentile("duration_p99_us", "Duration, p99", duration_us, 99),
        ]
    }

    /// For each outcome and level that every run has.
    fn durations(&self) -> Vec<DurationChange> {
        let of_any_run =
            self.before.first().and_then(|run| run.snapshot.total.compilations.as_ref());
        let mut durations = Vec::new();
        for (outcome, level, _) in of_any_run.iter().flat_map(|all| all.groups()) {
            let mean_us = self.compare(&|tally| {
                tally.compilations.as_ref()?.ended.get(&outcome)?.get(&level)?.duration_us.mean()
            });
            if mean_us.both().is_some() {
                durations.push(DurationChange { outcome, level, mean_us });
            }
        }
        durations
    }

    fn waits(&self) -> Vec<WaitChange> {
        let runs = self.before.iter().chain(self.after);
        let ids_agree = ids_agree(runs.clone());
        let timings = runs.flat_map(|run| &run.snapshot.total.timing);
        let names = BTreeSet::from_iter(timings.flat_map(|timing| timing.queries.keys()));
        let mut waits = Vec::new();
        for name in names.into_iter().filter(|name| is_one_type(name, ids_agree)) {
            let wait_us = self.sum(&|tally| match tally.timing.as_ref()?.queries.get(name) {
                Some(query) => Some(query.wait_us.sum),
                None => is_exhaustive(tally.from_server.as_ref()?, ids_agree).then_some(0),
            });
            waits.push(WaitChange { name: name.clone(), wait_us });
        }
        let moved = |change: &WaitChange| change.wait_us.difference().map_or(0.0, f64::abs);
        waits.sort_by(|a, b| moved(b).total_cmp(&moved(a)));
        waits
    }

    fn compare(&self, value: &dyn Fn(&Tally) -> Option<f64>) -> Compared {
        Compared::of(self.before, self.after, |run| value(&run.snapshot.total))
    }

    /// Of an amount that adds up over a run, unlike a mean or a percentile.
    fn sum(&self, amount: &dyn Fn(&Tally) -> Option<u64>) -> Compared {
        self.compare(&|tally| {
            let divisor = if self.per_compilation { compilations(tally)? } else { 1 };
            Some(amount(tally)? as f64 / divisor as f64)
        })
    }
}

fn compilations(tally: &Tally) -> Option<u64> {
    tally.compilation_count(Some(Sender::Server))
}

fn phase_us(tally: &Tally, phase: Phase) -> Option<u64> {
    Some(tally.timing.as_ref()?.phases.of(phase)?.sum)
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

/// What a JVM compiles differs from run to run, so methods get no verdict.
#[derive(Debug)]
pub struct MethodChanges {
    /// Those whose messages rose most come first.
    pub named: Vec<MethodChange>,
    pub all_messages: Compared,
    /// Whether a run has methods without a name or a row of their own.
    pub incomplete: bool,
}

/// In a run, over all its clients.
#[derive(Debug, Serialize)]
pub struct MethodChange {
    #[serde(rename = "method")]
    pub name: Arc<str>,
    pub bytes: Compared,
    pub compilations: Compared,
    pub messages: Compared,
    pub wait_us: Compared,
}

impl MethodChanges {
    /// `None` unless every run names methods.
    pub fn compare(before: &[ComparedRun], after: &[ComparedRun]) -> Option<Self> {
        let before = before.iter().map(inspection).collect::<Option<Vec<_>>>()?;
        let after = after.iter().map(inspection).collect::<Option<Vec<_>>>()?;
        let runs = || before.iter().chain(&after);
        let mut named = Vec::new();
        for method in BTreeSet::from_iter(runs().flat_map(|run| run.methods.keys())) {
            let Method::Named(name) = method else { continue };
            let compare = |figure: fn(&MethodCost) -> Option<u64>| {
                Compared::of(&before, &after, |run| match run.methods.get(method) {
                    Some(cost) if cost.partial => None,
                    Some(cost) => Some(figure(cost)? as f64),
                    None => names_all(run).then_some(0.0),
                })
            };
            named.push(MethodChange {
                name: name.clone(),
                bytes: compare(|cost| Some(cost.bytes)),
                compilations: compare(|cost| Some(cost.compilations)),
                messages: compare(|cost| Some(cost.messages)),
                wait_us: compare(|cost| Some(cost.wait_us?.0)),
            });
        }
        named.retain(|change| change.messages.both().is_some());
        named.sort_by(|a, b| b.rise().total_cmp(&a.rise()));
        Some(Self {
            named,
            all_messages: Compared::of(&before, &after, |run| Some(run.sum().messages as f64)),
            incomplete: !runs().all(|run| names_all(run)),
        })
    }
}

impl MethodChange {
    /// In messages.
    pub fn rise(&self) -> f64 {
        self.messages.difference().unwrap_or(0.0)
    }
}

fn inspection(run: &ComparedRun) -> Option<&Inspection> {
    run.snapshot.total.inspection.as_ref().filter(|inspection| !inspection.methods.is_empty())
}

/// The named methods sort first, so the last one tells.
fn names_all(run: &Inspection) -> bool {
    run.methods.keys().next_back().is_none_or(|last| matches!(last, Method::Named(_)))
}
