//! Which endpoints of a capture are JITServers.

use std::collections::VecDeque;
use std::net::SocketAddr;

use foldhash::HashMap;
use jitstat_core::wire::{DEFAULT_PORT, HEADER_BYTES, starts_a_request};

use super::packet::{EndPair, Segment, SocketEnd};
use super::push_bounded;
use crate::tap::Tap;

const REMEMBERED_SERVERS: usize = 1024;
const REMEMBERED_LOOKALIKES: usize = 64;

pub struct Servers {
    /// Where a server is assumed.
    ports: Vec<u16>,
    /// Servers on other ports are recognised by a request.
    pub discovers: bool,
    /// Each server's tap is made from this one.
    template: Tap,
    known: HashMap<SocketEnd, Tap>,
    /// Connections whose client happened to get a server's port: 38400 is in Linux's ephemeral range.
    lookalikes: VecDeque<EndPair>,
}

/// Where a server is taken for granted, given the ports that the user named.
pub fn assumed_ports(named: &[u16]) -> &[u16] {
    if named.is_empty() { &[DEFAULT_PORT] } else { named }
}

impl Servers {
    pub fn new(template: Tap, ports: &[u16]) -> Self {
        let discovers = ports.is_empty();
        let ports = assumed_ports(ports).to_vec();
        Self { ports, discovers, template, known: HashMap::default(), lookalikes: VecDeque::new() }
    }

    /// The packets are this host's, as they pass.
    #[cfg(target_os = "linux")]
    pub fn find_processes(&mut self) {
        self.template = self.template.clone().with_processes();
    }

    pub fn assumed_ports(&self) -> &[u16] {
        &self.ports
    }

    /// The client and the server, if the segment is to or from a JITServer.
    pub fn ends(&mut self, segment: &Segment) -> Option<(SocketEnd, SocketEnd)> {
        // Each is a client and a server. Only a handshake shows which way round they are.
        let (forth, back) = ((segment.from, segment.to), (segment.to, segment.from));
        let candidates: &[_] = match segment.syn {
            true if segment.opens() => &[forth],
            true => &[back],
            false => &[forth, back],
        };
        if let Some(&ends) = candidates.iter().find(|(_, server)| self.known.contains_key(server)) {
            return Some(ends);
        }
        let assumed = candidates.iter().find(|(_, server)| self.ports.contains(&server.port));
        if assumed.is_none() && segment.opens() && self.ports.contains(&segment.from.port) {
            push_bounded(&mut self.lookalikes, segment.pair(), REMEMBERED_LOOKALIKES);
        }
        let ends = *assumed?;
        (segment.syn || !self.lookalikes.contains(&segment.pair())).then_some(ends)
    }

    /// Makes the server known if it is not.
    pub fn watch(&mut self, server: SocketEnd) -> &Tap {
        // Open connections keep their server, and any new one's first request brings it back.
        if self.known.len() >= REMEMBERED_SERVERS && !self.known.contains_key(&server) {
            self.known.clear();
        }
        self.known
            .entry(server)
            .or_insert_with(|| self.template.another().named(SocketAddr::from(server), server.port))
    }
}

const KEPT_SEGMENTS: usize = 8192;
/// More than the decoder reads of a frame that starts a packet.
const KEPT_BYTES: usize = 256;
/// How many segments back the first bytes of a split header are looked for.
const LOOK_BACK: usize = 64;

/// The latest segments of unknown servers, any of which may yet turn out to be a JITServer.
///
/// A JVM may ask for the AOT cache's map, on a connection that states no version, before its first
/// request; and a capture may start amid older connections.
#[derive(Default)]
pub struct Unclaimed {
    latest: VecDeque<(Segment, Box<[u8]>)>,
}

impl Unclaimed {
    pub fn keep(&mut self, segment: &Segment, bytes: &[u8]) {
        if self.latest.len() == KEPT_SEGMENTS {
            self.latest.pop_front();
        }
        self.latest.push_back((*segment, bytes[..bytes.len().min(KEPT_BYTES)].into()));
    }

    /// Whether a request starts in this segment, or in tiny ones just before it.
    pub fn shows_request(&self, segment: &Segment, bytes: &[u8]) -> bool {
        if starts_a_request(bytes) {
            return true;
        }
        let tiny = self.latest.iter().rev().take(LOOK_BACK).filter(|(earlier, _)| {
            (1..HEADER_BYTES as u32).contains(&earlier.length)
                && (earlier.from, earlier.to) == (segment.from, segment.to)
        });
        let (mut joined, mut start) = (Vec::new(), segment.start());
        for (earlier, its_bytes) in tiny {
            if earlier.end() == start {
                start = earlier.start();
                joined.splice(..0, its_bytes.iter().copied());
                if starts_a_request(&[&joined, &bytes[..bytes.len().min(KEPT_BYTES)]].concat()) {
                    return true;
                }
            }
        }
        false
    }

    /// Takes out the segments to and from `server`, oldest first.
    pub fn claim(&mut self, server: SocketEnd) -> VecDeque<(Segment, Box<[u8]>)> {
        let is_its = |(segment, _): &(Segment, _)| segment.to == server || segment.from == server;
        let (claimed, others) = std::mem::take(&mut self.latest).into_iter().partition(is_its);
        self.latest = others;
        claimed
    }
}
