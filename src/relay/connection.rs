//! A JVM's connection from its accept to its end: joins its socket to the server's, forwards,
//! counts, and passes on how either side ends.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join, select};
use humantime::format_duration;
use jitstat_core::observation::Sender;
use jitstat_core::snapshot::Loss;
use jitstat_core::time::Timestamp;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::socket::{self, LARGE_READ, RelaySocket, describe, within};
use super::{Relay, SERVICE};
use crate::clock;
use crate::log::tracepoint;
use crate::tap::{Build, Tap, TappedConnection};

/// How often the server is checked for a reset while a JVM is in its handshake.
const SERVER_CHECK: Duration = Duration::from_millis(250);
/// A connection waits no longer for its names, whatever the host's processes or disks do.
const FIND_BUILD_TIMEOUT: Duration = Duration::from_secs(1);
const STOPPING: &str = "the daemon is stopping";
/// While this many wait for slow peers, reads are small, which bounds what such peers tie up.
pub(super) const LARGE_READS: usize = (8 << 20) / LARGE_READ;
const SMALL_READ: usize = 4 << 10;
/// A reset waits this long behind the last bytes, since it may destroy what its receiver has not
/// read, or fail a TLS handshake that the receiver is still finishing.
const RESET_DELAY: Duration = Duration::from_millis(50);

pub(super) async fn serve(
    client: std::net::TcpStream,
    peer: SocketAddr,
    relay: &Relay,
    traffic: Option<Arc<Notify>>,
) {
    // Boxed, since handshakes take kilobytes that an open connection should not keep.
    let opened = Box::pin(async {
        let sockets = open(client, peer, relay).await?;
        let build = find_build(&sockets, &relay.tap).await;
        let mut tapped = relay.tap.open(peer);
        tapped.name_by(|| build);
        Ok(Box::new(Forwarder::new(sockets, tapped, peer, relay, traffic)))
    });
    let cause = match opened.await {
        Ok(forwarder) => forwarder.run().await,
        Err(cause) => cause,
    };
    tracepoint!(connection_closed(SERVICE, peer, cause));
}

/// Returns the JVM's socket and the server's, or why the connection ends. The JVM is not read
/// until the upstream is open, so nothing is counted that could not be passed on.
async fn open(
    client: std::net::TcpStream,
    peer: SocketAddr,
    relay: &Relay,
) -> Result<[RelaySocket; 2], String> {
    let client = register(client).map_err(|error| {
        relay.lose(Loss::RefusedConnections);
        tracepoint!(accept_failed(SERVICE, describe(&error)));
        describe(&error)
    })?;
    let Relay { upstream, address, timeouts, stop, .. } = relay;
    // A hung server takes a connection, but does not finish its TLS handshake.
    let mut sensor = relay.tap.sensor();
    sensor.sent(Sender::Client, Some(clock::now()));
    let mut connecting = pin!(upstream.connect(*address, timeouts.connect));
    let connected = match stop.run_until_cancelled(&mut connecting).await {
        Some(connected) => connected,
        None if socket::has_input(&client) => connecting.await,
        None => return Err(STOPPING.to_owned()),
    };
    sensor.close(Some(clock::now()));
    let server = connected.map_err(|error| {
        if error.kind() == ErrorKind::ConnectionRefused {
            sensor.server().refused_connection(clock::now());
        }
        relay.lose(Loss::UpstreamFailures);
        tracepoint!(upstream_failed(upstream, describe(&error)));
        "the upstream is unusable"
    })?;
    let Some(tls) = &relay.tls else { return Ok([RelaySocket::plain(client), server]) };
    let accepted = tokio::select! {
        biased;
        accepted = accept_tls(client, peer, tls, relay) => accepted,
        () = server.broken(SERVER_CHECK) => Err("the server's side failed".to_owned()),
        () = stop.cancelled() => Err(STOPPING.to_owned()),
    };
    Ok([accepted.inspect_err(|_| server.close_now())?, server])
}

