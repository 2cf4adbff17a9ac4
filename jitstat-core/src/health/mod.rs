//! Watches each server for trouble, and keeps the incidents that a snapshot reports.
//!
//! Sources tell a [`Sensor`] who speaks on a connection, which needs no message type and so works
//! under TLS. The recorder adds outcomes and round trips. `checks` decides what is trouble.

mod checks;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

pub(crate) use self::checks::is_failing;
use self::checks::{Failures, Retransmissions, RoundTrips, Silence};
pub use self::checks::{Retransmission, STALL};
use crate::catalog::{Name, Outcome};
use crate::observation::{Sender, Source};
use crate::snapshot::{Health, Incident, Trouble};
use crate::time::{Micros, Span, Timestamp};

/// Past this, those without a connection are forgotten. Their incidents stay.
const REMEMBERED_SERVERS: usize = 4096;

/// All the servers of a recorder.
#[derive(Default)]
pub struct Monitor {
    servers: Mutex<HashMap<Option<Name>, Arc<ServerHealth>>>,
    health: Arc<Mutex<Health>>,
}

pub struct ServerHealth {
    name: Option<Name>,
    /// Packets may be old or on their way, so their reader tells how far time has come.
    has_own_clock: bool,
    checks: Mutex<Checks>,
    health: Arc<Mutex<Health>>,
}

#[derive(Default)]
struct Checks {
    silence: Silence,
    failures: Failures,
    round_trips: RoundTrips,
    retransmissions: Retransmissions,
}

/// Whom an incident is about, besides the server.
#[derive(Clone, Debug, Default)]
pub(crate) struct Peer {
    pub number: Option<u64>,
    pub address: Option<String>,
}

impl Monitor {
    /// `name` is its address and port, if the source knows them.
    pub fn server(&self, name: Option<Name>, source: Source) -> Arc<ServerHealth> {
        let mut servers = self.servers.lock();
        if servers.len() >= REMEMBERED_SERVERS && !servers.contains_key(&name) {
            servers.retain(|_, server| Arc::strong_count(server) > 1);
        }
        let new = || ServerHealth {
            name: name.clone(),
            has_own_clock: source == Source::Capture,
            checks: Mutex::default(),
            health: self.health.clone(),
        };
        servers.entry(name.clone()).or_insert_with(|| new().into()).clone()
    }

    /// Every packet up to `now` has been read.
    pub fn packets_read_until(&self, now: Timestamp) {
        self.captured(|server| server.on_silence(|silence| silence.advance(now)));
    }

    /// Packets were missed, so the answers that clients seem to wait for may have come.
    pub fn packets_missed(&self) {
        self.captured(|server| server.checks.lock().silence.forget_waits());
    }

    fn captured(&self, each: impl Fn(&ServerHealth)) {
        self.servers.lock().values().filter(|it| it.has_own_clock).for_each(|it| each(it));
    }

    pub fn has_incidents(&self) -> bool {
        !self.health.lock().incidents.is_empty()
    }

    /// `now` is a running daemon's time.
    pub(crate) fn read(&self, now: Option<Timestamp>) -> Health {
        for server in self.servers.lock().values().filter(|it| !it.has_own_clock) {
            server.on_silence(|silence| silence.advance(now?));
        }
        self.health.lock().clone()
    }
}

impl ServerHealth {
    pub fn refused_connection(&self, time: Timestamp) {
        self.health.lock().tcp.refused_connections += 1;
        self.record(Some(Span::at(time)), Peer::default(), Trouble::Refusing { connections: 1 });
    }

    pub fn reset_connection(&self) {
        self.health.lock().tcp.reset_connections += 1;
    }

    pub fn retransmitted_packet(&self) {
        self.health.lock().tcp.retransmissions += 1;
    }

    /// A connection of the client at `address` goes on after it had to retransmit.
    pub fn recovered(&self, address: String, retransmission: Retransmission) {
        let found = self.checks.lock().retransmissions.add(&address, retransmission);
        if let Some((span, trouble)) = found {
            self.record(Some(span), Peer { number: None, address: Some(address) }, trouble);
        }
    }

    /// A client's attempt to connect had no answer for this long.
    pub fn ignored_attempt(&self, wait: Span) {
        self.on_silence(|silence| silence.add_past_wait(wait));
    }

