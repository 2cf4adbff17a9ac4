//! Pages that have no server, and so carry whatever their links open.

use std::cmp::Reverse;
use std::collections::HashSet;

use askama::Template;

use super::page::Page;
use super::pane::{Pane, address, view_of};
use crate::fmt::counted;
use crate::report::options::ViewOptions;
use crate::report::view::{Subject, View};
use crate::snapshot::Snapshot;

/// For the panes of clients, and as much again for those of types.
const MAX_DRILL_DOWN_BYTES: usize = 3 << 20;
/// Of each kind. Each takes a pass over the snapshot.
const MAX_DRILL_DOWNS: usize = 256;

/// A view alone, such as a comparison.
pub fn render(view: &View) -> anyhow::Result<String> {
    Page { main: pane(view, None)?, ..Page::default() }.finish()
}

pub fn report(snapshot: &Snapshot) -> anyhow::Result<String> {
    saved(snapshot, &ViewOptions::default())
}

/// A report, with a pane for each of its busiest clients and types.
pub fn saved(snapshot: &Snapshot, options: &ViewOptions) -> anyhow::Result<String> {
    let mut view = view_of(snapshot, options, None)?;
    let (clients, types) = subjects(snapshot, &view);
    // A report of one client is that client's pane.
    let clients = if options.client.is_some() { Vec::new() } else { clients };
    let mut drill_downs = Vec::new();
    for (subjects, noun) in [(clients, "client"), (types, "type")] {
        let mut bytes = 0;
        for (index, subject) in subjects.iter().enumerate() {
            // A slow compilation can be of a client that has since been folded.
            let Ok(opened) = view_of(snapshot, options, Some(subject)) else { continue };
            let html = pane(&opened, Some(subject))?;
            bytes += html.len();
            if bytes > MAX_DRILL_DOWN_BYTES || index == MAX_DRILL_DOWNS {
                let rest = counted((subjects.len() - index) as u64, &format!("lesser {noun}"));
                view.notes.push(format!(
                    "to keep this file small, {rest} cannot be opened here; --{noun} shows any of them"
                ));
                break;
            }
            drill_downs.push((address(subject), html));
        }
    }
    Page { main: pane(&view, None)?, drill_downs, is_live: false }.finish()
}

fn pane(view: &View, subject: Option<&Subject>) -> askama::Result<String> {
    Pane { view, subject, live: None }.render()
}

/// The clients and the types that the rows of `view` open, with the most messages first.
fn subjects(snapshot: &Snapshot, view: &View) -> (Vec<Subject>, Vec<Subject>) {
    let rows = view.sections.iter().flat_map(|section| &section.grid.rows);
    let mut seen = HashSet::new();
    let mut subjects: Vec<_> = rows.filter_map(|row| row.subject.clone()).collect();
    subjects.retain(|subject| seen.insert(address(subject)));
    subjects.sort_by_cached_key(|subject| {
        Reverse(match subject {
            Subject::Client(number) => {
                let client = snapshot.clients.iter().find(|client| client.number == *number);
                client.map(|client| client.tally.messages())
            }
            Subject::Type(name) => snapshot.total.tables().map(|(_, t)| t.count_of(name)).max(),
        })
    });
    subjects.into_iter().partition(|subject| matches!(subject, Subject::Client(_)))
}
