//! The [`Recorder`], which counts, and the [`Snapshot`], plain data that adds and subtracts.

mod compilations;
mod live;
mod loss;
mod measure;
mod merge;
mod snapshot;
mod subtract;
mod table;
mod timing;

pub use compilations::{Compilations, Ended};
pub use live::{Event, Feed, Limits, Origin, Recorder, SIZES_MEASURED, Step, Tap};
pub use loss::{Loss, Losses};
pub use measure::Measure;
pub use snapshot::{Client, FORMAT_VERSION, Folded, Snapshot, Span, Tally};
pub use table::{Printed, Row, Table};
pub use timing::{Family, Phase, Phases, Query, Slow, Spread, Timing, Worker};

/// The row that counts the types past the limit.
pub const OVERFLOW_TYPE: &str = "(overflow)";

/// Adds `theirs` to `ours`, where an absent value stands for nothing seen.
fn add_optional<T: Clone>(ours: &mut Option<T>, theirs: &Option<T>, add: impl FnOnce(&mut T, &T)) {
    match (&mut *ours, theirs) {
        (Some(ours), Some(theirs)) => add(ours, theirs),
        (None, _) => ours.clone_from(theirs),
        (Some(_), None) => {}
    }
}

/// Adds the entries of `theirs` to those of `ours` with the same key.
fn add_entries<K: Ord + Clone, V: Clone>(
    ours: &mut std::collections::BTreeMap<K, V>,
    theirs: &std::collections::BTreeMap<K, V>,
    add: impl Fn(&mut V, &V),
) {
    for (key, value) in theirs {
        ours.entry(key.clone())
            .and_modify(|ours| add(ours, value))
            .or_insert_with(|| value.clone());
    }
}

/// Snapshots come from files, so a sum may not panic or wrap.
fn add_count(ours: &mut u64, theirs: &u64) {
    *ours = ours.saturating_add(*theirs);
}

/// The sum of counts, which cannot panic or wrap.
pub fn total(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}
