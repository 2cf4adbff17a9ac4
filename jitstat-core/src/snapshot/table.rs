//! What one end sent, by type.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Measure, add_count, add_entries, add_optional, total};
use crate::catalog::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    /// Of all types together. Known even where the size of each type is not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// Whether sizes were measured for each type. This decides the form of a table without rows.
    pub sized: bool,
    /// Whether rows may be missing, as in a pasted fragment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// The lines below a log's table. OpenJ9 loses updates, so they need not follow from the rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub footer: Option<Vec<String>>,
    /// The compilations that the rows cover, where a merge made that differ from the requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compilations: Option<u64>,
    pub types: BTreeMap<Name, Row>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub count: u64,
    /// May cover fewer than `count` messages, after a merge with an input that has no sizes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizes: Option<Measure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub printed: Option<Box<Printed>>,
}

/// What a log's row says that cannot be recomputed. It holds only until rows are added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Printed {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mean: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deviation: Option<String>,
    /// Where OpenJ9 printed another type's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
}

impl Table {
    pub fn messages(&self) -> u64 {
        total(self.types.values().map(|row| row.count))
    }

    pub fn count_of(&self, name: &str) -> u64 {
        self.types.get(name).map_or(0, |row| row.count)
    }

    pub fn add(&mut self, other: &Self) {
        self.bytes = self.bytes.zip(other.bytes).map(|(a, b)| a.saturating_add(b));
        self.sized &= other.sized;
        self.partial |= other.partial;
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
        self.printed = None;
    }
}

fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|value: &f64| value.is_finite())
}
