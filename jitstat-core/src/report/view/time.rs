//! How compilations ended, and where their time went.

use std::cmp::Reverse;

use super::grid::{COUNT, Priority, SHARE, Unit, WAIT};
use super::{Cell, Finding, Grid, GridColumn, Section, SectionId, Subject, left, right};
use super::{percentiles, query_share, sum_label};
use crate::catalog::FailureReason;
use crate::catalog::status::shared_status_name;
use crate::fmt::{count, counted, duration, rate, share};
use crate::observation::Level;
use crate::snapshot::{
    Compilations, Measure, Phase, Phases, Snapshot, Spread, Tally, Timing, total,
};
use crate::time::Micros;

const SUM: GridColumn = right("sum");
const TIME: GridColumn = right("time");
const TRIPS: GridColumn = right("trips").titled("round trips");
const LEVEL: GridColumn = left("level").priority(Priority::High);
const OUTCOME: GridColumn = left("outcome").priority(Priority::High);
/// The columns of [`spread_cells`].
const SPREAD_COLUMNS: [GridColumn; 6] =
    [SUM, SHARE, right("min"), right("avg"), right("max"), right("workers")];
/// They follow a column for the sum.
const LATENCY_COLUMNS: [GridColumn; 5] =
    [right("mean").detail(), right("p50"), right("p99"), right("max"), left("times").detail()];

const PHASES_EXPLAINED: &str = "Server is the time before each message from the server, Queries the wait for clients' answers, and Other mostly the wait for the next request. The network counts as Queries when seen from beside the server, and as Server from beside a client";

pub fn compilations(snapshot: &Snapshot) -> Option<Section> {
    let compilations =
        snapshot.total.compilations.as_ref().filter(|&c| *c != Compilations::default())?;
    let ended = compilations.ended_where(|_, _| true).count;
    let mut lead = format!("{} requested, {} ended", count(compilations.requests()), count(ended));
    if compilations.in_flight > 0 {
        lead += &format!(", {} in flight", count(compilations.in_flight));
        let oldest = compilations.oldest_in_flight_us;
        lead.extend(oldest.map(|age| format!(" (the oldest for {})", duration(age))));
    }

    let trips = right("round trips").titled("round trips each");
    let columns = [OUTCOME, LEVEL, COUNT, SHARE, trips, TIME];
    let mut grid = Grid::new(columns.into_iter().chain(LATENCY_COLUMNS));
    for (outcome, level, group) in compilations.groups() {
        let cells = [
            Cell::words(outcome.name()),
            Cell::level(level),
            Cell::Count(group.count),
            Cell::share(group.count, ended),
            Cell::known(group.round_trips.mean(), Cell::Rate),
        ];
        grid.push(cells.into_iter().chain(latency_cells(&group.duration_us)));
    }

    let mut section = Section::new(SectionId::Compilations, "Compilations").lead(lead).grid(grid);
    if compilations.requested.keys().any(|&level| level != Level::Unknown) {
        let levels = compilations.requested.iter();
        let levels = levels.map(|(level, &n)| format!("{} {}", count(n), level.name()));
        section.remarks.push(format!("Levels requested: {}", joined(levels)));
    }
    if !compilations.failures.is_empty() {
        section.remarks.push(format!("Failures: {}", failures(snapshot, compilations)));
    }
    Some(section)
}

fn failures(snapshot: &Snapshot, compilations: &Compilations) -> String {
    let statuses = compilations.other_statuses.iter();
    let statuses = joined(statuses.map(|(status, &n)| {
        match shared_status_name(snapshot.numberings.keys(), *status) {
            Some(name) => format!("{} × status {status} {name}", count(n)),
            None => format!("{} × status {status}", count(n)),
        }
    }));
    joined(compilations.failures.iter().map(|(&reason, &n)| match reason {
        FailureReason::OtherStatus if !statuses.is_empty() => {
            format!("{} {} ({statuses})", count(n), reason.name())
        }
        _ => format!("{} {}", count(n), reason.name()),
    }))
}

fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}

pub fn sections(snapshot: &Snapshot, top: usize) -> Vec<Section> {
    let tally = &snapshot.total;
    let Some(timing) = &tally.timing else {
        let section = |lead| Section::new(SectionId::Time, "Time").lead(lead);
        return Vec::from_iter(encrypted_round_trip(tally).map(section));
    };
    let mut sections = vec![overview(tally, timing)];
    sections.extend(across_workers(&timing.phases));
    sections.extend(families(&timing.phases, top));
    sections.extend(latencies(tally, timing));
    sections.extend(waits(timing, top, sum_label(snapshot)));
    sections.extend(batching(tally, timing, top));
    sections.extend(slowest(timing, top));
    sections
}

