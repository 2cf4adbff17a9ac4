//! Follows each connection, and turns its messages into intervals and points.

use foldhash::HashMap;

use super::Format;
use super::clock::Clock;
use super::cut::{Cut, Filter, Gate};
use super::record::{Compilation, Interval, Kind, Mark, Record, Track};
use super::spellings::Spellings;
use super::spool::{Collector, Queue};
use crate::catalog::{Outcome, Role};
use crate::observation::{Observation, Sender, Source};
use crate::stats::{Event, Loss};

pub struct Tracker {
    clock: Clock,
    filter: Filter,
    names: Spellings,
    /// The recorder's limit on connections bounds it.
    connections: HashMap<u64, Connection>,
    intervals: u64,
    /// `None` until a message has had a time and a connection.
    latest_us: Option<u64>,
}

#[derive(Debug, Default)]
struct Connection {
    track: Track,
    last_us: u64,
    gate: Gate,
    compilation: Option<Interval>,
    /// `None` too for a query outside the window.
    query: Option<Interval>,
}

/// A connection, with all that it takes to mark it.
struct Pen<'a> {
    on: &'a mut Connection,
    filter: &'a mut Filter,
    queue: &'a mut Queue<Record>,
    intervals: &'a mut u64,
}

impl Tracker {
    pub fn new(format: Format, cut: Cut) -> Self {
        Self {
            clock: Clock::default(),
            filter: Filter::new(cut, format),
            names: Spellings::new(format.spelling()),
            connections: HashMap::default(),
            intervals: 0,
            latest_us: None,
        }
    }

    /// A recording has no present but its last message.
    fn present_us(&self, now_us: Option<u64>) -> u64 {
        let since_origin = |(now_us, origin_us): (u64, u64)| now_us.saturating_sub(origin_us);
        now_us.zip(self.clock.origin_us()).map(since_origin).or(self.latest_us).unwrap_or(0)
    }

    fn end(&mut self, mut on: Connection, outcome: Option<Outcome>, queue: &mut Queue<Record>) {
        let (filter, intervals) = (&mut self.filter, &mut self.intervals);
        let mut pen = Pen { on: &mut on, filter, queue, intervals };
        pen.end_query(None);
        pen.end_compilation(outcome, None);
    }
}

impl Collector for Tracker {
    type Entry = Record;
    const LOSS: Loss = Loss::TimelineRecords;

    fn message(&mut self, event: &Event<'_>, queue: &mut Queue<Record>) {
        let Some(number) = event.connection else { return };
        // A message without a time still moves a connection on that has had one.
        let untimed = || Some(self.connections.get(&number)?.last_us);
        let Some(time_us) = self.clock.place(event).or_else(untimed) else { return };
        if self.latest_us.is_none() {
            let mark = Mark::Epoch(self.clock.origin_us().unwrap_or(0));
            self.filter.send(Record { track: Track::default(), time_us, mark }, queue);
        }
        self.latest_us = self.latest_us.max(Some(time_us));

        let on = self.connections.entry(number).or_insert_with(|| {
            let own = event.observation.connection.filter(|_| event.source == Source::Trace);
            let track = Track { client: 0, connection: own.map_or(number, Into::into) };
            Connection { track, last_us: time_us, ..Connection::default() }
        });
        let (filter, intervals) = (&mut self.filter, &mut self.intervals);
        Pen { on, filter, queue, intervals }.follow(event, time_us, &mut self.names);
    }

    fn closed(&mut self, connection: u64, queue: &mut Queue<Record>) {
        self.clock.forget(connection);
        if let Some(connection) = self.connections.remove(&connection) {
            self.end(connection, Some(Outcome::ConnectionLost), queue);
        }
    }

    fn dump(&mut self, now_us: Option<u64>, queue: &mut Queue<Record>) {
        let time_us = self.present_us(now_us);
        if self.filter.in_window(time_us) {
            let mark = Mark::Point("dump");
            self.filter.send(Record { track: Track::default(), time_us, mark }, queue);
        }
    }

