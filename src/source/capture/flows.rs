//! The bounded table of a capture's connections.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::census::Census;
use super::container::Packet;
use super::flow::{Clip, Closed, DISORDER_US, Flow};
use super::segment::{Pair, Segment, Skipped};
use super::servers::Servers;
use super::strays::Strays;
use super::{CaptureError, Options};
use crate::catalog::Naming;
use crate::observation::Source;
use crate::report::units;
use crate::source::watch::Watch;
use crate::stats::{Loss, Recorder};
use crate::tracepoints::tracepoint;

/// In each of two generations.
const REMEMBERED_CLOSED: usize = 4096;
const SWEEP_US: u64 = DISORDER_US / 4;
/// Keeps a clock that jumps about from causing a sweep for every packet.
const WAITING_FLOWS_PER_PACKET: u64 = 16;

pub struct Flows {
    recorder: Arc<Recorder>,
    servers: Servers,
    strays: Strays,
    census: Census,
    clip: Clip,
    open: HashMap<Pair, Box<Flow>>,
    /// The newer generation first.
    closed: [HashMap<Pair, Closed>; 2],
    /// By ticket, so the one that has waited longest comes first.
    waiting: BTreeMap<u64, Pair>,
    tickets: u64,
    waiting_bytes: u64,
    max_waiting_bytes: u64,
    /// The time and the count of packets at the last sweep.
    swept: (u64, u64),
    packets_at_tick: u64,
}

impl Flows {
    pub fn new(recorder: &Arc<Recorder>, naming: &Naming, options: &Options) -> Self {
        Self {
            recorder: recorder.clone(),
            servers: Servers::new(Watch::new(recorder, naming, Source::Capture), &options.ports),
            strays: Strays::default(),
            census: Census::default(),
            clip: Clip { window: options.window, first_message_us: None },
            open: HashMap::default(),
            closed: Default::default(),
            waiting: BTreeMap::new(),
            tickets: 0,
            waiting_bytes: 0,
            max_waiting_bytes: options.reassembly_bytes,
            swept: (0, 0),
            packets_at_tick: 0,
        }
    }

    #[inline]
    pub fn packet(&mut self, packet: &Packet<'_>) {
        self.census.packets += 1;
        if !self.waiting.is_empty() {
            self.sweep_if_due(packet.time_us);
        }
        match Segment::of(packet) {
            Ok((segment, bytes)) => {
                if self.clip.first_message_us.is_none() {
                    self.census.segment(&segment, bytes);
                }
                self.segment(&segment, bytes);
            }
            Err(Skipped::NotTcp) => {}
            Err(skipped) => {
                self.recorder.losses().add(Loss::UnreadPackets, 1);
                self.census.unreadable += 1;
                if skipped == Skipped::UnknownLink {
                    self.census.unknown_link = Some(packet.link);
                }
            }
        }
    }

    pub fn damaged(&mut self, problem: String) {
        let warning = format!("{problem}; the figures are of what came before");
        tracepoint!(capture_damaged(warning));
        self.recorder.note(warning);
        self.census.damage = Some(problem);
    }

    /// See [`super::Capture::tick`].
    pub fn tick(&mut self) {
        if std::mem::replace(&mut self.packets_at_tick, self.census.packets) == self.census.packets
        {
            self.sweep(u64::MAX, true);
        }
    }

    pub fn finish(mut self) -> Result<(), CaptureError> {
        for pair in self.by_idleness() {
            self.close(pair, true);
        }
        self.census.notes().for_each(|note| self.recorder.note(note));
        match self.clip.first_message_us {
            Some(_) => Ok(()),
            None => Err(self.census.nothing_found(self.servers.ports())),
        }
    }

    #[inline]
    fn segment(&mut self, segment: &Segment, bytes: &[u8]) {
        let pair = segment.pair();
        match self.open.get_mut(&pair) {
            Some(flow) if flow.carries_on(segment) => {
                flow.segment(segment, bytes, &mut self.clip);
                if flow.waits() {
                    self.review(pair, 0, segment.time_us);
                }
            }
            _ => self.unusual_segment(segment, bytes),
        }
        if self.waiting_bytes > self.max_waiting_bytes {
            self.make_room();
        }
    }

    fn unusual_segment(&mut self, segment: &Segment, bytes: &[u8]) {
        let pair = segment.pair();
        if !self.open.get(&pair).is_some_and(|flow| flow.owns(segment)) {
            let mut earlier = self.closed.iter().filter_map(|closed| closed.get(&pair));
            if earlier.any(|closed| closed.owns(segment)) {
                return;
            }
            self.close(pair, false);
            self.admit(segment, bytes);
            return;
        }
        self.update(pair, segment.time_us, |flow, clip| flow.segment(segment, bytes, clip));
    }

