//! Finds the JITServer, and connects to it.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jitstat_core::fmt::printable;
use rustls::pki_types::ServerName;
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::socket::{self, RelaySocket, within};

pub struct Upstream {
    /// `HOST:PORT`. A name is looked up for each connection, since a server may come back elsewhere.
    pub address: String,
    pub tls: Option<UpstreamTls>,
}

pub struct UpstreamTls {
    pub config: Arc<rustls::ClientConfig>,
    /// Sent in the handshake. OpenJ9's client sends none.
    pub host_name: Option<ServerName<'static>>,
}

impl Upstream {
    /// Opens a connection within `limit`, for the relay that listens at `relay`.
    pub(super) async fn connect(
        &self,
        relay: SocketAddr,
        limit: Duration,
    ) -> io::Result<RelaySocket> {
        let start = Instant::now();
        let left = || limit.saturating_sub(start.elapsed());
        let addresses = within(limit, "looking its name up", self.look_up()).await?;
        let mut error = io::Error::other("the name has no address");
        for (untried, &address) in (1..=addresses.len() as u32).rev().zip(&addresses) {
            // Each gets its share, so that a silent one does not use up all the time.
            let connecting = connect_tcp(address, relay);
            match (within(left() / untried, "connecting", connecting).await, &self.tls) {
                (Ok(socket), None) => return Ok(RelaySocket::plain(socket)),
                // A server has answered, and a refusal from its other addresses would hide what is wrong.
                (Ok(socket), Some(tls)) => {
                    return within(left(), "the TLS handshake", tls.connect(socket)).await;
                }
                (Err(latest), _) => error = latest,
            }
        }
        Err(error)
    }

    async fn look_up(&self) -> io::Result<Vec<SocketAddr>> {
        if let Ok(literal) = self.address.parse() {
            return Ok(vec![literal]);
        }
        let name = self.address.clone();
        AbortOnDropHandle::new(tokio::task::spawn_blocking(move || resolve(&name))).await?
    }

    /// Whether it is known to lead back to `listener`. May block for a look-up.
    pub fn is_relay_at(&self, listener: SocketAddr) -> bool {
        let has_same_port = self.address.rsplit(':').next().and_then(|port| port.parse().ok())
            == Some(listener.port());
        has_same_port
            && resolve(&self.address)
                .is_ok_and(|all| all.first().is_some_and(|&first| reaches(first, listener)))
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.address))
    }
}

impl UpstreamTls {
    async fn connect(&self, socket: TcpStream) -> io::Result<RelaySocket> {
        let name = self.host_name.clone().unwrap_or(socket.peer_addr()?.ip().into());
        let stream = TlsConnector::from(self.config.clone()).connect(name, socket).await;
        stream.map(RelaySocket::tls).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => io::Error::other(
                "it closed the connection during the TLS handshake; if it has no TLS, leave out --upstream-root-certs",
            ),
            _ => error,
        })
    }
}

/// Blocks. IPv4 comes first, since JITServer listens on nothing else.
fn resolve(name: &str) -> io::Result<Vec<SocketAddr>> {
    let mut addresses: Vec<_> = name.to_socket_addrs()?.collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    Ok(addresses)
}

async fn connect_tcp(address: SocketAddr, relay: SocketAddr) -> io::Result<TcpStream> {
    if reaches(address, relay) {
        return Err(io::Error::other("it is the relay's own address"));
    }
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket::configure((&socket).into())?;
    let stream = socket.connect(address).await?;
    // With nothing listening on a local port, TCP can connect a socket to itself.
    if stream.local_addr()? == address {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Ok(stream)
}

/// Whether a connection to `target` would arrive at a listener on this host.
fn reaches(target: SocketAddr, listener: SocketAddr) -> bool {
    if target.port() != listener.port() {
        return false;
    }
    let target = match target.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        target => target,
    };
    let is_local = || UdpSocket::bind((target, 0)).is_ok();
    match listener.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => target.is_ipv4() && is_local(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => is_local(),
        listener => listener == target,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_relays_own_address_is_known_in_any_spelling() {
        let reaches = |target: &str, listener: &str| {
            reaches(target.parse().unwrap(), listener.parse().unwrap())
        };
        assert!(reaches("127.0.0.1:9", "127.0.0.1:9"));
        assert!(reaches("0.0.0.0:9", "127.0.0.1:9"));
        assert!(reaches("[::ffff:127.0.0.1]:9", "127.0.0.1:9"));
        assert!(reaches("127.0.0.1:9", "0.0.0.0:9"));
        assert!(reaches("127.0.0.1:9", "[::]:9"));
        assert!(!reaches("127.0.0.1:8", "0.0.0.0:9"));
        assert!(!reaches("127.0.0.2:9", "127.0.0.1:9"));
        assert!(!reaches("[::1]:9", "0.0.0.0:9"));
    }
}
