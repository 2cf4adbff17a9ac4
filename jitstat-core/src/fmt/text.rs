//! Untrusted text made safe for a terminal.

use std::borrow::Cow;

use textwrap::WordSplitter;

/// Escapes the characters that a terminal obeys instead of showing.
pub fn printable(text: &str) -> Cow<'_, str> {
    escaped(text, is_control, |character| character.escape_default().to_string())
}

/// The same for JSON, whose meaning it keeps. JSON itself escapes only the first 32 codes.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    let is_raw = |character| character > '~' && is_control(character);
    escaped(json, is_raw, |character| format!("\\u{:04x}", u32::from(character)))
}

fn escaped(text: &str, needs_it: fn(char) -> bool, escape: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(needs_it) {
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
