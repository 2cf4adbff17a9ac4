//! What all the threads of a run share.

use std::sync::OnceLock;
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use anyhow::anyhow;

use super::frames::Filler;
use super::script::Script;
use super::sockets::{POLL_INTERVAL, Sockets};
use crate::meter::Meter;
use crate::options::SimulatorOptions;
use crate::workload::Workload;

pub enum SimulationError {
    /// What was sent is not what arrived.
    Difference(String),
    Setup(anyhow::Error),
}

impl From<anyhow::Error> for SimulationError {
    fn from(error: anyhow::Error) -> Self {
        Self::Setup(error)
    }
}

pub struct Simulation<'a> {
    pub script: Script<'a>,
    pub sockets: Sockets,
    pub filler: Filler,
    pub meter: Meter,
    start: Instant,
    duration: Option<Duration>,
    /// Only the first, since the others follow from it.
    failure: OnceLock<SimulationError>,
}

impl<'a> Simulation<'a> {
    pub fn new(options: &SimulatorOptions, workload: &'a Workload) -> anyhow::Result<Self> {
        let script = Script::new(options, workload)?;
        Ok(Self {
            sockets: Sockets::new(options)?,
            script,
            filler: Filler::new(options.seed),
            meter: Meter::start(
                workload.len().map(|each| each.saturating_mul(options.clients.into())),
            ),
            start: Instant::now(),
            duration: options.duration,
            failure: OnceLock::new(),
        })
    }

    pub fn spawn<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        work: impl FnOnce() -> Result<(), SimulationError> + Send + 'scope,
    ) {
        let spawned = thread::Builder::new().spawn_scoped(scope, || self.check(work()));
        self.check(spawned.map(drop).map_err(|error| {
            anyhow!("cannot start a thread: {error}; use fewer --clients").into()
        }));
    }

    pub fn check(&self, outcome: Result<(), SimulationError>) {
        if let Err(failure) = outcome {
            self.failure.get_or_init(|| failure);
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Whether something that is due at this time of the run would start after `--duration`.
    pub fn is_too_late(&self, due: Duration) -> bool {
        self.duration.is_some_and(|duration| due.max(self.start.elapsed()) >= duration)
    }

    /// Sleeps until this time of the run, or until the run fails.
    pub fn wait_until(&self, due: Duration) {
        while !due.is_zero()
            && !self.has_failed()
            && let Some(left) = due.checked_sub(self.start.elapsed())
        {
            thread::sleep(left.min(POLL_INTERVAL));
        }
    }

    pub fn pause(&self, pause: Duration) {
        if !pause.is_zero() {
            self.wait_until(self.start.elapsed() + pause);
        }
    }

    /// The closing line.
    pub fn finish(self) -> Result<String, SimulationError> {
        let closing_line = self.meter.finish("round-trip");
        self.failure.into_inner().map_or(Ok(closing_line), Err)
    }
}
