//! A comparison as a view, which text, Markdown and HTML each lay out.

use super::changes::{Compared, Judged, Metric, TrafficChange, TypeChange, Verdict, origin};
use super::costs::{
    DurationChange, MEAN_DURATION, MethodChange, MethodChanges, TimeChanges, WaitChange,
};
use super::{ComparedRun, Comparison};
use crate::fmt::{count, counted, listed};
use crate::observation::Level;
use crate::report::view::alerts::is_other_compiler;
use crate::report::view::grid::{Unit, signed_percent};
use crate::report::view::{
    Cell, Finding, Grid, GridColumn, GridRow, KeyFigure, RowKind, Section, SectionId, Tone, View,
    left, right,
};

const RISEN_METHODS_LISTED: usize = 10;
const FALLEN_METHODS_LISTED: usize = 5;
const WAITS_LISTED: usize = 5;
const LABELS_LISTED: usize = 8;

const OF_TOTAL: GridColumn = right("of total");
pub const VERDICT: GridColumn = left("verdict");

/// Unless `in_full`, methods and waits have only the rows that moved most.
pub fn of(comparison: &Comparison, in_full: bool) -> View {
    let verdict = [Verdict::Grown, Verdict::Shrunk].into_iter().find(|&v| comparison.has(v));
    let verdict = verdict.unwrap_or(Verdict::Unchanged);
    let (moved, steady): (Vec<_>, Vec<_>) = (comparison.types.iter())
        .partition(|change| change.traffic.presence.is_some() || change.traffic.has_moved());
    let lead = format!("{}, by how much they moved the total", basis(comparison));
    let mut sections = vec![
        totals(comparison),
        Section::new(SectionId::Types, "Types").lead(lead).grid(types(comparison, &moved)),
        Section { detail: !comparison.options.all, ..unchanged(comparison, &steady) },
    ];
    sections.extend(comparison.methods.iter().flat_map(|changes| methods(changes, in_full)));
    sections.extend(comparison.time.iter().flat_map(|changes| time(changes, in_full)));
    sections.retain(|section| !section.grid.rows.is_empty());
    View {
        headline: Finding::new(
            if comparison.obstacles().is_empty() { tone(verdict) } else { Tone::Bad },
            headline(comparison, verdict) + &unjudged_times(comparison),
        ),
        origin: vec![
            format!("Before: {}", describe(comparison.before)),
            format!("After: {}", describe(comparison.after)),
        ],
        alerts: comparison.alerts().into_iter().map(Finding::caution).collect(),
        key_figures: key_figures(comparison),
        sections,
        notes: comparison.notes(),
        ..View::default()
    }
}

pub fn rule(comparison: &Comparison) -> String {
    let tolerance = comparison.tolerance();
    format!(
        "Tolerance: {tolerance} for a total, and {} for a type, which must also move its total by 1%; measured between the closest runs of the two sides",
        tolerance.of_types()
    )
}

impl Comparison<'_> {
    /// Names each type and total that fails the gate. Types come first: they say where to look.
    pub fn failures(&self) -> Vec<String> {
        if !self.fails() {
            return Vec::new();
        }
        let types = self.types.iter().map(|change| (&*change.name, &change.traffic));
        let totals = self.totals.iter().map(|total| ("the total", total));
        let describe = |(name, traffic): (&str, &TrafficChange)| {
            let grown = traffic.metrics().into_iter().filter(|(_, j)| j.verdict == Verdict::Grown);
            let changes = grown.map(|(metric, judged)| match judged.pair.change_percent {
                Some(percent) => format!("{metric} {}", signed_percent(percent)),
                None => format!("{metric} up from 0"),
            });
            format!("{name}{}: {}", origin(traffic.sender), Vec::from_iter(changes).join(", "))
        };
        types.chain(totals).filter(|(_, it)| it.verdict == Verdict::Grown).map(describe).collect()
    }
}

fn headline(comparison: &Comparison, verdict: Verdict) -> String {
    // A type can grow while the totals fall, and then traffic as a whole has not grown.
    let in_total = comparison.totals.iter().any(|total| total.has(verdict));
    let is_other = comparison.runs().all(|run| is_other_compiler(&run.snapshot));
    let traffic = if is_other { "Traffic" } else { "JITServer traffic" };
    let finding = match verdict {
        Verdict::Unchanged | Verdict::Unknown => format!("{traffic} is within the tolerance"),
        moved if in_total => format!("{traffic} has {moved}"),
        moved => format!("{traffic} of some types has {moved}"),
    };
    match comparison.options.fail_over {
        Some(tolerance) if !comparison.obstacles().is_empty() => {
            format!("The gate of {tolerance} cannot judge these runs")
        }
        Some(tolerance) if comparison.fails() => {
            format!("{finding}, and fails the gate of {tolerance}")
        }
        Some(tolerance) => format!("{finding}, and passes the gate of {tolerance}"),
        None if !comparison.broken_runs().is_empty() => {
            format!("{finding}, as far as inputs that are not whole can tell")
        }
        None => finding,
    }
}

