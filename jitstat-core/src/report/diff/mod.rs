//! Compares the runs before a change with those after it.

mod changes;
mod formats;
#[cfg(test)]
mod tests;
mod view;

use std::borrow::Borrow;
use std::collections::BTreeSet;

pub use self::changes::Tolerance;
use self::changes::{
    Compared, MatchedTables, MethodChanges, TimeChanges, TrafficChange, TypeChange, Verdict,
    has_unnamed, ids_agree, origin,
};
pub use self::formats::DiffFormat;
use crate::fmt;
use crate::observation::{Sender, Source};
use crate::report::view::{doubts, losses, plain_notes, refused_clients, sent_by};
use crate::snapshot::{Completeness, OVERFLOW_TYPE, Snapshot, Table};

/// One input, under the name that the user gave it.
#[derive(Clone, Debug)]
pub struct ComparedRun {
    pub label: String,
    pub snapshot: Snapshot,
    /// The label of an earlier reading that has been subtracted.
    pub(super) since: Option<String>,
}

impl ComparedRun {
    pub fn new(label: String, snapshot: Snapshot) -> Self {
        Self { label, snapshot, since: None }
    }

    /// Its label, and what has been subtracted.
    pub(super) fn name(&self) -> String {
        match &self.since {
            Some(earlier) => format!("{} since {earlier}", self.label),
            None => self.label.clone(),
        }
    }

    pub(super) fn has_table(
        &self,
        senders: &[Option<Sender>],
        wanted: impl Fn(&Table) -> bool,
    ) -> bool {
        senders.iter().filter_map(|&sender| self.snapshot.total.table(sender)).any(wanted)
    }

    /// `None` unless it is known, and not 0, for each of `senders`.
    pub(super) fn compilations(&self, senders: &[Option<Sender>]) -> Option<u64> {
        let counts = senders.iter().map(|&sender| self.snapshot.total.compilation_count(sender));
        counts.min().flatten()
    }
}

/// Leaves in each run only what came since the latest other one that it holds. `same_log` tells
/// whether the runs at two indexes are tables of one log.
pub fn separate_readings(
    runs: &mut [ComparedRun],
    same_log: impl Fn(usize, usize) -> bool,
) -> Result<(), DiffError> {
    let order = |index: usize| (runs[index].snapshot.total.messages(), index);
    let is_whole = |index: usize| runs[index].snapshot.total.tables().all(|(_, t)| !t.partial);
    let interval = |later: usize| {
        let snapshot = &runs[later].snapshot;
        let holds = |&earlier: &usize| {
            let other = &runs[earlier].snapshot;
            let in_one_log = same_log(later, earlier) && is_whole(later) && is_whole(earlier);
            order(earlier) < order(later)
                && snapshot != other
                && (in_one_log || snapshot.shared_run(other).is_some())
        };
        let intervals = (0..runs.len())
            .filter(holds)
            .filter_map(|earlier| Some((earlier, snapshot.since(&runs[earlier].snapshot).ok()?)));
        let (earlier, interval) = intervals.max_by_key(|&(earlier, _)| order(earlier))?;
        Some((runs[earlier].label.clone(), interval))
    };
    let intervals: Vec<_> = (0..runs.len()).map(interval).collect();
    for (run, interval) in runs.iter_mut().zip(intervals) {
        if let Some((earlier, snapshot)) = interval {
            (run.since, run.snapshot) = (Some(earlier), snapshot);
        }
    }
    // An input that is given twice is compared with itself, which misleads nobody.
    for (index, run) in runs.iter().enumerate() {
        let overlaps = |other: &&ComparedRun| {
            let (ours, theirs) = (&run.snapshot, &other.snapshot);
            // Of a fleet that an earlier release merged, only the span tells what it holds.
            let spans = ours.span.zip(theirs.span);
            let are_apart = spans.is_some_and(|(a, b)| a.end <= b.start || b.end <= a.start);
            ours != theirs && !are_apart && ours.shared_run(theirs).is_some()
        };
        if let Some(other) = runs[..index].iter().find(overlaps) {
            return Err(DiffError::Overlap(other.label.clone(), run.label.clone()));
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, Default)]
pub struct DiffOptions {
    /// Sets the tolerance, and makes growth a failure.
    pub fail_over: Option<Tolerance>,
    /// Compare only what this end sent.
    pub sender: Option<Sender>,
    /// List the unchanged types too.
    pub all: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DiffError {
    #[error("a comparison needs at least one run before and one after")]
    NoRuns,
    #[error(
        "cannot tell which side printed {0}, so it cannot be matched with the other inputs; say which with --side server or --side client"
    )]
    UnknownSide(String),
    #[error(
        "the inputs have no direction in common: {0}; compare server logs with server logs, and client logs with client logs"
    )]
    NoCommonDirection(String),
    #[error("{label} does not have the {side}'s table, which --side asks for")]
    MissingSide { label: String, side: Sender },
    #[error("the inputs are fragments that have no message type in common")]
    NoCommonType,
    #[error(
        "{0} and {1} hold some of the same messages, and neither holds all of the other's; compare intervals that do not overlap"
    )]
    Overlap(String, String),
    #[error(
        "--fail-over can neither pass nor fail, since {0}; without it, what is there is compared"
    )]
    Incomplete(String),
}

