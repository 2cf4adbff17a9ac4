//! A distribution as buckets with both of their ends.

use super::cell::Cell;
use super::grid::{Grid, left, right};
use crate::snapshot::{Measure, total};

/// A recorded bucket is 1/128 of its power of two wide.
const RECORDED_BITS: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BucketRange {
    pub from: u64,
    /// Inclusive.
    pub to: u64,
    pub count: u64,
}

/// The buckets that hold anything. Without a histogram, one from the least value to the greatest.
pub fn buckets(measure: &Measure) -> Vec<BucketRange> {
    at_resolution(measure, RECORDED_BITS)
}

/// Merges neighbours, down to one bucket for each power of two, until `rows` hold them all.
pub fn grid(measure: &Measure, rows: usize) -> Grid {
    let mut finest_first = (1..=RECORDED_BITS).rev().map(|bits| at_resolution(measure, bits));
    let buckets = finest_first.find(|buckets| buckets.len() <= rows);
    let buckets = buckets.unwrap_or_else(|| at_resolution(measure, 0));
    let tallest = buckets.iter().map(|bucket| bucket.count).fold(1, u64::max);

    let figures = ["from", "to", "count", "share", "cumulative"].map(right);
    let mut grid = Grid::new(figures.into_iter().chain([left("")])).in_order_of("from");
    let mut so_far = 0;
    for BucketRange { from, to, count } in buckets {
        so_far = total([so_far, count]);
        let shares = [count, so_far].map(|part| Cell::share(part, measure.count));
        let bar = Cell::Bar(count as f64 / tallest as f64);
        grid.push([from, to, count].map(Cell::Count).into_iter().chain(shares).chain([bar]));
    }
    grid
}

/// With `2^bits` buckets for each power of two.
fn at_resolution(measure: &Measure, bits: u32) -> Vec<BucketRange> {
    let Some(distribution) = measure.distribution() else {
        let ends = measure.min.zip(measure.max);
        return Vec::from_iter(ends.map(|(from, to)| BucketRange {
            from,
            to,
            count: measure.count,
        }));
    };
    let mut buckets: Vec<BucketRange> = Vec::new();
    for (value, count) in distribution {
        let low_bits = (1 << value.max(1).ilog2().saturating_sub(bits)) - 1;
        let from = (value & !low_bits).max(measure.min.unwrap_or(0));
        match buckets.last_mut().filter(|last| last.from == from) {
            Some(last) => last.count = total([last.count, count]),
            None => buckets.push(BucketRange { from, to: value | low_bits, count }),
        }
    }
    // The last bucket also holds whatever was too large to record.
    if let Some((last, max)) = buckets.last_mut().zip(measure.max) {
        last.to = max;
    }
    buckets
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends(buckets: Vec<BucketRange>) -> Vec<(u64, u64, u64)> {
        buckets.into_iter().map(|bucket| (bucket.from, bucket.to, bucket.count)).collect()
    }

    #[test]
    fn buckets_widen_with_their_values_and_stop_at_the_extremes() {
        let histogram = vec![(255, 1), (256, 2), (300, 3), (1024, 4), (1 << 32, 5)];
        let (min, max) = (Some(255), Some(u64::MAX));
        let mut measure = Measure { count: 15, min, max, histogram, ..Measure::default() };
        let last = (1 << 32, u64::MAX, 5);
        assert_eq!(
            ends(buckets(&measure)),
            [(255, 255, 1), (256, 257, 2), (300, 301, 3), (1024, 1031, 4), last]
        );
        assert_eq!(
            ends(at_resolution(&measure, 0)),
            [(255, 255, 1), (256, 511, 5), (1024, 2047, 4), last]
        );
        measure.histogram.clear();
        assert_eq!(ends(buckets(&measure)), [(255, u64::MAX, 15)]);
    }
}
