//! Takes a line out of what a container runtime, a log collector or a terminal wrapped it in.
//!
//! Plain prefixes, such as timestamps, stay: what is read is recognised anywhere in a line.

use std::borrow::Cow;

use super::lines::MAX_LINE_BYTES;

#[derive(Debug, Default)]
pub struct Envelopes {
    /// The pieces so far of a line that Kubernetes logged write by write, for stdout and stderr.
    pieces: [String; 2],
}

impl Envelopes {
    /// Calls `each` with the lines that `line` holds or completes.
    pub fn open(&mut self, line: &str, each: &mut dyn FnMut(&str)) {
        let Some((stream, is_last, piece)) = container_piece(line) else {
            return unwrap(line, each);
        };
        let pieces = &mut self.pieces[stream];
        pieces.push_str(piece);
        if is_last || pieces.len() > MAX_LINE_BYTES {
            unwrap(pieces, each);
            pieces.clear();
        }
    }

    /// Whether a line has begun and not ended.
    pub fn has_pieces(&self) -> bool {
        self.pieces.iter().any(|pieces| !pieces.is_empty())
    }

    pub fn finish(self, each: &mut dyn FnMut(&str)) {
        for pieces in &self.pieces {
            unwrap(pieces, each);
        }
    }
}

/// A line of /var/log/pods: `TIME stderr F text`, with `P` for a piece that more follows.
fn container_piece(line: &str) -> Option<(usize, bool, &str)> {
    let (_time, rest) = line.split_once(' ')?;
    let (stream, rest) = rest.split_once(' ')?;
    let stream = ["stdout", "stderr"].iter().position(|name| *name == stream)?;
    let (tag, piece) = rest.split_once(' ').unwrap_or((rest, ""));
    matches!(tag, "F" | "P").then_some((stream, tag == "F", piece))
}

fn unwrap(line: &str, each: &mut dyn FnMut(&str)) {
    let mut emit = |text: &str| each(&with_plain_spaces(&with_syslog_tabs(&without_colours(text))));
    // JSON and logfmt escape tabs. Collectors name the field differently, so every string is read.
    if line.contains('\t') || !(line.contains("\":") || line.contains("=\"")) {
        return emit(line);
    }
    let mut rest = line;
    while let Some(start) = rest.find('"') {
        emit(&rest[..start]);
        rest = &rest[start..];
        let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        let Some(Ok(text)) = strings.next() else { break };
        text.lines().for_each(&mut emit);
        rest = rest.get(strings.byte_offset()..).unwrap_or_default();
    }
    emit(rest);
}

fn without_colours(text: &str) -> Cow<'_, str> {
    if !text.contains('\x1b') {
        return Cow::Borrowed(text);
    }
    let mut parts = text.split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let after_numbers = part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        match after_numbers.strip_prefix(['m', 'K']) {
            Some(rest) => plain.push_str(rest),
            None => plain.extend(["\x1b[", part]),
        }
    }
    Cow::Owned(plain)
}

/// Text copied from a web page has no-break spaces.
fn with_plain_spaces(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { Cow::Borrowed(text) } else { Cow::Owned(text.replace('\u{a0}', " ")) }
}

/// rsyslog writes a tab as `#011`, which is also how the ids 110 to 119 begin.
fn with_syslog_tabs(text: &str) -> Cow<'_, str> {
    if !text.contains("#011") || text.contains('\t') {
        return Cow::Borrowed(text);
    }
    let mut parts = text.split("#011");
    let mut restored = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let after_digit = part.strip_prefix(|c: char| c.is_ascii_digit());
        let is_id =
            after_digit.is_some_and(|rest| !rest.starts_with(|c| matches!(c, '.' | '0'..='9')));
        restored.extend([if is_id { "#011" } else { "\t" }, part]);
    }
    Cow::Owned(restored)
}
