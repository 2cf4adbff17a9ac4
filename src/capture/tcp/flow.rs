//! One captured connection to a JITServer, however often its packets were captured.

use jitstat_core::observation::Sender;
use jitstat_core::time::{Micros, Timestamp};
use jitstat_core::wire::Start;

use super::decoding::{Counting, Decoding, decode};
use super::encrypted::Encrypted;
use super::reassembly::{REACH, Reassembly};
use super::trouble::Repeats;
use crate::capture::legs::Turns;
use crate::capture::packet::{CapturePoint, EndPair, PacketTime, Segment, SocketEnd, ahead, pair};
use crate::tap::Tap;

/// How long, in the capture's time, a packet may be displaced by capturing or merging.
pub const DISORDER: Micros = Micros(1_000_000);
/// How many segments it may be displaced by.
const DISORDER_SEGMENTS: usize = 1024;
/// How long a retransmission may take before the JVM gives up too.
const RETRANSMISSION: Micros = Micros(30_000_000);
/// TCP's largest window.
const LARGEST_GAP: i64 = 1 << 30;
pub const MAX_ROUTES: usize = 16;
pub const END_OF_TIME: Timestamp = Timestamp(u64::MAX);

/// Never reused.
pub type FlowId = u64;

/// Why a flow is followed no longer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FlowEnd {
    /// Its connection has ended, so a compilation in flight is lost.
    Closed,
    /// The capture has ended, so one stays in flight.
    CaptureEnded,
    /// It was silent for too long, or had to make room. One may end yet, and counts only then.
    Forgotten,
}

pub struct Flow {
    /// Never empty.
    pub routes: Vec<Route>,
    /// Of the first route's server.
    pub tap: Tap,
    reassembly: Reassembly,
    /// `None` once closed. The rest is kept to know its repeated and late packets.
    decoding: Option<Box<Decoding>>,
    /// Where its first packet was captured. Only the first route's packets from there give times.
    point: CapturePoint,
    /// By sender: whether any packet was captured there. A direction may take another way.
    passes_point: [bool; 2],
    /// Whether a packet was captured both there and elsewhere.
    is_seen_twice: bool,
    /// By sender: whether it had a payload from before the first that was read.
    came_too_late: [bool; 2],
    is_reset: bool,
    repeats: Repeats,
    pub has_payload: bool,
    pub latest: PacketTime,
    pub turns: Turns,
    /// Kept up to date only if it is encrypted or closed.
    counted_as: Option<Transport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Plain,
    Encrypted,
}

impl Flow {
    pub fn new(tap: &Tap, route: Route, first: &Segment) -> Self {
        let start = if first.syn { Start::FirstByte } else { Start::Midway };
        let connection = tap.open_at(route.client.into(), start);
        Self {
            routes: vec![route],
            tap: tap.clone(),
            reassembly: Reassembly::default(),
            decoding: Some(Decoding::new(connection, first.time.at).into()),
            point: first.point,
            passes_point: [false; 2],
            is_seen_twice: false,
            came_too_late: [false; 2],
            is_reset: false,
            repeats: Repeats::default(),
            has_payload: false,
            latest: first.time,
            turns: Turns::default(),
            counted_as: None,
        }
    }

    /// Takes its names from the JDK at either end of `route`, if that runs on this host.
    pub fn find_build(&mut self, route: &Route, time: Timestamp) {
        if let Some(decoding) = &mut self.decoding {
            let (client, server) = (route.client.into(), route.server.into());
            decoding.connection.name_by(|| self.tap.find_build(client, server, time));
        }
    }

    /// The fast path: the segment's sender, if it is simply the next one of a flow that has no gap.
    #[inline]
    pub fn sender_if_next(&self, segment: &Segment) -> Option<Sender> {
        let [route] = &self.routes[..] else { return None };
        let sender = route.sender(segment)?;
        let is_next = !(segment.syn || segment.fin || segment.rst || self.waits())
            && self.has_payload
            && self.is_open()
            && route.next[sender] == Some(segment.sequence);
        is_next.then_some(sender)
    }

