//! Exact message statistics for OpenJ9's JITServer and other remote compilers.
//!
//! This library counts messages in-process, and prints, reads and merges their snapshots. It opens
//! no socket, starts no thread and reads no clock. The programs are in the package `jitstatd`.
//!
//! ```
//! use std::time::Duration;
//!
//! use jitstat_core::{Format, Message, Recorder, Role, Sender};
//!
//! let recorder = Recorder::new();
//! let mut feed = recorder.feed_with_roles([("Compile", Role::Request), ("Done", Role::Code)]);
//! for (micros, sender, name, bytes) in [
//!     (0, Sender::Client, "Compile", 900),
//!     (100, Sender::Server, "FetchSource", 40),
//!     (350, Sender::Client, "SourceBlob", 7_000),
//!     (500, Sender::Server, "Done", 2_000),
//! ] {
//!     let message = Message::new(sender, name, bytes).client(7).connection(1);
//!     feed.record_message(message.time(Duration::from_micros(micros)));
//! }
//!
//! let summary = recorder.snapshot().render(Format::Summary)?;
//! assert!(summary.contains("Server 250 µs (50.0%), Queries 250 µs (50.0%)"), "{summary}");
//! # Ok::<(), jitstat_core::Error>(())
//! ```
//!
//! The feature `message-size-stats`, on by default, measures the sizes of each type.

#![warn(missing_docs)]

mod api;

pub use api::{Error, Feed, Format, Message, Recorder, Role, Sender, Snapshot, TypeStatistics};

// Not API: these serve the programs, and any release may change them.
#[doc(hidden)]
pub mod catalog;
#[doc(hidden)]
pub mod conversation;
#[doc(hidden)]
pub mod fmt;
#[doc(hidden)]
pub mod formats;
#[doc(hidden)]
pub mod health;
#[doc(hidden)]
pub mod observation;
#[doc(hidden)]
pub mod recorder;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod snapshot;
#[doc(hidden)]
pub mod time;
#[doc(hidden)]
pub mod wire;
