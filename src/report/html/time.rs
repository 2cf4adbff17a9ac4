//! Where the time went.

use std::cmp::Reverse;

use super::axis::{Axis, Quantity};
use super::page::{Bar, Block, Section, percent};
use super::table::{Cell, Table, rounded};
use crate::report::{findings, units};
use crate::stats::{Ended, Measure, Phase, Phases, Spread, Tally, Timing, total};

const BATCHING_CANDIDATES: usize = 10;
const VANTAGE: &str = "Server is the time before each message from the server, Queries the wait for clients' answers, and Other mostly the wait for the next request. The network counts as Queries when seen from beside the server, and as Server from beside a client";

pub fn section(tally: &Tally) -> Section {
    let blocks = tally.timing.as_ref().map(|timing| {
        let requests = tally.compilations.as_ref().map(|compilations| compilations.requests());
        let ended = tally.compilations.as_ref().map(|all| all.ended_where(|_, _| true));
        let sentences = [findings::query_share(tally), findings::added_latency(tally)];
        vec![
            Block::Stack(stack(&timing.phases)),
            Block::sentences(sentences.into_iter().flatten()),
            Block::Table(phases(&timing.phases)),
            Block::sentences([VANTAGE]),
            Block::Table(families(&timing.phases)),
            Block::Table(latencies(timing, ended.unwrap_or_default())),
            Block::Table(waits(timing)),
            Block::Table(batching(timing, requests)),
            Block::Table(slowest(timing)),
        ]
    });
    Section { id: "time", title: "Where the time went", blocks: blocks.unwrap_or_default() }
}

/// The mean, p50, p99, max and plot.
pub fn latency_cells(times: &Measure, axis: Option<Axis>) -> [Cell; 5] {
    [
        Cell::duration(rounded(times.mean())),
        Cell::duration(times.percentile(50)),
        Cell::duration(times.percentile(99)),
        Cell::duration(times.max),
        Cell::plot(axis.and_then(|axis| axis.plot(times))),
    ]
}

fn stack(phases: &Phases) -> Vec<Bar> {
    let Some(whole) = phases.span_us.map(|span| span.sum) else { return Vec::new() };
    let mut start = 0.0;
    let bar = |phase: Phase| {
        let time = phases.of(phase).map(|spread| spread.sum);
        let value = |time| format!("{} · {}", units::duration(time), units::share(time, whole));
        let length = percent(time.unwrap_or(0), whole);
        start += length;
        let value = units::or_unknown(time, value).into();
        Bar { label: phase.name().into(), value, start: start - length, length }
    };
    Phase::ALL.map(bar).into()
}

fn spread_cells(spread: Option<Spread>, whole: Option<Spread>) -> [Cell; 6] {
    let (sum, workers) = (spread.map(|s| s.sum), spread.and_then(|s| s.workers));
    [
        Cell::duration(sum),
        Cell::share(sum, whole.map(|whole| whole.sum)),
        Cell::duration(spread.and_then(|spread| spread.min)),
        Cell::duration(sum.zip(workers).and_then(|(sum, workers)| sum.checked_div(workers))),
        Cell::duration(spread.and_then(|spread| spread.max)),
        Cell::count(workers),
    ]
}

fn phases(phases: &Phases) -> Table {
    let rows = Phase::ALL.into_iter().map(|phase| {
        let cells = spread_cells(phases.of(phase), phases.span_us);
        [Cell::words(phase.name())].into_iter().chain(cells).collect()
    });
    let headings = ["Phase", "Sum", "Share", "Min", "Avg", "Max", "Workers"];
    Table::new("Phases across workers; a worker is a connection", &headings, rows)
}

fn families(phases: &Phases) -> Table {
    let mut families = Vec::from_iter(&phases.families);
    families.sort_by_key(|(_, family)| Reverse(family.wait_us.sum));
    let rows = families.into_iter().map(|(name, family)| {
        let cells = spread_cells(Some(family.wait_us), phases.queries_us);
        [Cell::name(name), Cell::count(family.round_trips.sum)].into_iter().chain(cells).collect()
    });
    let headings = ["Family", "Round trips", "Sum", "Share", "Min", "Avg", "Max", "Workers"];
    Table::new("Queries by family", &headings, rows)
}

