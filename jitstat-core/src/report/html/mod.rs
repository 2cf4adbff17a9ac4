//! Lays a view out as one page that needs no other file and no network.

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

use self::grid::{Bar, Chart, TableColumn, stack};
pub use self::live::{LivePage, PageQuery};
use crate::fmt::{counted, printable};
use crate::report::view::{GridRow, Section, Subject, View};
use crate::report::{Grouping, ViewOptions};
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

const STYLE: &str = include_str!("../../../templates/page.css");
const SCRIPT: &str = include_str!("../../../templates/page.js");

#[derive(Default, Template)]
#[template(path = "page.html", config = "templates/askama.toml")]
pub struct Page {
    /// The pane that shows first.
    pub main: String,
    /// The panes that links open, each after its address.
    pub drill_downs: Vec<(String, String)>,
    pub is_live: bool,
}

impl Page {
    pub fn finish(self) -> anyhow::Result<String> {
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

/// Twice the rows that OpenJ9 can fill. It keeps a page small whatever a client sends.
pub const MAX_ROWS: usize = 1000;
/// As many as a chart can tell apart. Neighbours are merged to fit.
const BUCKETS: usize = 64;

#[derive(Template)]
#[template(path = "pane.html", config = "templates/askama.toml")]
pub struct Pane<'a> {
    pub view: &'a View,
    /// What a click has opened.
    pub subject: Option<&'a Subject>,
    pub live: Option<LiveStatus<'a>>,
}

/// What only a running daemon can say.
pub struct LiveStatus<'a> {
    pub read_at: String,
    pub remarks: Vec<String>,
    /// Empty unless it is idle.
    pub waiting_for: &'a [String],
    pub rates: Vec<RateCard>,
}

pub struct RateCard {
    pub label: &'static str,
    pub now: String,
    pub total: String,
    pub moves: bool,
    /// An SVG path.
    pub history: String,
}

/// The view that `options` ask for, or that of a subject which is opened from it.
pub fn view_of(
    snapshot: &Snapshot,
    options: &ViewOptions,
    subject: Option<&Subject>,
) -> anyhow::Result<View> {
    let mut options = ViewOptions { top: MAX_ROWS, ..options.clone() };
    if let Some(subject) = subject {
        (options.by, options.type_name, options.repeats) = (Grouping::Type, None, false);
        match subject {
            Subject::Client(number) => options.client = Some(format!("#{number}")),
            Subject::Type(name) => (options.type_name, options.top) = (Some(name.clone()), BUCKETS),
        }
    }
    View::of(snapshot, None, &options)
}

/// As in a URL's query. It needs no escaping in HTML.
pub fn address(subject: &Subject) -> String {
    match subject {
        Subject::Client(number) => format!("client={number}"),
        Subject::Type(name) => {
            let Ok(name) = urlencode_strict(name);
            format!("type={name}")
        }
    }
}

impl Pane<'_> {
    /// Clients come first, since they are few and say who the rest is about.
    fn rankings_and_sections(&self) -> (Vec<&Section>, Vec<&Section>) {
        let mut sections = Vec::from_iter(&self.view.sections);
        sections.sort_by_key(|section| section.id != "clients");
        sections.into_iter().partition(|section| section.id.starts_with("most-"))
    }

    /// The phases, which open the section on time.
    fn stack(&self, section: &Section) -> Option<Vec<Bar<'_>>> {
        let phases = self.view.section("phases").filter(|_| section.id == "time")?;
        Some(stack(&phases.grid))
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

/// Makes control codes visible, and markup plain text.
#[derive(Clone, Copy)]
pub struct PrintableHtml;

impl Escaper for PrintableHtml {
    fn write_escaped_str<W: fmt::Write>(&self, output: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(output, &printable(text))
    }
}
