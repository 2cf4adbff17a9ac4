//! A comparison for a terminal.

use anstyle::{AnsiColor, Style};

use super::line::{Column, Content};
use super::rule::Verdict;
use super::view::{Section, View};
use crate::report::grid::{Grid, Page};

const PLAIN: Style = Style::new();
const FAINT: Style = Style::new().dimmed();
/// A wider cell would leave names no room, so its range moves to the line below.
const WIDEST_CELL: usize = 24;

pub fn render(view: &View, color: bool) -> String {
    let mut page = Page::new(color);
    write(&mut page, &view.totals);
    write(&mut page, &view.types);
    if view.unfold {
        write(&mut page, &view.folded);
    } else if !view.folded.lines.is_empty() {
        start(&mut page, &format!("{} (--all lists them)", view.folded.title));
    }
    view.time.iter().for_each(|section| write(&mut page, section));

    page.section("Notes", "");
    page.sentence(PLAIN, &format!("Before: {}", view.before));
    page.sentence(PLAIN, &format!("After: {}", view.after));
    page.sentence(FAINT, &view.rule);
    view.notes.iter().for_each(|note| page.sentence(PLAIN, &format!("Note: {note}")));
    for warning in &view.warnings {
        page.sentence(AnsiColor::Yellow.on_default(), &format!("Warning: {warning}"));
    }

    page.section("Result", &view.headline);
    view.failures.iter().for_each(|failure| page.sentence(style(Some(Verdict::Grown)), failure));
    page.into_text()
}

fn style(verdict: Option<Verdict>) -> Style {
    match verdict {
        Some(Verdict::Grown) => AnsiColor::Red.on_default(),
        Some(Verdict::Shrunk) => AnsiColor::Green.on_default(),
        _ => PLAIN,
    }
}

fn start(page: &mut Page, title: &str) {
    let (subject, remark) = title.split_once(": ").unwrap_or((title, ""));
    page.section(subject, remark);
}

fn write(page: &mut Page, section: &Section) {
    if section.lines.is_empty() {
        return;
    }
    let columns = Column::used_by(&section.lines);
    let headings = columns.iter().map(|column| column.terminal_heading);
    let mut grid = Grid::new(&[""].into_iter().chain(headings).collect::<Vec<_>>());
    let is_wide = |column: &Column| {
        section.lines.iter().any(|line| column.text(line).chars().count() > WIDEST_CELL)
    };
    let ranges_below = columns.iter().any(is_wide);
    for line in &section.lines {
        let name = if line.continues { String::new() } else { line.name.clone() };
        let (cells, below): (Vec<_>, Vec<_>) = (columns.iter())
            .map(|column| match column.content {
                Content::Number(value) if ranges_below => {
                    (value(line).text.clone(), value(line).range.clone())
                }
                _ => (column.text(line), String::new()),
            })
            .unzip();
        grid.styled_row(style(line.verdict), [name].into_iter().chain(cells));
        if below.iter().any(|range| !range.is_empty()) {
            grid.styled_row(FAINT, [String::new()].into_iter().chain(below));
        }
    }
    start(page, &section.title);
    page.grid(&grid);
}
