//! What makes a comparison less certain than its figures look.

use std::borrow::Borrow;
use std::collections::BTreeSet;

use super::comparison::{Comparison, incomplete};
use super::direction::{has_unnamed, ids_agree};
use super::rule::Verdict;
use super::run::ComparedRun;
use super::traffic::{TrafficChange, origin};
use crate::fmt;
use crate::observation::Source;
use crate::report::view;
use crate::snapshot::{OVERFLOW_TYPE, Table};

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
        let remarks = view::doubts(snapshot).chain(view::losses(snapshot));
        alerts.extend(remarks.map(|remark| format!("{label}: {remark}")));
    }
    alerts
}

/// Reasons to doubt that the runs can be compared.
pub fn warnings(comparison: &Comparison) -> Vec<String> {
    let checks = [different_work, different_paths, unknown_side, overflow, unnamed_types];
    let refusals = comparison.runs().filter_map(|run| {
        Some(format!("{}: {}", run.label, view::refused_clients(&run.snapshot)?))
    });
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
        comparison.runs().flat_map(|run| view::plain_notes(&run.snapshot)).collect();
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
    comparison.runs().find_map(|run| view::missing_roles(&run.snapshot))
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
