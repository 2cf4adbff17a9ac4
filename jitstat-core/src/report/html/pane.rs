//! The part of a page that shows one view: the overview, a client or a type.

use askama::Template;
use askama::filters::urlencode_strict;

use super::axis::Chart;
use super::bars::{self, Bar};
use super::table::{self, TableColumn};
use crate::report::options::{Grouping, ViewOptions};
use crate::report::view::{GridRow, Section, Subject, View};
use crate::snapshot::Snapshot;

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
        Some(bars::stack(&phases.grid))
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
