//! Text for a terminal of 120 columns: aligned tables and wrapped sentences.

use anstyle::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::units::UNKNOWN;
use crate::printable::printable;

pub const WIDTH: usize = 120;
const INDENT: &str = "  ";
const GAP: &str = "  ";
const NARROWEST_LABEL: usize = 8;

/// Collects lines. Everything that it is given is made printable.
pub struct Page {
    text: String,
    color: bool,
}

/// The first column holds labels. A column in which every cell is unknown is left out.
pub struct Grid {
    /// A heading that starts with `<` is aligned left, like the labels.
    headings: Vec<&'static str>,
    rows: Vec<(Style, Vec<String>)>,
}

impl Grid {
    pub fn new(headings: &[&'static str]) -> Self {
        Self { headings: headings.to_vec(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.styled_row(Style::new(), cells);
    }

    pub fn styled_row(&mut self, style: Style, cells: impl IntoIterator<Item = String>) {
        let mut cells: Vec<_> =
            cells.into_iter().map(|cell| printable(&cell).into_owned()).collect();
        cells.resize(self.headings.len(), String::new());
        self.rows.push((style, cells));
    }

    /// The index and width of each column after the first.
    fn columns(&self) -> Vec<(usize, usize)> {
        let cells = |index: usize| self.rows.iter().map(move |(_, cells)| cells[index].as_str());
        let known = |&index: &usize| cells(index).any(|cell| !cell.is_empty() && cell != UNKNOWN);
        let width =
            |index: usize| cells(index).chain([title(self.headings[index])]).map(str::width).max();
        (1..self.headings.len())
            .filter(known)
            .map(|index| (index, width(index).unwrap_or(0).min(WIDTH / 2 - 10)))
            .collect()
    }
}

impl Page {
    pub fn new(color: bool) -> Self {
        Self { text: String::new(), color }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    /// Starts a section: a bold title, and a sentence after it.
    pub fn section(&mut self, title: &str, sentence: &str) {
        self.blank_line();
        let title = format!("{title}:");
        let start = self.text.len();
        self.wrapped("", Style::new(), &format!("{title} {sentence}"));
        if self.color && self.text[start..].starts_with(&title) {
            let bold = Style::new().bold();
            self.text.replace_range(start..start + title.len(), &format!("{bold}{title}{bold:#}"));
        }
    }

    fn blank_line(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    /// An indented sentence, wrapped at spaces.
    pub fn sentence(&mut self, style: Style, sentence: &str) {
        self.wrapped(INDENT, style, sentence);
    }

    /// A label that is too long for its column gets a line of its own, so it can still be copied.
    pub fn grid(&mut self, grid: &Grid) {
        if grid.rows.is_empty() {
            return;
        }
        let columns = grid.columns();
        let taken: usize = columns.iter().map(|(_, width)| GAP.len() + width).sum();
        let room = WIDTH.saturating_sub(INDENT.len() + taken).max(NARROWEST_LABEL);
        let heading =
            (Style::new().dimmed(), grid.headings.iter().map(|h| title(h).to_owned()).collect());
        let rows = || [&heading].into_iter().chain(&grid.rows);
        let labels = rows().filter_map(|(_, cells)| cells.first()).map(|label| label.width());
        let label_width = labels.filter(|&width| width <= room).max().unwrap_or(0);

        for (style, cells) in rows() {
            let mut label = cells.first().map_or("", String::as_str);
            if label.width() > label_width {
                self.line(*style, &format!("{INDENT}{}", std::mem::take(&mut label)));
            }
            let mut line = format!("{INDENT}{label}{}", " ".repeat(label_width - label.width()));
            for &(index, width) in &columns {
                let cell = clipped(&cells[index], width);
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                let left = grid.headings[index].starts_with('<');
                line.extend(if left { [GAP, &cell, &padding] } else { [GAP, &padding, &cell] });
            }
            self.line(*style, &line);
        }
    }

    fn wrapped(&mut self, indent: &str, style: Style, sentence: &str) {
        let mut line = indent.to_owned();
        for (index, word) in printable(sentence).split(' ').enumerate() {
            if index > 0 && line.width() + 1 + word.width() > WIDTH {
                self.line(style, &line);
                line = format!("{indent}{INDENT}");
            } else if index > 0 {
                line.push(' ');
            }
            line.push_str(word);
        }
        self.line(style, &line);
    }

    fn line(&mut self, style: Style, line: &str) {
        let style = if self.color { style } else { Style::new() };
        self.text += &format!("{style}{}{style:#}\n", clipped(line.trim_end(), WIDTH));
    }
}

fn title(heading: &str) -> &str {
    heading.strip_prefix('<').unwrap_or(heading)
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
