//! Exact moments of a set of values, and their distribution.

use serde::{Deserialize, Serialize};

use super::{add_count, total};

/// A field that is `None` is unknown, as after a subtraction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Measure {
    pub count: u64,
    pub sum: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub squares: Option<u128>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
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
        let (count, sum) = (u128::from(self.count), u128::from(self.sum));
        let squares = self.squares.filter(|_| count > 0)?;
        if count == 1 {
            return Some(0.0);
        }
        // Subtracting in integers keeps the digits that floating point would cancel.
        let whole = squares.saturating_sub(sum * sum / count) as f64;
        let fraction = (sum * sum % count) as f64 / count as f64;
        Some(((whole - fraction).max(0.0) / (count - 1) as f64).sqrt())
    }

    /// The histogram, if it covers every value, with its edges moved inside min and max.
    pub fn distribution(&self) -> Option<impl Iterator<Item = (u64, u64)> + Clone + '_> {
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
        Some(self.max.filter(|_| rank == u128::from(self.count)).unwrap_or(value))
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
        self.add_buckets(&other.histogram);
    }

    pub(crate) fn add_buckets(&mut self, buckets: &[(u64, u64)]) {
        self.histogram.extend_from_slice(buckets);
        self.histogram.sort();
        self.histogram.dedup_by(|next, kept| {
            let same = next.0 == kept.0;
            if same {
                add_count(&mut kept.1, &next.1);
            }
            same
        });
    }
}
