//! What TCP itself shows of a connection's trouble: attempts that are refused or ignored, resets
//! and retransmissions. Each counts once, however often its packets were captured.

use std::collections::VecDeque;
use std::net::SocketAddr;

use jitstat_core::health::{Retransmission, ServerHealth};
use jitstat_core::observation::Sender;
use jitstat_core::time::{Micros, Span, Timestamp};

use super::flow::DISORDER;
use crate::capture::packet::{Segment, SocketEnd, ahead};
use crate::capture::push_bounded;

/// No system's timers are quicker than these.
const SHORTEST_TIMEOUT: Micros = Micros(20_000);
const SHORTEST_SYN_TIMEOUT: Micros = Micros(400_000);
const REMEMBERED_REFUSALS: usize = 256;

/// The latest refusals. NAT shows each under several addresses, with the same sequence number.
#[derive(Default)]
pub struct Refusals(VecDeque<(Option<u32>, Timestamp)>);

impl Refusals {
    pub fn count(&mut self, reset: &Segment, server: &ServerHealth) {
        let time = reset.time.at;
        if !self.0.iter().any(|&(ack, then)| ack == reset.ack && time.since(then) < DISORDER) {
            push_bounded(&mut self.0, (reset.ack, time), REMEMBERED_REFUSALS);
            server.refused_connection(time);
        }
    }
}

/// Tells a packet that was sent again from one that was only captured again.
#[derive(Default)]
pub struct Repeats {
    last_syn: Option<Timestamp>,
    /// By sender.
    latest: [Option<Sent>; 2],
    /// When a packet last carried new bytes.
    progressed: Timestamp,
    new_packets: u64,
    /// The packets that were repeated since. They cost time only if the connection goes on.
    pending: Option<Retransmission>,
    /// Then only a later TCP timestamp proves a retransmission.
    has_copies: bool,
}

#[derive(Clone, Copy)]
struct Sent {
    /// The highest sequence number so far.
    reached: u32,
    tcp_clock: Option<u32>,
    ip_id: u16,
    time: Timestamp,
}

impl Repeats {
    pub fn syn(&mut self, time: Timestamp, is_answered: bool, server: &ServerHealth) {
        let Some(start) = self.last_syn.replace(time) else { return };
        if is_answered || time.since(start) < SHORTEST_SYN_TIMEOUT {
            self.has_copies = true;
        } else {
            server.ignored_attempt(Span { start, end: time });
        }
    }

    /// Takes the segments of one route that have a payload.
    #[inline]
    pub fn payload(
        &mut self,
        sender: Sender,
        segment: &Segment,
        client: SocketEnd,
        server: &ServerHealth,
    ) {
        let Segment { tcp_clock, ip_id, .. } = *segment;
        let sent = Sent { reached: segment.end(), tcp_clock, ip_id, time: segment.time.at };
        match self.latest[sender].filter(|latest| ahead(sent.reached, latest.reached) <= 0) {
            None => {
                self.latest[sender] = Some(sent);
                self.progressed = sent.time;
                self.new_packets += 1;
                if let Some(retransmission) = self.pending.take() {
                    server.recovered(SocketAddr::from(client).ip().to_string(), retransmission);
                }
            }
            Some(latest) if self.is_sent_after(&sent, &latest) => {
                self.latest[sender] = Some(Sent { reached: latest.reached, ..sent });
                let pending = self.pending.get_or_insert_with(|| Retransmission {
                    span: Span { start: self.progressed, end: self.progressed },
                    packets: 0,
                    new_packets: std::mem::take(&mut self.new_packets),
                });
                pending.span.end = pending.span.end.max(sent.time);
                pending.packets += 1;
                server.retransmitted_packet();
            }
            Some(_) => self.has_copies = true,
        }
    }

    /// A copy has the TCP timestamp and the IP id of its original, and follows it at once.
    fn is_sent_after(&self, repeat: &Sent, latest: &Sent) -> bool {
        let ticks = repeat.tcp_clock.zip(latest.tcp_clock).map_or(0, |(a, b)| ahead(a, b));
        let ids = repeat.ip_id.wrapping_sub(latest.ip_id).cast_signed();
        let is_late = repeat.time.since(latest.time) >= SHORTEST_TIMEOUT;
        ticks > 0 || (!self.has_copies && ticks == 0 && (ids > 0 || (ids == 0 && is_late)))
    }
}
