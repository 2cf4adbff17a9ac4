//! Puts the segments of one TCP connection in the order in which they were sent.
//!
//! A segment waits for the bytes before it, and for those of the other direction that it
//! acknowledges, so that an answer never comes before its query.

use std::collections::BTreeMap;

use super::segment::Segment;
use crate::observation::Sender;

/// What a waiting segment costs besides its bytes.
const OVERHEAD_BYTES: u64 = 160;
/// No repeat is older than this, and no acknowledgement further ahead.
const REACH: i64 = 64 << 20;
/// TCP's largest window.
const LARGEST_GAP: i64 = 1 << 30;

#[derive(Debug, PartialEq, Eq)]
pub enum Delivery<'a> {
    Bytes { captured: &'a [u8], uncaptured: u64 },
    Gap(u64),
}

pub trait Deliver: FnMut(Sender, Delivery<'_>, u64) {}
impl<F: FnMut(Sender, Delivery<'_>, u64)> Deliver for F {}

/// A stretch of one direction. Its offsets count from the direction's origin, so they never wrap.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    start: i64,
    end: i64,
    fin: bool,
    /// How much of the other direction its sender had received.
    follows: i64,
    time_us: u64,
}

#[derive(Debug, Default)]
struct Direction {
    /// The sequence number of offset 0.
    origin: Option<u32>,
    next: i64,
    /// How far the peer has acknowledged.
    acknowledged: i64,
    finished: bool,
    latest_us: u64,
    waiting: BTreeMap<i64, (Stretch, Box<[u8]>)>,
}

#[derive(Debug, Default)]
pub struct Reassembly {
    /// By sender.
    directions: [Direction; 2],
    waiting_bytes: u64,
    /// One has matched the bytes seen. Until then, acknowledgements may be a rewriting tool's
    /// filler, or be of a direction that the capture leaves out.
    acks_are_true: bool,
}

impl Direction {
    fn offset(&self, sequence: u32) -> Option<i64> {
        let expected = self.origin?.wrapping_add(self.next as u32);
        Some(self.next + i64::from(sequence.wrapping_sub(expected) as i32))
    }

    fn first_waiting(&self) -> Option<Stretch> {
        self.waiting.first_key_value().map(|(_, (stretch, _))| *stretch)
    }
}

impl Reassembly {
    /// Sets where a direction starts, unless that is known. Returns whether it starts there.
    pub fn start_at(&mut self, sender: Sender, sequence: u32) -> bool {
        *self.directions[sender as usize].origin.get_or_insert(sequence) == sequence
    }

    pub fn origin(&self, sender: Sender) -> Option<u32> {
        self.directions[sender as usize].origin
    }

    /// The sequence number that is expected next.
    pub fn expected(&self, sender: Sender) -> Option<u32> {
        Some(self.origin(sender)?.wrapping_add(self.directions[sender as usize].next as u32))
    }

    /// Whether a sequence number could belong to this connection.
    #[inline]
    pub fn reaches(&self, sender: Sender, sequence: u32) -> bool {
        let direction = &self.directions[sender as usize];
        direction
            .offset(sequence)
            .is_none_or(|at| (-REACH..LARGEST_GAP).contains(&(at - direction.next)))
    }

    /// How many directions have been delivered up to their FIN.
    pub fn finished_directions(&self) -> usize {
        self.directions.iter().filter(|direction| direction.finished).count()
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.waiting_bytes
    }

    pub fn waiting_segments(&self) -> usize {
        self.directions.iter().map(|direction| direction.waiting.len()).sum()
    }

    /// Since when the next segment has waited, and whether the receiver has what it waits for, in
    /// which case no retransmission will bring it.
    pub fn wait(&self) -> Option<(u64, bool)> {
        let (sender, stretch) = self.next_in_line()?;
        let direction = &self.directions[sender as usize];
        let received = stretch.start <= direction.next.max(direction.acknowledged);
        Some((stretch.time_us, received || !self.acks_are_true))
    }

    #[inline]
    pub fn segment(
        &mut self,
        sender: Sender,
        segment: &Segment,
        bytes: &[u8],
        deliver: &mut impl Deliver,
    ) {
        let follows = segment
            .ack
            .filter(|_| !segment.syn)
            .map_or(0, |ack| self.acknowledge(sender.peer(), ack));
        if segment.length == 0 && !segment.fin {
            return;
        }
        // One byte by itself may be a keep-alive probe, which repeats the last one sent.
        self.start_at(sender, segment.start().wrapping_add((segment.length == 1).into()));
        let Some(start) = self.directions[sender as usize].offset(segment.start()) else { return };
        let end = start + i64::from(segment.length);
        let stretch = Stretch { start, end, fin: segment.fin, follows, time_us: segment.time_us };
        if self.is_due(sender, &stretch) {
            self.deliver(sender, &stretch, bytes, deliver);
            if self.waiting_bytes > 0 {
                self.deliver_due(deliver);
            }
        } else {
            self.hold(sender, stretch, bytes);
        }
    }

    /// Stops waiting for the oldest gap.
    pub fn give_up(&mut self, deliver: &mut impl Deliver) {
        let Some((sender, stretch)) = self.next_in_line() else { return };
        if let Some(theirs) = self.directions[sender.peer() as usize].first_waiting() {
            self.skip_to(
                sender.peer(),
                stretch.follows.min(theirs.start),
                stretch.time_us,
                deliver,
            );
        } else {
            self.skip_acknowledged(sender.peer(), stretch.follows, stretch.time_us, deliver);
        }
        self.skip_to(sender, stretch.start, stretch.time_us, deliver);
        self.deliver_first(sender, deliver);
        self.deliver_due(deliver);
    }

    /// Gives up every gap, those too that only an acknowledgement shows.
    pub fn flush(&mut self, time_us: u64, deliver: &mut impl Deliver) {
        while self.waiting_bytes > 0 {
            self.give_up(deliver);
        }
        for sender in Sender::BOTH {
            let acknowledged = self.directions[sender as usize].acknowledged;
            self.skip_acknowledged(sender, acknowledged, time_us, deliver);
        }
    }

    /// Returns the offset that is acknowledged, or 0 if it cannot be believed.
    #[inline]
    fn acknowledge(&mut self, sender: Sender, ack: u32) -> i64 {
        let direction = &mut self.directions[sender as usize];
        let Some(offset) = direction.offset(ack) else { return 0 };
        self.acks_are_true |= offset == direction.next;
        if !self.acks_are_true || offset - direction.next > REACH {
            return 0;
        }
        direction.acknowledged = direction.acknowledged.max(offset);
        offset
    }

    #[inline]
    fn is_due(&self, sender: Sender, stretch: &Stretch) -> bool {
        let (ours, theirs) =
            (&self.directions[sender as usize], &self.directions[sender.peer() as usize]);
        let is_repeat = stretch.end <= ours.next;
        // A FIN is acknowledged like a byte.
        let seen = theirs.next + i64::from(theirs.finished);
        is_repeat || (stretch.start <= ours.next && stretch.follows <= seen)
    }

    #[inline]
    fn deliver(&mut self, sender: Sender, stretch: &Stretch, bytes: &[u8], to: &mut impl Deliver) {
        let direction = &mut self.directions[sender as usize];
        direction.finished |= stretch.fin;
        if stretch.end > direction.next {
            let captured = bytes.get((direction.next - stretch.start) as usize..).unwrap_or(&[]);
            let uncaptured = (stretch.end - direction.next) as u64 - captured.len() as u64;
            direction.next = stretch.end;
            // A message is complete when the last of its packets is seen, whichever that is.
            direction.latest_us = direction.latest_us.max(stretch.time_us);
            to(sender, Delivery::Bytes { captured, uncaptured }, direction.latest_us);
        }
    }

    #[cold]
    fn hold(&mut self, sender: Sender, stretch: Stretch, bytes: &[u8]) {
        let waiting = &mut self.directions[sender as usize].waiting;
        let extent = |stretch: &Stretch| (stretch.end, stretch.fin);
        if waiting.get(&stretch.start).is_some_and(|(held, _)| extent(held) >= extent(&stretch)) {
            return;
        }
        self.waiting_bytes += cost(bytes);
        if let Some((_, shorter)) = waiting.insert(stretch.start, (stretch, bytes.into())) {
            self.waiting_bytes -= cost(&shorter);
        }
    }

    fn deliver_due(&mut self, deliver: &mut impl Deliver) {
        let is_due = |this: &Self, sender: Sender| {
            let first = this.directions[sender as usize].first_waiting();
            first.is_some_and(|first| this.is_due(sender, &first))
        };
        while let Some(sender) = Sender::BOTH.into_iter().find(|&sender| is_due(self, sender)) {
            self.deliver_first(sender, deliver);
        }
    }

    fn deliver_first(&mut self, sender: Sender, deliver: &mut impl Deliver) {
        if let Some((_, (stretch, bytes))) = self.directions[sender as usize].waiting.pop_first() {
            self.waiting_bytes -= cost(&bytes);
            self.deliver(sender, &stretch, &bytes, deliver);
        }
    }

    /// Of the first waiting segment of each direction, the one that was sent earlier.
    fn next_in_line(&self) -> Option<(Sender, Stretch)> {
        let [client, server] = self.directions.each_ref().map(Direction::first_waiting);
        let rank = |ours: Stretch, theirs: Option<Stretch>| {
            (theirs.is_some_and(|theirs| ours.follows > theirs.start), ours.time_us)
        };
        let firsts = [(Sender::Client, client, server), (Sender::Server, server, client)];
        let ranked = firsts.into_iter().filter_map(|(sender, ours, theirs)| {
            ours.map(|ours| (rank(ours, theirs), sender, ours))
        });
        ranked.min_by_key(|(rank, ..)| *rank).map(|(_, sender, stretch)| (sender, stretch))
    }

    /// A single acknowledged byte that was never seen is a FIN.
    fn skip_acknowledged(&mut self, sender: Sender, to: i64, time_us: u64, out: &mut impl Deliver) {
        if to > self.directions[sender as usize].next + 1 {
            self.skip_to(sender, to, time_us, out);
        }
    }

    fn skip_to(&mut self, sender: Sender, offset: i64, time_us: u64, deliver: &mut impl Deliver) {
        let direction = &mut self.directions[sender as usize];
        if offset > direction.next {
            deliver(sender, Delivery::Gap((offset - direction.next) as u64), time_us);
            direction.next = offset;
        }
    }
}

fn cost(bytes: &[u8]) -> u64 {
    OVERHEAD_BYTES + bytes.len() as u64
}
