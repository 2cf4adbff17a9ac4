//! A table of typed cells, which can be shown, sorted and exported.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use serde::Serialize;
use strum::IntoStaticStr;

use crate::catalog::ENCRYPTED_TYPE;
use crate::fmt::{self, UNKNOWN};
use crate::observation::{Level, Sender};
use crate::snapshot::{Measure, Row};
use crate::time::{Micros, Timestamp};

const BAR_WIDTH: f64 = 40.0;

// Columns that several tables have.
pub const COUNT: GridColumn = right("count");
pub const SHARE: GridColumn = right("share");
pub const PER_COMPILATION: GridColumn = right("/comp").titled("per compilation");
pub const MESSAGES: GridColumn = right("messages");
pub const BYTES: GridColumn = right("bytes");
pub const WAIT: GridColumn = right("wait");

/// The first column holds the rows' labels.
#[derive(Clone, Debug, Default)]
pub struct Grid {
    pub columns: Vec<GridColumn>,
    pub rows: Vec<GridRow>,
    /// The column that orders the rows.
    pub sorted_by: Option<usize>,
}

/// All that a renderer needs to know of a column. Columns are found by comparing these whole, so
/// one that other code must find is a named constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GridColumn {
    /// Short, for a terminal.
    pub heading: &'static str,
    /// For where there is room. It is unique in its table, since an order is kept by it.
    pub title: &'static str,
    /// Whether it is aligned right.
    pub numeric: bool,
    /// Whether the summary leaves it out.
    pub detail: bool,
    pub priority: Priority,
    /// In a terminal. It keeps the columns still while their figures change.
    pub min_width: usize,
}

/// Which columns a narrow screen keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Lowest,
    Low,
    Normal,
    High,
}

/// How the rows follow the column that orders them. The names are those of `aria-sort`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Order {
    Ascending,
    Descending,
    Other,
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

/// Its name is its class on a page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Caution,
    Bad,
}

/// What a row opens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Type(String),
    /// By its number.
    Client(u64),
}

pub const fn left(heading: &'static str) -> GridColumn {
    GridColumn {
        heading,
        title: heading,
        numeric: false,
        detail: false,
        priority: Priority::Low,
        min_width: 0,
    }
}

pub const fn right(heading: &'static str) -> GridColumn {
    GridColumn { numeric: true, priority: Priority::Normal, ..left(heading) }
}

impl GridColumn {
    pub(crate) const fn titled(self, title: &'static str) -> Self {
        Self { title, ..self }
    }

    pub(crate) const fn detail(self) -> Self {
        Self { detail: true, priority: Priority::Lowest, ..self }
    }

    pub(crate) const fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }
}

impl Grid {
    pub fn new(columns: impl IntoIterator<Item = GridColumn>) -> Self {
        Self { columns: columns.into_iter().collect(), ..Self::default() }
    }

    /// For CSV, from its line of headings.
    pub(crate) fn for_export(headings: &'static str) -> Self {
        Self::new(headings.split(',').map(left))
    }

    /// Says by which column the rows will come in order.
    pub(crate) fn in_order_of(self, column: GridColumn) -> Self {
        Self { sorted_by: self.position(column), ..self }
    }

    pub fn position(&self, column: GridColumn) -> Option<usize> {
        self.columns.iter().position(|&own| own == column)
    }

