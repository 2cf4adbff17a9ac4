//! A comparison for a pull request, in GitHub's Markdown.

use super::line::Column;
use super::rule::Verdict;
use super::view::{Section, View};
use crate::printable::printable;
use crate::report::units;

/// GitHub refuses a comment of over 65,536 characters. These shares keep one below that.
const TYPES_BYTES: usize = 20_000;
const TABLE_BYTES: usize = 6_000;
const LIST_BYTES: usize = 8_000;

pub fn render(view: &View) -> String {
    let mut blocks = vec![format!("### {}", view.headline)];
    blocks.push(titled(&view.totals, TABLE_BYTES));
    blocks.push(titled(&view.types, TYPES_BYTES));
    if view.unfold {
        blocks.push(collapsed(&view.folded, TYPES_BYTES / 2));
    } else if !view.folded.lines.is_empty() {
        blocks.push(format!("{}.", view.folded.title));
    }
    blocks.extend(view.time.iter().map(|section| collapsed(section, TABLE_BYTES)));
    let warnings = view.warnings.iter().map(|warning| ("**Warning:**", warning));
    let runs = [("Before:", &view.before), ("After:", &view.after)];
    let notes = view.notes.iter().map(|note| ("Note:", note));
    blocks.push(list(warnings.chain(runs).chain(notes)));
    blocks.push(format!("<sub>{}</sub>", view.rule));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

fn titled(section: &Section, budget: usize) -> String {
    let table = table(section, budget);
    table.map(|table| format!("**{}**\n\n{table}", section.title)).unwrap_or_default()
}

fn collapsed(section: &Section, budget: usize) -> String {
    let fold =
        |table| format!("<details><summary>{}</summary>\n\n{table}\n\n</details>", section.title);
    table(section, budget).map(fold).unwrap_or_default()
}

fn table(section: &Section, budget: usize) -> Option<String> {
    section.lines.first()?;
    let columns = Column::used_by(&section.lines);
    let row = |first: &str, cell: &dyn Fn(&Column) -> String| {
        let cells: String = columns.iter().map(|column| format!(" {} |", cell(column))).collect();
        format!("| {first} |{cells}")
    };
    let heading = row(section.subject, &|column| column.heading.to_owned());
    let alignment =
        row(":--", &|column| if column.is_numeric() { "--:" } else { ":--" }.to_owned());
    let rows = section.lines.iter().map(|line| {
        let name = match section.of_types {
            true if line.continues => String::new(),
            true => code(&line.name),
            false => line.name.clone(),
        };
        row(&name, &|column| {
            let text = column.text(line).replace('<', "&lt;");
            let stands_out = line.verdict == Some(Verdict::Grown) && text == line.status;
            if stands_out { format!("**{text}**") } else { text }
        })
    });
    Some(format!("{heading}\n{alignment}\n{}", within(budget, rows)))
}

fn list<'a>(items: impl Iterator<Item = (&'static str, &'a String)>) -> String {
    within(LIST_BYTES, items.map(|(lead, text)| format!("- {lead} {}", prose(text))))
}

/// Joins the lines that fit, and says how many did not.
fn within(budget: usize, lines: impl Iterator<Item = String>) -> String {
    let (mut kept, mut used, mut left_out) = (Vec::new(), 0, 0);
    for line in lines {
        used += line.len() + 1;
        if used <= budget { kept.push(line) } else { left_out += 1 }
    }
    if left_out > 0 {
        let lines = units::counted(left_out, "more line");
        kept.push(format!("\n{lines} left out; `--format text` has them all."));
    }
    kept.join("\n")
}

/// Untrusted text as code, inside which GitHub makes no link, mention or emoji.
fn code(text: &str) -> String {
    let text = printable(text);
    let is_tame = |c: char| c.is_alphanumeric() || "_-./#:,()%+".contains(c);
    if !text.is_empty() && text.chars().all(is_tame) {
        return format!("`{text}`");
    }
    // Backticks cannot hold a backtick or a table's bar safely. A character reference can.
    let escape = |c: char| match c.is_ascii_punctuation() {
        true => format!("&#{};", u32::from(c)),
        false => c.to_string(),
    };
    format!("<code>{}</code>", text.chars().map(escape).collect::<String>())
}

/// A sentence that may quote untrusted text: whatever is not a plain word or number becomes code.
fn prose(text: &str) -> String {
    let word = |word: &str| {
        let inner = word.trim_start_matches('(');
        let opening = word.strip_suffix(inner).unwrap_or_default();
        let core = inner.trim_end_matches([',', ';', ':', '.', ')']);
        let closing = inner.strip_prefix(core).unwrap_or_default();
        let is_plain = core.chars().all(|c| c.is_alphanumeric() || c == '\'')
            || core.chars().all(|c| c.is_ascii_digit() || ".,%".contains(c));
        if is_plain { word.to_owned() } else { format!("{opening}{}{closing}", code(core)) }
    };
    text.split(' ').map(word).collect::<Vec<_>>().join(" ")
}