/// Times have no verdict, so a result that did not say so would seem to cover them.
fn unjudged_times(comparison: &Comparison) -> String {
    let Some(time) = comparison.time.as_ref().filter(|_| comparison.obstacles().is_empty()) else {
        return String::new();
    };
    let duration = time.figures.iter().find(|figure| figure.key == MEAN_DURATION);
    match duration.and_then(|figure| figure.pair.change_percent) {
        Some(change) => {
            format!("; times are not judged (mean duration {})", signed_percent(change))
        }
        None => "; times are not judged".to_owned(),
    }
}

fn describe(runs: &[ComparedRun]) -> String {
    let labels: Vec<_> = runs.iter().map(ComparedRun::name).collect();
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

fn tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Grown => Tone::Bad,
        Verdict::Shrunk => Tone::Good,
        _ => Tone::Plain,
    }
}

fn total_name(total: &TrafficChange, metric: Metric) -> String {
    let title = if metric == Metric::Messages { "Messages" } else { "Bytes" };
    format!("{title}{}", origin(total.sender))
}

/// Each total's change, with the type that moved it furthest that way.
fn key_figures(comparison: &Comparison) -> Vec<KeyFigure> {
    let figure = |total: &TrafficChange, metric, Judged { pair, verdict, .. }| {
        let [before, after, change] = change_cells(pair, unit(comparison, metric));
        let (before, after) = (before.text(), after.text());
        let mut detail = format!("{before} → {after} {}, {verdict}", basis(comparison));
        let way = pair.difference().unwrap_or(0.0).signum();
        let types = comparison.types.iter().filter(|t| t.traffic.sender == total.sender);
        let moves = types.filter_map(|t| Some((&t.name, t.traffic.of(metric).percent_of_total?)));
        let leader = moves.max_by(|a, b| (way * a.1).total_cmp(&(way * b.1)));
        if let (Some((name, moved)), Verdict::Grown | Verdict::Shrunk) = (leader, verdict) {
            detail += &format!("; {} from {name}", signed_percent(moved));
            // One type can move further than the total, if the others move the other way.
            let rest = pair.change_percent.map(|all| signed_percent(all - moved));
            detail.extend(rest.map(|rest| format!(" and {rest} from the other types")));
        }
        KeyFigure { label: total_name(total, metric), value: change, detail, tone: tone(verdict) }
    };
    let totals = comparison.totals.iter();
    totals.flat_map(|total| total.metrics().map(|(metric, j)| figure(total, metric, j))).collect()
}

/// A column that no row fills is not shown.
fn grid(subject: &'static str) -> Grid {
    let labels = [left("").titled(subject), left("sender"), left("metric")];
    let figures = [right("before"), right("after"), right("change"), OF_TOTAL, VERDICT];
    Grid::new(labels.into_iter().chain(figures))
}

/// Leaves the sender and the metric blank. `rest` is the share of the total and the verdict.
fn push(grid: &mut Grid, label: Cell, pair: Compared, unit: Unit, rest: Vec<Cell>) -> &mut GridRow {
    let labels = [label, Cell::Blank, Cell::Blank];
    grid.push(labels.into_iter().chain(change_cells(pair, unit)).chain(rest))
}

fn change_cells(pair: Compared, unit: Unit) -> [Cell; 3] {
    let side = |sample| Cell::known(sample, |sample| Cell::Runs(sample, unit));
    [side(pair.before), side(pair.after), Cell::known(pair.change_percent, Cell::Change)]
}

fn totals(comparison: &Comparison) -> Section {
    let mut grid = grid("total");
    for total in &comparison.totals {
        for (metric, Judged { pair, verdict, .. }) in total.metrics() {
            let (label, unit) = (Cell::Words(total_name(total, metric)), unit(comparison, metric));
            let rest = vec![Cell::Blank, Cell::Words(verdict.to_string())];
            push(&mut grid, label, pair, unit, rest).tone = tone(verdict);
        }
    }
    let label = Cell::words("Compilations in a run");
    push(&mut grid, label, comparison.compilations, Unit::Count, Vec::new());
    let is_partial = comparison.with_table(|table| table.partial).is_some();
    let lacks_messages = comparison.runs().any(|run| !run.snapshot.why_partial().is_empty());
    let scope = match (is_partial, lacks_messages) {
        (true, _) => ", of only the types known in every run",
        (_, true) => ", of only the parts that were observed",
        _ => "",
    };
    Section::new(SectionId::Totals, "Totals")
        .lead(format!("{}{scope}", basis(comparison)))
        .grid(grid)
}

