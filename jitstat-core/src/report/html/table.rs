//! What `templates/table.html` needs to lay a grid out.

use super::axis::Axis;
use crate::report::view::{Cell, Grid, GridColumn, GridRow, RowKind, Subject, Tone};

/// A table with more columns wraps its rows on a narrow screen.
const MAX_SHORT_COLUMNS: usize = 5;
/// The characters that fit one place of a wrapped row, and two.
const ONE_PLACE: usize = 9;
const TWO_PLACES: usize = 20;

pub struct TableColumn {
    pub index: usize,
    pub title: &'static str,
    pub classes: String,
    /// Its `aria-sort`.
    pub order: Option<&'static str>,
    /// If it holds distributions.
    pub axis: Option<Axis>,
}

impl TableColumn {
    pub fn all_of(grid: &Grid) -> Vec<Self> {
        columns(grid).map(|(index, column)| Self::new(grid, index, column)).collect()
    }

    fn new(grid: &Grid, index: usize, column: GridColumn) -> Self {
        let cells = || grid.rows.iter().map(|row| &row.cells[index]);
        let axis = Axis::holding(cells());
        let width = || cells().map(|cell| cell.text().chars().count()).max().unwrap_or(0);
        let has_names = cells().any(|cell| matches!(cell, Cell::Name(_)));
        let has_ids = cells().any(|cell| matches!(cell, Cell::Id(_)));
        let layout = if axis.is_some() {
            "plot"
        } else {
            match width() {
                width if has_names || width > TWO_PLACES => "full",
                width if width > ONE_PLACE => "wide",
                _ => "",
            }
        };
        let classes = joined([(column.numeric, "n"), (has_ids, "id"), (true, layout)]);
        let order = (grid.sorted_by == Some(index)).then(|| order(grid, index, column));
        Self { index, title: column.title, classes, order, axis }
    }

    /// Those of its cell in `row`. They hold no user's text.
    pub fn attributes(&self, row: &GridRow) -> String {
        let cell = &row.cells[self.index];
        let is_toned = row.tone != Tone::Plain && matches!(cell, Cell::Words(_) | Cell::Change(_));
        let is_name = matches!(cell, Cell::Name(_));
        let classes =
            joined([(true, &self.classes), (is_name, "name"), (is_toned, row.tone.class())]);
        let classes = (!classes.is_empty()).then(|| format!(r#" class="{classes}""#));
        let value =
            cell.number().map(|value| format!(r#" data-value="{}""#, (value * 1e4).round() / 1e4));
        classes.into_iter().chain(value).collect()
    }

    /// Whether its cell in `row` names what the row opens.
    pub fn opens(&self, row: &GridRow) -> bool {
        let names = |cell: &Cell| match (cell, &row.subject) {
            (Cell::Name(name), Some(Subject::Type(subject))) => name == subject,
            (Cell::Id(number), Some(Subject::Client(subject))) => number == subject,
            _ => false,
        };
        row.cells.iter().position(names) == Some(self.index)
    }

    /// A bare number would be too small a target.
    pub fn label(&self, row: &GridRow) -> String {
        match &row.cells[self.index] {
            Cell::Id(number) => format!("client {number}"),
            cell => cell.text(),
        }
    }
}

/// The filter applies to a table that is `named`.
pub fn classes(grid: &Grid) -> String {
    let is_named = |row: &GridRow| {
        row.subject.is_some() || row.cells.iter().any(|cell| matches!(cell, Cell::Name(_)))
    };
    let is_long = columns(grid).count() > MAX_SHORT_COLUMNS;
    joined([(grid.rows.iter().any(is_named), "named"), (is_long, "long")])
}

/// The rows that can be sorted, and those that stay below them, each with their tag.
pub fn groups(grid: &Grid) -> Vec<(&'static str, Vec<&GridRow>)> {
    let (items, sums): (_, Vec<_>) = grid.rows.iter().partition(|row| row.kind < RowKind::Folded);
    [("tbody", items)].into_iter().chain((!sums.is_empty()).then_some(("tfoot", sums))).collect()
}

impl Tone {
    pub(super) fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Caution => "caution",
            Self::Bad => "bad",
        }
    }
}

/// A chart stands in for a column of bars.
fn columns(grid: &Grid) -> impl Iterator<Item = (usize, GridColumn)> {
    let has_bars = |index: usize| grid.rows.iter().any(|r| matches!(r.cells[index], Cell::Bar(_)));
    grid.known_columns().filter(move |&(index, _)| !has_bars(index))
}

fn order(grid: &Grid, index: usize, column: GridColumn) -> &'static str {
    let items = grid.rows.iter().filter(|row| row.kind == RowKind::Item);
    let values = items.filter_map(|row| row.cells[index].number());
    match (values.clone().is_sorted(), values.rev().is_sorted()) {
        (true, true) if column.numeric => "descending",
        (true, _) => "ascending",
        (false, true) => "descending",
        (false, false) => "other",
    }
}

fn joined<const N: usize>(classes: [(bool, &str); N]) -> String {
    let classes = classes.into_iter().filter(|(applies, class)| *applies && !class.is_empty());
    classes.map(|(_, class)| class).collect::<Vec<_>>().join(" ")
}
