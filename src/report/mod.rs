//! Pure functions from snapshots to text.

pub mod diff;
pub mod html;
pub mod metrics;
pub mod units;
