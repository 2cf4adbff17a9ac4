//! Recognises a duplicate: a connection that was captured before under other addresses or sequence
//! numbers, on the other side of NAT, a firewall or a proxy.
//!
//! Equal bytes alone prove nothing, since two JVMs may send them. A duplicate also has the same
//! sequence numbers, the same TCP timestamp, or the same request while the first still waits for its
//! answer.

use std::collections::VecDeque;
use std::net::SocketAddr;

use hashlink::LruCache;
use jitstat_core::observation::Sender;
use jitstat_core::time::{Micros, Timestamp};
use jitstat_core::wire::RequestKey;

use super::packet::{Host, Segment, SocketEnd, ahead};
use super::push_bounded;
use super::tcp::{Flow, FlowId, REACH, Route};

const REMEMBERED_OPENINGS: usize = 4096;
const REMEMBERED_REQUESTS: usize = 4096;
const REMEMBERED_PROXIES: usize = 64;
/// How much of two payloads is compared.
const HEAD_BYTES: usize = RequestKey::HEAD_BYTES;
/// How long a proxy may take to connect to its server.
const PROXY_DELAY: Micros = Micros(10_000_000);

/// What is remembered of a connection's first segment with a payload, and of each segment that
/// starts a request.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    flow: FlowId,
    client: SocketEnd,
    server: SocketEnd,
    sender: Sender,
    /// By sender: the sequence number that each had reached, as the flow's first route has it.
    positions: [u32; 2],
    /// By sender: the number of its first byte, if a handshake stated that.
    origins: [Option<u32>; 2],
    tcp_clock: Option<u32>,
    ip_id: u16,
    time: Timestamp,
    /// Of its capture point. Two files may have different clocks.
    file: u32,
    head: [u8; HEAD_BYTES],
    head_length: usize,
}

pub enum Verdict {
    /// By sender, `shift` is how far the duplicate's sequence numbers are ahead of the original's.
    Duplicate {
        original: FlowId,
        shift: [u32; 2],
    },
    /// The same request reached this server before, from another sender.
    SentTwice(SocketEnd),
    Distinct,
}

pub struct Duplicates {
    /// The first payload of each connection, the newest first.
    openings: VecDeque<Fingerprint>,
    requests: LruCache<RequestKey, Fingerprint>,
    /// Those that were seen to forward a request. They also explain connections that carry none.
    proxies: VecDeque<Proxy>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Proxy {
    listens_on: SocketEnd,
    connects_from: Host,
    connects_to: SocketEnd,
}

impl Duplicates {
    pub fn new() -> Self {
        let requests = LruCache::new(REMEMBERED_REQUESTS);
        Self { openings: VecDeque::new(), requests, proxies: VecDeque::new() }
    }

    /// Compares a fingerprint with earlier ones, and remembers it unless it is a duplicate's.
    pub fn check<'a>(
        &mut self,
        new: Fingerprint,
        is_opening: bool,
        flow: impl Fn(FlowId) -> Option<&'a Flow>,
    ) -> Verdict {
        let request = RequestKey::read(new.head());
        let mut verdict = Verdict::Distinct;
        let same_request = request.and_then(|request| self.requests.peek(&request));
        let openings = self.openings.iter().take(if is_opening { usize::MAX } else { 0 });
        for old in same_request.into_iter().chain(openings).filter(|old| old.flow != new.flow) {
            let has_same_bytes = new.has_bytes_of(old);
            let have_handshakes = new.has_handshake() && old.has_handshake();
            // Most are ruled out here, without a look at their flow.
            if !has_same_bytes
                && have_handshakes
                && new.origins[Sender::Client] != old.origins[Sender::Client]
            {
                continue;
            }
            let Some(flow) = flow(old.flow) else { continue };
            if new.has_sequence_numbers_of(old, flow) {
                return Verdict::Duplicate { original: old.flow, shift: [0; 2] };
            }
            if !has_same_bytes {
                continue;
            }
            if new.is_renumbered_from(old, flow) {
                return new.duplicate_of(old);
            }
            let proxy = Proxy {
                listens_on: old.server,
                connects_from: new.client.host,
                connects_to: new.server,
            };
            if request.is_none() || request != RequestKey::read(old.head()) {
                if have_handshakes && self.proxies.contains(&proxy) && new.could_forward(old, flow)
                {
                    return new.duplicate_of(old);
                }
            } else if !new.overlaps(old, flow) {
                continue;
            } else if new.has_other_sender_than(old) {
                verdict = Verdict::SentTwice(new.server);
            } else {
                self.proxies.retain(|known| *known != proxy);
                push_bounded(&mut self.proxies, proxy, REMEMBERED_PROXIES);
                return new.duplicate_of(old);
            }
        }
        if is_opening {
            push_bounded(&mut self.openings, new, REMEMBERED_OPENINGS);
        }
        if let Some(request) = request {
            self.requests.insert(request, new);
        }
        verdict
    }
}

