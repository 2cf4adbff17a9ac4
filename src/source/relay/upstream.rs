//! Where the JITServer is.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::Arc;
use std::{fmt, io};

use rustls::pki_types::ServerName;

use crate::printable::printable;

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
    /// Its address, if that takes no look-up.
    pub(super) fn literal(&self) -> Option<SocketAddr> {
        self.address.parse().ok()
    }

    /// Blocks. IPv4 comes first, since JITServer listens on nothing else.
    pub(super) fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let mut addresses: Vec<_> = self.address.to_socket_addrs()?.collect();
        addresses.sort_by_key(SocketAddr::is_ipv6);
        Ok(addresses)
    }

    /// Whether it is known to lead back to `listener`. May block for a look-up.
    pub fn is_relay_at(&self, listener: SocketAddr) -> bool {
        let has_same_port = self.address.rsplit(':').next().and_then(|port| port.parse().ok())
            == Some(listener.port());
        has_same_port
            && self
                .resolve()
                .is_ok_and(|all| all.first().is_some_and(|&first| reaches(first, listener)))
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.address))
    }
}

/// Whether a connection to `target` would arrive at a listener on this host.
pub(super) fn reaches(target: SocketAddr, listener: SocketAddr) -> bool {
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