    /// Opens a flow for the segment, if it is a JITServer's and starts something.
    fn admit(&mut self, segment: &Segment, bytes: &[u8]) {
        let starts_something = !segment.rst && (segment.syn || segment.length > 0);
        let Some((client, server)) = self.servers.ends(segment) else {
            if self.servers.discovers && (starts_something || segment.fin) {
                self.stray(segment, bytes);
            }
            return;
        };
        if !starts_something {
            return;
        }
        if self.open.len() >= self.recorder.limits().connections {
            self.forget_idle_flows();
        }
        if !segment.syn {
            self.recorder.note("the capture starts in the middle of a connection, whose earlier messages are not counted");
        }
        let flow = Flow::new(self.servers.watch(server), client, server, segment);
        self.open.insert(segment.pair(), Box::new(flow));
        self.update(segment.pair(), segment.time_us, |flow, clip| {
            flow.segment(segment, bytes, clip)
        });
    }

    fn stray(&mut self, segment: &Segment, bytes: &[u8]) {
        if segment.syn || !self.strays.shows_request(segment, bytes) {
            return self.strays.keep(segment, bytes);
        }
        self.servers.watch(segment.to);
        for (earlier, bytes) in self.strays.claim(segment.to) {
            self.segment(&earlier, &bytes);
        }
        self.segment(segment, bytes);
    }

    fn update(&mut self, pair: Pair, now_us: u64, change: impl FnOnce(&mut Flow, &mut Clip)) {
        if let Some(flow) = self.open.get_mut(&pair) {
            let waiting_bytes = flow.waiting_bytes();
            change(flow, &mut self.clip);
            self.review(pair, waiting_bytes, now_us);
        }
    }

    /// Brings the books up to date with a flow that had `waiting_bytes` before it changed.
    fn review(&mut self, pair: Pair, waiting_bytes: u64, now_us: u64) {
        let Some(flow) = self.open.get_mut(&pair) else { return };
        self.waiting_bytes = self.waiting_bytes - waiting_bytes + flow.waiting_bytes();
        if flow.is_over(now_us) {
            self.close(pair, false);
        } else if flow.waits() && flow.ticket.is_none() {
            self.tickets += 1;
            flow.ticket = Some(self.tickets);
            self.waiting.insert(self.tickets, pair);
        } else if let Some(ticket) = flow.ticket.filter(|_| !flow.waits()) {
            flow.ticket = None;
            self.waiting.remove(&ticket);
        }
    }

    fn close(&mut self, pair: Pair, at_end: bool) {
        let Some(flow) = self.open.remove(&pair) else { return };
        self.waiting_bytes -= flow.waiting_bytes();
        if let Some(ticket) = flow.ticket {
            self.waiting.remove(&ticket);
        }
        if flow.has_messages() {
            self.census.connection(flow.server, flow.heard);
        }
        if self.closed[0].len() >= REMEMBERED_CLOSED {
            self.closed.swap(0, 1);
            self.closed[0].clear();
        }
        self.closed[1].remove(&pair);
        self.closed[0].insert(pair, flow.close(at_end, &mut self.clip));
    }

    fn sweep_if_due(&mut self, now_us: u64) {
        let (swept_us, packets) = self.swept;
        let earned = (self.census.packets - packets) * WAITING_FLOWS_PER_PACKET;
        if now_us.abs_diff(swept_us) >= SWEEP_US && earned >= self.waiting.len() as u64 {
            self.swept = (now_us, self.census.packets);
            self.sweep(now_us, false);
        }
    }

    fn sweep(&mut self, now_us: u64, only_received: bool) {
        for pair in self.waiting.values().copied().collect::<Vec<_>>() {
            self.update(pair, now_us, |flow, clip| flow.expire(now_us, only_received, clip));
        }
    }

    #[cold]
    fn make_room(&mut self) {
        let consequence = "the oldest gap is given up; see --max-reassembly";
        let limit = units::bytes(self.max_waiting_bytes);
        tracepoint!(limit_reached("of packets wait for reassembly", limit, consequence));
        while self.waiting_bytes > self.max_waiting_bytes
            && let Some((_, &pair)) = self.waiting.first_key_value()
        {
            // A flow that holds nothing is only waiting out a reset.
            match self.open.get(&pair).map(|flow| flow.waiting_bytes()) {
                Some(0) => self.close(pair, false),
                _ => self.update(pair, 0, Flow::give_up),
            }
        }
    }

    /// Those that have ended or never spoke come first.
    fn by_idleness(&self) -> Vec<Pair> {
        let mut pairs: Vec<_> =
            self.open.iter().map(|(&pair, flow)| (flow.is_live(), flow.latest_us, pair)).collect();
        pairs.sort_unstable();
        pairs.into_iter().map(|(.., pair)| pair).collect()
    }

    /// Closing a quarter of them at a time keeps the search for the idlest rare.
    #[cold]
    fn forget_idle_flows(&mut self) {
        for pair in self.by_idleness().into_iter().take(self.open.len().div_ceil(4)) {
            if self.open.get(&pair).is_some_and(|flow| flow.is_live()) {
                self.recorder.losses().add(Loss::ForgottenConnections, 1);
                let consequence = "the longest-idle ones count as closed; see --max-connections";
                let limit = self.recorder.limits().connections;
                tracepoint!(limit_reached("connections to follow", limit, consequence));
            }
            self.close(pair, false);
        }
    }
}
