//! Chrome's trace JSON: a process for each client, and a thread for each connection.
//!
//! An interval is one complete (`X`) event, so no loss can leave a start without its end. Every
//! event ends in a comma and the ending holds the last one, so the file is valid wherever it stops.

use foldhash::HashSet;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::layout::{
    Annotation, COMPILATION, EntryKind, QUOTA_EXHAUSTED, QUOTA_RESTORED, TIMELINE_ENDS,
    TimelineEntry, TimelineLayout, Track,
};
use crate::fmt::{moment, printable};
use crate::formats::encoder::{FileMark, RecordCounts, RecordSink};
use crate::time::{Micros, Timestamp};

/// Past it, tracks are named again, which does no harm.
const MAX_NAMED_TRACKS: usize = 16_384;

#[derive(Debug, Default)]
pub struct PerfettoLayout {
    named: HashSet<Track>,
}

#[derive(Default, Serialize)]
struct TraceEvent<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    cat: &'a str,
    ph: &'a str,
    /// The scope of a point.
    #[serde(skip_serializing_if = "str::is_empty")]
    s: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    ts: Option<Micros>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<u64>,
    pid: u64,
    tid: u64,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "arguments")]
    args: Option<&'a [Annotation]>,
}

impl TimelineLayout for PerfettoLayout {
    fn heading(&self, _origin: Option<Timestamp>, again: bool) -> String {
        if again {
            String::new()
        } else {
            "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n".to_owned()
        }
    }

    /// Each event is a record.
    fn write(&mut self, entry: &TimelineEntry, sink: &mut dyn RecordSink) {
        let (track, time) = (entry.track, entry.time);
        let event = match &entry.kind {
            EntryKind::Start(_) => return,
            EntryKind::Point(name) if track == Track::default() => global(name, time, &[]),
            EntryKind::Point(name) => TraceEvent {
                name,
                cat: "event",
                ph: "i",
                s: "t",
                ts: Some(time),
                ..TraceEvent::on(track)
            }
            .json(),
            EntryKind::End(interval, annotations) => TraceEvent {
                name: &printable(interval.name()),
                cat: if interval.query.is_some() { "query" } else { COMPILATION },
                ph: "X",
                ts: Some(interval.start),
                dur: Some(time.0 - interval.start.0),
                args: Some(annotations),
                ..TraceEvent::on(track)
            }
            .json(),
        };
        let is_new = track != Track::default() && !self.named.contains(&track);
        let names = if is_new { track_names(track) } else { String::new() };
        if sink.records(1, &format!("{names}{event},\n")) && is_new {
            if self.named.len() == MAX_NAMED_TRACKS {
                self.named.clear();
            }
            self.named.insert(track);
        }
    }

    fn mark(&self, mark: FileMark<'_>, time: Micros, origin: Option<Timestamp>) -> String {
        match mark {
            FileMark::GapBegins => global(QUOTA_EXHAUSTED, time, &[]) + ",\n",
            FileMark::GapEnds { lost } => {
                global(QUOTA_RESTORED, time, &[Annotation::number("lost", lost)]) + ",\n"
            }
            FileMark::Missed | FileMark::Cut(_) => String::new(),
            FileMark::End(RecordCounts { produced, written, lost }) => {
                let counts = [("produced", produced), ("written", written), ("lost", lost)];
                let last = global(
                    TIMELINE_ENDS,
                    time,
                    &counts.map(|(key, count)| Annotation::number(key, count)),
                );
                let start = origin.filter(|origin| origin.is_wall_clock());
                let other = start.map_or(json!({}), |start| json!({"start": moment(start)}));
                format!("{last}\n],\"otherData\":{other}}}\n")
            }
        }
    }
}

impl TraceEvent<'_> {
    /// Viewers keep ids in 31 bits. A larger number, which a trace may hold, stays in the name.
    fn on(track: Track) -> Self {
        const PRIME: u64 = i32::MAX as u64;
        Self { pid: track.client % PRIME, tid: track.connection % PRIME, ..Self::default() }
    }

    fn json(&self) -> String {
        // It holds only text and numbers, so this cannot fail.
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// A point that crosses every track.
fn global(name: &str, time: Micros, args: &[Annotation]) -> String {
    TraceEvent {
        name,
        cat: "event",
        ph: "i",
        s: "g",
        ts: Some(time),
        args: Some(args),
        ..TraceEvent::default()
    }
    .json()
}

fn track_names(track: Track) -> String {
    let process = match track.client {
        0 => "unnamed client".to_owned(),
        client => format!("client {client}"),
    };
    let names =
        [("process_name", process), ("thread_name", format!("connection {}", track.connection))];
    let event = |(name, value)| {
        TraceEvent {
            name,
            ph: "M",
            args: Some(&[Annotation::word("name", value)]),
            ..TraceEvent::on(track)
        }
        .json()
            + ",\n"
    };
    names.map(event).concat()
}

fn arguments<S: Serializer>(
    annotations: &Option<&[Annotation]>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let value = |it: &Annotation| {
        it.word.as_ref().map_or(Value::from(it.number), |word| printable(word).into())
    };
    serializer.collect_map(annotations.iter().copied().flatten().map(|it| (it.key, value(it))))
}
