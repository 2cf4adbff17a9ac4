//! Gives types other names, and clients other numbers.

use std::collections::BTreeMap;

use crate::catalog::Name;
use crate::observation::Sender;
use crate::snapshot::{Query, Row, Snapshot, Tally, add_count};

impl Snapshot {
    /// A slow compilation whose client gets no number is left without one.
    pub(super) fn renumber_clients(&mut self, new_number: impl Fn(u64) -> Option<u64>) {
        for client in &mut self.clients {
            client.number = new_number(client.number).unwrap_or(client.number);
        }
        self.tallies_mut().for_each(|tally| renumber_slowest(tally, &new_number));
    }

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
            tally.inspection.iter_mut().for_each(|inspection| inspection.rename_types(renames));
            if let Some(timing) = &mut tally.timing {
                rename_keys(&mut timing.queries, renames, Query::add);
                for query in timing.queries.values_mut() {
                    rename_keys(&mut query.preceded_by, renames, add_count);
                }
            }
        }
    }
}

pub fn renumber_slowest(tally: &mut Tally, new_number: impl Fn(u64) -> Option<u64>) {
    for slow in tally.timing.iter_mut().flat_map(|timing| &mut timing.slowest) {
        slow.client = slow.client.and_then(&new_number);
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
