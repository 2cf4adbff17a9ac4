//! Messages in, snapshots out.
//!
//! A source records through a [`Feed`]. Under the [`Recorder`]'s one lock, `counting` looks up each
//! message's type, counts it for its client and in the `totals`, and follows its connection.
//! `reading` makes a snapshot of all that.

mod clients;
mod connections;
mod counters;
mod counting;
mod feed;
#[cfg_attr(not(feature = "message-size-stats"), path = "no_histograms.rs")]
mod histograms;
mod inspection;
mod observer;
mod reading;
#[cfg(test)]
mod tests;
mod totals;
mod types;

pub use counting::Origin;
pub use feed::{Feed, Recorder};
pub use observer::{Diagnostic, Observer, RecordedConnection, RecordedMessage};
pub use types::TypeTable;

pub use crate::snapshot::Limits;
