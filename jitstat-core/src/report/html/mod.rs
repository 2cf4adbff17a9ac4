//! Lays a view out as one page that needs no other file and no network.
//!
//! A pane shows one view: the overview, a client, a type, or a type of one client. A saved report
//! carries a pane for each of its links, and a daemon's page asks the daemon.

mod grid;
mod live;
mod place;
#[cfg(test)]
mod tests;

use std::fmt;

use askama::Template;
use askama::filters::{Escaper, Html};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

use self::grid::{Bar, Chart, TableColumn};
use self::live::LiveStatus;
pub use self::live::{LivePage, PageQuery};
use self::place::Place;
use super::ViewOptions;
use super::view::{GridRow, Section, SectionId, View};
use crate::fmt::{counted, printable};
use crate::snapshot::Snapshot;

const STYLE: &str = include_str!("../../../templates/page.css");
const SCRIPT: &str = include_str!("../../../templates/page.js");

/// Twice the rows that OpenJ9 can fill. It keeps a page small whatever a client sends.
/// Only methods have more, and the script shows this many of them at a time.
pub(super) const MAX_ROWS: usize = 1000;

/// For each kind of pane: of clients, of types, and of single clients' types.
const MAX_DRILL_DOWN_BYTES: usize = 3 << 20;
/// Clients' panes list every method, which `--max-methods` bounds, so those come on top.
const BYTES_PER_METHOD: usize = 1024;
/// Of each kind. Each takes a pass over the snapshot.
const MAX_DRILL_DOWNS: usize = 256;

/// A view alone, such as a comparison. The `title` is its tab's.
pub(super) fn render(view: &View, title: &str) -> anyhow::Result<String> {
    Page::of(&Pane { view, place: &Place::default(), source: title, live: None })?.finish()
}

/// A report, with a pane for each of its busiest clients and types.
pub(super) fn saved(snapshot: &Snapshot, options: &ViewOptions) -> anyhow::Result<String> {
    let (overview, source) = (Place::default(), options.input.as_deref().unwrap_or_default());
    let mut view = overview.view(snapshot, options)?;
    let (mut clients, types) = place::opened_from(&view, snapshot);
    // A report of one client is that client's pane.
    clients.retain(|_| options.client.is_none());
    let types_of_clients = place::types_of(&clients, snapshot);
    let inspections = snapshot.clients.iter().filter_map(|client| client.tally.inspection.as_ref());
    let methods: usize = inspections.map(|inspection| inspection.methods.len()).sum();

    let mut drill_downs = Vec::new();
    for (places, methods, noun, whose, flags) in [
        (clients, methods, "lesser client", "", "--client"),
        (types, 0, "lesser type", "", "--type"),
        (types_of_clients, 0, "lesser type", " of single clients", "--client with --type"),
    ] {
        let mut bytes = 0;
        for (index, place) in places.iter().enumerate() {
            // A slow compilation can be of a client that has since been folded.
            let Ok(opened) = place.view(snapshot, options) else { continue };
            let html = Pane { view: &opened, place, source, live: None }.render()?;
            bytes += html.len();
            if bytes > MAX_DRILL_DOWN_BYTES + methods * BYTES_PER_METHOD || index == MAX_DRILL_DOWNS
            {
                let rest = counted((places.len() - index) as u64, noun);
                view.notes.push(format!(
                    "to keep this file small, {rest}{whose} cannot be opened here; {flags} shows any of them"
                ));
                break;
            }
            drill_downs.push((place.address(), html));
        }
    }
    let page = Page::of(&Pane { view: &view, place: &overview, source, live: None })?;
    Page { drill_downs, ..page }.finish()
}

#[derive(Template)]
#[template(path = "page.html", config = "templates/askama.toml")]
struct Page {
    title: String,
    /// The pane that shows first.
    main: String,
    /// The panes that links open, each after its address.
    drill_downs: Vec<(String, String)>,
    is_live: bool,
}

impl Page {
    fn of(pane: &Pane) -> askama::Result<Self> {
        let (title, is_live) = (pane.title(), pane.live.is_some());
        Ok(Self { title, main: pane.render()?, drill_downs: Vec::new(), is_live })
    }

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

#[derive(Template)]
#[template(path = "pane.html", config = "templates/askama.toml")]
struct Pane<'a> {
    view: &'a View,
    place: &'a Place,
    /// What the figures are of, for the tab's title. It may be empty.
    source: &'a str,
    live: Option<LiveStatus<'a>>,
}

impl Pane<'_> {
    /// A tab shows only the start, so what sets it apart from its neighbours comes first.
    fn title(&self) -> String {
        let client = self.place.client.map(|number| format!("Client {number}"));
        let parts = [
            self.place.type_name.as_deref(),
            client.as_deref(),
            Some(self.source),
            Some("jitstat"),
        ];
        Vec::from_iter(parts.into_iter().flatten().filter(|part| !part.is_empty())).join(" · ")
    }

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

    /// The attribute of a link to what `row` opens.
    fn link(&self, row: &GridRow) -> String {
        let opened = row.subject.as_ref().map(|subject| self.place.open(subject));
        opened.filter(|it| it != self.place).map(|it| self.link_to(&it)).unwrap_or_default()
    }

    /// In a saved report, the script makes those links work that have a pane.
    fn link_to(&self, place: &Place) -> String {
        let address = place.address().replace('&', "&amp;");
        match self.live {
            Some(_) => format!(r#" href="?{address}""#),
            None => format!(r#" data-address="{address}""#),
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
