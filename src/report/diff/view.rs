//! A comparison in words, which text, Markdown and HTML each lay out.

use super::caveats::listed;
use super::line::{Line, Unit, origin, signed_percent};
use super::rule::Verdict;
use super::time::Time;
use super::traffic::{Metric, Traffic, TypeChange};
use super::{Comparison, Run};
use crate::observation::{Level, Sender};
use crate::report::units;

const WAITS_LISTED: usize = 5;
const LABELS_LISTED: usize = 8;

/// Its strings hold users' text as it came.
pub struct View {
    pub verdict: Verdict,
    pub headline: String,
    /// What has grown, if that fails a gate.
    pub failures: Vec<String>,
    pub before: String,
    pub after: String,
    pub totals: Section,
    pub types: Section,
    /// The types that the rule passes over.
    pub folded: Section,
    pub unfold: bool,
    pub time: Vec<Section>,
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    pub rule: String,
}

pub struct Section {
    /// What it is, and after a colon how to read it.
    pub title: String,
    /// The heading of the first column.
    pub subject: &'static str,
    /// Whether the first column holds names of message types.
    pub of_types: bool,
    pub lines: Vec<Line>,
}

impl View {
    pub fn of(comparison: &Comparison, all_waits: bool) -> Self {
        let verdict = [Verdict::Grown, Verdict::Shrunk].into_iter().find(|&v| comparison.has(v));
        let verdict = verdict.unwrap_or(Verdict::Unchanged);
        let (listed, folded): (Vec<_>, Vec<_>) = comparison
            .types
            .iter()
            .partition(|change| change.presence.is_some() || change.traffic.has_moved());
        let title = format!("Types: {}, by how much they moved the total", basis(comparison));
        let tolerance = comparison.tolerance();
        Self {
            verdict,
            headline: headline(comparison, verdict),
            failures: comparison.failures(),
            before: describe(comparison.before),
            after: describe(comparison.after),
            totals: totals(comparison),
            types: types(comparison, title, &listed),
            folded: types(comparison, folded_title(&folded), &folded),
            unfold: comparison.options.all,
            time: comparison.time.iter().flat_map(|t| time(t, all_waits)).collect(),
            warnings: comparison.warnings(),
            notes: comparison.notes(),
            rule: format!(
                "Tolerance: {tolerance} for a total, and {} for a type, which must also move its total by 1%; measured between the closest runs of the two sides",
                tolerance.of_types()
            ),
        }
    }
}

/// Types come first, since they say where to look.
pub fn growth(comparison: &Comparison) -> Vec<String> {
    let types = comparison.types.iter().map(|change| (&*change.name, &change.traffic));
    let totals = comparison.totals.iter().map(|total| ("the total", total));
    let describe = |(name, traffic): (&str, &Traffic)| {
        let grown = traffic.metrics().into_iter().filter(|(_, j)| j.verdict == Verdict::Grown);
        let changes = grown.map(|(metric, judged)| {
            let change = judged.pair.percent().map_or("up from 0".to_owned(), signed_percent);
            format!("{} {change}", metric.name())
        });
        let changes = changes.collect::<Vec<_>>().join(", ");
        (!changes.is_empty()).then(|| format!("{name}{}: {changes}", origin(traffic.sender)))
    };
    types.chain(totals).filter_map(describe).collect()
}

fn headline(comparison: &Comparison, verdict: Verdict) -> String {
    // A type can grow while the totals fall, and then traffic as a whole has not grown.
    let in_total = comparison.totals.iter().any(|total| total.has(verdict));
    let finding = match verdict {
        Verdict::Unchanged | Verdict::Unknown => "JITServer traffic is within the tolerance".into(),
        moved if in_total => format!("JITServer traffic has {}", moved.name()),
        moved => format!("JITServer traffic of some types has {}", moved.name()),
    };
    match comparison.options.fail_over {
        Some(tolerance) if comparison.fails() => {
            format!("{finding}, and fails the gate of {tolerance}")
        }
        Some(tolerance) => format!("{finding}, and passes the gate of {tolerance}"),
        None => finding,
    }
}

