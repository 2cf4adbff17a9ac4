//! The types that each end sent.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::grid::{BYTES, COUNT, PER_COMPILATION, SHARE, Unit, WAIT};
use super::{Cell, Finding, Grid, GridColumn, Section, SectionId, Subject};
use super::{directions, left, percentiles, right, sum_label};
use crate::fmt::{bytes, counted, rate};
use crate::observation::Sender;
use crate::report::Sort;
use crate::snapshot::{Completeness, Row, Snapshot, Table, Tally, total};

const ROWS_OF_A_RANKING: usize = 6;
const COLUMNS: [GridColumn; 11] = [
    left("type"),
    COUNT,
    SHARE,
    PER_COMPILATION,
    BYTES,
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
    /// The heaviest first.
    rows: Vec<(&'a str, WeightedRow<'a>)>,
    /// Of all rows.
    weight: u64,
}

struct WeightedRow<'a> {
    row: &'a Row,
    /// Its messages, bytes or wait, whichever orders the table.
    weight: u64,
}

pub fn sent(snapshot: &Snapshot, sort: Sort, top: usize) -> impl Iterator<Item = Section> {
    sorted(&snapshot.total, sort).map(move |table| {
        let is_part = snapshot.completeness(table.sender) == Some(Completeness::Part);
        let (bound, label) = if is_part { ("at least ", "all seen") } else { ("", "all") };
        let order = if table.sort == Sort::Count { COUNT } else { SHARE };
        let mut grid = Grid::new(COLUMNS).in_order_of(order);
        grid.push_types(&table.rows, top, label, |rows| table.cells(rows));
        let (id, title) = match table.sender {
            Some(Sender::Client) => (SectionId::FromClient, "Sent by clients"),
            Some(Sender::Server) => (SectionId::FromServer, "Sent by the server"),
            None => (SectionId::FromUnknown, "Sent by an unknown side (see --side)"),
        };
        Section::new(id, title).lead(format!("{bound}{}", table.lead())).grid(grid)
    })
}

/// What each end sent, without its types.
pub fn totals(snapshot: &Snapshot) -> impl Iterator<Item = Section> {
    let tables = snapshot.total.tables().map(|(_, table)| table);
    sent(snapshot, Sort::Count, 0).zip(tables).map(|(section, table)| {
        let findings = Vec::from_iter(describe_sizes(table).map(Finding::plain));
        Section { findings, ..section.grid(Grid::default()) }
    })
}

fn describe_sizes(table: &Table) -> Option<String> {
    let mut sum = Row::default();
    table.types.values().for_each(|row| sum.add(row));
    let sizes = sum.sizes()?;
    let mean = bytes(sum.mean()?.round() as u64);
    let mut text = format!("Sizes: mean {mean}{}", percentiles(sizes, bytes));
    let sparkline = Cell::distribution(Some(sizes), Unit::Bytes).text();
    text.extend((!sparkline.is_empty()).then(|| format!("; 16 B {sparkline} 32 KiB and more")));
    Some(text)
}

/// One row for each type, with what both ends sent of it and the wait for its answers.
pub fn both_ends(snapshot: &Snapshot, sort: Sort, top: usize) -> Option<Section> {
    let tally = &snapshot.total;
    let tables = Vec::from_iter(sorted(tally, sort));
    // One end may lack the sizes that the other has.
    let sort = if tables.iter().all(|table| table.sort == sort) { sort } else { Sort::Count };
    let wait = |name: &str| Some(tally.timing.as_ref()?.queries.get(name)?.wait_us.sum);
    let weight = |name: &str| {
        let rows = tally.tables().filter_map(|(_, table)| table.types.get(name));
        match sort {
            Sort::Count => total(rows.map(|row| row.count)),
            Sort::Bytes => total(rows.filter_map(Row::bytes)),
            Sort::Time => wait(name).unwrap_or(0),
        }
    };
    let names = BTreeSet::from_iter(tally.tables().flat_map(|(_, table)| table.types.keys()));
    let mut types = Vec::from_iter(names.into_iter().map(|name| (&**name, weight(name))));
    types.sort_by_key(|&(_, weight)| Reverse(weight));
    let whole = total(types.iter().map(|&(_, weight)| weight));

    let of_ends =
        tables.iter().flat_map(|it| [it.sender.map_or(COUNT, |it| right(it.name())), BYTES]);
    let mut grid = Grid::new([left("type"), SHARE].into_iter().chain(of_ends).chain([WAIT]));
    grid.push_types(&types, top, sum_label(snapshot), |types| {
        let mut cells = vec![Cell::share(total(types.iter().map(|&(_, weight)| weight)), whole)];
        for SortedTable { table, .. } in &tables {
            let rows = || types.iter().filter_map(|&(name, _)| table.types.get(name));
            let sizes: Option<Vec<_>> = rows().map(Row::bytes).collect();
            cells.push(Cell::Count(total(rows().map(|row| row.count))));
            cells.push(Cell::known(sizes.filter(|it| !it.is_empty()).map(total), Cell::Size));
        }
        cells.push(Cell::time(
            types.iter().filter_map(|&(name, _)| wait(name)).reduce(u64::saturating_add),
        ));
        cells
    });
    let lead = match sort {
        Sort::Count => "what each end sent, the most messages first",
        Sort::Bytes => "what each end sent, the most bytes first",
        Sort::Time => "what each end sent, the longest wait for answers first",
    };
    let mut section = Section::new(SectionId::Types, "Types").lead(lead).grid(grid);
    section.remarks.push("--full prints every table, and --type NAME one type in detail".into());
    section.unless_empty()
}

