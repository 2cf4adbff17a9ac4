//! Overlays and IP fragments.

use std::net::Ipv6Addr;

use jitstat_core::snapshot::Loss;

use super::files::{PLAIN, Style};
use super::packets::Link;
use super::*;

pub const RAW: Style = Style { link: Link::Raw, ..PLAIN };

#[derive(Clone, Copy, Debug)]
pub enum Tunnel {
    Vxlan(u16),
    /// With options.
    Geneve,
    IpInIp,
    /// With a key and a sequence number.
    Gre,
    GreWithEthernet,
    /// A switch's mirror, of type 1, 2 or 3.
    Erspan(u8),
}

impl Tunnel {
    pub const ALL: [Self; 9] = [
        Self::Vxlan(4789),
        Self::Vxlan(8472),
        Self::Geneve,
        Self::IpInIp,
        Self::Gre,
        Self::GreWithEthernet,
        Self::Erspan(1),
        Self::Erspan(2),
        Self::Erspan(3),
    ];

    /// In an IPv4 packet from loopback to loopback.
    pub fn wrap(self, ip: &[u8], id: u16) -> Vec<u8> {
        let is_v4 = ip[0] >> 4 == 4;
        let ether_type = if is_v4 { [0x08, 0x00] } else { [0x86, 0xdd] };
        let ethernet = [&[2; 12][..], &ether_type, ip].concat();
        let udp = |port: u16, header: &[u8]| {
            let length = (8 + header.len() + ethernet.len()) as u16;
            [[50_000, port, length, 0].map(u16::to_be_bytes).as_flattened(), header, &ethernet]
                .concat()
        };
        let (protocol, payload) = match self {
            Self::Vxlan(port) => (17, udp(port, &[8, 0, 0, 0, 0, 0, 42, 0])),
            Self::Geneve => {
                (17, udp(6081, &[2, 0, 0x65, 0x58, 0, 0, 42, 0, 1, 2, 3, 1, 9, 9, 9, 9]))
            }
            Self::IpInIp => (if is_v4 { 4 } else { 41 }, ip.to_vec()),
            Self::Gre => (47, [&[0x30, 0][..], &ether_type, &[7; 8], ip].concat()),
            Self::GreWithEthernet => (47, [&[0, 0, 0x65, 0x58][..], &ethernet].concat()),
            Self::Erspan(1) => (47, [&[0, 0, 0x88, 0xbe][..], &ethernet].concat()),
            Self::Erspan(2) => {
                (47, [&[0x10, 0, 0x88, 0xbe][..], &[7; 4], &[0x10; 8], &ethernet].concat())
            }
            Self::Erspan(_) => {
                (47, [&[0x10, 0, 0x22, 0xeb][..], &[7; 4], &[0x20; 12], &ethernet].concat())
            }
        };
        let words =
            [0x4500, 20 + payload.len() as u16, id, 0, 0x4000 | protocol, 0, 0x7f00, 1, 0x7f00, 1];
        [words.map(u16::to_be_bytes).as_flattened(), &payload].concat()
    }
}

/// Of at most `size` bytes of payload, which is a multiple of 8.
pub fn fragments(ip: &[u8], size: usize, id: u16) -> Vec<Vec<u8>> {
    let is_v4 = ip[0] >> 4 == 4;
    // The IPv6 packets of these tests have one extension header.
    let (header, payload) = ip.split_at(if is_v4 { 20 } else { 48 });
    let fragment = |(index, piece): (usize, &[u8])| {
        let (offset, more) = ((index * size) as u16, u16::from((index + 1) * size < payload.len()));
        let (mut header, length) = (header.to_vec(), piece.len() as u16);
        if is_v4 {
            let fields = [20 + length, id, (more << 13) | (offset / 8)];
            header[2..8].copy_from_slice(fields.map(u16::to_be_bytes).as_flattened());
        } else {
            header[4..6].copy_from_slice(&(16 + length).to_be_bytes());
            header[40] = 44;
            header.extend([0x0600, offset | more, 0, id].map(u16::to_be_bytes).as_flattened());
        }
        [&header, piece].concat()
    };
    payload.chunks(size).enumerate().map(fragment).collect()
}

pub fn over_ipv6(packets: &[Tcp]) -> Vec<Tcp> {
    changed(packets, |it| it.change_ends(|end| end.set_ip(Ipv6Addr::LOCALHOST.into())))
}

/// `encode` gives the IP packets for a segment and its number.
fn read(packets: &[Tcp], mut encode: impl FnMut(&[u8], u16) -> Vec<Vec<u8>>) -> Reading {
    let mut file = RAW.pcap(&[]);
    for (id, packet) in (1..).zip(packets.iter().flat_map(|packet| packet.split(30_000))) {
        for ip in encode(&packet.ip(), id) {
            file.extend(RAW.record(packet.time_us, &ip));
        }
    }
    Reading::try_of(&file).unwrap()
}

#[test]
fn every_tunnel_gives_the_trace_of_what_it_carries() {
    for packets in [tiny(), over_ipv6(&tiny())] {
        for tunnel in Tunnel::ALL {
            read(&packets, |ip, id| vec![tunnel.wrap(ip, id)]).assert_is_tiny();
        }
    }
}

#[test]
fn a_packet_seen_inside_and_outside_nested_tunnels_counts_once() {
    let copies = |ip: &[u8], id| {
        let inner = Tunnel::Geneve.wrap(ip, id);
        vec![Tunnel::Gre.wrap(&inner, id), inner, ip.to_vec()]
    };
    read(&tiny(), copies).assert_is_tiny();
}

#[test]
fn fragments_are_joined_in_any_order_and_size() {
    let mut random = fastrand::Rng::with_seed(1);
    for packets in [tiny(), over_ipv6(&tiny())] {
        let shuffled = |ip: &[u8], id| {
            // The smallest cut the TCP header.
            let mut pieces = fragments(ip, (8 * random.usize(1..20)).max(ip.len() / 160 * 8), id);
            pieces.push(pieces[0].clone());
            random.shuffle(&mut pieces);
            pieces
        };
        let reading = read(&packets, shuffled);
        reading.assert_rows(&tiny_trace());
        assert_eq!(reading.losses(), []);
    }
}

#[test]
fn fragments_may_be_inside_and_outside_a_tunnel() {
    let twice = |ip: &[u8], id: u16| {
        let inner = fragments(ip, 4000, id).into_iter().zip(id << 3..);
        inner.flat_map(|(ip, id)| fragments(&Tunnel::Vxlan(4789).wrap(&ip, id), 1480, id)).collect()
    };
    read(&tiny(), twice).assert_is_tiny();
}

#[test]
fn first_fragments_alone_give_the_table() {
    // As `tcpdump udp port 4789` and `tcpdump tcp port 38400` capture them.
    let first = |ip: &[u8], id| fragments(ip, 1480, id)[..1].to_vec();
    let tunnelled = read(&tiny(), |ip, id| first(&Tunnel::Vxlan(4789).wrap(ip, id), id));
    assert!(messages(&tunnelled.rows) == messages(&tiny_trace()));
    assert_eq!(tunnelled.losses(), []);

    let plain = read(&tiny(), first);
    assert!(messages(&plain.rows) == messages(&tiny_trace()));
    assert!(plain.snapshot.lost(Loss::CaptureGaps) > 0);
}
