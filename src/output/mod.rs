//! Files and streams that the programs write.

pub mod atomic;
pub(crate) mod lock;
pub(crate) mod queue;
pub mod snapshot;
pub mod writer;
