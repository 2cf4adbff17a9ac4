//! The header and the records of a pcap stream.

use jitstat_core::time::Timestamp;
use pcap_parser::{
    PcapHeader, parse_pcap_frame, parse_pcap_frame_be, parse_pcap_frame_modified, parse_pcap_header,
};

use super::packet::{FileRecord, MAX_PACKET_BYTES, Packet, PacketTime, Vantage};

const CAPTURED_LENGTH_AT: usize = 8;

#[inline]
pub fn has_magic(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        [0xd4, 0xc3, 0xb2, 0xa1, ..]
            | [0x4d, 0x3c, 0xb2, 0xa1, ..]
            | [0x34, 0xcd, 0xb2, 0xa1, ..]
            | [0xa1, 0xb2, 0xc3, 0xd4, ..]
            | [0xa1, 0xb2, 0x3c, 0x4d, ..]
    )
}

/// Stricter than [`has_magic`], for a place where a record or any other bytes could be.
#[inline]
pub fn starts_file(bytes: &[u8]) -> bool {
    has_magic(bytes) && matches!(bytes.get(4..8), Some([2, 0, 4, 0] | [0, 2, 0, 4]))
}

pub fn header(bytes: &[u8]) -> Option<PcapHeader> {
    let (_, mut header) = parse_pcap_header(bytes).ok()?;
    // The upper half says whether frames end with a checksum.
    header.network.0 &= 0xffff;
    Some(header)
}

#[inline]
pub fn record<'a>(header: &PcapHeader, unread: &'a [u8]) -> FileRecord<'a> {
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
        vantage: Vantage::default(),
        time: PacketTime::exactly(time),
        bytes: frame.data,
        length: frame.origlen,
    };
    FileRecord::Read { length: unread.len() - rest.len(), packet: Some(packet) }
}
