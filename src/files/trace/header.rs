//! A trace's optional first line: `# protocol=1.89 java=8`.

use crate::catalog::Edition;
use crate::clock;
use crate::printable::quoted;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub edition: Edition,
    /// The Unix time of the first message.
    pub start_us: Option<u64>,
    /// The traffic had stated no version when the trace began. A later comment may give it.
    pub numbering_unknown: bool,
    /// The rows that the writer had to drop, from comments where they would have stood.
    pub lost_rows: u64,
}

impl Header {
    /// Takes what a line states, and returns whether it stated a numbering.
    pub(super) fn read(&mut self, line: &str) -> Result<bool, String> {
        // A spreadsheet quotes the line, pads it with empty cells, or splits it into cells.
        let is_separator = |c: char| c.is_whitespace() || ",;|\"".contains(c);
        let Some(pairs) = line.trim_start_matches(is_separator).strip_prefix('#') else {
            return Ok(false);
        };
        for (key, value) in pairs.split(is_separator).filter_map(|pair| pair.split_once('=')) {
            match key {
                "format" if value.parse().is_ok_and(|format: u32| format <= FORMAT_VERSION) => {}
                "format" => {
                    return Err(format!(
                        "the trace has format {}, and this release reads format {FORMAT_VERSION}; use a newer jitstat",
                        quoted(value)
                    ));
                }
                "numbering" => self.numbering_unknown = value == "unknown",
                "lost" => {
                    self.lost_rows = self.lost_rows.saturating_add(value.parse().unwrap_or(0))
                }
                "start" => self.start_us = Some(start_us(value)?),
                _ => self.edition.set(key, value)?,
            }
        }
        Ok(self.edition.protocol.is_some())
    }
}

/// RFC 3339 in UTC, or Unix seconds.
fn start_us(text: &str) -> Result<u64, String> {
    let as_date = humantime::parse_rfc3339_weak(text).ok().map(clock::unix_us);
    let as_seconds = || humantime::parse_duration(&format!("{text}s")).ok().map(clock::micros);
    let wrong = || format!("start={} is not a UTC time like 2026-12-25T11:13:22Z", quoted(text));
    as_date.or_else(as_seconds).ok_or_else(wrong)
}
