//! What a timeline is made of, and its layout as the lines of MoarVM's telemetry log.

use std::borrow::Cow;
use std::fmt::Display;

use crate::catalog::Name;
use crate::fmt::printable;
use crate::formats::encoder::{FileMark, RecordCounts, RecordSink};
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

/// MoarVM's, with a connection where that has a thread.
pub struct TextLayout;

impl TimelineLayout for TextLayout {
    fn heading(&self, origin: Option<Timestamp>, _again: bool) -> String {
        let epoch = origin.unwrap_or_default().0;
        format!(
            "{0:11x} Epoch counter: {epoch}\n{0:11x} Calibration: 1000000.000000 ticks per second\n",
            0
        )
    }

    /// Each line is a record.
    fn write(&mut self, entry: &TimelineEntry, sink: &mut dyn RecordSink) {
        let (thread, time) = (entry.track.connection, entry.time.0);
        match &entry.kind {
            EntryKind::Point(what) => sink.records(1, &point(thread, entry.time, what)),
            EntryKind::Start(interval) => {
                let (id, name) = (interval.id, spell(interval.name()));
                sink.records(1, &format!("{thread:11x} {time:15} (-   \"{name}\" ({id})\n"))
            }
            EntryKind::End(interval, annotations) => {
                let (id, name) = (interval.id, spell(interval.name()));
                let line = |Annotation { key, number, word }: &Annotation| {
                    let word =
                        word.as_ref().map(|word| format!(" {}", spell(word))).unwrap_or_default();
                    format!("{number:11x}                 ???  \"{key}{word}\" ({id})\n")
                };
                let lines: String = annotations.iter().map(line).collect();
                let count = annotations.len() as u64 + 1;
                sink.records(
                    count,
                    &format!("{lines}{thread:11x} {time:15}  -)  \"{name}\" ({id})\n"),
                )
            }
        };
    }

    fn mark(&self, mark: FileMark<'_>, time: Micros, _origin: Option<Timestamp>) -> String {
        match mark {
            FileMark::GapBegins => point(0, time, QUOTA_EXHAUSTED),
            FileMark::GapEnds { lost } => {
                point(0, time, format_args!("{QUOTA_RESTORED}: {lost} records lost"))
            }
            FileMark::Missed | FileMark::Cut(_) => String::new(),
            FileMark::End(RecordCounts { produced, written, lost }) => {
                let counts = format!("{produced} records produced, {written} written, {lost} lost");
                point(0, time, format_args!("{TIMELINE_ENDS}: {counts}"))
            }
        }
    }
}

/// The layout has no escapes, so a name may not hold its quotation mark.
fn spell(name: &str) -> String {
    printable(name).replace('"', r"\u{22}")
}

fn point(thread: u64, time: Micros, what: impl Display) -> String {
    format!("{thread:11x} {:15} -|-  \"{what}\"\n", time.0)
}
