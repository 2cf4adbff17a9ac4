//! Which clients of several snapshots are the same, and what number each gets.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::join_spans;
use crate::stats::{Client, Snapshot, Tally};

/// Gives a UID the same number in every input, and each other client its own, in order of first
/// message. Ties are broken by content, so the order of the inputs makes no difference.
pub fn number_together(inputs: &mut [Snapshot]) {
    let mut places: Vec<(usize, &Client)> = Vec::new();
    for (position, input) in inputs.iter().enumerate() {
        places.extend(input.clients.iter().map(|client| (position, client)));
    }
    places.sort_by_cached_key(|(_, client)| {
        (first_seen(client), client.uid, client.uid.is_none().then(|| content(client)))
    });

    let mut numbers = vec![BTreeMap::new(); inputs.len()];
    let (mut by_uid, mut used) = (BTreeMap::new(), 0);
    for (position, client) in places {
        let mut next = || {
            used += 1;
            used
        };
        let number = match client.uid {
            Some(uid) => *by_uid.entry(uid).or_insert_with(next),
            None => next(),
        };
        numbers[position].insert(client.number, number);
    }
    for (input, numbers) in inputs.iter_mut().zip(numbers) {
        renumber(input, |number| numbers.get(&number).copied());
    }
}

/// A slow compilation whose client gets no number is left without one.
pub fn renumber(snapshot: &mut Snapshot, new_number: impl Fn(u64) -> Option<u64>) {
    for client in &mut snapshot.clients {
        client.number = new_number(client.number).unwrap_or(client.number);
    }
    snapshot.tallies_mut().for_each(|tally| renumber_slowest(tally, &new_number));
}

/// Adds `client` to the one with its number, if there is one.
pub fn add(clients: &mut BTreeMap<u64, Client>, client: Client) {
    let kept = match clients.entry(client.number) {
        Entry::Occupied(kept) => kept.into_mut(),
        Entry::Vacant(place) => {
            place.insert(client);
            return;
        }
    };
    let rank = |c: &Client| (first_seen(c), c.address.is_none(), c.address.clone());
    if rank(&client) < rank(kept) {
        kept.address = client.address;
    }
    kept.edition = client.edition.max(kept.edition.clone());
    kept.seen = join_spans(kept.seen, client.seen);
    kept.tally.add(&client.tally);
}

fn first_seen(client: &Client) -> u64 {
    client.seen.map_or(u64::MAX, |seen| seen.start_us)
}

/// Everything about a client but its number.
fn content(client: &Client) -> Vec<u8> {
    let mut client = Client { number: 0, ..client.clone() };
    renumber_slowest(&mut client.tally, |_| None);
    serde_json::to_vec(&client).unwrap_or_default()
}

fn renumber_slowest(tally: &mut Tally, new_number: impl Fn(u64) -> Option<u64>) {
    for slow in tally.timing.iter_mut().flat_map(|timing| &mut timing.slowest) {
        slow.client = slow.client.and_then(&new_number);
    }
}

impl Snapshot {
    /// The total, each client's, and that of the folded clients.
    pub(crate) fn tallies_mut(&mut self) -> impl Iterator<Item = &mut Tally> {
        let clients = self.clients.iter_mut().map(|client| &mut client.tally);
        let folded = self.folded.iter_mut().map(|folded| &mut folded.tally);
        clients.chain(folded).chain([&mut self.total])
    }
}
