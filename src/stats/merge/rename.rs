//! Moves figures from one type's name to another's.

use std::collections::BTreeMap;

use crate::catalog::Name;
use crate::observation::Sender;
use crate::stats::{Query, Row, Snapshot, add_count};

impl Snapshot {
    /// Types that end up under one name are added together.
    pub(crate) fn rename_types(&mut self, renames: &BTreeMap<Name, Name>) {
        if renames.is_empty() {
            return;
        }
        for tally in self.tallies_mut() {
            for sender in [Some(Sender::Client), Some(Sender::Server), None] {
                if let Some(table) = tally.table_mut(sender) {
                    rename_keys(&mut table.types, renames, Row::add);
                }
            }
            if let Some(timing) = &mut tally.timing {
                rename_keys(&mut timing.queries, renames, Query::add);
                for query in timing.queries.values_mut() {
                    rename_keys(&mut query.preceded_by, renames, add_count);
                }
            }
        }
    }
}

fn rename_keys<V>(
    entries: &mut BTreeMap<Name, V>,
    renames: &BTreeMap<Name, Name>,
    add: impl Fn(&mut V, &V),
) {
    for (name, value) in std::mem::take(entries) {
        let name = renames.get(&name).cloned().unwrap_or(name);
        entries.entry(name).and_modify(|kept| add(kept, &value)).or_insert(value);
    }
}
