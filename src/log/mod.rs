//! The daemon's diagnostic events, after OpenJ9's `-Xtrace`. [`points`] declares them all.

mod diagnostics;
pub mod points;
mod selection;
pub(crate) mod subscriber;
mod tracepoint;

pub(crate) use diagnostics::RecorderLog;
pub(crate) use points::{listing, tracepoint};
pub use selection::Selection;
