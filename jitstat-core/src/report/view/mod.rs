//! A report's tables and findings, built once from a snapshot. Renderers only lay them out.

mod alerts;
mod clients;
mod grid;
mod messages;
mod methods;
mod one_type;
mod repeats;
mod time;

pub use self::alerts::losses;
pub(super) use self::alerts::{
    doubts, empty, is_other_compiler, missing_roles, part, plain_notes, refused_clients, sent_by,
    unknowns,
};
use self::alerts::{notes, origin};
pub(super) use self::clients::{export as export_clients, left_out_of_export, narrow};
pub(super) use self::grid::signed_percent;
pub use self::grid::{
    Cell, Grid, GridColumn, GridRow, RowKind, Sample, Subject, Tone, Unit, left, right,
};
pub(super) use self::methods::{NOT_INSPECTED, caveats as method_caveats, csv as export_methods};
pub(super) use self::one_type::{export as export_type, find_type};
pub(super) use self::repeats::{caveats as repeat_caveats, csv as export_repeats};
use self::time::compilations;
use crate::fmt::{bytes, counted, duration, rate};
use crate::report::{Grouping, ViewOptions};
use crate::snapshot::{Snapshot, Table, Tally};

#[derive(Clone, Debug, Default)]
pub struct View {
    /// `3,346 messages, 49 compilations in 1.11 s`
    pub headline: Finding,
    /// What the user called the input.
    pub input: Option<String>,
    /// How and when the figures were observed.
    pub origin: Vec<String>,
    /// Whether each direction is whole, a part or empty. The last two also have an alert.
    pub coverage: Option<String>,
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
#[derive(Clone, Debug, Default)]
pub struct Section {
    /// Unique in a view, and the same from one reading to the next.
    pub id: &'static str,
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

impl View {
    pub fn section(&self, id: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.id == id)
    }
}

impl Finding {
    pub fn new(tone: Tone, text: impl Into<String>) -> Self {
        Self { tone, text: text.into() }
    }

    pub fn plain(text: impl Into<String>) -> Self {
        Self::new(Tone::Plain, text)
    }
}

impl KeyFigure {
    pub fn new(label: impl Into<String>, value: Cell, detail: impl Into<String>) -> Self {
        Self { label: label.into(), value, detail: detail.into(), tone: Tone::Plain }
    }
}

impl Section {
    pub fn new(id: &'static str, title: impl Into<String>) -> Self {
        Self { id, title: title.into(), ..Self::default() }
    }

    pub fn lead(self, lead: impl Into<String>) -> Self {
        Self { lead: lead.into(), ..self }
    }

    pub fn finding(mut self, finding: Finding) -> Self {
        self.findings.push(finding);
        self
    }

    pub fn grid(self, grid: Grid) -> Self {
        Self { grid, ..self }
    }

    pub fn remark(mut self, remark: impl Into<String>) -> Self {
        self.remarks.push(remark.into());
        self
    }

    pub fn detail(self) -> Self {
        Self { detail: true, ..self }
    }

