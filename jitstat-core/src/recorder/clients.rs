//! The clients that are kept apart, and the one row for the rest.

use std::num::NonZeroU64;

use foldhash::fast::RandomState;
use hashlink::LinkedHashMap;
use hashlink::linked_hash_map::RawEntryMut;

use super::counters::Counters;
use crate::catalog::Edition;

/// On average over the limit on clients: twice what any OpenJ9 can use. Without it, every type from
/// every client would make a snapshot too large to take or to read back.
const ROWS_PER_CLIENT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClientKey {
    Uid(NonZeroU64),
    /// A trace numbers its clients itself.
    Number(NonZeroU64),
}

#[derive(Debug)]
pub struct ClientEntry {
    pub number: u64,
    pub address: Option<String>,
    pub edition: Edition,
    pub counters: Counters,
}

#[derive(Debug, Default)]
pub struct Clients {
    /// The longest idle first.
    pub entries: LinkedHashMap<ClientKey, Box<ClientEntry>, RandomState>,
    /// Of the messages that name no client.
    pub anonymous: Counters,
    pub folded: Counters,
    /// The pairs of sender and type in all entries.
    pub rows: usize,
    registered: u64,
}

impl Clients {
    /// The entry of a client that has just sent a message.
    #[inline]
    pub fn touch(&mut self, key: ClientKey, address: &Option<String>) -> &mut ClientEntry {
        match self.entries.raw_entry_mut().from_key(&key) {
            RawEntryMut::Occupied(mut known) => {
                known.to_back();
                known.into_mut()
            }
            RawEntryMut::Vacant(new) => {
                self.registered += 1;
                let number = match key {
                    ClientKey::Uid(_) => self.registered,
                    ClientKey::Number(number) => number.get(),
                };
                let (edition, counters) = Default::default();
                new.insert(
                    key,
                    Box::new(ClientEntry { number, address: address.clone(), edition, counters }),
                )
                .1
            }
        }
    }

    /// Does not register: a connection that closes late must not push another client out.
    pub fn counters_of(&mut self, key: Option<ClientKey>) -> &mut Counters {
        let Some(key) = key else { return &mut self.anonymous };
        self.entries.get_mut(&key).map_or(&mut self.folded, |entry| &mut entry.counters)
    }

    /// Folds the longest-idle client if there are too many, and returns the limit that was passed.
    #[inline]
    pub fn fold_one(&mut self, limit: usize) -> Option<(&'static str, usize)> {
        let most_rows = limit.saturating_mul(ROWS_PER_CLIENT);
        let passed = match self.entries.len() {
            clients if clients > limit => ("clients", limit),
            2.. if self.rows > most_rows => ("rows of clients' types", most_rows),
            _ => return None,
        };
        let (_, idlest) = self.entries.pop_front()?;
        self.rows -= idlest.counters.rows();
        self.folded.add(&idlest.counters);
        Some(passed)
    }

    pub fn all_counters_mut(&mut self) -> impl Iterator<Item = &mut Counters> {
        let kept_apart = self.entries.values_mut().map(|entry| &mut entry.counters);
        kept_apart.chain([&mut self.anonymous, &mut self.folded])
    }

    pub fn all_counters(&self) -> impl Iterator<Item = &Counters> {
        self.entries.values().map(|entry| &entry.counters).chain([&self.anonymous, &self.folded])
    }
}
