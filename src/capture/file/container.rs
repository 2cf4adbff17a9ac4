//! Cuts a stream of pcap and pcapng files into packets, and names what is wrong with it.

use std::io::{ErrorKind, Read};

use jitstat_core::fmt::bytes;
use jitstat_core::time::Timestamp;
use memchr::{memchr_iter, memmem};
use pcap_parser::PcapHeader;

use super::records::{self, FileRecord, MAX_PACKET_BYTES, PcapngSection, is_capture, starts_file};
use crate::capture::CaptureError;
use crate::capture::packet::{Packet, can_read, link_name};
use crate::unpack;

/// Stays in the processor's cache between the kernel's copy and our reading of it.
const BUFFER_BYTES: usize = 128 << 10;
/// How much of an input that is not a capture is read, to tell what it is instead.
const SAMPLE_BYTES: usize = 1024;
/// Where the header of another file may start, after the last record that seemed sound.
const HEADER_SEARCH_BYTES: usize = 256 << 10;

/// Why [`Container::drain`] stopped.
pub enum Pause {
    NeedsInput,
    /// The next packet is of this later time.
    Until(Timestamp),
    /// What came before stands. Another file may follow.
    Damage(String),
    Ended,
}

#[derive(Default)]
enum FileFormat {
    #[default]
    Unknown,
    Pcap(PcapHeader),
    Pcapng(PcapngSection),
}

#[derive(Default)]
pub struct Container {
    /// For the packets' capture point.
    pub file: u32,
    format: FileFormat,
    buffer: Vec<u8>,
    /// Where in the buffer the latest record starts. It is kept for [`Self::recover`].
    latest: usize,
    /// Where in the buffer the unread bytes start, and where they end.
    unread: usize,
    filled: usize,
    /// Where in the input the buffer starts.
    offset: u64,
    line_ends: LineEnds,
    has_ended: bool,
    /// What is wrong with the compressed file, if that ended the input.
    archive_flaw: Option<String>,
}

