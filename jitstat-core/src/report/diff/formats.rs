//! Prints a comparison in any format.

use std::collections::BTreeMap;

use serde::Serialize;

use super::changes::{Compared, Judged, Presence, TimeChanges, Tolerance, TrafficChange, Verdict};
use super::{ComparedRun, Comparison, alerts, notes, view, warnings};
use crate::fmt::{counted, printable};
use crate::observation::{Level, Sender, Source};
use crate::report::csv::{text_cell, writer};
use crate::report::html;
use crate::report::text::{FAINT, PLAIN, TextReport, style};
use crate::report::view::{Cell, Grid, GridColumn, RowKind, Sample, Section, Tone};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiffFormat {
    Text,
    Markdown,
    Csv,
    Json,
    Html,
}

impl Comparison<'_> {
    pub fn render(&self, format: DiffFormat, color: bool) -> anyhow::Result<String> {
        match format {
            DiffFormat::Text => Ok(text(self, color)),
            DiffFormat::Markdown => Ok(markdown(self)),
            DiffFormat::Csv => csv(self),
            DiffFormat::Json => json(self),
            DiffFormat::Html => html::render(&view::of(self, Some(html::MAX_ROWS))),
        }
    }

    /// What must be read before any figure.
    pub fn alerts(&self) -> Vec<String> {
        alerts(self)
    }

    pub fn warnings(&self) -> Vec<String> {
        warnings(self)
    }

    pub fn notes(&self) -> Vec<String> {
        notes(self)
    }

    /// Names each type and total that fails the gate, with its change.
    pub fn failures(&self) -> Vec<String> {
        view::failures(self)
    }
}

pub fn text(comparison: &Comparison, color: bool) -> String {
    let (view, mut report) = (view::of(comparison, None), TextReport::new(color));
    if !view.alerts.is_empty() {
        report.title("Inputs", "");
        view.alerts.iter().for_each(|alert| report.finding(alert));
    }
    for section in &view.sections {
        if section.detail {
            report.title(&section.title, &format!("{} (--all lists them)", section.lead));
        } else {
            report.section(section);
        }
    }
    report.title("Notes", "");
    view.origin.iter().for_each(|side| report.sentence(PLAIN, side));
    report.sentence(FAINT, &view::rule(comparison));
    view.notes.iter().for_each(|note| report.sentence(PLAIN, &format!("Note: {note}")));
    for warning in warnings(comparison) {
        report.sentence(style(Tone::Caution), &format!("Warning: {warning}"));
    }
    report.title("Result", &view.headline.text);
    view::failures(comparison).iter().for_each(|grown| report.sentence(style(Tone::Bad), grown));
    report.into_text()
}

/// GitHub refuses a comment of over 65,536 characters. These shares keep one below that.
const TYPES_BYTES: usize = 20_000;
const TABLE_BYTES: usize = 6_000;
const METHODS_BYTES: usize = 4_000;
const ALERT_BYTES: usize = 2_000;
const LIST_BYTES: usize = 8_000;

pub fn markdown(comparison: &Comparison) -> String {
    let view = view::of(comparison, None);
    let mut blocks = vec![format!("### {}", view.headline.text)];
    let warning = |text: &str| format!("**Warning:** {}", prose(text));
    if !view.alerts.is_empty() {
        blocks.push(within(
            ALERT_BYTES,
            view.alerts.iter().map(|a| format!("- {}", warning(&a.text))),
        ));
    }
    blocks.extend(view.sections.iter().map(section));
    let warnings = warnings(comparison).into_iter().map(|text| warning(&text));
    let sides = view.origin.iter().map(|side| prose(side));
    let notes = view.notes.iter().map(|note| format!("Note: {}", prose(note)));
    blocks.push(within(
        LIST_BYTES,
        warnings.chain(sides).chain(notes).map(|item| format!("- {item}")),
    ));
    blocks.push(format!("<sub>{}</sub>", view::rule(comparison)));
    blocks.join("\n\n") + "\n"
}

