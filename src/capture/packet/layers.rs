//! Finds the TCP segment in a packet, through its link, IP and tunnel headers.

use etherparse::{
    EtherType, IpNumber, Ipv4HeaderSlice, Ipv6ExtensionSlice, Ipv6ExtensionsSlice, Ipv6HeaderSlice,
    TcpHeaderSlice,
};
use pcap_parser::Linktype;

use super::{CapturePoint, Host, Packet, PacketTime, Segment, SocketEnd};

/// The standard one, and Linux's.
pub const VXLAN_PORTS: [u16; 2] = [4789, 8472];
pub const GENEVE_PORT: u16 = 6081;
/// What a tunnel that carries Ethernet has for an EtherType.
pub const BRIDGED_ETHERNET: EtherType = EtherType(0x6558);
/// Each of GRE's checksum, key and sequence number adds 4 bytes to its header.
pub const GRE_OPTIONS: [u8; 3] = [0x80, 0x20, 0x10];
pub const MAX_NESTED_TUNNELS: usize = 3;
pub const UDP_HEADER_BYTES: usize = 8;
pub const ETHERNET_HEADER_BYTES: usize = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skipped {
    NotTcp,
    /// Damaged, or cut inside its headers.
    Unreadable,
    UnknownLink,
}

pub enum Carried<'a> {
    /// With the captured part of its payload.
    Segment(Segment, &'a [u8]),
    Fragment(Datagram<'a>, FragmentPlace),
}

/// An IP packet's payload.
#[derive(Clone, Copy)]
pub struct Datagram<'a> {
    pub from: Host,
    pub to: Host,
    pub protocol: IpNumber,
    pub id: u32,
    pub bytes: &'a [u8],
    /// On the wire.
    pub length: usize,
    pub point: CapturePoint,
    pub time: PacketTime,
}

#[derive(Clone, Copy)]
pub struct FragmentPlace {
    pub offset: usize,
    pub is_last: bool,
}

pub fn can_read(link: Linktype) -> bool {
    ip_in_frame(link, &[]) != Err(Skipped::UnknownLink)
}

#[inline]
pub fn in_packet<'a>(packet: &Packet<'a>) -> Result<Carried<'a>, Skipped> {
    let ip = ip_in_frame(packet.link, packet.bytes)?;
    let mut point = packet.point;
    if packet.link == Linktype::LINUX_SLL2 {
        point.device = u32::from_be_bytes(field(packet.bytes, 4)?);
    }
    let uncaptured = (packet.length as usize).saturating_sub(packet.bytes.len());
    match Datagram::of(ip, uncaptured, point, packet.time)? {
        (datagram, None) if datagram.protocol == IpNumber::TCP => datagram.segment(),
        (datagram, None) => in_datagram(datagram),
        (datagram, Some(place)) => Ok(Carried::Fragment(datagram, place)),
    }
}

