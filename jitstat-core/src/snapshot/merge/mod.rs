//! Adds snapshots: those of a fleet, intervals of a run, or a daemon before and after a restart.

mod merger;
mod rename;
mod resume;
mod sum;
#[cfg(test)]
pub mod test_traffic;
#[cfg(test)]
mod tests;

pub use merger::{Merger, SharedRun};