    /// How far a segment's numbers are from a route's. `None` if it is of another connection.
    pub fn distance(&self, route: &Route, segment: &Segment) -> Option<i64> {
        let sender = route.sender(segment)?;
        let own = route.translate(sender, segment);
        let fits = if segment.syn {
            let first_byte = |it: &Segment| it.ack.unwrap_or(it.start());
            match route.origins[Sender::Client] {
                Some(origin) => origin == first_byte(segment),
                // The handshake may come after the data, from a second capture whose clock is ahead.
                None => match self.reassembly.place(Sender::Client, first_byte(&own)) {
                    Some((offset, _)) => (-REACH..=0).contains(&offset),
                    None => !self.has_ended(),
                },
            }
        } else if self.expected(sender).is_none() && route.origins == [None; 2] {
            self.is_open()
                && own.ack.is_none_or(|ack| self.reaches(sender.peer(), ack.wrapping_sub(1), 0))
        } else {
            self.reaches(sender, own.start(), own.length)
        };
        fits.then(|| if segment.syn { 0 } else { route.distance(sender, segment) })
    }

    /// The route of an answer to a SYN: a new one, if a firewall rewrote only the server's numbers.
    pub fn route_of_answer(&mut self, index: usize, answer: &Segment) -> usize {
        let mut route = self.routes[index];
        let Some(origin) = route.origins[Sender::Server] else { return index };
        route.origins[Sender::Server] = Some(answer.start());
        let is_same = |it: &Route| (it.pair(), it.origins) == (route.pair(), route.origins);
        match self.routes.iter().position(is_same) {
            Some(known) => known,
            None if self.routes.len() >= MAX_ROUTES => index,
            None => {
                let moved = answer.start().wrapping_sub(origin);
                route.shift[Sender::Server] = route.shift[Sender::Server].wrapping_add(moved);
                self.routes.push(route);
                self.routes.len() - 1
            }
        }
    }

    /// Whether these bytes could be of this connection.
    pub fn reaches(&self, sender: Sender, sequence: u32, length: u32) -> bool {
        let Some((offset, next)) = self.reassembly.place(sender, sequence) else {
            return self.is_open();
        };
        let limit = match self.routes[0].origins {
            // A FIN takes a number too.
            _ if !self.is_open() && length == 0 => next + 1,
            _ if !self.is_open() => next - i64::from(length),
            // Without a handshake, only close numbers tell it from another on the same ports.
            [None, None] => next + REACH,
            _ => next + LARGEST_GAP,
        };
        (-REACH..=limit).contains(&offset)
    }

    /// Whether the segment shows that a part of the connection came after its later parts, and is
    /// not counted. That takes both directions, since one alone may be retransmitting.
    pub fn is_too_late(&mut self, route: usize, sender: Sender, segment: &Segment) -> bool {
        let start = self.routes[route].translate(sender, segment).start();
        let offset = self.reassembly.place(sender, start).map_or(0, |(offset, _)| offset);
        // One byte by itself may be a keep-alive probe.
        let is_late = segment.length > 1 && offset < 0;
        self.came_too_late[sender] |= is_late;
        is_late && self.came_too_late == [true; 2]
    }

    pub fn expected(&self, sender: Sender) -> Option<u32> {
        self.reassembly.expected(sender)
    }

    #[inline]
    pub fn segment(
        &mut self,
        route: usize,
        sender: Sender,
        segment: &Segment,
        bytes: &[u8],
        counting: &mut Counting,
    ) {
        self.routes[route].advance(sender, segment);
        let Some(decoding) = &mut self.decoding else { return };
        let is_elsewhere = route > 0 || segment.point != self.point;
        self.passes_point[sender] |= !is_elsewhere;
        self.is_seen_twice |= route > 0;
        let is_duplicate = is_elsewhere && self.is_seen_twice && self.passes_point[sender];
        self.latest =
            PacketTime { is_exact: segment.time.is_exact && !is_duplicate, ..segment.time };
        if segment.rst {
            // A proxy may reset one leg while the other is still busy.
            if !is_duplicate {
                self.reset(sender, segment, counting);
            }
            return;
        }
        if route == 0 && counting.includes(segment.time.at) {
            let server = decoding.connection.health();
            if segment.opens() {
                self.repeats.syn(
                    segment.time.at,
                    self.reassembly.has_heard(Sender::Server),
                    server,
                );
            } else if segment.length > 1 {
                // One byte by itself may be a keep-alive probe.
                self.repeats.payload(sender, segment, self.routes[0].client, server);
            }
        }
        let translated;
        let segment = match route {
            0 => segment,
            _ => {
                translated = self.routes[route].translate(sender, segment);
                &translated
            }
        };
        self.has_payload |= segment.length > 0;
        if !self.turns.is_full() && segment.length > 0 && decoding.encrypted.is_none() {
            self.turns.add_segment(sender, segment);
        }
        let is_repeat = self.reassembly.segment(
            sender,
            segment,
            bytes,
            is_duplicate,
            &mut decode(decoding, &mut self.turns, counting),
        );
        self.is_seen_twice |= is_repeat && is_elsewhere;
        if self.reassembly.lacks_bytes_of(Sender::Server) {
            decoding.connection.sensor().end_wait(None);
        }
        if self.reassembly.stalled_segments() > DISORDER_SEGMENTS {
            self.expire(END_OF_TIME, true, counting);
        }
    }