impl Fingerprint {
    pub fn new(
        id: FlowId,
        flow: &Flow,
        route: usize,
        segment: &Segment,
        bytes: &[u8],
    ) -> Option<Self> {
        let route = flow.routes.get(route)?;
        let sender = route.sender(segment)?;
        let translated = route.translate(sender, segment);
        let mut positions = [translated.ack.unwrap_or(0); 2];
        positions[sender] = translated.start();
        let head_length = bytes.len().min(HEAD_BYTES);
        let mut head = [0; HEAD_BYTES];
        head[..head_length].copy_from_slice(&bytes[..head_length]);
        Some(Self {
            flow: id,
            client: route.client,
            server: route.server,
            sender,
            positions,
            origins: flow.routes.first()?.origins,
            tcp_clock: segment.tcp_clock,
            ip_id: segment.ip_id,
            time: segment.time.at,
            file: segment.point.file,
            head,
            head_length,
        })
    }

    fn head(&self) -> &[u8] {
        &self.head[..self.head_length]
    }

    fn has_handshake(&self) -> bool {
        self.origins[Sender::Client].is_some()
    }

    fn duplicate_of(&self, old: &Self) -> Verdict {
        let shift = Sender::BOTH.map(|it| self.positions[it].wrapping_sub(old.positions[it]));
        Verdict::Duplicate { original: old.flow, shift }
    }

    fn has_bytes_of(&self, old: &Self) -> bool {
        let length = self.head_length.min(old.head_length);
        self.sender == old.sender && self.head[..length] == old.head[..length]
    }

    /// NAT and tunnels leave sequence numbers alone, and each connection draws its own at random.
    fn has_sequence_numbers_of(&self, old: &Self, flow: &Flow) -> bool {
        let start = self.positions[self.sender];
        let has_same_start = self.sender == old.sender && start == old.positions[old.sender];
        if has_same_start && !self.has_bytes_of(old) {
            return false;
        }
        let has_same_port = self.client.port == old.client.port;
        if self.has_handshake() && old.has_handshake() {
            let agrees = |sender: Sender| match (self.origins[sender], old.origins[sender]) {
                (Some(new), Some(old)) => new == old,
                _ => true,
            };
            return Sender::BOTH.into_iter().all(agrees) && (has_same_start || has_same_port);
        }
        // Without both handshakes, each direction must be close to the numbers that the flow has had.
        let mut has_equal_number = false;
        for sender in Sender::BOTH {
            let (position, first) = (self.positions[sender], old.positions[sender]);
            let latest = flow.expected(sender).unwrap_or(first);
            if !(-REACH..ahead(latest, first) + REACH).contains(&ahead(position, first)) {
                return false;
            }
            has_equal_number |= position != 0 && (position == first || position == latest);
        }
        // Close sequence numbers can be chance, so also require an equal one, or the same port.
        (has_equal_number || has_same_port) && flow.reaches(self.sender, start, 1)
    }

    /// Whether it is the same packet, behind a firewall that rewrites sequence numbers.
    fn is_renumbered_from(&self, old: &Self, flow: &Flow) -> bool {
        // A connection that was forgotten and is picked up again may send the same bytes later on.
        let is_later =
            |it: Sender| (0..REACH).contains(&ahead(self.positions[it], old.positions[it]));
        if self.origins == [None; 2] && Sender::BOTH.into_iter().all(is_later) {
            return false;
        }
        // Connections between two hosts may share a TCP timestamp, but not also a port or an IP id.
        let has_same_clock = self.tcp_clock.is_some() && self.tcp_clock == old.tcp_clock;
        let has_same_id = self.ip_id != 0 && self.ip_id == old.ip_id;
        if has_same_clock && (has_same_id || self.client.port == old.client.port) {
            return true;
        }
        // Two connections cannot be open between the same ends at once.
        (self.client, self.server) == (old.client, old.server)
            && self.time.since(old.time) < PROXY_DELAY
            && !flow.has_ended()
    }

    /// Whether it came before the same request was answered, as a proxy's does. A replay comes
    /// later, and so does the request of another JVM that was restored from the same checkpoint.
    fn overlaps(&self, old: &Self, flow: &Flow) -> bool {
        let answered = |next| ahead(next, old.positions[Sender::Server]) > 0;
        let is_answered =
            self.file == old.file && flow.expected(Sender::Server).is_some_and(answered);
        self.time.since(old.time) < PROXY_DELAY && !is_answered
    }

    /// Whether it came soon after a connection that this proxy was not yet seen to forward.
    fn could_forward(&self, old: &Self, flow: &Flow) -> bool {
        let is_forwarded =
            |route: &Route| route.client.host == self.client.host && route.server == self.server;
        self.time.since(old.time) < PROXY_DELAY && !flow.routes.iter().any(is_forwarded)
    }

    /// Whether two senders gave one server the same request, as two replays of a recording do.
    fn has_other_sender_than(&self, old: &Self) -> bool {
        let is_local = |it: &Self| {
            it.client.host == it.server.host || SocketAddr::from(it.client).ip().is_loopback()
        };
        // A sidecar proxy keeps the server's address, and connects from within its host.
        let is_sidecar = is_local(self) && !is_local(old);
        let has_other_clock =
            self.tcp_clock.zip(old.tcp_clock).is_some_and(|(new, old)| new != old);
        self.server == old.server && !is_sidecar && has_other_clock
    }
}
