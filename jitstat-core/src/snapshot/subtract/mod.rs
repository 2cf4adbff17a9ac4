//! The interval between two snapshots of the same runs.

mod figures;
mod interval;
mod refusal;
mod tables;
#[cfg(test)]
mod tests;