pub fn in_datagram(mut datagram: Datagram<'_>) -> Result<Carried<'_>, Skipped> {
    for _ in 0..=MAX_NESTED_TUNNELS {
        if datagram.protocol == IpNumber::TCP {
            return datagram.segment();
        }
        let uncaptured = datagram.length - datagram.bytes.len();
        let inner = ip_in_tunnel(datagram.protocol, datagram.bytes)?;
        datagram = match Datagram::of(inner, uncaptured, datagram.point, datagram.time)? {
            (inner, None) => inner,
            (inner, Some(place)) => return Ok(Carried::Fragment(inner, place)),
        };
    }
    Err(Skipped::Unreadable)
}

#[inline]
fn ip_in_frame(link: Linktype, frame: &[u8]) -> Result<&[u8], Skipped> {
    let typed = |header, type_at| ip_by_type(ether_type(frame, type_at)?, after(frame, header)?);
    match link {
        Linktype::ETHERNET => typed(ETHERNET_HEADER_BYTES, 12),
        Linktype::LINUX_SLL => typed(16, 14),
        Linktype::LINUX_SLL2 => typed(20, 0),
        Linktype::NULL | Linktype::LOOP => after(frame, 4),
        // The last two are what raw IP was called before it had a number that all systems share.
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 | Linktype(12 | 14) => Ok(frame),
        _ => Err(Skipped::UnknownLink),
    }
}

#[inline]
fn ip_by_type(mut kind: EtherType, mut rest: &[u8]) -> Result<&[u8], Skipped> {
    loop {
        let header = match kind {
            EtherType::IPV4 | EtherType::IPV6 => return Ok(rest),
            EtherType::VLAN_TAGGED_FRAME
            | EtherType::PROVIDER_BRIDGING
            | EtherType::VLAN_DOUBLE_TAGGED_FRAME => 4,
            BRIDGED_ETHERNET => ETHERNET_HEADER_BYTES,
            _ => return Err(Skipped::NotTcp),
        };
        (kind, rest) = (ether_type(rest, header - 2)?, after(rest, header)?);
    }
}

fn ip_in_tunnel(protocol: IpNumber, bytes: &[u8]) -> Result<&[u8], Skipped> {
    const VXLAN_HAS_ID: u8 = 0x08;
    match protocol {
        IpNumber::IPV4 | IpNumber::IPV6 => Ok(bytes),
        IpNumber::GRE => {
            let [flags, _] = field(bytes, 0)?;
            let options = GRE_OPTIONS.iter().filter(|&option| flags & option != 0).count();
            ip_by_type(ether_type(bytes, 2)?, after(bytes, 4 + 4 * options)?)
        }
        IpNumber::UDP => {
            let port = field(bytes, 2).map_or(0, u16::from_be_bytes);
            match bytes.get(UDP_HEADER_BYTES..).unwrap_or_default() {
                [flags, _, _, _, _, _, _, _, frame @ ..]
                    if VXLAN_PORTS.contains(&port) && flags & VXLAN_HAS_ID != 0 =>
                {
                    ip_by_type(BRIDGED_ETHERNET, frame)
                }
                geneve @ &[option_words @ ..0x40, _, _, _, ..] if port == GENEVE_PORT => {
                    let header = 8 + 4 * usize::from(option_words);
                    ip_by_type(ether_type(geneve, 2)?, after(geneve, header)?)
                }
                _ => Err(Skipped::NotTcp),
            }
        }
        _ => Err(Skipped::NotTcp),
    }
}

impl<'a> Datagram<'a> {
    #[inline]
    fn of(
        ip: &'a [u8],
        uncaptured: usize,
        point: CapturePoint,
        time: PacketTime,
    ) -> Result<(Self, Option<FragmentPlace>), Skipped> {
        let (mut id, mut place) = (0, None);
        let (from, to, protocol, rest, stated) = match ip.first().ok_or(Skipped::Unreadable)? >> 4 {
            4 => {
                let header = Ipv4HeaderSlice::from_slice(ip).map_err(|_| Skipped::Unreadable)?;
                id = header.identification().into();
                place = header.is_fragmenting_payload().then(|| FragmentPlace {
                    offset: 8 * usize::from(header.fragments_offset().value()),
                    is_last: !header.more_fragments(),
                });
                let (from, to) = (header.source_addr(), header.destination_addr());
                let (rest, stated) = (&ip[header.slice().len()..], usize::from(header.total_len()));
                (from.to_ipv6_mapped(), to.to_ipv6_mapped(), header.protocol(), rest, stated)
            }
            6 => {
                let header = Ipv6HeaderSlice::from_slice(ip).map_err(|_| Skipped::Unreadable)?;
                let (extensions, protocol, rest) = Ipv6ExtensionsSlice::from_slice(
                    header.next_header(),
                    &ip[header.header_len()..],
                )
                .map_err(|_| Skipped::Unreadable)?;
                for extension in extensions {
                    if let Ipv6ExtensionSlice::Fragment(fragment) = extension {
                        id = fragment.identification();
                        place = fragment.is_fragmenting_payload().then(|| FragmentPlace {
                            offset: 8 * usize::from(fragment.fragment_offset().value()),
                            is_last: !fragment.more_fragments(),
                        });
                    }
                }
                let payload = usize::from(header.payload_length());
                let stated = if payload == 0 { 0 } else { header.header_len() + payload };
                (header.source_addr(), header.destination_addr(), protocol, rest, stated)
            }
            _ => return Err(Skipped::NotTcp),
        };
        let length = match stated {
            // Segmentation offload leaves the length out.
            0 => rest.len() + uncaptured,
            _ => stated.checked_sub(ip.len() - rest.len()).ok_or(Skipped::Unreadable)?,
        };
        if place.is_some() && length > usize::from(u16::MAX) {
            return Err(Skipped::Unreadable);
        }
        let (from, to) = (from.into(), to.into());
        // What lies past the stated length is the link's padding or checksum.
        let bytes = rest.get(..length).unwrap_or(rest);
        Ok((Self { from, to, protocol, id, bytes, length, point, time }, place))
    }

    #[inline]
    fn segment(&self) -> Result<Carried<'a>, Skipped> {
        let tcp = TcpHeaderSlice::from_slice(self.bytes).map_err(|_| Skipped::Unreadable)?;
        let segment = Segment {
            from: SocketEnd { host: self.from, port: tcp.source_port() },
            to: SocketEnd { host: self.to, port: tcp.destination_port() },
            sequence: tcp.sequence_number(),
            ack: tcp.ack().then(|| tcp.acknowledgment_number()),
            syn: tcp.syn(),
            fin: tcp.fin(),
            rst: tcp.rst(),
            length: (self.length - tcp.slice().len()) as u32,
            // After the handshake every system puts this option first, behind two no-ops.
            tcp_clock: match *tcp.options() {
                [1, 1, 8, 10, a, b, c, d, ..] => Some(u32::from_be_bytes([a, b, c, d])),
                _ => None,
            },
            ip_id: self.id as u16,
            point: self.point,
            time: self.time,
        };
        Ok(Carried::Segment(segment, &self.bytes[tcp.slice().len()..]))
    }
}

#[inline]
fn field<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N], Skipped> {
    after(bytes, at)?.first_chunk().copied().ok_or(Skipped::Unreadable)
}

#[inline]
fn ether_type(bytes: &[u8], at: usize) -> Result<EtherType, Skipped> {
    field(bytes, at).map(|field| EtherType(u16::from_be_bytes(field)))
}

#[inline]
fn after(bytes: &[u8], header: usize) -> Result<&[u8], Skipped> {
    bytes.get(header..).ok_or(Skipped::Unreadable)
}
