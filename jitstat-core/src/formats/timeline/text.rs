//! The line layout of MoarVM's telemetry log, with a connection where that has a thread.

use std::fmt::Display;

use super::entry::{
    Annotation, EntryKind, QUOTA_EXHAUSTED, QUOTA_RESTORED, TIMELINE_ENDS, TimelineEntry,
    TimelineLayout,
};
use crate::fmt::printable;
use crate::formats::encoder::{FileMark, RecordCounts, RecordSink};
use crate::time::{Micros, Timestamp};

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
            FileMark::Cut(_) => String::new(),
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
