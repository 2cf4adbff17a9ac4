//! Compilations as intervals, with their queries inside, after MoarVM's telemetry log.
//!
//! The encoder turns the events of conversations into intervals and points, and keeps those that are
//! wanted.

mod layout;
mod perfetto;
#[cfg(test)]
mod tests;

use foldhash::HashMap;

use self::layout::{
    Annotation, EntryKind, Interval, TIMELINE_ENDS, TextLayout, TimelineEntry, TimelineLayout,
    Track,
};
use self::perfetto::PerfettoLayout;
use crate::catalog::Name;
use crate::conversation::{Compilation, Ending, Event};
use crate::formats::encoder::{Encoder, FileMark, RecordSink, TimeAxis};
use crate::observation::Source;
use crate::recorder::{RecordedConnection, RecordedMessage, TypeTable};
use crate::time::{Micros, Period, Timestamp, Window};

/// Entries held back on all connections. Past it, a compilation is shown though it may be short.
const MAX_HELD: usize = 131_072;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimelineFormat {
    Text,
    Perfetto,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TimelineCut {
    /// Keeps the compilations that overlap it, and the queries and points that start in it.
    pub period: Period,
    /// Leaves shorter compilations out, with all that is inside them.
    pub min_duration: Micros,
}

pub struct TimelineEncoder {
    axis: TimeAxis,
    /// By connection number. The recorder's limit on connections bounds it.
    tracks: HashMap<u64, TrackState>,
    filter: EntryFilter,
    /// Of any message.
    latest: Micros,
    /// Where the intervals end that are still open when the timeline does.
    stopped: Micros,
}

#[derive(Default)]
struct TrackState {
    track: Track,
    time: Micros,
    compilation: Option<Interval>,
    query: Option<Interval>,
    /// Of its outermost interval.
    fate: Fate,
}

/// Whether an interval, and all inside it, is written.
#[derive(Default)]
enum Fate {
    #[default]
    Shown,
    /// It is wanted if it lasts until that time.
    Undecided(Micros, Vec<TimelineEntry>),
    LeftOut,
}

/// Passes wanted entries on to the layout.
struct EntryFilter {
    layout: Box<dyn TimelineLayout>,
    cut: TimelineCut,
    /// `None` until the heading has been written.
    window: Option<Window>,
    intervals: u64,
    held: usize,
    latest_shown: Micros,
}

impl TimelineEncoder {
    pub fn new(format: TimelineFormat, cut: TimelineCut) -> Self {
        let layout: Box<dyn TimelineLayout> = match format {
            TimelineFormat::Text => Box::new(TextLayout::default()),
            TimelineFormat::Perfetto => Box::new(PerfettoLayout::default()),
        };
        let filter = EntryFilter {
            layout,
            cut,
            window: None,
            intervals: 0,
            held: 0,
            latest_shown: Micros(0),
        };
        Self {
            axis: TimeAxis::default(),
            tracks: HashMap::default(),
            filter,
            latest: Micros(0),
            stopped: Micros(0),
        }
    }

    fn place(
        &mut self,
        time: Timestamp,
        source: Source,
        connection: u64,
        sink: &mut dyn RecordSink,
    ) -> Micros {
        let is_first = self.axis.origin.is_none();
        let time = self.axis.place(time, source, Some(connection));
        if is_first {
            self.filter.begin(self.axis.origin, sink);
        }
        self.latest = self.latest.max(time);
        time
    }

    /// An interval whose end has no time is left without an end.
    fn drop_interval(&mut self, on: &RecordedConnection, event: Event<'_>) {
        let Some(state) = self.tracks.get_mut(&on.number) else { return };
        match event {
            Event::Answered(_) | Event::Unanswered(_) => state.query = None,
            Event::Ended(..) | Event::Unfinished(_) => {
                state.compilation = None;
                self.filter.take_held(state);
            }
            _ => {}
        }
    }

    /// A recording has no present but its last message.
    fn present(&mut self, now: Option<Timestamp>, sink: &mut dyn RecordSink) -> Micros {
        if self.filter.window.is_none() {
            self.filter.begin(None, sink);
        }
        now.zip(self.axis.origin).map_or(self.latest, |(now, origin)| now.since(origin))
    }
}

impl Encoder for TimelineEncoder {
    fn message(&mut self, message: &RecordedMessage<'_>, sink: &mut dyn RecordSink) {
        if let (Some(time), Some(connection)) = (message.time, message.connection) {
            self.place(time, message.source, connection, sink);
        }
    }

    fn event(
        &mut self,
        on: &RecordedConnection,
        event: Event<'_>,
        time: Option<Timestamp>,
        types: &TypeTable,
        sink: &mut dyn RecordSink,
    ) {
        let Some(time) = time else { return self.drop_interval(on, event) };
        let time = self.place(time, on.source, on.number, sink).max(self.stopped);
        let (state, filter) = (self.tracks.entry(on.number).or_default(), &mut self.filter);
        // A clock that steps back stands still instead, so that no interval ends before it starts.
        state.time = state.time.max(time);
        if state.compilation.is_none() && state.query.is_none() {
            let connection = if on.source == Source::Trace { on.id } else { on.number };
            state.track = Track { client: on.client.unwrap_or(0), connection };
        }
        let bytes = |bytes: u64| Annotation::number("bytes", bytes);
        match event {
            Event::Connected => filter.point(state, "connect", sink),
            Event::Interrupted => filter.point(state, "interrupt", sink),
            Event::Terminated => filter.point(state, "disconnect", sink),
            Event::Requested { followed: true, .. } => {
                state.compilation = Some(filter.start(state, None, sink))
            }
            Event::Asked(query) if filter.in_window(state.time) => {
                state.query =
                    Some(filter.start(state, Some(types.name(query.of_type.index).clone()), sink));
            }
            Event::Answered(trip) => {
                let query = state.query.take();
                let sum = u64::from(trip.query.bytes) + u64::from(trip.answer_bytes);
                filter.end(state, query, vec![bytes(sum)], sink);
            }
            Event::Unanswered(query) => {
                let interval = state.query.take();
                let outcome = Annotation::word("outcome", "unanswered");
                filter.end(state, interval, vec![outcome, bytes(query.bytes.into())], sink);
            }
            Event::Ended(_, Some(compilation)) | Event::Unfinished(compilation) => {
                let ending = if let Event::Ended(ending, _) = event { Some(ending) } else { None };
                let interval = state.compilation.take();
                filter.end(state, interval, annotations(compilation, ending, state.track), sink);
            }
            Event::Closed => {
                self.tracks.remove(&on.number);
                self.axis.forget(on.number);
            }
            _ => {}
        }
    }

    fn dump(&mut self, now: Option<Timestamp>, sink: &mut dyn RecordSink) {
        let time = self.present(now, sink);
        self.filter.point(&mut TrackState { time, ..TrackState::default() }, "dump", sink);
    }

    fn held_back(&mut self, time: Timestamp) {
        self.axis.held_back = Some(time);
    }

    fn stop(&mut self, now: Option<Timestamp>, sink: &mut dyn RecordSink) {
        self.stopped = self.present(now, sink);
    }

    fn mark(&self, mark: FileMark<'_>) -> String {
        self.filter.layout.mark(mark, self.filter.latest_shown, self.axis.origin)
    }
}

/// Whether it is a whole timeline that has nothing but dumps.
pub fn is_blank(file: &[u8]) -> bool {
    let text = String::from_utf8_lossy(file);
    let headings = [
        TextLayout::default().heading(None, false),
        PerfettoLayout::default().heading(None, false),
    ];
    let is_no_record = |line: &str| {
        ["\"dump\"", TIMELINE_ENDS, "\"otherData\""].iter().any(|it| line.contains(it))
    };
    let entries = headings.iter().find_map(|heading| text.strip_prefix(heading));
    entries.is_some_and(|entries| entries.lines().all(is_no_record))
}

/// What is unknown is left out.
fn annotations(compilation: &Compilation, ending: Option<Ending>, track: Track) -> Vec<Annotation> {
    let level = |level: crate::observation::Level| Annotation {
        number: level as u64,
        ..Annotation::word("level", level.name())
    };
    let all = [
        compilation.method.as_ref().map(|method| Annotation::word("method", method.to_string())),
        (track.client > 0).then(|| Annotation::number("client", track.client)),
        compilation.level.map(level),
        Some(Annotation::word(
            "outcome",
            ending.map_or("in_flight", |ending| ending.outcome.key()),
        )),
        ending
            .and_then(|ending| ending.status)
            .map(|status| Annotation::number("status", status.into())),
        Some(Annotation::number("round_trips", compilation.round_trips)),
        Some(Annotation::number("bytes", compilation.bytes)),
    ];
    all.into_iter().flatten().collect()
}

impl EntryFilter {
    fn begin(&mut self, origin: Option<Timestamp>, sink: &mut dyn RecordSink) {
        let has_heading =
            self.window.replace(self.cut.period.window(origin.unwrap_or_default())).is_some();
        sink.heading(&self.layout.heading(origin, has_heading));
    }

    fn in_window(&self, time: Micros) -> bool {
        self.window.is_none_or(|window| window.contains(time))
    }

    fn point(&mut self, on: &mut TrackState, what: &'static str, sink: &mut dyn RecordSink) {
        if self.in_window(on.time) {
            self.pass(on, EntryKind::Point(what), sink);
        }
    }

    fn start(
        &mut self,
        on: &mut TrackState,
        query: Option<Name>,
        sink: &mut dyn RecordSink,
    ) -> Interval {
        if on.compilation.is_none() {
            let window = self.window.unwrap_or_default();
            let mut until = on.time;
            until += self.cut.min_duration;
            on.fate = match until.max(window.from.unwrap_or_default()) {
                _ if window.ends_before(on.time) => Fate::LeftOut,
                until if until > on.time => Fate::Undecided(until, Vec::new()),
                _ => Fate::Shown,
            };
        }
        self.intervals += 1;
        let interval = Interval { id: self.intervals, start: on.time, query };
        self.pass(on, EntryKind::Start(interval.clone()), sink);
        interval
    }

    /// There is no interval for what began outside the window, or without a time.
    fn end(
        &mut self,
        on: &mut TrackState,
        interval: Option<Interval>,
        annotations: Vec<Annotation>,
        sink: &mut dyn RecordSink,
    ) {
        let Some(interval) = interval else { return };
        self.pass(on, EntryKind::End(interval, annotations), sink);
        if on.compilation.is_none() {
            self.take_held(on);
        }
    }

    fn pass(&mut self, on: &mut TrackState, kind: EntryKind, sink: &mut dyn RecordSink) {
        let entry = TimelineEntry { track: on.track, time: on.time, kind };
        match &mut on.fate {
            Fate::Shown => self.show(&entry, sink),
            Fate::LeftOut => {}
            Fate::Undecided(until, held) => {
                let is_wanted =
                    on.time >= *until || (self.held >= MAX_HELD && self.in_window(on.time));
                held.push(entry);
                self.held += 1;
                if is_wanted {
                    self.take_held(on).iter().for_each(|entry| self.show(entry, sink));
                }
            }
        }
    }

    /// Later entries of the track are shown.
    fn take_held(&mut self, on: &mut TrackState) -> Vec<TimelineEntry> {
        let Fate::Undecided(_, held) = std::mem::take(&mut on.fate) else { return Vec::new() };
        self.held -= held.len();
        held
    }

    fn show(&mut self, entry: &TimelineEntry, sink: &mut dyn RecordSink) {
        self.latest_shown = self.latest_shown.max(entry.time);
        self.layout.write(entry, sink);
    }
}