fn describe(runs: &[Run]) -> String {
    let labels: Vec<_> = runs.iter().map(|run| run.label.as_str()).collect();
    match runs.len() {
        1 => labels.concat(),
        count => format!("median and range of {count} runs: {}", listed(&labels, LABELS_LISTED)),
    }
}

fn basis(comparison: &Comparison) -> &'static str {
    if comparison.per_compilation { "per compilation" } else { "as raw counts" }
}

fn unit(comparison: &Comparison, metric: Metric) -> Unit {
    match metric {
        Metric::Messages if comparison.per_compilation => Unit::Rate,
        Metric::Messages => Unit::Count,
        Metric::Bytes => Unit::Bytes,
    }
}

fn totals(comparison: &Comparison) -> Section {
    let mut lines = Vec::new();
    for total in &comparison.totals {
        for (metric, judged) in total.metrics() {
            let title = if metric == Metric::Messages { "Messages" } else { "Bytes" };
            let name = format!("{title}{}", origin(total.sender));
            lines.push(
                Line::new(name, judged.pair, unit(comparison, metric)).judged(judged.verdict),
            );
        }
    }
    lines.push(Line::new("Compilations in a run", comparison.compilations, Unit::Count));
    let is_partial = comparison.runs().any(|run| run.has_table(&comparison.senders, |t| t.partial));
    let scope = if is_partial { ", of only the types known in every run" } else { "" };
    let title = format!("Totals: {}{scope}", basis(comparison));
    Section { title, subject: "Total", of_types: false, lines }
}

fn types(comparison: &Comparison, title: String, changes: &[&TypeChange]) -> Section {
    let mut lines = Vec::new();
    for TypeChange { name, traffic, presence } in changes {
        let sender = traffic.sender.filter(|_| comparison.senders.len() > 1).map(Sender::name);
        for (metric, judged) in traffic.metrics() {
            if metric == Metric::Bytes && judged.verdict == Verdict::Unknown {
                continue;
            }
            let mut line = Line::new(&**name, judged.pair, unit(comparison, metric));
            line = line.judged(judged.verdict).moving_total_by(judged.percent_of_total);
            line.sender = sender.unwrap_or_default();
            line.metric = metric.name();
            line.continues = metric == Metric::Bytes;
            line.status = match (presence, judged.verdict) {
                (None, _) => line.status,
                (Some(presence), Verdict::Unchanged) => presence.name().to_owned(),
                (Some(presence), _) => format!("{}, {}", presence.name(), line.status),
            };
            lines.push(line);
        }
    }
    Section { title, subject: "Type", of_types: true, lines }
}

fn folded_title(folded: &[&TypeChange]) -> String {
    let count = |verdict| folded.iter().filter(|t| t.traffic.verdict() == verdict).count() as u64;
    let unchanged = format!("Unchanged: {}", units::counted(count(Verdict::Unchanged), "type"));
    match count(Verdict::Unknown) {
        0 => unchanged,
        unknown => format!("{unchanged}; {} more not known in every run", units::count(unknown)),
    }
}

fn time(time: &Time, all: bool) -> [Section; 2] {
    let basis = if time.per_compilation { "per compilation" } else { "in all" };
    let figures = time.figures.iter().map(|figure| {
        let count = if time.per_compilation { Unit::Rate } else { Unit::Count };
        let unit = if figure.key.ends_with("_us") { Unit::Micros } else { count };
        Line::new(figure.title, figure.pair, unit)
    });
    let durations = time.durations_us.iter().map(|&(outcome, level, pair)| {
        let level = if level == Level::Unknown { "" } else { level.name() };
        let name = format!("Duration, mean: {} {level}", outcome.name());
        Line::new(name.trim_end(), pair, Unit::Micros)
    });
    let waits = time.waits_us.iter().map(|(name, pair)| {
        Line::new(&**name, *pair, Unit::Micros).moving_total_by(pair.percent_of(time.all_waits_us))
    });
    [
        Section {
            title: format!("Time: {basis}; never judged, since it depends on the machine"),
            subject: "Figure",
            of_types: false,
            lines: figures.chain(durations).collect(),
        },
        Section {
            title: format!("Waits for queries: {basis}, largest changes first"),
            subject: "Query",
            of_types: true,
            lines: waits.take(if all { usize::MAX } else { WAITS_LISTED }).collect(),
        },
    ]
}
