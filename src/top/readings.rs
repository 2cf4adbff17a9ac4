//! Takes readings at an interval, and keeps what rates and their history need.

use std::time::{Duration, Instant};

use jitstat_core::fmt::counted;
use jitstat_core::report::rates::RateHistory;
use jitstat_core::report::view::{Finding, Tone, View};
use jitstat_core::snapshot::{Scope, Snapshot};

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
