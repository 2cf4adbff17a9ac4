//! Stands in for `histograms` without the feature `message-size-stats`.

#[derive(Clone, Debug, Default)]
pub struct Histograms {}

impl Histograms {
    pub fn record(&mut self, _number: usize, _value: u64) -> bool {
        true
    }

    pub fn buckets(&self, _number: usize) -> Vec<(u64, u64)> {
        Vec::new()
    }
}
