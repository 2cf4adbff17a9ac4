//! Which endpoints of a capture are JITServers.

use std::collections::VecDeque;

use foldhash::HashMap;
use jitstat_core::wire::DEFAULT_PORT;

use super::segment::{EndPair, Segment, SocketEnd};
use crate::tap::Tap;

const REMEMBERED_SERVERS: usize = 1024;
const REMEMBERED_LOOKALIKES: usize = 64;

pub struct Servers {
    /// Where a server is assumed.
    ports: Vec<u16>,
    /// Servers on other ports are recognised by a first request.
    pub discovers: bool,
    first: Tap,
    known: HashMap<SocketEnd, Tap>,
    /// Connections whose client happened to get a server's port: 38400 is in Linux's ephemeral range.
    lookalikes: VecDeque<EndPair>,
}

/// Where a server is taken for granted, given the ports that the user named.
pub fn assumed_ports(named: &[u16]) -> &[u16] {
    if named.is_empty() { &[DEFAULT_PORT] } else { named }
}

impl Servers {
    pub fn new(first: Tap, ports: &[u16]) -> Self {
        let discovers = ports.is_empty();
        let ports = assumed_ports(ports).to_vec();
        Self { ports, discovers, first, known: HashMap::default(), lookalikes: VecDeque::new() }
    }

    pub fn assumed_ports(&self) -> &[u16] {
        &self.ports
    }

    /// The client and the server, if the segment is to or from a JITServer.
    pub fn ends(&mut self, segment: &Segment) -> Option<(SocketEnd, SocketEnd)> {
        let (forth, back) = ((segment.from, segment.to), (segment.to, segment.from));
        let readings: &[_] = match (segment.syn, segment.opens()) {
            (true, true) => &[forth],
            (true, false) => &[back],
            (false, _) => &[forth, back],
        };
        if let Some(&ends) = readings.iter().find(|(_, server)| self.known.contains_key(server)) {
            return Some(ends);
        }
        let assumed = readings.iter().find(|(_, server)| self.ports.contains(&server.port));
        if assumed.is_none() && segment.opens() && self.ports.contains(&segment.from.port) {
            self.lookalikes.truncate(REMEMBERED_LOOKALIKES - 1);
            self.lookalikes.push_front(segment.pair());
        }
        assumed.copied().filter(|_| segment.syn || !self.lookalikes.contains(&segment.pair()))
    }

    /// Makes the server known if it is not.
    pub fn watch(&mut self, server: SocketEnd) -> &Tap {
        // Open connections keep their server, and any new one's first request brings it back.
        if self.known.len() >= REMEMBERED_SERVERS && !self.known.contains_key(&server) {
            self.known.clear();
        }
        self.known.entry(server).or_insert_with(|| self.first.another())
    }
}
