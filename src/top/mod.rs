//! `jitstat top`: the rates and tables of a running daemon or an interface.

mod screen;
mod state;
mod table;

use std::io::Write;
use std::sync::mpsc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Context;
use jitstat_core::fmt;
use jitstat_core::fmt::{counted, printable};
use jitstat_core::report::rates::{RateHistory, Throughput, read_at};
use jitstat_core::report::view::{Cell, Finding, Grid, RowKind, Section, Tone, View, left, right};
use jitstat_core::snapshot::{Scope, Snapshot};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event;
use ratatui::crossterm::event::{Event, KeyCode, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use self::screen::Screen;
use self::state::{TopState, press};

pub(crate) struct Watched {
    /// As the user called it.
    pub name: String,
    pub interval: Duration,
    pub read: Box<dyn FnMut(Scope) -> anyhow::Result<Snapshot> + Send>,
}

impl Watched {
    /// The reading after one that was `due`. Those that a slow reply or a stop missed are skipped.
    pub(super) fn next_due(&self, due: Instant) -> Instant {
        (due + self.interval).max(Instant::now() + self.interval / 2)
    }
}

pub(super) struct Readings {
    pub history: RateHistory,
    /// Why the last attempt gave no reading.
    failure: Option<String>,
}

impl Readings {
    pub fn new(first: Snapshot) -> Self {
        let mut history = RateHistory::default();
        history.add(Some(first));
        Self { history, failure: None }
    }

    pub fn add(&mut self, reading: anyhow::Result<Snapshot>) {
        self.failure = reading.as_ref().err().map(|error| format!("{error:#}"));
        self.history.add(reading.ok());
    }

    pub fn connected(&self) -> String {
        let Snapshot { connected_clients, open_connections, .. } = **self.history.latest();
        let clients = counted(connected_clients, "client");
        format!("{clients} connected, {}", counted(open_connections, "connection"))
    }

    pub fn alerts(&self, view: &View) -> Vec<Finding> {
        let gone = self.failure.iter().map(|cause| {
            Finding::new(Tone::Bad, format!("No reading, so these figures are old: {cause}"))
        });
        gone.chain(view.alerts.iter().cloned()).collect()
    }
}

enum TopEvent {
    Reading(anyhow::Result<Snapshot>),
    /// Taken between two readings, for a row that has just been opened.
    FullerReading(Snapshot),
    Terminal(io::Result<Event>),
    Signal(i32),
}

/// Shows `count` readings after the first, unless the user quits before.
pub(crate) fn show(mut watched: Watched, count: u64, color: bool) -> anyhow::Result<()> {
    let state = TopState::new(Readings::new((watched.read)(Scope::ClientTotals)?));
    let screen = Screen { name: watched.name.clone(), color, scroll: Default::default(), page: 1 };
    let ((sender, events), (scopes, wanted)) = (mpsc::sync_channel(16), mpsc::channel());
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGTSTP])?;
    let [readings, keys] = [sender.clone(), sender.clone()];
    thread::Builder::new().spawn(move || read(watched, &wanted, &readings))?;
    thread::Builder::new()
        .spawn(move || signals.forever().all(|it| sender.send(TopEvent::Signal(it)).is_ok()))?;

    // This also restores the terminal at a panic.
    let shown = ratatui::try_init().and_then(|mut terminal| {
        thread::Builder::new()
            .spawn(move || while keys.send(TopEvent::Terminal(event::read())).is_ok() {})?;
        let shown = interact(&mut terminal, state, screen, (&events, &scopes), count);
        shown.and(terminal.show_cursor())
    });
    shown.and(ratatui::try_restore()).context("cannot use the terminal")
}

