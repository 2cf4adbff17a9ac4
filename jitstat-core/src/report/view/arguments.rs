//! The arguments with which one type of query was asked most often.

use super::methods::not_inspected;
use super::repeats::{COLUMNS, caveats, cells, exported_cells, sort_rows, sum};
use super::{Cell, Finding, Grid, RowKind, Section, SectionId, left, sum_label};
use crate::fmt::{count, counted};
use crate::report::Sort;
use crate::snapshot::{Repeats, Snapshot};

const CSV_HEADINGS: &str = "arguments,queries,repeats,in_compilation,answer_changed,repeat_bytes,\
    repeat_wait_us,in_compilation_bytes,in_compilation_wait_us";

/// The `top` arguments with the most repeats, by the measure of `sort`.
pub fn section(snapshot: &Snapshot, name: &str, sort: Sort, top: usize) -> Section {
    let section = Section::new(SectionId::Arguments, format!("Arguments of {name}"));
    let Some(all) = snapshot.total.inspection.as_ref().and_then(|it| it.repeats.get(name)) else {
        let no_query = "none, since the server asked no query of this type in a compilation";
        return section.lead(not_inspected(&snapshot.total).unwrap_or(no_query));
    };
    let mut rows = rows(snapshot, name);
    let order = sort_rows(&mut rows, sort);
    let mut grid = Grid::new([left("arguments")].into_iter().chain(COLUMNS)).in_order_of(order);
    let mut push = |label, repeats: &Repeats, kind| {
        grid.push([label].into_iter().chain(cells(repeats))).kind = kind;
    };
    let (shown, hidden) = rows.split_at(top.min(rows.len()));
    for &(text, repeats) in shown {
        push(Cell::name(text), repeats, RowKind::Item);
    }
    if !hidden.is_empty() {
        let label = format!("{} more", count(hidden.len() as u64));
        push(Cell::Words(label), &sum(hidden), RowKind::Folded);
    }
    if rows.len() > 1 {
        push(Cell::words(sum_label(snapshot)), all, RowKind::Total);
    }
    let lead =
        format!("{} distinct, in {}", count(rows.len() as u64), counted(all.queries, "round trip"));
    let mut section = section.grid(grid).lead(lead);
    section.findings.extend(caveats(snapshot, Some(name)).into_iter().map(Finding::caution));
    section
}

/// All of them, the most repeated first.
pub fn export(snapshot: &Snapshot, name: &str) -> Grid {
    let (mut grid, mut rows) = (Grid::for_export(CSV_HEADINGS), rows(snapshot, name));
    sort_rows(&mut rows, Sort::Count);
    for (text, repeats) in rows {
        grid.push([Cell::name(text)].into_iter().chain(exported_cells(repeats)));
    }
    grid
}

pub(super) fn rows<'a>(snapshot: &'a Snapshot, name: &str) -> Vec<(&'a str, &'a Repeats)> {
    let of_type = snapshot.total.inspection.as_ref().and_then(|it| it.arguments.get(name));
    of_type.into_iter().flatten().map(|(arguments, repeats)| (&*arguments.text, repeats)).collect()
}
