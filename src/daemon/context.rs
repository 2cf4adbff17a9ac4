//! What the daemon gives each of its parts, and what it asks of them.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use signal_hook::iterator::Handle;
use tokio_util::sync::CancellationToken;

use crate::catalog::Naming;
use crate::clock;
use crate::stats::{Recorder, Snapshot, Span};

/// A part of the daemon that is running.
pub trait Service {
    /// Sees the snapshot of every dump, the final one too. It must not wait for I/O.
    fn dumped(&self, _snapshot: &Arc<Snapshot>) {}

    /// Finishes what is under way, after [`Context::stop`] has been cancelled, and returns by the
    /// deadline whatever happens. An error makes the exit status 2.
    fn drain(self: Box<Self>, deadline: Instant) -> anyhow::Result<()>;
}

#[derive(Clone)]
pub struct Context {
    pub recorder: Arc<Recorder>,
    pub naming: Arc<Naming>,
    pub statistics: Arc<Statistics>,
    pub runtime: tokio::runtime::Handle,
    /// Cancelled when shutdown begins: take no new work.
    pub stop: CancellationToken,
    /// Closing it ends the main thread's wait for signals.
    end_of_input: Option<Handle>,
}

impl Context {
    pub fn new(
        recorder: Arc<Recorder>,
        naming: Naming,
        runtime: tokio::runtime::Handle,
        end_of_input: Option<Handle>,
    ) -> Self {
        let statistics = Arc::new(Statistics::new(recorder.clone()));
        Self {
            recorder,
            naming: Arc::new(naming),
            statistics,
            runtime,
            stop: CancellationToken::new(),
            end_of_input,
        }
    }

    /// Shuts the daemon down, because its input has ended or failed.
    pub fn input_ended(&self) {
        self.end_of_input.iter().for_each(Handle::close);
    }
}

/// The figures of this run: what the recorder has counted, on top of what was resumed.
pub struct Statistics {
    recorder: Arc<Recorder>,
    run: String,
    started_us: u64,
    resumed: OnceLock<Snapshot>,
}

impl Statistics {
    pub fn new(recorder: Arc<Recorder>) -> Self {
        let run = format!("{:016x}{:016x}", fastrand::u64(..), fastrand::u64(..) ^ clock::now_us());
        Self { recorder, run, started_us: clock::now_us(), resumed: OnceLock::new() }
    }

    /// Carries on from an earlier snapshot. Only the first call has an effect.
    pub fn resume(&self, earlier: Snapshot) {
        self.resumed.get_or_init(|| earlier);
    }

    /// Takes milliseconds, so an async caller should use `spawn_blocking`.
    pub fn snapshot(&self) -> Snapshot {
        let watched = Span { start_us: self.started_us, end_us: clock::now_us() };
        let mut snapshot = self.recorder.snapshot_during(watched);
        snapshot.runs.insert(self.run.clone());
        match self.resumed.get() {
            Some(earlier) => Snapshot::resumed(earlier, snapshot, self.recorder.limits().clients),
            None => snapshot,
        }
    }
}
