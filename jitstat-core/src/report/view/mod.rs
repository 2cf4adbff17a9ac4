//! A report's tables and findings, built once from a snapshot. Renderers only lay them out.
//!
//! Its strings hold users' text as it came, so a renderer must escape them.

pub(super) mod alerts;
pub(super) mod arguments;
pub(super) mod clients;
pub(super) mod grid;
pub mod health;
mod messages;
pub(super) mod methods;
pub(super) mod one_type;
pub(super) mod repeats;
mod time;

use std::collections::BTreeSet;

pub use self::alerts::{encrypted, losses};
pub use self::grid::{Cell, Grid, GridColumn, GridRow, Order, RowKind, Subject, Tone, left, right};
use super::{Grouping, ViewOptions};
use crate::fmt::{bytes, counted, duration, rate};
use crate::snapshot::{Measure, Snapshot, Table, Tally};

/// The interval since the previous dump is a glance, not a second report.
const ROWS_SINCE_PREVIOUS: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct View {
    /// `3,346 messages, 49 compilations in 1.11 s`
    pub headline: Finding,
    /// What the user called the input.
    pub input: Option<String>,
    /// How and when the figures were observed.
    pub origin: Vec<String>,
    /// Whether the servers are well. It heads a report, and a comparison has none.
    pub health: Vec<Finding>,
    /// What must be read before any figure.
    pub alerts: Vec<Finding>,
    pub key_figures: Vec<KeyFigure>,
    pub sections: Vec<Section>,
    pub notes: Vec<String>,
}

/// A sentence without its full stop.
#[derive(Clone, Debug, Default)]
pub struct Finding {
    pub tone: Tone,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct KeyFigure {
    pub label: String,
    pub value: Cell,
    pub detail: String,
    pub tone: Tone,
}

/// Its fields are in the order in which they are read.
#[derive(Clone, Debug)]
pub struct Section {
    pub id: SectionId,
    pub title: String,
    /// Follows the title after a colon.
    pub lead: String,
    pub findings: Vec<Finding>,
    /// May have no rows.
    pub grid: Grid,
    pub remarks: Vec<String>,
    /// Whether a terminal leaves it out, and a page may keep it closed.
    pub detail: bool,
}

/// Unique in a view, and the same from one reading to the next. Its name is its id on a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum SectionId {
    // The overview
    Cache,
    MostMessages,
    MostBytes,
    MostWaiting,
    FromClient,
    FromServer,
    FromUnknown,
    Types,
    Compilations,
    Time,
    Phases,
    Families,
    Latency,
    Waits,
    Batching,
    Slowest,
    Clients,
    Interval,
    Methods,
    Repeats,
    Arguments,
    // One type
    Type,
    SizesFromClient,
    SizesFromServer,
    SizesFromUnknown,
    RoundTrips,
    TypeSenders,
    // A comparison
    Totals,
    Unchanged,
    CheaperMethods,
    // `top`
    Notes,
}

impl Finding {
    pub fn new(tone: Tone, text: impl Into<String>) -> Self {
        Self { tone, text: text.into() }
    }

    pub fn plain(text: impl Into<String>) -> Self {
        Self::new(Tone::Plain, text)
    }

    pub(super) fn caution(text: String) -> Self {
        Self::new(Tone::Caution, text)
    }
}

impl Section {
    pub fn new(id: SectionId, title: impl Into<String>) -> Self {
        Self {
            id,
            title: title.into(),
            lead: String::new(),
            findings: Vec::new(),
            grid: Grid::default(),
            remarks: Vec::new(),
            detail: false,
        }
    }

    pub(super) fn lead(self, lead: impl Into<String>) -> Self {
        Self { lead: lead.into(), ..self }
    }

    pub(super) fn grid(self, grid: Grid) -> Self {
        Self { grid, ..self }
    }

    fn detail(self) -> Self {
        Self { detail: true, ..self }
    }

    /// `None` if its table has no rows.
    fn unless_empty(self) -> Option<Self> {
        (!self.grid.rows.is_empty()).then_some(self)
    }

    /// The title and the lead.
    pub fn heading(&self) -> String {
        if self.lead.is_empty() {
            self.title.clone()
        } else {
            format!("{}: {}", self.title, self.lead)
        }
    }
}

