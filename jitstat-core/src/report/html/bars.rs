//! Grids of a label, an amount and a share, drawn as bars.

use crate::report::view::{Grid, GridRow};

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
    let (mut bars, mut start) = (Vec::new(), 0.0);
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
