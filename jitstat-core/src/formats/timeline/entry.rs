//! What a timeline is made of, in any layout.

use std::borrow::Cow;

use crate::catalog::Name;
use crate::formats::encoder::{FileMark, RecordSink};
use crate::time::{Micros, Timestamp};

pub const COMPILATION: &str = "compilation";
pub const QUOTA_EXHAUSTED: &str = "ran out of timeline quota";
pub const QUOTA_RESTORED: &str = "logging restored after quota had run out";
pub const TIMELINE_ENDS: &str = "timeline ends";

/// A connection. The default is the daemon itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Track {
    /// 0 if the connection has not named its client.
    pub client: u64,
    pub connection: u64,
}

#[derive(Clone, Debug)]
pub struct TimelineEntry {
    pub track: Track,
    /// Since the first message.
    pub time: Micros,
    pub kind: EntryKind,
}

#[derive(Clone, Debug)]
pub enum EntryKind {
    Point(&'static str),
    Start(Interval),
    End(Interval, Vec<Annotation>),
}

#[derive(Clone, Debug)]
pub struct Interval {
    pub id: u64,
    pub start: Micros,
    /// The type of a query; `None` for a compilation.
    pub query: Option<Name>,
}

/// A fact about an interval: a number, and the word for it if it has one.
#[derive(Clone, Debug)]
pub struct Annotation {
    pub key: &'static str,
    pub number: u64,
    pub word: Option<Cow<'static, str>>,
}

pub trait TimelineLayout: Send {
    /// `origin` is the time of the first message. If a dump came before that, this is called `again`.
    fn heading(&self, origin: Option<Timestamp>, again: bool) -> String;

    fn write(&mut self, entry: &TimelineEntry, sink: &mut dyn RecordSink);

    fn mark(&self, mark: FileMark<'_>, time: Micros, origin: Option<Timestamp>) -> String;
}

impl Interval {
    pub fn name(&self) -> &str {
        self.query.as_deref().unwrap_or(COMPILATION)
    }
}

impl Annotation {
    pub fn number(key: &'static str, number: u64) -> Self {
        Self { key, number, word: None }
    }

    pub fn word(key: &'static str, word: impl Into<Cow<'static, str>>) -> Self {
        Self { key, number: 0, word: Some(word.into()) }
    }
}
