//! Deals one copy of the load out to its connections, opening each where the load first uses it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::mpsc::{self, SyncSender};
use std::thread::Scope;

use jitstatd::internal::observation::{Observation, Sender};

use super::end::{End, Lines};
use super::script::{self, History, Key, Step};
use super::stage::{Failure, Stage};

/// Steps are handed over a compilation at a time, which wakes threads less, up to this many.
const LONGEST_HAND: usize = 512;
/// How many hands a connection may fall behind before the dispatcher waits for it.
const HANDS_AHEAD: usize = 4;

/// Dropping it closes the connection, once it has played what it was dealt.
struct Connection {
    history: History,
    hand: Vec<Step>,
    jvm: SyncSender<Vec<Step>>,
}

pub fn run<'scope>(
    stage: &'scope Stage<'_>,
    scope: &'scope Scope<'scope, '_>,
    messages: impl Iterator<Item = Observation>,
) -> Result<(), Failure> {
    let (script, mut open) = (&stage.script, HashMap::<Key, Connection>::new());
    for (row, message) in (0..).zip(messages).take_while(|_| !stage.has_failed()) {
        let key = script::key(&message);
        let step = match open.entry(key) {
            Entry::Occupied(entry) => {
                let connection = entry.into_mut();
                let step = script.step(&message, &mut connection.history)?;
                connection.hand.push(step);
                if script.paced || step.role.is_final() || connection.hand.len() == LONGEST_HAND {
                    connection.deal();
                }
                step
            }
            Entry::Vacant(entry) => {
                let mut history = History::default();
                let step = script.step(&message, &mut history)?;
                if stage.is_too_late(step.due) {
                    break;
                }
                stage.wait_until(step.due);
                entry.insert(Connection {
                    history,
                    hand: Vec::new(),
                    jvm: connect(stage, scope, step)?,
                });
                step
            }
        };
        if script.closes(row, &step) {
            open.remove(&key);
        }
    }
    Ok(())
}

/// Starts both ends, and returns once the first message has arrived.
fn connect<'scope>(
    stage: &'scope Stage<'_>,
    scope: &'scope Scope<'scope, '_>,
    first: Step,
) -> Result<SyncSender<Vec<Step>>, Failure> {
    let gate = stage.sockets.next_connection();
    let (number, (hands, jvm_hands)) = (*gate, mpsc::sync_channel(HANDS_AHEAD));
    if stage.has_failed() {
        return Ok(hands);
    }
    let socket = stage.sockets.connect()?;
    let ([jvm_lines, mock_lines], (arrived, arrival)) = (Lines::pair(), mpsc::channel());
    let (passed_on, mock_hands) = mpsc::sync_channel(HANDS_AHEAD);
    stage.spawn(scope, move || {
        End::new(stage, Sender::Client, number, socket, jvm_lines)?
            .play_jvm(first, &jvm_hands, passed_on);
        Ok(())
    });
    stage.spawn(scope, move || {
        let socket = stage.sockets.accept(first.sender, || stage.has_failed())?;
        End::new(stage, Sender::Server, number, socket, mock_lines)?.play_mock(
            first,
            &arrived,
            &mock_hands,
        );
        Ok(())
    });
    // Without it the mock has failed, and says so itself.
    let _ = arrival.recv();
    Ok(hands)
}

impl Connection {
    fn deal(&mut self) {
        // A JVM that takes no more has failed, or reached the end of `--duration`.
        let _ = self.jvm.send(std::mem::take(&mut self.hand));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.deal();
    }
}