fn overview(tally: &Tally, timing: &Timing) -> Section {
    let mut findings = Vec::new();
    if let share @ Cell::Share { .. } = query_share(tally) {
        findings.push(format!("Queries take {} of compilation time", share.text()));
    }
    findings.extend(added_latency(tally));
    if let Some(mean) = timing.first_reply_us.mean() {
        let (mean, rest) =
            (duration(mean.round() as u64), percentiles(&timing.first_reply_us, duration));
        findings.push(format!("From a request to the server's first reply: mean {mean}{rest}"));
    }
    findings.extend(encrypted_round_trip(tally).map(|text| format!("Under TLS, {text}")));
    let mut section = Section::new(SectionId::Time, "Time").lead(phases_lead(&timing.phases));
    section.findings.extend(findings.into_iter().map(Finding::plain));
    section
}

pub fn encrypted_round_trip(tally: &Tally) -> Option<String> {
    let times = &tally.encrypted_round_trip_us;
    let median = duration(times.percentile(50)?);
    Some(format!("the median of {} is {median}", counted(times.count, "round trip")))
}

/// The sum, and a cell for each of [`LATENCY_COLUMNS`].
fn latency_cells(times: &Measure) -> [Cell; 6] {
    [
        Cell::time((!times.is_empty()).then_some(times.sum)),
        Cell::time(times.mean().map(|mean| mean.round() as u64)),
        Cell::time(times.percentile(50)),
        Cell::time(times.percentile(99)),
        Cell::time(times.max),
        Cell::distribution(Some(times), Unit::Micros),
    ]
}

/// A compilation crosses the network once for its request and final, and once for each query.
fn added_latency(tally: &Tally) -> Option<String> {
    let ended = tally.compilations.as_ref()?.ended_where(|_, _| true);
    let per_compilation_ms = ended.round_trips.mean()? + 1.0;
    let mean_us = ended.duration_us.mean().filter(|&mean| mean > 0.0)?;
    Some(format!(
        "Each added millisecond of network round trip makes a compilation {} ms longer: +{:.0}% on a mean of {}",
        rate(per_compilation_ms),
        100.0 * per_compilation_ms * 1e3 / mean_us,
        duration(mean_us.round() as u64),
    ))
}

fn latencies(tally: &Tally, timing: &Timing) -> Option<Section> {
    let ended = tally.compilations.as_ref().map(|all| all.ended_where(|_, _| true));
    let intervals = [
        ("A query and its answer", &timing.round_trips_us()),
        ("A request and the server's first reply", &timing.first_reply_us),
        ("A whole compilation", &ended.unwrap_or_default().duration_us),
    ];
    let columns = [left("interval"), COUNT, SUM];
    let mut grid = Grid::new(columns.into_iter().chain(LATENCY_COLUMNS));
    for (name, times) in intervals.into_iter().filter(|(_, times)| !times.is_empty()) {
        let cells = [Cell::words(name), Cell::Count(times.count)];
        grid.push(cells.into_iter().chain(latency_cells(times)));
    }
    let section = Section::new(SectionId::Latency, "Latency").grid(grid).detail();
    section.lead("an overloaded server shows in its first reply").unless_empty()
}

fn waits(timing: &Timing, top: usize, sum_label: &str) -> Option<Section> {
    let all = Some(timing.round_trips_us()).filter(|all| !all.is_empty())?;
    let mut waits: Vec<_> = timing.queries.iter().map(|(name, q)| (&**name, &q.wait_us)).collect();
    waits.sort_by_key(|(_, wait)| Reverse(wait.sum));
    let columns = [left("query"), TRIPS, SHARE, WAIT];
    let mut grid = Grid::new(columns.into_iter().chain(LATENCY_COLUMNS)).in_order_of(WAIT);
    grid.push_types(&waits, top, sum_label, |waits| {
        let mut sum = Measure::default();
        for (_, wait) in waits {
            sum.add(wait);
        }
        let cells = [Cell::Count(sum.count), Cell::share(sum.sum, all.sum)];
        cells.into_iter().chain(latency_cells(&sum)).collect()
    });
    let lead = format!("{} in {}", duration(all.sum), counted(all.count, "round trip"));
    Some(Section::new(SectionId::Waits, "Waits for queries").lead(lead).grid(grid))
}

