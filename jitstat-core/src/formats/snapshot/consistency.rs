//! Finds the damage that leaves a snapshot valid JSON: figures that contradict each other.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::MAX_NAME_BYTES;
use crate::fmt::quoted;
use crate::observation::Source;
use crate::snapshot::{Measure, Snapshot, Table, Tally, total};
use crate::time::Span;

pub fn check(snapshot: &Snapshot) -> Result<(), String> {
    require(snapshot.jitstat_snapshot > 0, "there is no format version 0")?;
    // OpenJ9 loses updates, so what comes from its logs need not add up.
    let exact = !snapshot.observed_by.contains(&Source::Log);
    check_tally(&snapshot.total, exact)?;
    shares(snapshot).try_for_each(|tally| check_tally(tally, exact))?;
    let is_in_order = |spans: &Vec<Span>| {
        !spans.is_empty() && spans.iter().flat_map(|span| [span.start, span.end]).is_sorted()
    };
    require(snapshot.stretches.values().all(is_in_order), "a run's stretches are out of order")?;
    check_clients(snapshot)
}

/// The tallies that are parts of the total.
fn shares(snapshot: &Snapshot) -> impl Iterator<Item = &Tally> {
    let folded = snapshot.folded.iter().map(|folded| &folded.tally);
    snapshot.clients.iter().map(|client| &client.tally).chain(folded)
}

fn check_clients(snapshot: &Snapshot) -> Result<(), String> {
    let (mut numbers, mut uids) = (BTreeSet::new(), BTreeSet::new());
    for client in &snapshot.clients {
        let is_new = numbers.insert(client.number) && client.uid.is_none_or(|uid| uids.insert(uid));
        require(is_new, "a client is listed twice")?;
    }
    let mut counts = BTreeMap::new();
    for (sender, table) in shares(snapshot).flat_map(Tally::tables) {
        for (name, row) in &table.types {
            let count: &mut u64 = counts.entry((sender, name)).or_default();
            *count = count.saturating_add(row.count);
            let whole = snapshot.total.table(sender).map_or(0, |table| table.count_of(name));
            require(*count <= whole, "the clients have more than the total").map_err(of(name))?;
        }
    }
    Ok(())
}

fn check_tally(tally: &Tally, exact: bool) -> Result<(), String> {
    tally.tables().try_for_each(|(_, table)| check_table(table, exact))?;
    for (outcome, _, ended) in tally.compilations.iter().flat_map(|all| all.groups()) {
        for measure in [&ended.round_trips, &ended.duration_us] {
            check_measure(measure, ended.count, true).map_err(of(outcome.name()))?;
        }
    }
    let Some(timing) = &tally.timing else { return Ok(()) };
    for (name, query) in &timing.queries {
        check_measure(&query.wait_us, u64::MAX, true).map_err(of(name))?;
    }
    check_measure(&timing.first_reply_us, u64::MAX, true).map_err(of("first_reply_us"))
}

fn check_table(table: &Table, exact: bool) -> Result<(), String> {
    for (name, row) in &table.types {
        require(name.len() <= MAX_NAME_BYTES, "the name is too long").map_err(of(name))?;
        if let Some(sizes) = &row.sizes {
            check_measure(sizes, row.count, exact).map_err(of(name))?;
            let covered = !exact || !table.sized || sizes.count == row.count;
            require(covered, "there are fewer sizes than messages").map_err(of(name))?;
        }
    }
    let sums: Option<Vec<u64>> = table.types.values().map(|row| row.bytes()).collect();
    let adds_up = table.bytes.zip(sums).is_none_or(|(bytes, sums)| bytes == total(sums));
    require(adds_up || !exact, "a table's bytes are not the sum of its rows")
}

fn check_measure(measure: &Measure, most_values: u64, exact: bool) -> Result<(), String> {
    let Measure { count, sum, squares, min, max, ref histogram } = *measure;
    require(count <= most_values, "more values were measured than counted")?;
    require(histogram.is_sorted_by(|a, b| a.0 < b.0), "the histogram is out of order")?;
    let in_buckets = total(histogram.iter().map(|&(_, count)| count));
    require(in_buckets <= count, "the histogram holds more values than were counted")?;
    if !exact || sum == u64::MAX || count == u64::MAX {
        return Ok(());
    }
    // A JSON tool may have rounded the squares to a double.
    let least_squares = (sum as f64).powi(2) / count.max(1) as f64 * (1.0 - 1e-9);
    require(
        squares.is_none_or(|squares| squares as f64 >= least_squares),
        "the squares are too small for the sum",
    )?;
    let times_count = |value: u64| u128::from(value) * u128::from(count);
    let possible = times_count(min.unwrap_or(0))..=times_count(max.unwrap_or(u64::MAX));
    require(possible.contains(&sum.into()), "the mean is not between the minimum and the maximum")
}

fn require(holds: bool, contradiction: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(contradiction.to_owned()) }
}

fn of(name: &str) -> impl FnOnce(String) -> String {
    move |contradiction| format!("for {}, {contradiction}", quoted(name))
}