fn types(comparison: &Comparison, changes: &[&TypeChange]) -> Grid {
    let mut grid = grid("type").in_order_of(OF_TOTAL);
    for TypeChange { name, traffic } in changes {
        for (metric, Judged { pair, verdict, percent_of_total }) in traffic.metrics() {
            if metric == Metric::Bytes && verdict == Verdict::Unknown {
                continue;
            }
            let status = match (traffic.presence, verdict) {
                (None, _) => verdict.to_string(),
                (Some(presence), Verdict::Unchanged) => presence.to_string(),
                (Some(presence), _) => format!("{presence}, {verdict}"),
            };
            let sender = match traffic.sender {
                Some(sender) if comparison.senders.len() > 1 => Cell::words(sender.name()),
                _ => Cell::Blank,
            };
            let labels = [Cell::name(name), sender, Cell::Words(metric.to_string())];
            let figures = change_cells(pair, unit(comparison, metric));
            let rest = [Cell::known(percent_of_total, Cell::Change), Cell::Words(status)];
            let row = grid.push(labels.into_iter().chain(figures).chain(rest));
            row.tone = tone(verdict);
            row.kind = if metric == Metric::Bytes { RowKind::Continued } else { RowKind::Item };
        }
    }
    grid
}

/// The types that the rule passes over.
fn unchanged(comparison: &Comparison, changes: &[&TypeChange]) -> Section {
    let with = |verdict| changes.iter().filter(|t| t.traffic.verdict == verdict).count() as u64;
    let mut lead = counted(with(Verdict::Unchanged), "type");
    if let unknown @ 1.. = with(Verdict::Unknown) {
        lead += &format!("; {} more not known in every run", count(unknown));
    }
    Section::new(SectionId::Unchanged, "Unchanged").lead(lead).grid(types(comparison, changes))
}

fn methods(all: &MethodChanges, in_full: bool) -> [Section; 2] {
    let table = |id, title, changes: Vec<&MethodChange>, listed| {
        let figures = ["before", "after", "change", "of total", "bytes", "compiled"].map(right);
        let mut grid = Grid::new([left("").titled("method")].into_iter().chain(figures));
        for change in changes.iter().take(if in_full { usize::MAX } else { listed }) {
            let [before, after, _] = change_cells(change.compilations, Unit::Count);
            let rest = [
                Cell::known(change.messages.percent_of(all.all_messages), Cell::Change),
                Cell::known(change.bytes.change_percent, Cell::Change),
                Cell::Words(format!("{} → {}", before.text(), after.text())),
            ];
            let messages = change_cells(change.messages, Unit::Count);
            grid.push([Cell::name(&change.name)].into_iter().chain(messages).chain(rest));
        }
        let mut section = Section::new(id, title).grid(grid).lead(format!(
            "{}, by their messages in a run; never judged, since runs compile different methods",
            count(changes.len() as u64)
        ));
        if all.incomplete {
            section.remarks.push("A run has methods that are unnamed or folded, so those that it does not list whole are left out".to_owned());
        }
        section
    };
    let risen = all.named.iter().filter(|change| change.rise() > 0.0).collect();
    let fallen = all.named.iter().rev().filter(|change| change.rise() < 0.0).collect();
    [
        table(SectionId::Methods, "Methods that cost more", risen, RISEN_METHODS_LISTED),
        table(SectionId::CheaperMethods, "Methods that cost less", fallen, FALLEN_METHODS_LISTED),
    ]
}

fn time(time: &TimeChanges, in_full: bool) -> [Section; 2] {
    let mut figures = grid("figure");
    for figure in &time.figures {
        push(&mut figures, Cell::words(figure.title), figure.pair, figure.unit, Vec::new());
    }
    for &DurationChange { outcome, level, mean_us } in &time.durations {
        let level = if level == Level::Unknown { "" } else { level.name() };
        let name = format!("Duration, mean: {} {level}", outcome.name());
        push(&mut figures, Cell::words(name.trim_end()), mean_us, Unit::Micros, Vec::new());
    }
    let mut waits = grid("query").in_order_of(OF_TOTAL);
    let rows = if in_full { usize::MAX } else { WAITS_LISTED };
    for WaitChange { name, wait_us } in time.queries.iter().take(rows) {
        let of_total = Cell::known(wait_us.percent_of(time.all_waits_us), Cell::Change);
        push(&mut waits, Cell::name(name), *wait_us, Unit::Micros, vec![of_total]);
    }
    let basis = if time.per_compilation { "per compilation" } else { "in all" };
    [
        Section::new(SectionId::Time, "Time")
            .lead(format!("{basis}; never judged, since it depends on the machine"))
            .grid(figures),
        Section::new(SectionId::Waits, "Waits for queries")
            .lead(format!("{basis}, largest changes first"))
            .grid(waits),
    ]
}