impl View {
    /// `previous` is the dump before this one. Fails if the options name what the snapshot lacks.
    pub fn of(
        snapshot: &Snapshot,
        previous: Option<&Snapshot>,
        options: &ViewOptions,
    ) -> anyhow::Result<Self> {
        let type_name = one_type::find(&snapshot.total, options)?;
        let client = options.client.as_deref();
        let snapshot = &*clients::narrow(snapshot, client)?;
        let previous = previous.and_then(|previous| clients::narrow(previous, client).ok());
        let (sort, top) = (options.sort, options.rows());

        let is_overview = options.drill_downs() == 0;
        let inspects = is_overview && snapshot.total.inspection.is_some();
        let mut sections = Vec::new();
        if is_overview || (options.repeats && type_name.is_none()) {
            sections.extend(repeats::advice(snapshot));
        }
        if is_overview {
            sections.extend(messages::rankings(&snapshot.total));
            sections.extend(messages::sent(snapshot, sort, top));
            sections.extend(time::compilations(snapshot));
            sections.extend(time::sections(snapshot, top));
            sections.extend(clients::briefly(snapshot, top));
            sections.extend(previous.and_then(|previous| interval(snapshot, &previous, options)));
        }
        if options.by == Grouping::Client {
            sections.push(clients::in_full(snapshot, sort, top));
        }
        if inspects || options.by == Grouping::Method {
            sections.push(methods::section(snapshot, type_name, sort, top));
        }
        if inspects || options.repeats {
            sections.push(match type_name {
                Some(name) => arguments::section(snapshot, name, sort, top),
                None => repeats::section(snapshot, sort, top),
            });
        }
        if let Some(name) = type_name.filter(|_| options.focus().is_none()) {
            sections.extend(one_type::sections(snapshot, name, top));
        }
        Ok(Self {
            headline: Finding::plain(headline(snapshot)),
            input: options.input.clone(),
            origin: alerts::origin(snapshot)
                .into_iter()
                .chain(alerts::names_from(snapshot))
                .chain(health::tcp(snapshot))
                .collect(),
            health: health::heading(snapshot),
            alerts: alerts::all(snapshot),
            key_figures: key_figures(snapshot),
            sections,
            notes: alerts::notes(snapshot),
        })
    }

    /// Cuts an overview of `snapshot` down to a screen, on which one table stands for those by type.
    pub(super) fn shorten(&mut self, snapshot: &Snapshot, options: &ViewOptions) {
        use SectionId::*;
        let mut all = std::mem::take(&mut self.sections);
        let mut take =
            |ids: &[SectionId]| Vec::from_iter(all.extract_if(.., |it| ids.contains(&it.id)));
        self.sections.extend(take(&[Cache]));
        self.sections.extend(messages::totals(snapshot));
        self.sections.extend(take(&[Compilations, Time]));
        self.sections.extend(messages::both_ends(snapshot, options.sort, options.rows()));
        self.sections.extend(take(&[Clients]).into_iter().map(clients::shorten));
        self.sections.extend(take(&[Interval]).into_iter().map(with_labels_only));
        self.sections.extend(take(&[Methods, Repeats]));
    }

    pub fn section(&self, id: SectionId) -> Option<&Section> {
        self.sections.iter().find(|section| section.id == id)
    }
}

fn interval(snapshot: &Snapshot, previous: &Snapshot, options: &ViewOptions) -> Option<Section> {
    let interval = snapshot.since(previous).ok()?;
    let top = options.rows().min(ROWS_SINCE_PREVIOUS);
    let section = Section::new(SectionId::Interval, "Since the previous dump");
    let section = section.lead(amounts(&interval) + &length(&interval));
    Some(section.grid(messages::briefly(&interval.total, options.sort, top)))
}

/// Names the first types of its table in a sentence.
fn with_labels_only(mut section: Section) -> Section {
    let mut seen = BTreeSet::new();
    let labels = section.grid.cells(0).map(Cell::text).filter(|label| seen.insert(label.clone()));
    let labels = Vec::from_iter(labels.take(ROWS_SINCE_PREVIOUS)).join(", ");
    section.remarks.extend((!labels.is_empty()).then(|| format!("Mostly {labels}")));
    section.grid(Grid::default())
}

fn headline(snapshot: &Snapshot) -> String {
    let clients = match clients_seen(snapshot) {
        0 => String::new(),
        clients => format!(", {}", counted(clients, "client")),
    };
    amounts(snapshot) + &clients + &length(snapshot)
}

fn length(snapshot: &Snapshot) -> String {
    snapshot.span.map(|span| format!(" in {}", duration(span.duration().0))).unwrap_or_default()
}

/// `3,346 messages, 1.20 MiB, 49 compilations`
fn amounts(snapshot: &Snapshot) -> String {
    let tally = &snapshot.total;
    let bound = if is_part(snapshot) { "at least " } else { "" };
    let mut amounts = vec![format!("{bound}{}", counted(tally.messages(), "message"))];
    amounts.extend(all_bytes(tally).map(bytes));
    amounts.extend(compilation_count(tally).map(|count| counted(count, "compilation")));
    amounts.join(", ")
}