/// The leading types of both ends in one small table.
pub fn briefly(tally: &Tally, sort: Sort, top: usize) -> Grid {
    let mut grid = Grid::new([left("type"), left("sender"), COUNT, SHARE, PER_COMPILATION, BYTES]);
    for table in sorted(tally, sort) {
        for row in table.rows.chunks(1).take(top) {
            let labels = [Cell::name(row[0].0), Cell::sender(table.sender)];
            grid.push(labels.into_iter().chain(table.cells(row)));
        }
    }
    grid
}

/// What dominates by count, bytes and time. A query and its answer count together.
pub fn rankings(tally: &Tally) -> Vec<Section> {
    let rows = || tally.tables().flat_map(|(_, table)| &table.types);
    let counts = rows().map(|(name, row)| (&**name, row.count)).collect();
    let sizes: Option<_> = rows().map(|(name, row)| Some((&**name, row.bytes()?))).collect();
    let queries = tally.timing.iter().flat_map(|timing| &timing.queries);
    let waits = queries.map(|(name, query)| (&**name, query.wait_us.sum)).collect();
    let sections = [
        Section::new(SectionId::MostMessages, "Most messages")
            .lead(directions(tally))
            .grid(ranking(counts, COUNT, Cell::Count)),
        Section::new(SectionId::MostBytes, "Most bytes").lead(directions(tally)).grid(ranking(
            sizes.unwrap_or_default(),
            BYTES,
            Cell::Bytes,
        )),
        Section::new(SectionId::MostWaiting, "Most waiting").lead("for answers").grid(ranking(
            waits,
            WAIT,
            Cell::time,
        )),
    ];
    sections.into_iter().filter_map(|section| section.detail().unless_empty()).collect()
}

fn ranking(amounts: Vec<(&str, u64)>, column: GridColumn, cell: fn(u64) -> Cell) -> Grid {
    let mut sums: BTreeMap<&str, u64> = BTreeMap::new();
    for (name, amount) in amounts {
        let sum = sums.entry(name).or_default();
        *sum = sum.saturating_add(amount);
    }
    let whole = total(sums.values().copied());
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|&(_, sum)| Reverse(sum));
    let mut grid = Grid::new([left("type"), column, SHARE]).in_order_of(column);
    for (name, sum) in sums.into_iter().take(ROWS_OF_A_RANKING) {
        let row = grid.push([Cell::name(name), cell(sum), Cell::share(sum, whole)]);
        row.subject = Some(Subject::Type(name.into()));
    }
    grid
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
        let mut rows = Vec::new();
        for (name, row) in &table.types {
            rows.push((&**name, WeightedRow { row, weight: weight(name, row).unwrap_or(0) }));
        }
        rows.sort_by_key(|(_, it)| Reverse((it.weight, it.row.count)));
        let weight = total(rows.iter().map(|(_, it)| it.weight));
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
            let (messages, volume) =
                (self.table.requested_messages(), self.table.requested_bytes());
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

    fn cells(&self, rows: &[(&str, WeightedRow)]) -> Vec<Cell> {
        let mut sum = Row::default();
        for (_, weighted) in rows {
            sum.add(weighted.row);
        }
        let sizes = sum.sizes();
        let name = if let [(name, _)] = rows { Some(*name) } else { None };
        let size = |size: Option<u64>| Cell::known(size, Cell::Size);
        vec![
            Cell::Count(sum.count),
            Cell::share(total(rows.iter().map(|(_, it)| it.weight)), self.weight),
            Cell::per_compilation(name, &sum, self.compilations),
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