    #[cold]
    fn reset(&mut self, sender: Sender, segment: &Segment, counting: &mut Counting) {
        let is_refusal = sender == Sender::Server && !self.has_heard(Sender::Server);
        let is_first = !std::mem::replace(&mut self.is_reset, true);
        let time = Some(segment.time.at).filter(|&time| is_first && counting.includes(time));
        let Some(Decoding { connection, .. }) = self.decoding.as_deref_mut() else { return };
        connection.sensor().close(time);
        // Only payloads show that two flows are one, so a probe's reset could count twice.
        match time {
            Some(_) if self.has_payload => connection.health().reset_connection(),
            Some(_) if is_refusal => counting.refusals.count(segment, connection.health()),
            _ => {}
        }
    }

    /// It has turned out to lead to the server of `tap`.
    pub fn move_to(&mut self, tap: &Tap) {
        if let Some(decoding) = &mut self.decoding {
            decoding.connection.move_to(tap);
        }
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.reassembly.waiting_bytes()
    }

    /// Whether it waits for a gap to be filled, for the last packets after a reset, or for a verdict.
    #[inline]
    pub fn waits(&self) -> bool {
        self.is_reset || self.waiting_bytes() > 0 || self.holds_messages()
    }

    #[inline]
    pub fn holds_messages(&self) -> bool {
        self.encrypted().is_some_and(Encrypted::is_holding)
    }

    pub fn is_due_for_verdict(&self, now: Timestamp) -> bool {
        self.encrypted().is_some_and(|encrypted| encrypted.is_due(&self.turns, now))
    }

    /// Counts the messages that it holds, unless they are those of another flow.
    pub fn release(&mut self, is_second_leg: bool, counting: &mut Counting) {
        if let Some(Decoding { connection, encrypted: Some(encrypted), .. }) =
            self.decoding.as_deref_mut()
        {
            let counts = encrypted.release(is_second_leg, &self.turns, connection, counting);
            self.counted_as = counts.then_some(Transport::Encrypted);
        }
    }

    /// How its latest messages were counted. `None` if they are encrypted and were not, or not yet.
    pub fn counted_as(&self) -> Option<Transport> {
        let is_plain = self.is_open() && self.encrypted().is_none();
        if is_plain { Some(Transport::Plain) } else { self.counted_as }
    }

    #[inline]
    fn encrypted(&self) -> Option<&Encrypted> {
        self.decoding.as_ref()?.encrypted.as_deref()
    }

    pub fn give_up(&mut self, counting: &mut Counting) {
        if let Some(decoding) = &mut self.decoding {
            self.reassembly.give_up(&mut decode(decoding, &mut self.turns, counting));
        }
    }

    /// Gives up the gaps that have waited too long by `now`. With `only_received`, it keeps those
    /// that a retransmission may still fill.
    pub fn expire(&mut self, now: Timestamp, only_received: bool, counting: &mut Counting) {
        while let Some((since, received)) = self.reassembly.wait() {
            let limit = if received { DISORDER } else { RETRANSMISSION };
            if now.since(since) < limit || (only_received && !received) {
                break;
            }
            self.give_up(counting);
        }
    }

    /// After a reset, what was already on its way is still counted.
    pub fn is_over(&self, now: Timestamp) -> bool {
        let has_ended = self.reassembly.finished_directions() == 2
            || (self.is_reset && now.since(self.latest.at) >= DISORDER);
        has_ended && !self.holds_messages()
    }

