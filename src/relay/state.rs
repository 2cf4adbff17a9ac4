//! The relay's settings, and what all of its connections share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jitstat_core::recorder::Recorder;
use jitstat_core::snapshot::Loss;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::upstream::Upstream;
use crate::tap::Tap;

pub(super) const SERVICE: &str = "relay";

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
        let [connect, reset, stall] = [10, 10, 45].map(Duration::from_secs);
        Self { connect, reset, stall }
    }
}

pub(super) struct RelayState {
    pub address: SocketAddr,
    pub upstream: Upstream,
    pub tls: Option<TlsAcceptor>,
    pub timeouts: RelayTimeouts,
    pub recorder: Arc<Recorder>,
    pub tap: Tap,
    /// Once cancelled, no connection is taken, and each is closed as soon as it is idle.
    pub stop: CancellationToken,
    /// A permit for each large read that may wait for a slow peer.
    pub large_reads: Semaphore,
}

impl RelayState {
    pub fn lose(&self, loss: Loss) {
        self.recorder.losses().add(loss, 1);
    }
}
