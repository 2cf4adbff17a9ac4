//! Lays a view out for a terminal of 120 columns: aligned tables and wrapped sentences.

use anstyle::{AnsiColor, Style};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::view::{Cell, Finding, Grid, GridRow, RowKind, Section, Tone, View};
use crate::fmt::{printable, wrapped};

const WIDTH: usize = 120;
const INDENT: &str = "  ";
const GAP: &str = "  ";
const NARROWEST_LABEL: usize = 8;
const WIDEST_COLUMN: usize = 50;
/// A wider figure would leave names no room, so its range moves to the line below.
const WIDEST_WITH_RANGE: usize = 24;

pub const PLAIN: Style = Style::new();
pub const FAINT: Style = Style::new().dimmed();
const BOLD: Style = Style::new().bold();

/// Collects lines. Everything that it is given is made printable.
pub struct TextReport {
    text: String,
    color: bool,
}

pub fn render(view: &View, color: bool) -> String {
    let mut report = TextReport::new(color);
    report.title("Summary", &view.headline.text);
    view.origin.iter().for_each(|origin| report.sentence(PLAIN, origin));
    view.alerts.iter().for_each(|alert| report.finding(alert));
    view.sections.iter().filter(|section| !section.detail).for_each(|s| report.section(s));
    if !view.notes.is_empty() {
        report.title("Notes", "");
        view.notes.iter().for_each(|note| report.sentence(PLAIN, note));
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
        Self { text: String::new(), color }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn section(&mut self, section: &Section) {
        self.title(&section.title, &section.lead);
        section.findings.iter().for_each(|finding| self.finding(finding));
        self.grid(&section.grid);
        section.remarks.iter().for_each(|remark| self.sentence(PLAIN, remark));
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

    pub fn finding(&mut self, Finding { tone, text }: &Finding) {
        self.sentence(if *tone == Tone::Bad { style(*tone).bold() } else { style(*tone) }, text);
    }

    /// An indented sentence, wrapped at spaces.
    pub fn sentence(&mut self, style: Style, sentence: &str) {
        self.wrapped(INDENT, style, sentence);
    }

    /// A label that is too long for its column gets a line of its own, so it can still be copied.
    fn grid(&mut self, grid: &Grid) {
        if grid.rows.is_empty() {
            return;
        }
        let lines = lines(grid);
        let widths = |index: usize| lines.iter().map(move |(_, cells)| cells[index].width());
        // A distribution without a histogram is known, but has no text.
        let columns: Vec<_> = (grid.known_columns().skip(1))
            .filter(|&(index, column)| !column.detail && widths(index).skip(1).any(|w| w > 0))
            .map(|(index, column)| {
                (index, widths(index).max().unwrap_or(0).min(WIDEST_COLUMN), column.numeric)
            })
            .collect();
        let taken: usize = columns.iter().map(|(_, width, _)| GAP.len() + width).sum();
        let room = WIDTH.saturating_sub(INDENT.len() + taken).max(NARROWEST_LABEL);
        let label_width = widths(0).filter(|&width| width <= room).max().unwrap_or(0);

        for (style, cells) in &lines {
            let mut label = cells[0].as_str();
            if label.width() > label_width {
                self.long_label(*style, std::mem::take(&mut label));
            }
            let padding = " ".repeat(label_width - label.width());
            let aligned =
                if grid.columns[0].numeric { [&padding, label] } else { [label, &padding] };
            let mut line = INDENT.to_owned() + &aligned.concat();
            for &(index, width, numeric) in &columns {
                let cell = clipped(&cells[index], width);
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                line.extend(if numeric { [GAP, &padding, &cell] } else { [GAP, &cell, &padding] });
            }
            self.line(*style, &line);
        }
    }

    /// Overloads of a method differ only at the end of their names, so none of it is cut.
    fn long_label(&mut self, style: Style, label: &str) {
        let (mut line, mut width) = (INDENT.to_owned(), INDENT.len());
        for character in label.chars() {
            let own = character.width().unwrap_or(0);
            width += own;
            if width > WIDTH {
                width = 2 * INDENT.len() + own;
                self.line(style, &std::mem::replace(&mut line, INDENT.repeat(2)));
            }
            line.push(character);
        }
        self.line(style, &line);
    }

    fn wrapped(&mut self, indent: &str, style: Style, sentence: &str) {
        for line in wrapped(sentence, indent, WIDTH) {
            self.line(style, &line);
        }
    }

    fn line(&mut self, style: Style, line: &str) {
        let style = if self.color { style } else { Style::new() };
        self.text += &format!("{style}{}{style:#}\n", clipped(line.trim_end(), WIDTH));
    }
}

/// The headings, and then each row.
fn lines(grid: &Grid) -> Vec<(Style, Vec<String>)> {
    let is_wide = |cell: &Cell| {
        matches!(cell, Cell::Runs(..)) && cell.text_with_range().width() > WIDEST_WITH_RANGE
    };
    let ranges_below = grid.rows.iter().flat_map(|row| &row.cells).any(is_wide);
    let text = if ranges_below { Cell::text } else { Cell::text_with_range };
    let mut lines = vec![(FAINT, grid.columns.iter().map(|c| c.heading.to_owned()).collect())];
    for GridRow { cells, kind, tone, .. } in &grid.rows {
        let mut texts =
            Vec::from_iter(cells.iter().map(|cell| printable(&text(cell)).into_owned()));
        let style = match kind {
            RowKind::Item => style(*tone),
            RowKind::Continued => {
                texts[0].clear();
                style(*tone)
            }
            RowKind::Folded => FAINT,
            RowKind::Total => BOLD,
        };
        lines.push((style, texts));
        if ranges_below && cells.iter().any(|cell| cell.range().is_some()) {
            lines.push((FAINT, cells.iter().map(|c| c.range().unwrap_or_default()).collect()));
        }
    }
    lines
}

fn clipped(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = 1;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0).max(1);
        used <= width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}
