//! Lets the trace and timeline writers see each message as the recorder understood it.

use std::sync::Arc;

use crate::catalog::{Numbering, Outcome, Role};
use crate::observation::{Observation, Source};

/// Called with a shard locked, from any thread, so it must return at once and never wait for I/O.
/// The calls for one connection come in order.
pub trait Tap: Send + Sync {
    fn message(&self, event: &Event<'_>);

    /// A connection has ended, and with it the compilation that was `in_flight`, if any.
    fn closed(&self, _connection: u64, _in_flight: bool) {}

    /// The daemon is printing a dump.
    fn dump(&self, _now_us: u64) {}
}

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub observation: &'a Observation,
    pub source: Source,
    /// Tells feeds apart, since each may have a clock of its own.
    pub feed: usize,
    /// `#0123` while the numbering has no name for it; one that is pending may learn it later.
    pub type_name: &'a str,
    pub numbering: &'a Arc<Numbering>,
    pub role: Role,
    /// The client's number, from 1.
    pub client: Option<u64>,
    /// From 1 in order of first message, across all feeds.
    pub connection: Option<u64>,
    /// The wall clock when a batch arrived, for a source whose own times may start anywhere.
    pub received_us: Option<u64>,
    pub step: Step,
}

/// What a message did on its connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// It is the connection's first.
    pub opened: bool,
    /// It answers the server's last message, or interrupts in place of an answer.
    pub answered: bool,
    /// It ends the compilation in flight. A request ends one that never got its final.
    pub ended: Option<Outcome>,
    /// It starts a compilation.
    pub started: bool,
}