fn latencies(timing: &Timing, ended: Ended) -> Table {
    let intervals = [
        ("A query and its answer", &timing.round_trips_us()),
        ("A request and the server's first reply", &timing.first_reply_us),
        ("A whole compilation", &ended.duration_us),
    ];
    let axis = Axis::holding(Quantity::Micros, intervals.iter().map(|&(_, times)| times));
    let rows = intervals.iter().filter(|(_, times)| !times.is_empty()).map(|(name, times)| {
        let cells = [Cell::words(name), Cell::count(times.count)];
        cells.into_iter().chain(latency_cells(times, axis)).collect()
    });
    let headings = ["Interval", "Count", "Mean", "p50", "p99", "Max"];
    Table::new("Latency; an overloaded server shows in its first reply", &headings, rows)
        .plotted("Times", axis)
}

fn waits(timing: &Timing) -> Table {
    let mut waits: Vec<_> = timing.queries.iter().map(|(name, q)| (name, &q.wait_us)).collect();
    waits.sort_by_key(|(_, wait)| Reverse(wait.sum));
    let whole = total(waits.iter().map(|(_, wait)| wait.sum));
    let axis = Axis::holding(Quantity::Micros, waits.iter().map(|&(_, wait)| wait));
    let rows = waits.iter().map(|(name, wait)| {
        let (sum, share) = (Cell::duration(wait.sum), Cell::share(wait.sum, whole));
        let cells = [Cell::name(name), Cell::count(wait.count), sum, share];
        cells.into_iter().chain(latency_cells(wait, axis)).collect()
    });
    let headings = ["Query", "Round trips", "Wait", "Share", "Mean", "p50", "p99", "Max"];
    Table::new("Waits for queries", &headings, rows).plotted("Waits", axis)
}

fn batching(timing: &Timing, requests: Option<u64>) -> Table {
    let round_trips = total(timing.queries.values().map(|query| query.wait_us.count));
    let mut queries: Vec<_> = timing.queries.iter().filter(|(_, q)| q.compilations > 0).collect();
    queries.sort_by_key(|(_, query)| Reverse(query.wait_us.count));
    let rows = queries.into_iter().take(BATCHING_CANDIDATES).map(|(name, query)| {
        let before = query.usual_predecessor();
        let before_name =
            before.map_or(units::UNKNOWN, |(b, _)| if b == name { "itself" } else { b });
        vec![
            Cell::name(name),
            Cell::share(query.wait_us.count, round_trips),
            Cell::share(query.compilations, requests),
            Cell::name(before_name),
            Cell::share(before.map(|(_, times)| times), query.wait_us.count),
        ]
    });
    let headings = ["Query", "Of round trips", "Of compilations", "Usually after", "How often"];
    Table::new("Worth batching: the most frequent queries, and what precedes them", &headings, rows)
}

fn slowest(timing: &Timing) -> Table {
    let rows = timing.slowest.iter().map(|slow| {
        let dominant = slow.dominant_query.as_ref();
        vec![
            Cell::duration(slow.duration_us),
            Cell::moment(Some(slow.start_us)),
            Cell::count(slow.client),
            Cell::level(slow.level),
            Cell::words(slow.outcome.name()),
            Cell::count(slow.round_trips),
            Cell::name(dominant.map_or(units::UNKNOWN, |(name, _)| name)),
            Cell::duration(dominant.map(|&(_, wait)| wait)),
        ]
    });
    let headings = [
        "Duration",
        "Start",
        "Client",
        "Level",
        "Outcome",
        "Round trips",
        "Dominant query",
        "Its wait",
    ];
    Table::new("The slowest compilations", &headings, rows)
}
