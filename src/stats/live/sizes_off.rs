//! Without the feature `message-size-stats`: counts only, and no histograms.

use crate::stats::Row;

pub const SIZES_MEASURED: bool = false;

/// What one client or its server sent of one type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell(u64);

impl Cell {
    #[inline]
    pub fn record(&mut self, _bytes: u32, count: u64) {
        self.0 += count;
    }

    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }

    pub fn add(&mut self, other: &Self) {
        self.0 += other.0;
    }

    pub fn row(&self) -> Row {
        Row { count: self.0, sizes: None, printed: None }
    }
}

/// Without sizes, there is nothing to save by holding equal ones back.
#[derive(Clone, Debug, Default)]
pub struct Repeats {}

impl Repeats {
    #[inline]
    pub fn add(&mut self, _cell: usize, bytes: u32) -> Option<(u32, u64)> {
        Some((bytes, 1))
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (usize, u32, u64)> {
        std::iter::empty()
    }
}

#[derive(Debug, Default)]
pub struct Histograms {}

impl Histograms {
    #[inline]
    pub fn record(&mut self, _index: usize, _value: u64) {}

    #[inline]
    pub fn record_times(&mut self, _index: usize, _value: u64, _times: u64) {}

    pub fn buckets(&self) -> Vec<(usize, Vec<(u64, u64)>)> {
        Vec::new()
    }
}
