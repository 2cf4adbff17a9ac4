//! Recognises the lines of a table, wherever in a line they begin.

use super::row::{self, RowStart, is_blank};

const TITLE: &str = "Message Type Statistics";
const HEADING: &str = "Type#";
const SIZE_HEADING: [&str; 5] = ["Max", "Min", "Mean", "StdDev", "Sum"];
const FOOTERS: [(FooterKind, &str, &str); 4] = [
    (FooterKind::Messages, "Total number of messages:", ""),
    (FooterKind::Bytes, "Total amount of data received:", " bytes"),
    (FooterKind::Average, "Average number of messages per compilation:", ""),
    (
        FooterKind::AverageWithCacheHits,
        "Average number of messages per compilation request (including AOT cache hits):",
        "",
    ),
];

#[derive(Debug)]
pub enum TableLine<'a> {
    Title,
    /// Without a form if other output has cut it off.
    Heading(Option<TableForm>),
    Row(RowStart<'a>),
    Footer(FooterLine),
    /// A code fence.
    Fence,
    /// `...`
    Omission,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableForm {
    Sized,
    Stock,
    /// Up to 0.20, which has no footer. A paste that lost its tabs can look the same.
    Early,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FooterKind {
    Messages,
    Bytes,
    Average,
    AverageWithCacheHits,
}

#[derive(Debug)]
pub struct FooterLine {
    pub kind: FooterKind,
    /// Of a total.
    pub value: Option<u64>,
    /// As 0.33 and later print it. `None` for the single line of 0.21 to 0.29.
    pub text: Option<String>,
}

/// What the line is, and the prefix before that.
pub fn recognise(line: &str) -> (TableLine<'_>, &str) {
    if let Some((prefix, start)) = row::find_start(line) {
        return (TableLine::Row(start), prefix);
    }
    if let Some((prefix, _)) = line.split_once(TITLE) {
        let product = ["JITServer", "JITaaS", "JAAS"].iter().filter_map(|name| prefix.rfind(name));
        return (TableLine::Title, &prefix[..product.max().unwrap_or(prefix.len())]);
    }
    if let Some((prefix, rest)) = line.split_once(HEADING)
        && let Some(columns) = rest.trim_start_matches(is_blank).strip_prefix("#called")
    {
        return (TableLine::Heading(form(columns)), prefix);
    }
    if let Some((prefix, footer)) = footer(line) {
        return (TableLine::Footer(footer), prefix);
    }
    let (prefix, word) = row::last_word(line);
    match word {
        "..." | "…" | "[...]" | "(...)" => (TableLine::Omission, prefix),
        _ if word.starts_with("```") || word.starts_with("~~~") => (TableLine::Fence, prefix),
        _ => (TableLine::Other, prefix),
    }
}

pub fn has_size_heading(text: &str) -> bool {
    let after_max = text.split_once(SIZE_HEADING[0]).map(|(_, rest)| row::words(rest));
    after_max.is_some_and(|mut words| {
        SIZE_HEADING[1..].iter().all(|title| words.next().is_some_and(|w| w.starts_with(title)))
    })
}

fn form(columns: &str) -> Option<TableForm> {
    match row::words(columns).next() {
        _ if has_size_heading(columns) => Some(TableForm::Sized),
        _ if columns.starts_with(" TypeName") => Some(TableForm::Early),
        Some(word) if word.starts_with("TypeName") => Some(TableForm::Stock),
        _ => None,
    }
}

fn footer(line: &str) -> Option<(&str, FooterLine)> {
    if !line.contains(" of ") {
        return None;
    }
    FOOTERS.into_iter().find_map(|(kind, label, unit)| {
        let (prefix, rest) = line.split_once(label)?;
        let rest = rest.trim_start_matches(is_blank);
        if row::is_cut(rest) {
            return None;
        }
        if matches!(kind, FooterKind::Average | FooterKind::AverageWithCacheHits) {
            let text = Some(format!("{label} {}", row::decimal(rest)?.0));
            return Some((prefix, FooterLine { kind, value: None, text }));
        }
        let (value, rest) = row::whole_number(rest)?;
        // Without its unit, the number may have been cut short.
        rest.trim_start_matches(is_blank).strip_prefix(unit.trim_start())?;
        let text = (!rest.starts_with(". Average")).then(|| format!("{label} {value}{unit}"));
        Some((prefix, FooterLine { kind, value: Some(value), text }))
    })
}
