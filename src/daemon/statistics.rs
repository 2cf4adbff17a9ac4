//! The figures of this run, shared between their readers.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use jitstat_core::recorder::{ALL_TYPES, Recorder, Scope};
use jitstat_core::snapshot::{Query, Row, Snapshot, Tally};
use jitstat_core::time::{Span, Timestamp};
use parking_lot::Mutex;

use crate::clock;

/// Two let one slow reader hold up no other.
const MAX_FULL_SNAPSHOTS: usize = 2;
/// One with more rows takes over 30 MiB, and is the only one. 256 JVMs have far fewer.
const MAX_ROWS_BESIDE_ANOTHER: usize = 200_000;
const POLL: Duration = Duration::from_millis(5);

/// What the recorder has counted, on top of what was resumed.
pub struct Statistics {
    recorder: Arc<Recorder>,
    run: String,
    started: Timestamp,
    /// In full, and as for [`Scope::ClientTotals`].
    earlier: Option<(Snapshot, Snapshot)>,
    /// The full snapshots that readers hold, each with the instant at which it was begun.
    held: Mutex<Vec<(Instant, Weak<Snapshot>)>>,
}

impl Statistics {
    pub fn new(recorder: Arc<Recorder>, earlier: Option<Snapshot>) -> Self {
        let started = clock::now();
        let run = format!("{:016x}{:016x}", fastrand::u64(..), fastrand::u64(..) ^ started.0);
        let earlier = earlier.map(|earlier| (earlier.clone(), with_client_totals(earlier)));
        Self { recorder, run, started, earlier, held: Mutex::default() }
    }

    /// A snapshot of at least `scope`, no older than this call, which blocks. Drop it soon.
    pub fn read(&self, scope: Scope) -> Arc<Snapshot> {
        self.read_type(scope, None)
    }

    /// The same, but clients keep their rows of `kept_type`.
    pub fn read_type(&self, scope: Scope, kept_type: Option<&str>) -> Arc<Snapshot> {
        match (scope, kept_type, &self.earlier) {
            (Scope::All, ..) | (Scope::Client(_), _, Some(_)) | (_, Some(_), Some(_)) => {
                self.read_all()
            }
            (.., None) => self.take(scope, kept_type, None).into(),
            // A client that came back must be known, to be counted once.
            (.., Some((_, earlier))) => self.take(Scope::ClientTotals, None, Some(earlier)).into(),
        }
    }

    /// Callers that wait together share one.
    fn read_all(&self) -> Arc<Snapshot> {
        let asked = Instant::now();
        let mut held = self.held.lock();
        let fresh = held.last().filter(|(began, _)| *began > asked);
        if let Some(shared) = fresh.and_then(|(_, snapshot)| snapshot.upgrade()) {
            return shared;
        }
        loop {
            held.retain(|(_, snapshot)| snapshot.strong_count() > 0);
            let snapshots = held.iter().filter_map(|(_, snapshot)| snapshot.upgrade());
            let rows: usize = snapshots.map(|snapshot| snapshot.client_rows()).sum();
            if held.len() < MAX_FULL_SNAPSHOTS && rows <= MAX_ROWS_BESIDE_ANOTHER {
                break;
            }
            thread::sleep(POLL);
        }
        let (began, earlier) = (Instant::now(), self.earlier.as_ref().map(|(full, _)| full));
        let snapshot = Arc::new(self.take(Scope::All, None, earlier));
        held.push((began, Arc::downgrade(&snapshot)));
        snapshot
    }

    fn take(&self, scope: Scope, kept_type: Option<&str>, earlier: Option<&Snapshot>) -> Snapshot {
        let (watched, limits) =
            (Span { start: self.started, end: clock::now() }, self.recorder.limits());
        let mut live = self.recorder.read_type(Some(watched), scope, kept_type);
        live.set_run(&self.run, watched);
        let Some(earlier) = earlier else { return live };
        let mut sum = earlier.followed_by(live, limits.types, limits.clients);
        sum.limit_methods(limits.methods);
        sum
    }
}

fn with_client_totals(mut snapshot: Snapshot) -> Snapshot {
    let clients = snapshot.clients.iter_mut().map(|client| &mut client.tally);
    for tally in clients.chain(snapshot.folded.iter_mut().map(|folded| &mut folded.tally)) {
        let Tally { from_client, from_server, timing, .. } = tally;
        for table in from_client.iter_mut().chain(from_server) {
            let sum = table.types.values().fold(Row::default(), |mut sum, row| {
                sum.add(row);
                sum
            });
            table.types = [(ALL_TYPES.into(), sum)].into();
        }
        if let Some(timing) = timing {
            let sum = Query { wait_us: timing.round_trips_us(), ..Query::default() };
            (timing.queries, timing.phases.workers) =
                ([(ALL_TYPES.into(), sum)].into(), Vec::new());
        }
    }
    snapshot
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use jitstat_core::recorder::Limits;

    use super::*;

    #[test]
    fn a_third_full_snapshot_waits_for_one_to_be_dropped_and_lesser_ones_do_not() {
        let statistics = Statistics::new(Recorder::new(Limits::default()), None);
        let [first, _second] = [(); 2].map(|()| statistics.read(Scope::All));
        let (sender, third) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(|| sender.send(statistics.read(Scope::All)));
            assert_eq!(statistics.read(Scope::ClientTotals).runs, first.runs);
            assert!(third.recv_timeout(Duration::from_millis(100)).is_err());
            drop(first);
            third.recv().unwrap();
        });
    }
}
