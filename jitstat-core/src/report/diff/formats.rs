//! Prints a comparison: for a terminal, a page, a pull request, a program or a spreadsheet.

use std::collections::BTreeSet;

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use super::changes::{Compared, Presence, TrafficChange, Verdict};
use super::costs::{DurationChange, WaitChange};
use super::{ComparedRun, Comparison, view};
use crate::fmt::{ascii_json, counted, printable};
use crate::observation::{Sender, Source};
use crate::report::csv::{text_cell, writer};
use crate::report::html;
use crate::report::text::{FAINT, PLAIN, TextReport, style};
use crate::report::view::{
    Cell, Finding, Grid, GridColumn, RowKind, Section, SectionId, Tone, View,
};

const JSON_VERSION: u32 = 1;

/// GitHub refuses a comment of over 65,536 characters. These shares keep one below that.
const TYPES_BYTES: usize = 20_000;
const TABLE_BYTES: usize = 6_000;
const METHODS_BYTES: usize = 4_000;
const ALERT_BYTES: usize = 2_000;
const LIST_BYTES: usize = 8_000;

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
            DiffFormat::Json => {
                Ok(format!("{}\n", ascii_json(&serde_json::to_string_pretty(self)?)))
            }
            DiffFormat::Html => {
                let [before, after] = [self.before, self.after]
                    .map(|runs| runs.first().map(ComparedRun::name).unwrap_or_default());
                html::render(&for_a_page(self), &format!("{before} → {after}"))
            }
        }
    }
}

/// A page has every table, as far as it can hold it, and its warnings at the top.
fn for_a_page(comparison: &Comparison) -> View {
    let mut view = view::of(comparison, true);
    for Section { id, grid, remarks, .. } in &mut view.sections {
        let is_of_methods = matches!(id, SectionId::Methods | SectionId::CheaperMethods);
        if grid.rows.len() > html::MAX_ROWS && !is_of_methods {
            let left_out = counted(grid.rows.split_off(html::MAX_ROWS).len() as u64, "lesser row");
            remarks.push(format!("{left_out} left out; --format json has them all"));
        }
    }
    view.alerts.extend(comparison.warnings().into_iter().map(Finding::caution));
    view.notes.push(view::rule(comparison));
    view
}

/// It ends with its result, which a terminal keeps in view.
fn text(comparison: &Comparison, color: bool) -> String {
    let view = view::of(comparison, comparison.options.all);
    let mut report = TextReport::new(color);
    if !view.alerts.is_empty() {
        report.title("Inputs", "");
        report.findings(&view.alerts);
    }
    for section in &view.sections {
        if section.detail {
            report.title(&section.title, &format!("{} (--all lists them)", section.lead));
        } else {
            report.section(section);
        }
    }
    report.title("Notes", "");
    report.sentences(PLAIN, &view.origin);
    report.sentence(FAINT, &view::rule(comparison));
    for note in &view.notes {
        report.sentence(PLAIN, &format!("Note: {note}"));
    }
    for warning in comparison.warnings() {
        report.sentence(style(Tone::Caution), &format!("Warning: {warning}"));
    }
    report.title("Result", &view.headline.text);
    report.sentences(style(Tone::Bad), &comparison.failures());
    report.sentences(style(Tone::Bad), &comparison.obstacles());
    report.into_text()
}

/// In GitHub's dialect.
fn markdown(comparison: &Comparison) -> String {
    let view = view::of(comparison, comparison.options.all);
    let warning = |text: &str| format!("- **Warning:** {}", prose(text));
    let mut blocks = vec![format!("### {}", view.headline.text)];
    if !view.alerts.is_empty() {
        blocks.push(within(ALERT_BYTES, view.alerts.iter().map(|alert| warning(&alert.text))));
    }
    blocks.extend(view.sections.iter().map(section));
    let warnings = comparison.warnings().into_iter().map(|text| warning(&text));
    let sides = view.origin.iter().map(|side| format!("- {}", prose(side)));
    let notes = view.notes.iter().map(|note| format!("- Note: {}", prose(note)));
    blocks.push(within(LIST_BYTES, warnings.chain(sides).chain(notes)));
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
        SectionId::Totals => open(TABLE_BYTES),
        SectionId::Types => open(TYPES_BYTES),
        SectionId::Unchanged => collapsed(TYPES_BYTES / 2),
        SectionId::Methods | SectionId::CheaperMethods => collapsed(METHODS_BYTES),
        _ => collapsed(TABLE_BYTES),
    }
}

fn table(grid: &Grid, budget: usize) -> String {
    let applies = |index: usize| grid.cells(index).any(|cell| *cell != Cell::Blank);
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
            cell if *column == view::VERDICT && row.tone == Tone::Bad => {
                format!("**{}**", cell.text())
            }
            cell => cell.text_with_range().replace('<', "&lt;"),
        })
    });
    format!("{heading}\n{alignment}\n{}", within(budget, rows))
}

