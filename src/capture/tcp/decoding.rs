//! Gives the bytes of a flow, once they are in order, to the decoder, or under TLS to `encrypted`.

use jitstat_core::health::Sensor;
use jitstat_core::observation::Sender;
use jitstat_core::time::{Micros, Period, Timestamp, Window};
use jitstat_core::wire::starts_a_record;

use super::encrypted::Encrypted;
use super::reassembly::{Deliver, Delivery};
use super::trouble::Refusals;
use crate::capture::legs::Turns;
use crate::capture::packet::{PacketTime, without_proxy_header};
use crate::tap::TappedConnection;

/// What decides whether and how the flows' bytes count.
#[derive(Default)]
pub struct Counting {
    pub period: Period,
    /// The time of the first message, and the period counted from it.
    pub first_message: Option<(Timestamp, Window)>,
    /// The time of the first payload that had to wait before any message was counted.
    pub first_waiting: Option<Timestamp>,
    /// Until then the kernel's filter may have passed only the packets that start a message.
    pub filtered_until: Option<Timestamp>,
    pub refusals: Refusals,
}

impl Counting {
    /// The window, and where the time lies in it.
    #[inline]
    pub fn place(&self, time: Timestamp) -> (Window, Micros) {
        let (first, window) = self.first_message.unwrap_or_else(|| self.start_at(time));
        (window, time.since(first))
    }

    #[inline]
    pub fn includes(&self, time: Timestamp) -> bool {
        self.period.is_whole() || {
            let (window, offset) = self.place(time);
            window.contains(offset)
        }
    }

    /// Lets `feed` record on a connection, if the time is within the period.
    #[inline]
    pub fn record(
        &mut self,
        connection: &mut TappedConnection,
        time: Timestamp,
        feed: impl FnOnce(&mut TappedConnection),
    ) {
        connection.set_counting(self.includes(time));
        feed(connection);
        if self.first_message.is_none() && connection.messages() > 0 {
            self.first_message = Some(self.start_at(time));
        }
    }

    fn start_at(&self, first_message: Timestamp) -> (Timestamp, Window) {
        let start = first_message.or_held_back(self.first_waiting);
        (start, self.period.window(start))
    }
}

pub struct Decoding {
    pub connection: TappedConnection,
    /// Present if it is TLS, which is not decoded.
    pub encrypted: Option<Box<Encrypted>>,
    /// Until a message or a record of TLS is found: who sent the latest bytes.
    unread: Option<Sender>,
    /// When it was last given bytes or a gap.
    latest: Timestamp,
}

impl Decoding {
    pub fn new(connection: TappedConnection, start: Timestamp) -> Self {
        Self { connection, encrypted: None, unread: None, latest: start }
    }
}

#[inline]
pub fn decode(decoding: &mut Decoding, turns: &mut Turns, counting: &mut Counting) -> impl Deliver {
    move |sender, mut delivery: Delivery<'_>, time: PacketTime| {
        let Decoding { connection, encrypted, unread, latest } = decoding;
        let was_filtered = Some(std::mem::replace(latest, time.at)) <= counting.filtered_until;
        if let Delivery::Bytes { captured, .. } = &mut delivery
            && connection.messages() == 0
            && encrypted.is_none()
        {
            *captured = without_proxy_header(captured);
            if starts_a_record(captured) && !connection.in_frame() {
                *encrypted = Some(Encrypted::new(sender, *unread == Some(sender)).into());
                *turns = Turns::default();
            }
            *unread = Some(sender).filter(|_| !captured.is_empty());
        }
        let sensed = time.exact().filter(|&time| counting.includes(time));
        sense(connection.sensor(), sender, &delivery, sensed);
        if let Some(encrypted) = encrypted {
            encrypted.take(sender, &delivery, time);
            encrypted.pass_on(time.at, turns, connection, counting);
            // A gap is a loss under TLS too.
            if !matches!(delivery, Delivery::Gap(_)) || encrypted.is_ignored() {
                return;
            }
        }
        counting.record(connection, time.at, |connection| match delivery {
            Delivery::Bytes { captured, uncaptured } => {
                connection.packet(sender, captured, uncaptured, time.exact());
            }
            Delivery::Gap(missing) if was_filtered && encrypted.is_none() => {
                connection.packet(sender, &[], missing, None);
            }
            Delivery::Gap(missing) => connection.gap(sender, missing, time.exact()),
            Delivery::Unordered => connection.lose_order(),
            Delivery::Close => connection.half_close(sender, time.exact()),
        });
    }
}

/// Where packets are missing or out of order, a wait may have ended at any time.
#[inline]
fn sense(sensor: &mut Sensor, sender: Sender, delivery: &Delivery<'_>, time: Option<Timestamp>) {
    match delivery {
        Delivery::Bytes { .. } => sensor.sent(sender, time),
        Delivery::Gap(_) => sensor.sent(sender, None),
        Delivery::Unordered => sensor.end_wait(None),
        Delivery::Close => sensor.close(time),
    }
}
