//! Recognises a connection that was seen before under other addresses or sequence numbers.
//!
//! Equal bytes alone prove nothing, since two JVMs may send them. It takes the same sequence numbers,
//! the same marks of the sender's TCP, or the same request, which a JVM sends only once.

use std::collections::VecDeque;
use std::net::SocketAddr;

use hashlink::LruCache;
use jitstat_core::observation::Sender;
use jitstat_core::time::{Micros, Timestamp};

use super::packet::{Host, Segment, SocketEnd, ahead};
use super::tcp::{Flow, FlowId, REACH, Route};

const REMEMBERED_OPENINGS: usize = 4096;
const REMEMBERED_REQUESTS: usize = 4096;
const REMEMBERED_PROXIES: usize = 64;
/// Reaches a request's sequence number.
const HEAD_BYTES: usize = 44;
/// How long a proxy may take to connect to its server.
const PROXY_DELAY: Micros = Micros(10_000_000);

/// A request's length, client UID and sequence number, in its sender's byte order.
type RequestKey = [u8; 16];

/// `None` unless `bytes` start a `compilationRequest` that has a sequence number.
#[inline]
pub fn request_key(bytes: &[u8]) -> Option<RequestKey> {
    const UINT32: u8 = 2;
    const UINT64: u8 = 3;
    let head: &[u8; HEAD_BYTES] = bytes.first_chunk()?;
    let is_request =
        matches!(head[12..16], [5 | 6 | 8, 0, 16..=64, 0] | [0, 5 | 6 | 8, 0, 16..=64]);
    (is_request && [head[16], head[32]] == [UINT64, UINT32] && head[40..] != [0; 4]).then(|| {
        let mut key = RequestKey::default();
        key[..4].copy_from_slice(&head[..4]);
        key[4..12].copy_from_slice(&head[24..32]);
        key[12..].copy_from_slice(&head[40..]);
        key
    })
}

/// A connection's first segment with a payload, or one that starts a request.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub flow: FlowId,
    pub client: SocketEnd,
    pub server: SocketEnd,
    sender: Sender,
    /// By sender: how far each had got, in the numbers of the flow's first route.
    positions: [u32; 2],
    /// By sender, as the handshake stated them.
    origins: [Option<u32>; 2],
    tcp_clock: Option<u32>,
    ip_id: u16,
    time: Timestamp,
    head: [u8; HEAD_BYTES],
    head_length: usize,
}

pub enum Likeness {
    /// It is this flow again, with sequence numbers that are so far ahead, by sender.
    CopyOf(FlowId, [u32; 2]),
    /// Its request reached the same server before, over another connection.
    SentTwice,
    Distinct,
}

pub struct Copies {
    /// The newest first.
    openings: VecDeque<Sighting>,
    requests: LruCache<RequestKey, Sighting>,
    /// Those that requests have shown. They also explain connections that carry no request.
    proxies: VecDeque<ProxyLegs>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct ProxyLegs {
    /// Where the proxy listens, from where it connects, and to what.
    front: SocketEnd,
    outgoing: Host,
    back: SocketEnd,
}

impl Default for Copies {
    fn default() -> Self {
        let requests = LruCache::new(REMEMBERED_REQUESTS);
        Self { openings: VecDeque::new(), requests, proxies: VecDeque::new() }
    }
}

impl Copies {
    /// Compares a sighting with earlier ones, and remembers it unless it is a copy.
    pub fn judge<'a>(
        &mut self,
        new: Sighting,
        is_opening: bool,
        flow: impl Fn(FlowId) -> Option<&'a Flow>,
    ) -> Likeness {
        let key = request_key(new.head());
        let mut likeness = Likeness::Distinct;
        let same_request = key.and_then(|key| self.requests.peek(&key));
        let openings = self.openings.iter().take(if is_opening { usize::MAX } else { 0 });
        for old in same_request.into_iter().chain(openings).filter(|old| old.flow != new.flow) {
            let has_same_bytes = new.has_bytes_of(old);
            // Whole handshakes can be compared without a look at the flow.
            let whole = old.origins[0].zip(new.origins[0]);
            if !has_same_bytes && whole.is_some_and(|(old, new)| old != new) {
                continue;
            }
            let Some(flow) = flow(old.flow) else { continue };
            if new.has_numbers_of(old, flow) {
                return Likeness::CopyOf(old.flow, [0; 2]);
            }
            let is_same_request = key.is_some() && key == request_key(old.head());
            let proxy =
                ProxyLegs { front: old.server, outgoing: new.client.host, back: new.server };
            let is_copy = if !has_same_bytes {
                false
            } else if new.has_marks_of(old, flow) {
                true
            } else if is_same_request && new.is_sent_apart_from(old) {
                likeness = Likeness::SentTwice;
                false
            } else if is_same_request {
                self.proxies.retain(|known| *known != proxy);
                push_bounded(&mut self.proxies, proxy, REMEMBERED_PROXIES);
                true
            } else {
                whole.is_some() && self.proxies.contains(&proxy) && new.could_forward(old, flow)
            };
            if is_copy {
                let shift = [0, 1].map(|it| new.positions[it].wrapping_sub(old.positions[it]));
                return Likeness::CopyOf(old.flow, shift);
            }
        }
        if is_opening {
            push_bounded(&mut self.openings, new, REMEMBERED_OPENINGS);
        }
        if let Some(key) = key {
            self.requests.insert(key, new);
        }
        likeness
    }
}