    pub fn is_open(&self) -> bool {
        self.decoding.is_some()
    }

    /// Whether it has carried messages, and may carry more.
    pub fn is_live(&self) -> bool {
        self.messages() > 0 && !self.has_ended()
    }

    pub fn has_ended(&self) -> bool {
        !self.is_open() || self.is_reset || self.reassembly.finished_directions() > 0
    }

    /// 0 once closed.
    pub fn messages(&self) -> u64 {
        self.decoding.as_ref().map_or(0, |decoding| decoding.connection.messages())
    }

    /// This may wait for the recorder.
    pub fn is_compiling(&self) -> bool {
        self.decoding.as_ref().is_some_and(|decoding| decoding.connection.in_flight())
    }

    pub fn is_skewed(&self) -> bool {
        self.reassembly.is_skewed()
    }

    pub fn has_heard(&self, sender: Sender) -> bool {
        self.reassembly.has_heard(sender)
    }

    /// Gives up every gap, and ends every encrypted message.
    pub fn flush(&mut self, counting: &mut Counting) {
        if let Some(decoding) = &mut self.decoding {
            self.reassembly.flush(self.latest, &mut decode(decoding, &mut self.turns, counting));
            if let Decoding { connection, encrypted: Some(encrypted), .. } = &mut **decoding {
                encrypted.end();
                encrypted.pass_on(self.latest.at, &mut self.turns, connection, counting);
            }
        }
    }

    /// Flush it first.
    pub fn close(&mut self, end: FlowEnd, counting: &Counting) {
        let end = if self.has_ended() { FlowEnd::Closed } else { end };
        self.counted_as = self.counted_as();
        let Some(mut decoding) = self.decoding.take() else { return };
        let (window, offset) = counting.place(self.latest.at);
        decoding.connection.set_counting(window.contains(offset));
        if end == FlowEnd::CaptureEnded || window.ends_before(offset) {
            decoding.connection.leave_open();
        } else if end == FlowEnd::Forgotten {
            decoding.connection.forget();
        }
    }
}

/// The addresses and sequence numbers under which a connection was captured. NAT, a firewall or a
/// proxy gives one connection several.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub client: SocketEnd,
    pub server: SocketEnd,
    /// By sender: how far its sequence numbers are ahead of those of the connection's first route.
    pub shift: [u32; 2],
    /// By sender: the number of its first byte, if a handshake stated that.
    pub origins: [Option<u32>; 2],
    /// By sender: the number after its latest segment.
    next: [Option<u32>; 2],
}

impl Route {
    pub fn new(client: SocketEnd, server: SocketEnd) -> Self {
        Self { client, server, shift: [0; 2], origins: [None; 2], next: [None; 2] }
    }

    pub fn pair(&self) -> EndPair {
        pair(self.client, self.server)
    }

    /// `None` if the segment is between other ends.
    #[inline]
    pub fn sender(&self, segment: &Segment) -> Option<Sender> {
        let ends = (segment.from, segment.to);
        match ends == (self.client, self.server) {
            true => Some(Sender::Client),
            false => (ends == (self.server, self.client)).then_some(Sender::Server),
        }
    }

    #[inline]
    fn advance(&mut self, sender: Sender, segment: &Segment) {
        self.next[sender] = Some(segment.end());
        if segment.syn {
            self.origins[sender].get_or_insert(segment.start());
            if let Some(ack) = segment.ack {
                self.origins[sender.peer()].get_or_insert(ack);
                self.next[sender.peer()].get_or_insert(ack);
            }
        }
    }

    /// The segment with the numbers of the connection's first route.
    pub fn translate(&self, sender: Sender, segment: &Segment) -> Segment {
        Segment {
            sequence: segment.sequence.wrapping_sub(self.shift[sender]),
            ack: segment.ack.map(|ack| ack.wrapping_sub(self.shift[sender.peer()])),
            ..*segment
        }
    }

    /// How far the segment's numbers are from those that were last seen here.
    fn distance(&self, sender: Sender, segment: &Segment) -> i64 {
        let from =
            |number, sender: Sender| self.next[sender].map_or(0, |next| ahead(number, next).abs());
        let own = from(segment.start(), sender).min(from(segment.end(), sender));
        own + segment.ack.map_or(0, |ack| from(ack, sender.peer()))
    }
}
