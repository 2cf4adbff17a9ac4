//! A comparison for a spreadsheet: one figure to a row. Columns may be added at the end.

use serde::Serialize;

use super::comparison::Comparison;
use super::rule::Compared;
use super::traffic::{Presence, TrafficChange};
use crate::observation::Sender;
use crate::report::csv::{text_cell, writer};

#[derive(Default, Serialize)]
struct CsvRow {
    kind: &'static str,
    sender: Option<&'static str>,
    #[serde(rename = "type")]
    name: String,
    metric: String,
    per_compilation: bool,
    before: Option<f64>,
    before_min: Option<f64>,
    before_max: Option<f64>,
    after: Option<f64>,
    after_min: Option<f64>,
    after_max: Option<f64>,
    change_percent: Option<f64>,
    percent_of_total: Option<f64>,
    verdict: Option<&'static str>,
    presence: Option<&'static str>,
}

pub fn render(comparison: &Comparison) -> anyhow::Result<String> {
    let mut writer = writer(Vec::new());
    let traffic = |kind, traffic: &TrafficChange| {
        traffic.metrics().map(|(metric, judged)| CsvRow {
            sender: traffic.sender.map(Sender::name),
            per_compilation: comparison.per_compilation,
            percent_of_total: rounded(judged.percent_of_total),
            verdict: Some(judged.verdict.name()),
            ..CsvRow::new(kind, metric.name(), judged.pair)
        })
    };
    for record in comparison.totals.iter().flat_map(|total| traffic("total", total)) {
        writer.serialize(record)?;
    }
    writer.serialize(CsvRow::new("total", "compilations", comparison.compilations))?;
    for change in &comparison.types {
        for record in traffic("type", &change.traffic) {
            let presence = change.presence.map(Presence::name);
            writer.serialize(CsvRow {
                name: text_cell(&change.name).into(),
                presence,
                ..record
            })?;
        }
    }
    for change in comparison.methods.iter().flat_map(|changes| &changes.named) {
        for (metric, pair) in change.figures() {
            let name = text_cell(&change.name).into();
            writer.serialize(CsvRow { name, ..CsvRow::new("method", metric, pair) })?;
        }
    }
    if let Some(time) = &comparison.time {
        for figure in &time.figures {
            let per_compilation = time.per_compilation && figure.is_sum;
            let record = CsvRow::new("time", figure.key, figure.pair);
            writer.serialize(CsvRow { per_compilation, ..record })?;
        }
        for &(outcome, level, pair) in &time.durations_us {
            let metric = format!("duration_mean_us.{}.{}", outcome.key(), level.name());
            writer.serialize(CsvRow::new("time", &metric, pair))?;
        }
        for (name, pair) in &time.waits_us {
            writer.serialize(CsvRow {
                name: text_cell(name).into(),
                per_compilation: time.per_compilation,
                percent_of_total: rounded(pair.percent_of(time.all_waits_us)),
                ..CsvRow::new("query", "wait_us", *pair)
            })?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

impl CsvRow {
    fn new(kind: &'static str, metric: &str, pair: Compared) -> Self {
        let [[before, before_min, before_max], [after, after_min, after_max]] =
            [pair.before, pair.after].map(|sample| match sample {
                Some(sample) => [sample.median, sample.min, sample.max].map(|v| rounded(Some(v))),
                None => [None; 3],
            });
        Self {
            kind,
            metric: metric.to_owned(),
            before,
            before_min,
            before_max,
            after,
            after_min,
            after_max,
            change_percent: rounded(pair.percent()),
            ..Self::default()
        }
    }
}

fn rounded(value: Option<f64>) -> Option<f64> {
    // Adding 0 turns -0 into 0.
    value.map(|value| (value * 1e6).round() / 1e6 + 0.0)
}
