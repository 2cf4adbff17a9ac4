//! Finds the TCP segment in a packet.

use std::net::{Ipv6Addr, SocketAddr};

use etherparse::{
    EtherType, IpNumber, Ipv4HeaderSlice, Ipv6ExtensionsSlice, Ipv6HeaderSlice, TcpHeaderSlice,
};
use pcap_parser::Linktype;

use super::container::Packet;

/// An address and a port. IPv4 addresses are mapped into IPv6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    pub port: u16,
    address: u128,
}

impl From<Endpoint> for SocketAddr {
    fn from(endpoint: Endpoint) -> Self {
        Self::new(Ipv6Addr::from_bits(endpoint.address).to_canonical(), endpoint.port)
    }
}

/// All that is kept of a segment's headers.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub from: Endpoint,
    pub to: Endpoint,
    pub sequence: u32,
    pub ack: Option<u32>,
    pub syn: bool,
    pub fin: bool,
    pub rst: bool,
    /// Of the payload on the wire, of which less may have been captured.
    pub length: u32,
    pub interface: u32,
    pub time_us: u64,
}

/// The two ends of a connection, in an order that is the same for both directions.
pub type Pair = (Endpoint, Endpoint);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skipped {
    NotTcp,
    /// Damaged, a fragment, or cut inside its headers.
    Unreadable,
    UnknownLink,
}

#[derive(Clone, Copy)]
pub enum Link {
    /// A header of so many bytes, with an EtherType at the given offset.
    Typed { header: usize, ether_type: usize },
    /// IP follows a header of so many bytes.
    Ip { header: usize },
}

impl Link {
    pub fn of(link: Linktype) -> Option<Self> {
        /// What raw IP was called before it had a number that all systems share.
        const OLD_RAW: [Linktype; 2] = [Linktype(12), Linktype(14)];
        Some(match link {
            Linktype::ETHERNET => Self::Typed { header: 14, ether_type: 12 },
            Linktype::LINUX_SLL => Self::Typed { header: 16, ether_type: 14 },
            Linktype::LINUX_SLL2 => Self::Typed { header: 20, ether_type: 0 },
            Linktype::NULL | Linktype::LOOP => Self::Ip { header: 4 },
            Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 => Self::Ip { header: 0 },
            _ if OLD_RAW.contains(&link) => Self::Ip { header: 0 },
            _ => return None,
        })
    }

    /// The IP packet in a frame.
    #[inline]
    fn strip(self, frame: &[u8]) -> Result<&[u8], Skipped> {
        let (mut header, mut type_at) = match self {
            Self::Typed { header, ether_type } => (header, ether_type),
            Self::Ip { header } => return frame.get(header..).ok_or(Skipped::Unreadable),
        };
        loop {
            let field = frame.get(type_at..).and_then(<[u8]>::first_chunk);
            match EtherType(u16::from_be_bytes(*field.ok_or(Skipped::Unreadable)?)) {
                EtherType::IPV4 | EtherType::IPV6 => {
                    return frame.get(header..).ok_or(Skipped::Unreadable);
                }
                EtherType::VLAN_TAGGED_FRAME
                | EtherType::PROVIDER_BRIDGING
                | EtherType::VLAN_DOUBLE_TAGGED_FRAME => {
                    (header, type_at) = (header + 4, header + 2)
                }
                _ => return Err(Skipped::NotTcp),
            }
        }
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

/// An IP packet that carries TCP.
struct Datagram<'a> {
    from: Ipv6Addr,
    to: Ipv6Addr,
    /// As its header states it, headers included. Segmentation offload leaves it out.
    length: Option<usize>,
    tcp: &'a [u8],
}

impl Segment {
    /// Also gives the captured part of its payload.
    #[inline]
    pub fn of<'a>(packet: &Packet<'a>) -> Result<(Self, &'a [u8]), Skipped> {
        let ip = Link::of(packet.link).ok_or(Skipped::UnknownLink)?.strip(packet.bytes)?;
        let datagram = match ip.first().ok_or(Skipped::Unreadable)? >> 4 {
            4 => Datagram::v4(ip)?,
            6 => Datagram::v6(ip)?,
            _ => return Err(Skipped::NotTcp),
        };
        let tcp = TcpHeaderSlice::from_slice(datagram.tcp).map_err(|_| Skipped::Unreadable)?;
        let rest = &datagram.tcp[tcp.slice().len()..];
        let length = match datagram.length {
            Some(stated) => stated.checked_sub(ip.len() - rest.len()).ok_or(Skipped::Unreadable)?,
            None => rest.len() + (packet.length as usize).saturating_sub(packet.bytes.len()),
        };
        let segment = Self {
            from: Endpoint { address: datagram.from.to_bits(), port: tcp.source_port() },
            to: Endpoint { address: datagram.to.to_bits(), port: tcp.destination_port() },
            sequence: tcp.sequence_number(),
            ack: tcp.ack().then(|| tcp.acknowledgment_number()),
            syn: tcp.syn(),
            fin: tcp.fin(),
            rst: tcp.rst(),
            length: length as u32,
            interface: sll2_interface(packet).unwrap_or(packet.interface),
            time_us: packet.time_us,
        };
        // What lies past the stated length is the link's padding or checksum.
        Ok((segment, rest.get(..length).unwrap_or(rest)))
    }

    pub fn pair(&self) -> Pair {
        (self.from.min(self.to), self.from.max(self.to))
    }

    /// Whether it is a client's first packet.
    pub fn opens(&self) -> bool {
        self.syn && self.ack.is_none()
    }

    /// The sequence number of its payload's first byte.
    pub fn start(&self) -> u32 {
        self.sequence.wrapping_add(self.syn.into())
    }
}

fn sll2_interface(packet: &Packet<'_>) -> Option<u32> {
    let index = packet.bytes.get(4..).filter(|_| packet.link == Linktype::LINUX_SLL2)?;
    index.first_chunk().copied().map(u32::from_be_bytes)
}

impl<'a> Datagram<'a> {
    #[inline]
    fn v4(ip: &'a [u8]) -> Result<Self, Skipped> {
        let header = Ipv4HeaderSlice::from_slice(ip).map_err(|_| Skipped::Unreadable)?;
        if header.protocol() != IpNumber::TCP {
            return Err(Skipped::NotTcp);
        }
        // A first fragment reads as a shorter segment, and the others as a gap after it.
        if header.fragments_offset().value() > 0 {
            return Err(Skipped::Unreadable);
        }
        Ok(Self {
            from: header.source_addr().to_ipv6_mapped(),
            to: header.destination_addr().to_ipv6_mapped(),
            length: Some(usize::from(header.total_len())).filter(|&length| length > 0),
            tcp: &ip[header.slice().len()..],
        })
    }

    fn v6(ip: &'a [u8]) -> Result<Self, Skipped> {
        let header = Ipv6HeaderSlice::from_slice(ip).map_err(|_| Skipped::Unreadable)?;
        let (extensions, protocol, tcp) =
            Ipv6ExtensionsSlice::from_slice(header.next_header(), &ip[header.header_len()..])
                .map_err(|_| Skipped::Unreadable)?;
        if protocol != IpNumber::TCP {
            return Err(Skipped::NotTcp);
        }
        if extensions.is_fragmenting_payload() {
            return Err(Skipped::Unreadable);
        }
        let payload = Some(usize::from(header.payload_length())).filter(|&length| length > 0);
        Ok(Self {
            from: header.source_addr(),
            to: header.destination_addr(),
            length: payload.map(|payload| header.header_len() + payload),
            tcp,
        })
    }
}
