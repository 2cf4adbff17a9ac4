//! The clients that are kept apart, and the one row for the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use hashlink::LinkedHashMap;

use super::counters::Counters;
use super::counting::TypedMessage;
use super::observer::Diagnostic;
use super::totals::Totals;
use crate::catalog::{Edition, Role};
use crate::observation::Source;
use crate::snapshot::{ClientProcess, RequestSample};

/// On average over the limit on clients: twice what any OpenJ9 can use. Without it, every type from
/// every client would make a snapshot too large to take or to read back.
const ROWS_PER_CLIENT: usize = 1024;
const MAX_ANNOUNCED: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClientKey {
    Uid(NonZeroU64),
    /// A trace numbers its clients itself.
    Number(NonZeroU64),
    /// TLS hides the UID, so a hash of the address stands for it.
    Address(NonZeroU64),
}

impl ClientKey {
    pub fn new(source: Source, role: Role, client: NonZeroU64) -> Self {
        match source {
            Source::Trace => Self::Number(client),
            Source::Capture if role == Role::Encrypted => Self::Address(client),
            _ => Self::Uid(client),
        }
    }
}

#[derive(Debug)]
pub struct ClientEntry {
    pub number: u64,
    pub uid: Option<u64>,
    pub address: Option<String>,
    /// Up to two, which is enough to tell that they share an address.
    pub processes: Vec<ClientProcess>,
    pub edition: Edition,
    pub requests: RequestSample,
    pub counters: Counters,
}

#[derive(Debug, Default)]
pub struct Clients {
    /// The longest idle first.
    pub entries: LinkedHashMap<ClientKey, Box<ClientEntry>, RandomState>,
    /// Of the messages that name no client.
    anonymous: Counters,
    pub folded: Counters,
    /// The pairs of sender and type in all entries.
    rows: usize,
    registered: u64,
    /// Past the limit, clients are folded and return all the time, which must not flood the log.
    announced: HashSet<ClientKey>,
}

impl Clients {
    /// Counts a message for its client, and returns that client's number and counters.
    #[inline]
    pub fn count_message(
        &mut self,
        message: &TypedMessage<'_>,
        totals: &Totals,
    ) -> (Option<u64>, &mut Counters) {
        if let Some(key) = message.client {
            if self.entries.back().is_none_or(|(&latest, _)| latest != key) {
                self.make_latest(key, message, totals);
            }
            if let Some(entry) = self.entries.values_mut().next_back() {
                if entry.edition.protocol.is_none() {
                    entry.edition = message.origin.numbering.stated_edition();
                }
                if let Some(request) = message.observation.request {
                    entry.requests.insert(request.get());
                }
                let rows = entry.counters.rows();
                entry.counters.count_message(message);
                self.rows += entry.counters.rows() - rows;
                return (Some(entry.number), &mut entry.counters);
            }
        }
        self.anonymous.count_message(message);
        (None, &mut self.anonymous)
    }

    fn make_latest(&mut self, key: ClientKey, message: &TypedMessage<'_>, totals: &Totals) {
        if self.entries.to_back(&key).is_some() {
            return;
        }
        self.registered += 1;
        let entry = ClientEntry {
            number: match key {
                ClientKey::Uid(_) | ClientKey::Address(_) => self.registered,
                ClientKey::Number(number) => number.get(),
            },
            uid: if let ClientKey::Uid(uid) = key { Some(uid.get()) } else { None },
            address: message.origin.address.clone(),
            processes: Vec::new(),
            edition: Edition::default(),
            requests: RequestSample::default(),
            counters: Counters::default(),
        };
        if self.announced.len() == MAX_ANNOUNCED {
            self.announced.clear();
        }
        if self.announced.insert(key) {
            let (number, uid, address) = (entry.number, entry.uid, entry.address.as_deref());
            totals.tell(Diagnostic::NewClient { number, uid, address });
        }
        self.entries.insert(key, Box::new(entry));
    }

    /// `client` is as its messages gave it.
    pub fn set_process(&mut self, client: NonZeroU64, process: ClientProcess) {
        let keys = [ClientKey::Uid(client), ClientKey::Address(client)];
        let key = keys.into_iter().find(|key| self.entries.contains_key(key));
        if let Some(ClientEntry { processes, .. }) =
            key.and_then(|key| self.entries.get_mut(&key)).map(Box::as_mut)
            && processes.len() < 2
            && !processes.contains(&process)
        {
            processes.push(process);
        }
    }

    /// Gives a trace's clients their UIDs, by number. A JVM that the writer folded and met again has
    /// two numbers, and only one of them may have the UID.
    pub fn set_uids(&mut self, uids: &BTreeMap<u64, u64>) {
        let mut given = BTreeSet::new();
        for entry in self.entries.values_mut().rev() {
            entry.uid = uids.get(&entry.number).copied().filter(|&uid| given.insert(uid));
        }
    }

    /// Does not register: a connection that closes late must not push another client out.
    pub fn counters_of(&mut self, key: Option<ClientKey>) -> &mut Counters {
        let Some(key) = key else { return &mut self.anonymous };
        self.entries.get_mut(&key).map_or(&mut self.folded, |entry| &mut entry.counters)
    }

    /// What there is too much of for a limit on clients, and how much of it is allowed.
    #[inline]
    pub fn limit_passed(&self, limit: usize) -> Option<(&'static str, usize)> {
        let most_rows = limit.saturating_mul(ROWS_PER_CLIENT);
        match self.entries.len() {
            clients if clients > limit => Some(("clients", limit)),
            2.. if self.rows > most_rows => Some(("rows of clients' types", most_rows)),
            _ => None,
        }
    }

    pub fn fold_idlest(&mut self) {
        if let Some((_, idlest)) = self.entries.pop_front() {
            self.rows -= idlest.counters.rows();
            self.folded.add(&idlest.counters);
        }
    }

    pub fn all_counters_mut(&mut self) -> impl Iterator<Item = &mut Counters> {
        let kept_apart = self.entries.values_mut().map(|entry| &mut entry.counters);
        kept_apart.chain([&mut self.anonymous, &mut self.folded])
    }

    pub fn all_counters(&self) -> impl Iterator<Item = &Counters> {
        self.entries.values().map(|entry| &entry.counters).chain([&self.anonymous, &self.folded])
    }
}
