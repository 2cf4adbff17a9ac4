//! Histograms, and with them the sizes of each type: all that `message-size-stats` adds.

use hdrhistogram::Histogram;

/// Buckets at most 1/128 wide.
const SIGNIFICANT_DIGITS: u8 = 2;
/// Any size, and 71 minutes in microseconds. A longer time falls into the last bucket.
const HIGHEST: u64 = u32::MAX as u64;
/// 48 MiB. Every type of OpenJ9 at its largest needs under half of it.
const MAX_BUCKETS: usize = 6 << 20;

/// Each has only the buckets that its largest value needs.
#[derive(Clone, Debug, Default)]
pub struct Histograms {
    by_number: Vec<Option<Histogram<u64>>>,
    buckets: usize,
}

impl Histograms {
    /// Returns whether there was room for the value.
    #[inline]
    pub fn record(&mut self, number: usize, value: u64) -> bool {
        let value = value.min(HIGHEST);
        let known = self.by_number.get_mut(number).and_then(Option::as_mut);
        known.is_some_and(|it| it.record(value).is_ok()) || self.grow(number, value).is_some()
    }

    /// The (lower edge, count) pairs of the buckets in use.
    pub fn buckets(&self, number: usize) -> Vec<(u64, u64)> {
        let Some(Some(histogram)) = self.by_number.get(number) else { return Vec::new() };
        let lower_edge = |value| histogram.lowest_equivalent(value);
        histogram
            .iter_recorded()
            .map(|it| (lower_edge(it.value_iterated_to()), it.count_at_value()))
            .collect()
    }

    #[cold]
    fn grow(&mut self, number: usize, value: u64) -> Option<()> {
        if self.buckets >= MAX_BUCKETS {
            return None;
        }
        let mut larger = Histogram::new_with_max(value.max(2), SIGNIFICANT_DIGITS).ok()?;
        larger.record(value).ok()?;
        self.by_number.resize(self.by_number.len().max(number + 1), None);
        if let Some(smaller) = &self.by_number[number] {
            larger.add(smaller).ok()?;
            self.buckets -= smaller.distinct_values();
        }
        self.buckets += larger.distinct_values();
        self.by_number[number] = Some(larger);
        Some(())
    }
}