/// Joins the lines that fit, and says how many did not.
fn within(budget: usize, lines: impl Iterator<Item = String>) -> String {
    let mut kept = Vec::new();
    let (mut used, mut left_out) = (0, 0);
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

/// Keys may be added, here and in the changes' own types. None is removed or changes its meaning.
impl Serialize for Comparison<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Input<'a> {
            input: &'a str,
            observed_by: &'a BTreeSet<Source>,
            compilations: Option<u64>,
        }
        let [before, after] = [self.before, self.after].map(|runs| {
            Vec::from_iter(runs.iter().map(|run| Input {
                input: &run.label,
                observed_by: &run.snapshot.observed_by,
                compilations: run.compilations(&self.senders),
            }))
        });
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("jitstat_diff", &JSON_VERSION)?;
        map.serialize_entry("grown", &self.has(Verdict::Grown))?;
        map.serialize_entry("failed", &(self.fails() || !self.obstacles().is_empty()))?;
        map.serialize_entry("tolerance_percent", &self.tolerance())?;
        map.serialize_entry("per_compilation", &self.per_compilation)?;
        map.serialize_entry("before", &before)?;
        map.serialize_entry("after", &after)?;
        map.serialize_entry("totals", &self.totals)?;
        map.serialize_entry("types", &self.types)?;
        map.serialize_entry("time", &self.time)?;
        if let Some(methods) = &self.methods {
            map.serialize_entry("methods", &methods.named)?;
        }
        map.serialize_entry("warnings", &[self.alerts(), self.warnings()].concat())?;
        map.serialize_entry("notes", &self.notes())?;
        map.end()
    }
}

/// One figure. Columns may be added at the end.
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
    verdict: Option<Verdict>,
    presence: Option<Presence>,
}

impl CsvRow {
    fn new(kind: &'static str, name: &str, metric: &str, pair: Compared) -> Self {
        Self {
            kind,
            name: text_cell(name).into(),
            metric: metric.to_owned(),
            before: pair.before.map(|it| rounded(it.median)),
            before_min: pair.before.map(|it| rounded(it.min)),
            before_max: pair.before.map(|it| rounded(it.max)),
            after: pair.after.map(|it| rounded(it.median)),
            after_min: pair.after.map(|it| rounded(it.min)),
            after_max: pair.after.map(|it| rounded(it.max)),
            change_percent: pair.change_percent.map(rounded),
            ..Self::default()
        }
    }
}

fn csv(comparison: &Comparison) -> anyhow::Result<String> {
    let traffic = |kind, name, traffic: &TrafficChange| {
        traffic.metrics().map(|(metric, judged)| CsvRow {
            sender: traffic.sender.map(Sender::name),
            per_compilation: comparison.per_compilation,
            percent_of_total: judged.percent_of_total.map(rounded),
            verdict: Some(judged.verdict),
            presence: traffic.presence,
            ..CsvRow::new(kind, name, &metric.to_string(), judged.pair)
        })
    };
    let mut rows = Vec::from_iter(comparison.totals.iter().flat_map(|it| traffic("total", "", it)));
    rows.push(CsvRow::new("total", "", "compilations", comparison.compilations));
    rows.extend(comparison.types.iter().flat_map(|it| traffic("type", &it.name, &it.traffic)));
    for method in comparison.methods.iter().flat_map(|changes| &changes.named) {
        rows.push(CsvRow::new("method", &method.name, "compilations", method.compilations));
        rows.push(CsvRow::new("method", &method.name, "messages", method.messages));
        rows.push(CsvRow::new("method", &method.name, "bytes", method.bytes));
        rows.push(CsvRow::new("method", &method.name, "wait_us", method.wait_us));
    }
    if let Some(time) = &comparison.time {
        for figure in &time.figures {
            let row = CsvRow::new("time", "", figure.key, figure.pair);
            rows.push(CsvRow { per_compilation: figure.per_compilation, ..row });
        }
        for &DurationChange { outcome, level, mean_us } in &time.durations {
            let metric = format!("duration_mean_us.{}.{}", outcome.key(), level.name());
            rows.push(CsvRow::new("time", "", &metric, mean_us));
        }
        for WaitChange { name, wait_us } in &time.queries {
            rows.push(CsvRow {
                per_compilation: time.per_compilation,
                percent_of_total: wait_us.percent_of(time.all_waits_us).map(rounded),
                ..CsvRow::new("query", name, "wait_us", *wait_us)
            });
        }
    }
    let mut writer = writer(Vec::new());
    for row in rows {
        writer.serialize(row)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn rounded(value: f64) -> f64 {
    // Adding 0 turns -0 into 0.
    (value * 1e6).round() / 1e6 + 0.0
}
