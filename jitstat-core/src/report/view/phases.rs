//! Phases and families of queries, across workers.

use std::cmp::Reverse;

use super::cell::Cell;
use super::grid::{Grid, left, right};
use super::model::Section;
use crate::fmt::{counted, duration, share};
use crate::snapshot::{Phase, Phases, Spread};

const VANTAGE: &str = "Server is the time before each message from the server, Queries the wait for clients' answers, and Other mostly the wait for the next request. The network counts as Queries when seen from beside the server, and as Server from beside a client";
const SPREAD_HEADINGS: [&str; 6] = ["sum", "share", "min", "avg", "max", "workers"];

/// `1.10 s on 1 connection: Server 1.00 s (90.6%), …`
pub fn lead(phases: &Phases) -> String {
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

pub fn across_workers(phases: &Phases) -> Option<Section> {
    let whole = phases.span_us?;
    let mut grid = Grid::new([left("phase")].into_iter().chain(SPREAD_HEADINGS.map(right)));
    for phase in Phase::ALL {
        let cells = spread_cells(phases.of(phase), Some(whole));
        grid.push([Cell::words(phase.name())].into_iter().chain(cells));
    }
    let section = Section::new("phases", "Phases across workers").lead("a worker is a connection");
    Some(section.grid(grid).remark(VANTAGE).detail())
}

pub fn families(phases: &Phases, top: usize) -> Option<Section> {
    let mut families = Vec::from_iter(&phases.families);
    families.sort_by_key(|(_, family)| Reverse(family.wait_us.sum));
    let columns = [left("family"), right("round trips")].into_iter();
    let mut grid = Grid::new(columns.chain(SPREAD_HEADINGS.map(right))).in_order_of("sum");
    for (name, family) in families.into_iter().take(top) {
        let cells = spread_cells(Some(family.wait_us), phases.queries_us);
        grid.push([Cell::name(name), Cell::Count(family.round_trips.sum)].into_iter().chain(cells));
    }
    Section::new("families", "Queries by family").grid(grid).detail().unless_empty()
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
