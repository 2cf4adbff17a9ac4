//! Opens the daemon's ports.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use anyhow::anyhow;
use socket2::{Domain, Socket, Type};

/// The kernel lowers this to its own limit.
const BACKLOG: i32 = 4096;

/// A non-blocking listener. `flag` is the one that gave the address.
pub fn bind(address: &str, flag: &str) -> anyhow::Result<TcpListener> {
    let bind_first = || {
        let mut resolved: Vec<SocketAddr> = address.to_socket_addrs()?.collect();
        // OpenJ9 speaks IPv4 only, so `localhost` had better mean that.
        resolved.sort_by_key(SocketAddr::is_ipv6);
        listen(*resolved.first().ok_or(io::ErrorKind::AddrNotAvailable)?)
    };
    bind_first().map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => {
            anyhow!("{address} is already in use; stop what listens there, or choose another address with {flag}")
        }
        _ => anyhow!("cannot listen on {address} ({flag}): {error}"),
    })
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
