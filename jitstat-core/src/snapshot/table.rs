//! What one end sent, by type, and the distributions of sizes and times.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{add_count, add_entries, add_optional, add_pairs, total};
use crate::catalog::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    /// Of all types together. Known even where the size of each type is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// Whether sizes were measured for each type. This decides the form of a table without rows.
    pub sized: bool,
    /// Whether rows may be missing, as in a pasted fragment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// How many processes printed it as they crashed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub crashes: u64,
    /// The lines below a log's table. OpenJ9 loses updates, so they need not follow from the rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub footer: Option<Vec<String>>,
    /// The compilations that the rows cover, where a merge made that differ from the requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compilations: Option<u64>,
    pub types: BTreeMap<Name, Row>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub count: u64,
    /// May cover fewer than `count` messages, after a merge with an input that has no sizes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sizes: Option<Measure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub printed: Option<Box<Printed>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unrequested: Option<Box<Unrequested>>,
}

/// In an input that starts late: the messages that came before the first request of their connection.
/// Figures per compilation leave them out, as they leave out the compilations that they belong to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unrequested {
    pub count: u64,
    pub bytes: u64,
}

/// What a log's row says that cannot be recomputed. It holds only until rows are added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Printed {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deviation: Option<String>,
    /// Where OpenJ9 printed another type's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
}

impl Table {
    pub fn messages(&self) -> u64 {
        total(self.types.values().map(|row| row.count))
    }

    /// Those that count per compilation.
    pub fn requested_messages(&self) -> u64 {
        total(self.types.values().map(Row::requested_count))
    }

    pub fn requested_bytes(&self) -> Option<u64> {
        let unrequested = self.types.values().map(|row| row.unrequested().bytes);
        Some(self.bytes?.saturating_sub(total(unrequested)))
    }

    pub fn count_of(&self, name: &str) -> u64 {
        self.types.get(name).map_or(0, |row| row.count)
    }

    pub fn add(&mut self, other: &Self) {
        self.bytes = self.bytes.zip(other.bytes).map(|(a, b)| a.saturating_add(b));
        self.sized &= other.sized;
        self.partial |= other.partial;
        add_count(&mut self.crashes, &other.crashes);
        self.footer = None;
        add_entries(&mut self.types, &other.types, Row::add);
    }
}

impl Row {
    /// The sizes, if they cover every message.
    pub fn sizes(&self) -> Option<&Measure> {
        self.sizes.as_ref().filter(|sizes| sizes.count == self.count)
    }

    pub fn bytes(&self) -> Option<u64> {
        self.sizes().map(|sizes| sizes.sum)
    }

    pub(crate) fn unrequested(&self) -> Unrequested {
        self.unrequested.as_deref().cloned().unwrap_or_default()
    }

    /// The messages that count per compilation.
    pub fn requested_count(&self) -> u64 {
        self.count.saturating_sub(self.unrequested().count)
    }

    pub fn requested_bytes(&self) -> Option<u64> {
        Some(self.bytes()?.saturating_sub(self.unrequested().bytes))
    }

    pub fn mean(&self) -> Option<f64> {
        match self.printed.as_ref().and_then(|printed| printed.mean.as_ref()) {
            Some(text) => finite(text),
            None => self.sizes()?.mean(),
        }
    }

    pub fn deviation(&self) -> Option<f64> {
        match self.printed.as_ref().and_then(|printed| printed.deviation.as_ref()) {
            Some(text) => finite(text),
            None => self.sizes()?.deviation(),
        }
    }

    pub fn add(&mut self, other: &Self) {
        add_count(&mut self.count, &other.count);
        add_optional(&mut self.sizes, &other.sizes, Measure::add);
        add_optional(&mut self.unrequested, &other.unrequested, |ours, theirs| {
            add_count(&mut ours.count, &theirs.count);
            add_count(&mut ours.bytes, &theirs.bytes);
        });
        self.printed = None;
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|value: &f64| value.is_finite())
}

/// The exact moments of a set of values, and their distribution. A field that is `None` is
/// unknown, as after a subtraction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Measure {
    pub count: u64,
    pub sum: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub squares: Option<u128>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<u64>,
    /// Ascending (value, count) pairs. A value is the lower edge of a bucket at most 1/128 wide.
    /// They may cover fewer than `count` values, and then give no percentiles.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub histogram: Vec<(u64, u64)>,
}

impl Default for Measure {
    fn default() -> Self {
        Self { count: 0, sum: 0, squares: Some(0), min: None, max: None, histogram: Vec::new() }
    }
}

impl Measure {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum as f64 / self.count as f64)
    }

    /// The sample deviation, as OpenJ9 defines it: 0 for one value.
    pub fn deviation(&self) -> Option<f64> {
        let (count, sum, squares) = (u128::from(self.count), u128::from(self.sum), self.squares?);
        if count <= 1 {
            return (count == 1).then_some(0.0);
        }
        // Subtracting in integers keeps the digits that floating point would cancel.
        let whole = squares.saturating_sub(sum * sum / count) as f64;
        let fraction = (sum * sum % count) as f64 / count as f64;
        Some(((whole - fraction).max(0.0) / (count - 1) as f64).sqrt())
    }

    /// The histogram, if it covers every value, with its edges moved inside min and max.
    pub(crate) fn distribution(&self) -> Option<impl Iterator<Item = (u64, u64)> + Clone + '_> {
        let covered = total(self.histogram.iter().map(|&(_, count)| count));
        let (min, max) = (self.min.unwrap_or(0), self.max.unwrap_or(u64::MAX));
        let buckets =
            self.histogram.iter().map(move |&(value, count)| (value.max(min).min(max), count));
        (covered == self.count && covered > 0).then_some(buckets)
    }

    /// The nearest-rank percentile, within 1%, and never outside min and max.
    pub fn percentile(&self, percent: u8) -> Option<u64> {
        let rank = (u128::from(self.count) * u128::from(percent)).div_ceil(100).max(1);
        let mut seen = 0;
        let (value, _) = self.distribution()?.find(|&(_, count)| {
            seen += u128::from(count);
            seen >= rank
        })?;
        let is_largest = rank == u128::from(self.count);
        Some(if is_largest { self.max.unwrap_or(value) } else { value })
    }

    pub fn add(&mut self, other: &Self) {
        if other.is_empty() {
            return;
        }
        if self.is_empty() {
            return self.clone_from(other);
        }
        add_count(&mut self.count, &other.count);
        add_count(&mut self.sum, &other.sum);
        self.squares = self.squares.zip(other.squares).map(|(a, b)| a.saturating_add(b));
        self.min = self.min.zip(other.min).map(|(a, b)| a.min(b));
        self.max = self.max.zip(other.max).map(|(a, b)| a.max(b));
        add_pairs(&mut self.histogram, other.histogram.iter().copied());
    }
}
