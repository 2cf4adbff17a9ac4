//! JITServer's native protocol: bytes and a time in, observations out. No socket, no clock.
//!
//! A connection's `decoder` has the `framer` cut its bytes into frames, whose layout is in `frame`.
//! The `interpreter` gives each its meaning, and `inspect` adds what its body tells.

mod decoder;
mod encode;
mod frame;
mod framer;
mod inspect;
mod interpreter;
#[cfg(test)]
mod tests;

pub use decoder::{Decoder, Foreign, Missed, Sink, Start};
pub use encode::Frame;
pub use frame::{ByteOrder, HEADER_BYTES, Version};
pub use inspect::digest;
pub use interpreter::{Server, opens_a_conversation};

/// Where JITServer listens unless it is told otherwise.
pub const DEFAULT_PORT: u16 = 38400;
