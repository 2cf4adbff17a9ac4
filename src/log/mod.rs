//! The daemon's diagnostic events, after OpenJ9's `-Xtrace`. `points` declares them all.

pub(crate) mod points;
pub(crate) mod subscriber;
mod tracepoint;

pub(crate) use points::{RecorderLog, listing, tracepoint};
pub use tracepoint::Selection;
