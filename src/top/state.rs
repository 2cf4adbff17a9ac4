//! What the user has chosen to see, the keys that change it, and the tables that follow from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jitstat_core::fmt::{counted, duration};
use jitstat_core::report::ViewOptions;
use jitstat_core::report::rates::RateHistory;
use jitstat_core::report::view::{
    Finding, GridColumn, GridRow, Order, Section, SectionId, Subject, Tone, View,
};
use jitstat_core::snapshot::{Scope, Snapshot};
use ratatui::crossterm::event::KeyCode;

/// These tables come first, under these labels. Any other is labelled by its id.
const TABS: [(SectionId, &str); 13] = [
    (SectionId::SizesFromClient, "sizes from clients"),
    (SectionId::SizesFromServer, "sizes from server"),
    (SectionId::RoundTrips, "round trips"),
    (SectionId::TypeSenders, "senders"),
    (SectionId::Type, "summary"),
    (SectionId::FromClient, "from clients"),
    (SectionId::FromServer, "from server"),
    (SectionId::Clients, "clients"),
    (SectionId::Waits, "waits"),
    (SectionId::Methods, "methods"),
    (SectionId::Repeats, "repeats"),
    (SectionId::Compilations, "outcomes"),
    (SectionId::Slowest, "slowest"),
];
/// Of its senders, and of each histogram.
const ROWS_OF_A_TYPE: usize = 32;

/// In order of need, since a narrow screen shows only the first.
pub const KEY_HELP: [(&str, &str); 8] = [
    ("q", "quit"),
    ("←→", "table"),
    ("Enter", "open"),
    ("Esc", "back"),
    ("/", "filter"),
    ("s", "sort"),
    ("r", "reverse"),
    ("p", "pause"),
];

pub struct TopState {
    pub history: RateHistory,
    /// Why the last attempt gave no reading.
    failure: Option<String>,
    /// The latest reading, or a fuller one that was taken for a row that has just been opened.
    shown: Arc<Snapshot>,
    pub place: Place,
    /// Where each opened row was opened from.
    parents: Vec<Place>,
    /// The user's order of a table: a column, and whether it descends.
    orders: BTreeMap<SectionId, (GridColumn, bool)>,
    pub paused: bool,
    pub typing_filter: bool,
    /// Never empty.
    pub tables: Vec<Section>,
    pub alerts: Vec<Finding>,
}

#[derive(Clone, Default)]
pub struct Place {
    pub client: Option<u64>,
    pub type_name: Option<String>,
    /// Until one is chosen, the first.
    tab: Option<SectionId>,
    pub filter: String,
    pub row: usize,
    /// Once the user has moved to a row, the cursor follows it as the order changes.
    followed: Option<Subject>,
}

impl TopState {
    pub fn new(first: Snapshot, interval: Duration) -> Self {
        let mut history = RateHistory::new(interval.into());
        history.add(Some(first));
        let mut state = Self {
            shown: history.latest().clone(),
            history,
            failure: None,
            place: Place::default(),
            parents: Vec::new(),
            orders: BTreeMap::new(),
            paused: false,
            typing_filter: false,
            tables: Vec::new(),
            alerts: Vec::new(),
        };
        state.rebuild();
        state
    }

    /// Methods and clients' rows by type are most of a snapshot, so they are read in full only
    /// while they are shown.
    pub fn scope(&self) -> Scope {
        match self.place {
            Place { client: Some(number), .. } => Scope::Client(number),
            _ if matches!(self.table().id, SectionId::TypeSenders | SectionId::Methods) => {
                Scope::All
            }
            _ => Scope::ClientTotals,
        }
    }

    pub fn add_reading(&mut self, reading: anyhow::Result<Snapshot>) {
        if !self.paused {
            self.failure = reading.as_ref().err().map(|error| format!("{error:#}"));
            self.history.add(reading.ok());
            self.shown = self.history.latest().clone();
        }
    }

    pub fn show_fuller(&mut self, reading: Snapshot) {
        self.shown = reading.into();
    }

    pub fn connected(&self) -> String {
        let Snapshot { connected_clients, open_connections, .. } = **self.history.latest();
        let clients = counted(connected_clients, "client");
        format!("{clients} connected, {}", counted(open_connections, "connection"))
    }

