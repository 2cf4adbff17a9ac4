//! A comparison as a view, which text, Markdown and HTML each lay out.

use super::changes::{
    Compared, Judged, Metric, TimeChanges, TrafficChange, TypeChange, Verdict, origin,
};
use super::{ComparedRun, Comparison, alerts, incomplete, listed, notes, warnings};
use crate::fmt::{count, counted};
use crate::observation::{Level, Sender};
use crate::report::view::{
    Cell, Finding, Grid, GridRow, KeyFigure, RowKind, Section, Tone, Unit, View, is_other_compiler,
    left, right, signed_percent,
};

const WAITS_LISTED: usize = 5;
const LABELS_LISTED: usize = 8;

/// With `most_rows`, as for a page, every table is there in full up to that length.
pub fn of(comparison: &Comparison, most_rows: Option<usize>) -> View {
    let verdict = [Verdict::Grown, Verdict::Shrunk].into_iter().find(|&v| comparison.has(v));
    let verdict = verdict.unwrap_or(Verdict::Unchanged);
    let (moved, steady): (Vec<_>, Vec<_>) = (comparison.types.iter())
        .partition(|change| change.presence.is_some() || change.traffic.has_moved());
    let lead = format!("{}, by how much they moved the total", basis(comparison));
    let mut sections = vec![
        totals(comparison),
        Section::new("types", "Types").lead(lead).grid(types(comparison, &moved)),
        Section { detail: !comparison.options.all, ..unchanged(comparison, &steady) },
    ];
    let all = comparison.options.all || most_rows.is_some();
    let rows = if all { usize::MAX } else { WAITS_LISTED };
    sections.extend(comparison.methods.iter().flat_map(|changes| changes.sections(all)));
    sections.extend(comparison.time.iter().flat_map(|changes| time(changes, rows)));
    sections.retain(|section| !section.grid.rows.is_empty());
    for section in &mut sections {
        let rows = &mut section.grid.rows;
        if let Some(most) = most_rows.filter(|&most| rows.len() > most) {
            let left_out = counted(rows.split_off(most).len() as u64, "lesser row");
            section.remarks.push(format!("{left_out} left out; --format json has them all"));
        }
    }
    // A page has the warnings at its top too; text ends with them.
    let mut alerts = alerts(comparison);
    alerts.extend(most_rows.iter().flat_map(|_| warnings(comparison)));
    let mut notes = notes(comparison);
    notes.extend(most_rows.map(|_| rule(comparison)));
    View {
        headline: Finding::new(tone(verdict), headline(comparison, verdict)),
        input: None,
        coverage: None,
        origin: vec![
            format!("Before: {}", describe(comparison.before)),
            format!("After: {}", describe(comparison.after)),
        ],
        alerts: alerts.into_iter().map(|text| Finding::new(Tone::Caution, text)).collect(),
        key_figures: key_figures(comparison),
        sections,
        notes,
    }
}

pub fn rule(comparison: &Comparison) -> String {
    let tolerance = comparison.tolerance();
    format!(
        "Tolerance: {tolerance} for a total, and {} for a type, which must also move its total by 1%; measured between the closest runs of the two sides",
        tolerance.of_types()
    )
}

