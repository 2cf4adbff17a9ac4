//! Keeps inputs apart that are readings of one daemon or process.
//!
//! Every pair of inputs is looked at, so all that a pair needs is worked out beforehand.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{ComparedRun, DiffError};
use crate::snapshot::{Coverage, Snapshot};
use crate::time::Span;

struct Reading {
    index: usize,
    /// The index of the first input that equals it.
    original: usize,
    messages: u64,
    is_whole: bool,
    span: Option<Span>,
    coverage: Coverage,
}

/// A later reading of a run holds the earlier, which would hide a change. So this leaves in each
/// input only what came since the latest other one that it holds. `same_log` tells whether the
/// inputs at two indexes are tables of one log, which does not show them to be of two processes.
pub fn separate_readings(
    runs: &mut [ComparedRun],
    same_log: impl Fn(usize, usize) -> bool,
) -> Result<(), DiffError> {
    let mut latest_first = readings(runs);
    latest_first.sort_by_key(|it| Reverse((it.messages, it.index)));
    // In this order, no input is changed before all that hold it have been.
    for (place, later) in latest_first.iter().enumerate() {
        let may_hold = |earlier: &&Reading| {
            let in_one_log =
                same_log(later.index, earlier.index) && later.is_whole && earlier.is_whole;
            later.original != earlier.original && (in_one_log || later.overlaps(earlier))
        };
        let since = |earlier: &Reading| -> Option<(String, Snapshot)> {
            let ComparedRun { label, snapshot, .. } = &runs[earlier.index];
            Some((label.clone(), runs[later.index].snapshot.since(snapshot).ok()?))
        };
        if let Some((label, interval)) =
            latest_first[place + 1..].iter().filter(may_hold).find_map(since)
        {
            runs[later.index].since = Some(label);
            runs[later.index].snapshot = interval;
        }
    }
    refuse_overlaps(runs)
}

fn refuse_overlaps(runs: &[ComparedRun]) -> Result<(), DiffError> {
    let readings = readings(runs);
    for ours in &readings {
        // An input that is given twice is compared with itself, which misleads nobody.
        let overlaps =
            |theirs: &&Reading| ours.original != theirs.original && ours.overlaps(theirs);
        if let Some(theirs) = readings[..ours.index].iter().find(overlaps) {
            let [first, second] = [theirs, ours].map(|it| runs[it.index].label.clone());
            return Err(DiffError::Overlap(first, second));
        }
    }
    Ok(())
}

fn readings(runs: &[ComparedRun]) -> Vec<Reading> {
    let mut originals = BTreeMap::<_, Vec<usize>>::new();
    let reading = |(index, ComparedRun { snapshot, .. }): (usize, &ComparedRun)| {
        let (messages, span) = (snapshot.total.messages(), snapshot.span);
        let alike = originals.entry((messages, span)).or_default();
        let original = alike.iter().copied().find(|&other| runs[other].snapshot == *snapshot);
        if original.is_none() {
            alike.push(index);
        }
        Reading {
            index,
            original: original.unwrap_or(index),
            messages,
            is_whole: snapshot.total.tables().all(|(_, table)| !table.partial),
            span,
            coverage: snapshot.coverage(),
        }
    };
    runs.iter().enumerate().map(reading).collect()
}

impl Reading {
    /// Whether both hold some of the same messages of a daemon.
    fn overlaps(&self, other: &Self) -> bool {
        // Of a fleet that an earlier release merged, only the span tells what it holds.
        let spans = self.span.zip(other.span);
        let are_apart = spans.is_some_and(|(a, b)| a.end <= b.start || b.end <= a.start);
        !are_apart && self.coverage.overlapping_run(&other.coverage).is_some()
    }
}
