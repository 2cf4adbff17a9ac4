//! The page of a comparison.

use super::page::{Block, Card, Page, Section, Tone};
use super::table::{Cell, Table};
use crate::report::diff::Verdict;
use crate::report::diff::line::{Column, Content, Line};
use crate::report::diff::view::{self, View};

pub fn diff(view: &View) -> anyhow::Result<String> {
    let block = |section| Block::Table(table(section));
    let folded = Block::Table(Table { folded: !view.unfold, ..table(&view.folded) });
    let notes = view.notes.iter().chain([&view.rule]);
    let page = Page {
        title: (&view.headline).into(),
        tone: tone(Some(view.verdict)),
        taglines: vec![
            format!("Before: {}", view.before).into(),
            format!("After: {}", view.after).into(),
        ],
        notices: view.warnings.iter().map(|warning| (Tone::Caution, warning.into())).collect(),
        cards: view.totals.lines.iter().filter(|line| line.verdict.is_some()).map(card).collect(),
        sections: vec![
            Section { id: "totals", title: "Totals", blocks: vec![block(&view.totals)] },
            Section { id: "types", title: "Types", blocks: vec![block(&view.types), folded] },
            Section { id: "time", title: "Time", blocks: view.time.iter().map(block).collect() },
            Section::notes(notes),
        ],
    };
    page.into_html()
}

fn tone(verdict: Option<Verdict>) -> Tone {
    match verdict {
        Some(Verdict::Grown) => Tone::Bad,
        Some(Verdict::Shrunk) => Tone::Good,
        _ => Tone::Plain,
    }
}

fn card(line: &Line) -> Card {
    let detail = format!("{} → {}, {}", line.before.text, line.after.text, line.status);
    Card { tone: tone(line.verdict), ..Card::new(&line.name, &line.change.text, detail) }
}

fn table(section: &view::Section) -> Table {
    let columns = Column::used_by(&section.lines);
    let headings = columns.iter().map(|column| column.heading);
    let headings: Vec<_> = [section.subject].into_iter().chain(headings).collect();
    let rows = section.lines.iter().map(|line| {
        let name = if section.of_types { Cell::name(&line.name) } else { Cell::words(&line.name) };
        let cells = columns.iter().map(|column| match column.content {
            Content::Words(words) => Cell::words(words(line)),
            Content::Status => Cell { tone: tone(line.verdict), ..Cell::words(&line.status) },
            Content::Number(value) => {
                let value = value(line);
                Cell::number(value.number, &value.text).above(&value.range)
            }
        });
        [name].into_iter().chain(cells).collect()
    });
    // The heading above the table has already said these words.
    let repeated = ["Totals: ", "Types: ", "Time: "];
    let title = repeated.iter().find_map(|words| section.title.strip_prefix(words));
    Table::new(title.unwrap_or(&section.title), &headings, rows)
}
