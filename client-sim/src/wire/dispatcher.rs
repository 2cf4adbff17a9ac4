//! Spreads one copy of the load over its connections, opening each where the load first uses it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::mpsc::{self, SyncSender};
use std::thread::Scope;

use jitstat_core::observation::{Observation, Sender};

use super::end::{CatchUpSignals, ConnectionEnd};
use super::script::{self, ConnectionKey, ScriptHistory, ScriptStep};
use super::simulation::{Simulation, SimulationError};

/// Steps are handed over a compilation at a time, which wakes threads less, up to this many.
const MAX_BATCH_STEPS: usize = 512;
/// How many batches a connection may fall behind before the dispatcher waits for it.
const BATCHES_AHEAD: usize = 4;

/// Dropping it closes the connection, once it has played what it was given.
struct SimulatedConnection {
    history: ScriptHistory,
    batch: Vec<ScriptStep>,
    jvm: SyncSender<Vec<ScriptStep>>,
}

pub fn run<'scope>(
    simulation: &'scope Simulation<'_>,
    scope: &'scope Scope<'scope, '_>,
    messages: impl Iterator<Item = Observation>,
) -> Result<(), SimulationError> {
    let (script, mut open) =
        (&simulation.script, HashMap::<ConnectionKey, SimulatedConnection>::new());
    for (row, message) in (0..).zip(messages).take_while(|_| !simulation.has_failed()) {
        let key = script::key(&message);
        let step = match open.entry(key) {
            Entry::Occupied(entry) => {
                let connection = entry.into_mut();
                let step = script.step(&message, &mut connection.history)?;
                connection.batch.push(step);
                if script.paced || step.role.is_final() || connection.batch.len() == MAX_BATCH_STEPS
                {
                    connection.flush();
                }
                step
            }
            Entry::Vacant(entry) => {
                let mut history = ScriptHistory::default();
                let step = script.step(&message, &mut history)?;
                if simulation.is_too_late(step.due) {
                    break;
                }
                simulation.wait_until(step.due);
                entry.insert(SimulatedConnection {
                    history,
                    batch: Vec::new(),
                    jvm: connect(simulation, scope, step)?,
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
    simulation: &'scope Simulation<'_>,
    scope: &'scope Scope<'scope, '_>,
    first: ScriptStep,
) -> Result<SyncSender<Vec<ScriptStep>>, SimulationError> {
    let opening = simulation.sockets.next_connection();
    let (number, (batches, jvm_batches)) = (*opening, mpsc::sync_channel(BATCHES_AHEAD));
    if simulation.has_failed() {
        return Ok(batches);
    }
    let socket = simulation.sockets.connect()?;
    let ([jvm_signals, mock_signals], (arrived, arrival)) =
        (CatchUpSignals::pair(), mpsc::channel());
    let (passed_on, mock_batches) = mpsc::sync_channel(BATCHES_AHEAD);
    simulation.spawn(scope, move || {
        ConnectionEnd::new(simulation, Sender::Client, number, socket, jvm_signals)?.play_jvm(
            first,
            &jvm_batches,
            passed_on,
        );
        Ok(())
    });
    simulation.spawn(scope, move || {
        let socket = simulation.sockets.accept(first.sender, || simulation.has_failed())?;
        ConnectionEnd::new(simulation, Sender::Server, number, socket, mock_signals)?.play_mock(
            first,
            &arrived,
            &mock_batches,
        );
        Ok(())
    });
    // Without it the mock has failed, and says so itself.
    let _ = arrival.recv();
    Ok(batches)
}

impl SimulatedConnection {
    fn flush(&mut self) {
        // A JVM that takes no more has failed, or reached the end of `--duration`.
        let _ = self.jvm.send(std::mem::take(&mut self.batch));
    }
}

impl Drop for SimulatedConnection {
    fn drop(&mut self) {
        self.flush();
    }
}
