//! Counting while messages arrive.
//!
//! A source records through a [`Feed`], which is bound to one shard. A shard holds histograms and
//! open connections; each client's exact figures are in its own ledger. Totals are sums of ledgers,
//! made when a snapshot is taken, so a message updates one ledger and one histogram.
//!
//! Locks are taken in this order: shard, client registry, ledger, then any one other. A batch is
//! recorded under its shard's lock and a snapshot takes every shard's, so it sees whole batches.

mod clients;
mod connection;
mod feed;
mod gaps;
mod ledger;
mod moments;
mod outcomes;
mod reading;
mod recorder;
mod shard;
mod tap;
mod types;

#[cfg_attr(feature = "message-size-stats", path = "sizes_on.rs")]
#[cfg_attr(not(feature = "message-size-stats"), path = "sizes_off.rs")]
mod sizes;

pub use feed::{Feed, Origin};
pub use recorder::{Limits, Recorder};
pub use sizes::SIZES_MEASURED;
pub use tap::{Event, Step, Tap};

use crate::tracepoints::tracepoint;

/// The entry at `index` of a table that grows on first use.
#[inline]
fn entry<'a, T: Default>(table: &'a mut Vec<T>, index: usize, what: &str) -> &'a mut T {
    #[cold]
    fn grow<T: Default>(table: &mut Vec<T>, index: usize, what: &str) {
        let length = (index + 1).next_multiple_of(16);
        tracepoint!(resized(what, table.len(), length));
        table.reserve_exact(length - table.len());
        table.resize_with(length, T::default);
    }

    if index >= table.len() {
        grow(table, index, what);
    }
    &mut table[index]
}
