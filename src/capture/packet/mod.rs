//! A packet as a file or the kernel hands it over, and the TCP segment in it.

pub mod fragments;
pub mod layers;

use std::net::{Ipv6Addr, SocketAddr};

use jitstat_core::time::Timestamp;
use pcap_parser::Linktype;

pub struct Packet<'a> {
    pub link: Linktype,
    pub point: CapturePoint,
    pub time: PacketTime,
    pub bytes: &'a [u8],
    /// On the wire.
    pub length: u32,
}

/// Where a packet was captured. Two points may have different clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CapturePoint {
    /// Tells apart the files that cover the same time.
    pub file: u32,
    /// In pcapng.
    pub interface: u32,
    /// The kernel's index of the interface, under `tcpdump -i any`.
    pub device: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PacketTime {
    /// Always good enough to order packets and to end waits.
    pub at: Timestamp,
    /// Whether it may also go into the figures.
    pub is_exact: bool,
}

impl PacketTime {
    pub fn exactly(at: Timestamp) -> Self {
        Self { at, is_exact: true }
    }

    pub fn exact(self) -> Option<Timestamp> {
        self.is_exact.then_some(self.at)
    }
}

/// For an error: `105 (IEEE802_11)`.
pub fn link_name(link: Linktype) -> String {
    let name = match link.0 {
        9 => "PPP",
        10 => "FDDI",
        50 => "PPP_HDLC",
        104 => "C_HDLC",
        105 => "IEEE802_11",
        117 => "PFLOG",
        127 => "IEEE802_11_RADIOTAP",
        147..=162 => "USER",
        189 | 220 => "USB_LINUX",
        197 => "ERF",
        239 => "NFLOG",
        242 => "IPOIB",
        252 => "WIRESHARK_UPPER_PDU",
        253 => "NETLINK",
        258 => "PKTAP",
        number => return number.to_string(),
    };
    format!("{} ({name})", link.0)
}

/// IPv4 addresses are mapped into IPv6. In halves, since a `u128` would pad each endpoint to 32 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(u64, u64);

impl From<Ipv6Addr> for Host {
    #[inline]
    fn from(address: Ipv6Addr) -> Self {
        Self((address.to_bits() >> 64) as u64, address.to_bits() as u64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SocketEnd {
    pub port: u16,
    pub host: Host,
}

impl From<SocketEnd> for SocketAddr {
    fn from(SocketEnd { port, host: Host(high, low) }: SocketEnd) -> Self {
        let address = Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low));
        Self::new(address.to_canonical(), port)
    }
}

/// The two ends of a connection, in an order that is the same for both directions.
pub type EndPair = (SocketEnd, SocketEnd);

pub fn pair(one: SocketEnd, other: SocketEnd) -> EndPair {
    (one.min(other), one.max(other))
}

/// All that is kept of a segment's headers.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub from: SocketEnd,
    pub to: SocketEnd,
    pub sequence: u32,
    pub ack: Option<u32>,
    pub syn: bool,
    pub fin: bool,
    pub rst: bool,
    /// Of the payload on the wire, of which less may have been captured.
    pub length: u32,
    /// The sender's clock, from TCP's timestamp option.
    pub tcp_clock: Option<u32>,
    /// 0 where there is none.
    pub ip_id: u16,
    pub point: CapturePoint,
    pub time: PacketTime,
}

impl Segment {
    pub fn pair(&self) -> EndPair {
        pair(self.from, self.to)
    }

    /// Whether it is a client's first packet.
    pub fn opens(&self) -> bool {
        self.syn && self.ack.is_none()
    }

    /// The sequence number of its payload's first byte.
    pub fn start(&self) -> u32 {
        self.sequence.wrapping_add(self.syn.into())
    }

    /// The sequence number after its payload.
    pub fn end(&self) -> u32 {
        self.start().wrapping_add(self.length)
    }
}

/// How far one sequence number is ahead of another.
pub fn ahead(number: u32, of: u32) -> i64 {
    i64::from(number.wrapping_sub(of) as i32)
}
