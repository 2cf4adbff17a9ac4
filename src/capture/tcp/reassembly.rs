//! Puts the segments of one TCP connection in the order in which they were sent.
//!
//! A segment waits for the bytes before it, and for those of the other direction that it
//! acknowledges, so that an answer never comes before its query. A duplicate from another capture
//! point waits for the original, and stands in for it, without a time, only if that does not come.

use std::collections::BTreeMap;

use jitstat_core::observation::Sender;
use jitstat_core::time::Timestamp;

use crate::capture::packet::{PacketTime, Segment, ahead};

/// What a waiting segment costs besides its bytes.
const OVERHEAD_BYTES: u64 = 160;
/// How far a sequence number may be from the ones seen, and still be believed.
pub const REACH: i64 = 64 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum Delivery<'a> {
    Bytes {
        captured: &'a [u8],
        uncaptured: u64,
    },
    Gap(u64),
    /// What was just delivered has no known place among the other direction's bytes.
    Unordered,
    /// The sender has closed its side.
    Close,
}

pub trait Deliver: FnMut(Sender, Delivery<'_>, PacketTime) {}
impl<F: FnMut(Sender, Delivery<'_>, PacketTime)> Deliver for F {}

/// Some bytes of one direction. Its offsets count from the direction's origin, so they never wrap.
#[derive(Clone, Copy, Debug)]
struct ByteRun {
    start: i64,
    end: i64,
    fin: bool,
    /// How much of the other direction its sender had received.
    follows: i64,
    time: PacketTime,
    is_duplicate: bool,
}

/// With the captured part of its bytes.
type HeldRun = (ByteRun, Box<[u8]>);

#[derive(Debug, Default)]
struct TcpDirection {
    /// The sequence number of offset 0.
    origin: Option<u32>,
    next: i64,
    /// How far the peer has acknowledged.
    acknowledged: i64,
    /// The first number that the peer acknowledged.
    first_ack: Option<u32>,
    finished: bool,
    is_heard: bool,
    /// Of the latest bytes delivered with a time.
    delivered: Timestamp,
    /// When it last got further, or a second capture of it that lags behind did.
    progressed: Timestamp,
    /// By start, and whether it is a duplicate.
    waiting: BTreeMap<(i64, bool), HeldRun>,
}

#[derive(Debug, Default)]
pub struct Reassembly {
    /// By sender.
    directions: [TcpDirection; 2],
    waiting_bytes: u64,
    /// How many have had to wait since either direction progressed.
    stalled_segments: usize,
    /// Whether an acknowledgement has matched the bytes seen, or has advanced as a real one does.
    /// Until then, they may be a rewriting tool's filler.
    acks_are_true: bool,
    /// One direction was waited for in vain. The capture leaves it out, or has it far too late.
    is_unordered: bool,
    has_repeats: bool,
    /// The two directions are dated by different clocks, so only the client's gives times.
    is_skewed: bool,
}

impl TcpDirection {
    /// The sequence number that is expected next.
    fn expected(&self) -> Option<u32> {
        Some(self.origin?.wrapping_add(self.next as u32))
    }

    fn offset(&self, sequence: u32) -> Option<i64> {
        Some(self.next + ahead(sequence, self.expected()?))
    }

    fn first_waiting(&self) -> Option<ByteRun> {
        self.waiting.first_key_value().map(|(_, (run, _))| *run)
    }
}

impl Reassembly {
    pub fn expected(&self, sender: Sender) -> Option<u32> {
        self.directions[sender].expected()
    }

    /// The offset of a sequence number, and the one that is expected next.
    pub fn place(&self, sender: Sender, sequence: u32) -> Option<(i64, i64)> {
        let direction = &self.directions[sender];
        Some((direction.offset(sequence)?, direction.next))
    }

    /// How many directions have been delivered up to their FIN.
    pub fn finished_directions(&self) -> usize {
        self.directions.iter().filter(|direction| direction.finished).count()
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.waiting_bytes
    }

    pub fn stalled_segments(&self) -> usize {
        self.stalled_segments
    }

    /// Whether both directions were captured, but cannot be timed against each other.
    pub fn is_skewed(&self) -> bool {
        self.is_skewed || (self.is_unordered && self.directions.iter().all(|it| it.is_heard))
    }

    /// Whether the peer has received bytes of this sender that have not been delivered here.
    pub fn lacks_bytes_of(&self, sender: Sender) -> bool {
        self.directions[sender].acknowledged > self.directions[sender].next
    }

    /// Whether any packet of this sender was captured.
    pub fn has_heard(&self, sender: Sender) -> bool {
        self.directions[sender].is_heard
    }

    /// Since when the next segment has waited, and whether the receiver has what it waits for, in
    /// which case no retransmission will bring it.
    pub fn wait(&self) -> Option<(Timestamp, bool)> {
        let (sender, run) = self.next_in_line()?;
        let direction = &self.directions[sender];
        let received = run.start <= direction.next.max(direction.acknowledged);
        Some((run.time.at.max(direction.progressed), received || !self.acks_are_true))
    }

    /// Returns whether it repeats what was delivered.
    #[inline]
    pub fn segment(
        &mut self,
        sender: Sender,
        segment: &Segment,
        bytes: &[u8],
        is_duplicate: bool,
        deliver: &mut impl Deliver,
    ) -> bool {
        let was_heard = std::mem::replace(&mut self.directions[sender].is_heard, true);
        let mut follows = 0;
        if segment.syn {
            self.directions[sender].origin.get_or_insert(segment.start());
            let theirs = &mut self.directions[sender.peer()];
            theirs.origin = theirs.origin.or(segment.ack);
            theirs.first_ack = theirs.first_ack.or(segment.ack);
        } else if let Some(ack) = segment.ack {
            follows = self.acknowledge(sender.peer(), ack);
        }
        if segment.length == 0 && !segment.fin {
            return segment.syn && was_heard;
        }
        let direction = &mut self.directions[sender];
        // One byte by itself may be a keep-alive probe, which repeats the last one sent.
        direction.origin.get_or_insert(segment.start().wrapping_add((segment.length == 1).into()));
        let Some(start) = direction.offset(segment.start()) else { return false };
        let end = start + i64::from(segment.length);
        let is_repeat = segment.length > 0 && end <= direction.next;
        self.has_repeats |= is_repeat;
        let time = PacketTime { is_exact: segment.time.is_exact && !is_duplicate, ..segment.time };
        let mut run = ByteRun { start, end, fin: segment.fin, follows, time, is_duplicate };
        if !self.is_due(sender, &run) {
            self.hold(sender, run, bytes);
            return false;
        }
        self.directions[sender].progressed = time.at;
        self.stalled_segments = 0;
        let is_awaited = self.waiting_bytes > 0;
        if is_awaited && let Some(answer) = self.directions[sender.peer()].first_waiting() {
            // If it was answered before it was seen, its time is from another clock.
            let is_late = !answer.is_duplicate && answer.follows >= end && answer.time.at < time.at;
            // Where all is captured twice, it only stands in for a packet that was missed.
            self.is_skewed |= is_late && segment.length > 0 && !self.has_repeats;
            run.time.is_exact &= !is_late || self.is_skewed;
        }
        self.deliver(sender, &run, bytes, deliver);
        if is_awaited {
            self.deliver_due(deliver);
        }
        is_repeat
    }

    /// Stops waiting for the oldest gap.
    pub fn give_up(&mut self, deliver: &mut impl Deliver) {
        let Some((sender, run)) = self.next_in_line() else { return };
        self.is_unordered |= run.follows > 0 && !self.directions[sender.peer()].is_heard;
        if let Some(theirs) = self.directions[sender.peer()].first_waiting() {
            self.skip_to(sender.peer(), run.follows.min(theirs.start), run.time, deliver);
        } else {
            self.skip_acknowledged(sender.peer(), run.follows, run.time, deliver);
        }
        self.skip_to(sender, run.start, run.time, deliver);
        self.deliver_first(sender, deliver);
        self.deliver_due(deliver);
        self.stalled_segments = 0;
    }

    /// Gives up every gap, those too that only an acknowledgement shows.
    pub fn flush(&mut self, time: PacketTime, deliver: &mut impl Deliver) {
        while self.waiting_bytes > 0 {
            self.give_up(deliver);
        }
        for sender in Sender::BOTH {
            let acknowledged = self.directions[sender].acknowledged;
            self.skip_acknowledged(sender, acknowledged, time, deliver);
        }
    }

    /// Returns the offset that is acknowledged, or 0 if it cannot be believed.
    #[inline]
    fn acknowledge(&mut self, sender: Sender, ack: u32) -> i64 {
        let direction = &mut self.directions[sender];
        let first = *direction.first_ack.get_or_insert(ack);
        let has_advanced = ack != 0 && (1..REACH).contains(&ahead(ack, first));
        if has_advanced {
            // Bytes have been sent since, and may yet be captured.
            direction.origin.get_or_insert(first);
        }
        let Some(offset) = direction.offset(ack) else { return 0 };
        self.acks_are_true |=
            offset == direction.next || (has_advanced && (offset - direction.next).abs() <= REACH);
        if !self.acks_are_true || offset - direction.next > REACH {
            return 0;
        }
        direction.acknowledged = direction.acknowledged.max(offset);
        offset
    }

    #[inline]
    fn is_due(&self, sender: Sender, run: &ByteRun) -> bool {
        let (ours, theirs) = (&self.directions[sender], &self.directions[sender.peer()]);
        let is_repeat = run.end <= ours.next && (ours.finished || !run.fin);
        // A FIN is acknowledged like a byte.
        let seen = theirs.next + i64::from(theirs.finished);
        let is_its_turn = run.follows <= seen || self.is_unordered;
        is_repeat || (!run.is_duplicate && run.start <= ours.next && is_its_turn)
    }

    #[inline]
    fn deliver(&mut self, sender: Sender, run: &ByteRun, bytes: &[u8], to: &mut impl Deliver) {
        let direction = &mut self.directions[sender];
        let is_exact = run.time.is_exact && !(self.is_skewed && sender == Sender::Server);
        let time = PacketTime { is_exact, ..run.time };
        if run.end > direction.next {
            let captured = bytes.get((direction.next - run.start) as usize..).unwrap_or(&[]);
            let uncaptured = (run.end - direction.next) as u64 - captured.len() as u64;
            direction.next = run.end;
            direction.delivered = time.exact().unwrap_or(direction.delivered);
            to(sender, Delivery::Bytes { captured, uncaptured }, time);
            if self.is_unordered {
                to(sender, Delivery::Unordered, time);
            }
        }
        if run.fin && !std::mem::replace(&mut direction.finished, true) {
            to(sender, Delivery::Close, time);
        }
    }

    #[cold]
    fn hold(&mut self, sender: Sender, run: ByteRun, bytes: &[u8]) {
        let waiting = &mut self.directions[sender].waiting;
        let extent = |run: &ByteRun| (run.end, run.fin);
        self.stalled_segments += 1;
        let key = (run.start, run.is_duplicate);
        if waiting.get(&key).is_some_and(|(held, _)| extent(held) >= extent(&run)) {
            return;
        }
        self.waiting_bytes += cost(bytes);
        if let Some((_, shorter)) = waiting.insert(key, (run, bytes.into())) {
            self.waiting_bytes -= cost(&shorter);
        }
    }

    fn deliver_due(&mut self, deliver: &mut impl Deliver) {
        let is_due = |this: &Self, sender: Sender| {
            let first = this.directions[sender].first_waiting();
            first.is_some_and(|first| this.is_due(sender, &first))
        };
        while let Some(sender) = Sender::BOTH.into_iter().find(|&sender| is_due(self, sender)) {
            self.deliver_first(sender, deliver);
        }
    }

    fn deliver_first(&mut self, sender: Sender, deliver: &mut impl Deliver) {
        let direction = &mut self.directions[sender];
        if let Some((_, (mut run, bytes))) = direction.waiting.pop_first() {
            // A message is complete when the last of its packets is seen, whichever that is.
            run.time.at = run.time.at.max(direction.delivered);
            self.waiting_bytes -= cost(&bytes);
            self.deliver(sender, &run, &bytes, deliver);
        }
    }

    /// Of the first waiting segment of each direction, the one that was sent earlier.
    fn next_in_line(&self) -> Option<(Sender, ByteRun)> {
        let [client, server] = self.directions.each_ref().map(TcpDirection::first_waiting);
        // A segment that acknowledges the other was sent after it. Otherwise their times decide.
        let order = |ours: ByteRun, theirs: ByteRun| (ours.follows > theirs.start, ours.time.at);
        match (client, server) {
            (Some(client), Some(server)) if order(server, client) < order(client, server) => {
                Some((Sender::Server, server))
            }
            (Some(client), _) => Some((Sender::Client, client)),
            (None, server) => Some((Sender::Server, server?)),
        }
    }

    /// A single acknowledged byte that was never seen is a FIN.
    fn skip_acknowledged(
        &mut self,
        sender: Sender,
        to: i64,
        time: PacketTime,
        out: &mut impl Deliver,
    ) {
        if !self.is_unordered
            && self.directions[sender].is_heard
            && to > self.directions[sender].next + 1
        {
            self.skip_to(sender, to, time, out);
        }
    }

    fn skip_to(
        &mut self,
        sender: Sender,
        offset: i64,
        time: PacketTime,
        deliver: &mut impl Deliver,
    ) {
        let direction = &mut self.directions[sender];
        if offset > direction.next {
            deliver(sender, Delivery::Gap((offset - direction.next) as u64), time);
            direction.next = offset;
        }
    }
}

fn cost(bytes: &[u8]) -> u64 {
    OVERHEAD_BYTES + bytes.len() as u64
}
