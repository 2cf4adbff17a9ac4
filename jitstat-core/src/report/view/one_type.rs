//! One type in full: its histograms, and who sends it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::bail;

use super::alerts::sent_by;
use super::grid::{BYTES, COUNT, PER_COMPILATION, SHARE, WAIT};
use super::{
    Cell, Finding, Grid, KeyFigure, RowKind, Section, SectionId, Subject, Tone, View, all_bytes,
    clients, directions, is_part, left, length, percentiles, right, time,
};
use crate::catalog::ENCRYPTED_TYPE;
use crate::fmt::{bytes, counted, duration, printable, quoted, share};
use crate::observation::Sender;
use crate::report::ViewOptions;
use crate::snapshot::{Measure, Query, Row, Snapshot, Tally, total};

const NAMES_OFFERED: usize = 3;
/// A histogram of fewer rows would hide its shape.
const FEWEST_BUCKETS: usize = 32;
/// A recorded bucket is 1/128 of its power of two wide.
const RECORDED_BITS: u32 = 7;

/// The type that `--type` means, by its name as sent or as shown.
pub fn find<'a>(tally: &'a Tally, options: &ViewOptions) -> anyhow::Result<Option<&'a str>> {
    let Some(wanted) = options.type_name.as_deref() else { return Ok(None) };
    let names = tally.tables().flat_map(|(_, table)| table.types.keys());
    let names: BTreeSet<&str> = names.map(|name| &**name).collect();
    let shown = || names.iter().find(|name| printable(name) == wanted);
    if let Some(name) = names.get(wanted).or_else(shown) {
        return Ok(Some(name));
    }
    let lower = wanted.to_lowercase();
    let mut nearest = Vec::from_iter(names);
    nearest.sort_by_cached_key(|name| {
        let name = name.to_lowercase();
        // People often leave the family out.
        let unprefixed = name.split_once('_').map_or(&*name, |(_, rest)| rest);
        let edits = [&name, unprefixed].map(|name| strsim::osa_distance(name, &lower));
        (!name.contains(&lower), edits[0].min(edits[1]))
    });
    let nearest = Vec::from_iter(nearest.into_iter().take(NAMES_OFFERED).map(printable));
    if nearest.is_empty() {
        bail!("--type {} matches nothing: no messages were seen", quoted(wanted));
    }
    bail!("no message has the type {}; the nearest are {}", quoted(wanted), nearest.join(", "))
}

pub fn sections(snapshot: &Snapshot, name: &str, top: usize) -> Vec<Section> {
    let (tally, buckets) = (&snapshot.total, top.max(FEWEST_BUCKETS));
    let mut sections = vec![overview(tally, name)];
    for (sender, row) in rows(tally, name) {
        let Some(sizes) = row.sizes() else { continue };
        let id = match sender {
            Some(Sender::Client) => SectionId::SizesFromClient,
            Some(Sender::Server) => SectionId::SizesFromServer,
            None => SectionId::SizesFromUnknown,
        };
        let section = Section::new(id, format!("Sizes from {}", sent_by(sender)))
            .lead(format!("{}, in bytes", counted(row.count, "message")));
        sections.extend(section.grid(histogram(sizes, buckets)).unless_empty());
    }
    sections.extend(query(tally, name).and_then(|query| round_trips(&query.wait_us, buckets)));
    sections.extend(senders(snapshot, name, top));
    sections
}

/// Puts the type's own figures in place of those of the whole run.
pub fn lead_with(view: &mut View, snapshot: &Snapshot, name: &str) {
    let tally = &snapshot.total;
    let messages = total(rows(tally, name).map(|(_, row)| row.count));
    let volume = rows(tally, name).map(|(_, row)| row.bytes()).collect::<Option<Vec<_>>>();
    let volume = volume.map(total);
    let wait_us = query(tally, name).map(|query| query.wait_us.sum);

    let (prefix, bound) = if is_part(snapshot) { ("at least ", ", at least") } else { ("", "") };
    let mut amounts = counted(messages, "message");
    amounts.extend(volume.map(|volume| format!(", {}", bytes(volume))));
    view.headline = Finding::plain(format!("{prefix}{amounts}{}", length(snapshot)));

    let figure = |label: String, value, part: Option<u64>, whole: Option<u64>, of_what| {
        let part = Some(Cell::share(part, whole)).filter(Cell::is_known);
        let detail = part.map(|part| format!("{} of {of_what}", part.text())).unwrap_or_default();
        KeyFigure { label: label + bound, value, detail, tone: Tone::Plain }
    };
    let directions = directions(tally);
    view.key_figures = vec![
        figure(
            format!("Messages {directions}"),
            Cell::Count(messages),
            Some(messages),
            Some(tally.messages()),
            "all types' messages",
        ),
        figure(
            format!("Bytes {directions}"),
            Cell::known(volume, Cell::Bytes),
            volume,
            all_bytes(tally),
            "all types' bytes",
        ),
    ];
    view.key_figures.extend(wait_us.map(|wait| {
        figure(
            "Waiting for answers".into(),
            Cell::time(wait),
            wait_us,
            super::wait_us(tally),
            "the wait for all queries",
        )
    }));
}

