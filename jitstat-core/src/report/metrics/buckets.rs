//! Regroups the fine buckets of a snapshot into Prometheus's classic and native ones.

use std::collections::BTreeMap;

use prometheus_client::encoding::{
    MetricEncoder, NativeHistogram, NativeHistogramBuckets, NoLabelSet,
};

use crate::snapshot::{Measure, total};

/// A native bucket is 2^(2^-SCHEMA) times as wide as the one before: 9%.
const SCHEMA: i32 = 3;
/// Values are whole bytes or microseconds, so only 0 falls below this. It must not be 0 itself, or
/// Prometheus would take an empty histogram for a classic one.
const ZERO_THRESHOLD: f64 = 1e-9;

/// The unit of a histogram, and its classic buckets.
#[derive(Debug)]
pub struct BucketScale {
    /// How many of the snapshot's units make one of Prometheus's.
    per_base_unit: f64,
    /// In the snapshot's unit.
    bounds: &'static [u64],
}

#[rustfmt::skip]
pub const BYTES: BucketScale = BucketScale {
    per_base_unit: 1.0,
    bounds: &[
        1 << 4, 1 << 5, 1 << 6, 1 << 7, 1 << 8, 1 << 9, 1 << 10, 1 << 11, 1 << 12, 1 << 13, 1 << 14,
        1 << 15, 1 << 16, 1 << 17, 1 << 18, 1 << 19, 1 << 20, 1 << 21, 1 << 22, 1 << 23, 1 << 24,
    ],
};

#[rustfmt::skip]
pub const MICROSECONDS: BucketScale = BucketScale {
    per_base_unit: 1e6,
    bounds: &[
        10, 25, 50, 100, 250, 500,
        1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
        1_000_000, 2_500_000, 5_000_000, 10_000_000, 25_000_000, 50_000_000, 100_000_000,
    ],
};

impl BucketScale {
    pub fn in_base_unit(&self, value: u64) -> f64 {
        value as f64 / self.per_base_unit
    }
}

#[derive(Debug)]
pub struct MetricHistogram {
    scale: &'static BucketScale,
    sum: u64,
    count: u64,
    /// One count for each bound, and one for what is above them all.
    classic: Vec<u64>,
    zeros: u64,
    native: BTreeMap<i32, u64>,
}

impl MetricHistogram {
    /// Each fine bucket goes by its lower edge alone. Moving it inside min and max, as percentiles
    /// do, could shift it between two scrapes, and a bucket that shrinks looks like a restart.
    pub fn of<'a>(
        measures: impl IntoIterator<Item = &'a Measure>,
        scale: &'static BucketScale,
    ) -> Self {
        let classic = vec![0; scale.bounds.len() + 1];
        let mut histogram =
            Self { scale, sum: 0, count: 0, classic, zeros: 0, native: BTreeMap::new() };
        for measure in measures {
            histogram.sum = total([histogram.sum, measure.sum]);
            measure.histogram.iter().for_each(|&(value, count)| histogram.add(value, count));
        }
        histogram
    }

    fn add(&mut self, value: u64, count: u64) {
        // A resumed file may hold any counts, and native buckets are sent as signed differences.
        let count = count.min(i64::MAX as u64 - self.count);
        self.count += count;
        self.classic[self.scale.bounds.partition_point(|&bound| bound < value)] += count;
        if value == 0 {
            self.zeros += count;
        } else {
            let octaves = self.scale.in_base_unit(value).log2();
            *self.native.entry((octaves * f64::from(1 << SCHEMA)).ceil() as i32).or_default() +=
                count;
        }
    }

    pub fn encode(&self, encoder: &mut MetricEncoder) -> std::fmt::Result {
        let bounds = self.scale.bounds.iter().map(|&bound| self.scale.in_base_unit(bound));
        let classic: Vec<_> =
            bounds.chain([f64::INFINITY]).zip(self.classic.iter().copied()).collect();
        let (spans, deltas) = self.native_layout();
        let native = NativeHistogram {
            schema: SCHEMA,
            zero_threshold: ZERO_THRESHOLD,
            zero_count: self.zeros,
            negative: NativeHistogramBuckets { spans: &[], deltas: &[] },
            positive: NativeHistogramBuckets { spans: &spans, deltas: &deltas },
            created: None,
        };
        let sum = self.scale.in_base_unit(self.sum);
        encoder.encode_histogram_with_native::<NoLabelSet>(sum, self.count, &classic, None, native)
    }

    /// Each run of buckets as (gap before it, length), and each count as a step from the last.
    fn native_layout(&self) -> (Vec<(i32, u32)>, Vec<i64>) {
        let (mut spans, mut deltas) = (Vec::<(i32, u32)>::new(), Vec::new());
        let (mut next_index, mut last_count) = (0, 0);
        for (&index, &count) in &self.native {
            match spans.last_mut() {
                Some((_, length)) if index == next_index => *length += 1,
                _ => spans.push((index - next_index, 1)),
            }
            deltas.push(count as i64 - last_count);
            (next_index, last_count) = (index + 1, count as i64);
        }
        (spans, deltas)
    }
}
