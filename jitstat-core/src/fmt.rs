//! Numbers and users' text, for display.

use std::borrow::{Borrow, Cow};

use textwrap::WordSplitter;

use crate::time::Timestamp;

/// Stands for a value that was not measured.
pub(crate) const UNKNOWN: &str = "-";

pub fn or_unknown<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), show)
}

/// `1,234,567`
pub fn count(value: u64) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `1 client`, `2 clients`
pub fn counted(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { "s" })
}

/// `a, b and 5 more`
pub(crate) fn listed(items: &[impl Borrow<str>], at_most: usize) -> String {
    match items.split_at_checked(at_most) {
        Some((named, rest)) if !rest.is_empty() => {
            format!("{} and {} more", named.join(", "), count(rest.len() as u64))
        }
        _ => items.join(", "),
    }
}

/// `68 B`, `11.7 KiB`
pub fn bytes(value: u64) -> String {
    if value < 1024 {
        return format!("{value} B");
    }
    let mut scaled = value as f64 / 1024.0;
    for unit in ["KiB", "MiB", "GiB", "TiB", "PiB"] {
        if scaled < 1023.5 {
            return format!("{} {unit}", three_digits(scaled));
        }
        scaled /= 1024.0;
    }
    format!("{} EiB", three_digits(scaled))
}

/// For a narrow column: `68`, `11.7K`
pub(crate) fn short_bytes(value: u64) -> String {
    bytes(value).trim_end_matches(['B', 'i', ' ']).replace(' ', "")
}

/// `41 µs`, `1.12 ms`, `22.3 s`, `2 h 05 min`
pub fn duration(micros: u64) -> String {
    let seconds = micros / 1_000_000;
    match micros {
        ..1_000 => format!("{micros} µs"),
        1_000..999_500 => format!("{} ms", three_digits(micros as f64 / 1e3)),
        _ if seconds < 120 => format!("{} s", three_digits(micros as f64 / 1e6)),
        _ if seconds < 7200 => format!("{} min {:02} s", seconds / 60, seconds % 60),
        _ if seconds < 172_800 => format!("{} h {:02} min", seconds / 3600, seconds / 60 % 60),
        _ => format!("{} d {:02} h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// A UTC time where that is known, else an offset into the run.
pub fn moment(time: Timestamp) -> String {
    match time.date() {
        Some(date) => humantime::format_rfc3339_millis(date).to_string(),
        None => format!("+{}.{:03} s", time.0 / 1_000_000, time.0 / 1000 % 1000),
    }
}

/// A moment without the fraction of its second, if it has a date.
pub(crate) fn second(time: Timestamp) -> String {
    match time.date() {
        Some(date) => humantime::format_rfc3339_seconds(date).to_string(),
        None => moment(time),
    }
}

/// `part` as a share of `whole`: `28.4%`, `<0.1%`, and never over `100.0%`
pub(crate) fn share(part: u64, whole: u64) -> String {
    match 100.0 * part.min(whole) as f64 / whole as f64 {
        _ if whole == 0 => UNKNOWN.to_owned(),
        percent if part > 0 && percent < 0.05 => "<0.1%".to_owned(),
        percent => format!("{percent:.1}%"),
    }
}

/// A rate such as messages per compilation: `52.0`, `0.35`, `<0.01`
pub(crate) fn rate(value: f64) -> String {
    if value > 0.0 && value < 0.005 { "<0.01".to_owned() } else { three_digits(value) }
}

fn three_digits(value: f64) -> String {
    let decimals = match value.abs() {
        ..9.995 => 2,
        9.995..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

/// Escapes the characters that a terminal obeys instead of showing.
pub fn printable(text: &str) -> Cow<'_, str> {
    escaped(text, is_control, |character| character.escape_default().to_string())
}

/// The same for JSON, whose meaning it keeps. JSON itself escapes only the first 32 codes.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    escaped(json, |character| character > '~' && is_control(character), json_escape)
}

/// JSON of the same meaning, in ASCII alone.
pub(crate) fn ascii_json(json: &str) -> Cow<'_, str> {
    escaped(json, |character| character > '~', json_escape)
}

fn json_escape(character: char) -> String {
    character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
}

fn escaped(text: &str, needs_it: fn(char) -> bool, escape: fn(char) -> String) -> Cow<'_, str> {
    // Nearly every name is plain ASCII. Without an early exit, many bytes are tested at once.
    let is_plain = text.bytes().fold(true, |so_far, byte| so_far & matches!(byte, b' '..=b'~'));
    if is_plain || !text.contains(needs_it) {
        return Cow::Borrowed(text);
    }
    text.chars().map(|c| if needs_it(c) { escape(c) } else { c.to_string() }).collect()
}

/// The printable lines of a sentence. All but the first are indented by two more spaces.
pub fn wrapped(sentence: &str, indent: &str, width: usize) -> Vec<String> {
    let further = format!("{indent}  ");
    let options = textwrap::Options::new(width)
        .initial_indent(indent)
        .subsequent_indent(&further)
        // Flags and names have hyphens, and are of no use in pieces.
        .word_splitter(WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::wrap(&printable(sentence), options).into_iter().map(Cow::into_owned).collect()
}

/// The start of a user's value, quoted for an error message.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 60;
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("\"{}…\"", printable(&text[..end])),
        None => format!("\"{}\"", printable(text)),
    }
}

fn is_control(character: char) -> bool {
    // Line separators, and all of Unicode's Bidi_Control, which reorder text.
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_moves_on_to_the_next_unit() {
        assert_eq!(
            [0, 1023, 1024, 1_048_575, u64::MAX].map(bytes),
            ["0 B", "1023 B", "1.00 KiB", "1.00 MiB", "16.0 EiB"]
        );
        assert_eq!(
            [999, 9_999, 999_999, 125_000_000].map(duration),
            ["999 µs", "10.0 ms", "1.00 s", "2 min 05 s"]
        );
    }

    #[test]
    fn control_codes_become_text() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
    }

    #[test]
    fn marks_that_reorder_text_are_escaped_in_text_and_in_json() {
        let name = "\u{200e}\u{200f}\u{61c}\u{202e}\u{9b}\u{7f}é";
        assert_eq!(printable(name), r"\u{200e}\u{200f}\u{61c}\u{202e}\u{9b}\u{7f}é");
        let json = serde_json::to_string(name).unwrap();
        assert_eq!(printable_json(&json), r#""\u200e\u200f\u061c\u202e\u009b\u007fé""#);
    }

    #[test]
    fn a_long_value_is_cut_at_a_character() {
        assert_eq!(quoted(&"é".repeat(61)), format!("\"{}…\"", "é".repeat(60)));
    }
}
