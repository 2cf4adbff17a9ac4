//! The line layout of MoarVM's telemetry log, with a connection where that has a thread.

use std::fmt::{self, Display, Write};

use super::record::{
    Annotation, COMPILATION, Mark, QUOTA_EXHAUSTED, QUOTA_RESTORED, Record, TIMELINE_ENDS,
};
use super::spool::{Counts, Layout, Sink, Slot};
use crate::printable::printable;

#[derive(Debug, Default)]
pub struct Text {
    begun: bool,
    latest_us: u64,
}

/// Each line of a start, an end, an annotation or a point is a record.
#[inline]
pub fn records(record: &Record) -> u64 {
    let mut lines = u64::from(!matches!(record.mark, Mark::Epoch(_)));
    if let Mark::End(interval) = &record.mark {
        interval.annotate(record.track, |_| lines += 1);
    }
    lines
}

/// The layout has no escapes, so a name may not hold its quotation mark.
pub fn spell(name: &str) -> String {
    printable(name).replace('"', r"\u{22}")
}

impl Layout<Record> for Text {
    fn write(&mut self, slot: Slot<Record>, sink: &mut Sink) {
        match slot {
            Slot::Entry(record) => {
                if !self.begun && !matches!(record.mark, Mark::Epoch(_)) {
                    self.finish(sink);
                }
                (self.begun, self.latest_us) = (true, self.latest_us.max(record.time_us));
                sink.append(records(&record), |text| lines(text, &record));
            }
            Slot::Exhausted { time_us } => {
                sink.append(0, |text| point(text, 0, time_us, QUOTA_EXHAUSTED));
            }
            Slot::Restored { time_us, lost } => sink.append(0, |text| {
                point(text, 0, time_us, format_args!("{QUOTA_RESTORED}: {lost} records lost"))
            }),
        }
    }

    /// Before the first message there is no epoch yet, but the layout starts with one.
    fn finish(&mut self, sink: &mut Sink) {
        if !self.begun {
            sink.append(0, |text| epoch(text, 0));
        }
    }

    fn ending(&self, Counts { produced, written, lost }: Counts) -> String {
        let mut text = String::new();
        let counts = format!("{produced} records produced, {written} written, {lost} lost");
        let _ = point(&mut text, 0, self.latest_us, format_args!("{TIMELINE_ENDS}: {counts}"));
        text
    }
}

fn lines(text: &mut String, record: &Record) -> fmt::Result {
    let (thread, time_us) = (record.track.connection, record.time_us);
    match &record.mark {
        Mark::Epoch(origin_us) => epoch(text, *origin_us),
        Mark::Point(what) => point(text, thread, time_us, what),
        Mark::Start { id, query } => {
            let name = query.as_deref().unwrap_or(COMPILATION);
            writeln!(text, "{thread:11x} {time_us:15} (-   \"{name}\" ({id})")
        }
        Mark::End(interval) => {
            let (id, name) = (interval.id, interval.name());
            interval.annotate(record.track, |Annotation { key, number, word }| {
                let (space, word) = word.map_or(("", ""), |word| (" ", word));
                let _ = writeln!(
                    text,
                    "{number:11x}                 ???  \"{key}{space}{word}\" ({id})"
                );
            });
            writeln!(text, "{thread:11x} {time_us:15}  -)  \"{name}\" ({id})")
        }
    }
}

fn epoch(text: &mut String, origin_us: u64) -> fmt::Result {
    writeln!(text, "{:11x} Epoch counter: {origin_us}", 0)?;
    writeln!(text, "{:11x} Calibration: 1000000.000000 ticks per second", 0)
}

fn point(text: &mut String, thread: u64, time_us: u64, what: impl Display) -> fmt::Result {
    writeln!(text, "{thread:11x} {time_us:15} -|-  \"{what}\"")
}
