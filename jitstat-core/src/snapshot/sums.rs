//! Arithmetic that cannot panic or wrap, since snapshots come from files.

use std::collections::BTreeMap;

/// Adds `theirs` to `ours`, where an absent value stands for nothing seen.
pub(crate) fn add_optional<T: Clone>(
    ours: &mut Option<T>,
    theirs: &Option<T>,
    add: impl FnOnce(&mut T, &T),
) {
    match (&mut *ours, theirs) {
        (Some(ours), Some(theirs)) => add(ours, theirs),
        (None, _) => ours.clone_from(theirs),
        (Some(_), None) => {}
    }
}

/// Adds the entries of `theirs` to those of `ours` with the same key.
pub(crate) fn add_entries<K: Ord + Clone, V: Clone>(
    ours: &mut BTreeMap<K, V>,
    theirs: &BTreeMap<K, V>,
    add: impl Fn(&mut V, &V),
) {
    for (key, value) in theirs {
        ours.entry(key.clone())
            .and_modify(|ours| add(ours, value))
            .or_insert_with(|| value.clone());
    }
}

pub(crate) fn add_count(ours: &mut u64, theirs: &u64) {
    *ours = ours.saturating_add(*theirs);
}

pub fn total(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}
