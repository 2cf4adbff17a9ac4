//! A thread with a runtime of its own, which serves its share of the connections.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// For look-ups of the upstream's name.
const MAX_BLOCKING_THREADS: usize = 8;
/// A yield that takes this long has lost the core to other work. Then a sleeping worker is the
/// quicker one, since the scheduler favours it when it wakes.
const SLOW_YIELD: Duration = Duration::from_millis(1);
/// After a slow yield it rests this many times as long, which bounds the share of time lost.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_millis(200);

pub(super) struct RelayWorker {
    pub runtime: Handle,
    pub connections: TaskTracker,
    /// To be notified of each message, if the worker spins.
    pub traffic: Option<Arc<Notify>>,
}

impl RelayWorker {
    /// It ends, and drops `alive`, once `connections` is closed and empty, or at `abort`.
    pub fn start(
        spin: Duration,
        abort: CancellationToken,
        alive: TaskTrackerToken,
    ) -> io::Result<Self> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .thread_name("relay-resolve")
            .build()?;
        let worker = Self {
            runtime: runtime.handle().clone(),
            connections: TaskTracker::new(),
            traffic: (!spin.is_zero()).then(Arc::default),
        };
        if let Some(traffic) = worker.traffic.clone() {
            runtime.spawn(spin_after(traffic, spin));
        }
        let connections = worker.connections.clone();
        thread::Builder::new().name("relay".to_owned()).spawn(move || {
            runtime.block_on(abort.run_until_cancelled(connections.wait()));
            // This drops the connections that are left, and waits for no name server.
            runtime.shutdown_background();
            drop(alive);
        })?;
        Ok(worker)
    }
}

/// Keeps the runtime polling for a while after each message, which saves the time to wake it.
async fn spin_after(traffic: Arc<Notify>, duration: Duration) {
    loop {
        traffic.notified().await;
        let mut end = Instant::now() + duration;
        while let Some(before) = Some(Instant::now()).filter(|&now| now < end) {
            // First, since the peer that was just written to may be waiting for this core.
            thread::yield_now();
            let lost = before.elapsed();
            if lost > SLOW_YIELD {
                tokio::time::sleep((lost * REST_FACTOR).min(LONGEST_REST)).await;
                break;
            }
            tokio::task::yield_now().await;
            if traffic.notified().now_or_never().is_some() {
                end = Instant::now() + duration;
            }
        }
    }
}