/// Every bucket of every histogram. A wait stands with the server, which sent the query.
pub fn export(tally: &Tally, name: &str) -> Grid {
    let sizes = rows(tally, name).filter_map(|(sender, row)| Some((sender, "bytes", row.sizes()?)));
    let waits = query(tally, name).map(|query| (Some(Sender::Server), "wait_us", &query.wait_us));
    let mut grid = Grid::for_export("sender,measure,from,to,count");
    for (sender, unit, measure) in sizes.chain(waits) {
        for bucket in buckets(measure, RECORDED_BITS) {
            let figures = [bucket.from, bucket.to, bucket.count].map(Cell::Count);
            grid.push([Cell::sender(sender), Cell::words(unit)].into_iter().chain(figures));
        }
    }
    grid
}

fn rows<'a>(tally: &'a Tally, name: &str) -> impl Iterator<Item = (Option<Sender>, &'a Row)> {
    tally.tables().filter_map(move |(sender, table)| Some((sender, table.types.get(name)?)))
}

fn query<'a>(tally: &'a Tally, name: &str) -> Option<&'a Query> {
    tally.timing.as_ref()?.queries.get(name)
}

fn overview(tally: &Tally, name: &str) -> Section {
    let amounts = [left("sender"), COUNT, SHARE, PER_COMPILATION];
    let sizes = ["bytes", "min", "mean", "p50", "p90", "p99", "max"].map(right);
    let mut grid = Grid::new(amounts.into_iter().chain(sizes));
    for (sender, row) in rows(tally, name) {
        let amounts = [
            Cell::sender(sender),
            Cell::Count(row.count),
            Cell::share(row.count, tally.table(sender).map(|table| table.messages())),
            Cell::per_compilation(Some(name), row, tally.compilation_count(sender)),
        ];
        let (sizes, mean) = (row.sizes(), row.mean().map(|mean| mean.round() as u64));
        let [p50, p90, p99] = [50, 90, 99].map(|percent| sizes?.percentile(percent));
        let (min, max) = (sizes.and_then(|s| s.min), sizes.and_then(|s| s.max));
        let sizes = [row.bytes(), min, mean, p50, p90, p99, max];
        grid.push(amounts.into_iter().chain(sizes.map(|size| Cell::known(size, Cell::Bytes))));
    }

    let mut section = Section::new(SectionId::Type, "Type").lead(name).grid(grid);
    if section.grid.rows.is_empty() {
        section.findings.push(Finding::plain("No message has this type"));
    }
    if name == ENCRYPTED_TYPE {
        section.remarks.extend(time::encrypted_round_trip(tally).map(|it| format!("Time: {it}")));
    }
    if let Some((query, compilations)) = query(tally, name).zip(tally.compilations.as_ref())
        && query.compilations > 0
    {
        let asking = share(query.compilations, compilations.under_way());
        let before = query.usual_predecessor().map(|(before, times)| {
            let before = if **before == *name { "itself" } else { before };
            format!("; {} of the time it comes after {before}", share(times, query.wait_us.count))
        });
        section
            .remarks
            .push(format!("Asked by {asking} of compilations{}", before.unwrap_or_default()));
    }
    section
}

fn round_trips(waits: &Measure, buckets: usize) -> Option<Section> {
    let trips = counted(waits.count, "round trip");
    let lead = format!("{} in {trips}{}; in µs", duration(waits.sum), percentiles(waits, duration));
    let section = Section::new(SectionId::RoundTrips, "Round-trip times").lead(lead);
    section.grid(histogram(waits, buckets)).unless_empty()
}

