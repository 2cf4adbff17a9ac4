//! What the templates need to show a grid: as a table, with plots in its cells, as a chart or as bars.

use crate::fmt::{count, share};
use crate::report::view::grid::Unit;
use crate::report::view::{
    Cell, Grid, GridColumn, GridRow, RowKind, Section, SectionId, Subject, Tone,
};
use crate::snapshot::{Measure, total};

pub const SIZES: [SectionId; 3] =
    [SectionId::SizesFromClient, SectionId::SizesFromServer, SectionId::SizesFromUnknown];

/// Text of more characters may take several lines of its cell.
const LONGEST_ON_ONE_LINE: usize = 12;

/// A plot's width and height in its own units, as in the templates.
const SIZE: f64 = 100.0;
const MIN_BINS: u32 = 8;
const CHART_PARTS: u32 = 4;
/// About a pixel, so that no bucket is lost to sight.
const THINNEST: f64 = 0.6;

pub struct TableColumn {
    pub index: usize,
    pub title: &'static str,
    pub classes: Vec<&'static str>,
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
        let axis = Axis::holding(grid.cells(index));
        let mut classes = Vec::new();
        if column.numeric {
            classes.push("n");
        }
        if grid.cells(index).any(|cell| matches!(cell, Cell::Id(_))) {
            classes.push("id");
        }
        if axis.is_some() {
            classes.push("plot");
        }
        let order = if grid.sorted_by == Some(index) { grid.order().map(Into::into) } else { None };
        Self { index, title: column.title, classes, order, axis }
    }

    /// Those of its cell in `row`. They hold no user's text.
    pub fn attributes(&self, row: &GridRow) -> String {
        let cell = &row.cells[self.index];
        let mut classes = self.classes.clone();
        match cell {
            Cell::Name(_) => classes.push("name"),
            Cell::Words(_) | Cell::Change(_) if row.tone != Tone::Plain => {
                classes.push(row.tone.into())
            }
            _ => {}
        }
        if matches!(cell, Cell::Words(_) | Cell::Wait(..))
            && cell.text().len() > LONGEST_ON_ONE_LINE
        {
            classes.push("prose");
        }
        let mut attributes = String::new();
        if !classes.is_empty() {
            attributes += &format!(r#" class="{}""#, classes.join(" "));
        }
        if let Some(value) = cell.number() {
            attributes += &format!(r#" data-value="{}""#, (value * 1e4).round() / 1e4);
        }
        attributes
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

/// Whether the filter applies to it.
pub fn has_names(grid: &Grid) -> bool {
    grid.rows.iter().any(|row| {
        row.subject.is_some() || row.cells.iter().any(|cell| matches!(cell, Cell::Name(_)))
    })
}

/// The rows that can be sorted, and those that stay below them, each with their tag.
pub fn groups(grid: &Grid) -> Vec<(&'static str, Vec<&GridRow>)> {
    let (items, sums): (_, Vec<_>) = grid.rows.iter().partition(|row| row.kind < RowKind::Folded);
    [("tbody", items)].into_iter().chain((!sums.is_empty()).then_some(("tfoot", sums))).collect()
}

/// A chart stands in for a column of bars.
fn columns(grid: &Grid) -> impl Iterator<Item = (usize, GridColumn)> {
    grid.known_columns().filter(|&(index, _)| !grid.has_bars(index))
}

/// A logarithmic axis that the rows of a table share, with one bin for each power of two.
#[derive(Clone, Copy)]
pub struct Axis {
    unit: Unit,
    first_power: u32,
    bins: u32,
}

pub struct Mark {
    /// For SVG.
    pub path: String,
    /// Its values in words.
    pub title: String,
}

/// A distribution in a cell.
pub struct Plot {
    pub marks: Vec<Mark>,
    /// The whole in words.
    pub label: String,
}

/// A histogram in full.
pub struct Chart {
    pub marks: Vec<Mark>,
    pub labels: Vec<String>,
    pub tallest: String,
}

impl Chart {
    /// `None` unless `section` is a histogram.
    pub fn of(section: &Section) -> Option<Self> {
        let unit = match section.id {
            id if SIZES.contains(&id) => Unit::Bytes,
            SectionId::RoundTrips => Unit::Micros,
            _ => return None,
        };
        let buckets =
            Vec::from_iter(section.grid.rows.iter().filter_map(|row| match &row.cells[..] {
                [
                    Cell::Count(from),
                    Cell::Count(to),
                    Cell::Count(amount),
                    part,
                    ..,
                    Cell::Bar(_),
                ] => Some((*from, *to, *amount, part)),
                _ => None,
            }));
        let (&(min, ..), &(_, max, ..)) = (buckets.first()?, buckets.last()?);
        let axis = Axis::new(min, max, unit, 1, CHART_PARTS);
        let tallest = buckets.iter().map(|&(_, _, amount, _)| amount).fold(1, u64::max);
        let mut marks = Vec::new();
        for (from, to, amount, part) in buckets {
            let (x, end) = (axis.x(from as f64), axis.x(to as f64 + 1.0));
            let width = (0.9 * (end - x)).max(THINNEST);
            let height = (SIZE * amount as f64 / tallest as f64).max(THINNEST);
            marks.push(Mark {
                path: format!("M{x:.2} {SIZE}v-{height:.1}h{width:.2}V{SIZE}z"),
                title: format!(
                    "{} to {}: {} ({})",
                    count(from),
                    count(to),
                    count(amount),
                    part.text()
                ),
            });
        }
        Some(Self { marks, labels: axis.labels(CHART_PARTS), tallest: count(tallest) })
    }
}

impl Axis {
    /// The axis that holds all distributions among `cells`. `None` if none can be drawn.
    pub fn holding<'a>(cells: impl Iterator<Item = &'a Cell>) -> Option<Self> {
        let extents = cells.filter_map(|cell| match cell {
            Cell::Distribution(measure, unit) => Some((extent(measure)?, *unit)),
            _ => None,
        });
        let ((min, max), unit) =
            extents.reduce(|(a, unit), (b, _)| ((a.0.min(b.0), a.1.max(b.1)), unit))?;
        Some(Self::new(min, max, unit, MIN_BINS, 2))
    }

    /// It can be cut into `parts` of whole bins.
    fn new(min: u64, max: u64, unit: Unit, min_bins: u32, parts: u32) -> Self {
        let (first_power, last_power) = (min.max(1).ilog2(), max.max(1).ilog2());
        let bins = (last_power.saturating_sub(first_power) + 1).max(min_bins);
        Self { unit, first_power, bins: bins.next_multiple_of(parts) }
    }

    /// The values from its start to its end, at the ends of equal parts.
    pub fn labels(&self, parts: u32) -> Vec<String> {
        (0..=parts).map(|part| self.edge(self.bins * part / parts)).collect()
    }

    /// A histogram, or where there is none a line from min to max with a mark at the mean.
    pub fn plot(&self, cell: &Cell) -> Option<Plot> {
        let Cell::Distribution(measure, _) = cell else { return None };
        let (min, max) = extent(measure)?;
        let (min, max) = (min as f64, max as f64);
        let label = format!("{} to {}", self.unit.show(min), self.unit.show(max));
        let marks = match measure.power_of_two_bins(self.first_power, self.bins as usize) {
            Some(counts) => self.histogram(&counts),
            None => {
                let mean = measure.mean()?;
                let title = format!("{label}, mean {}", self.unit.show(mean));
                let [min, mean, max] = [min, mean, max].map(|value| self.x(value));
                let path = format!("M{min:.1} 54H{max:.1}v-8H{min:.1}zM{mean:.1} 80h1V20h-1z");
                vec![Mark { path, title }]
            }
        };
        Some(Plot { marks, label })
    }

    /// Heights are logarithmic too, so that a tail of ten differs from one of a hundred.
    fn histogram(&self, counts: &[u64]) -> Vec<Mark> {
        let tallest = counts.iter().copied().fold(1, u64::max) as f64;
        let (all, pitch) = (total(counts.iter().copied()), SIZE / f64::from(self.bins));
        let bar = |(bin, &amount): (u32, &u64)| {
            let height = SIZE * (amount as f64).ln_1p() / tallest.ln_1p();
            let (x, width) = (f64::from(bin) * pitch, 0.88 * pitch);
            let from = if self.first_power + bin == 0 { "0".to_owned() } else { self.edge(bin) };
            let (to, part) = (self.edge(bin + 1), share(amount, all));
            Mark {
                path: format!("M{x:.1} {SIZE}v-{height:.0}h{width:.1}V{SIZE}z"),
                title: format!("{from} to under {to}: {} ({part})", count(amount)),
            }
        };
        (0..).zip(counts).filter(|&(_, &amount)| amount > 0).map(bar).collect()
    }

    fn x(&self, value: f64) -> f64 {
        SIZE * (value.max(1.0).log2() - f64::from(self.first_power)) / f64::from(self.bins)
    }

    fn edge(&self, bin: u32) -> String {
        let value = self.unit.show(f64::from(self.first_power + bin).exp2());
        value.replace(".00 ", " ").replace(".0 ", " ")
    }
}

/// After a subtraction only the histogram tells where the values lie.
fn extent(measure: &Measure) -> Option<(u64, u64)> {
    let of_histogram = || {
        let values = measure.distribution()?.map(|(value, _)| value);
        values.clone().min().zip(values.max())
    };
    measure.min.zip(measure.max).or_else(of_histogram)
}

/// A row that starts with a label, an amount and a share.
pub struct Bar<'a> {
    pub row: &'a GridRow,
    pub label: String,
    pub value: String,
    /// In percent of the width, as is `length`.
    pub start: f64,
    pub length: f64,
}

/// End to end, each as long as its share.
pub fn stack(grid: &Grid) -> Vec<Bar<'_>> {
    let mut bars = Vec::new();
    let mut start = 0.0;
    for row in &grid.rows {
        let [label, amount, share, ..] = &row.cells[..] else { continue };
        let length = share.number().unwrap_or(0.0);
        let value = format!("{} · {}", amount.text(), share.text());
        bars.push(Bar { row, label: label.text(), value, start, length });
        start += length;
    }
    bars
}

/// One under another, with the longest at full length.
pub fn ranking(grid: &Grid) -> Vec<Bar<'_>> {
    let bars = stack(grid);
    let longest = bars.iter().map(|bar| bar.length).fold(f64::MIN_POSITIVE, f64::max);
    let scaled = bars.into_iter();
    scaled.map(|bar| Bar { start: 0.0, length: bar.length / longest * 100.0, ..bar }).collect()
}
