//! `jitstat top`: the rates and tables of a running daemon or an interface.
//!
//! This takes the readings. It shows them on a terminal, which it gives back however the program
//! ends, or prints them as blocks of plain text.

mod screen;
mod state;
mod watched;

use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::Instant;

use anyhow::Context;
use jitstat_core::fmt::{self, printable};
use jitstat_core::report::layout;
use jitstat_core::report::rates::{Throughput, read_at};
use jitstat_core::report::view::{Cell, Grid, RowKind, Section, SectionId, left, right};
use jitstat_core::snapshot::{Scope, Snapshot};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use rustix::termios::{Winsize, tcgetwinsize, tcsetwinsize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use self::screen::Screen;
use self::state::TopState;
pub(crate) use self::watched::Watched;

const BLOCK_WIDTH: usize = 100;
const BLOCK_TABLES: [SectionId; 3] =
    [SectionId::FromClient, SectionId::FromServer, SectionId::Clients];
const BLOCK_ROWS: usize = 5;

enum TopEvent {
    Reading(anyhow::Result<Snapshot>),
    /// Taken between two readings, for a row that has just been opened.
    FullerReading(Snapshot),
    Terminal(io::Result<Event>),
    Signal(i32),
}

/// Shows `count` readings after the first, unless the user quits before.
pub(crate) fn show(mut watched: Watched, count: u64, color: bool) -> anyhow::Result<()> {
    let state = TopState::new(watched.first_reading()?, watched.interval);
    let screen = Screen::new(&watched.name, color);
    let (sender, events) = mpsc::sync_channel(16);
    let (scopes, wanted) = mpsc::channel();
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGTSTP])?;
    let readings = sender.clone();
    let keys = sender.clone();
    thread::Builder::new().spawn(move || read(watched, &wanted, &readings))?;
    thread::Builder::new()
        .spawn(move || signals.forever().all(|it| sender.send(TopEvent::Signal(it)).is_ok()))?;

    give_terminal_a_size();
    // This also restores the terminal at a panic.
    let shown = ratatui::try_init().and_then(|terminal| {
        // Dropping one that has closed prints an error to it, which panics.
        let mut terminal = ManuallyDrop::new(terminal);
        thread::Builder::new()
            .spawn(move || while keys.send(TopEvent::Terminal(event::read())).is_ok() {})?;
        let shown = interact(&mut terminal, state, screen, &events, &scopes, count);
        shown.and(terminal.show_cursor())
    });
    shown.and(ratatui::try_restore()).context("cannot use the terminal")
}

/// A serial line, and `docker exec` at first, state 0 by 0.
fn give_terminal_a_size() {
    if let Ok(size) = tcgetwinsize(io::stdout())
        && (size.ws_col == 0 || size.ws_row == 0)
    {
        let _ = tcsetwinsize(io::stdout(), Winsize { ws_col: 80, ws_row: 24, ..size });
    }
}

fn interact(
    terminal: &mut DefaultTerminal,
    mut state: TopState,
    mut screen: Screen,
    events: &Receiver<TopEvent>,
    scopes: &Sender<Scope>,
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
                Some(key) if !state.press(key.code, screen.page) => return Ok(()),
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
                if scope == Scope::ClientTotals {
                    continue;
                }
                let Ok(fuller) = watched.read(scope) else { continue };
                TopEvent::FullerReading(fuller)
            }
            Err(RecvTimeoutError::Timeout) => {
                let reading = watched.read(scope);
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

/// Prints `count` blocks, unless their reader goes before.
pub(crate) fn print_blocks(mut watched: Watched, count: u64) -> anyhow::Result<()> {
    let mut state = TopState::new(watched.first_reading()?, watched.interval);
    let mut due = Instant::now();
    for _ in 0..count {
        due = watched.next_due(due);
        thread::sleep(due.saturating_duration_since(Instant::now()));
        state.add_reading(watched.read(Scope::ClientTotals));
        state.rebuild();
        match io::stdout().write_all(block(&watched.name, &state).as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.context("cannot write to stdout")?,
        }
    }
    Ok(())
}

fn block(name: &str, state: &TopState) -> String {
    let latest = state.history.latest();
    let time = fmt::or_unknown(read_at(latest), fmt::moment);
    let mut lines = vec![format!("{time}  {name}  {}", state.connected())];
    lines.extend(state.alerts.iter().map(|alert| alert.text.clone()));
    if latest.total.messages() == 0 {
        lines.extend(latest.notes.iter().cloned());
    }
    let mut rates = Grid::new([left(""), right("per second"), right("total")]);
    for counter in Throughput::ALL {
        rates.push([Cell::words(counter.label())].into_iter().chain(state.history.cells(counter)));
    }
    lines.extend(layout::fitted(&rates, BLOCK_WIDTH, ""));
    lines.extend(state.encrypted_round_trip());
    for Section { title, grid, .. } in
        state.tables.iter().filter(|it| BLOCK_TABLES.contains(&it.id))
    {
        let mut busiest = grid.clone();
        busiest.rows.retain(|row| row.kind == RowKind::Item);
        let all = busiest.rows.len();
        busiest.rows.truncate(BLOCK_ROWS);
        lines.push(format!("{title}, the busiest {} of {all}:", busiest.rows.len()));
        lines.extend(layout::fitted(&busiest, BLOCK_WIDTH, "").iter().map(|it| format!("  {it}")));
    }
    lines.iter().map(|line| format!("{}\n", printable(line.trim_end()))).collect::<String>() + "\n"
}
