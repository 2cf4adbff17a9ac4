//! The figures of this run, shared between their readers.

use std::sync::Arc;
use std::time::Instant;

use jitstat_core::recorder::Recorder;
use jitstat_core::snapshot::Snapshot;
use jitstat_core::time::{Span, Timestamp};
use parking_lot::Mutex;

use crate::capture::CatchUp;
use crate::clock;

/// What the recorder has counted, on top of what was resumed.
pub struct Statistics {
    recorder: Arc<Recorder>,
    packets: CatchUp,
    run: String,
    started: Timestamp,
    earlier: Option<Snapshot>,
    latest: Latest,
    latest_own: Latest,
}

/// A snapshot, with the instant at which it was begun.
#[derive(Default)]
struct Latest(Mutex<Option<(Instant, Arc<Snapshot>)>>);

impl Latest {
    /// Readers that have waited since before a snapshot was begun all share it.
    fn since(&self, asked: Instant, take: impl FnOnce() -> Snapshot) -> Arc<Snapshot> {
        let mut latest = self.0.lock();
        latest.take_if(|(began, _)| *began <= asked);
        let (_, snapshot) = latest.get_or_insert_with(|| (Instant::now(), Arc::new(take())));
        snapshot.clone()
    }
}

impl Statistics {
    pub fn new(recorder: Arc<Recorder>, packets: CatchUp, earlier: Option<Snapshot>) -> Self {
        let started = clock::now();
        let run = format!("{:016x}{:016x}", fastrand::u64(..), fastrand::u64(..) ^ started.0);
        Self {
            recorder,
            packets,
            run,
            started,
            earlier,
            latest: Latest::default(),
            latest_own: Latest::default(),
        }
    }

    /// A snapshot that is no older than this call, which blocks.
    pub fn read(&self) -> Arc<Snapshot> {
        self.read_since(Instant::now())
    }

    /// One that is no older than the instant at which it was asked for.
    pub fn read_since(&self, asked: Instant) -> Arc<Snapshot> {
        self.latest.since(asked, || self.take_with_earlier())
    }

    /// For the end. Like a file, it has the findings of the whole run.
    pub fn read_last(&self) -> Arc<Snapshot> {
        let mut last = self.take_with_earlier();
        last.set_live(false);
        last.into()
    }

    fn take_with_earlier(&self) -> Snapshot {
        match &self.earlier {
            Some(earlier) => earlier.followed_by(self.take(), self.recorder.limits()),
            None => self.take(),
        }
    }

    /// Only what this process has counted, for metrics. What was resumed may be a little behind the
    /// last scrape, and Prometheus would take all of it for new.
    pub fn read_own_since(&self, asked: Instant) -> Arc<Snapshot> {
        let Some(earlier) = &self.earlier else { return self.read_since(asked) };
        self.latest_own.since(asked, || self.take().numbered_after(earlier))
    }

    fn take(&self) -> Snapshot {
        let (recorder, run, start) = (self.recorder.clone(), self.run.clone(), self.started);
        self.packets.snapshot(move || {
            let watched = Span { start, end: clock::now() };
            let mut live = recorder.read(Some(watched));
            live.set_run(&run, watched);
            live.set_live(true);
            live
        })
    }
}

#[cfg(test)]
mod tests {
    use jitstat_core::recorder::Limits;

    use super::*;

    #[test]
    fn readers_that_wait_together_share_a_snapshot_and_a_later_one_gets_a_new_one() {
        let statistics =
            Statistics::new(Recorder::new(Limits::default()), CatchUp::default(), None);
        let asked = Instant::now();
        let first = statistics.read_since(asked);
        assert!(Arc::ptr_eq(&first, &statistics.read_since(asked)));
        assert!(!Arc::ptr_eq(&first, &statistics.read()));
    }
}
