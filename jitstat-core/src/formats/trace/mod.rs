//! Reads a trace: one row for each message.

mod columns;
mod header;
mod reader;
mod record;

pub use header::{FORMAT_VERSION, TraceHeader};
pub use reader::{ParsedRow, TraceError, TraceReader, is_trace};
