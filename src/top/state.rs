//! What the user has chosen to see, and the tables that follow from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jitstat_core::report::ViewOptions;
use jitstat_core::report::view::{Finding, GridRow, RowKind, Section, Subject, View};
use jitstat_core::snapshot::{Scope, Snapshot};
use ratatui::crossterm::event::KeyCode;

use super::Readings;

/// These tables come first, under these labels. Any other is labelled by its id.
const TABS: [(&str, &str); 13] = [
    ("sizes-from-client", "sizes from clients"),
    ("sizes-from-server", "sizes from server"),
    ("round-trips", "round trips"),
    (SENDERS, "senders"),
    ("type", "summary"),
    ("from-client", "from clients"),
    ("from-server", "from server"),
    ("clients", "clients"),
    ("waits", "waits"),
    ("methods", "methods"),
    ("repeats", "repeats"),
    ("compilations", "outcomes"),
    ("slowest", "slowest"),
];
/// Of its senders, and of each histogram.
const ROWS_OF_A_TYPE: usize = 32;
const SENDERS: &str = "type-senders";
pub const NOTES: &str = "notes";

pub struct TopState {
    pub readings: Readings,
    /// The latest reading, or a fuller one that was taken for a row that has just been opened.
    shown: Arc<Snapshot>,
    pub place: Place,
    /// Where each opened row was opened from.
    parents: Vec<Place>,
    /// The user's order of a table: a heading, and whether it descends.
    pub orders: BTreeMap<&'static str, (&'static str, bool)>,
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
    /// The id of the table. Until one is chosen, the first.
    pub tab: Option<&'static str>,
    pub filter: String,
    pub row: usize,
    /// Once the user has moved to a row, the cursor follows it as the order changes.
    pub followed: Option<Subject>,
}

