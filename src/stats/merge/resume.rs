//! Continues the run of an earlier snapshot, within limits that hold over any number of restarts.

use std::collections::{BTreeMap, BTreeSet};

use super::{clients, sum};
use crate::catalog::Name;
use crate::stats::{Limits, Loss, OVERFLOW_TYPE, Snapshot, add_count, total};

const MAX_NOTES: usize = 256;
const MAX_EDITIONS: usize = 256;
const MAX_FAMILIES: usize = 128;

impl Snapshot {
    /// What a restarted daemon shows: `earlier`, under its run id and with its client numbers,
    /// plus `live`. What was open or in flight in `earlier` ended with its process.
    pub fn resumed(earlier: &Self, mut live: Self, max_clients: usize) -> Self {
        let mut earlier = Self { open_connections: 0, connected_clients: 0, ..earlier.clone() };
        for compilations in earlier.tallies_mut().filter_map(|tally| tally.compilations.as_mut()) {
            (compilations.in_flight, compilations.oldest_in_flight_us) = (0, None);
        }
        if !earlier.runs.is_empty() {
            live.runs.clear();
        }
        number_after(&earlier, &mut live);
        overflow_new_types(&earlier, &mut live);

        let mut resumed = sum(vec![earlier, live]);
        fold_longest_idle(&mut resumed, max_clients);
        keep_last(&mut resumed.numberings, MAX_EDITIONS);
        resumed.notes = resumed.notes.into_iter().take(MAX_NOTES).collect();
        for timing in resumed.tallies_mut().filter_map(|tally| tally.timing.as_mut()) {
            keep_last(&mut timing.phases.families, MAX_FAMILIES);
        }
        resumed
    }
}

/// A client that comes back has its old number, and new ones follow the last that was given out.
fn number_after(earlier: &Snapshot, live: &mut Snapshot) {
    let by_uid: BTreeMap<u64, u64> =
        earlier.clients.iter().filter_map(|client| Some((client.uid?, client.number))).collect();
    let returned: BTreeMap<u64, u64> = (live.clients.iter())
        .filter_map(|client| Some((client.number, *by_uid.get(&client.uid?)?)))
        .collect();
    let highest = earlier.clients.iter().map(|client| client.number).max().unwrap_or(0);
    let folded = earlier.folded.as_ref().map_or(0, |folded| folded.clients);
    let given_out = highest.max(folded.saturating_add(earlier.clients.len() as u64));
    clients::renumber(live, |number| {
        let among_new = number.saturating_sub(returned.range(..number).count() as u64);
        returned.get(&number).copied().or(Some(given_out.saturating_add(among_new)))
    });
}

/// Together they may have as many types as either had, or as the default limit allows.
fn overflow_new_types(earlier: &Snapshot, live: &mut Snapshot) {
    let (old, new) = (type_names(earlier), type_names(live));
    let room = usize::from(Limits::default().types).max(new.len()).saturating_sub(old.len());
    let renames: BTreeMap<Name, Name> =
        new.difference(&old).skip(room).map(|name| (name.clone(), OVERFLOW_TYPE.into())).collect();
    let tables = live.total.tables();
    let moved = total(tables.flat_map(|(_, table)| renames.keys().map(|key| table.count_of(key))));
    lose(live, Loss::OverflowMessages, moved);
    live.rename_types(&renames);
    for ids in live.numberings.values_mut() {
        ids.retain(|(_, name)| !renames.contains_key(name));
    }
}

fn type_names(snapshot: &Snapshot) -> BTreeSet<Name> {
    let names = snapshot.total.tables().flat_map(|(_, table)| table.types.keys());
    names.filter(|name| &***name != OVERFLOW_TYPE).cloned().collect()
}

fn fold_longest_idle(snapshot: &mut Snapshot, max_clients: usize) {
    let excess = snapshot.clients.len().saturating_sub(max_clients);
    snapshot.clients.sort_by_key(|client| (client.seen.map(|seen| seen.end_us), client.number));
    for client in snapshot.clients.drain(..excess) {
        let folded = snapshot.folded.get_or_insert_default();
        add_count(&mut folded.clients, &1);
        folded.tally.add(&client.tally);
    }
    snapshot.clients.sort_by_key(|client| client.number);
    lose(snapshot, Loss::FoldedClients, excess as u64);
}

fn lose(snapshot: &mut Snapshot, loss: Loss, amount: u64) {
    if amount > 0 {
        add_count(snapshot.losses.entry(loss.key().to_owned()).or_default(), &amount);
    }
}

fn keep_last<K: Ord, V>(entries: &mut BTreeMap<K, V>, limit: usize) {
    while entries.len() > limit {
        entries.pop_first();
    }
}
