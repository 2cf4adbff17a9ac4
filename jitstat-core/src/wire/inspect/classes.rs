//! The names of the classes that each client has sent, and whether they still hold.
//!
//! A class is sent once, and after it is unloaded another may take its addresses. Requests are
//! numbered, list the classes unloaded since the last list, and give the number of the request that
//! had that list. So a name holds from one request to another if every list between them was seen
//! and none has its class, in whatever order the connections' bytes arrive and whichever are lost.

use std::collections::BTreeSet;
use std::num::NonZeroU64;

use foldhash::HashMap;
use hashlink::LruCache;
use parking_lot::Mutex;

use super::body::{CLASS_BYTES, ClassAddresses};
use super::rom_class::ClassNames;
use crate::observation::UnnamedCause;

/// Far more than a client has in flight at once.
const RECENT_REQUESTS: usize = 128;
/// What a client takes with that many, and what an entry of its other tables does.
const CLIENT_BYTES: usize = 8 << 10;
const ENTRY_BYTES: usize = 40;

/// Shared by all connections. Past its limit, the longest-idle client is forgotten.
pub struct Classes {
    max_bytes: usize,
    table: Mutex<ClassTable>,
}

struct ClassTable {
    clients: LruCache<NonZeroU64, ClientClasses>,
    bytes: usize,
    has_forgotten: bool,
}

pub struct ClientClasses {
    /// With the number of the request in whose compilation each was sent.
    classes: HashMap<ClassAddresses, (u32, Result<ClassNames, UnnamedCause>)>,
    name_bytes: usize,
    /// By the address of a class: the last request that listed it.
    unloaded: HashMap<u64, u32>,
    /// The latest requests whose lists were read.
    seen: LruCache<u32, ()>,
    /// The requests that may have listed classes, but whose lists have not been seen.
    missing: BTreeSet<u32>,
    /// The cause to give for a class that is not here.
    absence: UnnamedCause,
}

impl Classes {
    pub fn new(max_bytes: usize) -> Self {
        let clients = LruCache::new_unbounded();
        Self {
            max_bytes,
            table: Mutex::new(ClassTable { clients, bytes: 0, has_forgotten: false }),
        }
    }

    pub fn of<T>(&self, client: NonZeroU64, visit: impl FnOnce(&mut ClientClasses) -> T) -> T {
        let table = &mut *self.table.lock();
        let mut classes = table.clients.remove(&client).unwrap_or_else(|| {
            table.bytes += CLIENT_BYTES;
            ClientClasses::new(table.has_forgotten)
        });
        table.bytes -= classes.bytes();
        let result = visit(&mut classes);
        table.bytes += classes.bytes();
        table.clients.insert(client, classes);
        while table.bytes > self.max_bytes
            && let Some((_, idlest)) = table.clients.remove_lru()
        {
            table.bytes -= idlest.bytes();
            table.has_forgotten = true;
        }
        result
    }
}

impl ClientClasses {
    fn new(may_be_forgotten: bool) -> Self {
        Self {
            classes: HashMap::default(),
            name_bytes: 0,
            unloaded: HashMap::default(),
            seen: LruCache::new(RECENT_REQUESTS),
            missing: BTreeSet::new(),
            absence: if may_be_forgotten {
                UnnamedCause::Limit
            } else {
                UnnamedCause::ClassNotSeen
            },
        }
    }

    /// Takes in a request, and its list if that was read. The previous list was in request `after`.
    pub fn request(&mut self, sequence: u32, after: u32, unloaded: Option<&[u64]>) {
        if after > 0 && self.seen.get(&after).is_none() {
            self.missing.insert(after);
        }
        if after.saturating_add(1) < sequence {
            // The requests between listed nothing, so it does not matter if they were missed.
            self.missing.extract_if(after + 1..sequence, |_| true).for_each(drop);
        }
        let Some(unloaded) = unloaded else {
            self.missing.insert(sequence);
            return;
        };
        self.missing.remove(&sequence);
        self.seen.insert(sequence, ());
        for &class in unloaded {
            let last = self.unloaded.entry(class).or_default();
            *last = sequence.max(*last);
        }
    }

    /// A class that could not be read still displaces the one before it.
    pub fn insert(
        &mut self,
        addresses: ClassAddresses,
        sequence: u32,
        names: Result<ClassNames, UnnamedCause>,
    ) {
        self.name_bytes += names.as_ref().map_or(0, ClassNames::bytes);
        if let Some((_, Ok(old))) = self.classes.insert(addresses, (sequence, names)) {
            self.name_bytes -= old.bytes();
        }
    }

    /// The class that lay at these addresses when request `sequence` was made.
    pub fn get(
        &self,
        addresses: &ClassAddresses,
        sequence: u32,
    ) -> Result<&ClassNames, UnnamedCause> {
        let (sent, names) = self.classes.get(addresses).ok_or(self.absence)?;
        let (first, last) = (sequence.min(*sent), sequence.max(*sent));
        let unloaded = self.unloaded.get(&addresses.class).is_some_and(|&listed| listed > first);
        let unseen = self.missing.range(first..=last).any(|&missing| missing > first);
        if (unloaded || unseen) && first < last {
            return Err(UnnamedCause::MayBeUnloaded);
        }
        names.as_ref().map_err(|cause| *cause)
    }

    fn bytes(&self) -> usize {
        let entries = self.unloaded.len() + self.missing.len();
        CLIENT_BYTES + self.name_bytes + self.classes.len() * CLASS_BYTES + entries * ENTRY_BYTES
    }
}
