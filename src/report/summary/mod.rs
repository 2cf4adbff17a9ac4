//! The report that a person reads.

mod clients;
mod compilations;
mod messages;
mod time;

use anstyle::{AnsiColor, Style};

use super::grid::Page;
use super::units::{bytes, counted, duration, moment};
use super::{ReportOptions, findings};
use crate::observation::is_wall_clock;
use crate::stats::{Snapshot, Tally};

const PLAIN: Style = Style::new();
const FOLDED: Style = Style::new().dimmed();
const TOTAL: Style = Style::new().bold();
const ALARM: Style = AnsiColor::Red.on_default().bold();
const CAUTION: Style = AnsiColor::Yellow.on_default();

/// The interval since the previous dump is a glance, not a second report.
const ROWS_SINCE_PREVIOUS: usize = 3;

pub fn render(
    snapshot: &Snapshot,
    previous: Option<&Snapshot>,
    options: &ReportOptions,
    color: bool,
) -> String {
    let (mut page, tally) = (Page::new(color), &snapshot.total);
    let top = if options.top == 0 { usize::MAX } else { options.top };

    page.section("Summary", &headline(snapshot));
    let provenance = findings::provenance(snapshot);
    let start = snapshot.span.filter(|span| is_wall_clock(span.start_us));
    let since = start.map_or(String::new(), |span| format!("; since {}", moment(span.start_us)));
    if !provenance.is_empty() {
        page.sentence(PLAIN, &format!("From {provenance}{since}"));
    }
    for warning in findings::warnings(snapshot) {
        page.sentence(ALARM, &format!("Warning: {warning}"));
    }

    messages::write(&mut page, tally, options.sort, top);
    compilations::write(&mut page, tally);
    time::write(&mut page, tally, top);
    clients::write(&mut page, snapshot, top);
    if let Some(interval) = previous.and_then(|previous| snapshot.since(previous).ok()) {
        let length = interval
            .span
            .map_or(String::new(), |span| format!(" in {}", duration(span.duration_us())));
        page.section("Since the previous dump", &(amounts(&interval.total) + &length));
        messages::write_briefly(
            &mut page,
            &interval.total,
            options.sort,
            top.min(ROWS_SINCE_PREVIOUS),
        );
    }
    write_remarks(&mut page, snapshot);
    page.into_text()
}

fn headline(snapshot: &Snapshot) -> String {
    let folded = snapshot.folded.as_ref().map_or(0, |folded| folded.clients);
    let clients = folded.saturating_add(snapshot.clients.len() as u64);
    let mut headline = amounts(&snapshot.total);
    if clients > 0 {
        headline += &format!(", {}", counted(clients, "client"));
    }
    if let Some(span) = snapshot.span {
        headline += &format!(" in {}", duration(span.duration_us()));
    }
    headline
}

fn amounts(tally: &Tally) -> String {
    let volume =
        tally.tables().try_fold(0, |sum: u64, (_, table)| Some(sum.saturating_add(table.bytes?)));
    let compilations = tally.tables().find_map(|(sender, _)| tally.compilation_count(sender));
    let parts = [
        Some(counted(tally.messages(), "message")),
        volume.map(bytes),
        compilations.map(|compilations| counted(compilations, "compilation")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn write_remarks(page: &mut Page, snapshot: &Snapshot) {
    if !snapshot.losses.is_empty() {
        page.section("Losses", "");
        findings::losses(snapshot).for_each(|loss| page.sentence(CAUTION, &loss));
    }
    let unknowns = findings::unknowns(&snapshot.total);
    if !(unknowns.is_empty() && snapshot.notes.is_empty()) {
        page.section("Notes", "");
        let notes = snapshot.notes.iter().map(String::as_str).chain(unknowns);
        notes.for_each(|note| page.sentence(PLAIN, note));
    }
}

/// The rows to show and those to fold.
fn split_at_top<T>(rows: &[T], top: usize) -> (&[T], &[T]) {
    rows.split_at(top.min(rows.len()))
}