    /// `None` if its table has no rows.
    pub fn unless_empty(self) -> Option<Self> {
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

/// The interval since the previous dump is a glance, not a second report.
const ROWS_SINCE_PREVIOUS: usize = 3;

impl View {
    /// `previous` is the dump before this one. Fails if the options name what the snapshot lacks.
    pub fn of(
        snapshot: &Snapshot,
        previous: Option<&Snapshot>,
        options: &ViewOptions,
    ) -> anyhow::Result<Self> {
        let client = options.client.as_deref();
        let name =
            options.type_name.as_ref().map(|name| one_type::find_type(&snapshot.total, name));
        let name = name.transpose()?;
        let snapshot = &*narrow(snapshot, client)?;
        let previous = previous.and_then(|previous| narrow(previous, client).ok());
        let (sort, top) = (options.sort, options.rows());

        let is_overview = options.drill_downs() == 0;
        let inspects = is_overview && snapshot.total.inspection.is_some();
        let mut sections = Vec::new();
        if is_overview || options.repeats {
            sections.extend(repeats::advice(snapshot));
        }
        if is_overview {
            sections.extend(messages::leaders(&snapshot.total));
            sections.extend(messages::sent(snapshot, sort, top));
            sections.extend(compilations(snapshot));
            sections.extend(time::sections(snapshot, top));
            sections.extend(clients::briefly(snapshot, top));
            sections.extend(previous.and_then(|previous| interval(snapshot, &previous, options)));
        }
        if options.by == Grouping::Client {
            sections.push(clients::in_full(snapshot, sort, top, sum_label(snapshot)));
        }
        if inspects || options.by == Grouping::Method {
            sections.push(methods::section(snapshot, sort, top));
        }
        if inspects || options.repeats {
            sections.push(repeats::section(snapshot, sort, top));
        }
        sections.extend(name.into_iter().flat_map(|name| one_type::sections(snapshot, name, top)));
        Ok(Self {
            headline: Finding::plain(headline(snapshot)),
            input: options.input.clone(),
            origin: origin(snapshot).into_iter().collect(),
            coverage: Some(alerts::coverage(snapshot)),
            alerts: alerts::all(snapshot),
            key_figures: key_figures(snapshot),
            sections,
            notes: notes(snapshot),
        })
    }
}

fn interval(snapshot: &Snapshot, previous: &Snapshot, options: &ViewOptions) -> Option<Section> {
    let interval = snapshot.since(previous).ok()?;
    let top = options.rows().min(ROWS_SINCE_PREVIOUS);
    let section = Section::new("interval", "Since the previous dump");
    let section = section.lead(amounts(&interval) + &length(&interval));
    Some(section.grid(messages::briefly(&interval.total, options.sort, top)))
}

fn headline(snapshot: &Snapshot) -> String {
    let folded = snapshot.folded.as_ref().map_or(0, |folded| folded.clients);
    let clients = match folded.saturating_add(snapshot.clients.len() as u64) {
        0 => String::new(),
        clients => format!(", {}", counted(clients, "client")),
    };
    amounts(snapshot) + &clients + &length(snapshot)
}

fn length(snapshot: &Snapshot) -> String {
    snapshot.span.map(|span| format!(" in {}", duration(span.duration().0))).unwrap_or_default()
}

fn amounts(snapshot: &Snapshot) -> String {
    let tally = &snapshot.total;
    let bound = if is_part(snapshot) { "a part, at least " } else { "" };
    let parts = [
        Some(format!("{bound}{}", counted(tally.messages(), "message"))),
        volume(tally).map(bytes),
        compilation_count(tally).map(|count| counted(count, "compilation")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub fn key_figures(snapshot: &Snapshot) -> Vec<KeyFigure> {
    let tally = &snapshot.total;
    let bound = if is_part(snapshot) { ", at least" } else { "" };
    let count = compilation_count(tally);
    let requests = tally.compilations.as_ref().map(|compilations| compilations.requests());
    let ended = tally.compilations.as_ref().map(|all| all.ended_where(|_, _| true));
    let mean = ended.and_then(|ended| ended.duration_us.mean());
    let mean = mean.map(|mean| format!("{} each, on average", duration(mean.round() as u64)));
    // Each direction has its own divisor, since a merge may cover more of one than of the other.
    let each = |amount: fn(&Table) -> Option<u64>, show: fn(f64) -> String| {
        let rates = tally.tables().map(|(sender, table)| {
            Some(amount(table)? as f64 / tally.compilation_count(sender)? as f64)
        });
        let sum = rates.sum::<Option<f64>>().filter(|_| count.is_some());
        sum.map(|sum| format!("{} per compilation", show(sum))).unwrap_or_default()
    };
    let directions = directions(tally);
    vec![
        KeyFigure::new(
            format!("Compilations{bound}"),
            Cell::known(count.or(requests), Cell::Count),
            mean.unwrap_or_default(),
        ),
        KeyFigure::new(
            format!("Messages {directions}{bound}"),
            Cell::Count(tally.messages()),
            each(|table| Some(table.messages()), rate),
        ),
        KeyFigure::new(
            format!("Bytes {directions}{bound}"),
            Cell::known(volume(tally), Cell::Bytes),
            each(|table| table.bytes, |mean| bytes(mean.round() as u64)),
        ),
        KeyFigure::new("Waiting for queries", query_share(tally), "of compilation time"),
    ]
}

pub fn is_part(snapshot: &Snapshot) -> bool {
    !snapshot.why_partial().is_empty()
}

/// The label of a row that adds the others. A part is never called the total.
pub fn sum_label(snapshot: &Snapshot) -> &'static str {
    if is_part(snapshot) { "this part" } else { "all" }
}

/// Which directions a sum over `tally` adds.
pub fn directions(tally: &Tally) -> &'static str {
    match (&tally.from_client, &tally.from_server) {
        (Some(_), Some(_)) => "in both directions",
        (Some(_), None) => "from clients",
        (None, Some(_)) => "from the server",
        (None, None) => "from an unknown side",
    }
}

pub fn compilation_count(tally: &Tally) -> Option<u64> {
    tally.tables().find_map(|(sender, _)| tally.compilation_count(sender))
}

/// The bytes of all directions.
pub fn volume(tally: &Tally) -> Option<u64> {
    tally.tables().try_fold(0, |sum: u64, (_, table)| Some(sum.saturating_add(table.bytes?)))
}

/// Of compilation time, which is Server and Queries together.
pub fn query_share(tally: &Tally) -> Cell {
    let phases = tally.timing.as_ref().map(|timing| &timing.phases);
    let both = phases.and_then(|phases| phases.queries_us.zip(phases.server_us));
    Cell::known(both, |(queries, server)| {
        Cell::share(queries.sum, queries.sum.saturating_add(server.sum))
    })
}
