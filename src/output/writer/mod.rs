//! The bounded writer of traces and timelines.
//!
//! Records are encoded where they are counted, wait in a queue, and are written by a thread. Past
//! the queue's quota they are dropped and counted. Only the reader of a recording waits for room,
//! since it has no traffic to delay.

mod destination;
mod queue;
#[cfg(test)]
mod tests;
mod thread;

pub use destination::Destination;
pub use thread::{RecordWriter, WriterLimits};
