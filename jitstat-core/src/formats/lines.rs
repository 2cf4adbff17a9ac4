//! Lines of text, however the file was saved.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

pub(super) const MAX_LINE_BYTES: usize = 1 << 20;

/// Turns UTF-16 with a byte order mark into UTF-8, and drops any such mark.
pub(super) fn decoded(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

pub fn leading_nuls(bytes: &[u8]) -> usize {
    bytes.iter().position(|&byte| byte != 0).unwrap_or(bytes.len())
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum TextLine<'a> {
    /// Without its ending. Bytes that are not UTF-8 have become U+FFFD.
    Text(&'a str),
    /// Longer than [`MAX_LINE_BYTES`]. The next call skips the rest of it.
    TooLong,
}

/// Splits at LF, CRLF or CR. NULs before a line, as logrotate's `copytruncate` leaves, are skipped.
pub(super) struct Lines<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    bytes: Vec<u8>,
    /// `bytes`, where they are not UTF-8.
    repaired: String,
    number: u64,
    after_cr: bool,
    /// Inside a line that was too long.
    skipping: bool,
    has_ending: bool,
}

impl<'a> Lines<'a> {
    pub fn new(input: impl Read + 'a) -> Self {
        Self {
            input: BufReader::with_capacity(64 * 1024, Box::new(decoded(input))),
            bytes: Vec::new(),
            repaired: String::new(),
            number: 0,
            after_cr: false,
            skipping: false,
            has_ending: true,
        }
    }

    /// Of the line last returned, from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Whether the last line so far had its ending.
    pub fn has_ending(&self) -> bool {
        self.has_ending
    }

    pub fn next_line(&mut self) -> io::Result<Option<TextLine<'_>>> {
        self.bytes.clear();
        loop {
            let available = match self.input.fill_buf() {
                Ok([]) if self.bytes.is_empty() => return Ok(None),
                Ok([]) => {
                    self.has_ending = false;
                    break;
                }
                Ok(available @ [0, ..]) if self.bytes.is_empty() => {
                    let length = leading_nuls(available);
                    self.input.consume(length);
                    continue;
                }
                Ok(available) => available,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            if std::mem::take(&mut self.after_cr) && available[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', available);
            let length = end.unwrap_or(available.len());
            self.after_cr = available.get(length) == Some(&b'\r');
            if !self.skipping {
                self.bytes.extend_from_slice(&available[..length]);
            }
            self.input.consume(length + usize::from(end.is_some()));
            if self.bytes.len() > MAX_LINE_BYTES {
                self.number += 1;
                self.skipping = end.is_none();
                return Ok(Some(TextLine::TooLong));
            }
            if end.is_some() && !std::mem::take(&mut self.skipping) {
                break;
            }
        }
        self.number += 1;
        Ok(Some(TextLine::Text(str::from_utf8(&self.bytes).unwrap_or_else(|_| {
            self.repaired = String::from_utf8_lossy(&self.bytes).into_owned();
            &self.repaired
        }))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(bytes: &[u8]) -> Vec<String> {
        let (mut lines, mut all) = (Lines::new(bytes), Vec::new());
        while let Some(line) = lines.next_line().unwrap() {
            all.push(match line {
                TextLine::Text(text) => text.to_owned(),
                TextLine::TooLong => "too long".to_owned(),
            });
        }
        all
    }

    #[test]
    fn endings_and_encodings_make_no_difference() {
        let utf16: Vec<u8> =
            "\u{feff}é\r\n\r\nb\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            "é\n\nb".as_bytes(),
            "\u{feff}é\r\n\r\nb\r\n".as_bytes(),
            "é\r\rb\r".as_bytes(),
            b"\0\0\xc3\xa9\n\n\0b\n\0\0",
            &utf16,
        ] {
            assert_eq!(lines(bytes), ["é", "", "b"]);
        }
    }

    #[test]
    fn the_limit_is_exact_and_reading_goes_on_after_it() {
        let at_limit = "x".repeat(MAX_LINE_BYTES);
        let text = format!("{at_limit}\n{at_limit}x\r\n{}\nlast", at_limit.repeat(3));
        assert_eq!(lines(text.as_bytes()), [&at_limit, "too long", "too long", "last"]);
    }
}