/// Of the server, or else of the JVM.
async fn find_build([client, server]: &[RelaySocket; 2], tap: &Tap) -> Option<Build> {
    let tap = tap.finds_builds().then(|| tap.clone())?;
    let ends = |tcp: &TcpStream| tcp.local_addr().ok().zip(tcp.peer_addr().ok());
    let (from_jvm, to_server, now) = (client.with_tcp(ends), server.with_tcp(ends), clock::now());
    let legs = [to_server, from_jvm.map(|(relay, jvm)| (jvm, relay))].into_iter().flatten();
    let find = move || legs.into_iter().find_map(|(from, to)| tap.find_build(from, to, now));
    timeout(FIND_BUILD_TIMEOUT, spawn_blocking(find)).await.ok()?.ok()?
}

fn register(socket: std::net::TcpStream) -> io::Result<TcpStream> {
    socket.set_nonblocking(true)?;
    socket::configure((&socket).into())?;
    TcpStream::from_std(socket)
}

async fn accept_tls(
    client: TcpStream,
    peer: SocketAddr,
    tls: &TlsAcceptor,
    relay: &Relay,
) -> Result<RelaySocket, String> {
    let mut has_spoken = false;
    let handshake = async {
        has_spoken = matches!(client.peek(&mut [0]).await, Ok(1));
        tls.accept(client).await
    };
    let accepted = within(relay.timeouts.connect, "it", handshake).await;
    accepted.map(RelaySocket::tls).map_err(|error| {
        let cause = match error.kind() {
            io::ErrorKind::UnexpectedEof => "it closed the connection".to_owned(),
            _ => describe(&error),
        };
        // A peer that closes without a byte was only a probe of the port.
        if has_spoken {
            relay.lose(Loss::FailedHandshakes);
            tracepoint!(handshake_failed(SERVICE, peer, cause));
        } else if error.kind() == io::ErrorKind::TimedOut {
            tracepoint!(connection_dropped(SERVICE, peer, "it began no TLS handshake in time"));
        }
        cause
    })
}

struct Forwarder<'a> {
    /// Dropped before the sockets, so that a peer that sees the close finds everything counted.
    seen: Mutex<SeenTraffic>,
    /// By sender.
    sockets: [RelaySocket; 2],
    peer: SocketAddr,
    relay: &'a Relay,
    /// Told of each read, if the worker spins.
    traffic: Option<Arc<Notify>>,
}

struct SeenTraffic {
    /// `None` once the connection has ended by itself.
    tapped: Option<TappedConnection>,
    last_read: Timestamp,
    /// By sender: whether bytes have been read and not yet written.
    is_holding: [bool; 2],
}

/// Only the end of the drain drops a connection that has not ended. That is no failure of its
/// compilation, which stays in flight.
impl Drop for SeenTraffic {
    fn drop(&mut self) {
        if let Some(tapped) = self.tapped.take() {
            tapped.leave_open();
        }
    }
}

/// Why forwarding ended without an orderly close. A sender is the side at fault.
enum ForwardError {
    Read(Sender, io::Error),
    Write(Sender, io::Error),
    Expired(String),
}

impl<'a> Forwarder<'a> {
    fn new(
        sockets: [RelaySocket; 2],
        tapped: TappedConnection,
        peer: SocketAddr,
        relay: &'a Relay,
        traffic: Option<Arc<Notify>>,
    ) -> Self {
        let tapped = Some(tapped);
        let seen = SeenTraffic { tapped, last_read: clock::now(), is_holding: [false; 2] };
        Self { seen: Mutex::new(seen), sockets, peer, relay, traffic }
    }

