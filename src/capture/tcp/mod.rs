//! Follows a capture's TCP connections.
//!
//! Here is their bounded table. Each is a `flow`, whose `reassembly` puts its segments in order for
//! `decoding`. One that is `encrypted` gives only the sizes of its messages, and `trouble` finds
//! what TCP itself shows.

mod decoding;
mod encrypted;
mod flow;
mod reassembly;
mod trouble;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use decoding::Counting;
pub use flow::{DISORDER, END_OF_TIME, Flow, FlowId, Route, Transport};
use flow::{FlowEnd, MAX_ROUTES};
use foldhash::HashMap;
use hashlink::LinkedHashSet;
use jitstat_core::fmt;
use jitstat_core::observation::Sender;
use jitstat_core::recorder::Recorder;
use jitstat_core::snapshot::Loss;
use jitstat_core::time::{Micros, Timestamp};
use jitstat_core::wire::{RequestKey, starts_a_record};
pub use reassembly::REACH;

use super::CaptureOptions;
use super::copies::{Duplicates, Fingerprint, Verdict};
use super::legs::Legs;
use super::packet::{EndPair, Segment};
use super::survey::Survey;
use crate::log::tracepoint;
use crate::tap::Tap;

/// Closed flows are kept for a while, so that their late packets do not open new ones.
const REMEMBERED_CLOSED: usize = 4096;
const MAX_FLOWS_OF_A_PAIR: usize = 16;
/// Ten times the timeout after which JITServer drops an idle connection.
const MAX_IDLE: Micros = Micros(300_000_000);
/// A server may hang for longer than that, and its compilations stay in flight meanwhile.
const MAX_IDLE_WHILE_COMPILING: Micros = Micros(3_600_000_000);

pub struct Flows {
    pub counting: Counting,
    pub survey: Survey,
    recorder: Arc<Recorder>,
    flows: HashMap<FlowId, Box<Flow>>,
    /// The oldest first.
    by_pair: HashMap<EndPair, Vec<FlowId>>,
    closed: VecDeque<FlowId>,
    /// Those that [wait](Flow::waits), the one that has waited longest first.
    waiting: LinkedHashSet<FlowId>,
    duplicates: Duplicates,
    legs: Legs,
    newest: FlowId,
    /// That of the latest segment, and so probably of the next.
    current: FlowId,
    waiting_bytes: u64,
    max_waiting_bytes: u64,
}

impl Flows {
    pub fn new(recorder: &Arc<Recorder>, options: &CaptureOptions) -> Self {
        Self {
            counting: Counting { period: options.period, ..Counting::default() },
            survey: Survey::default(),
            recorder: recorder.clone(),
            flows: HashMap::default(),
            by_pair: HashMap::default(),
            closed: VecDeque::new(),
            waiting: LinkedHashSet::new(),
            duplicates: Duplicates::new(),
            legs: Legs::new(),
            newest: 0,
            current: 0,
            waiting_bytes: 0,
            max_waiting_bytes: options.reassembly_bytes,
        }
    }

    /// Returns whether it was of a known connection.
    #[inline]
    pub fn segment(&mut self, segment: &Segment, bytes: &[u8]) -> bool {
        if let Some(flow) = self.flows.get_mut(&self.current)
            && let Some(sender) = flow.sender_if_next(segment)
            && RequestKey::read(bytes).is_none()
        {
            flow.segment(0, sender, segment, bytes, &mut self.counting);
            if flow.waits() {
                self.review(self.current, 0, segment.time.at);
            }
        } else if !self.find_and_take(segment, bytes) {
            return false;
        }
        if self.waiting_bytes > self.max_waiting_bytes {
            self.make_room();
        }
        true
    }

