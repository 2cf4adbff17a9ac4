//! The Rust API. All of it is kept for good, so it is small and shows nothing of the inside.

use std::fmt;
use std::io::Read;
use std::sync::Arc;

use crate::catalog::{Edition, MAX_NAME_BYTES, Naming};
use crate::observation::{self, Observation, Source};
use crate::{files, stats};

/// Counts messages exactly, from any number of threads.
#[derive(Clone)]
pub struct Recorder(Arc<stats::Recorder>);

/// One thread's way into a [`Recorder`].
pub struct Feed(stats::Feed);

/// The end of a connection that sent a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sender {
    /// The JVM.
    Client,
    /// The compiler.
    Server,
}

/// Everything that is known about a run at one instant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot(stats::Snapshot);

/// What one sender sent of one type. A figure that was not measured is `None`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TypeStatistics {
    /// `None` for a pasted table whose side is unknown.
    pub sender: Option<Sender>,
    /// The type's name.
    pub name: String,
    /// The number of messages.
    pub count: u64,
    /// The sum of their sizes.
    pub bytes: Option<u64>,
    /// The smallest size.
    pub min: Option<u64>,
    /// The median size, within 1%.
    pub p50: Option<u64>,
    /// The 99th percentile of size, within 1%.
    pub p99: Option<u64>,
    /// The largest size.
    pub max: Option<u64>,
}

/// Why a snapshot could not be read or merged. Its text names the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Recorder {
    /// An empty recorder. Types past the first 4,096 are counted in one row, `(overflow)`.
    pub fn new() -> Self {
        Self(stats::Recorder::new(stats::Limits::default()))
    }

    /// Opens a feed. Keep it: it remembers the types that it has seen.
    pub fn feed(&self) -> Feed {
        let numbering = Naming::default().declared(&Edition::default());
        Feed(self.0.feed(stats::Origin { source: Source::Library, numbering, address: None }))
    }

    /// The figures of every message recorded so far.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.0.snapshot())
    }
}

impl Default for Recorder {
    fn default() -> Self {
        Self::new()
    }
}

impl Feed {
    /// Counts one message. A name is cut to 256 bytes.
    pub fn record(&mut self, sender: Sender, type_name: &str, bytes: u32) {
        let sender = match sender {
            Sender::Client => observation::Sender::Client,
            Sender::Server => observation::Sender::Server,
        };
        let type_id =
            self.0.type_named(&type_name[..type_name.floor_char_boundary(MAX_NAME_BYTES)]);
        self.0.record(&[Observation::new(sender, type_id, bytes)]);
    }
}

impl Snapshot {
    /// Reads what `--format json` or `--snapshot` wrote, of up to 256 MiB.
    pub fn from_json(input: impl Read) -> Result<Self, Error> {
        files::snapshot::read(input, files::snapshot::MAX_BYTES)
            .map(Self)
            .map_err(|error| Error(error.to_string()))
    }

    /// The snapshot as a file that `jitstat` opens.
    pub fn to_json(&self) -> String {
        files::snapshot::to_json(&self.0)
    }

    /// Adds snapshots exactly. Two of one daemon's run are refused, since they would count twice.
    pub fn merge(snapshots: impl IntoIterator<Item = Self>) -> Result<Self, Error> {
        let merged = stats::Snapshot::merge(snapshots.into_iter().map(|snapshot| snapshot.0));
        merged.map(Self).map_err(|error| Error(error.to_string()))
    }

    /// The totals, by sender and then by name.
    pub fn types(&self) -> impl Iterator<Item = TypeStatistics> {
        self.0.total.tables().flat_map(|(sender, table)| {
            let sender = sender.map(|sender| match sender {
                observation::Sender::Client => Sender::Client,
                observation::Sender::Server => Sender::Server,
            });
            table.types.iter().map(move |(name, row)| TypeStatistics {
                sender,
                name: name.to_string(),
                count: row.count,
                bytes: row.bytes(),
                min: row.sizes().and_then(|sizes| sizes.min),
                p50: row.sizes().and_then(|sizes| sizes.percentile(50)),
                p99: row.sizes().and_then(|sizes| sizes.percentile(99)),
                max: row.sizes().and_then(|sizes| sizes.max),
            })
        })
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").finish_non_exhaustive()
    }
}
