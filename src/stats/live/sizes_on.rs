//! Sizes of each type, and every histogram: all that the feature `message-size-stats` adds.

use hdrhistogram::Histogram;

use super::entry;
use super::moments::Moments;
use crate::stats::Row;

pub const SIZES_MEASURED: bool = true;

/// Buckets at most 1/128 wide.
const SIGNIFICANT_DIGITS: u8 = 2;
/// Any size, and 71 minutes in microseconds. A longer time falls into the last bucket.
const HIGHEST: u64 = u32::MAX as u64;

/// What one client or its server sent of one type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell(Moments);

impl Cell {
    #[inline]
    pub fn record(&mut self, bytes: u32, count: u64) {
        self.0.record_times(bytes.into(), count);
    }

    pub fn is_empty(&self) -> bool {
        self.0.count() == 0
    }

    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0);
    }

    pub fn row(&self) -> Row {
        Row { count: self.0.count(), sizes: Some(self.0.measure()), printed: None }
    }
}

/// Holds back messages that have the size of the last one of their type, as four in five do, so
/// that moments and histograms are updated once for all of them.
#[derive(Clone, Debug, Default)]
pub struct Repeats {
    /// By cell index: one more than its latest size, or 0, and the messages held back.
    latest: Vec<(u64, u64)>,
}

impl Repeats {
    /// Returns a size and a number of messages that must be counted now.
    #[inline(always)]
    pub fn add(&mut self, cell: usize, bytes: u32) -> Option<(u32, u64)> {
        let (latest, held) = entry(&mut self.latest, cell, "a client's table of latest sizes");
        let key = u64::from(bytes) + 1;
        if *latest == key {
            *held += 1;
            return None;
        }
        match std::mem::replace(latest, key) {
            // A type's first message allocates what it needs, so no later one has to.
            0 => Some((bytes, 1)),
            old => Some(((old - 1) as u32, std::mem::replace(held, 1))),
        }
    }

    /// Gives up all that is held back: a cell index, a size and a number of messages.
    pub fn drain(&mut self) -> impl Iterator<Item = (usize, u32, u64)> {
        let held = self.latest.iter_mut().enumerate().filter(|(_, (_, held))| *held > 0);
        held.map(|(cell, (key, held))| (cell, (*key - 1) as u32, std::mem::take(held)))
    }
}

/// Histograms by index. Each is allocated on first use and never grows.
#[derive(Debug, Default)]
pub struct Histograms(Vec<Option<Histogram<u64>>>);

impl Histograms {
    #[inline]
    pub fn record(&mut self, index: usize, value: u64) {
        self.record_times(index, value, 1);
    }

    #[inline(always)]
    pub fn record_times(&mut self, index: usize, value: u64, times: u64) {
        let slot = entry(&mut self.0, index, "a table of histograms");
        if slot.is_none() {
            *slot = allocate();
        }
        if let Some(histogram) = slot {
            histogram.saturating_record_n(value, times);
        }
    }

    /// The (lower edge, count) pairs of each histogram in use.
    pub fn buckets(&self) -> Vec<(usize, Vec<(u64, u64)>)> {
        let pairs = |histogram: &Histogram<u64>| {
            let buckets = histogram.iter_recorded();
            buckets
                .map(|b| (histogram.lowest_equivalent(b.value_iterated_to()), b.count_at_value()))
                .collect()
        };
        self.0
            .iter()
            .enumerate()
            .filter_map(|(index, h)| Some((index, pairs(h.as_ref()?))))
            .collect()
    }
}

#[cold]
fn allocate() -> Option<Histogram<u64>> {
    Histogram::new_with_max(HIGHEST, SIGNIFICANT_DIGITS).ok()
}
