//! The types that each end sent.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::grid::{Cell, Grid, GridColumn, Subject, Unit, left, right};
use super::{Section, directions};
use crate::fmt::{bytes, counted, rate};
use crate::observation::Sender;
use crate::report::Sort;
use crate::snapshot::{Completeness, Row, Snapshot, Table, Tally, total};

const LEADERS: usize = 6;
const COLUMNS: [GridColumn; 11] = [
    left("type"),
    right("count"),
    right("share"),
    right("/comp").titled("per compilation"),
    right("bytes"),
    right("% bytes").detail(),
    right("mean").detail(),
    right("p50"),
    right("p99"),
    right("max"),
    left("16B ×2 32K+").titled("sizes"),
];

/// One end's table, in the order that the user asked for.
struct SortedTable<'a> {
    sender: Option<Sender>,
    table: &'a Table,
    compilations: Option<u64>,
    sort: Sort,
    /// Each with its weight in that order, heaviest first.
    rows: Vec<(&'a str, (&'a Row, u64))>,
    weight: u64,
}

pub fn sent(snapshot: &Snapshot, sort: Sort, top: usize) -> impl Iterator<Item = Section> {
    sorted(&snapshot.total, sort).map(move |table| {
        let is_part = snapshot.completeness(table.sender) == Some(Completeness::Part);
        let (bound, label) = if is_part { ("at least ", "this part") } else { ("", "all") };
        let order = if table.sort == Sort::Count { "count" } else { "share" };
        let mut grid = Grid::new(COLUMNS).in_order_of(order);
        grid.push_types(&table.rows, top, label, |rows| table.cells(rows));
        let (id, title) = match table.sender {
            Some(Sender::Client) => ("from-client", "Sent by clients"),
            Some(Sender::Server) => ("from-server", "Sent by the server"),
            None => ("from-unknown", "Sent by an unknown side (see --side)"),
        };
        Section::new(id, title).lead(format!("{bound}{}", table.lead())).grid(grid)
    })
}

/// The leading types of both ends in one small table.
pub fn briefly(tally: &Tally, sort: Sort, top: usize) -> Grid {
    let mut grid = Grid::new([COLUMNS[0], left("sender")].iter().chain(&COLUMNS[1..5]).copied());
    for table in sorted(tally, sort) {
        for row in table.rows.chunks(1).take(top) {
            let labels = [Cell::name(row[0].0), sender_cell(table.sender)];
            grid.push(labels.into_iter().chain(table.cells(row)));
        }
    }
    grid
}

pub fn sender_cell(sender: Option<Sender>) -> Cell {
    Cell::known(sender.map(Sender::name), Cell::words)
}

/// What dominates by count, bytes and time. A query and its answer count together.
pub fn leaders(tally: &Tally) -> Vec<Section> {
    let rows = || tally.tables().flat_map(|(_, table)| &table.types);
    let counts = rows().map(|(name, row)| Some((&**name, row.count)));
    let sizes = rows().map(|(name, row)| Some((&**name, row.bytes()?)));
    let queries = tally.timing.iter().flat_map(|timing| &timing.queries);
    let waits = queries.map(|(name, query)| Some((&**name, query.wait_us.sum)));
    let lead = directions(tally);
    let rankings = [
        ("most-messages", "Most messages", lead, ranking("count", counts, Cell::Count)),
        ("most-bytes", "Most bytes", lead, ranking("bytes", sizes, Cell::Bytes)),
        ("most-waiting", "Most waiting", "for answers", ranking("wait", waits, Cell::time)),
    ];
    let section = |(id, title, lead, grid): (_, _, _, Option<Grid>)| {
        Section::new(id, title).lead(lead).grid(grid?).detail().unless_empty()
    };
    rankings.into_iter().filter_map(section).collect()
}

/// `None` if an amount is unknown.
fn ranking<'a>(
    heading: &'static str,
    amounts: impl Iterator<Item = Option<(&'a str, u64)>>,
    cell: fn(u64) -> Cell,
) -> Option<Grid> {
    let mut sums: BTreeMap<&str, u64> = BTreeMap::new();
    for entry in amounts {
        let (name, amount) = entry?;
        let sum = sums.entry(name).or_default();
        *sum = sum.saturating_add(amount);
    }
    let whole = total(sums.values().copied());
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|&(_, sum)| Reverse(sum));
    let mut grid = Grid::new([left("type"), right(heading), right("share")]).in_order_of(heading);
    for (name, sum) in sums.into_iter().take(LEADERS) {
        let row = grid.push([Cell::name(name), cell(sum), Cell::share(sum, whole)]);
        row.subject = Some(Subject::Type(name.into()));
    }
    Some(grid)
}

fn sorted(tally: &Tally, sort: Sort) -> impl Iterator<Item = SortedTable<'_>> {
    tally.tables().map(move |(sender, table)| {
        let sort = match sort {
            Sort::Bytes if table.types.values().any(|row| row.bytes().is_none()) => Sort::Count,
            Sort::Time if tally.timing.is_none() => Sort::Count,
            sort => sort,
        };
        let weight = |name: &str, row: &Row| match sort {
            Sort::Count => Some(row.count),
            Sort::Bytes => row.bytes(),
            Sort::Time => Some(tally.timing.as_ref()?.queries.get(name)?.wait_us.sum),
        };
        let rows = table.types.iter();
        let mut rows: Vec<_> =
            rows.map(|(name, row)| (&**name, (row, weight(name, row).unwrap_or(0)))).collect();
        rows.sort_by_key(|&(_, (row, weight))| Reverse((weight, row.count)));
        let weight = total(rows.iter().map(|&(_, (_, weight))| weight));
        let compilations = tally.compilation_count(sender);
        SortedTable { sender, table, compilations, sort, rows, weight }
    })
}

impl SortedTable<'_> {
    fn lead(&self) -> String {
        let (messages, volume) = (self.table.messages(), self.table.bytes);
        let mut lead = counted(messages, "message");
        if messages == 0 {
            return lead;
        }
        lead.extend(volume.map(|volume| format!(", {}", bytes(volume))));
        if let Some(compilations) = self.compilations {
            lead += &format!("; {} messages", rate(messages as f64 / compilations as f64));
            lead.extend(volume.map(|volume| format!(" and {}", bytes(volume / compilations))));
            lead += " per compilation";
        }
        lead + match self.sort {
            Sort::Count => "",
            Sort::Bytes => "; shares are of bytes",
            Sort::Time => "; shares are of the wait for queries",
        }
    }

    fn cells(&self, rows: &[(&str, (&Row, u64))]) -> Vec<Cell> {
        let mut sum = Row::default();
        rows.iter().for_each(|(_, (row, _))| sum.add(row));
        let sizes = sum.sizes();
        let size = |size: Option<u64>| Cell::known(size, Cell::Size);
        vec![
            Cell::Count(sum.count),
            Cell::share(total(rows.iter().map(|&(_, (_, weight))| weight)), self.weight),
            Cell::known(self.compilations, |count| Cell::Rate(sum.count as f64 / count as f64)),
            Cell::known(sum.bytes(), Cell::Bytes),
            Cell::share(sum.bytes(), self.table.bytes),
            size(sum.mean().map(|mean| mean.round() as u64)),
            size(sizes.and_then(|sizes| sizes.percentile(50))),
            size(sizes.and_then(|sizes| sizes.percentile(99))),
            size(sizes.and_then(|sizes| sizes.max)),
            Cell::distribution(sizes, Unit::Bytes),
        ]
    }
}
