//! The records of pcap, and the blocks of pcapng.

use jitstat_core::time::Timestamp;
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{
    Block, InterfaceDescriptionBlock, Linktype, PcapHeader, parse_block_be, parse_block_le,
    parse_pcap_frame, parse_pcap_frame_be, parse_pcap_frame_modified, parse_pcap_header,
};

use crate::capture::packet::{CapturePoint, Packet, PacketTime};

/// tcpdump writes at most 256 KiB for a packet, so a much longer one is a damaged length.
pub const MAX_PACKET_BYTES: usize = 16 << 20;
/// In a pcap record.
const CAPTURED_LENGTH_AT: usize = 8;

/// What the front of a file's unread bytes turned out to be.
pub enum FileRecord<'a> {
    Incomplete,
    Malformed,
    /// It claims so many bytes, which is past [`MAX_PACKET_BYTES`].
    TooLong(usize),
    Read {
        length: usize,
        packet: Option<Packet<'a>>,
    },
}

/// Whether an unpacked input that starts with `head` is a capture, if only a damaged one.
pub fn is_capture(head: &[u8]) -> bool {
    has_pcap_magic(head) || starts_section(head)
}

/// Stricter than [`is_capture`], for a place where a record or any other bytes could be.
#[inline]
pub fn starts_file(bytes: &[u8]) -> bool {
    starts_pcap(bytes) || starts_section(bytes)
}

#[inline]
fn has_pcap_magic(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        [0xd4, 0xc3, 0xb2, 0xa1, ..]
            | [0x4d, 0x3c, 0xb2, 0xa1, ..]
            | [0x34, 0xcd, 0xb2, 0xa1, ..]
            | [0xa1, 0xb2, 0xc3, 0xd4, ..]
            | [0xa1, 0xb2, 0x3c, 0x4d, ..]
    )
}

/// The magic number, and then version 2.4.
#[inline]
pub fn starts_pcap(bytes: &[u8]) -> bool {
    has_pcap_magic(bytes) && matches!(bytes.get(4..8), Some([2, 0, 4, 0] | [0, 2, 0, 4]))
}

pub fn pcap_header(bytes: &[u8]) -> Option<PcapHeader> {
    let (_, mut header) = parse_pcap_header(bytes).ok()?;
    // The upper half says whether frames end with a checksum.
    header.network.0 &= 0xffff;
    Some(header)
}

#[inline]
pub fn pcap_record<'a>(header: &PcapHeader, unread: &'a [u8]) -> FileRecord<'a> {
    let Some(&length) = unread.get(CAPTURED_LENGTH_AT..).and_then(<[u8]>::first_chunk) else {
        return FileRecord::Incomplete;
    };
    let (length, parsed) = if header.is_bigendian() {
        (u32::from_be_bytes(length), parse_pcap_frame_be(unread))
    } else if header.is_modified_format() {
        (u32::from_le_bytes(length), parse_pcap_frame_modified(unread))
    } else {
        (u32::from_le_bytes(length), parse_pcap_frame(unread))
    };
    if length as usize > MAX_PACKET_BYTES {
        return FileRecord::TooLong(length as usize);
    }
    let Ok((rest, frame)) = parsed else { return FileRecord::Incomplete };
    // Zeros, as a crash leaves at the end of a file, would pass for empty packets.
    if frame.caplen == 0 && frame.origlen == 0 {
        return FileRecord::Malformed;
    }
    let micros =
        if header.is_nanosecond_precision() { frame.ts_usec / 1000 } else { frame.ts_usec };
    let time = Timestamp(u64::from(frame.ts_sec) * 1_000_000 + u64::from(micros));
    let packet = Packet {
        link: header.network,
        point: CapturePoint::default(),
        time: PacketTime::exactly(time),
        bytes: frame.data,
        length: frame.origlen,
    };
    FileRecord::Read { length: unread.len() - rest.len(), packet: Some(packet) }
}

/// A section's block type, length and byte-order mark.
const SIGNATURE_BYTES: usize = 12;
/// Leaves room for the fields and options around a packet.
const MAX_BLOCK_BYTES: usize = MAX_PACKET_BYTES + (64 << 10);
const MAX_INTERFACES: usize = 65_536;
const SECTION: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const BYTE_ORDER_MARK: u32 = 0x1a2b_3c4d;
const INTERFACE: u32 = 1;
const OBSOLETE_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const ENHANCED_PACKET: u32 = 6;

#[derive(Default)]
pub struct PcapngSection {
    big_endian: bool,
    interfaces: Vec<PcapngInterface>,
    /// A simple packet block has no time of its own.
    latest: Timestamp,
}

struct PcapngInterface {
    link: Linktype,
    snap_length: u32,
    ticks_per_second: u64,
    offset_seconds: i64,
}

#[inline]
pub fn starts_section(bytes: &[u8]) -> bool {
    section_is_big_endian(bytes).is_some()
}

/// `None` unless a section starts here.
#[inline]
fn section_is_big_endian(bytes: &[u8]) -> Option<bool> {
    let mark = *bytes.strip_prefix(&SECTION)?.get(4..)?.first_chunk()?;
    let big_endian = u32::from_be_bytes(mark) == BYTE_ORDER_MARK;
    (big_endian || u32::from_le_bytes(mark) == BYTE_ORDER_MARK).then_some(big_endian)
}

