//! A snapshot as Prometheus metrics. prometheus-client only encodes: it never sees a message.

mod families;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::Context;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, MetricEncoder, NativeHistogram, NativeHistogramBuckets, NoLabelSet,
    prometheus_protobuf, prometheus_text, text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub use self::families::Process;
use crate::fmt::printable;
use crate::snapshot::{Measure, Snapshot, total};

/// The body of a scrape, with series for each of the `clients` clients that sent a message last.
pub fn render(
    snapshot: &Snapshot,
    clients: usize,
    process: &Process,
    exposition: Exposition,
) -> anyhow::Result<Vec<u8>> {
    let mut registry = Registry::default();
    for family in families::all(snapshot, clients, process) {
        registry.register_collector(Box::new(family));
    }
    let mut body = String::new();
    let written = match exposition {
        Exposition::Text => prometheus_text::encode(&mut body, &registry),
        Exposition::OpenMetrics => text::encode(&mut body, &registry),
        Exposition::Protobuf => return Ok(prometheus_protobuf::encode_to_vec(&registry)?),
    };
    written.context("cannot encode the metrics")?;
    Ok(body.into_bytes())
}

/// The format of a scrape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposition {
    /// Text format 0.0.4, which every scraper reads.
    Text,
    OpenMetrics,
    /// The only one that carries native histograms.
    Protobuf,
}

impl Exposition {
    /// The best for an `Accept` header: the highest `q`, and among equals the first.
    /// A scraper that accepts none of them gets text, as from Prometheus's own exporters.
    pub fn accepted(accept: &str) -> Self {
        let wanted = accept.split(',').filter_map(Self::named).filter(|&(_, weight)| weight > 0.0);
        let best = wanted.reduce(|best, next| if next.1 > best.1 { next } else { best });
        best.map_or(Self::Text, |(exposition, _)| exposition)
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text => prometheus_text::CONTENT_TYPE,
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Protobuf => {
                "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited"
            }
        }
    }

    /// What one media range asks for, and its weight.
    fn named(range: &str) -> Option<(Self, f32)> {
        let range = range.to_ascii_lowercase();
        let mut parts = range.split(';').map(str::trim);
        let media_type = parts.next()?;
        let parameter = |name: &str| {
            let (_, value) =
                parts.clone().filter_map(|p| p.split_once('=')).find(|p| p.0.trim() == name)?;
            Some(value.trim().trim_matches('"'))
        };
        let exposition = match (media_type, parameter("version")) {
            ("text/plain", None | Some("0.0.4")) | ("text/*" | "*/*", _) => Self::Text,
            ("application/openmetrics-text", None | Some("1.0.0" | "0.0.1")) => Self::OpenMetrics,
            ("application/vnd.google.protobuf", _)
                if parameter("proto") == Some("io.prometheus.client.metricfamily")
                    && parameter("encoding") == Some("delimited") =>
            {
                Self::Protobuf
            }
            _ => return None,
        };
        Some((exposition, parameter("q").map_or(Some(1.0), |weight| weight.parse().ok())?))
    }
}

/// One metric and its series, as plain data that prometheus-client can encode.
#[derive(Debug)]
struct Family {
    kind: MetricType,
    /// Without the `_total` or `_info` that its kind adds.
    name: &'static str,
    help: &'static str,
    series: Vec<(Vec<(&'static str, String)>, Value)>,
}

#[derive(Debug)]
enum Value {
    /// Kept apart from reals, so that the text formats show every digit.
    Whole(u64),
    Real(f64),
    Histogram(Histogram),
}

impl Family {
    fn add(&mut self, labels: &[(&'static str, &str)], value: Value) {
        let labels = labels.iter().map(|&(name, text)| (name, label_value(text)));
        self.series.push((labels.collect(), value));
    }

    /// With one series without labels, if its value is known.
    fn of(mut self, value: Option<Value>) -> Self {
        self.series.extend(value.map(|value| (Vec::new(), value)));
        self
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

/// A native bucket is 2^(2^-SCHEMA) times as wide as the one before: 9%.
const SCHEMA: i32 = 3;
/// Values are whole bytes or microseconds, so only 0 falls below this. It must not be 0 itself, or
/// Prometheus would take an empty histogram for a classic one.
const ZERO_THRESHOLD: f64 = 1e-9;

/// The unit of a histogram, and its classic buckets.
#[derive(Debug)]
struct BucketScale {
    /// How many of the snapshot's units make one of Prometheus's.
    per_base_unit: f64,
    /// In the snapshot's unit.
    bounds: &'static [u64],
}

#[rustfmt::skip]
const BYTES: BucketScale = BucketScale {
    per_base_unit: 1.0,
    bounds: &[
        1 << 4, 1 << 5, 1 << 6, 1 << 7, 1 << 8, 1 << 9, 1 << 10, 1 << 11, 1 << 12, 1 << 13, 1 << 14,
        1 << 15, 1 << 16, 1 << 17, 1 << 18, 1 << 19, 1 << 20, 1 << 21, 1 << 22, 1 << 23, 1 << 24,
    ],
};

#[rustfmt::skip]
const MICROSECONDS: BucketScale = BucketScale {
    per_base_unit: 1e6,
    bounds: &[
        10, 25, 50, 100, 250, 500,
        1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
        1_000_000, 2_500_000, 5_000_000, 10_000_000, 25_000_000, 50_000_000, 100_000_000,
    ],
};

impl BucketScale {
    fn in_base_unit(&self, value: u64) -> f64 {
        value as f64 / self.per_base_unit
    }
}

/// A snapshot's fine buckets, regrouped into Prometheus's classic and native ones.
#[derive(Debug)]
struct Histogram {
    scale: &'static BucketScale,
    sum: u64,
    count: u64,
    /// One count for each bound, and one for what is above them all.
    classic: Vec<u64>,
    zeros: u64,
    native: BTreeMap<i32, u64>,
}

impl Histogram {
    /// Each fine bucket goes by its lower edge alone. Moving it inside min and max, as percentiles
    /// do, could shift it between two scrapes, and a bucket that shrinks looks like a restart.
    fn of<'a>(
        measures: impl IntoIterator<Item = &'a Measure>,
        scale: &'static BucketScale,
    ) -> Self {
        let classic = vec![0; scale.bounds.len() + 1];
        let mut histogram =
            Self { scale, sum: 0, count: 0, classic, zeros: 0, native: BTreeMap::new() };
        for measure in measures {
            histogram.sum = total([histogram.sum, measure.sum]);
            for &(value, count) in &measure.histogram {
                histogram.add(value, count);
            }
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
            let index = (octaves * f64::from(1 << SCHEMA)).ceil() as i32;
            *self.native.entry(index).or_default() += count;
        }
    }

    fn encode(&self, encoder: &mut MetricEncoder) -> std::fmt::Result {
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
            next_index = index + 1;
            last_count = count as i64;
        }
        (spans, deltas)
    }
}