fn section(section: &Section) -> String {
    let heading = section.heading();
    let open = |budget| format!("**{heading}**\n\n{}", table(&section.grid, budget));
    let collapsed = |budget| {
        let table = table(&section.grid, budget);
        let remarks = section.remarks.iter().map(|remark| format!("{}.\n\n", prose(remark)));
        let remarks = String::from_iter(remarks);
        format!("<details><summary>{heading}</summary>\n\n{table}\n\n{remarks}</details>")
    };
    match section.id {
        _ if section.detail => format!("{heading}."),
        "totals" => open(TABLE_BYTES),
        "types" => open(TYPES_BYTES),
        "unchanged" => collapsed(TYPES_BYTES / 2),
        "methods" | "cheaper-methods" => collapsed(METHODS_BYTES),
        _ => collapsed(TABLE_BYTES),
    }
}

fn table(grid: &Grid, budget: usize) -> String {
    let applies = |index: usize| grid.rows.iter().any(|row| row.cells[index] != Cell::Blank);
    let line = |cell: &dyn Fn(usize, &GridColumn) -> String| {
        let columns = grid.columns.iter().enumerate().filter(|&(index, _)| applies(index));
        let cells: String =
            columns.map(|(at, column)| format!(" {} |", cell(at, column))).collect();
        format!("|{cells}")
    };
    let heading = line(&|_, column| column.title[..1].to_uppercase() + &column.title[1..]);
    let alignment = line(&|_, column| if column.numeric { "--:" } else { ":--" }.to_owned());
    let rows = grid.rows.iter().map(|row| {
        line(&|index, column| match &row.cells[index] {
            Cell::Name(_) if row.kind == RowKind::Continued => String::new(),
            Cell::Name(name) => code(name),
            cell if column.heading == "verdict" && row.tone == Tone::Bad => {
                format!("**{}**", cell.text())
            }
            cell => cell.text_with_range().replace('<', "&lt;"),
        })
    });
    format!("{heading}\n{alignment}\n{}", within(budget, rows))
}

/// Joins the lines that fit, and says how many did not.
fn within(budget: usize, lines: impl Iterator<Item = String>) -> String {
    let (mut kept, mut used, mut left_out) = (Vec::new(), 0, 0);
    for line in lines {
        used += line.len() + 1;
        if used <= budget { kept.push(line) } else { left_out += 1 }
    }
    if left_out > 0 {
        let lines = counted(left_out, "more line");
        kept.push(format!("\n{lines} left out; `--format text` has them all."));
    }
    kept.join("\n")
}

/// Untrusted text as code, inside which GitHub makes no link, mention or emoji.
fn code(text: &str) -> String {
    let text = printable(text);
    let is_tame = |c: char| c.is_alphanumeric() || "_-./#:,()%+".contains(c);
    if !text.is_empty() && text.chars().all(is_tame) {
        return format!("`{text}`");
    }
    // Backticks cannot hold a backtick or a table's bar safely. A character reference can.
    let escape = |c: char| match c.is_ascii_punctuation() {
        true => format!("&#{};", u32::from(c)),
        false => c.to_string(),
    };
    format!("<code>{}</code>", text.chars().map(escape).collect::<String>())
}

/// A sentence that may quote untrusted text: whatever is not a plain word or number becomes code.
fn prose(text: &str) -> String {
    let word = |word: &str| {
        let inner = word.trim_start_matches('(');
        let opening = word.strip_suffix(inner).unwrap_or_default();
        let core = inner.trim_end_matches([',', ';', ':', '.', ')']);
        let closing = inner.strip_prefix(core).unwrap_or_default();
        let is_plain = core.chars().all(|c| c.is_alphanumeric() || c == '\'')
            || core.chars().all(|c| c.is_ascii_digit() || ".,%".contains(c));
        if is_plain { word.to_owned() } else { format!("{opening}{}{closing}", code(core)) }
    };
    text.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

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

pub fn json(comparison: &Comparison) -> anyhow::Result<String> {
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
        warnings: [alerts(comparison), warnings(comparison)].concat(),
        notes: notes(comparison),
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

pub fn csv(comparison: &Comparison) -> anyhow::Result<String> {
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
