//! The types that were sent: which dominate, and the sizes of each.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::axis::{Axis, Quantity};
use super::page::{Bar, Block, Ranking, Section, percent};
use super::table::{Cell, MAX_ROWS, Table, rounded};
use crate::catalog::Name;
use crate::observation::Sender;
use crate::report::units;
use crate::stats::{Row, Tally, total};

const LEADERS: usize = 6;
const LINES: &str = "A line runs from the smallest size to the largest, with a mark at the mean";
const HEADINGS: [&str; 11] = [
    "Type",
    "Sender",
    "Count",
    "% count",
    "Per comp.",
    "Bytes",
    "% bytes",
    "Mean",
    "p50",
    "p99",
    "Max",
];

/// A query and its answer have one name, and count together.
pub fn leaders(tally: &Tally) -> Section {
    let rows = || tally.tables().flat_map(|(_, table)| &table.types);
    let counts = rows().map(|(name, row)| Some((name, row.count)));
    let sizes = rows().map(|(name, row)| Some((name, row.bytes()?)));
    let queries = tally.timing.iter().flat_map(|timing| &timing.queries);
    let waits = queries.map(|(name, query)| Some((name, query.wait_us.sum)));
    let rankings = [
        ranking("By count", counts, units::count),
        ranking("By bytes", sizes, units::bytes),
        ranking("By time waited", waits, units::duration),
    ];
    let blocks = vec![Block::Rankings(rankings.into_iter().flatten().collect())];
    Section { id: "leaders", title: "What dominates", blocks }
}

/// `None` if an amount is unknown, or there is nothing to rank.
fn ranking<'a>(
    title: &'static str,
    amounts: impl Iterator<Item = Option<(&'a Name, u64)>>,
    show: fn(u64) -> String,
) -> Option<Ranking> {
    let mut sums: BTreeMap<&Name, u64> = BTreeMap::new();
    for entry in amounts {
        let (name, amount) = entry?;
        let sum = sums.entry(name).or_default();
        *sum = sum.saturating_add(amount);
    }
    let whole = total(sums.values().copied());
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|&(_, sum)| Reverse(sum));
    let &(_, largest) = sums.first()?;
    let bars = sums.into_iter().take(LEADERS).map(|(name, sum)| Bar {
        label: name.into(),
        value: format!("{} · {}", show(sum), units::share(sum, whole)).into(),
        start: 0.0,
        length: percent(sum, largest),
    });
    Some(Ranking { title, bars: bars.collect() })
}

/// A row, and the totals of its direction.
struct Entry<'a> {
    name: &'a Name,
    row: &'a Row,
    sender: Option<Sender>,
    messages: u64,
    bytes: Option<u64>,
    compilations: Option<u64>,
}

pub fn types(tally: &Tally) -> Section {
    let mut entries = Vec::new();
    for (sender, table) in tally.tables() {
        let (messages, compilations) = (table.messages(), tally.compilation_count(sender));
        let bytes = table.types.values().map(Row::bytes).collect::<Option<Vec<_>>>().map(total);
        let entry = |(name, row)| Entry { name, row, sender, messages, bytes, compilations };
        entries.extend(table.types.iter().map(entry));
    }
    // A type that is rare but large must not be among those left out.
    entries.sort_by(|a, b| b.importance().total_cmp(&a.importance()));
    let kept = entries.len().min(MAX_ROWS);
    entries[..kept].sort_by_key(|entry| Reverse(entry.row.count));

    let sizes = || entries.iter().filter_map(|entry| entry.row.sizes());
    let axis = Axis::holding(Quantity::Bytes, sizes());
    let has_lines = sizes().any(|sizes| sizes.distribution().is_none());
    let rows = entries.iter().map(|entry| entry.cells(axis));
    let table = Table::new("Every type; shares are of what its sender sent", &HEADINGS, rows);
    let blocks = vec![
        Block::sentences(entries.is_empty().then_some("No messages were seen")),
        Block::Table(table.plotted("Sizes", axis)),
        Block::sentences((axis.is_some() && has_lines).then_some(LINES)),
    ];
    Section { id: "types", title: "Message types", blocks }
}

impl Entry<'_> {
    fn importance(&self) -> f64 {
        let of_bytes = self.row.bytes().zip(self.bytes).map_or(0.0, |(own, all)| percent(own, all));
        percent(self.row.count, self.messages).max(of_bytes)
    }

    fn cells(&self, axis: Option<Axis>) -> Vec<Cell> {
        let Self { row, .. } = self;
        let sizes = row.sizes();
        vec![
            Cell::name(self.name),
            Cell::words_or_unknown(self.sender.map(Sender::name)),
            Cell::count(row.count),
            Cell::share(row.count, self.messages),
            Cell::rate(
                self.compilations.map(|compilations| row.count as f64 / compilations as f64),
            ),
            Cell::bytes(row.bytes()),
            Cell::share(row.bytes(), self.bytes),
            Cell::bytes(rounded(row.mean())),
            Cell::bytes(sizes.and_then(|sizes| sizes.percentile(50))),
            Cell::bytes(sizes.and_then(|sizes| sizes.percentile(99))),
            Cell::bytes(sizes.and_then(|sizes| sizes.max)),
            Cell::plot(axis.zip(sizes).and_then(|(axis, sizes)| axis.plot(sizes))),
        ]
    }
}
