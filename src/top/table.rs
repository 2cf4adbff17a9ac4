//! Lays a table out in a given width, with the columns that matter most.

use std::cmp::Reverse;

use jitstat_core::fmt::printable;
use jitstat_core::report::rates::Throughput;
use jitstat_core::report::view::{Cell, Grid, GridColumn, RowKind};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const GAP: &str = "  ";
/// A name gives way to figures down to this width, or to a third of a wide screen.
const NAME_WIDTH: usize = 34;
const BAR_WIDTHS: std::ops::RangeInclusive<usize> = 8..=40;

struct LaidOutColumn {
    index: usize,
    numeric: bool,
    /// The heading, and then each row.
    texts: Vec<String>,
    full_width: usize,
    width: usize,
}

/// The headings, and then a line for each row. `arrow` marks the column that the rows are sorted by.
pub fn lines(grid: &Grid, width: usize, arrow: &str) -> Vec<String> {
    let mut ranked = Vec::from_iter(grid.known_columns());
    // Bars are drawn last, as wide as there is room for.
    ranked.retain(|&(index, _)| {
        !grid.rows.iter().any(|row| matches!(row.cells[index], Cell::Bar(_)))
    });
    ranked.sort_by_key(|&(index, column)| Reverse(priority(grid, index, column)));
    let (mut shown, mut spare) = (Vec::new(), width + GAP.len());
    for (index, column) in ranked {
        let mut column = laid_out(grid, index, column, arrow);
        column.width = column.full_width.min(NAME_WIDTH.clamp(width / 3, width / 2));
        if let Some(rest) = spare.checked_sub(column.width + GAP.len()) {
            spare = rest;
            shown.push(column);
        }
    }
    for column in &mut shown {
        let more = (column.full_width - column.width).min(spare);
        (column.width, spare) = (column.width + more, spare - more);
    }
    shown.sort_by_key(|column| column.index);

    let line = |row: usize| {
        let cells = shown.iter().map(|it| aligned(&it.texts[row], it.width, it.numeric));
        cells.collect::<Vec<_>>().join(GAP)
    };
    let mut lines = Vec::from_iter((0..=grid.rows.len()).map(line));
    for (line, bar) in lines.iter_mut().skip(1).zip(bars(grid, spare.saturating_sub(GAP.len()))) {
        *line += &format!("{GAP}{bar}");
    }
    lines
}

fn priority(grid: &Grid, index: usize, column: GridColumn) -> u8 {
    let is_id = grid.rows.first().is_some_and(|row| matches!(row.cells[index], Cell::Id(_)));
    let is_rate = Throughput::ALL.iter().any(|counter| counter.heading() == column.heading);
    match column {
        _ if index == 0 => 6,
        _ if grid.sorted_by == Some(index) => 5,
        _ if is_rate || matches!(column.heading, "address" | "level" | "outcome") => 4,
        _ if matches!(column.heading, "failures" | "wait") => 3,
        GridColumn { detail: true, .. } => 0,
        GridColumn { numeric: true, .. } if !is_id => 3,
        _ => 2,
    }
}

fn laid_out(grid: &Grid, index: usize, column: GridColumn, arrow: &str) -> LaidOutColumn {
    let heading =
        column.heading.to_owned() + if grid.sorted_by == Some(index) { arrow } else { "" };
    let cells = grid.rows.iter().map(|row| printable(&row.cells[index].text()).into_owned());
    let texts = Vec::from_iter([heading].into_iter().chain(cells));
    let widest = texts.iter().map(|text| text.width()).max().unwrap_or(0);
    // Rates come and go, and the columns should not move with them.
    let steady = match column.heading {
        "bytes/s" | "wait/s" => 8,
        "msg/s" => 7,
        _ => 0,
    };
    LaidOutColumn {
        index,
        numeric: column.numeric,
        texts,
        full_width: widest.max(steady),
        width: 0,
    }
}

/// The rows' first shares, drawn in the room that is left.
fn bars(grid: &Grid, room: usize) -> impl Iterator<Item = String> {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let items = grid.rows.iter().take_while(|row| row.kind < RowKind::Folded);
    let shares = items.filter(|_| room >= *BAR_WIDTHS.start()).map(|row| {
        let share = row.cells.iter().find(|cell| matches!(cell, Cell::Share { .. }));
        share.and_then(Cell::number).unwrap_or(0.0)
    });
    let shares = Vec::from_iter(shares);
    let largest = shares.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    shares.into_iter().map(move |share| {
        let eighths = (share / largest * (8 * room.min(*BAR_WIDTHS.end())) as f64).ceil() as usize;
        "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
    })
}

/// Names that are alike differ at either end, so a long one loses its middle.
fn aligned(text: &str, width: usize, right: bool) -> String {
    let fitting = |characters: &mut dyn Iterator<Item = char>, mut room: usize| {
        let fits = |character: &char| {
            room.checked_sub(character.width().unwrap_or(0)).map(|rest| room = rest).is_some()
        };
        Vec::from_iter(characters.take_while(fits))
    };
    let mut text = text.to_owned();
    if text.width() > width {
        let start = fitting(&mut text.chars(), width / 3);
        let end = fitting(&mut text.chars().rev(), (width - width / 3).saturating_sub(1));
        text = start.iter().chain(&['…']).chain(end.iter().rev()).collect();
    }
    let padding = " ".repeat(width.saturating_sub(text.width()));
    if right { padding + &text } else { text + &padding }
}

#[cfg(test)]
mod tests {
    use jitstat_core::report::view::{left, right};

    use super::*;

    #[test]
    fn a_narrow_table_keeps_its_names_and_rates_and_every_line_fits() {
        let columns = [left("type"), right("mean").detail(), right("count"), right("msg/s")];
        let mut grid = Grid::new(columns);
        for name in ["ResolvedMethod_getRemoteROMClassAndMethods", "名前\x1b[2J"] {
            grid.push([Cell::name(name), Cell::Size(68), Cell::Count(12_345), Cell::Count(900)]);
        }
        let narrow = lines(&grid, 42, "");
        assert_eq!(narrow[0], "type                        count    msg/s");
        assert_eq!(narrow[1], "Resolved…MClassAndMethods  12,345      900");
        assert_eq!(narrow[2], r"名前\u{1b}[2J              12,345      900");
        for width in 2..100 {
            assert!(lines(&grid, width, "▼").iter().all(|line| line.width() <= width), "{width}");
        }
    }
}