impl Container {
    /// Reads once, so that a pipe's packets are counted as they come.
    pub fn fill(&mut self, input: &mut impl Read) -> Result<(), CaptureError> {
        if self.latest > 0 {
            self.buffer.copy_within(self.latest..self.filled, 0);
            self.offset += self.latest as u64;
            self.filled -= self.latest;
            self.unread -= self.latest;
            self.latest = 0;
        }
        if self.filled == self.buffer.len() {
            self.buffer.resize((2 * self.filled).max(BUFFER_BYTES), 0);
        }
        match input.read(&mut self.buffer[self.filled..]) {
            Ok(count) => {
                self.line_ends.scan(&self.buffer[..self.filled + count], self.filled);
                self.filled += count;
                self.has_ended = count == 0;
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.raw_os_error().is_some() => {
                return Err(CaptureError::Unreadable(error));
            }
            Err(error) => {
                self.has_ended = true;
                self.archive_flaw = Some(match error.kind() {
                    ErrorKind::UnexpectedEof => "is cut short".to_owned(),
                    _ => format!("is damaged ({error})"),
                });
            }
        }
        Ok(())
    }

    /// Whether the start of a record has come without its end.
    pub fn is_within_record(&self) -> bool {
        self.unread < self.filled
    }

    /// Hands over every packet that is complete and no later than `until`. With `None` it hands
    /// over nothing, and only finds the next packet's time, which is 0 if there is no such packet.
    pub fn drain(
        &mut self,
        until: Option<Timestamp>,
        mut take: impl FnMut(&Packet<'_>),
    ) -> Result<Pause, CaptureError> {
        let last_record = loop {
            let unread = &self.buffer[self.unread..self.filled];
            let mut record = match &mut self.format {
                FileFormat::Pcap(header) if !starts_file(unread) => {
                    records::pcap_record(header, unread)
                }
                FileFormat::Pcapng(section) if !records::starts_pcap(unread) => {
                    section.block(unread)
                }
                format => format.detect(unread, self.offset + self.unread as u64 == 0)?,
            };
            let FileRecord::Read { length, packet } = &mut record else { break record };
            if let Some(packet) = packet {
                if Some(packet.time.at) > until {
                    return Ok(Pause::Until(packet.time.at));
                }
                packet.point.file = self.file;
                take(packet);
            }
            self.latest = self.unread;
            self.unread += *length;
        };
        let at = self.offset + self.unread as u64;
        let flaw = match last_record {
            FileRecord::Incomplete if !self.has_ended => return Ok(Pause::NeedsInput),
            _ if until.is_none() => {
                self.refuse_if_no_capture()?;
                return Ok(Pause::Until(Timestamp(0)));
            }
            FileRecord::Incomplete => {
                self.refuse_if_no_capture()?;
                match self.archive_flaw.take() {
                    Some(flaw) => format!("{flaw} after byte {at}"),
                    None if self.unread < self.filled => format!("is cut short after byte {at}"),
                    None => return Ok(Pause::Ended),
                }
            }
            FileRecord::TooLong(length) => format!(
                "is damaged after byte {at}, or has a record of {length} bytes there, past the limit of {}",
                bytes(MAX_PACKET_BYTES as u64)
            ),
            _ => format!("is damaged after byte {at}"),
        };
        self.recover(flaw)
    }

    /// For an input that has ended before it showed what it is.
    fn refuse_if_no_capture(&self) -> Result<(), CaptureError> {
        let FileFormat::Unknown = self.format else { return Ok(()) };
        match &self.buffer[..self.filled] {
            [] if self.archive_flaw.is_none() => Err(CaptureError::Empty),
            head if head.is_empty() || is_capture(head) => Ok(()),
            head => Err(misread(head).unwrap_or(CaptureError::NotACapture)),
        }
    }

    /// A file that was cut inside a record may have had another appended to it.
    #[cold]
    fn recover(&mut self, flaw: String) -> Result<Pause, CaptureError> {
        if self.line_ends == LineEnds::AllCrLf {
            return Err(CaptureError::ThroughTerminal);
        }
        let mut places = self.latest + 1..self.filled.min(self.unread + HEADER_SEARCH_BYTES);
        let is_start =
            |&at: &usize| at != self.unread && starts_file(&self.buffer[at..self.filled]);
        if let Some(start) = places.find(is_start) {
            self.latest = start;
            self.unread = start;
            let at = self.offset + start as u64;
            return Ok(Pause::Damage(format!(
                "is cut short after byte {at}, where another begins"
            )));
        }
        self.latest = self.filled;
        self.unread = self.filled;
        self.has_ended = true;
        // Any format but an unknown one ends quietly with no bytes left.
        self.format = FileFormat::Pcap(PcapHeader::new());
        Ok(Pause::Damage(flaw))
    }
}

impl FileFormat {
    #[cold]
    fn detect(&mut self, head: &[u8], is_first: bool) -> Result<FileRecord<'static>, CaptureError> {
        if records::starts_section(head) {
            *self = Self::Pcapng(PcapngSection::default());
            return Ok(FileRecord::Read { length: 0, packet: None });
        }
        match records::pcap_header(head) {
            Some(header) if is_first && !can_read(header.network) => {
                Err(CaptureError::LinkType(link_name(header.network)))
            }
            Some(header) => {
                let length = header.size();
                *self = Self::Pcap(header);
                Ok(FileRecord::Read { length, packet: None })
            }
            None if head.len() < SAMPLE_BYTES => Ok(FileRecord::Incomplete),
            None => Err(misread(head).unwrap_or(CaptureError::NotACapture)),
        }
    }
}

/// A section's block type, after a terminal has doubled the CR before each LF.
const SECTION_THROUGH_TERMINAL: &[u8] = b"\r\n\r\r\r\n";
/// What tcpdump says on stderr before its first packet fits in this.
const BANNER_BYTES: usize = 1024;
const SAMPLED_LINES: usize = 20;

/// What an input that starts with `head` is, if it is a capture that was saved in a wrong way.
pub fn misread(head: &[u8]) -> Option<CaptureError> {
    if unpack::is_tar(head) {
        return Some(CaptureError::Archive);
    }
    let front = &head[..head.len().min(BANNER_BYTES)];
    if memmem::find(front, SECTION_THROUGH_TERMINAL).is_some() && front.contains(&0) {
        return Some(CaptureError::ThroughTerminal);
    }
    if (1..front.len()).any(|at| starts_file(&head[at..])) {
        let mut line_ends = LineEnds::default();
        line_ends.scan(head, 0);
        return Some(match line_ends {
            LineEnds::AllCrLf => CaptureError::ThroughTerminal,
            _ => CaptureError::TextInFront,
        });
    }
    let text = String::from_utf8_lossy(head);
    text.lines().take(SAMPLED_LINES).any(describes_packet).then_some(CaptureError::PrintedText)
}

fn describes_packet(line: &str) -> bool {
    let has = |words| line.contains(words);
    let by_tcpdump = has(" > ") && (has(": Flags [") || has(": tcp ") || has(": VXLAN, flags"));
    by_tcpdump || (has(" TCP ") && has(" Seq=") && has(" Win="))
}

/// Binary data has bare LFs all over, unless a terminal has put a CR before each.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum LineEnds {
    #[default]
    None,
    AllCrLf,
    Binary,
}

impl LineEnds {
    /// Looks at the bytes that are new `from` there on.
    fn scan(&mut self, bytes: &[u8], from: usize) {
        for at in memchr_iter(b'\n', &bytes[from..]) {
            if *self == Self::Binary {
                break;
            }
            *self = if bytes[..from + at].ends_with(b"\r") { Self::AllCrLf } else { Self::Binary };
        }
    }
}
