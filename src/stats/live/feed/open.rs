//! The connections that a feed has open.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering;

use foldhash::HashMap;

use super::Place;
use crate::stats::Loss;
use crate::stats::live::ledger::{Accounts, Ledger};
use crate::stats::live::shard::{Connections, Shard};
use crate::tracepoints::tracepoint;

/// From the source's connection ids to slots in the feed's shard.
#[derive(Default)]
pub struct OpenConnections(HashMap<NonZeroU64, usize>);

impl OpenConnections {
    /// Opens the connection if it is new.
    #[inline]
    pub fn slot(&mut self, id: NonZeroU64, place: &Place, connections: &mut Connections) -> usize {
        match self.0.get(&id) {
            Some(&slot) => slot,
            None => self.open(id, place, connections),
        }
    }

    #[cold]
    fn open(&mut self, id: NonZeroU64, place: &Place, connections: &mut Connections) -> usize {
        place.recorder.connections_open.fetch_add(1, Ordering::Relaxed);
        let slot =
            connections.open(place.recorder.connections_seen.fetch_add(1, Ordering::Relaxed) + 1);
        self.0.insert(id, slot);
        slot
    }

    /// A compilation in flight on it is lost.
    #[cold]
    pub fn close(
        &mut self,
        id: NonZeroU64,
        place: &Place,
        connections: &mut Connections,
        accounts: &mut Accounts<'_>,
    ) {
        let Some(slot) = self.0.remove(&id) else { return };
        let number = connections.slots[slot].number;
        let in_flight = connections.close(slot, accounts);
        place.recorder.connections_open.fetch_sub(1, Ordering::Relaxed);
        place.taps.iter().for_each(|tap| tap.closed(number, in_flight));
    }

    /// A trace or a gRPC stream need not say when a connection ends. Closing a quarter of them at a
    /// time keeps the search for the idlest rare.
    #[inline]
    pub fn keep_within_limit(&mut self, place: &Place, shard: &mut Shard) {
        let (recorder, limit) = (&place.recorder, place.recorder.limits.connections);
        if self.0.len() > 1 && recorder.connections_open.load(Ordering::Relaxed) > limit {
            let forgotten = self.0.len().div_ceil(4);
            self.close_idlest(forgotten, place, shard);
            recorder.losses.add(Loss::ForgottenConnections, forgotten as u64);
            let consequence = "the longest-idle ones count as closed; see --max-connections";
            tracepoint!(limit_reached("connections to follow", limit, consequence));
        }
    }

    #[cold]
    pub fn close_idlest(&mut self, count: usize, place: &Place, shard: &mut Shard) {
        let Shard { distributions, anonymous, connections, .. } = shard;
        let recorder = &*place.recorder;
        let age = |slot: usize| (connections.slots[slot].last_turn, connections.slots[slot].number);
        let mut by_age: Vec<_> = self.0.iter().map(|(&id, &slot)| (age(slot), id, slot)).collect();
        by_age.sort_unstable();
        for (_, id, slot) in by_age.into_iter().take(count) {
            let client = connections.slots[slot].client;
            let mut close = |ledger: &mut Ledger| {
                self.close(
                    id,
                    place,
                    connections,
                    &mut Accounts { recorder, distributions, ledger },
                );
            };
            match client {
                Some((identity, _)) => recorder.clients.lock().with_ledger(identity, close),
                None => close(anonymous),
            }
        }
        self.0.shrink_to_fit();
    }
}