/// Types come first, since they say where to look.
pub fn failures(comparison: &Comparison) -> Vec<String> {
    if !comparison.fails() {
        return Vec::new();
    }
    let types = comparison.types.iter().map(|change| (&*change.name, &change.traffic));
    let totals = comparison.totals.iter().map(|total| ("the total", total));
    let describe = |(name, traffic): (&str, &TrafficChange)| {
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
    let is_other = comparison.runs().all(|run| is_other_compiler(&run.snapshot));
    let traffic = if is_other { "Traffic" } else { "JITServer traffic" };
    let finding = match verdict {
        Verdict::Unchanged | Verdict::Unknown => format!("{traffic} is within the tolerance"),
        moved if in_total => format!("{traffic} has {}", moved.name()),
        moved => format!("{traffic} of some types has {}", moved.name()),
    };
    match comparison.options.fail_over {
        Some(tolerance) if comparison.fails() => {
            format!("{finding}, and fails the gate of {tolerance}")
        }
        Some(tolerance) => format!("{finding}, and passes the gate of {tolerance}"),
        None if incomplete(comparison.runs(), &comparison.senders).next().is_some() => {
            format!("{finding}, as far as inputs that are not whole can tell")
        }
        None => finding,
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
        let mut detail = format!("{before} → {after} {}, {}", basis(comparison), verdict.name());
        let way = pair.difference().unwrap_or(0.0).signum();
        let types = comparison.types.iter().filter(|t| t.traffic.sender == total.sender);
        let moves = types.filter_map(|t| Some((&t.name, t.traffic.of(metric).percent_of_total?)));
        let leader = moves.max_by(|a, b| (way * a.1).total_cmp(&(way * b.1)));
        if let Some((name, moved)) = leader.filter(|_| tone(verdict) != Tone::Plain) {
            detail += &format!("; {} from {name}", signed_percent(moved));
        }
        KeyFigure {
            tone: tone(verdict),
            ..KeyFigure::new(total_name(total, metric), change, detail)
        }
    };
    let totals = comparison.totals.iter();
    totals.flat_map(|total| total.metrics().map(|(metric, j)| figure(total, metric, j))).collect()
}

/// A column that no row fills is not shown.
fn grid(subject: &'static str) -> Grid {
    let figures = ["before", "after", "change", "of total"].map(right);
    let labels = [left("").titled(subject), left("sender"), left("metric")];
    Grid::new(labels.into_iter().chain(figures).chain([left("verdict")]))
}

/// `rest` is the share of the total and the verdict, as far as they apply.
fn push<const N: usize>(
    grid: &mut Grid,
    label: Cell,
    pair: Compared,
    unit: Unit,
    rest: [Cell; N],
) -> &mut GridRow {
    let labels = [label, Cell::Blank, Cell::Blank];
    grid.push(labels.into_iter().chain(change_cells(pair, unit)).chain(rest))
}

fn change_cells(pair: Compared, unit: Unit) -> [Cell; 3] {
    let side = |sample| Cell::known(sample, |sample| Cell::Runs(sample, unit));
    [side(pair.before), side(pair.after), Cell::known(pair.percent(), Cell::Change)]
}

fn totals(comparison: &Comparison) -> Section {
    let mut grid = grid("total");
    for total in &comparison.totals {
        for (metric, Judged { pair, verdict, .. }) in total.metrics() {
            let (label, unit) = (Cell::Words(total_name(total, metric)), unit(comparison, metric));
            let rest = [Cell::Blank, Cell::words(verdict.name())];
            push(&mut grid, label, pair, unit, rest).tone = tone(verdict);
        }
    }
    push(&mut grid, Cell::words("Compilations in a run"), comparison.compilations, Unit::Count, []);
    let is_partial = comparison.runs().any(|run| run.has_table(&comparison.senders, |t| t.partial));
    let lacks_messages = comparison.runs().any(|run| !run.snapshot.why_partial().is_empty());
    let scope = match (is_partial, lacks_messages) {
        (true, _) => ", of only the types known in every run",
        (_, true) => ", of only the parts that were observed",
        _ => "",
    };
    Section::new("totals", "Totals").lead(format!("{}{scope}", basis(comparison))).grid(grid)
}

fn types(comparison: &Comparison, changes: &[&TypeChange]) -> Grid {
    let mut grid = grid("type").in_order_of("of total");
    for TypeChange { name, traffic, presence } in changes {
        let sender = traffic.sender.filter(|_| comparison.senders.len() > 1).map(Sender::name);
        for (metric, Judged { pair, verdict, percent_of_total }) in traffic.metrics() {
            if metric == Metric::Bytes && verdict == Verdict::Unknown {
                continue;
            }
            let status = match (presence, verdict) {
                (None, _) => verdict.name().to_owned(),
                (Some(presence), Verdict::Unchanged) => presence.name().to_owned(),
                (Some(presence), _) => format!("{}, {}", presence.name(), verdict.name()),
            };
            let rest = [Cell::known(percent_of_total, Cell::Change), Cell::Words(status)];
            let row = push(&mut grid, Cell::name(name), pair, unit(comparison, metric), rest);
            row.cells[1] = sender.map_or(Cell::Blank, Cell::words);
            row.cells[2] = Cell::words(metric.name());
            row.tone = tone(verdict);
            row.kind = if metric == Metric::Bytes { RowKind::Continued } else { RowKind::Item };
        }
    }
    grid
}

/// The types that the rule passes over.
fn unchanged(comparison: &Comparison, changes: &[&TypeChange]) -> Section {
    let with = |verdict| changes.iter().filter(|t| t.traffic.verdict() == verdict).count() as u64;
    let mut lead = counted(with(Verdict::Unchanged), "type");
    if let unknown @ 1.. = with(Verdict::Unknown) {
        lead += &format!("; {} more not known in every run", count(unknown));
    }
    Section::new("unchanged", "Unchanged").lead(lead).grid(types(comparison, changes))
}

fn time(time: &TimeChanges, rows: usize) -> [Section; 2] {
    let basis = if time.per_compilation { "per compilation" } else { "in all" };
    let (mut figures, mut waits) = (grid("figure"), grid("query").in_order_of("of total"));
    for figure in &time.figures {
        let count = if time.per_compilation { Unit::Rate } else { Unit::Count };
        let unit = if figure.key.ends_with("_us") { Unit::Micros } else { count };
        push(&mut figures, Cell::words(figure.title), figure.pair, unit, []);
    }
    for &(outcome, level, pair) in &time.durations_us {
        let level = if level == Level::Unknown { "" } else { level.name() };
        let name = format!("Duration, mean: {} {level}", outcome.name());
        push(&mut figures, Cell::words(name.trim_end()), pair, Unit::Micros, []);
    }
    for (name, pair) in time.waits_us.iter().take(rows) {
        let of_total = Cell::known(pair.percent_of(time.all_waits_us), Cell::Change);
        push(&mut waits, Cell::name(name), *pair, Unit::Micros, [of_total]);
    }
    [
        Section::new("time", "Time")
            .lead(format!("{basis}; never judged, since it depends on the machine"))
            .grid(figures),
        Section::new("waits", "Waits for queries")
            .lead(format!("{basis}, largest changes first"))
            .grid(waits),
    ]
}
