//! Lays a table out for a terminal.
//!
//! A table that is too wide gives way in one of two manners. A printed report has lines to spare,
//! so `in_full` gives a long label lines of its own. A screen has one line for each row, so
//! [`fitted`] leaves out the columns that matter least.

use std::cmp::Reverse;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::view::{Cell, Grid, GridColumn, RowKind};
use crate::fmt::printable;

const GAP: &str = "  ";

/// A column as text.
struct TextColumn {
    /// In its grid.
    index: usize,
    column: GridColumn,
    /// The heading, and then each row.
    texts: Vec<String>,
    width: usize,
}

impl TextColumn {
    /// The first, and the others that have anything to show, each as wide as its widest text.
    /// `arrow` marks the one that orders the rows.
    fn all_of(grid: &Grid, arrow: &str) -> Vec<Self> {
        let mut columns = Vec::new();
        for (index, column) in grid.known_columns() {
            let arrow = if grid.sorted_by == Some(index) { arrow } else { "" };
            let mut texts = vec![format!("{}{arrow}", column.heading)];
            texts.extend(grid.cells(index).map(|cell| printable(&cell.text()).into_owned()));
            let width = texts.iter().map(|text| text.width()).fold(column.min_width, usize::max);
            // A distribution without a histogram is known, but has no text.
            if index == 0 || texts[1..].iter().any(|text| text.width() > 0) {
                columns.push(Self { index, column, texts, width });
            }
        }
        columns
    }
}

/// The lines of the headings, and then those of each row. Details are left out.
pub(super) fn in_full(grid: &Grid, width: usize) -> Vec<Vec<String>> {
    const NARROWEST_LABEL: usize = 8;
    const WIDEST_COLUMN: usize = 50;

    let mut columns = TextColumn::all_of(grid, "");
    columns.retain(|it| it.index == 0 || !it.column.detail);
    let Some((labels, figures)) = columns.split_first_mut() else { return Vec::new() };
    let mut room = width;
    for column in figures {
        column.width = column.width.min(WIDEST_COLUMN);
        room = room.saturating_sub(GAP.len() + column.width);
    }
    let widths = labels.texts.iter().map(|label| label.width());
    labels.width = widths.filter(|&width| width <= room.max(NARROWEST_LABEL)).max().unwrap_or(0);

    let mut rows = vec![Vec::new(); labels.texts.len()];
    for (lines, label) in rows.iter_mut().zip(&mut labels.texts) {
        if label.width() > labels.width {
            *lines = broken(&std::mem::take(label), width);
        }
    }
    for (row, lines) in rows.iter_mut().enumerate() {
        lines.push(line(&columns, row, without_end));
    }
    rows
}

/// The headings, and then one line for each row. `arrow` marks the column that orders the rows.
pub fn fitted(grid: &Grid, width: usize, arrow: &str) -> Vec<String> {
    /// A name gives way to figures down to this width, or to a third of a wide screen.
    const NAME_WIDTH: usize = 34;

    let mut ranked = TextColumn::all_of(grid, arrow);
    ranked.retain(|it| !grid.has_bars(it.index));
    ranked.sort_by_key(|it| {
        Reverse((it.index == 0, Some(it.index) == grid.sorted_by, it.column.priority))
    });
    let widest = NAME_WIDTH.clamp(width / 3, width / 2);
    let mut columns = Vec::new();
    let mut spare = width + GAP.len();
    for column in ranked {
        if let Some(rest) = spare.checked_sub(column.width.min(widest) + GAP.len()) {
            spare = rest;
            columns.push(column);
        }
    }
    for column in &mut columns {
        let more = column.width.saturating_sub(widest).min(spare);
        column.width = column.width.min(widest) + more;
        spare -= more;
    }
    columns.sort_by_key(|column| column.index);

    let mut lines =
        Vec::from_iter((0..=grid.rows.len()).map(|row| line(&columns, row, without_middle)));
    for (line, bar) in lines.iter_mut().skip(1).zip(bars(grid, spare.saturating_sub(GAP.len()))) {
        *line += &format!("{GAP}{bar}");
    }
    lines
}

/// Row 0 is the headings.
fn line(columns: &[TextColumn], row: usize, shorten: fn(&str, usize) -> String) -> String {
    let aligned = |column: &TextColumn| {
        let text = shorten(&column.texts[row], column.width);
        let padding = " ".repeat(column.width.saturating_sub(text.width()));
        if column.column.numeric { padding + &text } else { text + &padding }
    };
    columns.iter().map(aligned).collect::<Vec<_>>().join(GAP)
}

/// Each row's first share, drawn in the room that is left.
fn bars(grid: &Grid, room: usize) -> Vec<String> {
    const NARROWEST: usize = 8;
    const WIDEST: usize = 40;
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    if room < NARROWEST {
        return Vec::new();
    }
    let items = grid.rows.iter().take_while(|row| row.kind < RowKind::Folded);
    let shares = Vec::from_iter(items.map(|row| {
        let share = row.cells.iter().find(|cell| matches!(cell, Cell::Share { .. }));
        share.and_then(Cell::number).unwrap_or(0.0)
    }));
    let largest = shares.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let bar = |share: f64| {
        let eighths = (share / largest * (8 * room.min(WIDEST)) as f64).ceil() as usize;
        "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
    };
    shares.into_iter().map(bar).collect()
}

/// Overloads of a method differ only at the end of their names, so none of a label is cut.
fn broken(label: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut line = String::new();
    let mut used = 0;
    for character in label.chars() {
        let own = character.width().unwrap_or(0);
        if used + own > width {
            lines.push(std::mem::replace(&mut line, GAP.to_owned()));
            used = GAP.len();
        }
        line.push(character);
        used += own;
    }
    lines.push(line);
    lines
}

pub(super) fn without_end(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    as_many_as_fit(text.chars(), width.saturating_sub(1)) + "…"
}

/// Names that are alike may differ at either end.
fn without_middle(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let start = as_many_as_fit(text.chars(), width / 3);
    let end = as_many_as_fit(text.chars().rev(), (width - width / 3).saturating_sub(1));
    start.chars().chain(['…']).chain(end.chars().rev()).collect()
}

fn as_many_as_fit(characters: impl Iterator<Item = char>, width: usize) -> String {
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0).max(1);
        used <= width
    };
    characters.take_while(fits).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::rates::Throughput;
    use crate::report::view::{left, right};

    #[test]
    fn a_narrow_table_keeps_its_names_and_rates_and_every_line_fits() {
        let columns =
            [left("type"), right("mean").detail(), right("count"), Throughput::Messages.column()];
        let mut grid = Grid::new(columns);
        for name in ["ResolvedMethod_getRemoteROMClassAndMethods", "名前\x1b[2J"] {
            grid.push([Cell::name(name), Cell::Size(68), Cell::Count(12_345), Cell::Count(900)]);
        }
        let narrow = fitted(&grid, 42, "");
        assert_eq!(narrow[0], "type                        count    msg/s");
        assert_eq!(narrow[1], "Resolved…MClassAndMethods  12,345      900");
        assert_eq!(narrow[2], r"名前\u{1b}[2J              12,345      900");
        for width in 2..100 {
            assert!(fitted(&grid, width, "▼").iter().all(|line| line.width() <= width), "{width}");
        }
    }
}
