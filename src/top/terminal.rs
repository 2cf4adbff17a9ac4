//! Takes over the terminal, and gives it back however the program ends.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Instant;
use std::{io, thread};

use anyhow::Context;
use jitstat_core::snapshot::{Scope, Snapshot};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::keys;
use super::readings::{Readings, Watched};
use super::screen::Screen;
use super::state::TopState;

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
                Some(key) if !keys::press(&mut state, key.code, screen.page) => return Ok(()),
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
