//! Opens the two ends of each connection, with or without TLS.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::ops::DerefMut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use jitstat_core::observation::Sender;
use jitstatd::tls;
use rustls::{
    ClientConfig, ClientConnection, ConnectionCommon, ServerConfig, ServerConnection, SideData,
    StreamOwned,
};
use socket2::SockRef;

use super::end::describe;
use crate::SimulatorOptions;

/// How often a thread that waits for long checks whether the run has failed.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// OpenJ9's own, on both ends.
const TIMEOUT: Duration = Duration::from_secs(30);
const READ_BUFFER: usize = 32 << 10;

/// One end of a connection.
pub trait WireChannel: BufRead {
    fn send(&mut self, frame: &[u8]) -> io::Result<()>;
    fn close(&mut self) -> io::Result<()>;
}

impl WireChannel for BufReader<TcpStream> {
    fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        self.get_mut().write_all(frame)
    }

    fn close(&mut self) -> io::Result<()> {
        self.get_ref().shutdown(Shutdown::Write)
    }
}

impl<C: DerefMut<Target = ConnectionCommon<S>>, S: SideData + 'static> WireChannel
    for StreamOwned<C, TcpStream>
{
    fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        self.write_all(frame).and_then(|()| self.flush())
    }

    fn close(&mut self) -> io::Result<()> {
        self.conn.send_close_notify();
        self.flush().and_then(|()| self.sock.shutdown(Shutdown::Write))
    }
}

pub struct Sockets {
    relay: SocketAddr,
    mock: TcpListener,
    jvm_tls: Option<Arc<ClientConfig>>,
    mock_tls: Option<Arc<ServerConfig>>,
    timeout: Duration,
    /// Until then, a refusal means that the relay is still starting.
    starting_until: Instant,
    opening: Mutex<u64>,
}

impl Sockets {
    pub fn new(options: &SimulatorOptions) -> anyhow::Result<Self> {
        let wire = &options.wire;
        let jvm_tls = options.tls.config(options.tls.tls_name.as_deref())?;
        let mock_tls = wire.mock_tls_cert.as_ref().zip(wire.mock_tls_key.as_ref());
        let mock_tls = mock_tls.map(|(cert, key)| tls::server_config(cert, key, None));

        let address = wire.mock_server.as_deref().context("--wire needs --mock-server")?;
        let mock = TcpListener::bind(resolve(address)?)
            .with_context(|| format!("cannot listen on {address} (--mock-server)"))?;
        SockRef::from(&mock).set_read_timeout(Some(POLL_INTERVAL))?;
        Ok(Self {
            relay: if address == options.server {
                mock.local_addr()?
            } else {
                resolve(&options.server)?
            },
            mock,
            jvm_tls: jvm_tls.map(Arc::new),
            mock_tls: mock_tls.transpose()?.map(Arc::new),
            timeout: TIMEOUT + wire.delay.iter().map(|&(_, delay)| delay).max().unwrap_or_default(),
            starting_until: Instant::now() + options.wait,
            opening: Mutex::new(0),
        })
    }

    /// The number of the next connection. Holding it keeps any other from opening, so that the
    /// mock knows which one it has accepted, and the relay numbers clients as the load does.
    pub fn next_connection(&self) -> MutexGuard<'_, u64> {
        let mut number = self.opening.lock().unwrap_or_else(PoisonError::into_inner);
        *number += 1;
        number
    }

    pub fn connect(&self) -> anyhow::Result<TcpStream> {
        loop {
            match TcpStream::connect_timeout(&self.relay, TIMEOUT) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    if Instant::now() >= self.starting_until {
                        bail!(
                            "nothing listens on {0}; start `jitstatd --relay {0} --upstream {1}`",
                            self.relay,
                            self.mock.local_addr()?
                        );
                    }
                    thread::sleep(POLL_INTERVAL / 5);
                }
                outcome => {
                    return outcome.with_context(|| format!("cannot connect to {}", self.relay));
                }
            }
        }
    }

    /// The mock's end of the connection that was just opened, on which `first` speaks first.
    pub fn accept(&self, first: Sender, given_up: impl Fn() -> bool) -> anyhow::Result<TcpStream> {
        let deadline = Instant::now() + TIMEOUT;
        while Instant::now() < deadline && !given_up() {
            let socket = match self.mock.accept() {
                Ok((socket, _)) => socket,
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    continue;
                }
                Err(error) => return Err(error).context("the mock cannot accept a connection"),
            };
            socket.set_read_timeout(Some(self.timeout))?;
            // A proxy's health check closes without a byte.
            if first == Sender::Server || matches!(socket.peek(&mut [0]), Ok(1)) {
                return Ok(socket);
            }
        }
        bail!(
            "nothing reached the mock on {}; is that the relay's --upstream?",
            self.mock.local_addr()?
        )
    }

    /// Shakes hands, if that end has TLS.
    pub fn channel(&self, end: Sender, socket: TcpStream) -> anyhow::Result<Box<dyn WireChannel>> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(self.timeout))?;
        socket.set_write_timeout(Some(self.timeout))?;
        match (end, &self.jvm_tls, &self.mock_tls) {
            (Sender::Client, Some(config), _) => {
                let tls = ClientConnection::new(config.clone(), self.relay.ip().into())?;
                shake_hands(tls, socket)
                    .with_context(|| format!("the TLS handshake with {} failed", self.relay))
            }
            (Sender::Server, _, Some(config)) => {
                let tls = ServerConnection::new(config.clone())?;
                shake_hands(tls, socket).context("the mock's TLS handshake with the relay failed")
            }
            _ => Ok(Box::new(BufReader::with_capacity(READ_BUFFER, socket))),
        }
    }
}

fn shake_hands<C, S>(mut tls: C, mut socket: TcpStream) -> anyhow::Result<Box<dyn WireChannel>>
where
    C: DerefMut<Target = ConnectionCommon<S>> + 'static,
    S: SideData + 'static,
{
    tls.complete_io(&mut socket).map_err(|error| anyhow!(describe(&error)))?;
    Ok(Box::new(StreamOwned::new(tls, socket)))
}

/// IPv4 first, as the relay chooses.
fn resolve(address: &str) -> anyhow::Result<SocketAddr> {
    let unknown = || format!("cannot find the host of {address}");
    address
        .to_socket_addrs()
        .with_context(unknown)?
        .min_by_key(SocketAddr::is_ipv6)
        .with_context(unknown)
}
