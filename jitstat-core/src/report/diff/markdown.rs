//! A comparison for a pull request, in GitHub's Markdown.

use super::comparison::Comparison;
use super::{caveats, view};
use crate::fmt::{counted, printable};
use crate::report::view::{Cell, Grid, GridColumn, RowKind, Section, Tone};

/// GitHub refuses a comment of over 65,536 characters. These shares keep one below that.
const TYPES_BYTES: usize = 20_000;
const TABLE_BYTES: usize = 6_000;
const METHODS_BYTES: usize = 4_000;
const ALERT_BYTES: usize = 2_000;
const LIST_BYTES: usize = 8_000;

pub fn render(comparison: &Comparison) -> String {
    let view = view::of(comparison, None);
    let mut blocks = vec![format!("### {}", view.headline.text)];
    let warning = |text: &str| format!("**Warning:** {}", prose(text));
    if !view.alerts.is_empty() {
        blocks.push(within(
            ALERT_BYTES,
            view.alerts.iter().map(|a| format!("- {}", warning(&a.text))),
        ));
    }
    blocks.extend(view.sections.iter().map(section));
    let warnings = caveats::warnings(comparison).into_iter().map(|text| warning(&text));
    let sides = view.origin.iter().map(|side| prose(side));
    let notes = view.notes.iter().map(|note| format!("Note: {}", prose(note)));
    blocks.push(within(
        LIST_BYTES,
        warnings.chain(sides).chain(notes).map(|item| format!("- {item}")),
    ));
    blocks.push(format!("<sub>{}</sub>", view::rule(comparison)));
    blocks.join("\n\n") + "\n"
}

fn section(section: &Section) -> String {
    let heading = section.heading();
    let open = |budget| format!("**{heading}**\n\n{}", table(&section.grid, budget));
    let collapsed = |budget| {
        let table = table(&section.grid, budget);
        let remarks = section.remarks.iter().map(|remark| format!("{}.\n\n", prose(remark)));
        let remarks = String::from_iter(remarks);
        format!("<details><summary>{heading}</summary>\n\n{table}\n\n{remarks}</details>")
    };
    match section.id {
        _ if section.detail => format!("{heading}."),
        "totals" => open(TABLE_BYTES),
        "types" => open(TYPES_BYTES),
        "unchanged" => collapsed(TYPES_BYTES / 2),
        "methods" | "cheaper-methods" => collapsed(METHODS_BYTES),
        _ => collapsed(TABLE_BYTES),
    }
}

fn table(grid: &Grid, budget: usize) -> String {
    let applies = |index: usize| grid.rows.iter().any(|row| row.cells[index] != Cell::Blank);
    let line = |cell: &dyn Fn(usize, &GridColumn) -> String| {
        let columns = grid.columns.iter().enumerate().filter(|&(index, _)| applies(index));
        let cells: String =
            columns.map(|(at, column)| format!(" {} |", cell(at, column))).collect();
        format!("|{cells}")
    };
    let heading = line(&|_, column| column.title[..1].to_uppercase() + &column.title[1..]);
    let alignment = line(&|_, column| if column.numeric { "--:" } else { ":--" }.to_owned());
    let rows = grid.rows.iter().map(|row| {
        line(&|index, column| match &row.cells[index] {
            Cell::Name(_) if row.kind == RowKind::Continued => String::new(),
            Cell::Name(name) => code(name),
            cell if column.heading == "verdict" && row.tone == Tone::Bad => {
                format!("**{}**", cell.text())
            }
            cell => cell.text_with_range().replace('<', "&lt;"),
        })
    });
    format!("{heading}\n{alignment}\n{}", within(budget, rows))
}

/// Joins the lines that fit, and says how many did not.
fn within(budget: usize, lines: impl Iterator<Item = String>) -> String {
    let (mut kept, mut used, mut left_out) = (Vec::new(), 0, 0);
    for line in lines {
        used += line.len() + 1;
        if used <= budget { kept.push(line) } else { left_out += 1 }
    }
    if left_out > 0 {
        let lines = counted(left_out, "more line");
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
