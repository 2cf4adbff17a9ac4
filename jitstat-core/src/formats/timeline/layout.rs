//! What a timeline is made of, and its layout as the lines of MoarVM's telemetry log.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};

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
#[derive(Default)]
pub struct TextLayout {
    /// Kept between entries, since allocating it would cost as much as filling it.
    lines: String,
}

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
        self.lines.clear();
        // Writing to a string cannot fail.
        let _ = write_lines(&mut self.lines, entry);
        let annotations = if let EntryKind::End(_, all) = &entry.kind { all.len() } else { 0 };
        sink.records(annotations as u64 + 1, &self.lines);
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

fn write_lines(lines: &mut String, entry: &TimelineEntry) -> fmt::Result {
    let (thread, time) = (entry.track.connection, entry.time.0);
    let (mark, interval, annotations) = match &entry.kind {
        EntryKind::Point(what) => return lines.write_str(&point(thread, entry.time, what)),
        EntryKind::Start(interval) => ("(- ", interval, &[][..]),
        EntryKind::End(interval, annotations) => (" -)", interval, &annotations[..]),
    };
    let id = interval.id;
    for Annotation { key, number, word } in annotations {
        write!(lines, "{number:11x}                 ???  \"{key}")?;
        if let Some(word) = word {
            write!(lines, " {}", spell(word))?;
        }
        writeln!(lines, "\" ({id})")?;
    }
    writeln!(lines, "{thread:11x} {time:15} {mark}  \"{}\" ({id})", spell(interval.name()))
}

/// The layout has no escapes, so a name may not hold its quotation mark.
fn spell(name: &str) -> Cow<'_, str> {
    match printable(name) {
        name if name.contains('"') => name.replace('"', r"\u{22}").into(),
        name => name,
    }
}

fn point(thread: u64, time: Micros, what: impl Display) -> String {
    format!("{thread:11x} {:15} -|-  \"{what}\"\n", time.0)
}