fn interact(
    terminal: &mut DefaultTerminal,
    mut state: TopState,
    mut screen: Screen,
    (events, scopes): (&Receiver<TopEvent>, &mpsc::Sender<Scope>),
    mut count: u64,
) -> io::Result<()> {
    loop {
        terminal.draw(|frame| screen.draw(frame, &state))?;
        let scope = state.scope();
        match events.recv().map_err(io::Error::other)? {
            TopEvent::Reading(_) if count == 0 => return Ok(()),
            TopEvent::Reading(reading) => {
                count -= 1;
                state.add_reading(reading);
            }
            TopEvent::FullerReading(reading) => state.show_fuller(reading),
            TopEvent::Signal(signal) => obey(terminal, signal)?,
            TopEvent::Terminal(event) => match event?.as_key_press_event() {
                // In raw mode these are keys, not signals.
                Some(key) if key.modifiers.contains(KeyModifiers::CONTROL) => match key.code {
                    KeyCode::Char('c') => return Ok(()),
                    KeyCode::Char('z') => obey(terminal, SIGTSTP)?,
                    KeyCode::Char('l') => terminal.resize(terminal.size()?.into())?,
                    _ => {}
                },
                Some(key) if !press(&mut state, key.code, screen.page) => return Ok(()),
                _ => {}
            },
        }
        state.rebuild();
        if state.scope() != scope {
            let _ = scopes.send(state.scope());
        }
    }
}

/// Gives the terminal back, and then does what the signal would have done. Only a stop returns.
fn obey(terminal: &mut DefaultTerminal, signal: i32) -> io::Result<()> {
    let restored = terminal.show_cursor().and(ratatui::try_restore());
    emulate_default_handler(signal).and(restored)?;
    ratatui::crossterm::terminal::enable_raw_mode()?;
    ratatui::crossterm::execute!(io::stdout(), ratatui::crossterm::terminal::EnterAlternateScreen)?;
    terminal.resize(terminal.size()?.into())
}

/// On a thread of its own, so that keys work while a daemon does not answer.
fn read(mut watched: Watched, wanted: &Receiver<Scope>, events: &SyncSender<TopEvent>) {
    let (mut scope, mut due) = (Scope::ClientTotals, Instant::now() + watched.interval);
    loop {
        let event = match wanted.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(changed) => {
                scope = changed;
                let fuller = (scope != Scope::ClientTotals).then(|| (watched.read)(scope));
                let Some(Ok(fuller)) = fuller else { continue };
                TopEvent::FullerReading(fuller)
            }
            Err(RecvTimeoutError::Timeout) => {
                let reading = (watched.read)(scope);
                due = watched.next_due(due);
                TopEvent::Reading(reading)
            }
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if events.send(event).is_err() {
            return;
        }
    }
}

const WIDTH: usize = 100;
const TABLES: [&str; 3] = ["from-client", "from-server", "clients"];
const ROWS: usize = 5;

/// Prints `count` blocks, unless their reader goes before.
pub(crate) fn print_blocks(mut watched: Watched, count: u64) -> anyhow::Result<()> {
    let mut state = TopState::new(Readings::new((watched.read)(Scope::ClientTotals)?));
    let mut due = Instant::now();
    for _ in 0..count {
        due = watched.next_due(due);
        thread::sleep(due.saturating_duration_since(Instant::now()));
        state.add_reading((watched.read)(Scope::ClientTotals));
        state.rebuild();
        match io::stdout().write_all(block(&watched.name, &state).as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.context("cannot write to stdout")?,
        }
    }
    Ok(())
}

fn block(name: &str, state: &TopState) -> String {
    let readings = &state.readings;
    let time = fmt::or_unknown(read_at(readings.history.latest()), fmt::moment);
    let mut lines = vec![format!("{time}  {name}  {}", readings.connected())];
    lines.extend(state.alerts.iter().map(|alert| alert.text.clone()));
    if readings.history.latest().total.messages() == 0 {
        lines.extend(readings.history.latest().notes.iter().cloned());
    }
    let mut rates = Grid::new([left(""), right("per second"), right("total")]);
    for counter in Throughput::ALL {
        rates.push(
            [Cell::words(counter.label())].into_iter().chain(readings.history.cells(counter)),
        );
    }
    lines.extend(table::lines(&rates, WIDTH, ""));
    for Section { title, grid, .. } in state.tables.iter().filter(|it| TABLES.contains(&it.id)) {
        let items = grid.rows.iter().filter(|row| row.kind == RowKind::Item);
        lines.push(format!(
            "{title}, the busiest {} of {}:",
            ROWS.min(items.clone().count()),
            items.clone().count()
        ));
        let busiest = Grid { rows: items.take(ROWS).cloned().collect(), ..grid.clone() };
        lines.extend(table::lines(&busiest, WIDTH, "").iter().map(|line| format!("  {line}")));
    }
    lines.iter().map(|line| format!("{}\n", printable(line.trim_end()))).collect::<String>() + "\n"
}
