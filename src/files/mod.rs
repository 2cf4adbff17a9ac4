//! Reading and writing snapshots, traces and OpenJ9 logs.

pub mod input;
pub mod lines;
pub mod log;
pub mod snapshot;
pub mod trace;
pub mod trace_writer;
pub mod type_file;
pub mod unpack;
