//! Snapshots, traces, timelines and OpenJ9's logs, over `Read` and `Write`.

pub mod encoder;
mod envelope;
#[cfg(test)]
mod in_memory;
pub mod jit_library;
pub mod lines;
pub mod log;
pub mod snapshot;
pub mod timeline;
pub mod trace;
pub mod type_file;
pub mod verbose_log;
