//! Numbers and users' text, for display.

mod text;
mod units;

pub use text::{printable, printable_json, quoted, wrapped};
pub use units::*;