/// The clients that exchanged the most messages of the type.
fn senders(snapshot: &Snapshot, name: &str, top: usize) -> Option<Section> {
    let messages = |tally: &Tally| total(rows(tally, name).map(|(_, row)| row.count));
    let figures = |tallies: &[&Tally]| {
        let count = |sender| {
            let tables = tallies.iter().filter_map(|tally| tally.table(Some(sender)));
            tables.map(|table| table.count_of(name)).reduce(u64::saturating_add)
        };
        let rows = tallies.iter().flat_map(|tally| rows(tally, name));
        let bytes = rows.map(|(_, row)| row.bytes()).collect::<Option<Vec<_>>>().map(total);
        let waits = tallies.iter().filter_map(|tally| Some(query(tally, name)?.wait_us.sum));
        [
            Cell::known(count(Sender::Client), Cell::Count),
            Cell::known(count(Sender::Server), Cell::Count),
            Cell::share(total(tallies.iter().map(|t| messages(t))), messages(&snapshot.total)),
            Cell::known(bytes, Cell::Bytes),
            Cell::time(waits.reduce(u64::saturating_add)),
        ]
    };
    let mut clients = Vec::from_iter(snapshot.clients.iter().filter(|c| messages(&c.tally) > 0));
    clients.sort_by_cached_key(|client| Reverse(messages(&client.tally)));

    let amounts = [right("sent"), right("received"), SHARE, BYTES, WAIT];
    let mut grid = Grid::new(clients::IDENTITY.into_iter().chain(amounts)).in_order_of(SHARE);
    for client in clients.iter().take(top) {
        let row = grid.push(clients::identity(client).into_iter().chain(figures(&[&client.tally])));
        row.subject = Some(Subject::Client(client.number));
    }
    let folded = snapshot.folded.iter().map(|folded| &folded.tally).filter(|t| messages(t) > 0);
    let rest = Vec::from_iter(clients.iter().skip(top).map(|client| &client.tally).chain(folded));
    if !rest.is_empty() {
        let labels = [Cell::words("others"), Cell::Blank, Cell::Blank];
        grid.push(labels.into_iter().chain(figures(&rest))).kind = RowKind::Folded;
    }
    let lead = counted(clients.len() as u64, "client");
    Section::new(SectionId::TypeSenders, "Who sends it").lead(lead).grid(grid).unless_empty()
}

struct Bucket {
    from: u64,
    /// Inclusive.
    to: u64,
    count: u64,
}

/// Merges neighbours, down to one bucket for each power of two, until `rows` hold them all.
fn histogram(measure: &Measure, rows: usize) -> Grid {
    let mut finest_first = (1..=RECORDED_BITS).rev().map(|bits| buckets(measure, bits));
    let fitting = finest_first.find(|buckets| buckets.len() <= rows);
    let buckets = fitting.unwrap_or_else(|| buckets(measure, 0));
    let tallest = buckets.iter().map(|bucket| bucket.count).fold(1, u64::max);
    // A minimum and a maximum say nothing of what lies between them.
    let has_shape = measure.distribution().is_some();

    let columns = [right("from"), right("to"), COUNT, SHARE, right("cumulative"), left("")];
    let mut grid = Grid::new(columns).in_order_of(columns[0]);
    let mut so_far = 0;
    for Bucket { from, to, count } in buckets {
        so_far = total([so_far, count]);
        let shares = [count, so_far].map(|part| Cell::share(part, measure.count));
        let bar = if has_shape { Cell::Bar(count as f64 / tallest as f64) } else { Cell::Blank };
        grid.push([from, to, count].map(Cell::Count).into_iter().chain(shares).chain([bar]));
    }
    grid
}

/// The buckets that hold anything, with `2^bits` for each power of two. Without a histogram, one
/// from the least value to the greatest.
fn buckets(measure: &Measure, bits: u32) -> Vec<Bucket> {
    let Some(distribution) = measure.distribution() else {
        let whole = |(from, to)| Bucket { from, to, count: measure.count };
        return Vec::from_iter(measure.min.zip(measure.max).map(whole));
    };
    let mut buckets: Vec<Bucket> = Vec::new();
    for (value, count) in distribution {
        let low_bits = (1 << value.max(1).ilog2().saturating_sub(bits)) - 1;
        let from = (value & !low_bits).max(measure.min.unwrap_or(0));
        match buckets.last_mut().filter(|last| last.from == from) {
            Some(last) => last.count = total([last.count, count]),
            None => buckets.push(Bucket { from, to: value | low_bits, count }),
        }
    }
    // The last bucket also holds whatever was too large to record.
    if let Some((last, max)) = buckets.last_mut().zip(measure.max) {
        last.to = max;
    }
    buckets
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends(buckets: Vec<Bucket>) -> Vec<(u64, u64, u64)> {
        buckets.into_iter().map(|bucket| (bucket.from, bucket.to, bucket.count)).collect()
    }

    #[test]
    fn buckets_widen_with_their_values_and_stop_at_the_extremes() {
        let histogram = vec![(255, 1), (256, 2), (300, 3), (1024, 4), (1 << 32, 5)];
        let (min, max) = (Some(255), Some(u64::MAX));
        let mut measure = Measure { count: 15, min, max, histogram, ..Measure::default() };
        let last = (1 << 32, u64::MAX, 5);
        assert_eq!(
            ends(buckets(&measure, RECORDED_BITS)),
            [(255, 255, 1), (256, 257, 2), (300, 301, 3), (1024, 1031, 4), last]
        );
        assert_eq!(
            ends(buckets(&measure, 0)),
            [(255, 255, 1), (256, 511, 5), (1024, 2047, 4), last]
        );
        measure.histogram.clear();
        assert_eq!(ends(buckets(&measure, RECORDED_BITS)), [(255, u64::MAX, 15)]);
    }
}