impl TopState {
    pub fn new(readings: Readings) -> Self {
        let mut state = Self {
            shown: readings.history.latest().clone(),
            readings,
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

    /// Clients' rows by type are most of a snapshot, and only an opened client and a type's senders show any.
    pub fn scope(&self) -> Scope {
        match self.place {
            Place { client: Some(number), .. } => Scope::Client(number),
            _ if self.table().id == SENDERS => Scope::All,
            _ => Scope::ClientTotals,
        }
    }

    pub fn add_reading(&mut self, reading: anyhow::Result<Snapshot>) {
        if !self.paused {
            self.readings.add(reading);
            self.shown = self.readings.history.latest().clone();
        }
    }

    pub fn show_fuller(&mut self, reading: Snapshot) {
        self.shown = reading.into();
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
        let as_given = grid.sorted_by.is_some_and(|column| {
            let items = grid.rows.iter().filter(|row| row.kind < RowKind::Folded);
            let mut numbers = items.filter_map(|row| row.cells[column].number());
            let first = numbers.next();
            grid.columns[column].numeric && first >= numbers.next_back()
        });
        self.orders.get(id).map_or(as_given, |&(_, descending)| descending)
    }

    /// The text under the table, or in its place.
    pub fn sentences(&self) -> Vec<Finding> {
        let Section { findings, remarks, .. } = self.table();
        findings.iter().cloned().chain(remarks.iter().map(Finding::plain)).collect()
    }

    pub fn move_to(&mut self, row: usize) {
        self.place.row = row;
        let rows = &self.table().grid.rows;
        self.place.followed = rows.get(row).and_then(|row| row.subject.clone());
    }

    pub fn open_row(&mut self) {
        let row = self.table().grid.rows.get(self.place.row);
        let Place { client, type_name, .. } = self.place.clone();
        let (client, type_name) = match row.and_then(|row| row.subject.clone()) {
            Some(Subject::Client(number)) if client != Some(number) => (Some(number), None),
            Some(Subject::Type(name)) if type_name.is_none() => (client, Some(name)),
            _ => return,
        };
        // The way back is short, however far the user goes.
        self.parents.truncate(2);
        self.move_to(self.place.row);
        let opened = Place { client, type_name, ..Place::default() };
        self.parents.push(std::mem::replace(&mut self.place, opened));
    }

    pub fn close_row(&mut self) {
        if let Some(parent) = self.parents.pop() {
            self.place = parent;
        }
    }

    /// Call this after any change.
    pub fn rebuild(&mut self) {
        let Place { client, type_name, .. } = self.place.clone();
        let whole = ViewOptions { top: 0, ..ViewOptions::default() };
        let opened = ViewOptions {
            client: client.map(|number| format!("#{number}")),
            type_name: type_name.clone(),
            top: if type_name.is_some() { ROWS_OF_A_TYPE } else { 0 },
            ..whole.clone()
        };
        let mut overview = View::of(&self.shown, None, &whole).unwrap_or_default();
        let is_idle = self.shown.total.messages() == 0;
        // That nothing has come is no fault yet.
        overview.alerts.retain(|_| !is_idle || !self.shown.losses.is_empty());
        self.alerts = self.readings.alerts(&overview);
        let mut view = match self.parents.is_empty() {
            true => overview,
            // After a restart, what was opened may be gone.
            false => View::of(&self.shown, None, &opened)
                .unwrap_or_else(|error| View { notes: vec![error.to_string()], ..View::default() }),
        };
        self.readings.history.rates().inspect(|rates| rates.add_to(&mut view, client));

        view.sections.retain(|section| !section.detail && !section.grid.rows.is_empty());
        // Its rows are read only once it is chosen.
        if type_name.is_some() && view.section(SENDERS).is_none() {
            view.sections.push(Section::new(SENDERS, "Who sends it"));
        }
        let place = |id| TABS.iter().position(|tab| tab.0 == id).unwrap_or(TABS.len());
        view.sections.sort_by_key(|section| place(section.id));
        let mut notes = Section::new(NOTES, "Warnings, losses and notes");
        if is_idle {
            notes.title = "No message has been seen yet".to_owned();
        }
        (notes.findings, notes.remarks) = (self.alerts.clone(), view.notes);
        self.tables = view.sections;
        self.tables.push(notes);
        self.arrange();
    }

    fn arrange(&mut self) {
        let (tab, sentences) = (self.tab(), self.sentences().len());
        let Section { id, grid, .. } = &mut self.tables[tab];
        if let Some(&(heading, descending)) = self.orders.get(id)
            && let Some(column) = grid.columns.iter().position(|column| column.heading == heading)
        {
            grid.sort_by_column(column, descending);
        }
        let filter = self.place.filter.to_lowercase();
        // A total under some of its rows would pass for their sum.
        grid.rows
            .retain(|row| filter.is_empty() || row.kind != RowKind::Total && holds(row, &filter));
        let followed = self.place.followed.as_ref();
        let row =
            grid.rows.iter().position(|row| followed.is_some() && row.subject.as_ref() == followed);
        let rows = if *id == NOTES { sentences } else { grid.rows.len() };
        self.place.row = row.unwrap_or(self.place.row).min(rows.saturating_sub(1));
    }
}

pub fn tab_label(id: &str) -> String {
    TABS.iter().find(|tab| tab.0 == id).map_or_else(|| id.replace('-', " "), |tab| tab.1.to_owned())
}

/// In any cell that names the row.
fn holds(row: &GridRow, filter: &str) -> bool {
    use jitstat_core::report::view::Cell::{Id, Name, Words};
    let mut names = row.cells.iter().filter(|cell| matches!(cell, Name(_) | Words(_) | Id(_)));
    names.any(|cell| cell.text().to_lowercase().contains(filter))
}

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

/// `page` is the number of rows in view. Returns whether to carry on.
pub fn press(state: &mut TopState, key: KeyCode, page: usize) -> bool {
    let (row, tab, tabs) = (state.place.row, state.tab(), state.tables.len());
    match key {
        KeyCode::Char(character) if state.typing_filter => state.place.filter.push(character),
        KeyCode::Backspace if state.typing_filter => drop(state.place.filter.pop()),
        KeyCode::Enter if state.typing_filter => state.typing_filter = false,
        KeyCode::Esc if state.typing_filter || !state.place.filter.is_empty() => {
            (state.place.filter, state.typing_filter) = (String::new(), false);
        }
        KeyCode::Char('/') => state.typing_filter = true,
        KeyCode::Char('q' | 'Q') => return false,
        KeyCode::Char('p' | ' ') => state.paused = !state.paused,

        KeyCode::Enter => state.open_row(),
        KeyCode::Esc | KeyCode::Backspace => state.close_row(),
        KeyCode::Right | KeyCode::Tab | KeyCode::Char('l') => choose_tab(state, (tab + 1) % tabs),
        KeyCode::Left | KeyCode::BackTab | KeyCode::Char('h') => {
            choose_tab(state, (tab + tabs - 1) % tabs);
        }
        KeyCode::Char(digit @ '1'..='9') => choose_tab(state, digit as usize - '1' as usize),

        KeyCode::Down | KeyCode::Char('j') => state.move_to(row + 1),
        KeyCode::Up | KeyCode::Char('k') => state.move_to(row.saturating_sub(1)),
        KeyCode::PageDown => state.move_to(row + page),
        KeyCode::PageUp => state.move_to(row.saturating_sub(page)),
        KeyCode::Home | KeyCode::Char('g') => go_to_top(state),
        KeyCode::End | KeyCode::Char('G') => state.move_to(usize::MAX),

        KeyCode::Char('s' | '>') => sort(state, 1),
        KeyCode::Char('S' | '<') => sort(state, -1),
        KeyCode::Char('r') => sort(state, 0),
        _ => {}
    }
    true
}

fn choose_tab(state: &mut TopState, tab: usize) {
    if let Some(table) = state.tables.get(tab) {
        state.place.tab = Some(table.id);
        go_to_top(state);
    }
}

fn go_to_top(state: &mut TopState) {
    (state.place.row, state.place.followed) = (0, None);
}

/// By the column that is `step` further on. No step turns the order round.
fn sort(state: &mut TopState, step: isize) {
    let (id, grid) = (state.table().id, &state.table().grid);
    let columns = Vec::from_iter(grid.known_columns());
    let now = columns.iter().position(|&(index, _)| Some(index) == grid.sorted_by).unwrap_or(0);
    let next = (now as isize + step).checked_rem_euclid(columns.len() as isize);
    let Some(&(_, column)) = next.and_then(|next| columns.get(next as usize)) else { return };
    let descending = if step == 0 { !state.descends() } else { column.numeric };
    state.orders.insert(id, (column.heading, descending));
    go_to_top(state);
}
