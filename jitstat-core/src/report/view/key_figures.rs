//! The few figures that sum a run up.

use super::cell::Cell;
use super::model::KeyFigure;
use crate::fmt::{bytes, duration, rate};
use crate::snapshot::{Snapshot, Table, Tally};

pub fn of(snapshot: &Snapshot) -> Vec<KeyFigure> {
    let tally = &snapshot.total;
    let bound = if is_part(snapshot) { ", at least" } else { "" };
    let count = compilations(tally);
    let requests = tally.compilations.as_ref().map(|compilations| compilations.requests());
    let ended = tally.compilations.as_ref().map(|all| all.ended_where(|_, _| true));
    let mean = ended.and_then(|ended| ended.duration_us.mean());
    let mean = mean.map(|mean| format!("{} each, on average", duration(mean.round() as u64)));
    // Each direction has its own divisor, since a merge may cover more of one than of the other.
    let each = |amount: fn(&Table) -> Option<u64>, show: fn(f64) -> String| {
        let rates = tally.tables().map(|(sender, table)| {
            Some(amount(table)? as f64 / tally.compilation_count(sender)? as f64)
        });
        let sum = rates.sum::<Option<f64>>().filter(|_| count.is_some());
        sum.map(|sum| format!("{} per compilation", show(sum))).unwrap_or_default()
    };
    let directions = directions(tally);
    vec![
        KeyFigure::new(
            format!("Compilations{bound}"),
            Cell::known(count.or(requests), Cell::Count),
            mean.unwrap_or_default(),
        ),
        KeyFigure::new(
            format!("Messages {directions}{bound}"),
            Cell::Count(tally.messages()),
            each(|table| Some(table.messages()), rate),
        ),
        KeyFigure::new(
            format!("Bytes {directions}{bound}"),
            Cell::known(volume(tally), Cell::Bytes),
            each(|table| table.bytes, |mean| bytes(mean.round() as u64)),
        ),
        KeyFigure::new("Waiting for queries", query_share(tally), "of compilation time"),
    ]
}

pub fn is_part(snapshot: &Snapshot) -> bool {
    !snapshot.why_partial().is_empty()
}

/// The label of a row that adds the others. A part is never called the total.
pub fn sum_label(snapshot: &Snapshot) -> &'static str {
    if is_part(snapshot) { "this part" } else { "all" }
}

/// Which directions a sum over `tally` adds.
pub fn directions(tally: &Tally) -> &'static str {
    match (&tally.from_client, &tally.from_server) {
        (Some(_), Some(_)) => "in both directions",
        (Some(_), None) => "from clients",
        (None, Some(_)) => "from the server",
        (None, None) => "from an unknown side",
    }
}

pub fn compilations(tally: &Tally) -> Option<u64> {
    tally.tables().find_map(|(sender, _)| tally.compilation_count(sender))
}

/// The bytes of all directions.
pub fn volume(tally: &Tally) -> Option<u64> {
    tally.tables().try_fold(0, |sum: u64, (_, table)| Some(sum.saturating_add(table.bytes?)))
}

/// Of compilation time, which is Server and Queries together.
pub fn query_share(tally: &Tally) -> Cell {
    let phases = tally.timing.as_ref().map(|timing| &timing.phases);
    let both = phases.and_then(|phases| phases.queries_us.zip(phases.server_us));
    Cell::known(both, |(queries, server)| {
        Cell::share(queries.sum, queries.sum.saturating_add(server.sum))
    })
}
