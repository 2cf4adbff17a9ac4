//! Names the usual ways in which saving a capture goes wrong.

use memchr::{memchr_iter, memmem};

use super::error::CaptureError;
use super::{pcap, pcapng};

/// A section's block type, after a terminal has doubled the CR before each LF.
const SECTION_THROUGH_TERMINAL: &[u8] = b"\r\n\r\r\r\n";
/// What tcpdump says on stderr before its first packet fits in this.
const BANNER_BYTES: usize = 1024;
const SAMPLED_LINES: usize = 20;

/// What an input that starts with `head` is, if it was meant to be a capture and is none.
pub fn misread(head: &[u8]) -> Option<CaptureError> {
    let front = &head[..head.len().min(BANNER_BYTES)];
    let starts_file = |at| pcap::starts_file(&head[at..]) || pcapng::starts_section(&head[at..]);
    if memmem::find(front, SECTION_THROUGH_TERMINAL).is_some() && front.contains(&0) {
        return Some(CaptureError::ThroughTerminal);
    }
    if (1..front.len()).any(starts_file) {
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
pub enum LineEnds {
    #[default]
    None,
    AllCrLf,
    Binary,
}

impl LineEnds {
    /// Looks at the bytes that are new `from` there on.
    pub fn scan(&mut self, bytes: &[u8], from: usize) {
        for at in memchr_iter(b'\n', &bytes[from..]) {
            if *self == Self::Binary {
                break;
            }
            *self = if bytes[..from + at].ends_with(b"\r") { Self::AllCrLf } else { Self::Binary };
        }
    }
}
