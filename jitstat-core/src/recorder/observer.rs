//! What the recorder tells others: the writers of traces and timelines, and the log.

use std::sync::Arc;

use super::types::TypeTable;
use crate::catalog::{Edition, Numbering};
use crate::conversation::Event;
use crate::observation::{Observation, Sender, Source};
use crate::time::Timestamp;

/// Called with the recorder locked, so it must return at once and never wait for I/O.
pub trait Observer: Send + Sync {
    /// Comes after the events that the message brought about.
    fn message(&self, _message: &RecordedMessage<'_>) {}

    fn event(
        &self,
        _on: &RecordedConnection,
        _event: Event<'_>,
        _time: Option<Timestamp>,
        _types: &TypeTable,
    ) {
    }

    fn diagnostic(&self, _diagnostic: Diagnostic<'_>) {}

    /// Messages from this time on may come after later ones.
    fn held_back(&self, _time: Timestamp) {}

    /// The daemon is printing a dump.
    fn dump(&self, _now: Timestamp) {}

    /// The exception: called without the lock, by a source that reads a file and so may wait.
    fn wait_for_room(&self) {}
}

#[derive(Clone, Copy, Debug)]
pub struct RecordedMessage<'a> {
    pub observation: &'a Observation,
    pub source: Source,
    /// On the wall clock, if the source is live.
    pub time: Option<Timestamp>,
    /// `#0123` while the numbering has no name for it; one that is pending may learn it later.
    pub type_name: &'a str,
    pub numbering: &'a Arc<Numbering>,
    /// The client's number, from 1.
    pub client: Option<u64>,
    /// The connection's number.
    pub connection: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct RecordedConnection {
    /// From 1 in order of first message, across all feeds.
    pub number: u64,
    /// What its source calls it.
    pub id: u64,
    pub source: Source,
    /// The client's number.
    pub client: Option<u64>,
}

/// What is worth a line in the log.
#[derive(Clone, Copy, Debug)]
pub enum Diagnostic<'a> {
    LimitReached {
        what: &'a str,
        limit: usize,
        consequence: &'a str,
    },
    Resized {
        what: &'a str,
        old: usize,
        new: usize,
    },
    /// A message makes its receiver grow its buffer.
    LargestMessage {
        connection: u64,
        sender: Sender,
        type_name: &'a str,
        old: u32,
        new: u32,
    },
    NewClient {
        number: u64,
        uid: Option<u64>,
        address: Option<&'a str>,
    },
    VersionRefused(&'a Edition),
    ServerCrashed {
        connection: u64,
    },
}