    /// The cells of a column, from the top.
    pub(crate) fn cells(&self, column: usize) -> impl Iterator<Item = &Cell> {
        self.rows.iter().map(move |row| &row.cells[column])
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
            let label = fmt::counted(folded.len() as u64, "other type");
            self.push(labelled(Cell::Words(label), folded)).kind = RowKind::Folded;
        }
        if types.len() > 1 {
            self.push(labelled(Cell::words(total_label), types)).kind = RowKind::Total;
        }
    }

    /// The columns in which some cell is known, each with its index. The first always is.
    pub fn known_columns(&self) -> impl Iterator<Item = (usize, GridColumn)> {
        let columns = self.columns.iter().copied().enumerate();
        columns.filter(|&(index, _)| index == 0 || self.cells(index).any(Cell::is_known))
    }

    /// Whether the column is a histogram's bars, which some renderers draw in their own way.
    pub(crate) fn has_bars(&self, column: usize) -> bool {
        self.cells(column).any(|cell| matches!(cell, Cell::Bar(_)))
    }

    /// Makes its cells blank, so that no renderer shows it.
    pub(crate) fn hide(&mut self, column: GridColumn) {
        let Some(index) = self.position(column) else { return };
        for row in &mut self.rows {
            row.cells[index] = Cell::Blank;
        }
    }

    pub fn order(&self) -> Option<Order> {
        let column = self.sorted_by?;
        let items = self.rows.iter().filter(|row| row.kind == RowKind::Item);
        let values = items.filter_map(|row| row.cells[column].number());
        Some(match (values.clone().is_sorted(), values.rev().is_sorted()) {
            (true, true) if self.columns[column].numeric => Order::Descending,
            (true, _) => Order::Ascending,
            (false, true) => Order::Descending,
            (false, false) => Order::Other,
        })
    }

    /// Keeps the rows that `filter` finds. A total under some of its rows would pass for their sum.
    pub fn filter(&mut self, filter: &str) {
        let filter = Filter::new(filter);
        if !filter.terms.is_empty() {
            self.rows.retain(|row| row.kind != RowKind::Total && filter.keeps(row));
        }
    }

    /// Keeps `limit` items in their order: the first that `filter` finds, and others to fill up.
    /// Returns how many there were.
    pub(crate) fn cut(&mut self, limit: usize, filter: &str) -> usize {
        let filter = Filter::new(filter);
        let items = self.rows.partition_point(|row| row.kind < RowKind::Folded);
        let mut ranked = Vec::from_iter(0..items);
        ranked.sort_by_cached_key(|&index| !filter.keeps(&self.rows[index]));
        let dropped = BTreeSet::from_iter(ranked.into_iter().skip(limit));
        let mut indices = 0..;
        self.rows.retain(|_| indices.next().is_some_and(|index| !dropped.contains(&index)));
        items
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

/// What a user typed to find rows. The page's script reads it in the same way.
struct Filter {
    terms: Vec<String>,
}

impl Filter {
    /// Each word is a term, but `client 2` is one, which means that client alone.
    fn new(text: &str) -> Self {
        let mut terms = Vec::<String>::new();
        for word in Self::plain(text).split_whitespace() {
            match terms.last_mut() {
                Some(last) if last == "client" && word.parse::<u64>().is_ok() => {
                    *last = format!("client {word}\n");
                }
                _ => terms.push(word.to_owned()),
            }
        }
        Self { terms }
    }

    /// Whether each term is in some cell that names the row.
    fn keeps(&self, row: &GridRow) -> bool {
        let is_name = |cell: &&Cell| matches!(cell, Cell::Name(_) | Cell::Words(_) | Cell::Id(_));
        let mut names =
            String::from_iter(row.cells.iter().filter(is_name).map(|it| it.text() + "\n"));
        if let Some(Subject::Client(number)) = row.subject {
            names += &format!("client {number}\n");
        }
        let names = Self::plain(&names);
        self.terms.iter().all(|term| names.contains(term))
    }

    /// Java's source writes `java.util.Map.Entry` where the JVM has `java/util/Map$Entry`.
    fn plain(text: &str) -> String {
        text.to_lowercase().replace(['/', '$'], ".")
    }
}

/// Text is as the user gave it, so a renderer must escape it.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    /// The column does not apply to the row.
    Blank,
    Unknown,
    Words(String),
    /// Of a type, a family or a method.
    Name(String),
    /// A number that identifies, such as a UID.
    Id(u64),
    Count(u64),
    Rate(f64),
    Bytes(u64),
    /// Bytes, for a narrow column.
    Size(u64),
    Time(Micros),
    Moment(Timestamp),
    /// A moment, for a narrow column.
    Second(Timestamp),
    /// Made by `Cell::share`.
    Share {
        part: u64,
        whole: u64,
    },
    /// A time, and the query that it was spent on.
    Wait(Micros, String),
    /// A length from 0 to 1.
    Bar(f64),
    /// To be drawn.
    Distribution(Box<Measure>, Unit),
    /// A figure across several runs.
    Runs(Sample, Unit),
    /// In percent.
    Change(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Count,
    Rate,
    Bytes,
    Micros,
}

/// One figure across several runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Sample {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Cell {
    /// `Cell::known(row.bytes(), Cell::Bytes)`
    pub(crate) fn known<T>(value: Option<T>, cell: impl FnOnce(T) -> Self) -> Self {
        value.map_or(Self::Unknown, cell)
    }

    pub fn words(text: impl Into<String>) -> Self {
        Self::Words(text.into())
    }

    pub(crate) fn name(name: &str) -> Self {
        Self::Name(name.to_owned())
    }

    pub(crate) fn time(micros: impl Into<Option<u64>>) -> Self {
        Self::known(micros.into().map(Micros), Self::Time)
    }

    pub(crate) fn sender(sender: Option<Sender>) -> Self {
        Self::known(sender.map(Sender::name), Self::words)
    }

    /// Of the row of one type, or with no `name` of several. Unknown unless the number of
    /// compilations is known, which it never is for encrypted messages.
    pub(crate) fn per_compilation(
        name: Option<&str>,
        row: &Row,
        compilations: Option<u64>,
    ) -> Self {
        let compilations = compilations.filter(|_| name != Some(ENCRYPTED_TYPE));
        let count = row.requested_count();
        Self::known(compilations, |compilations| Self::Rate(count as f64 / compilations as f64))
    }

    pub(crate) fn level(level: Level) -> Self {
        Self::known((level != Level::Unknown).then(|| level.name()), Self::words)
    }

    /// Unknown unless both are known and there is a whole to share.
    pub(crate) fn share(part: impl Into<Option<u64>>, whole: impl Into<Option<u64>>) -> Self {
        let both = part.into().zip(whole.into()).filter(|&(_, whole)| whole > 0);
        Self::known(both, |(part, whole)| Self::Share { part: part.min(whole), whole })
    }

    pub(crate) fn distribution(measure: Option<&Measure>, unit: Unit) -> Self {
        measure.map_or(Self::Blank, |measure| Self::Distribution(measure.clone().into(), unit))
    }

    /// For people. A distribution of sizes is a sparkline from 16 B to 32 KiB.
    pub fn text(&self) -> String {
        match self {
            Self::Blank => String::new(),
            Self::Unknown => UNKNOWN.to_owned(),
            Self::Words(text) | Self::Name(text) => text.clone(),
            Self::Id(id) => id.to_string(),
            Self::Count(count) => fmt::count(*count),
            Self::Rate(rate) => fmt::rate(*rate),
            Self::Bytes(bytes) => fmt::bytes(*bytes),
            Self::Size(bytes) => fmt::short_bytes(*bytes),
            Self::Time(time) => fmt::duration(time.0),
            Self::Moment(time) => fmt::moment(*time),
            Self::Second(time) => fmt::second(*time),
            Self::Share { part, whole } => fmt::share(*part, *whole),
            Self::Wait(time, name) => format!("{} {name}", fmt::duration(time.0)),
            Self::Bar(length) => "█".repeat((length.min(1.0) * BAR_WIDTH).ceil() as usize),
            Self::Distribution(measure, _) => sparkline(measure).unwrap_or_default(),
            Self::Runs(sample, unit) => unit.show(sample.median),
            Self::Change(percent) => signed_percent(*percent),
        }
    }

    /// Where runs differ: `(1.50–1.72)`.
    pub(crate) fn range(&self) -> Option<String> {
        let Self::Runs(sample, unit) = self else { return None };
        let (min, max) = (unit.show(sample.min), unit.show(sample.max));
        let suffix = max.find(' ').and_then(|space| max.get(space..)).unwrap_or_default();
        (min != max).then(|| format!("({}–{max})", min.strip_suffix(suffix).unwrap_or(&min)))
    }

    pub(crate) fn text_with_range(&self) -> String {
        self.range().map_or_else(|| self.text(), |range| format!("{} {range}", self.text()))
    }

    /// The value to sort by, in bytes, microseconds or percent.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Id(n) | Self::Count(n) | Self::Bytes(n) | Self::Size(n) => Some(n as f64),
            Self::Time(time) | Self::Wait(time, _) => Some(time.0 as f64),
            Self::Moment(time) | Self::Second(time) => Some(time.0 as f64),
            Self::Rate(value) | Self::Change(value) => Some(value),
            Self::Share { part, whole } => Some(100.0 * part as f64 / whole as f64),
            Self::Runs(sample, _) => Some(sample.median),
            _ => None,
        }
    }

    /// For programs: no units, no rounding of whole numbers, and nothing for what is unknown.
    pub(crate) fn raw(&self) -> String {
        match self {
            Self::Words(text) | Self::Name(text) => text.clone(),
            Self::Id(n) | Self::Count(n) | Self::Bytes(n) | Self::Size(n) => n.to_string(),
            Self::Time(time) | Self::Wait(time, _) => time.0.to_string(),
            Self::Moment(time) | Self::Second(time) => time.0.to_string(),
            _ => self.number().map(|value| format!("{value:.6}")).unwrap_or_default(),
        }
    }

    pub(crate) fn is_known(&self) -> bool {
        !matches!(self, Self::Blank | Self::Unknown)
    }

    /// Numbers by value, and the rest by their text.
    fn compare(&self, other: &Self) -> Ordering {
        match self.number().zip(other.number()) {
            Some((a, b)) => a.total_cmp(&b),
            None => self.text().to_lowercase().cmp(&other.text().to_lowercase()),
        }
    }
}