fn push_bounded<T>(latest: &mut VecDeque<T>, item: T, limit: usize) {
    latest.truncate(limit - 1);
    latest.push_front(item);
}

impl Sighting {
    pub fn new(
        id: FlowId,
        flow: &Flow,
        route: usize,
        segment: &Segment,
        bytes: &[u8],
    ) -> Option<Self> {
        let (first, route) = (flow.routes.first()?, flow.routes.get(route)?);
        let sender = route.sender(segment)?;
        let translated = route.translate(sender, segment);
        let mut positions = [translated.ack.unwrap_or(0); 2];
        positions[sender as usize] = translated.start();
        let (mut head, head_length) = ([0; HEAD_BYTES], bytes.len().min(HEAD_BYTES));
        head[..head_length].copy_from_slice(&bytes[..head_length]);
        Some(Self {
            flow: id,
            client: route.client,
            server: route.server,
            sender,
            positions,
            origins: first.origins,
            tcp_clock: segment.tcp_clock,
            ip_id: segment.ip_id,
            time: segment.time.at,
            head,
            head_length,
        })
    }

    fn head(&self) -> &[u8] {
        &self.head[..self.head_length]
    }

    fn has_bytes_of(&self, old: &Self) -> bool {
        let length = self.head_length.min(old.head_length);
        self.sender == old.sender && self.head[..length] == old.head[..length]
    }

    /// NAT and tunnels leave sequence numbers alone, and each connection draws its own at random.
    fn has_numbers_of(&self, old: &Self, flow: &Flow) -> bool {
        let place = |it: &Self| (it.sender, it.positions[it.sender as usize]);
        if place(self) == place(old) && !self.has_bytes_of(old) {
            return false;
        }
        if self.origins[0].is_some() && old.origins[0].is_some() {
            let mut origins = self.origins.iter().zip(old.origins);
            return origins.all(|(new, old)| new.zip(old).is_none_or(|(new, old)| new == old))
                && (place(self) == place(old) || self.client.port == old.client.port);
        }
        let [client, server] = Sender::BOTH.map(|sender| {
            let (position, first) =
                (self.positions[sender as usize], old.positions[sender as usize]);
            let latest = flow.expected(sender).unwrap_or(first);
            let is_near = (-REACH..ahead(latest, first) + REACH).contains(&ahead(position, first));
            is_near.then_some(position != 0 && (position == first || position == latest))
        });
        // Among thousands of connections some are near by chance, so it takes one thing more.
        let is_exact = client.zip(server).map(|(client, server)| client || server);
        is_exact.is_some_and(|is_exact| is_exact || self.client.port == old.client.port)
            && flow.reaches(self.sender, place(self).1, 1)
    }

    /// Whether it is the same packet, but for its sequence numbers.
    fn has_marks_of(&self, old: &Self, flow: &Flow) -> bool {
        // Connections between two hosts may share a TCP clock, but not also a port or an IP id.
        let shares_more =
            self.client.port == old.client.port || (self.ip_id == old.ip_id && self.ip_id != 0);
        let shares_ends = (self.client, self.server) == (old.client, old.server);
        let is_soon = self.time.since(old.time) < PROXY_DELAY;
        // One that is picked up again after it was forgotten may well repeat itself.
        let is_further_on = self.origins == [None; 2]
            && (0..2).all(|it| (0..REACH).contains(&ahead(self.positions[it], old.positions[it])));
        !is_further_on
            && ((self.tcp_clock.is_some() && self.tcp_clock == old.tcp_clock && shares_more)
                || (shares_ends && is_soon && !flow.has_ended()))
    }

    /// Whether it came soon after a connection that has no second leg yet.
    fn could_forward(&self, old: &Self, flow: &Flow) -> bool {
        let is_leg =
            |route: &Route| (route.client.host, route.server) == (self.client.host, self.server);
        self.time.since(old.time) < PROXY_DELAY && !flow.routes.iter().any(is_leg)
    }

    /// Whether two senders gave one server the same request, as two replays of a recording do.
    fn is_sent_apart_from(&self, old: &Self) -> bool {
        let is_local = |it: &Self| {
            it.client.host == it.server.host || SocketAddr::from(it.client).ip().is_loopback()
        };
        // A sidecar proxy keeps the server's address, and connects from within its host.
        self.server == old.server
            && (is_local(old) || !is_local(self))
            && self.tcp_clock.zip(old.tcp_clock).is_some_and(|(new, old)| new != old)
    }
}
