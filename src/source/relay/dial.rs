//! Opens the upstream leg for one JVM's connection.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Instant;

use mio::net::TcpStream;
use mio::{Registry, Token};
use rustls::ClientConnection;

use super::errors::timed_out;
use super::leg::{self, Leg};
use super::{Shared, upstream};

pub struct Dial {
    socket: TcpStream,
    /// Present once the socket is connected.
    tls: Option<Box<ClientConnection>>,
    others: std::vec::IntoIter<SocketAddr>,
    /// When the next address is tried, so that a silent one does not use up all the time.
    pub turn_ends: Instant,
    deadline: Instant,
}

pub enum Dialled {
    Waiting(Dial),
    Open(Leg),
}

/// What a dial needs of its worker.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub shared: &'a Shared,
    pub registry: &'a Registry,
    pub token: Token,
}

impl Dial {
    pub fn start(
        addresses: Vec<SocketAddr>,
        deadline: Instant,
        line: Line<'_>,
    ) -> io::Result<Self> {
        Self::next(
            addresses.into_iter(),
            io::Error::other("the name has no address"),
            deadline,
            line,
        )
    }

    pub fn advance(mut self, line: Line<'_>) -> io::Result<Dialled> {
        let error = match self.is_open(line.shared) {
            Ok(true) => {
                let tls = self.tls.map(|tls| rustls::Connection::from(*tls));
                return Ok(Dialled::Open(Leg::new(self.socket, tls, line.shared.budget.clone())));
            }
            Ok(false) if Instant::now() < self.turn_ends => return Ok(Dialled::Waiting(self)),
            Ok(false) if self.tls.is_some() => {
                timed_out("the TLS handshake", line.shared.settings.patience)
            }
            Ok(false) => timed_out("connecting", line.shared.settings.patience),
            Err(error) => error,
        };
        // A server has answered, and a refusal from its other addresses would hide what is wrong.
        if self.tls.is_some() {
            return Err(error);
        }
        Self::next(self.others, error, self.deadline, line).map(Dialled::Waiting)
    }

    fn next(
        mut addresses: std::vec::IntoIter<SocketAddr>,
        mut error: io::Error,
        deadline: Instant,
        line: Line<'_>,
    ) -> io::Result<Self> {
        while let Some(address) = addresses.next() {
            match connect(address, line) {
                Ok(socket) => {
                    let (now, turns) =
                        (Instant::now(), u32::try_from(addresses.len() + 1).unwrap_or(u32::MAX));
                    let turn_ends = now + deadline.saturating_duration_since(now) / turns;
                    return Ok(Self { socket, tls: None, others: addresses, turn_ends, deadline });
                }
                Err(latest) => error = latest,
            }
        }
        Err(error)
    }

    fn is_open(&mut self, shared: &Shared) -> io::Result<bool> {
        if self.tls.is_none() {
            if let Some(error) = self.socket.take_error()? {
                return Err(error);
            }
            let Ok(peer) = self.socket.peer_addr() else { return Ok(false) };
            // With nothing listening on a local port, TCP can connect a socket to itself.
            if peer == self.socket.local_addr()? {
                return Err(ErrorKind::ConnectionRefused.into());
            }
            let Some(tls) = &shared.settings.upstream.tls else { return Ok(true) };
            let name = tls.host_name.clone().unwrap_or_else(|| peer.ip().into());
            self.tls = Some(Box::new(
                ClientConnection::new(tls.config.clone(), name).map_err(io::Error::other)?,
            ));
            self.turn_ends = self.deadline;
        }
        self.tls.as_mut().map_or(Ok(true), |tls| shake_hands(tls, &mut self.socket))
    }
}

fn connect(address: SocketAddr, line: Line<'_>) -> io::Result<TcpStream> {
    if upstream::reaches(address, line.shared.address) {
        return Err(io::Error::other("it is the relay's own address"));
    }
    let mut socket = {
        let _spare_is_safe = line.shared.spare_in_use.read();
        TcpStream::connect(address)?
    };
    leg::enlist(&mut socket, line.registry, line.token)?;
    Ok(socket)
}

/// Returns whether the handshake is complete.
fn shake_hands(tls: &mut ClientConnection, socket: &mut TcpStream) -> io::Result<bool> {
    while tls.is_handshaking() {
        let Err(error) = tls.complete_io(socket) else { continue };
        return match error.kind() {
            ErrorKind::WouldBlock => Ok(!tls.is_handshaking()),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => Err(io::Error::other(
                "it closed the connection during the TLS handshake; if it has no TLS, leave out --upstream-root-certs",
            )),
            _ => Err(error),
        };
    }
    Ok(true)
}
