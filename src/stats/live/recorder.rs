//! The shared state of a run.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::clients::Clients;
use super::feed::{Feed, Origin};
use super::reading::Reading;
use super::shard::{Distributions, Shard};
use super::tap::Tap;
use super::types::Types;
use crate::observation::Source;
use crate::stats::{Losses, Snapshot, Span};

/// Each has its own histograms, 5 MiB for a real workload. Sources spend most of their time outside
/// the lock, so two serve the daemon's threads.
const SHARDS: usize = 2;
const MAX_NOTES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Distinct message types. Further ones share an overflow row.
    pub types: u16,
    /// Clients kept apart. Past it, the longest-idle ones fold into one row.
    pub clients: usize,
    /// Connections followed at once.
    pub connections: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { types: 4096, clients: 256, connections: 10_000 }
    }
}

/// Counts messages exactly, from any number of threads.
pub struct Recorder {
    pub(super) limits: Limits,
    pub(super) shards: [Mutex<Shard>; SHARDS],
    /// The open feeds of each shard.
    pub(super) shard_loads: Mutex<[usize; SHARDS]>,
    /// The histograms of the types that shards do not keep.
    pub(super) shared: Mutex<Distributions>,
    pub(super) types: Types,
    pub(super) clients: Mutex<Clients>,
    pub(super) losses: Arc<Losses>,
    pub(super) observed_by: Mutex<BTreeSet<Source>>,
    pub(super) connections_seen: AtomicU64,
    pub(super) connections_open: AtomicUsize,
    notes: Mutex<BTreeSet<String>>,
    taps: Mutex<Vec<Arc<dyn Tap>>>,
    feeds: AtomicUsize,
}

impl Recorder {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            limits,
            shards: Default::default(),
            shard_loads: Mutex::default(),
            shared: Mutex::default(),
            types: Types::new(limits.types),
            clients: Mutex::new(Clients::new(limits.clients)),
            losses: Arc::default(),
            observed_by: Mutex::default(),
            connections_seen: AtomicU64::new(0),
            connections_open: AtomicUsize::new(0),
            notes: Mutex::default(),
            taps: Mutex::default(),
            feeds: AtomicUsize::new(0),
        })
    }

    pub fn feed(self: &Arc<Self>, origin: Origin) -> Feed {
        let serial = self.feeds.fetch_add(1, Ordering::Relaxed);
        let shard = {
            let mut loads = self.shard_loads.lock();
            let lightest = (0..SHARDS).min_by_key(|&shard| loads[shard]).unwrap_or(0);
            loads[lightest] += 1;
            lightest
        };
        Feed::new(self.clone(), serial, shard, origin, self.taps.lock().clone())
    }

    /// The tap sees the feeds that are opened from now on.
    pub fn attach(&self, tap: Arc<dyn Tap>) {
        self.taps.lock().push(tap);
    }

    pub fn announce_dump(&self, now_us: u64) {
        self.taps.lock().iter().for_each(|tap| tap.dump(now_us));
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn losses(&self) -> &Arc<Losses> {
        &self.losses
    }

    /// Tells every reader of the figures, once.
    pub fn note(&self, note: impl Into<String>) {
        let mut notes = self.notes.lock();
        if notes.len() < MAX_NOTES {
            notes.insert(note.into());
        }
    }

    /// The figures of an input, spanning its messages.
    pub fn snapshot(&self) -> Snapshot {
        self.read(None)
    }

    /// The figures of a daemon that has been watching for the given span. Messages that are all
    /// older than that came from a file, and keep their own span.
    pub fn snapshot_during(&self, watched: Span) -> Snapshot {
        self.read(Some(watched))
    }

    fn read(&self, watched: Option<Span>) -> Snapshot {
        let mut snapshot = Reading::take(self).into_snapshot(&self.types, watched);
        snapshot.notes.extend(self.notes.lock().iter().cloned());
        snapshot.observed_by.clone_from(&self.observed_by.lock());
        snapshot
    }
}
