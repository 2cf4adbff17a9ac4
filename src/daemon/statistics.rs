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
    /// With the instant at which it was begun.
    latest: Mutex<Option<(Instant, Arc<Snapshot>)>>,
}

impl Statistics {
    pub fn new(recorder: Arc<Recorder>, packets: CatchUp, earlier: Option<Snapshot>) -> Self {
        let started = clock::now();
        let run = format!("{:016x}{:016x}", fastrand::u64(..), fastrand::u64(..) ^ started.0);
        Self { recorder, packets, run, started, earlier, latest: Mutex::default() }
    }

    /// A snapshot that is no older than this call, which blocks.
    pub fn read(&self) -> Arc<Snapshot> {
        self.read_since(Instant::now())
    }

    /// Readers that have waited since before a snapshot was begun all share it.
    pub fn read_since(&self, asked: Instant) -> Arc<Snapshot> {
        let mut latest = self.latest.lock();
        latest.take_if(|(began, _)| *began <= asked);
        let (_, snapshot) = latest.get_or_insert_with(|| (Instant::now(), Arc::new(self.take())));
        snapshot.clone()
    }

    fn take(&self) -> Snapshot {
        self.packets.read_ring();
        let watched = Span { start: self.started, end: clock::now() };
        let mut live = self.recorder.read(Some(watched));
        live.set_run(&self.run, watched);
        match &self.earlier {
            Some(earlier) => earlier.followed_by(live, self.recorder.limits()),
            None => live,
        }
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
