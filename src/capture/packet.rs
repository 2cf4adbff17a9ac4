//! Finds the TCP segment in a packet, through its link, IP and tunnel headers, and joins IP
//! fragments on the way.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use etherparse::{
    EtherType, IpNumber, Ipv4HeaderSlice, Ipv6ExtensionSlice, Ipv6ExtensionsSlice, Ipv6HeaderSlice,
    TcpHeaderSlice,
};
use hashlink::LinkedHashMap;
use jitstat_core::time::{Micros, Timestamp};
use pcap_parser::Linktype;

#[derive(Clone, Copy)]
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

impl From<Ipv4Addr> for Host {
    #[inline]
    fn from(address: Ipv4Addr) -> Self {
        Self(0, 0xffff << 32 | u64::from(address.to_bits()))
    }
}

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

/// A connection's first bytes, without the header that a load balancer may put there in the PROXY
/// protocol, as a line of text or in binary.
pub fn without_proxy_header(bytes: &[u8]) -> &[u8] {
    let length = match bytes.strip_prefix(b"\r\n\r\n\0\r\nQUIT\n") {
        Some(&[_, _, high, low, ..]) => 16 + usize::from(u16::from_be_bytes([high, low])),
        _ if bytes.starts_with(b"PROXY ") => memchr::memchr(b'\n', bytes).map_or(0, |end| end + 1),
        _ => 0,
    };
    bytes.get(length..).unwrap_or(bytes)
}

/// How far one sequence number is ahead of another.
pub fn ahead(number: u32, of: u32) -> i64 {
    i64::from(number.wrapping_sub(of) as i32)
}

/// The standard one, and Linux's.
pub const VXLAN_PORTS: [u16; 2] = [4789, 8472];
pub const GENEVE_PORT: u16 = 6081;
/// What a tunnel that carries Ethernet has for an EtherType.
pub const BRIDGED_ETHERNET: EtherType = EtherType(0x6558);
/// Each of GRE's checksum, key and sequence number adds 4 bytes to its header.
pub const GRE_OPTIONS: [u8; 3] = [0x80, 0x20, GRE_SEQUENCE];
pub const GRE_SEQUENCE: u8 = 0x10;
/// A switch's mirror. Type I has no header; type II has 8 bytes, and a sequence number in GRE's.
pub const ERSPAN: EtherType = EtherType(0x88be);
/// It has 12 bytes, and 8 more if the last bit of those is set.
pub const ERSPAN_III: EtherType = EtherType(0x22eb);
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
    from: Host,
    to: Host,
    protocol: IpNumber,
    id: u32,
    bytes: &'a [u8],
    /// On the wire.
    length: usize,
    point: CapturePoint,
    time: PacketTime,
}

#[derive(Clone, Copy)]
pub struct FragmentPlace {
    offset: usize,
    is_last: bool,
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
            let rest = after(bytes, 4 + 4 * options)?;
            let mirror_header = match ether_type(bytes, 2)? {
                ERSPAN if flags & GRE_SEQUENCE == 0 => 0,
                ERSPAN => 8,
                ERSPAN_III => field(rest, 11).map(|[last]| if last & 1 == 0 { 12 } else { 20 })?,
                kind => return ip_by_type(kind, rest),
            };
            ip_by_type(BRIDGED_ETHERNET, after(rest, mirror_header)?)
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
    #[inline(always)]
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
                (Host::from(from), Host::from(to), header.protocol(), rest, stated)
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
                (
                    header.source_addr().into(),
                    header.destination_addr().into(),
                    protocol,
                    rest,
                    stated,
                )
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

/// A datagram's fragments are sent together. Waiting for one must end well before TCP's waiting does,
/// both in time and in packets.
const MAX_FRAGMENT_WAIT: Micros = Micros(250_000);
const MAX_FRAGMENT_WAIT_PACKETS: u64 = 256;
/// Twice the largest datagram, to allow for overlaps.
const MAX_HELD_BYTES: usize = 128 << 10;

type DatagramKey = (Host, Host, IpNumber, u32, CapturePoint);

/// The datagrams that lack a fragment, the one that has been quiet for longest first.
#[derive(Default)]
pub struct Fragments(LinkedHashMap<DatagramKey, FragmentSet>);

pub struct FragmentSet {
    /// The latest fragment to arrive, without its bytes.
    latest: Datagram<'static>,
    /// The capture's count of packets by then.
    packets: u64,
    /// By offset: the length on the wire, and what was captured.
    pieces: BTreeMap<usize, (usize, Box<[u8]>)>,
    held_bytes: usize,
    /// How far the pieces reach from the start without a hole.
    reach: usize,
    length: Option<usize>,
}

impl Fragments {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the set that this fragment completes.
    pub fn add(
        &mut self,
        fragment: Datagram<'_>,
        place: FragmentPlace,
        packets: u64,
    ) -> Option<FragmentSet> {
        let key = (fragment.from, fragment.to, fragment.protocol, fragment.id, fragment.point);
        let latest = Datagram { bytes: &[], ..fragment };
        let length = fragment.length;
        let mut set = self.0.remove(&key).unwrap_or_else(|| FragmentSet {
            latest,
            packets,
            pieces: BTreeMap::new(),
            held_bytes: 0,
            reach: 0,
            length: None,
        });
        set.latest = latest;
        set.packets = packets;
        set.held_bytes += fragment.bytes.len();
        set.pieces.insert(place.offset, (length, fragment.bytes.into()));
        for (&offset, &(length, _)) in set.pieces.range(place.offset..) {
            if offset > set.reach {
                break;
            }
            set.reach = set.reach.max(offset + length);
        }
        set.length = set.length.or(place.is_last.then_some(place.offset + length));
        if set.length.is_some_and(|length| set.reach >= length) || set.held_bytes > MAX_HELD_BYTES {
            return Some(set);
        }
        self.0.insert(key, set);
        None
    }

    /// Takes out a set that will not be completed. A filter on ports leaves only first fragments.
    pub fn pop_overdue(&mut self, now: Timestamp, packets: u64) -> Option<FragmentSet> {
        let (_, set) = self.0.front()?;
        if now.since(set.latest.time.at) <= MAX_FRAGMENT_WAIT
            && packets - set.packets <= MAX_FRAGMENT_WAIT_PACKETS
        {
            return None;
        }
        self.0.pop_front().map(|(_, set)| set)
    }
}

impl FragmentSet {
    /// As much of the datagram as there is from its start, with its bytes in `joined`.
    pub fn join<'a>(&self, joined: &'a mut Vec<u8>) -> Option<Datagram<'a>> {
        for (&offset, (_, bytes)) in &self.pieces {
            let Some(overlap) = joined.len().checked_sub(offset) else { break };
            joined.extend(bytes.get(overlap..).unwrap_or_default());
        }
        joined.truncate(self.reach);
        (self.reach > 0).then_some(Datagram { bytes: joined, length: self.reach, ..self.latest })
    }
}