/// The result, as plain data.
#[derive(Debug)]
pub struct Comparison<'a> {
    pub(super) before: &'a [ComparedRun],
    pub(super) after: &'a [ComparedRun],
    pub(super) options: DiffOptions,
    /// The senders whose messages every run has.
    pub(super) senders: Vec<Option<Sender>>,
    /// Whether figures are per compilation, rather than raw.
    pub(super) per_compilation: bool,
    pub(super) compilations: Compared,
    /// One for each sender.
    pub(super) totals: Vec<TrafficChange>,
    /// Those that moved their total most come first.
    pub(super) types: Vec<TypeChange>,
    pub(super) time: Option<TimeChanges>,
    pub(super) methods: Option<MethodChanges>,
}

impl<'a> Comparison<'a> {
    pub fn new(
        before: &'a [ComparedRun],
        after: &'a [ComparedRun],
        options: DiffOptions,
    ) -> Result<Self, DiffError> {
        if before.is_empty() || after.is_empty() {
            return Err(DiffError::NoRuns);
        }
        let runs = || before.iter().chain(after);
        let senders = common_senders(&runs().collect::<Vec<_>>(), options.sender)?;
        if options.fail_over.is_some()
            && let Some(cause) = incomplete(runs(), &senders).next()
        {
            return Err(DiffError::Incomplete(cause));
        }
        let per_compilation = runs().all(|run| run.compilations(&senders).is_some());
        let tolerance = options.fail_over.unwrap_or(Tolerance::DEFAULT);

        let (mut totals, mut types) = (Vec::new(), Vec::new());
        for &sender in &senders {
            let direction = MatchedTables::new(before, after, sender, per_compilation);
            let total = direction.total(tolerance).ok_or(DiffError::NoCommonType)?;
            types.extend(direction.types(tolerance, total));
            totals.push(total);
        }
        types.sort_by(|a, b| b.traffic.weight().total_cmp(&a.traffic.weight()));

        Ok(Self {
            before,
            after,
            options,
            per_compilation,
            compilations: Compared::of(before, after, |run| {
                Some(run.compilations(&senders)? as f64)
            }),
            senders,
            totals,
            types,
            time: TimeChanges::compare(before, after),
            methods: MethodChanges::compare(before, after),
        })
    }

    /// Whether every run has methods to compare.
    pub fn has_methods(&self) -> bool {
        self.methods.is_some()
    }

    /// Whether there is a gate, and something has grown.
    pub fn fails(&self) -> bool {
        self.options.fail_over.is_some() && self.has(Verdict::Grown)
    }

    pub(super) fn has(&self, verdict: Verdict) -> bool {
        let types = self.types.iter().map(|change| &change.traffic);
        self.totals.iter().chain(types).any(|traffic| traffic.has(verdict))
    }

    pub(super) fn tolerance(&self) -> Tolerance {
        self.options.fail_over.unwrap_or(Tolerance::DEFAULT)
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = &'a ComparedRun> + Clone + use<'a> {
        self.before.iter().chain(self.after)
    }
}

/// Names each run that is a part or empty. A direction that no run reports is not missed.
pub(super) fn incomplete<'a>(
    runs: impl Iterator<Item = &'a ComparedRun> + Clone,
    senders: &[Option<Sender>],
) -> impl Iterator<Item = String> {
    let is = |run: &ComparedRun, sender, wanted| run.snapshot.completeness(sender) == Some(wanted);
    let all = runs.clone();
    let is_reported = move |sender| !all.clone().all(|run| is(run, sender, Completeness::Empty));
    runs.filter_map(move |run| {
        let name = run.name();
        if senders.iter().any(|&sender| is(run, sender, Completeness::Part)) {
            return Some(format!(
                "{name} is only a part: {}",
                run.snapshot.why_partial().join("; ")
            ));
        }
        let empty: Vec<_> = senders.iter().filter(|&&s| is(run, s, Completeness::Empty)).collect();
        if empty.len() == senders.len() {
            return Some(format!("{name} is empty: it has no messages"));
        }
        let sender = empty.into_iter().find(|&&sender| is_reported(sender))?;
        Some(format!(
            "{name} is empty in one direction: it has no messages from {}",
            sent_by(*sender)
        ))
    })
}

