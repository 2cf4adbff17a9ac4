//! A typed cell, which can be shown, sorted and exported.

use std::cmp::Ordering;

use serde::Serialize;

use crate::fmt::{self, UNKNOWN};
use crate::observation::Level;
use crate::snapshot::Measure;
use crate::time::{Micros, Timestamp};

const BAR_WIDTH: f64 = 40.0;

/// Text is as the user gave it, so a renderer must escape it.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    /// The column does not apply to the row.
    Blank,
    Unknown,
    Words(String),
    /// Of a type, a family or a method.
    Name(String),
    /// A number that identifies, such as a UID.
    Id(u64),
    Count(u64),
    Rate(f64),
    Bytes(u64),
    /// Bytes, for a narrow column.
    Size(u64),
    Time(Micros),
    Moment(Timestamp),
    /// A moment, for a narrow column.
    Second(Timestamp),
    /// See [`Cell::share`].
    Share {
        part: u64,
        whole: u64,
    },
    /// A time, and the query that it was spent on.
    Wait(Micros, String),
    /// A length from 0 to 1.
    Bar(f64),
    /// To be drawn.
    Distribution(Box<Measure>, Unit),
    /// A figure across several runs.
    Runs(Sample, Unit),
    /// In percent.
    Change(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Count,
    Rate,
    Bytes,
    Micros,
}

/// One figure across the runs of a side.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Sample {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Cell {
    /// `Cell::known(row.bytes(), Cell::Bytes)`
    pub fn known<T>(value: Option<T>, cell: impl FnOnce(T) -> Self) -> Self {
        value.map_or(Self::Unknown, cell)
    }

    pub fn words(text: impl Into<String>) -> Self {
        Self::Words(text.into())
    }

    pub fn name(name: &str) -> Self {
        Self::Name(name.to_owned())
    }

    pub fn time(micros: impl Into<Option<u64>>) -> Self {
        Self::known(micros.into().map(Micros), Self::Time)
    }

    pub fn level(level: Level) -> Self {
        Self::known((level != Level::Unknown).then(|| level.name()), Self::words)
    }

    /// Unknown unless both are known and there is a whole to share.
    pub fn share(part: impl Into<Option<u64>>, whole: impl Into<Option<u64>>) -> Self {
        let both = part.into().zip(whole.into()).filter(|&(_, whole)| whole > 0);
        Self::known(both, |(part, whole)| Self::Share { part: part.min(whole), whole })
    }

    pub fn distribution(measure: Option<&Measure>, unit: Unit) -> Self {
        measure.map_or(Self::Blank, |measure| Self::Distribution(measure.clone().into(), unit))
    }

    /// For people. A distribution of sizes is a sparkline from 16 B to 32 KiB.
    pub fn text(&self) -> String {
        match self {
            Self::Blank => String::new(),
            Self::Unknown => UNKNOWN.to_owned(),
            Self::Words(text) | Self::Name(text) => text.clone(),
            Self::Id(id) => id.to_string(),
            Self::Count(count) => fmt::count(*count),
            Self::Rate(rate) => fmt::rate(*rate),
            Self::Bytes(bytes) => fmt::bytes(*bytes),
            Self::Size(bytes) => fmt::short_bytes(*bytes),
            Self::Time(time) => fmt::duration(time.0),
            Self::Moment(time) => fmt::moment(*time),
            Self::Second(time) => match fmt::moment(*time).split_once('.') {
                Some((seconds, _)) if time.is_wall_clock() => format!("{seconds}Z"),
                _ => fmt::moment(*time),
            },
            Self::Share { part, whole } => fmt::share(*part, *whole),
            Self::Wait(time, name) => format!("{} {name}", fmt::duration(time.0)),
            Self::Bar(length) => "█".repeat((length.min(1.0) * BAR_WIDTH).ceil() as usize),
            Self::Distribution(measure, _) => sparkline(measure).unwrap_or_default(),
            Self::Runs(sample, unit) => unit.show(sample.median),
            Self::Change(percent) => signed_percent(*percent),
        }
    }

    /// Where runs differ: `(1.50–1.72)`.
    pub fn range(&self) -> Option<String> {
        let Self::Runs(sample, unit) = self else { return None };
        let (min, max) = (unit.show(sample.min), unit.show(sample.max));
        let suffix = max.find(' ').and_then(|space| max.get(space..)).unwrap_or_default();
        (min != max).then(|| format!("({}–{max})", min.strip_suffix(suffix).unwrap_or(&min)))
    }

    pub fn text_with_range(&self) -> String {
        self.range().map_or_else(|| self.text(), |range| format!("{} {range}", self.text()))
    }

    /// The value to sort by, in bytes, microseconds or percent.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Id(n) | Self::Count(n) | Self::Bytes(n) | Self::Size(n) => Some(n as f64),
            Self::Time(time) | Self::Wait(time, _) => Some(time.0 as f64),
            Self::Moment(time) | Self::Second(time) => Some(time.0 as f64),
            Self::Rate(value) | Self::Change(value) => Some(value),
            Self::Share { part, whole } => Some(100.0 * part as f64 / whole as f64),
            Self::Runs(sample, _) => Some(sample.median),
            _ => None,
        }
    }

    /// For programs: no units, no rounding of whole numbers, and nothing for what is unknown.
    pub fn raw(&self) -> String {
        match self {
            Self::Words(text) | Self::Name(text) => text.clone(),
            Self::Id(n) | Self::Count(n) | Self::Bytes(n) | Self::Size(n) => n.to_string(),
            Self::Time(time) | Self::Wait(time, _) => time.0.to_string(),
            Self::Moment(time) | Self::Second(time) => time.0.to_string(),
            _ => self.number().map(|value| format!("{value:.6}")).unwrap_or_default(),
        }
    }

    pub fn is_known(&self) -> bool {
        !matches!(self, Self::Blank | Self::Unknown)
    }

    /// Numbers by value, and the rest by their text.
    pub(super) fn compare(&self, other: &Self) -> Ordering {
        match self.number().zip(other.number()) {
            Some((a, b)) => a.total_cmp(&b),
            None => self.text().to_lowercase().cmp(&other.text().to_lowercase()),
        }
    }
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        let whole = value.round() as u64;
        let small = if value == 0.0 { "0".to_owned() } else { fmt::rate(value) };
        match self {
            Self::Rate if value < 999.5 => small,
            Self::Count | Self::Rate => fmt::count(whole),
            Self::Bytes if value < 999.5 && value.fract() != 0.0 => format!("{small} B"),
            Self::Bytes => fmt::bytes(whole),
            Self::Micros if value < 999.5 && value.fract() != 0.0 => format!("{small} µs"),
            Self::Micros => fmt::duration(whole),
        }
    }
}

