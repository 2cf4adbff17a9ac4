//! One figure before and after, as a line of a table.

use super::rule::{Pair, Sample, Verdict};
use crate::observation::Sender;
use crate::report::units::{self, UNKNOWN};

#[derive(Clone, Copy)]
pub enum Unit {
    Count,
    Rate,
    Bytes,
    Micros,
}

/// A field that does not apply is empty.
pub struct Line {
    pub name: String,
    /// Whether it is about the same type as the line above.
    pub continues: bool,
    pub sender: &'static str,
    pub metric: &'static str,
    pub before: Value,
    pub after: Value,
    pub change: Value,
    pub of_total: Value,
    pub status: String,
    pub verdict: Option<Verdict>,
}

#[derive(Default)]
pub struct Value {
    pub text: String,
    /// Where runs differ: `(1.50–1.72)`.
    pub range: String,
    pub number: Option<f64>,
}

/// A column after the name.
pub struct Column {
    pub heading: &'static str,
    /// As a [`Grid`](crate::report::grid::Grid) takes it.
    pub terminal_heading: &'static str,
    pub content: Content,
}

#[derive(Clone, Copy)]
pub enum Content {
    Words(fn(&Line) -> &str),
    Number(fn(&Line) -> &Value),
    Status,
}

impl Line {
    pub fn new(name: impl Into<String>, pair: Pair, unit: Unit) -> Self {
        Self {
            name: name.into(),
            continues: false,
            sender: "",
            metric: "",
            before: Value::of(pair.before, unit),
            after: Value::of(pair.after, unit),
            change: Value::percent(pair.percent()),
            of_total: Value::default(),
            status: String::new(),
            verdict: None,
        }
    }

    pub fn judged(self, verdict: Verdict) -> Self {
        Self { status: verdict.name().to_owned(), verdict: Some(verdict), ..self }
    }

    pub fn moving_total_by(self, percent: Option<f64>) -> Self {
        Self { of_total: Value::percent(percent), ..self }
    }
}

impl Value {
    fn of(sample: Option<Sample>, unit: Unit) -> Self {
        let ends = sample.map(|sample| (unit.show(sample.min), unit.show(sample.max)));
        let range = ends.filter(|(min, max)| min != max).map(|(min, max)| {
            let unit = max.find(' ').and_then(|space| max.get(space..)).unwrap_or_default();
            format!("({}–{max})", min.strip_suffix(unit).unwrap_or(&min))
        });
        let number = sample.map(|sample| sample.median);
        let text = units::or_unknown(number, |median| unit.show(median));
        Self { text, range: range.unwrap_or_default(), number }
    }

    fn percent(number: Option<f64>) -> Self {
        let text = number.map_or_else(|| UNKNOWN.to_owned(), signed_percent);
        Self { text, range: String::new(), number }
    }

    fn with_range(&self) -> String {
        format!("{} {}", self.text, self.range).trim_end().to_owned()
    }
}

impl Column {
    /// The columns in which any of `lines` has something to say.
    pub fn used_by(lines: &[Line]) -> Vec<Self> {
        let columns = [
            ("Sender", "<sender", Content::Words(|line| line.sender)),
            ("Metric", "<metric", Content::Words(|line| line.metric)),
            ("Before", "before", Content::Number(|line| &line.before)),
            ("After", "after", Content::Number(|line| &line.after)),
            ("Change", "change", Content::Number(|line| &line.change)),
            ("Of total", "of total", Content::Number(|line| &line.of_total)),
            ("Verdict", "<verdict", Content::Status),
        ];
        let columns = columns.into_iter().map(|(heading, terminal_heading, content)| Self {
            heading,
            terminal_heading,
            content,
        });
        columns.filter(|column| lines.iter().any(|line| !column.text(line).is_empty())).collect()
    }

    pub fn is_numeric(&self) -> bool {
        matches!(self.content, Content::Number(_))
    }

    pub fn text(&self, line: &Line) -> String {
        match self.content {
            Content::Words(words) => words(line).to_owned(),
            Content::Number(value) => value(line).with_range(),
            Content::Status => line.status.clone(),
        }
    }
}

impl Unit {
    fn show(self, value: f64) -> String {
        let whole = value.round() as u64;
        let small = if value == 0.0 { "0".to_owned() } else { units::rate(value) };
        match self {
            Self::Rate if value < 999.5 => small,
            Self::Count | Self::Rate => units::count(whole),
            Self::Bytes if value < 999.5 && value.fract() != 0.0 => format!("{small} B"),
            Self::Bytes => units::bytes(whole),
            Self::Micros if value < 999.5 && value.fract() != 0.0 => format!("{small} µs"),
            Self::Micros => units::duration(whole),
        }
    }
}

/// `+4.2%`, `-100%`, `+1,567%`
pub fn signed_percent(percent: f64) -> String {
    let sign = if percent < 0.0 { '-' } else { '+' };
    match percent.abs() {
        ..0.05 => "0.0%".to_owned(),
        size @ ..99.95 => format!("{sign}{size:.1}%"),
        size => format!("{sign}{}%", units::count(size.round() as u64)),
    }
}

/// ` from the client`, or nothing where the sender is unknown.
pub fn origin(sender: Option<Sender>) -> String {
    sender.map(|sender| format!(" from the {sender}")).unwrap_or_default()
}
