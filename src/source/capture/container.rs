//! Cuts a pcap or pcapng stream into packets.

use std::io::{ErrorKind, Read};

use pcap_parser::{
    Linktype, PcapHeader, parse_pcap_frame, parse_pcap_frame_be, parse_pcap_frame_modified,
    parse_pcap_header,
};

use super::CaptureError;
use super::pcapng::{self, Section};
use super::segment::{Link, link_name};

/// Stays in the processor's cache between the kernel's copy and our reading of it.
const BUFFER_BYTES: usize = 128 << 10;
/// tcpdump writes at most 256 KiB for a packet, so a longer record is a damaged length.
const MAX_RECORD_BYTES: usize = 16 << 20;
const MAGIC_BYTES: usize = 4;

pub struct Packet<'a> {
    pub link: Linktype,
    pub interface: u32,
    pub time_us: u64,
    pub bytes: &'a [u8],
    /// On the wire.
    pub length: u32,
}

pub enum Flaw {
    /// Nothing further can be read, but what came before stands.
    Damage(String),
    Fatal(CaptureError),
}

/// What the front of the unread bytes turned out to be.
pub enum Record<'a> {
    Incomplete,
    Malformed,
    Read { length: usize, packet: Option<Packet<'a>> },
}

#[derive(Default)]
enum Format {
    #[default]
    Unknown,
    Pcap(PcapHeader),
    Pcapng(Section),
}

#[derive(Default)]
pub struct Container {
    format: Format,
    buffer: Vec<u8>,
    filled: usize,
    /// Of the buffer in the input.
    offset: u64,
}

/// Whether an unpacked input that starts with `head` is a capture, if only a damaged one.
pub fn is_capture(head: &[u8]) -> bool {
    let is_pcap = |magic: &[u8]| !is_malformed(&parse_pcap_header(magic));
    head.get(..MAGIC_BYTES).is_some_and(is_pcap) || pcapng::starts_section(head)
}

impl Container {
    /// Reads once, so that a pipe's packets are counted as they come. Returns whether more may.
    pub fn fill(&mut self, input: &mut impl Read) -> Result<bool, Flaw> {
        if self.filled >= MAX_RECORD_BYTES {
            return Err(self.damage("is damaged", 0));
        }
        if self.filled == self.buffer.len() {
            self.buffer.resize((2 * self.filled).max(BUFFER_BYTES), 0);
        }
        match input.read(&mut self.buffer[self.filled..]) {
            Ok(0) => self.end().map(|()| false),
            Ok(count) => {
                self.filled += count;
                Ok(true)
            }
            Err(error) => match error.kind() {
                ErrorKind::Interrupted => Ok(true),
                // These come from gzip.
                ErrorKind::UnexpectedEof => Err(self.damage("is cut short", 0)),
                ErrorKind::InvalidInput | ErrorKind::InvalidData => {
                    Err(self.damage(&format!("is damaged ({error})"), 0))
                }
                _ => Err(Flaw::Fatal(CaptureError::Unreadable(error))),
            },
        }
    }

    /// Hands over every packet that is complete.
    pub fn drain(&mut self, mut take: impl FnMut(&Packet<'_>)) -> Result<(), Flaw> {
        let mut done = 0;
        loop {
            let unread = &self.buffer[done..self.filled];
            let record = match &mut self.format {
                Format::Pcap(header) => pcap_record(header, unread),
                Format::Pcapng(section) => section.block(unread),
                Format::Unknown => self.format.detect(unread).map_err(Flaw::Fatal)?,
            };
            match record {
                Record::Incomplete => break,
                Record::Malformed => return Err(self.damage("is damaged", done)),
                Record::Read { length, packet } => {
                    packet.iter().for_each(&mut take);
                    done += length;
                }
            }
        }
        if done > 0 {
            self.buffer.copy_within(done..self.filled, 0);
            self.filled -= done;
            self.offset += done as u64;
        }
        Ok(())
    }

    fn end(&self) -> Result<(), Flaw> {
        match (&self.format, &self.buffer[..self.filled]) {
            (Format::Unknown, []) => Err(Flaw::Fatal(CaptureError::Empty)),
            (Format::Unknown, head) if !is_capture(head) => {
                Err(Flaw::Fatal(CaptureError::NotACapture))
            }
            (_, []) => Ok(()),
            _ => Err(self.damage("is cut short", 0)),
        }
    }

    fn damage(&self, what: &str, done: usize) -> Flaw {
        Flaw::Damage(format!("the capture {what} after byte {}", self.offset + done as u64))
    }
}

impl Format {
    fn detect(&mut self, head: &[u8]) -> Result<Record<'static>, CaptureError> {
        if pcapng::starts_section(head) {
            *self = Self::Pcapng(Section::default());
            return Ok(Record::Read { length: 0, packet: None });
        }
        match parse_pcap_header(head) {
            Ok((_, mut header)) => {
                // The upper half says whether frames end with a checksum.
                header.network.0 &= 0xffff;
                if Link::of(header.network).is_none() {
                    return Err(CaptureError::LinkType(link_name(header.network)));
                }
                let length = header.size();
                *self = Self::Pcap(header);
                Ok(Record::Read { length, packet: None })
            }
            Err(_) if is_capture(head) || head.len() < pcapng::SIGNATURE_BYTES => {
                Ok(Record::Incomplete)
            }
            Err(_) => Err(CaptureError::NotACapture),
        }
    }
}

#[inline]
fn pcap_record<'a>(header: &PcapHeader, unread: &'a [u8]) -> Record<'a> {
    let parsed = if header.is_bigendian() {
        parse_pcap_frame_be(unread)
    } else if header.is_modified_format() {
        parse_pcap_frame_modified(unread)
    } else {
        parse_pcap_frame(unread)
    };
    let Ok((rest, frame)) = parsed else { return Record::Incomplete };
    // Zeros, as a crash leaves at the end of a file, would pass for empty packets.
    if frame.caplen == 0 && frame.origlen == 0 {
        return Record::Malformed;
    }
    let micros =
        if header.is_nanosecond_precision() { frame.ts_usec / 1000 } else { frame.ts_usec };
    let packet = Packet {
        link: header.network,
        interface: 0,
        time_us: u64::from(frame.ts_sec) * 1_000_000 + u64::from(micros),
        bytes: frame.data,
        length: frame.origlen,
    };
    Record::Read { length: unread.len() - rest.len(), packet: Some(packet) }
}

/// As opposed to merely incomplete.
fn is_malformed<T, E>(parsed: &Result<T, pcap_parser::nom::Err<E>>) -> bool {
    parsed.as_ref().is_err_and(|error| !error.is_incomplete())
}
