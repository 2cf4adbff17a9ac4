//! Stands between JVMs and their JITServer.
//!
//! Wake-ups and system calls are most of a relay's cost. So each connection stays on one of a few
//! event loops, and a message that nothing holds up costs one wait, one read and one write.

mod acceptor;
mod backlog;
mod connection;
mod dial;
mod errors;
mod leg;
mod link;
mod mailbox;
mod spinner;
mod upstream;
mod worker;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use mio::Waker;

use super::watch::Watch;
use parking_lot::RwLock;

use crate::catalog::Naming;
use crate::observation::Source;
use crate::stats::{Loss, Recorder};
use crate::tracepoints::tracepoint;
use acceptor::Acceptor;
use backlog::Budget;
use mailbox::{Mailbox, Order};
pub use upstream::{Upstream, UpstreamTls};
use worker::Worker;

const SERVICE: &str = "relay";
/// One for each core, up to this, which is ample for the JVMs of one JITServer.
const MAX_WORKERS: usize = 4;

pub struct Settings {
    pub upstream: Upstream,
    /// For connections from JVMs.
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// How long a worker keeps polling after its last event before it sleeps.
    pub spin: Duration,
    /// The time allowed to reach the upstream, for a JVM's TLS handshake, and to deliver the last
    /// bytes of a connection that has been reset. Idleness has no limit.
    pub patience: Duration,
}

impl Settings {
    /// A third of the time after which a JVM would give up by itself.
    pub const PATIENCE: Duration = Duration::from_secs(10);
}

/// What all of a relay's threads use.
struct Shared {
    settings: Settings,
    address: SocketAddr,
    recorder: Arc<Recorder>,
    watch: Watch,
    budget: Arc<Budget>,
    /// Written while the acceptor has let its spare descriptor go, and read by whoever opens a
    /// socket. A worker that took the spare would leave new JVMs waiting in the queue.
    spare_in_use: RwLock<()>,
}

impl Shared {
    fn lose(&self, loss: Loss) {
        self.recorder.losses().add(loss, 1);
    }
}

pub struct Relay {
    stopper: Stopper,
    workers: Vec<Arc<Mailbox>>,
    /// Each thread reports here when it ends.
    ended: mpsc::Receiver<io::Result<()>>,
}

/// Makes a relay take no more connections, and close each of the others as soon as it is idle.
#[derive(Clone)]
pub struct Stopper(Arc<Waker>);

impl Stopper {
    pub fn stop(&self) {
        let _ = self.0.wake();
    }
}

impl Relay {
    /// `listener` must be non-blocking.
    pub fn start(
        listener: TcpListener,
        settings: Settings,
        recorder: &Arc<Recorder>,
        naming: &Naming,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            settings,
            address: listener.local_addr()?,
            recorder: recorder.clone(),
            watch: Watch::new(recorder, naming, Source::Relay),
            budget: Arc::default(),
            spare_in_use: RwLock::default(),
        });
        let (report, ended) = mpsc::channel();
        let spawn = |name: &str, run: Box<dyn FnOnce() -> io::Result<()> + Send>| {
            let report = report.clone();
            thread::Builder::new().name(name.to_owned()).spawn(move || drop(report.send(run())))
        };
        let mut workers = Vec::new();
        for _ in 0..thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_WORKERS) {
            let (worker, mailbox) = Worker::new(shared.clone())?;
            spawn("relay", Box::new(|| worker.run()))?;
            workers.push(mailbox);
        }
        let (acceptor, waker) = Acceptor::new(listener, shared.clone(), workers.clone())?;
        spawn("relay-accept", Box::new(|| acceptor.run()))?;
        tracepoint!(relaying(shared.address, shared.settings.upstream));
        Ok(Self { stopper: Stopper(Arc::new(waker)), workers, ended })
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Stops, gives compilations in flight until the deadline, and closes what is left.
    pub fn drain(self, deadline: Instant) -> io::Result<()> {
        /// Closing is quick, and the final dump should show the compilations that it ends.
        const TIME_TO_CLOSE: Duration = Duration::from_millis(250);
        self.stopper.stop();
        let drained = self.wait_until(deadline);
        let open: usize = self.workers.iter().map(|worker| worker.open()).sum();
        if open > 0 {
            tracepoint!(drain_expired(SERVICE, open));
        }
        self.workers.iter().for_each(|worker| worker.post(Order::Quit));
        drained.and(self.wait_until(Instant::now() + TIME_TO_CLOSE))
    }

    fn wait_until(&self, deadline: Instant) -> io::Result<()> {
        let next =
            || self.ended.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
        std::iter::from_fn(next).collect()
    }
}