    /// Under TLS it is the only time that is known. It is of the client that is open, or of all.
    pub fn encrypted_round_trip(&self) -> Option<String> {
        let client = self.shown.clients.iter().find(|it| Some(it.number) == self.place.client);
        let times = &client.map_or(&self.shown.total, |it| &it.tally).encrypted_round_trip_us;
        let (trips, median) = (counted(times.count, "round trip"), duration(times.percentile(50)?));
        let whose = client.map(|it| format!(" to client {}", it.number)).unwrap_or_default();
        Some(format!("Under TLS, the median of {trips}{whose} is {median}"))
    }

    pub fn tab(&self) -> usize {
        self.tables.iter().position(|table| Some(table.id) == self.place.tab).unwrap_or(0)
    }

    pub fn table(&self) -> &Section {
        &self.tables[self.tab()]
    }

    /// Whether the table's order is from high to low.
    pub fn descends(&self) -> bool {
        let Section { id, grid, .. } = self.table();
        match self.orders.get(id) {
            Some(&(_, descending)) => descending,
            None => grid.order() == Some(Order::Descending),
        }
    }

    /// The text under the table, or in its place.
    pub fn sentences(&self) -> Vec<Finding> {
        let Section { findings, remarks, .. } = self.table();
        findings.iter().cloned().chain(remarks.iter().map(Finding::plain)).collect()
    }

    /// `page` is the number of rows in view. Returns whether to carry on.
    pub fn press(&mut self, key: KeyCode, page: usize) -> bool {
        let (row, tab, tabs) = (self.place.row, self.tab(), self.tables.len());
        match key {
            KeyCode::Char(character) if self.typing_filter => self.place.filter.push(character),
            KeyCode::Backspace if self.typing_filter => drop(self.place.filter.pop()),
            KeyCode::Enter if self.typing_filter => self.typing_filter = false,
            KeyCode::Esc if self.typing_filter || !self.place.filter.is_empty() => {
                self.place.filter.clear();
                self.typing_filter = false;
            }
            KeyCode::Char('/') => self.typing_filter = true,
            KeyCode::Char('q' | 'Q') => return false,
            KeyCode::Char('p' | ' ') => self.paused = !self.paused,

            KeyCode::Enter => self.open_row(),
            KeyCode::Esc | KeyCode::Backspace => self.close_row(),
            KeyCode::Right | KeyCode::Tab | KeyCode::Char('l') => self.choose_tab((tab + 1) % tabs),
            KeyCode::Left | KeyCode::BackTab | KeyCode::Char('h') => {
                self.choose_tab((tab + tabs - 1) % tabs);
            }
            KeyCode::Char(digit @ '1'..='9') => self.choose_tab(digit as usize - '1' as usize),

            KeyCode::Down | KeyCode::Char('j') => self.move_to(row + 1),
            KeyCode::Up | KeyCode::Char('k') => self.move_to(row.saturating_sub(1)),
            KeyCode::PageDown => self.move_to(row + page),
            KeyCode::PageUp => self.move_to(row.saturating_sub(page)),
            KeyCode::Home | KeyCode::Char('g') => self.go_to_top(),
            KeyCode::End | KeyCode::Char('G') => self.move_to(usize::MAX),

            KeyCode::Char('s' | '>') => self.sort(1),
            KeyCode::Char('S' | '<') => self.sort(-1),
            KeyCode::Char('r') => self.sort(0),
            _ => {}
        }
        true
    }

    fn choose_tab(&mut self, tab: usize) {
        if let Some(table) = self.tables.get(tab) {
            self.place.tab = Some(table.id);
            self.go_to_top();
        }
    }

    fn go_to_top(&mut self) {
        self.place.row = 0;
        self.place.followed = None;
    }

    /// By the column that is `step` further on. No step turns the order round.
    fn sort(&mut self, step: isize) {
        let (id, grid) = (self.table().id, &self.table().grid);
        let columns = Vec::from_iter(grid.known_columns());
        let now = columns.iter().position(|&(index, _)| Some(index) == grid.sorted_by).unwrap_or(0);
        let next = (now as isize + step).checked_rem_euclid(columns.len() as isize);
        let Some(&(_, column)) = next.and_then(|next| columns.get(next as usize)) else { return };
        let descending = if step == 0 { !self.descends() } else { column.numeric };
        self.orders.insert(id, (column, descending));
        self.go_to_top();
    }

    fn move_to(&mut self, row: usize) {
        self.place.row = row;
        let rows = &self.table().grid.rows;
        self.place.followed = rows.get(row).and_then(|row| row.subject.clone());
    }

