//! What traces and timelines have in common: they are written record by record while traffic flows.

use foldhash::HashMap;

use crate::conversation::Event;
use crate::observation::Source;
use crate::recorder::{RecordedConnection, RecordedMessage, TypeTable};
use crate::time::{Micros, Timestamp};

/// Takes an encoder's text, and never waits.
pub trait RecordSink {
    /// Takes text that stands for so many records, or drops it all and returns false.
    fn records(&mut self, count: u64, text: &str) -> bool;

    /// Takes text without which the records that follow cannot be read.
    fn heading(&mut self, text: &str);
}

/// Once a file is complete, `written + lost == produced`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordCounts {
    pub produced: u64,
    pub written: u64,
    pub lost: u64,
}

impl RecordCounts {
    pub fn unsettled(self) -> u64 {
        self.produced - self.written - self.lost
    }
}

/// Something that happened to the file itself.
#[derive(Clone, Copy, Debug)]
pub enum FileMark<'a> {
    /// Records are dropped from here on.
    GapBegins,
    GapEnds {
        lost: u64,
    },
    /// The source itself did not see some messages.
    Missed,
    /// No more records are written, for this reason.
    Cut(&'a str),
    End(RecordCounts),
}

/// Turns what the recorder sees into the text of one kind of file. `now` is the wall clock, unless
/// the messages come from a recording.
pub trait Encoder: Send {
    fn message(&mut self, message: &RecordedMessage<'_>, sink: &mut dyn RecordSink);

    fn event(
        &mut self,
        on: &RecordedConnection,
        event: Event<'_>,
        time: Option<Timestamp>,
        types: &TypeTable,
        sink: &mut dyn RecordSink,
    );

    /// Messages from this time on may come after later ones.
    fn held_back(&mut self, _time: Timestamp) {}

    fn dump(&mut self, _now: Option<Timestamp>, _sink: &mut dyn RecordSink) {}

    /// Only the events of what is still under way will follow.
    fn stop(&mut self, now: Option<Timestamp>, sink: &mut dyn RecordSink);

    /// Less than 900 bytes.
    fn mark(&self, mark: FileMark<'_>) -> String;
}

/// Times since the first message.
#[derive(Debug, Default)]
pub(super) struct TimeAxis {
    pub origin: Option<Timestamp>,
    pub held_back: Option<Timestamp>,
    /// Of the gRPC connections that began before the origin, which are shifted to keep their gaps.
    early_starts: HashMap<u64, Timestamp>,
}

impl TimeAxis {
    pub fn place(&mut self, time: Timestamp, source: Source, connection: Option<u64>) -> Micros {
        let origin = *self.origin.get_or_insert(time.or_held_back(self.held_back));
        time.since(match connection.filter(|_| source == Source::Grpc) {
            Some(connection) => *self.early_starts.entry(connection).or_insert(time.min(origin)),
            None => origin,
        })
    }

    pub fn forget(&mut self, connection: u64) {
        self.early_starts.remove(&connection);
    }
}
