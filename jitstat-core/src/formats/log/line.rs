//! Recognises the lines of a table, wherever in a line they begin.
//!
//! OpenJ9 writes a row in three parts (id and count, sizes, name), so other output can land
//! between them.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::LazyLock;

use super::processes::ProcessLine;
use crate::catalog::{MAX_NAME_BYTES, Name, OLD_JAVA, Release};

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

/// From the end of an id to the end of its count, unless the count has over seven digits.
const COUNT_COLUMNS: usize = 8;
const DECIMALS: usize = 6;
/// What a paste or an export may put right after a name.
const CLOSERS: [char; 6] = ['`', '"', '\'', ',', ';', '*'];

/// What pagers and editors put where they cut a line.
const CUT_MARKS: [&str; 4] = [">", "…", "...", "$"];

/// The names that OpenJ9 has had, by which a name is told from other text.
static KNOWN: LazyLock<BTreeSet<Name>> = LazyLock::new(|| {
    Release::all().iter().flat_map(|release| release.types.names(OLD_JAVA)).flatten().collect()
});

#[derive(Debug)]
pub enum TableLine<'a> {
    Title,
    /// Without a form if other output has cut it off.
    Heading(Option<TableForm>),
    Row(RowStart<'a>),
    Footer(FooterLine),
    Process(ProcessLine),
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
    if let Some((prefix, start)) = find_start(line) {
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
    if let Some((prefix, process)) = ProcessLine::recognise(line) {
        return (TableLine::Process(process), prefix);
    }
    let (prefix, word) = last_word(line);
    match word {
        "..." | "…" | "[...]" | "(...)" => (TableLine::Omission, prefix),
        _ if word.starts_with("```") || word.starts_with("~~~") => (TableLine::Fence, prefix),
        _ => (TableLine::Other, prefix),
    }
}

/// Whether text that is no [`TableLine`] may hold the rest of a heading or a row.
pub fn has_columns(text: &str) -> bool {
    has_size_heading(text) || find_sizes(text).is_some() || find_name(text).is_some()
}

pub fn has_size_heading(text: &str) -> bool {
    let after_max = text.split_once(SIZE_HEADING[0]).map(|(_, rest)| words(rest));
    after_max.is_some_and(|mut words| {
        SIZE_HEADING[1..].iter().all(|title| words.next().is_some_and(|w| w.starts_with(title)))
    })
}

fn form(columns: &str) -> Option<TableForm> {
    match words(columns).next() {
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
        if is_cut(rest) {
            return None;
        }
        if matches!(kind, FooterKind::Average | FooterKind::AverageWithCacheHits) {
            let text = Some(format!("{label} {}", decimal(rest)?.0));
            return Some((prefix, FooterLine { kind, value: None, text }));
        }
        let (value, rest) = whole_number(rest)?;
        // Without its unit, the number may have been cut short.
        rest.trim_start_matches(is_blank).strip_prefix(unit.trim_start())?;
        let text = (!rest.starts_with(". Average")).then(|| format!("{label} {value}{unit}"));
        Some((prefix, FooterLine { kind, value: Some(value), text }))
    })
}

/// A row's id and count, and the rest of its line.
#[derive(Debug)]
pub struct RowStart<'a> {
    pub id: u16,
    /// `None` if it is unclear where the count ends.
    pub count: Option<u64>,
    pub rest: &'a str,
    /// Whether it could not be prose, as "job #0007 3 retries" could.
    pub is_certain: bool,
}

#[derive(Clone, Debug)]
pub struct SizeColumns {
    pub max: u64,
    pub min: u64,
    pub mean: String,
    pub deviation: String,
    pub sum: u64,
}

/// Bars separate the cells of a Markdown table.
pub fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == '|'
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_blank).filter(|word| !word.is_empty())
}

/// The text before the last word, and that word.
fn last_word(text: &str) -> (&str, &str) {
    let text = text.trim_end_matches(is_blank);
    text.split_at(text.trim_end_matches(|c| !is_blank(c)).len())
}

/// The text before the first row in `line`, and that row's start.
pub fn find_start(line: &str) -> Option<(&str, RowStart<'_>)> {
    line.match_indices('#').find_map(|(at, _)| Some((&line[..at], start(&line[at + 1..])?)))
}

/// `text` is what follows a `#`.
fn start(text: &str) -> Option<RowStart<'_>> {
    let (id_digits, field) = digits(text);
    let id = id_digits.parse().ok()?;
    let number = field.trim_start_matches(is_blank);
    let padding = field.len() - number.len();
    let (count_digits, after) = digits(number);
    if id_digits.len() < 4
        || padding == 0
        || count_digits.is_empty()
        || count_digits.starts_with('0')
    {
        return None;
    }
    let is_certain = padding + count_digits.len() == COUNT_COLUMNS
        || after.starts_with("\t\t")
        || sizes(after).is_some()
        || name(after).is_some_and(is_known);
    // "#9870 2 times" cites an issue.
    if !is_certain && !id_digits.starts_with('0') && !name(after)?.contains('_') {
        return None;
    }

    let is_padded = padding > 1 && field.bytes().take(padding).all(|byte| byte == b' ');
    let width = COUNT_COLUMNS.saturating_sub(padding);
    let is_whole = after.is_empty() || sizes(after).is_some() || name(after).is_some();
    if !is_whole && is_padded && (1..count_digits.len()).contains(&width) {
        // Other output has run into the count, and begins with a digit.
        let (count, rest) = number.split_at(width);
        return Some(RowStart { id, count: count.parse().ok(), rest, is_certain });
    }
    let (count, rest) = whole_number(number).map_or((None, ""), |(n, rest)| (Some(n), rest));
    // "4 713" and "4.713" may be one number or two.
    let mut next = rest.chars();
    let goes_on = next.next().is_some_and(|c| is_blank(c) || ".,'".contains(c))
        && next.next().is_some_and(|c| c.is_ascii_digit());
    let is_run_into = !is_whole && count_digits.len() >= COUNT_COLUMNS;
    let is_clear = !is_run_into && (!goes_on || sizes(rest).is_some());
    Some(RowStart { id, count: if is_clear { count } else { None }, rest, is_certain })
}

