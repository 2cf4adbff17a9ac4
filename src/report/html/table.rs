//! A table that a reader can sort and filter.

use super::axis::{Axis, Plot};
use super::page::{Text, Tone};
use crate::observation::Level;
use crate::report::units::{self, UNKNOWN};

/// Twice the rows that OpenJ9 can fill. It keeps a page small whatever a client sends.
pub const MAX_ROWS: usize = 1000;
/// A shorter table is taken in at a glance, and needs no filter.
const LONG: usize = 16;

pub struct Table {
    pub title: Text,
    pub headings: Vec<Heading>,
    pub rows: Vec<Vec<Cell>>,
    /// How many rows are past [`MAX_ROWS`].
    pub left_out: u64,
    /// Whether it stays closed until the reader asks for it.
    pub folded: bool,
}

pub struct Heading {
    pub text: &'static str,
    /// Makes it a column of plots.
    pub axis: Option<Axis>,
}

#[derive(Default)]
pub struct Cell {
    pub text: Text,
    /// A second, fainter line.
    pub detail: Text,
    pub kind: Kind,
    pub tone: Tone,
}

#[derive(Default)]
pub enum Kind {
    #[default]
    Words,
    /// A message type or a family of them.
    Name,
    /// With the value to sort by, if that is known.
    Number(Option<f64>),
    Plot(Option<Plot>),
}

impl Table {
    /// `rows` come in order of importance, since only the first [`MAX_ROWS`] are kept.
    pub fn new(
        title: impl Into<Text>,
        headings: &[&'static str],
        mut rows: impl Iterator<Item = Vec<Cell>>,
    ) -> Self {
        Self {
            title: title.into(),
            headings: headings.iter().map(|&text| Heading { text, axis: None }).collect(),
            rows: rows.by_ref().take(MAX_ROWS).collect(),
            left_out: rows.count() as u64,
            folded: false,
        }
    }

    /// Heads the last column, which holds plots, with their axis. Without one it is dropped.
    pub fn plotted(mut self, text: &'static str, axis: Option<Axis>) -> Self {
        self.headings.extend(axis.map(|axis| Heading { text, axis: Some(axis) }));
        self.rows.iter_mut().for_each(|row| row.truncate(self.headings.len()));
        self
    }

    pub fn is_long(&self) -> bool {
        self.rows.len() > LONG
    }

    pub fn is_numeric(&self, column: usize) -> bool {
        let cell = self.rows.first().and_then(|row| row.get(column));
        cell.is_some_and(|cell| matches!(cell.kind, Kind::Number(_)))
    }
}

impl Cell {
    pub fn words(text: impl Into<Text>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn words_or_unknown(text: Option<impl Into<Text>>) -> Self {
        text.map_or_else(|| Self::words(UNKNOWN), Self::words)
    }

    pub fn name(name: &str) -> Self {
        Self { kind: Kind::Name, ..Self::words(name) }
    }

    pub fn number(value: Option<f64>, text: impl Into<Text>) -> Self {
        Self { kind: Kind::Number(value), ..Self::words(text) }
    }

    pub fn count(value: impl Into<Option<u64>>) -> Self {
        Self::whole(value.into(), units::count)
    }

    pub fn bytes(value: Option<u64>) -> Self {
        Self::whole(value, units::bytes)
    }

    pub fn duration(micros: impl Into<Option<u64>>) -> Self {
        Self::whole(micros.into(), units::duration)
    }

    pub fn moment(time_us: Option<u64>) -> Self {
        Self::whole(time_us, units::moment)
    }

    pub fn level(level: Level) -> Self {
        Self::words_or_unknown((level != Level::Unknown).then(|| level.name()))
    }

    pub fn rate(value: Option<f64>) -> Self {
        Self::number(value, units::or_unknown(value, units::rate))
    }

    pub fn share(part: impl Into<Option<u64>>, whole: impl Into<Option<u64>>) -> Self {
        let known = part.into().zip(whole.into()).filter(|&(_, whole)| whole > 0);
        let text = units::or_unknown(known, |(part, whole)| units::share(part, whole));
        Self::number(known.map(|(part, whole)| 100.0 * part as f64 / whole as f64), text)
    }

    pub fn plot(plot: Option<Plot>) -> Self {
        Self { kind: Kind::Plot(plot), ..Self::words(UNKNOWN) }
    }

    pub fn above(self, detail: impl Into<Text>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    fn whole(value: Option<u64>, show: fn(u64) -> String) -> Self {
        Self::number(value.map(|value| value as f64), units::or_unknown(value, show))
    }
}

/// A mean, for a cell that shows whole units.
pub fn rounded(mean: Option<f64>) -> Option<u64> {
    mean.map(|mean| mean.round() as u64)
}
