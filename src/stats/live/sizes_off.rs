//! Without the feature `message-size-stats`: counts only, and no histograms.

use crate::stats::Row;

pub const SIZES_MEASURED: bool = false;

/// What one client or its server sent of one type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell(u64);

impl Cell {
    #[inline]
    pub fn record(&mut self, _bytes: u32) {
        self.0 += 1;
    }

    pub fn add(&mut self, other: &Self) {
        self.0 += other.0;
    }

    pub fn row(&self) -> Row {
        Row { count: self.0, sizes: None, printed: None }
    }
}

#[derive(Debug, Default)]
pub struct Histograms {}

impl Histograms {
    #[inline]
    pub fn record(&mut self, _index: usize, _value: u64) {}

    pub fn buckets(&self) -> Vec<(usize, Vec<(u64, u64)>)> {
        Vec::new()
    }
}