impl Unit {
    pub(crate) fn show(self, value: f64) -> String {
        let whole = value.round() as u64;
        let small = if value == 0.0 { "0".to_owned() } else { fmt::rate(value) };
        match self {
            Self::Rate if value < 999.5 => small,
            Self::Count | Self::Rate => fmt::count(whole),
            Self::Bytes if value < 999.5 && value.fract() != 0.0 => format!("{small} B"),
            Self::Bytes => fmt::bytes(whole),
            Self::Micros if value < 999.5 && value.fract() != 0.0 => format!("{small} µs"),
            Self::Micros => fmt::duration(whole),
        }
    }
}

impl Measure {
    /// Counts on a log axis. Bin `n` starts at `2^(first_power + n)`; the end bins take the rest.
    pub(crate) fn power_of_two_bins(&self, first_power: u32, bins: usize) -> Option<Vec<u64>> {
        let mut counts = vec![0_u64; bins];
        for (value, count) in self.distribution()? {
            let bin = value.checked_ilog2().unwrap_or(0).saturating_sub(first_power) as usize;
            let bin = counts.get_mut(bin.min(bins.saturating_sub(1)))?;
            *bin = bin.saturating_add(count);
        }
        Some(counts)
    }
}

/// `+4.2%`, `-100%`, `+1,567%`
pub fn signed_percent(percent: f64) -> String {
    let sign = if percent < 0.0 { '-' } else { '+' };
    match percent.abs() {
        ..0.05 => "0.0%".to_owned(),
        size @ ..99.95 => format!("{sign}{size:.1}%"),
        size => format!("{sign}{}%", fmt::count(size.round() as u64)),
    }
}

/// A bin with anything in it is never blank.
fn sparkline(sizes: &Measure) -> Option<String> {
    const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let bins = sizes.power_of_two_bins(4, 12)?;
    let tallest = u128::from(*bins.iter().max()?).max(1);
    Some(bins.iter().map(|&bin| BARS[(u128::from(bin) * 8).div_ceil(tallest) as usize]).collect())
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
