//! The types that each end sent.

use std::cmp::Reverse;

use super::{FOLDED, TOTAL, split_at_top};
use crate::catalog::Name;
use crate::observation::Sender;
use crate::report::findings::power_of_two_bins;
use crate::report::grid::{Grid, Page};
use crate::report::options::Sort;
use crate::report::units::{bytes, count, counted, or_unknown, rate, share, short_bytes};
use crate::stats::{Measure, Row, Table, Tally, total};

const HEADINGS: [&str; 9] =
    ["type", "count", "share", "/comp", "bytes", "p50", "p99", "max", "<16B ×2 32K+"];
const FIRST_POWER: u32 = 4;
const BINS: usize = 12;

/// One end's table, in the order that the user asked for.
struct Direction<'a> {
    tally: &'a Tally,
    sender: Option<Sender>,
    table: &'a Table,
    sort: Sort,
}

pub fn write(page: &mut Page, tally: &Tally, sort: Sort, top: usize) {
    for direction in directions(tally, sort) {
        page.section(direction.title(), &direction.sentence());
        let (rows, whole) = direction.sorted();
        let (shown, folded) = split_at_top(&rows, top);
        let mut grid = Grid::new(&HEADINGS);
        for (name, row) in shown {
            grid.row(direction.cells(name, &[(name, row)], whole));
        }
        if !folded.is_empty() {
            grid.styled_row(
                FOLDED,
                direction.cells(&counted(folded.len() as u64, "other type"), folded, whole),
            );
        }
        if rows.len() > 1 {
            grid.styled_row(TOTAL, direction.cells("all", &rows, whole));
        }
        page.grid(&grid);
    }
}

/// The leading types of both ends in one small table.
pub fn write_briefly(page: &mut Page, tally: &Tally, sort: Sort, top: usize) {
    let mut grid = Grid::new(&["type", "<sender", "count", "share", "/comp", "bytes"]);
    for direction in directions(tally, sort) {
        let (rows, whole) = direction.sorted();
        for (name, row) in split_at_top(&rows, top).0 {
            let mut cells = direction.cells(name, &[(name, row)], whole);
            cells.insert(1, or_unknown(direction.sender, |sender| sender.to_string()));
            grid.row(cells);
        }
    }
    page.grid(&grid);
}

fn directions(tally: &Tally, sort: Sort) -> impl Iterator<Item = Direction<'_>> {
    tally.tables().map(move |(sender, table)| {
        let possible = match sort {
            Sort::Count => true,
            Sort::Bytes => table.types.values().all(|row| row.bytes().is_some()),
            Sort::Time => tally.timing.is_some(),
        };
        Direction { tally, sender, table, sort: if possible { sort } else { Sort::Count } }
    })
}

impl<'a> Direction<'a> {
    fn title(&self) -> &'static str {
        match self.sender {
            Some(Sender::Client) => "Sent by clients",
            Some(Sender::Server) => "Sent by the server",
            None => "Sent by an unknown side (see --side)",
        }
    }

    fn sentence(&self) -> String {
        let messages = self.table.messages();
        let mut sentence = counted(messages, "message");
        if messages == 0 {
            return sentence;
        }
        sentence.extend(self.table.bytes.map(|volume| format!(", {}", bytes(volume))));
        if let Some(compilations) = self.tally.compilation_count(self.sender) {
            sentence += &format!("; {} messages", rate(messages as f64 / compilations as f64));
            sentence.extend(
                self.table.bytes.map(|volume| format!(" and {}", bytes(volume / compilations))),
            );
            sentence += " per compilation";
        }
        sentence
            + match self.sort {
                Sort::Count => "",
                Sort::Bytes => "; shares are of bytes",
                Sort::Time => "; shares are of the wait for queries",
            }
    }

    fn weight(&self, name: &Name, row: &Row) -> u64 {
        match self.sort {
            Sort::Count => row.count,
            Sort::Bytes => row.bytes().unwrap_or(0),
            Sort::Time => self
                .tally
                .timing
                .as_ref()
                .and_then(|t| t.queries.get(name))
                .map_or(0, |q| q.wait_us.sum),
        }
    }

    /// The rows, heaviest first, and their weight together.
    fn sorted(&self) -> (Vec<(&'a Name, &'a Row)>, u64) {
        let mut rows: Vec<_> = self.table.types.iter().collect();
        rows.sort_by_cached_key(|(name, row)| Reverse((self.weight(name, row), row.count)));
        let whole = total(rows.iter().map(|(name, row)| self.weight(name, row)));
        (rows, whole)
    }

    fn cells(&self, label: &str, rows: &[(&Name, &Row)], whole: u64) -> Vec<String> {
        let mut sum = Row::default();
        rows.iter().for_each(|(_, row)| sum.add(row));
        let sizes = sum.sizes();
        let percentile =
            |percent| or_unknown(sizes.and_then(|s| s.percentile(percent)), short_bytes);
        let compilations = self.tally.compilation_count(self.sender);
        vec![
            label.to_owned(),
            count(sum.count),
            share(total(rows.iter().map(|(name, row)| self.weight(name, row))), whole),
            or_unknown(compilations, |compilations| rate(sum.count as f64 / compilations as f64)),
            or_unknown(sum.bytes(), bytes),
            percentile(50),
            percentile(99),
            or_unknown(sizes.and_then(|sizes| sizes.max), short_bytes),
            sizes.and_then(sparkline).unwrap_or_default(),
        ]
    }
}

/// A bin with anything in it is never blank.
fn sparkline(sizes: &Measure) -> Option<String> {
    const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let bins = power_of_two_bins(sizes, FIRST_POWER, BINS)?;
    let tallest = u128::from(*bins.iter().max()?).max(1);
    Some(bins.iter().map(|&bin| BARS[(u128::from(bin) * 8).div_ceil(tallest) as usize]).collect())
}
