//! One metric and its series, as plain data that prometheus-client can encode.

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::buckets::Histogram;
use crate::printable::printable;

#[derive(Debug)]
pub struct Family {
    kind: MetricType,
    /// Without the `_total` or `_info` that its kind adds.
    name: &'static str,
    help: &'static str,
    series: Vec<(Vec<(&'static str, String)>, Value)>,
}

#[derive(Debug)]
pub enum Value {
    /// Kept apart from reals, so that the text formats show every digit.
    Whole(u64),
    Real(f64),
    Histogram(Histogram),
}

pub fn counter(name: &'static str, help: &'static str) -> Family {
    Family { kind: MetricType::Counter, name, help, series: Vec::new() }
}

pub fn gauge(name: &'static str, help: &'static str) -> Family {
    Family { kind: MetricType::Gauge, ..counter(name, help) }
}

pub fn histogram(name: &'static str, help: &'static str) -> Family {
    Family { kind: MetricType::Histogram, ..counter(name, help) }
}

pub fn info(name: &'static str, help: &'static str) -> Family {
    Family { kind: MetricType::Info, ..counter(name, help) }
}

impl Family {
    /// One series for each set of values of the labels.
    pub fn by<'a, const N: usize>(
        mut self,
        labels: [&'static str; N],
        series: impl IntoIterator<Item = ([&'a str; N], Value)>,
    ) -> Self {
        self.series.extend(series.into_iter().map(|(texts, value)| {
            (labels.into_iter().zip(texts.map(label_value)).collect(), value)
        }));
        self
    }

    /// One series without labels, if its value is known.
    pub fn of(self, value: Option<Value>) -> Self {
        self.by([], value.map(|value| ([], value)))
    }
}

/// The encoders escape what would break their syntax, but not what a terminal obeys. Backslashes
/// are doubled first, so that two names never become one series.
fn label_value(text: &str) -> String {
    printable(&text.replace('\\', r"\\")).into_owned()
}

impl Collector for Family {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        if self.series.is_empty() {
            return Ok(());
        }
        let mut family = encoder.encode_descriptor(self.name, self.help, None, self.kind)?;
        for (labels, value) in &self.series {
            let mut series = family.encode_family(labels)?;
            match (self.kind, value) {
                (MetricType::Info, _) => series.encode_info(&[("", ""); 0]),
                (MetricType::Counter, Value::Whole(value)) => {
                    series.encode_counter::<NoLabelSet, _, u64>(value, None)
                }
                (MetricType::Counter, Value::Real(value)) => {
                    series.encode_counter::<NoLabelSet, _, u64>(value, None)
                }
                (_, Value::Whole(value)) => series.encode_gauge(value),
                (_, Value::Real(value)) => series.encode_gauge(value),
                (_, Value::Histogram(histogram)) => histogram.encode(&mut series),
            }?;
        }
        Ok(())
    }
}
