//! A comparison for programs. Keys may be added; none is removed or changes its meaning.

use std::collections::BTreeMap;

use serde::Serialize;

use super::caveats;
use super::comparison::Comparison;
use super::rule::{Compared, Tolerance, Verdict};
use super::run::ComparedRun;
use super::time::TimeChanges;
use super::traffic::{Judged, Presence, TrafficChange};
use crate::observation::{Level, Sender, Source};
use crate::report::view::Sample;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
struct JsonDocument<'a> {
    jitstat_diff: u32,
    grown: bool,
    failed: bool,
    tolerance_percent: Tolerance,
    per_compilation: bool,
    before: Vec<JsonInput<'a>>,
    after: Vec<JsonInput<'a>>,
    totals: Vec<JsonEntry<'a>>,
    types: Vec<JsonEntry<'a>>,
    time: Option<JsonTimes<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    methods: Option<Vec<JsonMethod<'a>>>,
    warnings: Vec<String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct JsonInput<'a> {
    input: &'a str,
    observed_by: Vec<Source>,
    compilations: Option<u64>,
}

#[derive(Serialize)]
struct JsonEntry<'a> {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    sender: Option<&'static str>,
    verdict: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    presence: Option<&'static str>,
    messages: JsonMetric,
    bytes: JsonMetric,
}

#[derive(Serialize)]
struct JsonMetric {
    #[serde(flatten)]
    change: JsonChange,
    percent_of_total: Option<f64>,
    verdict: &'static str,
}

#[derive(Serialize)]
struct JsonChange {
    before: Option<Sample>,
    after: Option<Sample>,
    change_percent: Option<f64>,
}

#[derive(Serialize)]
struct JsonTimes<'a> {
    per_compilation: bool,
    figures: BTreeMap<&'static str, JsonChange>,
    durations: Vec<JsonDuration>,
    queries: Vec<JsonWait<'a>>,
}

#[derive(Serialize)]
struct JsonDuration {
    outcome: &'static str,
    level: Level,
    mean_us: JsonChange,
}

#[derive(Serialize)]
struct JsonWait<'a> {
    #[serde(rename = "type")]
    name: &'a str,
    wait_us: JsonChange,
}

#[derive(Serialize)]
struct JsonMethod<'a> {
    method: &'a str,
    #[serde(flatten)]
    figures: BTreeMap<&'static str, JsonChange>,
}

pub fn render(comparison: &Comparison) -> anyhow::Result<String> {
    let input = |run| JsonInput::of(run, &comparison.senders);
    let types = comparison.types.iter().map(|change| JsonEntry {
        name: Some(&change.name),
        presence: change.presence.map(Presence::name),
        ..JsonEntry::from(&change.traffic)
    });
    let document = JsonDocument {
        jitstat_diff: FORMAT_VERSION,
        grown: comparison.has(Verdict::Grown),
        failed: comparison.fails(),
        tolerance_percent: comparison.tolerance(),
        per_compilation: comparison.per_compilation,
        before: comparison.before.iter().map(input).collect(),
        after: comparison.after.iter().map(input).collect(),
        totals: comparison.totals.iter().map(JsonEntry::from).collect(),
        types: types.collect(),
        time: comparison.time.as_ref().map(JsonTimes::from),
        methods: comparison.methods.as_ref().map(|changes| {
            let methods = changes.named.iter().map(|change| JsonMethod {
                method: &change.name,
                figures: change.figures().map(|(key, pair)| (key, pair.into())).into(),
            });
            methods.collect()
        }),
        warnings: [caveats::alerts(comparison), caveats::warnings(comparison)].concat(),
        notes: caveats::notes(comparison),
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

impl<'a> JsonInput<'a> {
    fn of(run: &'a ComparedRun, senders: &[Option<Sender>]) -> Self {
        let observed_by = run.snapshot.observed_by.iter().copied().collect();
        Self { input: &run.label, observed_by, compilations: run.compilations(senders) }
    }
}

impl From<&TrafficChange> for JsonEntry<'_> {
    fn from(traffic: &TrafficChange) -> Self {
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

impl From<Judged> for JsonMetric {
    fn from(Judged { pair, verdict, percent_of_total }: Judged) -> Self {
        Self { change: pair.into(), percent_of_total, verdict: verdict.name() }
    }
}

impl From<Compared> for JsonChange {
    fn from(pair: Compared) -> Self {
        Self { before: pair.before, after: pair.after, change_percent: pair.percent() }
    }
}

impl<'a> From<&'a TimeChanges> for JsonTimes<'a> {
    fn from(time: &'a TimeChanges) -> Self {
        let durations = time.durations_us.iter().map(|&(outcome, level, pair)| JsonDuration {
            outcome: outcome.key(),
            level,
            mean_us: pair.into(),
        });
        let waits =
            time.waits_us.iter().map(|(name, pair)| JsonWait { name, wait_us: (*pair).into() });
        Self {
            per_compilation: time.per_compilation,
            figures: time.figures.iter().map(|figure| (figure.key, figure.pair.into())).collect(),
            durations: durations.collect(),
            queries: waits.collect(),
        }
    }
}