    /// Returns why the connection ended.
    async fn run(&self) -> String {
        let ended = tokio::select! {
            biased;
            ended = self.forward_both() => ended.map(|()| "closed by both ends"),
            () = self.idle_after_stop() => Ok(STOPPING),
        };
        let cause = match ended {
            Ok(cause) => {
                self.sockets.iter().for_each(RelaySocket::close_now);
                cause.to_owned()
            }
            Err(ForwardError::Expired(cause)) => {
                tracepoint!(connection_dropped(SERVICE, self.peer, cause));
                self.sockets.iter().for_each(RelaySocket::reset_when_dropped);
                cause
            }
            Err(ForwardError::Read(side, error) | ForwardError::Write(side, error)) => {
                let cause = format!("the {side}'s side failed: {}", describe(&error));
                if error.kind() == ErrorKind::InvalidData {
                    tracepoint!(connection_dropped(SERVICE, self.peer, cause));
                }
                self.pass_failure(side.peer(), &error).await;
                cause
            }
        };
        self.seen.lock().tapped = None;
        cause
    }

    async fn forward_both(&self) -> Result<(), ForwardError> {
        let (up, down) = (pin!(self.forward(Sender::Client)), pin!(self.forward(Sender::Server)));
        let (first, other) = select(up, down).await.into_inner();
        match first {
            Ok(closed) => self.forward_half_closed(closed, other).await,
            Err(error @ ForwardError::Write(..)) => {
                // What the broken side sent before can still be read.
                let _ = timeout(self.relay.timeouts.reset, other).await;
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    /// Passes a close on, and serves the other direction for as long as it has traffic.
    async fn forward_half_closed(
        &self,
        closed: Sender,
        other: impl Future<Output = Result<Sender, ForwardError>>,
    ) -> Result<(), ForwardError> {
        self.with_tap(|tapped| tapped.half_close(closed, Some(clock::now())));
        let (open, limit) = (closed.peer(), self.relay.timeouts.stall);
        let mut rest = pin!(join(self.socket(open).close(), other));
        let silence = || Duration::from(clock::now().since(self.seen.lock().last_read));
        while let Some(left) = limit.checked_sub(silence()) {
            if let Ok(((), ended)) = timeout(left, &mut rest).await {
                return ended.map(drop);
            }
        }
        Err(ForwardError::Expired(format!(
            "the {closed} closed its side, and the {open} did nothing for {}",
            format_duration(limit)
        )))
    }

    /// Returns `sender` once it has closed its side, and all that it sent has been written.
    async fn forward(&self, sender: Sender) -> Result<Sender, ForwardError> {
        let (from, large_reads) = (self.socket(sender), &self.relay.large_reads);
        let limit = || if large_reads.available_permits() > 0 { LARGE_READ } else { SMALL_READ };
        let mut bytes = Vec::new();
        loop {
            let read = from.read(&mut bytes, limit).await;
            if read.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidData) {
                // TLS records that came before a faulty one are still good.
                from.read(&mut bytes, || LARGE_READ).now_or_never();
            }
            let _permit = (bytes.len() > SMALL_READ).then(|| large_reads.try_acquire());
            let is_last = !matches!(read, Ok(1..));
            bytes = self.write_frames(sender, &bytes, is_last).await?.to_vec();
            if is_last {
                if sender == Sender::Server {
                    self.warn_if_server_may_need_tls();
                }
                return read.map(|_| sender).map_err(|error| ForwardError::Read(sender, error));
            }
            if let Some(traffic) = &self.traffic {
                traffic.notify_one();
            }
        }
    }

    /// A server with TLS closes a connection that starts in plain text, and says nothing.
    fn warn_if_server_may_need_tls(&self) {
        let Relay { tls, upstream, .. } = self.relay;
        let is_unanswered = || self.with_tap(|tapped| tapped.messages() == 1 && tapped.in_flight());
        if tls.is_some() && upstream.tls.is_none() && is_unanswered() {
            let cause = "it closed the connection without answering plain text; if it has TLS, give --upstream-root-certs";
            tracepoint!(upstream_failed(upstream, cause));
        }
    }

    /// Writes each frame apart. Returns the start of one that is too short for OpenJ9's first read.
    async fn write_frames<'b>(
        &self,
        sender: Sender,
        mut bytes: &'b [u8],
        is_last: bool,
    ) -> Result<&'b [u8], ForwardError> {
        let time = clock::now();
        while !bytes.is_empty() {
            let (length, is_first) =
                self.with_tap(|tapped| (tapped.piece(sender, bytes), tapped.messages() == 0));
            let (piece, rest) = match length {
                // Too little for a first read, but no more will come.
                0 if is_last => bytes.split_at(bytes.len()),
                0 => break,
                _ => bytes.split_at(length),
            };
            bytes = rest;
            let count = || self.with_tap(|tapped| tapped.bytes(sender, piece, Some(time)));
            // Messages are forwarded before they are counted. Only the first is counted before, so
            // that clients are numbered in the order in which the server meets them.
            if is_first {
                count();
            }
            let mut write = pin!(self.socket(sender.peer()).write(piece));
            let written = write.as_mut().now_or_never();
            if !is_first {
                count();
            }
            let written = match written {
                Some(written) => written,
                None => Box::pin(self.wait_for_reader(sender, write)).await?,
            };
            written.map_err(|error| ForwardError::Write(sender.peer(), error))?;
        }
        let mut seen = self.seen.lock();
        seen.last_read = time;
        seen.is_holding[sender] = !bytes.is_empty();
        Ok(bytes)
    }

