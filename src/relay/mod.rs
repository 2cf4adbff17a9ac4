//! Stands between JVMs and their JITServer.
//!
//! Wake-ups and system calls are most of a relay's cost. So each connection stays on one of a few
//! single-threaded runtimes, which serve nothing else, and a message that nothing holds up costs
//! one wait, one read and one write.

mod connection;
mod socket;
mod upstream;

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use jitstat_core::recorder::Recorder;
use jitstat_core::snapshot::Loss;
use socket::describe;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Notify, Semaphore};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
pub use upstream::{Upstream, UpstreamTls};

use crate::log::tracepoint;
use crate::tap::Tap;

const SERVICE: &str = "relay";
/// There is a worker for each core, up to this, which is ample for the JVMs of one JITServer.
const MAX_WORKERS: usize = 4;
/// More than the listener's queue holds, yet finite, so that a flood cannot put off a stop.
const LAST_ACCEPTS: usize = 8192;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// Closing is quick, and the final dump should show all that was forwarded.
const TIME_TO_CLOSE: Duration = Duration::from_millis(250);
/// For look-ups of the upstream's name, and of the JDKs that run.
const MAX_BLOCKING_THREADS: usize = 8;
/// A yield that takes this long has lost the core to other work. Then a sleeping worker is the
/// quicker one, since the scheduler favours it when it wakes.
const SLOW_YIELD: Duration = Duration::from_millis(1);
/// After a slow yield it rests this many times as long, which bounds the share of time lost.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_millis(200);

pub struct RelaySettings {
    pub upstream: Upstream,
    /// For connections from JVMs.
    pub tls: Option<rustls::ServerConfig>,
    /// How long a worker keeps polling after a message before it sleeps.
    pub spin: Duration,
    pub timeouts: RelayTimeouts,
    pub max_connections: usize,
}

/// An idle connection has none. OpenJ9's own, by default, is 30 s.
#[derive(Clone, Copy)]
pub struct RelayTimeouts {
    /// To reach the upstream, and for a JVM's TLS handshake.
    pub connect: Duration,
    /// To deliver the last bytes of a peer that has reset its connection.
    pub reset: Duration,
    /// For a peer to take any of the bytes that wait for it, or to send any once its partner has
    /// closed.
    pub stall: Duration,
}

impl Default for RelayTimeouts {
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(10),
            reset: Duration::from_secs(10),
            stall: Duration::from_secs(45),
        }
    }
}

/// What the listener and all the connections share.
pub struct Relay {
    address: SocketAddr,
    upstream: Upstream,
    tls: Option<TlsAcceptor>,
    timeouts: RelayTimeouts,
    max_connections: usize,
    recorder: Arc<Recorder>,
    tap: Tap,
    /// A permit for each large read that may wait for a slow peer.
    large_reads: Semaphore,
    workers: Vec<Worker>,
    threads: TaskTracker,
    /// Once cancelled, no connection is taken, and each is closed as soon as it is idle.
    stop: CancellationToken,
    /// Once cancelled, the workers drop the connections that are left.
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
        let address = listener.local_addr()?;
        let (threads, abort) = (TaskTracker::new(), CancellationToken::new());
        let count = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_WORKERS);
        let workers = (0..count).map(|_| Worker::start(spin, abort.clone(), threads.token()));
        let workers = workers.collect::<io::Result<_>>()?;
        threads.close();
        let relay = Arc::new(Self {
            address,
            upstream,
            tls,
            timeouts,
            max_connections,
            recorder,
            tap,
            large_reads: Semaphore::new(connection::LARGE_READS),
            workers,
            threads,
            stop,
            abort,
        });

        let runtime = &relay.workers[0].runtime;
        let _entered = runtime.enter();
        runtime.spawn(relay.clone().listen(TcpListener::from_std(listener)?));
        tracepoint!(relaying(address, relay.upstream));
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

    fn lose(&self, loss: Loss) {
        self.recorder.losses().add(loss, 1);
    }

    fn open_connections(&self) -> usize {
        self.workers.iter().map(|worker| worker.connections.len()).sum()
    }

    async fn listen(self: Arc<Self>, listener: TcpListener) {
        while let Some(accepted) = self.stop.run_until_cancelled(listener.accept()).await {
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
            for (socket, peer) in (0..LAST_ACCEPTS).map_while(|_| listener.accept().ok()) {
                self.admit(socket, peer);
            }
        }
        for worker in &self.workers {
            worker.connections.close();
        }
    }

    /// Gives the connection to the least busy worker.
    fn admit(self: &Arc<Self>, socket: TcpStream, peer: SocketAddr) {
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        if self.open_connections() >= self.max_connections {
            self.lose(Loss::RefusedConnections);
            return tracepoint!(connection_refused(SERVICE, peer, self.max_connections));
        }
        if let Some(worker) = self.workers.iter().min_by_key(|it| it.connections.len()) {
            tracepoint!(connection_opened(SERVICE, peer));
            let (relay, traffic) = (self.clone(), worker.traffic.clone());
            let task = async move { connection::serve(socket, peer, &relay, traffic).await };
            worker.connections.spawn_on(task, &worker.runtime);
        }
    }
}

/// A thread with a runtime of its own, which serves its share of the connections.
struct Worker {
    runtime: Handle,
    connections: TaskTracker,
    /// To be notified of each message, if the worker spins.
    traffic: Option<Arc<Notify>>,
}

impl Worker {
    /// It ends, and drops `alive`, once `connections` is closed and empty, or at `abort`.
    fn start(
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
        loop {
            let before = Instant::now();
            if before >= end {
                break;
            }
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