    fn open_row(&mut self) {
        let row = self.table().grid.rows.get(self.place.row);
        let Place { client, type_name, .. } = self.place.clone();
        let (client, type_name) = match row.and_then(|row| row.subject.clone()) {
            Some(Subject::Client(number)) if client != Some(number) => (Some(number), None),
            Some(Subject::Type(name)) if type_name.is_none() => (client, Some(name)),
            _ => return,
        };
        // Clients and types open each other without end, so the way back keeps only its start.
        self.parents.truncate(2);
        self.move_to(self.place.row);
        let opened = Place { client, type_name, ..Place::default() };
        self.parents.push(std::mem::replace(&mut self.place, opened));
    }

    fn close_row(&mut self) {
        if let Some(parent) = self.parents.pop() {
            self.place = parent;
        }
    }

    /// Call this after any change.
    pub fn rebuild(&mut self) {
        let all_rows = ViewOptions { top: 0, ..ViewOptions::default() };
        let overview = View::of(&self.shown, None, &all_rows).unwrap_or_default();
        let is_idle = self.shown.total.messages() == 0;
        self.alerts = Vec::from_iter(self.failure.as_ref().map(|cause| {
            Finding::new(Tone::Bad, format!("No reading, so these figures are old: {cause}"))
        }));
        self.alerts.extend_from_slice(&overview.health);
        // A daemon that has seen nothing yet is waiting, which is no fault.
        if !is_idle || !self.shown.losses.is_empty() {
            self.alerts.extend_from_slice(&overview.alerts);
        }

        let mut view = if self.parents.is_empty() { overview } else { self.opened_view() };
        let no_methods = View::without_methods(&self.shown.total);
        view.notes.extend(no_methods.as_ref().map(Section::heading));
        self.tables = view.sections;
        self.tables.retain(|table| !table.detail && !table.grid.rows.is_empty());
        if let Some(rates) = self.history.rates() {
            for table in &mut self.tables {
                if let Some(busiest) = rates.add_to(table, self.place.client) {
                    table.grid.sort_by_column(busiest, true);
                }
            }
        }
        // A type's senders are read only once their tab is chosen, so it must be there before.
        let has_senders = self.tables.iter().any(|table| table.id == SectionId::TypeSenders);
        if self.place.type_name.is_some() && !has_senders {
            self.tables.push(Section::new(SectionId::TypeSenders, "Who sends it"));
        }
        let position = |id| TABS.iter().position(|&(tab, _)| tab == id).unwrap_or(TABS.len());
        self.tables.sort_by_key(|table| position(table.id));

        let title =
            if is_idle { "No message has been seen yet" } else { "Warnings, losses and notes" };
        let notes = Section::new(SectionId::Notes, title);
        self.tables.push(Section { findings: self.alerts.clone(), remarks: view.notes, ..notes });
        self.arrange();
    }

    fn opened_view(&self) -> View {
        let options = ViewOptions {
            client: self.place.client.map(|number| format!("#{number}")),
            type_name: self.place.type_name.clone(),
            top: if self.place.type_name.is_some() { ROWS_OF_A_TYPE } else { 0 },
            ..ViewOptions::default()
        };
        // After a restart, what was opened may be gone.
        View::of(&self.shown, None, &options)
            .unwrap_or_else(|error| View { notes: vec![error.to_string()], ..View::default() })
    }

    /// Applies the user's order and filter to the table in view, and places the cursor.
    fn arrange(&mut self) {
        let (tab, sentences) = (self.tab(), self.sentences().len());
        let Section { id, grid, .. } = &mut self.tables[tab];
        if let Some(&(column, descending)) = self.orders.get(id)
            && let Some(index) = grid.position(column)
        {
            grid.sort_by_column(index, descending);
        }
        grid.filter(&self.place.filter);
        let is_followed =
            |row: &GridRow| row.subject.is_some() && row.subject == self.place.followed;
        let row = grid.rows.iter().position(is_followed);
        let rows = if *id == SectionId::Notes { sentences } else { grid.rows.len() };
        self.place.row = row.unwrap_or(self.place.row).min(rows.saturating_sub(1));
    }
}

pub fn tab_label(id: SectionId) -> String {
    match TABS.iter().find(|&&(tab, _)| tab == id) {
        Some(&(_, label)) => label.to_owned(),
        None => id.to_string().replace('-', " "),
    }
}
