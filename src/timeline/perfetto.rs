//! Chrome's trace JSON: a process for each client, and a thread for each connection.
//!
//! An interval is one complete (`X`) event, so no loss can leave a start without its end. Every
//! event ends in a comma and the ending holds the last one, so the file is valid wherever it stops.

use std::fmt::{self, Write};

use foldhash::HashSet;

use super::record::{
    Annotation, COMPILATION, Kind, Mark, QUOTA_EXHAUSTED, QUOTA_RESTORED, Record, TIMELINE_ENDS,
    Track,
};
use super::spool::{Counts, Layout, Sink, Slot};
use crate::observation::is_wall_clock;
use crate::printable::printable;
use crate::report::units;

/// Past it, tracks are named again, which does no harm.
const MAX_NAMED_TRACKS: usize = 16_384;

#[derive(Debug, Default)]
pub struct Perfetto {
    begun: bool,
    named: HashSet<Track>,
    origin_us: u64,
    latest_us: u64,
}

/// Each event is a record. `None` for what the layout has no use for.
#[inline]
pub fn records(record: &Record) -> Option<u64> {
    match record.mark {
        Mark::Start { .. } => None,
        Mark::Epoch(_) => Some(0),
        Mark::Point(_) | Mark::End(_) => Some(1),
    }
}

/// The inside of a JSON string.
pub fn spell(name: &str) -> String {
    printable(name).replace('\\', r"\\").replace('"', r#"\""#)
}

impl Layout<Record> for Perfetto {
    fn write(&mut self, slot: Slot<Record>, sink: &mut Sink) {
        self.begin(sink);
        match slot {
            Slot::Entry(Record { mark: Mark::Epoch(origin_us), .. }) => self.origin_us = origin_us,
            Slot::Entry(record) => {
                self.latest_us = self.latest_us.max(record.time_us);
                self.name(record.track, sink);
                sink.append(1, |json| event(json, &record));
            }
            Slot::Exhausted { time_us } => {
                sink.append(0, |json| writeln!(json, "{},", global(QUOTA_EXHAUSTED, time_us, "")));
            }
            Slot::Restored { time_us, lost } => sink.append(0, |json| {
                writeln!(json, "{},", global(QUOTA_RESTORED, time_us, &format!(r#""lost":{lost}"#)))
            }),
        }
    }

    fn finish(&mut self, sink: &mut Sink) {
        self.begin(sink);
    }

    fn ending(&self, Counts { produced, written, lost }: Counts) -> String {
        let counts = format!(r#""produced":{produced},"written":{written},"lost":{lost}"#);
        let last = global(TIMELINE_ENDS, self.latest_us, &counts);
        let start = is_wall_clock(self.origin_us).then(|| units::moment(self.origin_us));
        let start = start.map(|start| format!(r#""start":"{start}""#)).unwrap_or_default();
        format!("{last}\n],\"otherData\":{{{start}}}}}\n")
    }
}

impl Perfetto {
    fn begin(&mut self, sink: &mut Sink) {
        if !std::mem::replace(&mut self.begun, true) {
            sink.append(0, |json| writeln!(json, r#"{{"displayTimeUnit":"ms","traceEvents":["#));
        }
    }

    fn name(&mut self, track: Track, sink: &mut Sink) {
        if track == Track::default() || !self.named.insert(track) {
            return;
        }
        if self.named.len() == MAX_NAMED_TRACKS {
            self.named.clear();
        }
        let process = match track.client {
            0 => "unnamed client".to_owned(),
            client => format!("client {client}"),
        };
        let (place, thread) = (Place(track), format!("connection {}", track.connection));
        for (key, name) in [("process_name", process), ("thread_name", thread)] {
            sink.append(0, |json| {
                writeln!(json, r#"{{"name":"{key}","ph":"M",{place},"args":{{"name":"{name}"}}}},"#)
            });
        }
    }
}

fn event(json: &mut String, record: &Record) -> fmt::Result {
    let (place, time_us) = (Place(record.track), record.time_us);
    match &record.mark {
        Mark::Epoch(_) | Mark::Start { .. } => Ok(()),
        Mark::Point(name) if record.track == Track::default() => {
            writeln!(json, "{},", global(name, time_us, ""))
        }
        Mark::Point(name) => writeln!(
            json,
            r#"{{"name":"{name}","cat":"event","ph":"i","s":"t","ts":{time_us},{place}}},"#
        ),
        Mark::End(interval) => {
            let (name, ts, dur) = (interval.name(), interval.start_us, time_us - interval.start_us);
            let cat =
                if matches!(interval.kind, Kind::Query { .. }) { "query" } else { COMPILATION };
            write!(
                json,
                r#"{{"name":"{name}","cat":"{cat}","ph":"X","ts":{ts},"dur":{dur},{place},"args":"#
            )?;
            let mut separator = '{';
            interval.annotate(record.track, |Annotation { key, number, word }| {
                let _ = match word {
                    Some(word) => write!(json, r#"{separator}"{key}":"{word}""#),
                    None => write!(json, r#"{separator}"{key}":{number}"#),
                };
                separator = ',';
            });
            json.write_str("}},\n")
        }
    }
}

/// A point that crosses every track.
fn global(name: &str, time_us: u64, args: &str) -> String {
    let place = Place(Track::default());
    format!(
        r#"{{"name":"{name}","cat":"event","ph":"i","s":"g","ts":{time_us},{place},"args":{{{args}}}}}"#
    )
}

struct Place(Track);

impl fmt::Display for Place {
    /// Viewers keep ids in 31 bits. A larger number, which a trace may hold, stays in the name.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const PRIME: u64 = i32::MAX as u64;
        write!(f, r#""pid":{},"tid":{}"#, self.0.client % PRIME, self.0.connection % PRIME)
    }
}