fn common_senders(
    runs: &[&ComparedRun],
    only: Option<Sender>,
) -> Result<Vec<Option<Sender>>, DiffError> {
    let lacking = |sender| runs.iter().find(|run| run.snapshot.total.table(sender).is_none());
    if let Some(sender) = only {
        return match lacking(only) {
            Some(run) => {
                Err(DiffError::MissingSide { label: run.label.clone(), side: sender.peer() })
            }
            None => Ok(vec![only]),
        };
    }
    let mut senders = vec![Some(Sender::Client), Some(Sender::Server), None];
    senders.retain(|&sender| lacking(sender).is_none());
    if !senders.is_empty() {
        return Ok(senders);
    }
    if let Some(run) = runs.iter().find(|run| run.snapshot.total.from_unknown.is_some()) {
        return Err(DiffError::UnknownSide(run.label.clone()));
    }
    let lacks =
        |sender| Some(format!("{} lacks what the {sender} sent", lacking(Some(sender))?.label));
    let reasons: Vec<_> = Sender::BOTH.into_iter().filter_map(lacks).collect();
    Err(DiffError::NoCommonDirection(reasons.join(", and ")))
}

/// Runs whose compilation counts differ by more probably did different work.
const COMPILATIONS_MAY_DIFFER_PERCENT: f64 = 20.0;
const LABELS_NAMED: usize = 3;
const LEADERS_NAMED: usize = 3;

/// What must be read before any figure: what the runs lack, and what was taken out of them.
pub fn alerts(comparison: &Comparison) -> Vec<String> {
    let mut alerts = Vec::from_iter(incomplete(comparison.runs(), &comparison.senders));
    for ComparedRun { label, snapshot, since } in comparison.runs() {
        alerts.extend(since.as_ref().map(|earlier| {
            format!("{earlier} and {label} are readings of one run, so {label} stands for what came since {earlier}")
        }));
        let remarks = doubts(snapshot).chain(losses(snapshot));
        alerts.extend(remarks.map(|remark| format!("{label}: {remark}")));
    }
    alerts
}

/// Reasons to doubt that the runs can be compared.
pub fn warnings(comparison: &Comparison) -> Vec<String> {
    let checks = [different_work, different_paths, unknown_side, overflow, unnamed_types];
    let refusals = comparison
        .runs()
        .filter_map(|run| Some(format!("{}: {}", run.label, refused_clients(&run.snapshot)?)));
    checks.iter().filter_map(|check| check(comparison)).chain(refusals).collect()
}

/// What helps to read the figures, such as what was not known and what was done instead.
pub fn notes(comparison: &Comparison) -> Vec<String> {
    let checks = [
        spread_change,
        raw_counts,
        missing_roles,
        fragments,
        unknown_sizes,
        unknown_times,
        unknown_percentiles,
        unknown_noise,
    ];
    let mut notes: Vec<String> = checks.iter().filter_map(|check| check(comparison)).collect();
    let of_runs: BTreeSet<&String> =
        comparison.runs().flat_map(|run| plain_notes(&run.snapshot)).collect();
    notes.extend(of_runs.into_iter().filter_map(|note| {
        let runs = labels(comparison, |run| run.snapshot.notes.contains(note))?;
        Some(format!("{runs}: {note}"))
    }));
    notes
}

/// A total can move though no type does, and then the list of types explains nothing.
fn spread_change(comparison: &Comparison) -> Option<String> {
    let leaders = comparison.types.iter().filter(|change| change.traffic.weight() > 0.0);
    let leaders: Vec<_> = leaders
        .take(LEADERS_NAMED)
        .map(|change| format!("{}{}", change.name, origin(change.traffic.sender)))
        .collect();
    let is_spread = comparison.totals.iter().any(TrafficChange::has_moved)
        && !comparison.types.iter().any(|change| change.traffic.has_moved());
    (is_spread && !leaders.is_empty()).then(|| {
        format!(
            "a total is past its tolerance, but no type is; the largest moves are of {}",
            leaders.join(", ")
        )
    })
}

fn raw_counts(comparison: &Comparison) -> Option<String> {
    let runs = labels(comparison, |run| run.compilations(&comparison.senders).is_none())?;
    Some(format!(
        "raw counts are compared, not figures per compilation: the number of compilations is unknown or 0 in {runs}"
    ))
}

fn missing_roles(comparison: &Comparison) -> Option<String> {
    comparison.runs().find_map(|run| crate::report::view::missing_roles(&run.snapshot))
}