fn key_figures(snapshot: &Snapshot) -> Vec<KeyFigure> {
    let tally = &snapshot.total;
    let bound = if is_part(snapshot) { ", at least" } else { "" };
    let directions = directions(tally);
    let ended = tally.compilations.as_ref().map(|all| all.ended_where(|_, _| true));
    let mean_us = ended.and_then(|ended| ended.duration_us.mean());
    let messages_each = per_compilation(tally, |table| Some(table.requested_messages()));
    let bytes_each = per_compilation(tally, Table::requested_bytes);
    let figure = |label, value, detail: Option<String>| KeyFigure {
        label,
        value,
        detail: detail.unwrap_or_default(),
        tone: Tone::Plain,
    };
    vec![
        figure(
            format!("Compilations{bound}"),
            Cell::known(compilations_or_requests(tally), Cell::Count),
            mean_us.map(|mean| format!("{} each, on average", duration(mean.round() as u64))),
        ),
        figure(
            format!("Messages {directions}{bound}"),
            Cell::Count(tally.messages()),
            messages_each.map(|each| format!("{} per compilation", rate(each))),
        ),
        figure(
            format!("Bytes {directions}{bound}"),
            Cell::known(all_bytes(tally), Cell::Bytes),
            bytes_each.map(|each| format!("{} per compilation", bytes(each.round() as u64))),
        ),
        figure(
            "Waiting for queries".into(),
            query_share(tally),
            Some("of compilation time".into()),
        ),
    ]
}

/// Each direction has its own divisor, since a merge may cover more of one than of the other.
fn per_compilation(tally: &Tally, amount: fn(&Table) -> Option<u64>) -> Option<f64> {
    compilation_count(tally)?;
    let each =
        |(sender, table)| Some(amount(table)? as f64 / tally.compilation_count(sender)? as f64);
    tally.tables().map(each).sum()
}

fn is_part(snapshot: &Snapshot) -> bool {
    !snapshot.why_partial().is_empty()
}

/// The label of a row that adds the others. A part is never called the total.
fn sum_label(snapshot: &Snapshot) -> &'static str {
    if is_part(snapshot) { "all seen" } else { "all" }
}

/// `, p50 41 µs, p99 1.12 ms, max 22.3 s`, as far as they are known.
fn percentiles(measure: &Measure, show: fn(u64) -> String) -> String {
    let figures =
        [("p50", measure.percentile(50)), ("p99", measure.percentile(99)), ("max", measure.max)];
    figures.iter().filter_map(|&(name, value)| Some(format!(", {name} {}", show(value?)))).collect()
}

/// Which directions a sum over `tally` adds.
fn directions(tally: &Tally) -> &'static str {
    match (&tally.from_client, &tally.from_server) {
        (Some(_), Some(_)) => "in both directions",
        (Some(_), None) => "from clients",
        (None, Some(_)) => "from the server",
        (None, None) => "from an unknown side",
    }
}

/// Those that have been folded too.
pub(super) fn clients_seen(snapshot: &Snapshot) -> u64 {
    let folded = snapshot.folded.as_ref().map_or(0, |folded| folded.clients);
    folded.saturating_add(snapshot.clients.len() as u64)
}

fn compilation_count(tally: &Tally) -> Option<u64> {
    tally.tables().find_map(|(sender, _)| tally.compilation_count(sender))
}

fn compilations_or_requests(tally: &Tally) -> Option<u64> {
    compilation_count(tally).or(tally.compilations.as_ref().map(|all| all.requests()))
}

pub(super) fn failures(tally: &Tally) -> Option<u64> {
    Some(tally.compilations.as_ref()?.ended_where(|outcome, _| outcome.is_failure()).count)
}

/// Of all directions.
pub(super) fn all_bytes(tally: &Tally) -> Option<u64> {
    tally.tables().try_fold(0, |sum: u64, (_, table)| Some(sum.saturating_add(table.bytes?)))
}

/// For the answers to all queries.
pub(super) fn wait_us(tally: &Tally) -> Option<u64> {
    Some(tally.timing.as_ref()?.phases.queries_us.map_or(0, |wait| wait.sum))
}

/// Of compilation time, which is Server and Queries together.
fn query_share(tally: &Tally) -> Cell {
    let phases = tally.timing.as_ref().map(|timing| &timing.phases);
    let both = phases.and_then(|phases| phases.queries_us.zip(phases.server_us));
    Cell::known(both, |(queries, server)| {
        Cell::share(queries.sum, queries.sum.saturating_add(server.sum))
    })
}