impl Measure {
    /// Counts on a log axis. Bin `n` starts at `2^(first_power + n)`; the end bins take the rest.
    pub fn power_of_two_bins(&self, first_power: u32, bins: usize) -> Option<Vec<u64>> {
        let mut counts = vec![0_u64; bins];
        for (value, count) in self.distribution()? {
            let bin = value.checked_ilog2().unwrap_or(0).saturating_sub(first_power) as usize;
            let bin = counts.get_mut(bin.min(bins.saturating_sub(1)))?;
            *bin = bin.saturating_add(count);
        }
        Some(counts)
    }
}

/// `+4.2%`, `-100%`, `+1,567%`
pub fn signed_percent(percent: f64) -> String {
    let sign = if percent < 0.0 { '-' } else { '+' };
    match percent.abs() {
        ..0.05 => "0.0%".to_owned(),
        size @ ..99.95 => format!("{sign}{size:.1}%"),
        size => format!("{sign}{}%", fmt::count(size.round() as u64)),
    }
}

/// A bin with anything in it is never blank.
fn sparkline(sizes: &Measure) -> Option<String> {
    const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let bins = sizes.power_of_two_bins(4, 12)?;
    let tallest = u128::from(*bins.iter().max()?).max(1);
    Some(bins.iter().map(|&bin| BARS[(u128::from(bin) * 8).div_ceil(tallest) as usize]).collect())
}