/// The five size columns at the start of `text`, and what follows them.
pub fn sizes(text: &str) -> Option<(SizeColumns, &str)> {
    let mut rest = text;
    let mut column = || {
        let (number, after) = decimal(rest.strip_prefix(is_blank)?.trim_start_matches(is_blank))?;
        rest = after;
        Some(number)
    };
    let (max, min, mean, deviation, sum) = (column()?, column()?, column()?, column()?, column()?);
    let whole = |number: String| digits(&number).0.parse().ok();
    Some((
        SizeColumns { max: whole(max)?, min: whole(min)?, mean, deviation, sum: whole(sum)? },
        rest,
    ))
}

/// The size columns after other output. Only numbers with OpenJ9's six decimals count.
pub fn find_sizes(text: &str) -> Option<(SizeColumns, &str)> {
    let before_max = text[..text.find(".000000")?].trim_end_matches(|c: char| c.is_ascii_digit());
    match before_max.char_indices().next_back() {
        Some((blank, _)) => sizes(&text[blank..]),
        // A collector has trimmed the line.
        None => {
            let indented = format!(" {text}");
            let (sizes, rest) = sizes(&indented)?;
            Some((sizes, &text[text.len() - rest.len()..]))
        }
    }
}

/// The name at the start of `text`, which is where the column before it ends.
pub fn name(text: &str) -> Option<&str> {
    let cell = text.strip_prefix(is_blank)?.trim_matches(is_blank);
    let first = words(cell).next()?;
    let bare = first.split(CLOSERS).next().unwrap_or(first);
    let name = match words(cell).nth(1) {
        _ if is_known(bare) => bare,
        // Other compilers' names may have spaces, and only tabs show where those begin.
        _ if text.starts_with("\t\t") => cell.split('\t').next()?.trim_end_matches('`'),
        _ if first.starts_with(|c: char| c.is_ascii_digit()) => return None,
        None => first.trim_end_matches('`'),
        // A remark may follow a name, but other output need not begin with one.
        Some(_) if first.contains('_') => first,
        Some(_) => return None,
    };
    ((1..=MAX_NAME_BYTES).contains(&name.len()) && !is_cut(name)).then_some(name)
}

/// Whether `text`, which follows a column, is what a pager left of the rest.
pub fn is_cut(text: &str) -> bool {
    let text = text.trim_matches(is_blank);
    CUT_MARKS.iter().any(|mark| {
        let Some((kept, after)) = text.split_once(mark) else { return false };
        // journalctl puts its ellipsis near the end of the line, not at it.
        let is_last = after.is_empty() || mark.len() > 1 && !after.contains(is_blank);
        // Other compilers' names may hold any of these marks.
        let is_figures = kept.chars().all(|c| c.is_ascii_digit() || c == '.' || is_blank(c));
        is_last && (is_figures || begins_known(kept) || is_known(kept))
    })
}

/// The name at the end of a line that begins with other output.
pub fn find_name(text: &str) -> Option<&str> {
    let (before, word) = last_word(text);
    let is_name = word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && (1..=MAX_NAME_BYTES).contains(&word.len());
    let stands_apart = before.ends_with("  ") || before.ends_with(": ") || before.is_empty();
    (is_name && before.ends_with("\t\t") || stands_apart && is_known(word)).then_some(word)
}

/// A number as `%f` prints it, and what follows. A spreadsheet may have changed its decimals.
fn decimal(text: &str) -> Option<(String, &str)> {
    if let Some(special) = ["nan", "-nan", "inf"].into_iter().find(|word| text.starts_with(word)) {
        return Some((special.to_owned(), &text[special.len()..]));
    }
    let (whole, after) = digits(text);
    let whole: u64 = whole.parse().ok()?;
    let fraction = after.strip_prefix(['.', ',']).map_or("", |fraction| digits(fraction).0);
    // The C library prints a comma in some locales, but "1,234" could be anything.
    if fraction.is_empty() || after.starts_with(',') && fraction.len() < DECIMALS {
        return Some((format!("{whole}.000000"), after));
    }
    let fraction = &fraction[..fraction.len().min(DECIMALS)];
    Some((format!("{whole}.{fraction:0<DECIMALS$}"), &after[1 + fraction.len()..]))
}

/// Digits, which commas may group in threes, and what follows them.
fn whole_number(text: &str) -> Option<(u64, &str)> {
    let (first, mut rest) = digits(text);
    let mut number: u64 = first.parse().ok()?;
    while let Some((group, after)) = rest.strip_prefix(',').map(digits).filter(|g| g.0.len() == 3) {
        number = number.checked_mul(1000)?.checked_add(group.parse().ok()?)?;
        rest = after;
    }
    Some((number, rest))
}

fn digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Whether any release has a type of this name.
pub fn is_known(name: &str) -> bool {
    KNOWN.contains(name)
}

/// Whether a longer name of some release begins so.
pub fn begins_known(start: &str) -> bool {
    let next = KNOWN.range::<str, _>((Bound::Excluded(start), Bound::Unbounded)).next();
    next.is_some_and(|name| name.starts_with(start))
}
