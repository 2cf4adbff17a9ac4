//! The messages of a TLS connection. The first ones are held back, until it is known that they are
//! JITServer's, and not counted already on the other side of a proxy.

use jitstat_core::observation::Sender;
use jitstat_core::time::Timestamp;
use jitstat_core::wire::{EncryptedMessage, EncryptedSize, Foreign, RecordSizer};

use super::decoding::Counting;
use super::flow::DISORDER;
use super::reassembly::Delivery;
use crate::capture::legs::Turns;
use crate::capture::packet::PacketTime;
use crate::tap::TappedConnection;

const MAX_HELD_MESSAGES: usize = 4096;

#[derive(Default)]
pub struct Encrypted {
    sizer: RecordSizer,
    /// Each with a time that is good enough to place it in the capture.
    held: Vec<(EncryptedMessage, Timestamp)>,
    /// Whether its messages count, once that is settled for good.
    verdict: Option<bool>,
    is_reported_as_foreign: bool,
    /// The two directions came in no known order, so no gap between them is a round trip.
    is_unordered: bool,
}

impl Encrypted {
    /// The first record is `sender`'s. It is within a message if unread bytes came just before it.
    pub fn new(sender: Sender, is_within_message: bool) -> Self {
        let mut encrypted = Self::default();
        encrypted.sizer.gap(sender, is_within_message.into(), None);
        encrypted
    }

    #[inline]
    pub fn take(&mut self, sender: Sender, delivery: &Delivery<'_>, time: PacketTime) {
        match *delivery {
            Delivery::Bytes { captured, uncaptured } => {
                self.sizer.packet(sender, captured, uncaptured, time.exact());
            }
            Delivery::Gap(missing) => self.sizer.gap(sender, missing, time.exact()),
            Delivery::Unordered => self.is_unordered = true,
            Delivery::Close => self.sizer.close(sender),
        }
    }

    /// No more packets will come.
    pub fn end(&mut self) {
        self.sizer.end();
    }

    /// Counts or holds the messages that have ended by `now`.
    #[inline]
    pub fn pass_on(
        &mut self,
        now: Timestamp,
        turns: &mut Turns,
        connection: &mut TappedConnection,
        counting: &mut Counting,
    ) {
        for mut message in self.sizer.messages.drain(..) {
            let end = message.time.unwrap_or(now);
            let bytes = match message.size {
                EncryptedSize::Exact(bytes) | EncryptedSize::Impossible(bytes) => bytes,
                EncryptedSize::Unseen => 0,
            };
            turns.add(message.sender, bytes, end);
            message.time = message.time.filter(|_| !self.is_unordered);
            match self.verdict {
                Some(true) => counting.record(connection, end, |it| it.encrypted(message)),
                Some(false) => {}
                None => self.held.push((message, end)),
            }
        }
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn is_ignored(&self) -> bool {
        self.verdict == Some(false)
    }

    /// Whether what it holds needs a verdict by `now`.
    pub fn is_due(&self, turns: &Turns, now: Timestamp) -> bool {
        let Some(&(_, first)) = self.held.first() else { return false };
        turns.decisive_from().is_some_and(|time| now >= time)
            || self.held.len() >= MAX_HELD_MESSAGES
            || now.since(first) >= DISORDER
    }

    /// Counts or drops what it holds, and returns whether it counted. Until its `turns` are
    /// decisive, later messages are held too.
    pub fn release(
        &mut self,
        is_second_leg: bool,
        turns: &Turns,
        connection: &mut TappedConnection,
        counting: &mut Counting,
    ) -> bool {
        // Another protocol's sizes are multiples of 4 only by chance.
        let impossible =
            self.held.iter().filter(|(it, _)| matches!(it.size, EncryptedSize::Impossible(_)));
        let is_foreign = !is_second_leg && 3 * impossible.count() > self.held.len();
        if is_foreign && !std::mem::replace(&mut self.is_reported_as_foreign, true) {
            connection.give_up(Foreign::UnsizableTls);
        }
        let counts = !is_second_leg && !is_foreign;
        for (message, end) in std::mem::take(&mut self.held).into_iter().filter(|_| counts) {
            counting.record(connection, end, |it| it.encrypted(message));
        }
        self.verdict = turns.decisive_from().and(Some(counts));
        counts
    }
}
