//! Takes readings of one run apart. A later one holds the earlier, which would hide a change.

use super::comparison::DiffError;
use super::run::ComparedRun;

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
