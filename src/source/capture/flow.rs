//! One captured connection to a JITServer.

use super::reassembly::{Deliver, Delivery, Reassembly};
use super::segment::{Endpoint, Segment};
use crate::observation::{Sender, Window};
use crate::source::watch::{Conversation, Watch};
use crate::wire::Start;

/// How long, in the capture's time, a packet may be displaced by capturing or merging.
pub const DISORDER_US: u64 = 1_000_000;
const DISORDER_SEGMENTS: usize = 1024;
/// How long a retransmission may take before the JVM gives up too.
const RETRANSMISSION_US: u64 = 30_000_000;
/// How far from a closed connection's end its late packets may lie.
const STRAGGLER_BYTES: u32 = 16 << 20;

/// Applies `--from` and `--to`, which count from the first message.
pub struct Clip {
    pub window: Window,
    pub first_message_us: Option<u64>,
}

impl Clip {
    fn offset_us(&self, time_us: u64) -> u64 {
        self.first_message_us.map_or(0, |first_us| time_us.saturating_sub(first_us))
    }
}

pub struct Flow {
    client: Endpoint,
    pub server: Endpoint,
    interface: u32,
    reassembly: Reassembly,
    conversation: Conversation,
    reset: bool,
    /// By sender: whether any packet was seen.
    pub heard: [bool; 2],
    pub latest_us: u64,
    /// Its place among the flows that wait, if it is one.
    pub ticket: Option<u64>,
}

/// Enough of a closed connection to know its repeated and late packets.
pub struct Closed {
    client: Endpoint,
    interface: u32,
    origin: Option<u32>,
    /// By sender.
    ends: [Option<u32>; 2],
}

fn sender(client: Endpoint, segment: &Segment) -> Sender {
    if segment.from == client { Sender::Client } else { Sender::Server }
}

impl Closed {
    pub fn owns(&self, segment: &Segment) -> bool {
        if segment.opens() {
            // On the same interface it is a capture joined to a copy of itself.
            return self.origin == Some(segment.start()) && self.interface != segment.interface;
        }
        let its_end = segment.start().wrapping_add(segment.length);
        self.ends[sender(self.client, segment) as usize]
            .is_some_and(|end| end.wrapping_sub(its_end) < STRAGGLER_BYTES)
    }
}

impl Flow {
    pub fn new(watch: &Watch, client: Endpoint, server: Endpoint, first: &Segment) -> Self {
        let start = if first.syn { Start::FirstByte } else { Start::Midway };
        Self {
            client,
            server,
            interface: first.interface,
            reassembly: Reassembly::default(),
            conversation: watch.open_at(client.into(), start),
            reset: false,
            heard: [false; 2],
            latest_us: first.time_us,
            ticket: None,
        }
    }

    /// `false` if the segment is of another connection between the same two ports.
    #[inline]
    pub fn owns(&self, segment: &Segment) -> bool {
        let sender = sender(self.client, segment);
        if segment.opens() {
            let is_replay = self.has_ended() && self.interface == segment.interface;
            let origin = self.reassembly.origin(sender);
            return !is_replay && origin.is_none_or(|origin| origin == segment.start());
        }
        segment.length == 0 || self.reassembly.reaches(sender, segment.start())
    }

    /// Whether all is in order, and the segment is the next one, with nothing special about it.
    #[inline]
    pub fn carries_on(&self, segment: &Segment) -> bool {
        !(segment.syn || segment.fin || segment.rst || self.waits())
            && self.reassembly.expected(sender(self.client, segment)) == Some(segment.sequence)
    }

    #[inline]
    pub fn segment(&mut self, segment: &Segment, bytes: &[u8], clip: &mut Clip) {
        let sender = sender(self.client, segment);
        self.latest_us = segment.time_us;
        self.heard[sender as usize] = true;
        if segment.rst {
            self.reset = true;
            return;
        }
        if segment.syn {
            self.reassembly.start_at(sender, segment.start());
            if let Some(ack) = segment.ack {
                self.reassembly.start_at(sender.peer(), ack);
            }
        } else if segment.fin && !self.reassembly.reaches(sender, segment.start()) {
            return;
        }
        self.reassembly.segment(sender, segment, bytes, &mut decode(&mut self.conversation, clip));
        if self.reassembly.waiting_segments() > DISORDER_SEGMENTS {
            self.expire(u64::MAX, true, clip);
        }
    }

    pub fn waiting_bytes(&self) -> u64 {
        self.reassembly.waiting_bytes()
    }

    /// Whether time alone will change something.
    pub fn waits(&self) -> bool {
        self.reset || self.waiting_bytes() > 0
    }

    pub fn give_up(&mut self, clip: &mut Clip) {
        self.reassembly.give_up(&mut decode(&mut self.conversation, clip));
    }

    /// Gives up the gaps that will not be filled by `now_us`, or `only_received` ones of them.
    pub fn expire(&mut self, now_us: u64, only_received: bool, clip: &mut Clip) {
        while let Some((since_us, received)) = self.reassembly.wait() {
            let patience_us = if received { DISORDER_US } else { RETRANSMISSION_US };
            if now_us.saturating_sub(since_us) < patience_us || (only_received && !received) {
                break;
            }
            self.give_up(clip);
        }
    }

    /// After a reset, what was already on its way is still counted.
    pub fn is_over(&self, now_us: u64) -> bool {
        self.reassembly.finished_directions() == 2
            || (self.reset && now_us.saturating_sub(self.latest_us) >= DISORDER_US)
    }

    pub fn is_live(&self) -> bool {
        self.has_messages() && !self.has_ended()
    }

    fn has_ended(&self) -> bool {
        self.reset || self.reassembly.finished_directions() > 0
    }

    pub fn has_messages(&self) -> bool {
        self.conversation.messages() > 0
    }

    /// Ends the conversation, or leaves it open if it `outlives` the capture.
    pub fn close(mut self, outlives: bool, clip: &mut Clip) -> Closed {
        self.reassembly.flush(self.latest_us, &mut decode(&mut self.conversation, clip));
        let closed = Closed {
            client: self.client,
            interface: self.interface,
            origin: self.reassembly.origin(Sender::Client),
            ends: Sender::BOTH.map(|sender| self.reassembly.expected(sender)),
        };
        let offset_us = clip.offset_us(self.latest_us);
        self.conversation.set_counting(clip.window.contains(offset_us));
        if (outlives && !self.has_ended()) || clip.window.ends_before(offset_us) {
            self.conversation.leave_open();
        }
        closed
    }
}

fn decode(conversation: &mut Conversation, clip: &mut Clip) -> impl Deliver {
    move |sender, delivery: Delivery<'_>, time_us| {
        conversation.set_counting(clip.window.contains(clip.offset_us(time_us)));
        match delivery {
            Delivery::Bytes { captured, uncaptured } => {
                conversation.packet(sender, captured, uncaptured, time_us);
            }
            Delivery::Gap(missing) => conversation.gap(sender, missing, time_us),
        }
        if clip.first_message_us.is_none() && conversation.messages() > 0 {
            clip.first_message_us = Some(time_us);
        }
    }
}