    /// For a trace, which does not tell when a client stops waiting. `wait` is the one that the
    /// server's message ends.
    pub(crate) fn answered_in_trace(&self, wait: Span) {
        self.on_silence(|silence| silence.answer_after(wait));
    }

    pub(crate) fn ended(&self, outcome: Outcome, time: Option<Timestamp>) {
        let found = {
            let checks = &mut *self.checks.lock();
            // Clients that give up on a stalled server are no second trouble.
            let is_explained = outcome == Outcome::ConnectionLost && checks.silence.is_stalled();
            (!is_explained).then(|| checks.failures.add(outcome.is_failure(), time)).flatten()
        };
        if let Some((span, trouble)) = found {
            self.record(span, Peer::default(), trouble);
        }
        if outcome == Outcome::Crash {
            self.record(time.map(Span::at), Peer::default(), Trouble::Crashed { compilations: 1 });
        }
    }

    pub(crate) fn refused_version(&self, client: Peer, time: Option<Timestamp>) {
        self.record(time.map(Span::at), client, Trouble::VersionRefused { requests: 1 });
    }

    #[inline]
    pub(crate) fn round_trip(
        &self,
        client: u64,
        address: &Option<String>,
        wait: Micros,
        time: Timestamp,
    ) {
        let found = self.checks.lock().round_trips.add(client, address, wait, time);
        if let Some((span, client, trouble)) = found {
            self.record(Some(span), client, trouble);
        }
    }

    #[inline]
    fn on_silence(&self, change: impl FnOnce(&mut Silence) -> Option<(Span, Micros)>) {
        let stall = change(&mut self.checks.lock().silence);
        if let Some((span, waited)) = stall {
            self.record(Some(span), Peer::default(), Trouble::Stalled { waited_us: waited.0 });
        }
    }

    #[cold]
    fn record(&self, span: Option<Span>, Peer { number, address }: Peer, trouble: Trouble) {
        let server = self.name.clone();
        self.health.lock().record(Incident { span, server, client: number, address, trouble });
    }
}

/// Tells a server's health whether the client of one connection waits for it.
pub struct Sensor {
    server: Arc<ServerHealth>,
    /// Since when, and the [`Silence::generation`] in which that was counted.
    wait: Option<(Timestamp, u64)>,
    is_closed: bool,
}

impl Sensor {
    pub fn new(server: Arc<ServerHealth>) -> Self {
        Self { server, wait: None, is_closed: false }
    }

    pub fn server(&self) -> &Arc<ServerHealth> {
        &self.server
    }

    /// The two ends take turns, so a client that has sent something waits.
    #[inline]
    pub fn sent(&mut self, sender: Sender, time: Option<Timestamp>) {
        match (sender, time) {
            _ if self.is_closed => {}
            (Sender::Server, _) => {
                let wait = self.wait.take();
                self.server.on_silence(|silence| {
                    let stall = time.and_then(|time| silence.advance(time));
                    wait.inspect(|&(_, generation)| silence.end_wait(generation));
                    silence.hear_server(time);
                    stall
                });
            }
            (Sender::Client, Some(time)) if self.wait.is_none() => {
                self.server.on_silence(|silence| {
                    self.wait = Some((time, silence.generation));
                    silence.begin_wait(time)
                });
            }
            (Sender::Client, _) => {}
        }
    }

    /// Without a time, it is unknown for how long the client waited.
    pub fn end_wait(&mut self, time: Option<Timestamp>) {
        let Some((_, generation)) = self.wait.take() else { return };
        self.server.on_silence(|silence| {
            let stall = time.and_then(|time| silence.advance(time));
            silence.end_wait(generation);
            stall
        });
    }

    /// Nobody waits on this connection any more, whatever is sent.
    pub fn close(&mut self, time: Option<Timestamp>) {
        self.end_wait(time);
        self.is_closed = true;
    }

    /// The connection has turned out to lead to this server, beyond NAT or a proxy.
    pub fn move_to(&mut self, server: Arc<ServerHealth>) {
        let since = self.wait.map(|(since, _)| since);
        self.end_wait(None);
        self.server = server;
        self.sent(Sender::Client, since);
    }
}

impl Drop for Sensor {
    fn drop(&mut self) {
        self.end_wait(None);
    }
}
