//! A view as text for a terminal: aligned tables and wrapped sentences.

use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use super::layout;
use super::view::{Cell, Finding, Grid, RowKind, Section, Tone, View};
use crate::fmt::wrapped;

/// The columns of the usual summary, and of any report with more to show.
pub const NARROW: usize = 100;
pub const WIDE: usize = 120;
const INDENT: &str = "  ";
/// A wider figure would leave names no room, so its range moves to the line below.
const WIDEST_WITH_RANGE: usize = 24;

pub const PLAIN: Style = Style::new();
pub const FAINT: Style = Style::new().dimmed();
const BOLD: Style = Style::new().bold();

/// Collects lines. Everything that it is given is made printable.
pub struct TextReport {
    text: String,
    width: usize,
    color: bool,
}

pub fn render(view: &View, width: usize, color: bool) -> String {
    let mut report = TextReport { width, ..TextReport::new(color) };
    report.title("Summary", &view.headline.text);
    report.findings(&view.health);
    report.findings(&view.alerts);
    report.sentences(PLAIN, &view.origin);
    for section in view.sections.iter().filter(|section| !section.detail) {
        report.section(section);
    }
    if !view.notes.is_empty() {
        report.title("Notes", "");
        report.sentences(PLAIN, &view.notes);
    }
    report.into_text()
}

pub fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => PLAIN,
        Tone::Good => AnsiColor::Green.on_default(),
        Tone::Caution => AnsiColor::Yellow.on_default(),
        Tone::Bad => AnsiColor::Red.on_default(),
    }
}

impl TextReport {
    pub fn new(color: bool) -> Self {
        Self { text: String::new(), width: WIDE, color }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn section(&mut self, section: &Section) {
        self.title(&section.title, &section.lead);
        self.findings(&section.findings);
        self.grid(&section.grid);
        self.sentences(PLAIN, &section.remarks);
    }

    /// A bold title after a blank line, and a sentence after it.
    pub fn title(&mut self, title: &str, lead: &str) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        let (title, start) = (format!("{title}:"), self.text.len());
        self.wrapped("", PLAIN, &format!("{title} {lead}"));
        if self.color && self.text[start..].starts_with(&title) {
            self.text.replace_range(start..start + title.len(), &format!("{BOLD}{title}{BOLD:#}"));
        }
    }

    pub fn findings(&mut self, findings: &[Finding]) {
        for Finding { tone, text } in findings {
            let style = if *tone == Tone::Bad { style(*tone).bold() } else { style(*tone) };
            self.sentence(style, text);
        }
    }

    pub fn sentences(&mut self, style: Style, sentences: &[String]) {
        for sentence in sentences {
            self.sentence(style, sentence);
        }
    }

    /// An indented sentence, wrapped at spaces.
    pub fn sentence(&mut self, style: Style, sentence: &str) {
        self.wrapped(INDENT, style, sentence);
    }

    fn grid(&mut self, grid: &Grid) {
        if grid.rows.is_empty() {
            return;
        }
        let grid = as_printed(grid);
        let styles = grid.rows.iter().map(|row| match row.kind {
            RowKind::Item | RowKind::Continued => style(row.tone),
            RowKind::Folded => FAINT,
            RowKind::Total => BOLD,
        });
        let rows = layout::in_full(&grid, self.width - INDENT.len());
        for (style, lines) in [FAINT].into_iter().chain(styles).zip(rows) {
            for line in lines {
                self.line(style, &format!("{INDENT}{line}"));
            }
        }
    }

    fn wrapped(&mut self, indent: &str, style: Style, sentence: &str) {
        for line in wrapped(sentence, indent, self.width) {
            self.line(style, &line);
        }
    }

    fn line(&mut self, style: Style, line: &str) {
        let style = if self.color { style } else { Style::new() };
        self.text +=
            &format!("{style}{}{style:#}\n", layout::without_end(line.trim_end(), self.width));
    }
}

/// With no label repeated, and with the ranges of several runs beside or below their medians.
fn as_printed(grid: &Grid) -> Grid {
    let is_wide = |cell: &Cell| {
        matches!(cell, Cell::Runs(..)) && cell.text_with_range().width() > WIDEST_WITH_RANGE
    };
    let ranges_below = grid.rows.iter().flat_map(|row| &row.cells).any(is_wide);
    let mut printed = Grid::new(grid.columns.clone());
    for row in &grid.rows {
        let cells = &mut printed.rows.push_mut(row.clone()).cells;
        if row.kind == RowKind::Continued {
            cells[0] = Cell::Blank;
        }
        if !ranges_below {
            for cell in cells.iter_mut().filter(|cell| matches!(cell, Cell::Runs(..))) {
                *cell = Cell::Words(cell.text_with_range());
            }
        } else if cells.iter().any(|cell| cell.range().is_some()) {
            let ranges = row.cells.iter().map(|cell| cell.range().map_or(Cell::Blank, Cell::Words));
            printed.push(ranges).kind = RowKind::Folded;
        }
    }
    printed
}
