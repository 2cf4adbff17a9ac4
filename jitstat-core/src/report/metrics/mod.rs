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

/// The body of a scrape.
pub fn render(
    snapshot: &Snapshot,
    process: &Process,
    exposition: Exposition,
) -> anyhow::Result<Vec<u8>> {
    render_with_clients(snapshot, 0, process, exposition)
}

/// Like [`render`], with series for each of the `clients` clients that sent a message last.
pub fn render_with_clients(
    snapshot: &Snapshot,
    clients: usize,
    process: &Process,
    exposition: Exposition,
) -> anyhow::Result<Vec<u8>> {
    let mut all = families::all(snapshot);
    if clients > 0 {
        all.extend(families::clients(snapshot, clients));
    }
    all.extend(families::process(process));
    let mut registry = Registry::default();
    for family in all {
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
