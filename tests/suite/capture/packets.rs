//! TCP packets as plain data, and their encoding for each link type.

use std::net::{IpAddr, SocketAddr};

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

#[derive(Clone, Debug)]
pub struct Tcp {
    pub time_us: u64,
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub sequence: u32,
    pub ack: u32,
    pub flags: u8,
    /// The timestamp option.
    pub clock: Option<u32>,
    pub ip_id: u16,
    pub payload: Vec<u8>,
}

impl Tcp {
    pub fn is_from_server(&self) -> bool {
        self.from.port() == 38400
    }

    pub fn client_port(&self) -> u16 {
        if self.is_from_server() { self.to.port() } else { self.from.port() }
    }

    pub fn change_ends(&mut self, change: impl Fn(&mut SocketAddr)) {
        [&mut self.from, &mut self.to].into_iter().for_each(change);
    }

    /// Whether it starts a `compilationRequest` or a `clientSessionTerminate`.
    pub fn has_uid(&self) -> bool {
        !self.is_from_server() && matches!(self.payload.get(12..17), Some([8 | 10, 0, _, 0, 3]))
    }

    /// Adds to the client's sequence numbers and to the server's.
    pub fn renumber(&mut self, client: u32, server: u32) {
        let (ours, theirs) =
            if self.is_from_server() { (server, client) } else { (client, server) };
        (self.sequence, self.ack) =
            (self.sequence.wrapping_add(ours), self.ack.wrapping_add(theirs));
    }

    /// As packets of at most `size` bytes of payload.
    pub fn split(&self, size: usize) -> Vec<Self> {
        let bare = Self { payload: Vec::new(), ..self.clone() };
        let piece = |(index, payload): (usize, &[u8])| Self {
            sequence: self.sequence.wrapping_add((index * size) as u32),
            payload: payload.to_vec(),
            ..bare.clone()
        };
        let pieces: Vec<_> = self.payload.chunks(size).enumerate().map(piece).collect();
        if pieces.is_empty() { vec![bare] } else { pieces }
    }

    /// IPv6 packets get an extension header.
    pub fn ip(&self) -> Vec<u8> {
        let option = |clock: u32| [[1, 1, 8, 10], clock.to_be_bytes(), [0; 4]].concat();
        let tcp = [
            &self.from.port().to_be_bytes()[..],
            &self.to.port().to_be_bytes(),
            &self.sequence.to_be_bytes(),
            &self.ack.to_be_bytes(),
            &[0x80, self.flags, 0xff, 0xff, 0, 0, 0, 0],
            &self.clock.map_or(vec![1; 12], option),
            &self.payload,
        ]
        .concat();
        let length = |more: usize| ((tcp.len() + more) as u16).to_be_bytes();
        match (self.from.ip(), self.to.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let middle = [&self.ip_id.to_be_bytes()[..], &[0x40, 0, 64, 6, 0, 0]].concat();
                [&[0x45, 0][..], &length(20), &middle, &from.octets(), &to.octets(), &tcp].concat()
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let (ends, options) =
                    ([from.octets(), to.octets()].concat(), [6, 0, 1, 4, 0, 0, 0, 0]);
                [&[0x60, 0, 0, 0][..], &length(8), &[60, 64], &ends, &options, &tcp].concat()
            }
            _ => panic!("mixed address families"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Link {
    Ethernet,
    /// With two VLAN tags, and a checksum after the IP packet.
    Tagged,
    Sll,
    Sll2,
    BsdLoopback,
    OpenBsdLoopback,
    Raw,
}

impl Link {
    pub const ALL: [Self; 7] = [
        Self::Ethernet,
        Self::Tagged,
        Self::Sll,
        Self::Sll2,
        Self::BsdLoopback,
        Self::OpenBsdLoopback,
        Self::Raw,
    ];

    pub fn number(self) -> u16 {
        match self {
            Self::Ethernet | Self::Tagged => 1,
            Self::Sll => 113,
            Self::Sll2 => 276,
            Self::BsdLoopback => 0,
            Self::OpenBsdLoopback => 108,
            Self::Raw => 101,
        }
    }

    pub fn frame(self, packet: &Tcp) -> Vec<u8> {
        let (ether_type, family) =
            if packet.from.is_ipv4() { ([0x08, 0x00], 2) } else { ([0x86, 0xdd], 30) };
        let header = match self {
            Self::Ethernet => [&[0; 12][..], &ether_type].concat(),
            Self::Tagged => {
                [&[0; 12][..], &[0x88, 0xa8, 0, 7, 0x81, 0, 0, 9], &ether_type].concat()
            }
            Self::Sll => [&[0; 14][..], &ether_type].concat(),
            Self::Sll2 => [&ether_type[..], &[0; 18]].concat(),
            Self::BsdLoopback => vec![family, 0, 0, 0],
            Self::OpenBsdLoopback => vec![0, 0, 0, family],
            Self::Raw => Vec::new(),
        };
        let trailer = if matches!(self, Self::Tagged) { vec![0xcc; 4] } else { Vec::new() };
        [header, packet.ip(), trailer].concat()
    }
}
