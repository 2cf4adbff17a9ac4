//! Recognises an encrypted connection whose messages are also captured on the other side of a
//! proxy, such as the sidecar of a service mesh.
//!
//! The two legs have no bytes or numbers in common, but the two ends take turns of the same sizes at
//! the same times on both. Either their addresses or the order of those turns must show the proxy.

use std::net::SocketAddr;

use foldhash::HashMap;
use hashlink::LruCache;
use jitstat_core::observation::Sender;
use jitstat_core::time::{Micros, Timestamp};

use super::packet::{Host, Segment, SocketEnd, ahead};
use super::tcp::{Flow, Route, Transport};

/// How many of a connection's first turns are compared.
const COMPARED_TURNS: usize = 32;
/// The other leg may have been captured from a little earlier.
const KEPT_TURNS: usize = 64;
/// Fewer can agree by chance, or differ by the greeting that a mesh sends first.
const TELLING_TURNS: usize = 16;
/// How long a proxy may take to pass a message on.
const PROXY_DELAY: Micros = Micros(50_000);
const REMEMBERED_PATHS: usize = 4096;

/// What one end sent before the other spoke.
#[derive(Clone, Copy, Debug)]
struct Turn {
    sender: Sender,
    bytes: u32,
    end: Timestamp,
}

impl Turn {
    /// A proxy cuts records as it reads, and each one whose header is not captured adds to the size.
    fn is_like(&self, other: &Self) -> bool {
        self.sender == other.sender
            && self.bytes.abs_diff(other.bytes) <= self.bytes / 64
            && self.end.0.abs_diff(other.end.0) < PROXY_DELAY.0
    }
}

/// A connection's first turns. One that is as long as its sender's last is left out, since runs of
/// equal queries are alike on all connections.
#[derive(Debug, Default)]
pub struct Turns {
    earlier: Vec<Turn>,
    current: Option<Turn>,
    /// By sender.
    last_bytes: [u32; 2],
    /// By sender: the highest sequence number.
    reached: [Option<u32>; 2],
}

impl Turns {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.earlier.len() >= KEPT_TURNS
    }

    pub fn add(&mut self, sender: Sender, bytes: u32, end: Timestamp) {
        if self.is_full() {
            return;
        }
        if let Some(turn) = self.current.as_mut().filter(|turn| turn.sender == sender) {
            *turn = Turn { sender, bytes: turn.bytes.wrapping_add(bytes), end };
        } else if let Some(ended) = self.current.replace(Turn { sender, bytes, end })
            && std::mem::replace(&mut self.last_bytes[ended.sender], ended.bytes) != ended.bytes
        {
            self.earlier.push(ended);
        }
    }

    /// For plain text. It goes by sequence numbers, so that it need not wait behind a gap.
    pub fn add_segment(&mut self, sender: Sender, segment: &Segment) {
        let answered = self.current.map_or(segment.time.at, |turn| turn.end);
        self.reached[sender].get_or_insert(segment.start());
        if let Some(ack) = segment.ack {
            self.advance(sender.peer(), ack, answered);
        }
        self.advance(sender, segment.end(), segment.time.at);
    }

    fn advance(&mut self, sender: Sender, sequence: u32, time: Timestamp) {
        let reached = self.reached[sender].get_or_insert(sequence);
        if let bytes @ 1.. = ahead(sequence, *reached) {
            *reached = sequence;
            self.add(sender, bytes as u32, time);
        }
    }

    /// When another leg will have had all the turns that are compared. `None` until this one has.
    pub fn decisive_from(&self) -> Option<Timestamp> {
        Some(self.earlier.get(COMPARED_TURNS - 1)?.end + PROXY_DELAY)
    }

    fn all(&self) -> impl Iterator<Item = &Turn> {
        self.earlier.iter().chain(&self.current)
    }

    /// Whether three in four of its first turns are in `other`, in the same order. The rest may
    /// hold a mesh's greeting, or lack packets.
    ///
    /// With `must_nest`, one leg must also have the client's turns first and the server's last.
    fn are_in(&self, other: &Self, must_nest: bool) -> bool {
        let mut matches = HashMap::<(isize, bool), usize>::default();
        for (place, ours) in (0..).zip(self.all().take(COMPARED_TURNS)) {
            for (other_place, theirs) in (0..).zip(other.all()).filter(|(_, it)| ours.is_like(it)) {
                let is_outer = (ours.end < theirs.end) == (ours.sender == Sender::Client);
                *matches.entry((other_place - place, must_nest && is_outer)).or_default() += 1;
            }
        }
        let compared = self.all().take(COMPARED_TURNS).count();
        matches.values().any(|matches| 4 * matches >= 3 * compared)
    }
}

pub struct Legs {
    /// By client and server: whether their latest telling connection was a second leg.
    verdicts: LruCache<(Host, SocketEnd), bool>,
}

impl Legs {
    pub fn new() -> Self {
        Self { verdicts: LruCache::new(REMEMBERED_PATHS) }
    }

    /// Whether the messages of the encrypted `flow` are counted on one of the `others`.
    pub fn is_second_leg<'a>(
        &mut self,
        flow: &Flow,
        others: impl Iterator<Item = &'a Flow>,
    ) -> bool {
        let Some(first) = flow.turns.all().next() else { return false };
        let mut active = others.filter(|other| first.end.since(other.latest.at) < PROXY_DELAY);
        let is_telling = flow.turns.all().count() >= TELLING_TURNS;
        let has_twin = active.any(|other| match is_at_one_proxy(flow, other) {
            Some(true) => flow.turns.are_in(&other.turns, false),
            // A proxy between two networks has an address in each.
            Some(false) => is_telling && flow.turns.are_in(&other.turns, true),
            None => false,
        });
        let path = (flow.routes[0].client.host, flow.routes[0].server);
        if is_telling {
            self.verdicts.insert(path, has_twin);
        }
        self.verdicts.get(&path).copied().unwrap_or(has_twin)
    }
}

/// Whether their addresses meet at one host. `None` if the other cannot be the first leg at all.
fn is_at_one_proxy(encrypted: &Flow, other: &Flow) -> Option<bool> {
    let is_plain = match other.counted_as() {
        Some(Transport::Plain) => true,
        // Two JVMs that start together may send the same sizes to one server.
        Some(Transport::Encrypted) if encrypted.routes[0].server != other.routes[0].server => false,
        _ => return None,
    };
    let is_local = |route: &Route| SocketAddr::from(route.client).ip().is_loopback();
    let may_meet = |a: &Route, b: &Route| {
        let is_chain = a.server.host == b.client.host || b.server.host == a.client.host;
        // A sidecar that adds or ends TLS has the address of its own JVM or server.
        let shares_an_end = a.client.host == b.client.host || a.server.host == b.server.host;
        is_chain || is_local(a) || is_local(b) || (shares_an_end && is_plain)
    };
    Some(encrypted.routes.iter().any(|a| other.routes.iter().any(|b| may_meet(a, b))))
}
