//! Writes pcap and pcapng files, and reads the recordings, without the code under test.

use std::net::SocketAddr;

use super::packets::{Link, Tcp};

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub link: Link,
    pub big_endian: bool,
    pub nanoseconds: bool,
    pub snap_length: usize,
}

pub const PLAIN: Style =
    Style { link: Link::Ethernet, big_endian: false, nanoseconds: false, snap_length: 262_144 };

pub fn pcap(packets: &[Tcp]) -> Vec<u8> {
    PLAIN.pcap(packets)
}

impl Style {
    pub fn pcap(self, packets: &[Tcp]) -> Vec<u8> {
        let magic = if self.nanoseconds { 0xa1b2_3c4d } else { 0xa1b2_c3d4 };
        let rest = self.words(&[0, 0, self.snap_length as u32, self.link.number().into()]);
        let mut file = [self.words(&[magic]), self.halves([2, 4]), rest].concat();
        for packet in packets {
            file.extend(self.record(packet.time_us, &self.link.frame(packet)));
        }
        file
    }

    pub fn record(self, time_us: u64, frame: &[u8]) -> Vec<u8> {
        let captured = &frame[..frame.len().min(self.snap_length)];
        let fraction = self.ticks(time_us % 1_000_000) as u32;
        let header =
            [(time_us / 1_000_000) as u32, fraction, captured.len() as u32, frame.len() as u32];
        [&self.words(&header), captured].concat()
    }

    pub fn section(self) -> Vec<u8> {
        let body = [self.words(&[0x1a2b_3c4d]), self.halves([1, 0]), vec![0xff; 8]].concat();
        // An unknown block follows, as from a newer tool.
        [self.block(0x0a0d_0d0a, &body), self.block(0x7777, b"skip me")].concat()
    }

    pub fn interface(self, link_type: u16) -> Vec<u8> {
        let resolution = vec![if self.nanoseconds { 9 } else { 6 }, 0, 0, 0];
        let options = [self.halves([9, 1]), resolution, vec![0; 4]].concat();
        self.block(1, &[self.halves([link_type, 0]), self.words(&[0]), options].concat())
    }

    pub fn packet_block(self, interface: u32, packet: &Tcp) -> Vec<u8> {
        let (frame, ticks) = (self.link.frame(packet), self.ticks(packet.time_us));
        let length = frame.len() as u32;
        let header = self.words(&[interface, (ticks >> 32) as u32, ticks as u32, length, length]);
        self.block(6, &[header, frame].concat())
    }

    pub fn pcapng(self, packets: &[Tcp]) -> Vec<u8> {
        let mut file = [self.section(), self.interface(self.link.number())].concat();
        packets.iter().for_each(|packet| file.extend(self.packet_block(0, packet)));
        file
    }

    pub fn block(self, block_type: u32, body: &[u8]) -> Vec<u8> {
        let padded = body.len().next_multiple_of(4);
        let length = self.words(&[padded as u32 + 12]);
        [&self.words(&[block_type]), &length, body, &[0; 3][..padded - body.len()], &length]
            .concat()
    }

    fn ticks(self, time_us: u64) -> u64 {
        if self.nanoseconds { time_us * 1000 + 999 } else { time_us }
    }

    pub fn words(self, words: &[u32]) -> Vec<u8> {
        let bytes = if self.big_endian { u32::to_be_bytes } else { u32::to_le_bytes };
        words.iter().copied().flat_map(bytes).collect()
    }

    pub fn halves(self, halves: [u16; 2]) -> Vec<u8> {
        halves.map(if self.big_endian { u16::to_be_bytes } else { u16::to_le_bytes }).concat()
    }
}

/// Reads a little-endian pcap of TCP over IPv4 over Ethernet.
pub fn parse(file: &[u8]) -> Vec<Tcp> {
    fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
        *bytes[at..].first_chunk().unwrap()
    }

    let (mut rest, mut packets) = (&file[24..], Vec::new());
    while !rest.is_empty() {
        let [seconds, micros, length] = [0, 4, 8].map(|at| u32::from_le_bytes(field(rest, at)));
        let ip = &rest.split_off(..16 + length as usize).unwrap()[30..];
        let tcp = &ip[20..];
        let end = |address, port| {
            SocketAddr::from((field::<4>(ip, address), u16::from_be_bytes(field(tcp, port))))
        };
        packets.push(Tcp {
            time_us: u64::from(seconds) * 1_000_000 + u64::from(micros),
            from: end(12, 0),
            to: end(16, 2),
            sequence: u32::from_be_bytes(field(tcp, 4)),
            ack: u32::from_be_bytes(field(tcp, 8)),
            flags: tcp[13],
            clock: tcp[20..]
                .starts_with(&[1, 1, 8, 10])
                .then(|| u32::from_be_bytes(field(tcp, 24))),
            ip_id: u16::from_be_bytes(field(ip, 4)),
            payload: tcp[usize::from(tcp[12] >> 4) * 4..].to_vec(),
        });
    }
    packets
}
