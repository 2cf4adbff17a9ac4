//! Exact message statistics for OpenJ9's JITServer and other remote compilers.
//!
//! Most users want the programs `jitstatd` and `jitstat`. The library is that of `jitstat-core`,
//! which has it without tokio, tonic or TLS: it counts messages in-process, and prints, reads and
//! merges their snapshots.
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

pub use jitstat_core::{
    Error, Feed, Format, Message, Recorder, Role, Sender, Snapshot, TypeStatistics,
};

// Not API: these serve the programs, the tests and the benchmarks, and any release may change them.
#[doc(hidden)]
pub mod capture;
#[doc(hidden)]
pub mod cli;
mod clock;
mod daemon;
#[doc(hidden)]
pub mod grpc;
#[doc(hidden)]
pub mod log;
mod output;
#[doc(hidden)]
pub mod relay;
#[doc(hidden)]
pub mod tap;
#[doc(hidden)]
pub mod tls;
mod top;
#[doc(hidden)]
pub mod unpack;
mod version;
