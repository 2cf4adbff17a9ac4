//! Tables for spreadsheets. A cell that is unknown is empty.

use std::borrow::Cow;
use std::io::Write;

use super::view::{Cell, Grid, arguments, clients, methods, one_type, repeats};
use super::{Grouping, ViewOptions};
use crate::catalog::ENCRYPTED_TYPE;
use crate::fmt::printable;
use crate::observation::Sender;
use crate::snapshot::{Measure, Query, Row, Snapshot, Tally};

const TYPE_HEADINGS: &str = "sender,type,count,bytes,min,max,mean,stddev,p50,p90,p99,per_compilation,\
    round_trips,wait_us,wait_p50_us,wait_p90_us,wait_p99_us,wait_max_us,compilations_asking,usually_after";

/// The table that `options` ask for. `type_name` is theirs as the snapshot spells it.
pub fn render(
    snapshot: &Snapshot,
    options: &ViewOptions,
    type_name: Option<&str>,
) -> anyhow::Result<String> {
    let grid = match type_name {
        _ if options.by == Grouping::Method => methods::export(snapshot, type_name),
        Some(name) if options.repeats => arguments::export(snapshot, name),
        Some(name) => one_type::export(&snapshot.total, name),
        None if options.by == Grouping::Client => clients::export(snapshot),
        None if options.repeats => repeats::export(snapshot),
        None => types(&snapshot.total),
    };
    let mut writer = writer(Vec::new());
    writer.write_record(grid.columns.iter().map(|column| column.heading))?;
    for row in &grid.rows {
        writer.write_record(row.cells.iter().map(|cell| match cell {
            Cell::Words(text) | Cell::Name(text) => text_cell(text).into_owned(),
            _ => cell.raw(),
        }))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Also quotes a cell with a semicolon, at which some spreadsheets would start another.
pub fn writer<W: Write>(output: W) -> csv::Writer<W> {
    csv::WriterBuilder::new().comment(Some(b';')).from_writer(output)
}

/// Untrusted text as a cell that no spreadsheet takes for a formula and no terminal obeys.
pub fn text_cell(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}").into()
    } else {
        text
    }
}

fn types(tally: &Tally) -> Grid {
    let mut grid = Grid::for_export(TYPE_HEADINGS);
    for (sender, table) in tally.tables() {
        let compilations = tally.compilation_count(sender);
        // A wait stands on the row of the query alone, so that the column can be summed.
        let timing = tally.timing.as_ref().filter(|_| sender == Some(Sender::Server));
        for (name, row) in &table.types {
            let labels = [Cell::sender(sender), Cell::name(name)];
            let rate = Cell::per_compilation(Some(name), row, compilations);
            let query = timing.and_then(|timing| timing.queries.get(name));
            let cells = labels.into_iter().chain(size_cells(row)).chain([rate]);
            if &**name == ENCRYPTED_TYPE && sender == Some(Sender::Server) {
                // Of its times, only the median holds.
                let median = whole(tally.encrypted_round_trip_us.percentile(50));
                grid.push(cells.chain([Cell::Unknown, Cell::Unknown, median]));
            } else {
                grid.push(cells.chain(query.into_iter().flat_map(wait_cells)));
            }
        }
    }
    grid
}

fn size_cells(row: &Row) -> impl Iterator<Item = Cell> {
    let sizes = row.sizes();
    let exact =
        [Some(row.count), row.bytes(), sizes.and_then(|s| s.min), sizes.and_then(|s| s.max)];
    let moments = [row.mean(), row.deviation()].map(|moment| Cell::known(moment, Cell::Rate));
    exact.map(whole).into_iter().chain(moments).chain(percentiles(sizes))
}

fn wait_cells(query: &Query) -> impl Iterator<Item = Cell> {
    let wait = &query.wait_us;
    let before = Cell::known(query.usual_predecessor(), |(name, _)| Cell::name(name));
    let rest = [whole(wait.max), Cell::Count(query.compilations), before];
    [wait.count, wait.sum].map(Cell::Count).into_iter().chain(percentiles(Some(wait))).chain(rest)
}

fn percentiles(measure: Option<&Measure>) -> [Cell; 3] {
    [50, 90, 99].map(|percent| whole(measure.and_then(|measure| measure.percentile(percent))))
}

fn whole(value: Option<u64>) -> Cell {
    Cell::known(value, Cell::Count)
}