    /// Follows a new connection, from this segment on.
    pub fn open(&mut self, tap: &Tap, route: Route, segment: &Segment, bytes: &[u8]) {
        if self.flows.len() - self.closed.len() >= self.recorder.limits().connections {
            self.forget_idle_flows();
        }
        self.newest += 1;
        self.flows.insert(self.newest, Box::new(Flow::new(tap, route, segment)));
        self.index(self.newest, &route);
        self.take(self.newest, 0, segment, bytes);
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// See [`Flow::expire`].
    pub fn expire_gaps(&mut self, now: Timestamp, only_received: bool) {
        for id in Vec::from_iter(self.waiting.iter().copied()) {
            self.update(id, now, |flow, counting| flow.expire(now, only_received, counting));
        }
    }

    /// Counts the encrypted messages that are held back, by what is known of them so far.
    #[cfg(target_os = "linux")]
    pub fn release_all(&mut self) {
        for id in Vec::from_iter(self.waiting.iter().copied()) {
            self.release_early(id);
        }
    }

    /// Forgets those that have had no packet for too long, and brings the survey up to date.
    pub fn forget_silent_flows(&mut self, now: Timestamp) {
        let mut idle = Vec::new();
        for (&id, flow) in self.flows.iter().filter(|(_, flow)| flow.is_open()) {
            self.survey.connection(flow);
            let silence = now.since(flow.latest.at);
            if silence > MAX_IDLE && (silence > MAX_IDLE_WHILE_COMPILING || !flow.is_compiling()) {
                idle.push(id);
            }
        }
        for id in idle {
            self.close(id, FlowEnd::Forgotten);
        }
    }

    /// For the end of the capture, which the connections may outlive.
    pub fn close_all(&mut self) {
        for id in self.by_idleness() {
            self.close(id, FlowEnd::CaptureEnded);
        }
    }

    /// Gives the segment to the flow and the route that it fits best, if it fits any.
    fn find_and_take(&mut self, segment: &Segment, bytes: &[u8]) -> bool {
        let ids = self.by_pair.get(&segment.pair()).into_iter().flatten().rev();
        let fits = ids.filter_map(|id| self.flows.get_key_value(id)).flat_map(|(&id, flow)| {
            let routes = flow.routes.iter().enumerate();
            routes
                .filter_map(move |(index, route)| Some((flow.distance(route, segment)?, id, index)))
        });
        let Some((_, id, route)) = fits.min_by_key(|&(distance, ..)| distance) else {
            return false;
        };
        self.take(id, route, segment, bytes);
        true
    }

    fn take(&mut self, id: FlowId, route: usize, segment: &Segment, bytes: &[u8]) {
        let (id, route) = self.identify(id, route, segment, bytes).unwrap_or((id, route));
        self.current = id;
        let mut is_too_late = false;
        self.update(id, segment.time.at, |flow, counting| {
            if let Some(sender) = flow.routes[route].sender(segment) {
                is_too_late = flow.is_too_late(route, sender, segment);
                flow.segment(route, sender, segment, bytes, counting);
            }
        });
        if is_too_late {
            self.recorder.note_missing("a connection's packets came after its later ones, too late to be counted (give rotated files one by one, not joined, and of captures that began at different times only the longest)");
        }
    }

    /// The flow and the route of a segment that shows a duplicate, in place of those given.
    fn identify(
        &mut self,
        id: FlowId,
        route: usize,
        segment: &Segment,
        bytes: &[u8],
    ) -> Option<(FlowId, usize)> {
        let flow = self.flows.get_mut(&id)?;
        if segment.syn && segment.ack.is_some() {
            return Some((id, flow.route_of_answer(route, segment)));
        }
        let is_opening = !flow.has_payload && segment.length > 0;
        let is_request = RequestKey::read(bytes).is_some();
        self.survey.has_numbered_requests |= is_request;
        if !flow.is_open() || !(is_opening || is_request) {
            return None;
        }
        let first = flow.routes[0];
        if is_opening && !starts_a_record(bytes) {
            flow.find_build(&first, segment.time.at);
        }
        let fingerprint = Fingerprint::new(id, flow, route, segment, bytes)?;
        let flow_of = |id| self.flows.get(&id).map(Box::as_ref);
        match self.duplicates.check(fingerprint, is_opening, flow_of) {
            Verdict::Duplicate { original, shift } => {
                let tap = self.flows.get(&id)?.tap.clone();
                let earlier_routes = self.fold(id, original, shift)?;
                // A client's packet is seen last at the server's own address. The first may be that
                // of a load balancer, behind which a healthy server would hide a hung one.
                if first.sender(segment) == Some(Sender::Client) {
                    self.flows.get_mut(&original)?.move_to(&tap);
                }
                // Behind NAT or a proxy, only this route may lead to the process.
                self.flows.get_mut(&original)?.find_build(&first, segment.time.at);
                return Some((original, earlier_routes + route));
            }
            Verdict::SentTwice(server) => self.recorder.note(format!(
                "warning: the same requests reached {} over two connections, and count twice; if a proxy stands between them, capture only one of its sides",
                SocketAddr::from(server)
            )),
            Verdict::Distinct => {}
        }
        if is_opening && first.origins[Sender::Client].is_none() {
            self.recorder.note("the capture starts in the middle of a connection, whose earlier messages are not counted");
        } else if is_opening {
            // The port is in use again, so the close of its last connection was missed.
            let earlier = self.by_pair.get(&first.pair()).cloned().unwrap_or_default();
            for other in earlier.into_iter().filter(|&other| other < id) {
                if self.flows.get(&other).is_some_and(|flow| flow.has_payload) {
                    self.close(other, FlowEnd::Closed);
                }
            }
        }
        None
    }

    /// Gives the routes of a duplicate to its original, and returns how many that had before.
    #[cold]
    fn fold(&mut self, duplicate: FlowId, original: FlowId, shift: [u32; 2]) -> Option<usize> {
        let before = self.flows.get(&original)?.routes.len();
        let flow =
            self.flows.get(&duplicate).filter(|it| before + it.routes.len() <= MAX_ROUTES)?;
        if flow.messages() > 0 {
            self.recorder.note("warning: a connection was captured twice, and its messages count twice up to its first request, which showed that");
        }
        flow.tap.join(&self.flows.get(&original)?.tap);
        let mut routes = flow.routes.clone();
        self.end(duplicate, FlowEnd::Forgotten);
        self.remove(duplicate);
        for route in &mut routes {
            route.shift = Sender::BOTH.map(|it| route.shift[it].wrapping_add(shift[it]));
            self.index(original, route);
        }
        self.flows.get_mut(&original)?.routes.extend(routes);
        Some(before)
    }

    fn index(&mut self, id: FlowId, route: &Route) {
        let ids = self.by_pair.entry(route.pair()).or_default();
        if !ids.contains(&id) {
            ids.push(id);
        }
        if ids.len() > MAX_FLOWS_OF_A_PAIR {
            ids.remove(0);
        }
    }

    /// Changes a flow, and keeps the table's account of what waits.
    fn update(
        &mut self,
        id: FlowId,
        now: Timestamp,
        change: impl FnOnce(&mut Flow, &mut Counting),
    ) {
        if let Some(flow) = self.flows.get_mut(&id) {
            let (waited, waiting_bytes) = (flow.waits(), flow.waiting_bytes());
            change(flow, &mut self.counting);
            if flow.is_open() && (waited || flow.waits() || flow.has_ended()) {
                self.review(id, waiting_bytes, now);
            }
        }
    }

    /// Takes note of a change in a flow that had `waiting_bytes` before it.
    fn review(&mut self, id: FlowId, waiting_bytes: u64, now: Timestamp) {
        if self.flows.get(&id).is_some_and(|flow| flow.is_due_for_verdict(now)) {
            self.release(id);
        }
        let Some(flow) = self.flows.get(&id) else { return };
        self.waiting_bytes = self.waiting_bytes - waiting_bytes + flow.waiting_bytes();
        if flow.is_over(now) {
            self.close(id, FlowEnd::Closed);
        } else if flow.waits() {
            self.waiting.replace(id);
            let Counting { first_message, first_waiting, .. } = &mut self.counting;
            if first_message.is_none() && first_waiting.is_none() {
                *first_waiting = Some(now);
                self.recorder.announce_held_back(now);
            }
        } else {
            self.waiting.remove(&id);
        }
    }

    /// Gives a verdict on the encrypted messages that a flow holds back.
    #[cold]
    fn release(&mut self, id: FlowId) {
        let Some(flow) = self.flows.get(&id).filter(|flow| flow.holds_messages()) else { return };
        let is_second_leg = self.legs.is_second_leg(flow, self.flows.values().map(Box::as_ref));
        if let Some(flow) = self.flows.get_mut(&id) {
            flow.release(is_second_leg, &mut self.counting);
        }
    }

    fn release_early(&mut self, id: FlowId) {
        self.release(id);
        if let Some(flow) = self.flows.get(&id) {
            self.review(id, flow.waiting_bytes(), flow.latest.at);
        }
    }

    /// Counts what a flow still holds, and closes it. `None` if it was not open.
    fn end(&mut self, id: FlowId, end: FlowEnd) -> Option<&Flow> {
        let flow = self.flows.get_mut(&id).filter(|flow| flow.is_open())?;
        self.waiting_bytes -= flow.waiting_bytes();
        self.waiting.remove(&id);
        flow.flush(&mut self.counting);
        self.release(id);
        let flow = self.flows.get_mut(&id)?;
        self.survey.connection(flow);
        flow.close(end, &self.counting);
        Some(flow)
    }

    fn close(&mut self, id: FlowId, end: FlowEnd) {
        let Some(flow) = self.end(id, end) else { return };
        if !flow.has_payload {
            return self.remove(id);
        }
        self.closed.push_back(id);
        if self.closed.len() > REMEMBERED_CLOSED
            && let Some(oldest) = self.closed.pop_front()
        {
            self.remove(oldest);
        }
    }

    fn remove(&mut self, id: FlowId) {
        for route in self.flows.remove(&id).map(|flow| flow.routes).unwrap_or_default() {
            let ids = self.by_pair.entry(route.pair()).or_default();
            ids.retain(|&other| other != id);
            if ids.is_empty() {
                self.by_pair.remove(&route.pair());
            }
        }
    }

    #[cold]
    fn make_room(&mut self) {
        let consequence = "the oldest gap is given up; see --max-reassembly";
        let limit = fmt::bytes(self.max_waiting_bytes);
        tracepoint!(limit_reached("of packets wait for reassembly", limit, consequence));
        while self.waiting_bytes > self.max_waiting_bytes
            && let Some(&id) = self.waiting.front()
        {
            match self.flows.get(&id) {
                Some(flow) if flow.holds_messages() => self.release_early(id),
                // A flow that holds nothing is only waiting out a reset.
                Some(flow) if flow.waiting_bytes() == 0 => self.close(id, FlowEnd::Closed),
                _ => self.update(id, Timestamp::default(), Flow::give_up),
            }
        }
    }

    /// The open ones. Those that have ended or never spoke come first.
    fn by_idleness(&self) -> Vec<FlowId> {
        let open = self.flows.iter().filter(|(_, flow)| flow.is_open());
        let mut ids: Vec<_> =
            open.map(|(&id, flow)| (flow.is_live(), flow.latest.at, id)).collect();
        ids.sort_unstable();
        ids.into_iter().map(|(.., id)| id).collect()
    }

    /// Closing a quarter of them at a time keeps the search for the idlest rare.
    #[cold]
    fn forget_idle_flows(&mut self) {
        let ids = self.by_idleness();
        for id in &ids[..ids.len().div_ceil(4)] {
            if self.flows.get(id).is_some_and(|flow| flow.is_live()) {
                self.recorder.losses().add(Loss::ForgottenConnections, 1);
                let consequence = "the longest-idle ones count as closed; see --max-connections";
                let limit = self.recorder.limits().connections;
                tracepoint!(limit_reached("connections to follow", limit, consequence));
            }
            self.close(*id, FlowEnd::Forgotten);
        }
    }
}