    fn finish(&mut self, now_us: Option<u64>, queue: &mut Queue<Record>) {
        let present_us = self.present_us(now_us);
        let mut open: Vec<_> = self.connections.drain().collect();
        open.sort_unstable_by_key(|&(number, _)| number);
        for (_, mut connection) in open {
            connection.last_us = connection.last_us.max(present_us);
            self.end(connection, None, queue);
        }
    }
}

impl Pen<'_> {
    #[inline]
    fn follow(&mut self, event: &Event<'_>, time_us: u64, names: &mut Spellings) {
        let Event { observation: message, role, step, .. } = *event;
        if !step.answered {
            self.end_query(None);
        }
        if step.started {
            self.end_compilation(step.ended, None);
        }
        // A clock that steps back stands still instead, as it does in the statistics.
        self.on.last_us = self.on.last_us.max(time_us);
        if self.on.compilation.is_none() && self.on.query.is_none() {
            self.on.track.client = event.client.unwrap_or(self.on.track.client);
        }
        if step.opened {
            self.point("connect");
        }
        if step.started {
            self.start_compilation(message);
        }
        if let Some(Interval { bytes, kind: Kind::Compilation(compilation), .. }) =
            &mut self.on.compilation
        {
            *bytes = bytes.saturating_add(message.bytes.into());
            compilation.round_trips += u64::from(step.answered);
        }
        if step.answered {
            self.end_query(Some(message.bytes));
        }
        match role {
            Role::Interrupted => self.point("interrupt"),
            Role::ConnectionTerminate | Role::SessionTerminate => self.point("disconnect"),
            _ => {}
        }
        if step.ended.is_some() && !step.started {
            self.end_compilation(step.ended, message.status);
        }
        if message.sender == Sender::Server && !role.is_final() {
            self.start_query(event, names);
        }
    }

    fn start_compilation(&mut self, request: &Observation) {
        let compilation =
            Compilation { level: request.level, round_trips: 0, outcome: None, status: None };
        self.on.compilation = Some(self.start(Kind::Compilation(compilation), 0));
    }

    fn start_query(&mut self, event: &Event<'_>, names: &mut Spellings) {
        if self.filter.in_window(self.on.last_us) {
            let kind = Kind::Query { name: names.of(event.type_name), answered: false };
            self.on.query = Some(self.start(kind, event.observation.bytes));
        }
    }

    fn end_compilation(&mut self, outcome: Option<Outcome>, status: Option<u32>) {
        let Some(mut interval) = self.on.compilation.take() else { return };
        if let Kind::Compilation(compilation) = &mut interval.kind {
            (compilation.outcome, compilation.status) = (outcome, status);
        }
        self.end(interval);
    }

    fn end_query(&mut self, answer_bytes: Option<u32>) {
        let Some(mut interval) = self.on.query.take() else { return };
        if let (Kind::Query { answered, .. }, Some(bytes)) = (&mut interval.kind, answer_bytes) {
            *answered = true;
            interval.bytes += u64::from(bytes);
        }
        self.end(interval);
    }

    fn start(&mut self, kind: Kind, bytes: u32) -> Interval {
        *self.intervals += 1;
        let (id, start_us) = (*self.intervals, self.on.last_us);
        if self.on.compilation.is_none() {
            self.on.gate = self.filter.gate(start_us);
        }
        let query = match &kind {
            Kind::Query { name, .. } => Some(name.clone()),
            Kind::Compilation(_) => None,
        };
        self.mark(Mark::Start { id, query });
        Interval { id, start_us, bytes: bytes.into(), kind }
    }

    fn end(&mut self, interval: Interval) {
        self.mark(Mark::End(interval));
        if self.on.compilation.is_none() {
            self.filter.reset(&mut self.on.gate);
        }
    }

    fn point(&mut self, text: &'static str) {
        if self.filter.in_window(self.on.last_us) {
            self.mark(Mark::Point(text));
        }
    }

    #[inline]
    fn mark(&mut self, mark: Mark) {
        let record = Record { track: self.on.track, time_us: self.on.last_us, mark };
        self.filter.pass(&mut self.on.gate, record, self.queue);
    }
}