fn different_work(comparison: &Comparison) -> Option<String> {
    let (before, after) = comparison.compilations.both()?;
    let (from, to) = [(before.min, after.max), (before.max, after.min)]
        .into_iter()
        .find(|(from, to)| 100.0 * (to - from).abs() > COMPILATIONS_MAY_DIFFER_PERCENT * from)?;
    Some(format!(
        "the compilation counts differ by over {COMPILATIONS_MAY_DIFFER_PERCENT}% ({} before, {} after), so the runs may not have done the same work",
        fmt::count(from as u64),
        fmt::count(to as u64)
    ))
}

fn different_paths(comparison: &Comparison) -> Option<String> {
    let by = |run: &ComparedRun, source| run.snapshot.observed_by.contains(&source);
    let relayed = labels(comparison, |run| by(run, Source::Relay))?;
    let captured = labels(comparison, |run| by(run, Source::Capture) && !by(run, Source::Relay))?;
    Some(format!(
        "a relayed run ({relayed}) is compared with a captured one ({captured}); a relay changes how many messages a compilation takes, so observe both in the same way"
    ))
}

fn unknown_side(comparison: &Comparison) -> Option<String> {
    let warning = "the tables do not tell which side printed them, and are taken to be of the same one; say which with --side";
    comparison.senders.contains(&None).then(|| warning.to_owned())
}

fn fragments(comparison: &Comparison) -> Option<String> {
    let runs = with_table(comparison, |table| table.partial)?;
    Some(format!(
        "rows may be missing from {runs}, so a type without a row there is unknown, not new or gone"
    ))
}

fn overflow(comparison: &Comparison) -> Option<String> {
    let runs = with_table(comparison, |table| table.types.contains_key(OVERFLOW_TYPE))?;
    Some(format!(
        "the overflow row of {runs} may hold any type, so it counts only in the totals, and a type without a row there is unknown"
    ))
}

fn unnamed_types(comparison: &Comparison) -> Option<String> {
    let runs = with_table(comparison, has_unnamed)?;
    Some(if ids_agree(comparison.runs()) {
        format!("types without a name in {runs} are matched by id; name them with --types")
    } else {
        format!(
            "types without a name in {runs} count only in the totals, because ids move between builds; name them with --types"
        )
    })
}

fn unknown_sizes(comparison: &Comparison) -> Option<String> {
    let unsized_row = |table: &Table| table.types.values().any(|row| row.bytes().is_none());
    let runs = with_table(comparison, unsized_row)?;
    let totals_known =
        comparison.totals.iter().all(|total| total.bytes.verdict != Verdict::Unknown);
    let compared = if totals_known { "types are" } else { "types and totals are" };
    Some(format!("sizes by type were not measured in {runs}, so {compared} compared by count only"))
}

fn unknown_times(comparison: &Comparison) -> Option<String> {
    labels(comparison, |run| run.snapshot.total.timing.is_some())?;
    let runs = labels(comparison, |run| run.snapshot.total.timing.is_none())?;
    Some(format!("time is not compared: it was not measured in {runs}"))
}

fn unknown_percentiles(comparison: &Comparison) -> Option<String> {
    comparison.time.as_ref()?;
    let runs = labels(comparison, |run| {
        let waits = run.snapshot.total.timing.iter().flat_map(|timing| timing.queries.values());
        waits.map(|query| &query.wait_us).any(|wait| wait.distribution().is_none())
    })?;
    Some(format!(
        "percentiles of time are unknown in {runs}: a build without message-size-stats keeps no histograms"
    ))
}

fn unknown_noise(comparison: &Comparison) -> Option<String> {
    let runs = match (comparison.before.len(), comparison.after.len()) {
        (1, 1) => "one run a side",
        (1, _) => "one run before",
        (_, 1) => "one run after",
        _ => return None,
    };
    Some(format!("with {runs}, noise is unknown; give several with --before and --after"))
}

/// Names the runs that have such a table among those compared.
fn with_table(comparison: &Comparison, wanted: impl Fn(&Table) -> bool) -> Option<String> {
    labels(comparison, |run| run.has_table(&comparison.senders, &wanted))
}

/// Names the runs that `wanted` picks, if there are any.
fn labels(comparison: &Comparison, wanted: impl Fn(&ComparedRun) -> bool) -> Option<String> {
    let mut labels: Vec<&str> =
        comparison.runs().filter(|run| wanted(run)).map(|run| run.label.as_str()).collect();
    if labels.len() == comparison.runs().count() {
        return Some("all inputs".to_owned());
    }
    labels.dedup();
    (!labels.is_empty()).then(|| listed(&labels, LABELS_NAMED))
}

/// `a, b and 5 more`
pub fn listed(items: &[impl Borrow<str>], at_most: usize) -> String {
    match items.split_at_checked(at_most) {
        Some((named, rest)) if !rest.is_empty() => {
            format!("{} and {} more", named.join(", "), fmt::count(rest.len() as u64))
        }
        _ => items.join(", "),
    }
}
