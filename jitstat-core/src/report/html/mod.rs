//! Lays a view out as one page that needs no other file and no network.
//!
//! A pane shows one view: the overview, a client or a type. A saved report carries a pane for each
//! of its links, and a daemon's page asks the daemon.

mod grid;
mod live;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt;

use askama::Template;
use askama::filters::{Escaper, Html, urlencode_strict};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

use self::grid::{Bar, Chart, TableColumn};
use self::live::LiveStatus;
pub use self::live::{LivePage, PageQuery};
use super::view::{GridRow, Section, SectionId, Subject, View};
use super::{Grouping, ViewOptions};
use crate::fmt::{counted, printable};
use crate::snapshot::Snapshot;

const STYLE: &str = include_str!("../../../templates/page.css");
const SCRIPT: &str = include_str!("../../../templates/page.js");

/// Twice the rows that OpenJ9 can fill. It keeps a page small whatever a client sends.
pub(super) const MAX_ROWS: usize = 1000;
/// As many as a chart can tell apart. Neighbours are merged to fit.
const BUCKETS: usize = 64;

/// For the panes of clients, and as much again for those of types.
const MAX_DRILL_DOWN_BYTES: usize = 3 << 20;
/// Of each kind. Each takes a pass over the snapshot.
const MAX_DRILL_DOWNS: usize = 256;

/// A view alone, such as a comparison.
pub(super) fn render(view: &View) -> anyhow::Result<String> {
    Page { main: pane(view, None)?, ..Page::default() }.finish()
}

/// A report, with a pane for each of its busiest clients and types.
pub(super) fn saved(snapshot: &Snapshot, options: &ViewOptions) -> anyhow::Result<String> {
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
    subjects.retain(|subject| seen.insert(subject.clone()));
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

#[derive(Default, Template)]
#[template(path = "page.html", config = "templates/askama.toml")]
struct Page {
    /// The pane that shows first.
    main: String,
    /// The panes that links open, each after its address.
    drill_downs: Vec<(String, String)>,
    is_live: bool,
}

impl Page {
    fn finish(self) -> anyhow::Result<String> {
        Ok(self.render()? + "\n")
    }

    /// No style or script but these two takes effect, and only a live page loads anything: itself.
    fn policy(&self) -> String {
        // A browser hashes the text after it has made line ends uniform.
        let hash = |text: &str| STANDARD.encode(Sha256::digest(text.replace('\r', "").as_bytes()));
        format!(
            "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; img-src data:; base-uri 'none'; form-action 'none'{}",
            hash(STYLE),
            hash(SCRIPT),
            if self.is_live { "; connect-src 'self'" } else { "" }
        )
    }
}

/// The view that `options` ask for, or that of a subject which is opened from it.
fn view_of(
    snapshot: &Snapshot,
    options: &ViewOptions,
    subject: Option<&Subject>,
) -> anyhow::Result<View> {
    let mut options = ViewOptions { top: MAX_ROWS, ..options.clone() };
    if let Some(subject) = subject {
        options = ViewOptions { by: Grouping::Type, type_name: None, repeats: false, ..options };
        match subject {
            Subject::Client(number) => options.client = Some(format!("#{number}")),
            Subject::Type(name) => {
                options.type_name = Some(name.clone());
                options.top = BUCKETS;
            }
        }
    }
    View::of(snapshot, None, &options)
}

/// As in a URL's query. It needs no escaping in HTML.
fn address(subject: &Subject) -> String {
    match subject {
        Subject::Client(number) => format!("client={number}"),
        Subject::Type(name) => {
            let Ok(name) = urlencode_strict(name);
            format!("type={name}")
        }
    }
}

#[derive(Template)]
#[template(path = "pane.html", config = "templates/askama.toml")]
struct Pane<'a> {
    view: &'a View,
    /// What a click has opened.
    subject: Option<&'a Subject>,
    live: Option<LiveStatus<'a>>,
}

impl Pane<'_> {
    /// Clients come first, since they are few and say who the rest is about.
    fn rankings_and_sections(&self) -> (Vec<&Section>, Vec<&Section>) {
        let mut sections = Vec::from_iter(&self.view.sections);
        sections.sort_by_key(|section| section.id != SectionId::Clients);
        sections.into_iter().partition(|section| {
            matches!(
                section.id,
                SectionId::MostMessages | SectionId::MostBytes | SectionId::MostWaiting
            )
        })
    }

    /// The phases, which open the section on time.
    fn stack(&self, section: &Section) -> Option<Vec<Bar<'_>>> {
        let phases = self.view.section(SectionId::Phases)?;
        (section.id == SectionId::Time).then(|| grid::stack(&phases.grid))
    }

    /// The attribute of a link. In a saved report, the script makes those work that have a pane.
    fn link(&self, row: &GridRow) -> String {
        match row.subject.as_ref().filter(|&subject| Some(subject) != self.subject).map(address) {
            Some(address) if self.live.is_some() => format!(r#" href="?{address}""#),
            Some(address) => format!(r#" data-address="{address}""#),
            None => String::new(),
        }
    }
}

/// Makes control codes visible, and markup plain text. `askama.toml` applies it to every value.
#[derive(Clone, Copy)]
struct PrintableHtml;

impl Escaper for PrintableHtml {
    fn write_escaped_str<W: fmt::Write>(&self, output: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(output, &printable(text))
    }
}
