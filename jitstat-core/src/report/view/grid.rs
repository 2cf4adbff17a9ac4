//! A table of typed cells.

use std::cmp::Ordering;

use super::cell::Cell;

/// The first column holds the rows' labels.
#[derive(Clone, Debug, Default)]
pub struct Grid {
    pub columns: Vec<GridColumn>,
    pub rows: Vec<GridRow>,
    /// The column that orders the rows.
    pub sorted_by: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct GridColumn {
    /// Short, for a terminal.
    pub heading: &'static str,
    /// For where there is room.
    pub title: &'static str,
    /// Whether it is aligned right.
    pub numeric: bool,
    /// Whether a terminal leaves it out.
    pub detail: bool,
}

#[derive(Clone, Debug, Default)]
pub struct GridRow {
    /// One for each column.
    pub cells: Vec<Cell>,
    pub kind: RowKind,
    pub tone: Tone,
    pub subject: Option<Subject>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowKind {
    #[default]
    Item,
    /// About the same item as the row above, so its label need not be shown again.
    Continued,
    /// The items that have no row, together.
    Folded,
    Total,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Caution,
    Bad,
}

/// What a row opens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Type(String),
    /// By its number.
    Client(u64),
}

pub const fn left(heading: &'static str) -> GridColumn {
    GridColumn { heading, title: heading, numeric: false, detail: false }
}

pub const fn right(heading: &'static str) -> GridColumn {
    GridColumn { numeric: true, ..left(heading) }
}

impl GridColumn {
    pub const fn titled(self, title: &'static str) -> Self {
        Self { title, ..self }
    }

    pub const fn detail(self) -> Self {
        Self { detail: true, ..self }
    }
}

impl Grid {
    pub fn new(columns: impl IntoIterator<Item = GridColumn>) -> Self {
        Self { columns: columns.into_iter().collect(), ..Self::default() }
    }

    /// Says by which heading the rows will come in order.
    pub fn in_order_of(self, heading: &str) -> Self {
        let sorted_by = self.columns.iter().position(|column| column.heading == heading);
        Self { sorted_by, ..self }
    }

    /// Missing cells are blank.
    pub fn push(&mut self, cells: impl IntoIterator<Item = Cell>) -> &mut GridRow {
        let cells = cells.into_iter().chain(std::iter::repeat(Cell::Blank));
        let cells = cells.take(self.columns.len()).collect();
        self.rows.push_mut(GridRow { cells, ..GridRow::default() })
    }

    /// Adds a row for each of the first `top` types, one for the rest, and one for all. `cells`
    /// gives the figures of any of them together.
    pub(super) fn push_types<T>(
        &mut self,
        types: &[(&str, T)],
        top: usize,
        total_label: &str,
        cells: impl Fn(&[(&str, T)]) -> Vec<Cell>,
    ) {
        let labelled = |label, types| [label].into_iter().chain(cells(types));
        let (shown, folded) = types.split_at(top.min(types.len()));
        for one in shown.chunks(1) {
            let name = one[0].0;
            self.push(labelled(Cell::name(name), one)).subject = Some(Subject::Type(name.into()));
        }
        if !folded.is_empty() {
            let label = crate::fmt::counted(folded.len() as u64, "other type");
            self.push(labelled(Cell::Words(label), folded)).kind = RowKind::Folded;
        }
        if types.len() > 1 {
            self.push(labelled(Cell::words(total_label), types)).kind = RowKind::Total;
        }
    }

    /// The columns in which some cell is known, each with its index. The first always is.
    pub fn known_columns(&self) -> impl Iterator<Item = (usize, GridColumn)> {
        let is_known = |index: usize| self.rows.iter().any(|row| row.cells[index].is_known());
        let columns = self.columns.iter().copied().enumerate();
        columns.filter(move |&(index, _)| index == 0 || is_known(index))
    }

    /// Unknown cells come last in either direction, and folded rows and totals after them.
    pub fn sort_by_column(&mut self, column: usize, descending: bool) {
        if column >= self.columns.len() {
            return;
        }
        let turned = |order: Ordering| if descending { order.reverse() } else { order };
        let place = |row: &GridRow| {
            let cell = &row.cells[column];
            (row.kind.max(RowKind::Continued), !cell.is_known(), cell.number().is_none())
        };
        self.rows.sort_by(|a, b| {
            place(a).cmp(&place(b)).then_with(|| turned(a.cells[column].compare(&b.cells[column])))
        });
        self.sorted_by = Some(column);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_sort_by_value_with_unknowns_and_totals_last() {
        let mut grid = Grid::new([left("type"), right("bytes")]);
        grid.push([Cell::words("all"), Cell::Bytes(3000)]).kind = RowKind::Total;
        for (name, bytes) in [("a", None), ("C", Some(2048)), ("b", Some(952))] {
            grid.push([Cell::name(name), Cell::known(bytes, Cell::Bytes)]);
        }
        let mut order = |column, descending| {
            grid.sort_by_column(column, descending);
            Vec::from_iter(grid.rows.iter().map(|row| row.cells[0].text()))
        };
        assert_eq!(order(1, true), ["C", "b", "a", "all"]);
        assert_eq!(order(1, false), ["b", "C", "a", "all"]);
        assert_eq!(order(0, false), ["a", "b", "C", "all"]);
    }
}
