//! Pure functions from snapshots to text.

mod csv;
pub mod diff;
pub mod html;
pub mod layout;
pub mod metrics;
mod openj9;
mod phases;
pub mod rates;
mod text;
pub mod view;

use self::view::{SectionId, View, alerts, clients, health, methods, one_type, repeats};
use crate::fmt::printable_json;
use crate::observation::Sender;
use crate::snapshot::Snapshot;

#[derive(Clone, Debug, Default)]
pub struct RenderOptions {
    /// Printed in this order, with a blank line between.
    pub formats: Vec<Format>,
    /// Whose table [`Format::Openj9`] prints.
    pub side: Option<Side>,
    pub detail: Detail,
    /// Whether the summary has every table, though it then fills several screens.
    pub full: bool,
    /// Whether the summary has a terminal's colour codes.
    pub color: bool,
    pub view: ViewOptions,
}

#[derive(Clone, Debug)]
pub struct ViewOptions {
    /// What the user called the input.
    pub input: Option<String>,
    /// Only this client: its UID, its address or its number.
    pub client: Option<String>,
    /// Rows in each table before the rest is folded; 0 for all.
    pub top: usize,
    pub sort: Sort,
    pub by: Grouping,
    /// This type in full, or with methods or repeats only this type.
    pub type_name: Option<String>,
    /// The queries that were asked before.
    pub repeats: bool,
}

impl Default for ViewOptions {
    fn default() -> Self {
        Self {
            input: None,
            client: None,
            top: 10,
            sort: Sort::default(),
            by: Grouping::default(),
            type_name: None,
            repeats: false,
        }
    }
}

impl ViewOptions {
    /// How many tables are asked for in place of the usual ones.
    pub fn drill_downs(&self) -> usize {
        let shows_type = self.type_name.is_some() && self.focus().is_none();
        let asked = [self.by != Grouping::Type, shows_type, self.repeats];
        asked.into_iter().filter(|&asked| asked).count()
    }

    /// The type that the methods or the repeats are limited to. The recorder must have been told.
    pub fn focus(&self) -> Option<&str> {
        self.type_name.as_deref().filter(|_| self.by == Grouping::Method || self.repeats)
    }

    /// The rows of a table, before the rest is folded.
    fn rows(&self) -> usize {
        if self.top == 0 { usize::MAX } else { self.top }
    }
}

/// What a row stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    #[default]
    Type,
    Client,
    Method,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// OpenJ9's own table
    Openj9,
    /// For people: health, totals, outcomes, time and the leading types
    Summary,
    /// Time by phase across connections
    Phases,
    /// One row for each sender and type
    Csv,
    /// A lossless snapshot
    Json,
    /// One self-contained page
    Html,
}

/// The process that would print a table. It holds what that process received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// What clients sent
    Server,
    /// What the server sent
    Client,
}

impl Side {
    pub fn sender(self) -> Sender {
        match self {
            Self::Server => Sender::Client,
            Self::Client => Sender::Server,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sort {
    #[default]
    Count,
    Bytes,
    Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd)]
pub enum Detail {
    /// Server, Queries and Other
    Phases,
    /// Also each family of query types
    #[default]
    Families,
    /// Also each worker's value
    Workers,
}

#[derive(Debug, Default)]
pub struct Rendered {
    /// For stderr, before the text: what it has no place for, and must not be missed.
    pub warnings: Vec<String>,
    /// For stdout.
    pub text: String,
    /// For stderr, after the text.
    pub notes: Vec<String>,
}

impl RenderOptions {
    /// `previous` is the snapshot of the dump before this one.
    pub fn render(
        &self,
        snapshot: &Snapshot,
        previous: Option<&Snapshot>,
    ) -> anyhow::Result<Rendered> {
        let narrowed = &*clients::narrow(snapshot, self.view.client.as_deref())?;
        let mut rendered = Rendered::default();
        for (index, format) in self.formats.iter().enumerate() {
            if index > 0 {
                rendered.text.push('\n');
            }
            rendered.text += &match format {
                Format::Openj9 => openj9::render(narrowed, self.side, &mut rendered.notes)?,
                Format::Summary => {
                    self.summary(View::of(snapshot, previous, &self.view)?, narrowed)
                }
                Format::Phases => phases::render(narrowed.total.timing.as_ref(), self.detail),
                Format::Csv => {
                    let type_name = one_type::find(&snapshot.total, &self.view)?;
                    csv::render(narrowed, &self.view, type_name)?
                }
                Format::Json => {
                    printable_json(&serde_json::to_string(narrowed)?).into_owned() + "\n"
                }
                Format::Html => html::saved(snapshot, &self.view)?,
            };
        }
        self.add_remarks(narrowed, &mut rendered);
        Ok(rendered)
    }

    fn summary(&self, mut view: View, snapshot: &Snapshot) -> String {
        let is_short = !self.full && self.view.drill_downs() == 0;
        if is_short {
            view.shorten(snapshot, &self.view);
        }
        if let Some(section) = view.sections.iter_mut().find(|it| it.id == SectionId::Clients) {
            clients::name_processes(section, snapshot);
        }
        let is_narrow = is_short && snapshot.total.inspection.is_none();
        text::render(&view, if is_narrow { text::NARROW } else { text::WIDE }, self.color)
    }

    /// What only the summary and the page have a place for goes to stderr with the other formats.
    fn add_remarks(&self, snapshot: &Snapshot, Rendered { warnings, notes, .. }: &mut Rendered) {
        let shows_view = |format: &Format| matches!(format, Format::Summary | Format::Html);
        if !self.formats.first().is_some_and(shows_view) {
            warnings.extend(alerts::part(snapshot).map(|part| format!("incomplete: {part}")));
            warnings.extend(alerts::doubts(snapshot));
        }
        if self.formats.iter().any(shows_view) {
            return;
        }
        warnings.extend(alerts::empty(snapshot).map(|empty| format!("empty: {empty}")));
        warnings.extend(alerts::encrypted(&snapshot.total));
        warnings.extend(health::findings(snapshot).iter().map(ToString::to_string));
        warnings.extend(alerts::crashed_jvms(snapshot));
        warnings.extend(alerts::losses(snapshot));
        if snapshot.has_names_from_a_file() {
            notes.extend(alerts::names_from(snapshot));
        }
        notes.extend(alerts::plain_notes(snapshot).cloned().chain(alerts::missing_roles(snapshot)));
        if self.view.drill_downs() > 0 && !self.formats.contains(&Format::Csv) {
            notes.push("--by, --type and --repeats shape only summary, csv and html".to_owned());
        } else if self.view.type_name.is_some() && self.view.focus().is_none() {
            notes.extend(alerts::unknowns(&snapshot.total));
        } else if self.view.by == Grouping::Client {
            warnings.extend(clients::left_out_of_export(snapshot));
        } else if self.view.by == Grouping::Method || self.view.repeats {
            warnings.extend(methods::not_inspected(&snapshot.total).map(str::to_owned));
            let focus = one_type::find(&snapshot.total, &self.view).ok().flatten();
            warnings.extend(match self.view.repeats {
                true => repeats::caveats(snapshot, focus),
                false => methods::caveats(&snapshot.total, focus),
            });
        }
    }
}
