//! JITServer's native protocol: bytes and a time in, observations out. No socket, no clock.

mod body;
mod classes;
mod cursor;
mod decoder;
mod digest;
mod encode;
mod foreign;
mod framer;
mod header;
mod inspector;
mod interpreter;
mod items;
mod numberings;
mod rom_class;
mod search;
mod sink;

pub use decoder::{Decoder, Start};
pub use digest::digest;
pub use encode::Frame;
pub use foreign::Foreign;
pub use header::{ByteOrder, HEADER_BYTES, Version};
pub use interpreter::opens_a_conversation;
pub use numberings::Server;
pub use sink::{Missed, Sink};

/// Where JITServer listens unless it is told otherwise.
pub const DEFAULT_PORT: u16 = 38400;

#[cfg(test)]
mod tests;
