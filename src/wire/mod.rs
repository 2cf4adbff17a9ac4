//! JITServer's native protocol: bytes and a time in, observations out. No socket, no clock.

mod decoder;
mod encode;
mod foreign;
mod header;
mod interpreter;
mod items;
mod numberings;
mod search;
mod stream;

pub use decoder::{Decoder, Missed, Sink, Start};
pub use encode::Frame;
pub use foreign::Foreign;
pub use header::{ByteOrder, HEADER_BYTES, Version};
pub use interpreter::opens_a_conversation;
pub use numberings::Server;

/// Where JITServer listens unless it is told otherwise.
pub const DEFAULT_PORT: u16 = 38400;

/// The only id besides `compilationCode` that every release shares.
const FAILURE_ID: u16 = 1;

#[cfg(test)]
mod tests;