fn batching(tally: &Tally, timing: &Timing, top: usize) -> Option<Section> {
    let mut queries: Vec<_> = timing.queries.iter().filter(|(_, q)| q.compilations > 0).collect();
    queries.sort_by_key(|(_, query)| Reverse(query.wait_us.count));
    let round_trips = total(timing.queries.values().map(|query| query.wait_us.count));
    let compilations = tally.compilations.as_ref().map(|all| all.under_way());
    let of_round_trips = right("trips").titled("of round trips");
    let columns = [
        left("query"),
        of_round_trips,
        right("asked by").titled("of compilations"),
        right("after").titled("how often after"),
        left("").titled("the query before"),
    ];
    let mut grid = Grid::new(columns).in_order_of(of_round_trips);
    for (name, query) in queries.into_iter().take(top) {
        let before = query.usual_predecessor();
        let row = grid.push([
            Cell::name(name),
            Cell::share(query.wait_us.count, round_trips),
            Cell::share(query.compilations, compilations),
            Cell::share(before.map(|(_, times)| times), query.wait_us.count),
            match before {
                Some((before, _)) if before == name => Cell::words("itself"),
                Some((before, _)) => Cell::name(before),
                None => Cell::Blank,
            },
        ]);
        row.subject = Some(Subject::Type(name.to_string()));
    }
    let lead = "the share of all round trips, of the compilations that ask, and the query before";
    Section::new(SectionId::Batching, "Worth batching").lead(lead).grid(grid).unless_empty()
}

fn slowest(timing: &Timing, top: usize) -> Option<Section> {
    let client = right("client").priority(Priority::Low);
    let columns =
        [left("start"), TIME, client, LEVEL, OUTCOME, TRIPS, left("most waited for, in all")];
    // As the label, a long name gets a line of its own.
    let has_methods = timing.slowest.iter().any(|slow| slow.method.is_some());
    let label = has_methods.then_some(left("method"));
    let mut grid = Grid::new(label.into_iter().chain(columns)).in_order_of(TIME);
    for slow in timing.slowest.iter().take(top) {
        let dominant = slow.dominant_query.as_ref();
        let method = Cell::known(slow.method.as_ref(), |method| Cell::Name(method.to_string()));
        let cells = [
            Cell::Moment(slow.start),
            Cell::time(slow.duration_us),
            Cell::known(slow.client, Cell::Id),
            Cell::level(slow.level),
            Cell::words(slow.outcome.name()),
            Cell::Count(slow.round_trips),
            Cell::known(dominant, |(name, us)| Cell::Wait(Micros(*us), name.to_string())),
        ];
        let row = grid.push(has_methods.then_some(method).into_iter().chain(cells));
        row.subject = slow.client.map(Subject::Client);
    }
    Section::new(SectionId::Slowest, "Slowest compilations").grid(grid).unless_empty()
}

/// `1.10 s on 1 connection: Server 1.00 s (90.6%), …`
fn phases_lead(phases: &Phases) -> String {
    let whole = phases.span_us.map_or(0, |span| span.sum);
    let part = |phase: Phase| {
        let time = phases.of(phase)?.sum;
        Some(format!("{} {} ({})", phase.name(), duration(time), share(time, whole)))
    };
    let parts: Vec<_> = Phase::ALL.into_iter().filter_map(part).collect();
    let workers = phases.span_us.and_then(|span| span.workers);
    let workers = workers.map(|n| format!(" on {}", counted(n, "connection"))).unwrap_or_default();
    format!("{}{workers}: {}", duration(whole), parts.join(", "))
}

fn across_workers(phases: &Phases) -> Option<Section> {
    let whole = phases.span_us?;
    let mut grid = Grid::new([left("phase")].into_iter().chain(SPREAD_COLUMNS));
    for phase in Phase::ALL {
        let cells = spread_cells(phases.of(phase), Some(whole));
        grid.push([Cell::words(phase.name())].into_iter().chain(cells));
    }
    let mut section = Section::new(SectionId::Phases, "Phases across workers").grid(grid);
    section.remarks.push(PHASES_EXPLAINED.to_owned());
    Some(section.lead("a worker is a connection").detail())
}

fn families(phases: &Phases, top: usize) -> Option<Section> {
    let mut families = Vec::from_iter(&phases.families);
    families.sort_by_key(|(_, family)| Reverse(family.wait_us.sum));
    let columns = [left("family"), right("round trips")].into_iter();
    let mut grid = Grid::new(columns.chain(SPREAD_COLUMNS)).in_order_of(SUM);
    for (name, family) in families.into_iter().take(top) {
        let cells = spread_cells(Some(family.wait_us), phases.queries_us);
        grid.push([Cell::name(name), Cell::Count(family.round_trips.sum)].into_iter().chain(cells));
    }
    Section::new(SectionId::Families, "Queries by family").grid(grid).detail().unless_empty()
}

fn spread_cells(spread: Option<Spread>, whole: Option<Spread>) -> [Cell; 6] {
    let (sum, workers) = (spread.map(|s| s.sum), spread.and_then(|s| s.workers));
    [
        Cell::time(sum),
        Cell::share(sum, whole.map(|whole| whole.sum)),
        Cell::time(spread.and_then(|spread| spread.min)),
        Cell::time(sum.zip(workers).and_then(|(sum, workers)| sum.checked_div(workers))),
        Cell::time(spread.and_then(|spread| spread.max)),
        Cell::known(workers, Cell::Count),
    ]
}
