//! A JVM's connection from its accept to its end.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use jitstat_core::snapshot::Loss;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;

use super::errors::{describe, within};
use super::forwarding::{Forwarder, STOPPING};
use super::socket::{self, RelaySocket};
use super::state::{RelayState, SERVICE};
use crate::log::tracepoint;

/// How often the server is checked for a reset while a JVM is in its handshake.
const SERVER_CHECK: Duration = Duration::from_millis(250);

pub(super) async fn serve(
    client: std::net::TcpStream,
    peer: SocketAddr,
    state: &RelayState,
    traffic: Option<Arc<Notify>>,
) {
    // Boxed, since handshakes take kilobytes that an open connection should not keep.
    let forwarder = Box::pin(open(client, peer, state))
        .await
        .map(|sockets| Box::new(Forwarder::new(sockets, peer, state, traffic)));
    let cause = match forwarder {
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
    state: &RelayState,
) -> Result<[RelaySocket; 2], String> {
    let client = register(client).map_err(|error| {
        state.lose(Loss::RefusedConnections);
        tracepoint!(accept_failed(SERVICE, describe(&error)));
        describe(&error)
    })?;
    let RelayState { upstream, address, timeouts, stop, .. } = state;
    let mut connecting = pin!(upstream.connect(*address, timeouts.connect));
    let connected = match stop.run_until_cancelled(&mut connecting).await {
        Some(connected) => connected,
        None if socket::has_input(&client) => connecting.await,
        None => return Err(STOPPING.to_owned()),
    };
    let server = connected.map_err(|error| {
        state.lose(Loss::UpstreamFailures);
        tracepoint!(upstream_failed(upstream, describe(&error)));
        "the upstream is unusable"
    })?;
    let Some(tls) = &state.tls else { return Ok([RelaySocket::plain(client), server]) };
    let accepted = tokio::select! {
        biased;
        accepted = accept_tls(client, peer, tls, state) => accepted,
        () = server.broken(SERVER_CHECK) => Err("the server's side failed".to_owned()),
        () = stop.cancelled() => Err(STOPPING.to_owned()),
    };
    Ok([accepted.inspect_err(|_| server.close_now())?, server])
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
    state: &RelayState,
) -> Result<RelaySocket, String> {
    let mut has_spoken = false;
    let handshake = async {
        has_spoken = matches!(client.peek(&mut [0]).await, Ok(1));
        tls.accept(client).await
    };
    let accepted = within(state.timeouts.connect, "it", handshake).await;
    accepted.map(RelaySocket::tls).map_err(|error| {
        let cause = match error.kind() {
            io::ErrorKind::UnexpectedEof => "it closed the connection".to_owned(),
            _ => describe(&error),
        };
        // A peer that closes without a byte was only a probe of the port.
        if has_spoken {
            state.lose(Loss::FailedHandshakes);
            tracepoint!(handshake_failed(SERVICE, peer, cause));
        } else if error.kind() == io::ErrorKind::TimedOut {
            tracepoint!(connection_dropped(SERVICE, peer, "it began no TLS handshake in time"));
        }
        cause
    })
}