impl PcapngSection {
    pub fn block<'a>(&mut self, unread: &'a [u8]) -> FileRecord<'a> {
        let Some(signature) = unread.get(..SIGNATURE_BYTES) else { return FileRecord::Incomplete };
        if let Some(big_endian) = section_is_big_endian(signature) {
            self.big_endian = big_endian;
            self.interfaces.clear();
        }
        let (block_type, length) = (self.word(signature, 0), self.word(signature, 4) as usize);
        if length > MAX_BLOCK_BYTES {
            return FileRecord::TooLong(length);
        }
        let Some(block) = unread.get(..length) else { return FileRecord::Incomplete };
        if length < SIGNATURE_BYTES || self.word(block, length - 4) as usize != length {
            return FileRecord::Malformed;
        }
        if block_type == OBSOLETE_PACKET {
            return Self::record(length, self.obsolete_packet(block));
        }
        if !matches!(block_type, INTERFACE | SIMPLE_PACKET | ENHANCED_PACKET) {
            return FileRecord::Read { length, packet: None };
        }
        let parsed = if self.big_endian { parse_block_be(block) } else { parse_block_le(block) };
        let packet = match parsed {
            Ok((_, Block::InterfaceDescription(block))) => {
                return match self.add_interface(&block) {
                    Some(()) => FileRecord::Read { length, packet: None },
                    None => FileRecord::Malformed,
                };
            }
            Ok((_, Block::EnhancedPacket(block))) => {
                let ticks = u64::from(block.ts_high) << 32 | u64::from(block.ts_low);
                let bytes = &block.data[..block.packet_data().len()];
                self.packet(block.if_id, Some(ticks), bytes, block.origlen)
            }
            Ok((_, Block::SimplePacket(block))) => {
                let snap_length = self.interfaces.first().map_or(0, |it| it.snap_length);
                let captured = block.packet_data().len().min(snap_length as usize);
                self.packet(0, None, &block.data[..captured], block.origlen)
            }
            _ => None,
        };
        Self::record(length, packet)
    }

    fn record(length: usize, packet: Option<Packet<'_>>) -> FileRecord<'_> {
        match packet {
            None => FileRecord::Malformed,
            Some(it) if it.bytes.len() > MAX_PACKET_BYTES => FileRecord::TooLong(it.bytes.len()),
            packet => FileRecord::Read { length, packet },
        }
    }

    /// pcap-parser does not know it. It is an enhanced packet whose interface has 16 bits.
    fn obsolete_packet<'a>(&mut self, block: &'a [u8]) -> Option<Packet<'a>> {
        let [ids, high, low, captured, length] = [8, 12, 16, 20, 24].map(|at| self.word(block, at));
        let interface = if self.big_endian { ids >> 16 } else { ids & 0xffff };
        let bytes = block.get(28..block.len() - 4)?.get(..captured as usize)?;
        self.packet(interface, Some(u64::from(high) << 32 | u64::from(low)), bytes, length)
    }

    fn word(&self, bytes: &[u8], at: usize) -> u32 {
        let word = bytes.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or_default();
        if self.big_endian { u32::from_be_bytes(word) } else { u32::from_le_bytes(word) }
    }

    /// `None` if its clock's resolution is absurd, or there are too many.
    fn add_interface(&mut self, block: &InterfaceDescriptionBlock<'_>) -> Option<()> {
        // pcap-parser rejects binary resolutions, and reads every offset as little-endian.
        let base: u64 = if block.if_tsresol & 0x80 == 0 { 10 } else { 2 };
        let offset = block.if_tsoffset;
        let interface = PcapngInterface {
            link: block.linktype,
            snap_length: if block.snaplen == 0 { u32::MAX } else { block.snaplen },
            ticks_per_second: base.checked_pow(u32::from(block.if_tsresol & 0x7f))?,
            offset_seconds: if self.big_endian { offset.swap_bytes() } else { offset },
        };
        if self.interfaces.len() == MAX_INTERFACES {
            return None;
        }
        self.interfaces.push(interface);
        Some(())
    }

    fn packet<'a>(
        &mut self,
        interface: u32,
        ticks: Option<u64>,
        bytes: &'a [u8],
        length: u32,
    ) -> Option<Packet<'a>> {
        let described = self.interfaces.get(interface as usize)?;
        self.latest = ticks.map_or(self.latest, |ticks| described.time(ticks));
        let time = PacketTime { at: self.latest, is_exact: ticks.is_some() };
        let point = CapturePoint { interface, ..CapturePoint::default() };
        Some(Packet { link: described.link, point, time, bytes, length })
    }
}

impl PcapngInterface {
    fn time(&self, ticks: u64) -> Timestamp {
        let micros = u128::from(ticks) * 1_000_000 / u128::from(self.ticks_per_second);
        let offset_us = self.offset_seconds.saturating_mul(1_000_000);
        Timestamp(u64::try_from(micros).unwrap_or(u64::MAX).saturating_add_signed(offset_us))
    }
}
