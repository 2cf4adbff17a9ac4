//! Messages in, snapshots out.
//!
//! A source records through a [`Feed`]. Under the [`Recorder`]'s one lock, `counting` looks up each
//! message's type, adds it to its client's counters and to a histogram, and has the connection's
//! conversation say what else it brought about. `reading` makes a snapshot of all that.

mod by_type;
mod clients;
mod counters;
mod counting;
mod diagnostic;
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
pub use diagnostic::Diagnostic;
pub use feed::{Feed, Recorder};
pub use observer::{Observer, RecordedConnection, RecordedMessage};
pub use types::TypeTable;

pub use crate::snapshot::Limits;
