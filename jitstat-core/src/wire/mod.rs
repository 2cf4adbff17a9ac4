//! JITServer's native protocol: bytes and a time in, observations out. No socket, no clock.
//!
//! A connection's `decoder` has the `framer` cut its bytes into frames, whose layout is in `frame`.
//! The `interpreter` gives each its meaning, and `inspect` adds what its body tells. Of an
//! encrypted connection, `tls` gives the sizes alone.

mod decoder;
mod encode;
mod frame;
mod framer;
mod inspect;
mod interpreter;
#[cfg(test)]
mod tests;
mod tls;

use std::ops::{Index, IndexMut};

pub use decoder::{Decoder, Foreign, Missed, Sink, Start};
pub use encode::Frame;
pub use frame::{ByteOrder, HEADER_BYTES, Version};
pub use inspect::{Bodies, digest};
pub use interpreter::{CONNECTION, RequestKey, Server, client_of, starts_a_request};
pub use tls::{EncryptedMessage, EncryptedSize, RecordSizer, starts_a_record};

use crate::observation::Sender;

/// Where JITServer listens unless it is told otherwise.
pub const DEFAULT_PORT: u16 = 38400;

/// A pair holds one value for each direction of a connection.
impl<T> Index<Sender> for [T; 2] {
    type Output = T;

    #[inline]
    fn index(&self, sender: Sender) -> &T {
        &self[sender as usize]
    }
}

impl<T> IndexMut<Sender> for [T; 2] {
    #[inline]
    fn index_mut(&mut self, sender: Sender) -> &mut T {
        &mut self[sender as usize]
    }
}
