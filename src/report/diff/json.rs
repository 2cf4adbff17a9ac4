//! A comparison for programs. Keys may be added; none is removed or changes its meaning.

use std::collections::BTreeMap;

use serde::Serialize;

use super::rule::{Pair, Sample, Tolerance, Verdict};
use super::time::Time;
use super::traffic::{Judged, Presence, Traffic};
use super::{Comparison, Run};
use crate::observation::{Level, Sender, Source};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    jitstat_diff: u32,
    grown: bool,
    failed: bool,
    tolerance_percent: Tolerance,
    per_compilation: bool,
    before: Vec<Input<'a>>,
    after: Vec<Input<'a>>,
    totals: Vec<Entry<'a>>,
    types: Vec<Entry<'a>>,
    time: Option<Times<'a>>,
    warnings: Vec<String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Input<'a> {
    input: &'a str,
    observed_by: Vec<Source>,
    compilations: Option<u64>,
}

#[derive(Serialize)]
struct Entry<'a> {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    sender: Option<&'static str>,
    verdict: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    presence: Option<&'static str>,
    messages: Metric,
    bytes: Metric,
}

#[derive(Serialize)]
struct Metric {
    #[serde(flatten)]
    change: Change,
    percent_of_total: Option<f64>,
    verdict: &'static str,
}

#[derive(Serialize)]
struct Change {
    before: Option<Sample>,
    after: Option<Sample>,
    change_percent: Option<f64>,
}

#[derive(Serialize)]
struct Times<'a> {
    per_compilation: bool,
    figures: BTreeMap<&'static str, Change>,
    durations: Vec<Duration>,
    queries: Vec<Wait<'a>>,
}

#[derive(Serialize)]
struct Duration {
    outcome: &'static str,
    level: Level,
    mean_us: Change,
}

#[derive(Serialize)]
struct Wait<'a> {
    #[serde(rename = "type")]
    name: &'a str,
    wait_us: Change,
}

pub fn render(comparison: &Comparison) -> anyhow::Result<String> {
    let input = |run| Input::of(run, &comparison.senders);
    let types = comparison.types.iter().map(|change| Entry {
        name: Some(&change.name),
        presence: change.presence.map(Presence::name),
        ..Entry::from(&change.traffic)
    });
    let document = Document {
        jitstat_diff: FORMAT_VERSION,
        grown: comparison.has(Verdict::Grown),
        failed: comparison.fails(),
        tolerance_percent: comparison.tolerance(),
        per_compilation: comparison.per_compilation,
        before: comparison.before.iter().map(input).collect(),
        after: comparison.after.iter().map(input).collect(),
        totals: comparison.totals.iter().map(Entry::from).collect(),
        types: types.collect(),
        time: comparison.time.as_ref().map(Times::from),
        warnings: comparison.warnings(),
        notes: comparison.notes(),
    };
    Ok(without_control_codes(&serde_json::to_string_pretty(&document)?) + "\n")
}

/// JSON itself escapes only the control codes of ASCII, and a terminal obeys others too.
fn without_control_codes(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if character <= '~' {
            safe.push(character);
        } else {
            let mut units = [0; 2];
            safe.extend(character.encode_utf16(&mut units).iter().map(|u| format!("\\u{u:04x}")));
        }
    }
    safe
}

impl<'a> Input<'a> {
    fn of(run: &'a Run, senders: &[Option<Sender>]) -> Self {
        let observed_by = run.snapshot.observed_by.iter().copied().collect();
        Self { input: &run.label, observed_by, compilations: run.compilations(senders) }
    }
}

impl From<&Traffic> for Entry<'_> {
    fn from(traffic: &Traffic) -> Self {
        Self {
            name: None,
            sender: traffic.sender.map(Sender::name),
            verdict: traffic.verdict().name(),
            presence: None,
            messages: traffic.messages.into(),
            bytes: traffic.bytes.into(),
        }
    }
}

impl From<Judged> for Metric {
    fn from(Judged { pair, verdict, percent_of_total }: Judged) -> Self {
        Self { change: pair.into(), percent_of_total, verdict: verdict.name() }
    }
}

impl From<Pair> for Change {
    fn from(pair: Pair) -> Self {
        Self { before: pair.before, after: pair.after, change_percent: pair.percent() }
    }
}

impl<'a> From<&'a Time> for Times<'a> {
    fn from(time: &'a Time) -> Self {
        let durations = time.durations_us.iter().map(|&(outcome, level, pair)| Duration {
            outcome: outcome.key(),
            level,
            mean_us: pair.into(),
        });
        let waits = time.waits_us.iter().map(|(name, pair)| Wait { name, wait_us: (*pair).into() });
        Self {
            per_compilation: time.per_compilation,
            figures: time.figures.iter().map(|figure| (figure.key, figure.pair.into())).collect(),
            durations: durations.collect(),
            queries: waits.collect(),
        }
    }
}
