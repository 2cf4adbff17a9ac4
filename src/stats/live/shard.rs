//! The state that several feeds share under one lock.

use foldhash::HashMap;
use parking_lot::Mutex;

use super::connection::Connection;
use super::ledger::{Accounts, Ledger, cell_index};
use super::sizes::{Histograms, SIZES_MEASURED};
use crate::observation::Sender;
use crate::tracepoints::tracepoint;

/// Types from this index on have one set of histograms, not one in each shard. All OpenJ9 releases
/// together have fewer, so this only bounds memory.
const SHARDED_TYPES: u16 = 512;
/// As many as fit a table of 16,384 without growing it.
const MAX_QUERY_PAIRS: usize = 14_336;

/// Aligned, so that two shards share no cache line.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Shard {
    pub distributions: Distributions,
    /// Messages that name no client.
    pub anonymous: Ledger,
    pub connections: Connections,
    /// Counts runs of messages, to tell which client or connection has been idle for longest.
    pub turn: u64,
}

/// Feeds hold indexes into `slots`, which are reused with their buffers.
#[derive(Debug, Default)]
pub struct Connections {
    pub slots: Vec<Connection>,
    free: Vec<usize>,
}

impl Connections {
    pub fn open(&mut self, number: u64) -> usize {
        let slot = self.free.pop().unwrap_or(self.slots.len());
        if slot == self.slots.len() {
            tracepoint!(resized("a table of connections", slot, slot + 1));
            self.slots.push(Connection::default());
        }
        self.slots[slot].reopen(number);
        slot
    }

    /// Returns whether a compilation was in flight.
    pub fn close(&mut self, slot: usize, accounts: &mut Accounts<'_>) -> bool {
        self.free.push(slot);
        self.slots[slot].close(accounts)
    }
}

/// What is kept in total only.
#[derive(Debug, Default)]
pub struct Distributions {
    /// By cell index.
    pub sizes: Histograms,
    /// By type index.
    pub waits: Histograms,
    /// By ending index.
    pub durations: Histograms,
    pub round_trips: Histograms,
    pub first_reply: Histograms,
    /// By the type indexes of a query and of the one before it.
    pub query_pairs: HashMap<(u16, u16), u64>,
}

impl Distributions {
    #[inline]
    pub fn size(&mut self, cell: usize, bytes: u32, count: u64, shared: &Mutex<Self>) {
        if cell < cell_index(SHARDED_TYPES, Sender::Client) {
            self.sizes.record_times(cell, bytes.into(), count);
        } else if SIZES_MEASURED {
            shared.lock().sizes.record_times(cell, bytes.into(), count);
        }
    }

    pub fn wait(&mut self, type_index: u16, wait_us: u64, shared: &Mutex<Self>) {
        if type_index < SHARDED_TYPES {
            self.waits.record(type_index.into(), wait_us);
        } else if SIZES_MEASURED {
            shared.lock().waits.record(type_index.into(), wait_us);
        }
    }

    /// Returns whether there was room for it.
    pub fn query_pair(&mut self, query: u16, before: u16) -> bool {
        if let Some(count) = self.query_pairs.get_mut(&(query, before)) {
            *count += 1;
            return true;
        }
        let room = MAX_QUERY_PAIRS - self.query_pairs.len();
        if room > 0 {
            self.query_pairs.reserve(room);
            self.query_pairs.insert((query, before), 1);
        }
        room > 0
    }
}
