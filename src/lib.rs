//! Exact message statistics for OpenJ9's JITServer and other remote compilers.
//!
//! Most users want the programs `jitstatd` and `jitstat`. This library counts messages in-process,
//! and reads, writes and merges their snapshots.
//!
//! ```
//! use jitstatd::{Recorder, Sender, Snapshot};
//!
//! let recorder = Recorder::new();
//! let mut feed = recorder.feed();
//! feed.record(Sender::Client, "compilationRequest", 11_992);
//! feed.record(Sender::Client, "compilationRequest", 2_144);
//!
//! let json = recorder.snapshot().to_json();
//! let snapshot = Snapshot::from_json(json.as_bytes())?;
//! assert_eq!(snapshot.types().map(|row| row.count).collect::<Vec<_>>(), [2]);
//! # Ok::<(), jitstatd::Error>(())
//! ```
//!
//! The feature `message-size-stats`, on by default, measures the sizes of each type.

#![warn(missing_docs)]

mod api;

pub use api::{Error, Feed, Recorder, Sender, Snapshot, TypeStatistics};

/// Not API: what the binaries, `client-sim`, the tests and the benchmarks share. Any release may
/// change any of it.
#[doc(hidden)]
#[path = "."]
pub mod internal {
    pub mod catalog;
    pub mod cli;
    pub mod clock;
    pub mod daemon;
    pub mod files;
    pub mod observation;
    pub mod printable;
    pub mod report;
    pub mod source;
    pub mod stats;
    pub mod timeline;
    pub mod tls;
    pub mod tracepoints;
    pub mod wire;
}

use internal::*;
