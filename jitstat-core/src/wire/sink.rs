//! What a decoder reports.

use std::sync::Arc;

use super::foreign::Foreign;
use crate::catalog::Numbering;
use crate::observation::{Observation, Sender};

/// Takes what a decoder finds. Every byte that it is fed ends in a message or in a miss.
pub trait Sink {
    fn message(&mut self, message: &Observation, numbering: &Arc<Numbering>);
    fn missed(&mut self, missed: Missed);

    /// A gap held the start of at least one message.
    fn missed_messages(&mut self, _sender: Sender) {}

    /// A request has stated a version that no connection to any of the servers had.
    fn learnt(&mut self, _numbering: &Numbering) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missed {
    /// Bytes that belong to no message.
    Bytes(u64),
    /// The connection speaks something else. Said once.
    Connection(Foreign),
    /// A frame ended and what followed was none.
    Boundary,
    /// The connection ended after so many bytes of a message.
    Message(u64),
    /// The next message's client, level or status was not captured.
    Fields,
}
