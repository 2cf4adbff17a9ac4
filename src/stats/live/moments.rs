//! Running count, sum, squares, minimum and maximum.

use crate::stats::Measure;

#[derive(Clone, Copy, Debug)]
pub struct Moments {
    count: u64,
    /// Wider than a snapshot's, so that adding needs no overflow check.
    sum: u128,
    squares: u128,
    min: u64,
    max: u64,
}

impl Default for Moments {
    fn default() -> Self {
        Self { count: 0, sum: 0, squares: 0, min: u64::MAX, max: 0 }
    }
}

impl Moments {
    #[inline]
    pub fn record(&mut self, value: u64) {
        self.record_times(value, 1);
    }

    #[inline]
    pub fn record_times(&mut self, value: u64, times: u64) {
        let sum = u128::from(value) * u128::from(times);
        self.count += times;
        self.sum += sum;
        self.squares = self.squares.saturating_add(sum.saturating_mul(value.into()));
        self.min = self.min.min(value);
        self.max = self.max.max(value);
    }

    pub fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.squares = self.squares.saturating_add(other.squares);
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn measure(&self) -> Measure {
        Measure {
            count: self.count,
            sum: u64::try_from(self.sum).unwrap_or(u64::MAX),
            squares: Some(self.squares),
            min: (self.count > 0).then_some(self.min),
            max: (self.count > 0).then_some(self.max),
            histogram: Vec::new(),
        }
    }
}
