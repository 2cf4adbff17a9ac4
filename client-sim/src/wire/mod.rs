//! Plays a JVM and a mock JITServer in the native protocol.
//!
//! Each copy of the load has a dispatcher, which spreads its messages over connections. Each
//! connection has a thread at either end, and both know what the other must send.

mod end;
mod script;
mod sockets;

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::OnceLock;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use end::{CatchUpSignals, ConnectionEnd, Filler};
use jitstat_core::observation::{Observation, Sender};
use jitstatd::cli;
use script::{ConnectionKey, Script, ScriptHistory, ScriptStep};
use sockets::{POLL_INTERVAL, Sockets};

use crate::SimulatorOptions;
use crate::meter::Meter;
use crate::workload::Workload;

pub fn run(options: &SimulatorOptions, workload: &Workload) -> anyhow::Result<ExitCode> {
    let simulation = Simulation::new(options, workload)?;
    thread::scope(|scope| {
        let simulation = &simulation;
        for copy in 0..options.clients {
            simulation.spawn(scope, move || dispatch(simulation, scope, workload.copy(copy)));
        }
    });
    let closing_line = simulation.meter.finish("round-trip");
    match simulation.failure.into_inner() {
        None => {
            for name in simulation.script.unused_delays() {
                cli::tell(&format!(
                    "client-sim: --delay had no effect, since the load has no {name}"
                ));
            }
            cli::tell(&format!("client-sim: {closing_line}; every byte arrived unchanged"));
            Ok(ExitCode::SUCCESS)
        }
        Some(SimulationError::Difference(difference)) => {
            cli::tell(&format!("client-sim: {difference}"));
            Ok(ExitCode::from(cli::EXIT_FAILED))
        }
        Some(SimulationError::Setup(error)) => Err(error),
    }
}

enum SimulationError {
    /// What was sent is not what arrived.
    Difference(String),
    Setup(anyhow::Error),
}

impl From<anyhow::Error> for SimulationError {
    fn from(error: anyhow::Error) -> Self {
        Self::Setup(error)
    }
}

/// What all the threads of a run share.
struct Simulation<'a> {
    script: Script<'a>,
    sockets: Sockets,
    filler: Filler,
    meter: Meter,
    start: Instant,
    duration: Option<Duration>,
    /// Only the first, since the others follow from it.
    failure: OnceLock<SimulationError>,
}

impl<'a> Simulation<'a> {
    fn new(options: &SimulatorOptions, workload: &'a Workload) -> anyhow::Result<Self> {
        let script = Script::new(options, workload)?;
        Ok(Self {
            sockets: Sockets::new(options)?,
            script,
            filler: Filler::new(options.seed),
            meter: Meter::start(workload.len(), options.clients),
            start: Instant::now(),
            duration: options.duration,
            failure: OnceLock::new(),
        })
    }

    fn spawn<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        work: impl FnOnce() -> Result<(), SimulationError> + Send + 'scope,
    ) {
        let spawned = thread::Builder::new().spawn_scoped(scope, || self.check(work()));
        self.check(spawned.map(drop).map_err(|error| {
            anyhow!("cannot start a thread: {error}; use fewer --clients").into()
        }));
    }

    fn check(&self, outcome: Result<(), SimulationError>) {
        if let Err(failure) = outcome {
            self.failure.get_or_init(|| failure);
        }
    }

    fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Whether something that is due at this time of the run would start after `--duration`.
    fn is_too_late(&self, due: Duration) -> bool {
        self.duration.is_some_and(|duration| due.max(self.start.elapsed()) >= duration)
    }

    /// Sleeps until this time of the run, or until the run fails.
    fn wait_until(&self, due: Duration) {
        while !due.is_zero()
            && !self.has_failed()
            && let Some(left) = due.checked_sub(self.start.elapsed())
        {
            thread::sleep(left.min(POLL_INTERVAL));
        }
    }

    fn pause(&self, pause: Duration) {
        if !pause.is_zero() {
            self.wait_until(self.start.elapsed() + pause);
        }
    }
}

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

/// Spreads one copy of the load over its connections, opening each where the load first uses it.
fn dispatch<'scope>(
    simulation: &'scope Simulation<'_>,
    scope: &'scope Scope<'scope, '_>,
    messages: impl Iterator<Item = Observation>,
) -> Result<(), SimulationError> {
    let script = &simulation.script;
    let mut open = HashMap::<ConnectionKey, SimulatedConnection>::new();
    for (row, message) in (0..).zip(messages).take_while(|_| !simulation.has_failed()) {
        let key = script::key(&message);
        let step;
        if let Some(connection) = open.get_mut(&key) {
            step = script.step(&message, &mut connection.history)?;
            connection.batch.push(step);
            if script.paced || step.role.is_final() || connection.batch.len() == MAX_BATCH_STEPS {
                connection.flush();
            }
        } else {
            let mut history = ScriptHistory::default();
            step = script.step(&message, &mut history)?;
            if simulation.is_too_late(step.due) {
                break;
            }
            simulation.wait_until(step.due);
            let jvm = connect(simulation, scope, step)?;
            open.insert(key, SimulatedConnection { history, batch: Vec::new(), jvm });
        }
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
    let number = *opening;
    let (batches, jvm_batches) = mpsc::sync_channel(BATCHES_AHEAD);
    if simulation.has_failed() {
        return Ok(batches);
    }
    let socket = simulation.sockets.connect()?;
    let [jvm_signals, mock_signals] = CatchUpSignals::pair();
    let (arrived, arrival) = mpsc::channel();
    let (passed_on, mock_batches) = mpsc::sync_channel(BATCHES_AHEAD);
    simulation.spawn(scope, move || {
        let jvm = ConnectionEnd::new(simulation, Sender::Client, number, socket, jvm_signals)?;
        jvm.play_jvm(first, &jvm_batches, passed_on);
        Ok(())
    });
    simulation.spawn(scope, move || {
        let socket = simulation.sockets.accept(first.sender, || simulation.has_failed())?;
        let mock = ConnectionEnd::new(simulation, Sender::Server, number, socket, mock_signals)?;
        mock.play_mock(first, &arrived, &mock_batches);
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
