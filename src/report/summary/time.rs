//! Where the time went.

use std::cmp::Reverse;

use super::{FOLDED, PLAIN, TOTAL, split_at_top};
use crate::observation::Level;
use crate::report::findings;
use crate::report::grid::{Grid, Page};
use crate::report::units::{count, counted, duration, moment, or_unknown, share};
use crate::stats::{Measure, Phase, Query, Tally, Timing};

pub fn write(page: &mut Page, tally: &Tally, top: usize) {
    let Some(timing) = &tally.timing else { return };
    page.section("Time", &phases(timing));
    for sentence in
        [findings::query_share(tally), findings::added_latency(tally), first_reply(timing)]
    {
        sentence.into_iter().for_each(|sentence| page.sentence(PLAIN, &sentence));
    }
    write_waits(page, timing, top);
    write_batching(page, timing, tally.compilations.as_ref().map_or(0, |c| c.requests()), top);
    write_slowest(page, timing, top);
}

/// The sum, p50, p99 and max.
pub fn latency_cells(times: &Measure) -> [String; 4] {
    let sum = (!times.is_empty()).then_some(times.sum);
    [sum, times.percentile(50), times.percentile(99), times.max]
        .map(|time| or_unknown(time, duration))
}

fn phases(timing: &Timing) -> String {
    let span = timing.phases.span_us;
    let whole = span.map_or(0, |span| span.sum);
    let part = |phase: Phase| {
        let time = timing.phases.of(phase)?.sum;
        Some(format!("{} {} ({})", phase.name(), duration(time), share(time, whole)))
    };
    let parts: Vec<_> = Phase::ALL.into_iter().filter_map(part).collect();
    let workers =
        span.and_then(|span| span.workers).map(|n| format!(" on {}", counted(n, "connection")));
    format!("{}{}: {}", duration(whole), workers.unwrap_or_default(), parts.join(", "))
}

fn first_reply(timing: &Timing) -> Option<String> {
    let times = &timing.first_reply_us;
    let mean = times.mean()?.round() as u64;
    let figures = [
        ("mean", Some(mean)),
        ("p50", times.percentile(50)),
        ("p99", times.percentile(99)),
        ("max", times.max),
    ];
    let known =
        figures.into_iter().filter_map(|(name, time)| Some(format!("{name} {}", duration(time?))));
    Some(format!(
        "From a request to the server's first reply: {}",
        known.collect::<Vec<_>>().join(", ")
    ))
}

fn write_waits(page: &mut Page, timing: &Timing, top: usize) {
    let all = timing.round_trips_us();
    if all.is_empty() {
        return;
    }
    let mut waits: Vec<_> =
        timing.queries.iter().map(|(name, query)| (name, &query.wait_us)).collect();
    waits.sort_by_key(|(_, wait)| Reverse(wait.sum));
    let (shown, folded) = split_at_top(&waits, top);
    let cells = |label: &str, wait: &Measure| {
        [label.to_owned(), count(wait.count), share(wait.sum, all.sum)]
            .into_iter()
            .chain(latency_cells(wait))
    };

    page.section(
        "Waits for queries",
        &format!("{} in {}", duration(all.sum), counted(all.count, "round trip")),
    );
    let mut grid = Grid::new(&["query", "trips", "share", "wait", "p50", "p99", "max"]);
    shown.iter().for_each(|(name, wait)| grid.row(cells(name, wait)));
    if !folded.is_empty() {
        let mut rest = Measure::default();
        folded.iter().for_each(|(_, wait)| rest.add(wait));
        grid.styled_row(FOLDED, cells(&counted(folded.len() as u64, "other type"), &rest));
    }
    if waits.len() > 1 {
        grid.styled_row(TOTAL, cells("all", &all));
    }
    page.grid(&grid);
}

fn write_batching(page: &mut Page, timing: &Timing, compilations: u64, top: usize) {
    let mut queries: Vec<_> =
        timing.queries.iter().filter(|(_, query)| query.compilations > 0).collect();
    if queries.is_empty() {
        return;
    }
    queries.sort_by_key(|(_, query)| Reverse(query.wait_us.count));
    let round_trips = crate::stats::total(timing.queries.values().map(|query| query.wait_us.count));

    page.section(
        "Worth batching",
        "the share of all round trips, of the compilations that ask, and the query before",
    );
    let mut grid = Grid::new(&["query", "trips", "asked by", "after", "<"]);
    for &(name, query) in split_at_top(&queries, top).0 {
        let Query { wait_us, .. } = query;
        let before = query.usual_predecessor();
        grid.row([
            name.to_string(),
            share(wait_us.count, round_trips),
            share(query.compilations, compilations),
            or_unknown(before, |(_, times)| share(times, wait_us.count)),
            before
                .map_or("", |(before, _)| if before == name { "itself" } else { before })
                .to_owned(),
        ]);
    }
    page.grid(&grid);
}

fn write_slowest(page: &mut Page, timing: &Timing, top: usize) {
    if timing.slowest.is_empty() {
        return;
    }
    page.section("Slowest compilations", "");
    let mut grid =
        Grid::new(&["start", "time", "client", "<level", "<outcome", "trips", "<longest wait"]);
    for slow in split_at_top(&timing.slowest, top).0 {
        grid.row([
            moment(slow.start_us),
            duration(slow.duration_us),
            or_unknown(slow.client, |client| client.to_string()),
            or_unknown(Some(slow.level).filter(|&level| level != Level::Unknown), |level| {
                level.name().into()
            }),
            slow.outcome.name().to_owned(),
            count(slow.round_trips),
            or_unknown(slow.dominant_query.as_ref(), |(name, wait)| {
                format!("{} {name}", duration(*wait))
            }),
        ]);
    }
    page.grid(&grid);
}
