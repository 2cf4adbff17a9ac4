//! One metric and its series, as plain data that prometheus-client can encode.

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::buckets::MetricHistogram;
use crate::fmt::printable;

#[derive(Debug)]
pub struct MetricFamily {
    kind: MetricType,
    /// Without the `_total` or `_info` that its kind adds.
    name: &'static str,
    help: &'static str,
    /// Go before the labels of each series that is added.
    common: Vec<(&'static str, String)>,
    series: Vec<(Vec<(&'static str, String)>, SeriesValue)>,
}

#[derive(Debug)]
pub enum SeriesValue {
    /// Kept apart from reals, so that the text formats show every digit.
    Whole(u64),
    Real(f64),
    Histogram(MetricHistogram),
}

pub fn counter(name: &'static str, help: &'static str) -> MetricFamily {
    MetricFamily { kind: MetricType::Counter, name, help, common: Vec::new(), series: Vec::new() }
}

pub fn gauge(name: &'static str, help: &'static str) -> MetricFamily {
    MetricFamily { kind: MetricType::Gauge, ..counter(name, help) }
}

pub fn histogram(name: &'static str, help: &'static str) -> MetricFamily {
    MetricFamily { kind: MetricType::Histogram, ..counter(name, help) }
}

pub fn info(name: &'static str, help: &'static str) -> MetricFamily {
    MetricFamily { kind: MetricType::Info, ..counter(name, help) }
}

impl MetricFamily {
    /// Gives these labels to the series that are added from here on.
    pub fn labelled(self, labels: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        let common = labels.into_iter().map(|(name, text)| (name, label_value(&text))).collect();
        Self { common, ..self }
    }

    /// One series for each set of values of the labels.
    pub fn by<'a, const N: usize>(
        mut self,
        labels: [&'static str; N],
        series: impl IntoIterator<Item = ([&'a str; N], SeriesValue)>,
    ) -> Self {
        self.series.extend(series.into_iter().map(|(texts, value)| {
            let own = labels.into_iter().zip(texts.map(label_value));
            (self.common.iter().cloned().chain(own).collect(), value)
        }));
        self
    }

    /// One series without labels, if its value is known.
    pub fn of(self, value: Option<SeriesValue>) -> Self {
        self.by([], value.map(|value| ([], value)))
    }
}

/// The encoders escape what would break their syntax, but not what a terminal obeys. Backslashes
/// are doubled first, so that two names never become one series.
fn label_value(text: &str) -> String {
    printable(&text.replace('\\', r"\\")).into_owned()
}

impl Collector for MetricFamily {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        if self.series.is_empty() {
            return Ok(());
        }
        let mut family = encoder.encode_descriptor(self.name, self.help, None, self.kind)?;
        for (labels, value) in &self.series {
            let mut series = family.encode_family(labels)?;
            match (self.kind, value) {
                (MetricType::Info, _) => series.encode_info(&[("", ""); 0]),
                (MetricType::Counter, SeriesValue::Whole(value)) => {
                    series.encode_counter::<NoLabelSet, _, u64>(value, None)
                }
                (MetricType::Counter, SeriesValue::Real(value)) => {
                    series.encode_counter::<NoLabelSet, _, u64>(value, None)
                }
                (_, SeriesValue::Whole(value)) => series.encode_gauge(value),
                (_, SeriesValue::Real(value)) => series.encode_gauge(value),
                (_, SeriesValue::Histogram(histogram)) => histogram.encode(&mut series),
            }?;
        }
        Ok(())
    }
}