    /// Finishes a write that found no room. Meanwhile `sender` is not read.
    async fn wait_for_reader<W: Future>(
        &self,
        sender: Sender,
        write: W,
    ) -> Result<W::Output, ForwardError> {
        self.seen.lock().is_holding[sender] = true;
        let (start, timeouts) = (Instant::now(), self.relay.timeouts);
        // One half to notice that the sender has reset, and one for the reader to catch up.
        let half = timeouts.reset / 2;
        tokio::select! {
            biased;
            written = write => return Ok(written),
            () = self.socket(sender).broken(half).then(|()| sleep(half)) => {}
            () = sleep(timeouts.stall) => {}
        }
        let (reader, waited) = (sender.peer(), start.elapsed().as_secs());
        Err(ForwardError::Expired(format!("the {reader} read nothing for {waited}s")))
    }

    /// Tells `side` how its partner's connection broke, behind the last bytes.
    async fn pass_failure(&self, side: Sender, error: &io::Error) {
        let socket = self.socket(side);
        // A reset that follows an orderly close is reported as a broken pipe.
        let is_orderly = error.kind() == ErrorKind::BrokenPipe;
        if is_orderly {
            socket.close_now();
        }
        let deadline = Instant::now() + self.relay.timeouts.reset;
        sleep(RESET_DELAY).await;
        while socket.has_unsent_bytes() && Instant::now() < deadline {
            sleep(RESET_DELAY).await;
        }
        if !is_orderly {
            socket.reset_when_dropped();
        }
    }

    /// Ends once the relay is stopping and a close would cut nothing off.
    async fn idle_after_stop(&self) {
        // A token of its own, since every message polls it and the workers should share no lock.
        self.relay.stop.child_token().cancelled_owned().await;
        // Only traffic changes the answer, and that wakes this task.
        poll_fn(|_| {
            let is_busy = self.seen.lock().is_holding.contains(&true)
                || self.sockets.iter().any(|it| it.with_tcp(socket::has_input))
                || self.with_tap(|tapped| tapped.in_flight());
            if is_busy { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    fn socket(&self, side: Sender) -> &RelaySocket {
        &self.sockets[side]
    }

    fn with_tap<T: Default>(&self, work: impl FnOnce(&mut TappedConnection) -> T) -> T {
        self.seen.lock().tapped.as_mut().map(work).unwrap_or_default()
    }
}
