//! Continues the run of an earlier snapshot, within the recorder's limits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::sum::Sum;
use crate::catalog::{Name, Role};
use crate::observation::Source;
use crate::snapshot::{Limits, Loss, OVERFLOW_TYPE, Snapshot, add_count, stretch, total};
use crate::time::{Span, Timestamp};

impl Snapshot {
    /// What a daemon that starts `now` keeps of an earlier one's snapshot.
    pub fn resumable(mut self, limits: Limits, ended_cleanly: bool, now: Timestamp) -> Self {
        (self.open_connections, self.connected_clients) = (0, 0);
        for compilations in self.tallies_mut().filter_map(|tally| tally.compilations.as_mut()) {
            (compilations.in_flight, compilations.oldest_in_flight_us) = (0, None);
        }
        // JVMs carry on beside a capture, but nothing passes a relay that has stopped.
        if !ended_cleanly || self.observed_by.contains(&Source::Capture) {
            let last_read = self.held().values().flatten().filter_map(|it| stretch::end(it)).max();
            self.unobserved.extend(last_read.map(|start| Span { start, end: now.max(start) }));
        }
        let names = by_weight(&self).into_iter().skip(limits.types.into()).collect();
        overflow(&mut self, names);
        self
    }

    /// What the restarted daemon shows: this [resumable](Self::resumable) snapshot, under its run
    /// id and with its client numbers, plus `live`.
    pub fn followed_by(&self, mut live: Self, limits: Limits) -> Self {
        let (mut held, live_held) = (self.held(), live.held());
        let now = live_held.values().flatten().filter_map(|spans| stretch::end(spans)).max();
        for last in held.values_mut().flatten().filter_map(|spans| spans.last_mut()) {
            last.end = last.end.max(now.unwrap_or_default());
        }
        number_after(self, &mut live);
        let old: BTreeSet<Name> = by_weight(self).into_iter().collect();
        let new = by_weight(&live).into_iter().filter(|name| !old.contains(name));
        let past_limit = new.skip(usize::from(limits.types).saturating_sub(old.len())).collect();
        overflow(&mut live, past_limit);

        let mut sum = Sum::default();
        sum.add(self.clone());
        sum.add(live);
        let mut resumed = sum.finish(|_| {});
        resumed.hold(if held.is_empty() { live_held } else { held });
        fold_longest_idle(&mut resumed, limits.clients);
        resumed.limit_methods(limits.methods);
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
    live.renumber_clients(|number| {
        let among_new = number.saturating_sub(returned.range(..number).count() as u64);
        returned.get(&number).copied().or(Some(given_out.saturating_add(among_new)))
    });
}

/// The types, most worth keeping first: those that start or end compilations, then the commonest.
fn by_weight(snapshot: &Snapshot) -> Vec<Name> {
    let mut counts = BTreeMap::<&Name, u64>::new();
    for (name, row) in snapshot.total.tables().flat_map(|(_, table)| &table.types) {
        add_count(counts.entry(name).or_default(), &row.count);
    }
    counts.retain(|&name, _| &**name != OVERFLOW_TYPE);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(name, count)| (Role::of(name).sender().is_none(), Reverse(count)));
    counts.into_iter().map(|(name, _)| name.clone()).collect()
}

/// Moves types into the overflow row.
fn overflow(snapshot: &mut Snapshot, names: BTreeSet<Name>) {
    let tables = snapshot.total.tables();
    let moved = total(tables.flat_map(|(_, table)| names.iter().map(|name| table.count_of(name))));
    lose(snapshot, Loss::OverflowMessages, moved);
    for ids in snapshot.numberings.values_mut() {
        ids.retain(|(_, name)| !names.contains(name));
    }
    snapshot.rename_types(&names.into_iter().map(|name| (name, OVERFLOW_TYPE.into())).collect());
}

fn fold_longest_idle(snapshot: &mut Snapshot, max_clients: usize) {
    let excess = snapshot.clients.len().saturating_sub(max_clients);
    snapshot.clients.sort_by_key(|client| (client.seen.map(|seen| seen.end), client.number));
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
