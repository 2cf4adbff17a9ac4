//! Starts and drains the relay, and gives each JVM's connection to the least busy worker.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use jitstat_core::recorder::Recorder;
use jitstat_core::snapshot::Loss;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::errors::describe;
use super::state::{RelaySettings, RelayState, SERVICE};
use super::worker::RelayWorker;
use super::{connection, forwarding};
use crate::log::tracepoint;
use crate::tap::Tap;

/// One for each core, up to this, which is ample for the JVMs of one JITServer.
const MAX_WORKERS: usize = 4;
/// More than the listener's queue holds, yet finite, so that a flood cannot put off a stop.
const LAST_ACCEPTS: usize = 8192;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// Closing is quick, and the final dump should show all that was forwarded.
const TIME_TO_CLOSE: Duration = Duration::from_millis(250);

pub struct Relay {
    state: Arc<RelayState>,
    max_connections: usize,
    workers: Vec<RelayWorker>,
    threads: TaskTracker,
    abort: CancellationToken,
}

impl Relay {
    /// `listener` must be non-blocking. After `stop`, each connection is closed once it is idle.
    pub fn start(
        listener: std::net::TcpListener,
        settings: RelaySettings,
        recorder: Arc<Recorder>,
        tap: Tap,
        stop: CancellationToken,
    ) -> io::Result<Arc<Self>> {
        let RelaySettings { upstream, tls, spin, timeouts, max_connections } = settings;
        let tls = tls.map(|mut config| {
            // OpenJ9 never resumes a session, and a ticket left unread would turn its close into a reset.
            config.send_tls13_tickets = 0;
            Arc::new(config).into()
        });
        let (address, large_reads) =
            (listener.local_addr()?, Semaphore::new(forwarding::LARGE_READS));
        let state =
            RelayState { address, upstream, tls, timeouts, recorder, tap, stop, large_reads };

        let (threads, abort) = (TaskTracker::new(), CancellationToken::new());
        let count = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_WORKERS);
        let workers = (0..count).map(|_| RelayWorker::start(spin, abort.clone(), threads.token()));
        let workers = workers.collect::<io::Result<_>>()?;
        threads.close();
        let relay =
            Arc::new(Self { state: Arc::new(state), max_connections, workers, threads, abort });

        let runtime = &relay.workers[0].runtime;
        let _entered = runtime.enter();
        runtime.spawn(relay.clone().listen(TcpListener::from_std(listener)?));
        tracepoint!(relaying(address, relay.state.upstream));
        Ok(relay)
    }

    /// Waits until the relay has stopped and is idle, or closes what is left at the deadline.
    pub async fn finish(&self, deadline: impl Future) {
        tokio::select! {
            () = self.threads.wait() => return,
            _ = deadline => {}
        }
        if let open @ 1.. = self.open_connections() {
            tracepoint!(drain_expired(SERVICE, open));
        }
        self.abort.cancel();
        let _ = tokio::time::timeout(TIME_TO_CLOSE, self.threads.wait()).await;
    }

    fn open_connections(&self) -> usize {
        self.workers.iter().map(|worker| worker.connections.len()).sum()
    }

    async fn listen(self: Arc<Self>, listener: TcpListener) {
        while let Some(accepted) = self.state.stop.run_until_cancelled(listener.accept()).await {
            // Taken off this runtime, since it may go to another.
            match accepted.and_then(|(socket, peer)| Ok((socket.into_std()?, peer))) {
                Ok((socket, peer)) => self.admit(socket, peer),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracepoint!(accept_failed(SERVICE, describe(&error)));
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
        // A JVM that has just exited may have left its last message in the queue.
        if let Ok(listener) = listener.into_std() {
            let queued = (0..LAST_ACCEPTS).map_while(|_| listener.accept().ok());
            queued.for_each(|(socket, peer)| self.admit(socket, peer));
        }
        for worker in &self.workers {
            worker.connections.close();
        }
    }

    fn admit(&self, socket: TcpStream, peer: SocketAddr) {
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        if self.open_connections() >= self.max_connections {
            self.state.lose(Loss::RefusedConnections);
            return tracepoint!(connection_refused(SERVICE, peer, self.max_connections));
        }
        if let Some(worker) = self.workers.iter().min_by_key(|it| it.connections.len()) {
            tracepoint!(connection_opened(SERVICE, peer));
            let (state, traffic) = (self.state.clone(), worker.traffic.clone());
            let task = async move { connection::serve(socket, peer, &state, traffic).await };
            worker.connections.spawn_on(task, &worker.runtime);
        }
    }
}
