//! A relay in the test's own process, and the two ends that talk through it.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use jitstat_core::catalog::{Naming, Protocol};
use jitstat_core::observation::{Level, Sender, Source};
use jitstat_core::recorder::{Limits, Recorder};
use jitstat_core::snapshot::Snapshot;
use jitstat_core::wire::{ByteOrder, Frame, Version};
use jitstatd::relay::{Relay, RelaySettings, RelayTimeouts, Upstream};
use jitstatd::tap::Tap;
use rustix::event::{PollFd, PollFlags, poll};
use socket2::{Domain, SockRef, Socket, Type};
use tokio_util::sync::CancellationToken;

use crate::support::{DEADLINE, eventually};

/// The wait for what must not happen, and a timeout that a test lets expire. No test may need
/// anything to happen within it.
pub const SHORT: Duration = Duration::from_millis(50);

// The ids are those of OpenJ9 0.56.
pub fn request(client: u64, length: u32) -> Vec<u8> {
    let version = Version { protocol: Protocol { major: 1, minor: 89 }, java: 8 };
    noisy(Frame::request(8, length, client, Level::Warm).stating(version))
}

pub fn code(length: u32) -> Vec<u8> {
    noisy(Frame::plain(0, length))
}

pub fn query(length: u32) -> Vec<u8> {
    query_of(14, length)
}

pub fn query_of(type_id: u16, length: u32) -> Vec<u8> {
    noisy(Frame::plain(type_id, length))
}

pub fn session_terminate(client: u64) -> Vec<u8> {
    noisy(Frame::session_terminate(10, client))
}

fn noisy(frame: Frame) -> Vec<u8> {
    let mut bytes = vec![0; frame.length as usize];
    fastrand::Rng::with_seed(frame.length.into()).fill(&mut bytes);
    frame.encode_over(ByteOrder::Little, &mut bytes);
    bytes
}

/// A port that is ours, and refuses connections until it listens.
pub struct MockServer(Socket);

impl MockServer {
    pub fn down() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        // So that a program can listen there instead.
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(socket)
    }

    pub fn up() -> Self {
        let server = Self::down();
        server.listen();
        server
    }

    pub fn listen(&self) {
        self.0.listen(4096).unwrap();
    }

    /// Its connections then take only a few KiB before they are read.
    pub fn shrink_buffers(&self) {
        self.0.set_recv_buffer_size(4096).unwrap();
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }

    pub fn accept(&self) -> TcpStream {
        prepared(self.0.accept().unwrap().0.into())
    }

    /// Closes the connections that have not been accepted.
    pub fn drop_waiting(&self) {
        self.0.set_nonblocking(true).unwrap();
        while self.0.accept().is_ok() {}
        self.0.set_nonblocking(false).unwrap();
    }

    /// Both ends of a connection through the relay at `address`.
    pub fn pair(&self, address: impl std::net::ToSocketAddrs) -> (TcpStream, TcpStream) {
        (connect(address), self.accept())
    }
}

pub struct Rig {
    pub address: SocketAddr,
    pub server: MockServer,
    recorder: Arc<Recorder>,
    relay: Arc<Relay>,
    stop: CancellationToken,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(MockServer::up(), |_| {})
    }

    pub fn with(server: MockServer, adjust: impl FnOnce(&mut RelaySettings)) -> Self {
        let upstream = Upstream { address: server.address().to_string(), tls: None };
        let timeouts = RelayTimeouts { connect: DEADLINE, reset: DEADLINE, stall: 2 * DEADLINE };
        let mut settings = RelaySettings {
            upstream,
            tls: None,
            spin: Duration::ZERO,
            timeouts,
            max_connections: 10_000,
        };
        adjust(&mut settings);
        let (listener, recorder) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Recorder::new(Limits::default()));
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let tap = Tap::new(&recorder, &Naming::default(), Source::Relay);
        let stop = CancellationToken::new();
        let relay = Relay::start(listener, settings, recorder.clone(), tap, stop.clone()).unwrap();
        Self { address, server, recorder, relay, stop }
    }

    pub fn pair(&self) -> (TcpStream, TcpStream) {
        self.server.pair(self.address)
    }

    /// Like [`pair`](Self::pair), but tries again for as long as the relay refuses.
    pub fn pair_once_admitted(&self) -> (TcpStream, TcpStream) {
        eventually("the relay to admit a JVM", || {
            let jvm = connect(self.address);
            let mut ends =
                [PollFd::new(&self.server.0, PollFlags::IN), PollFd::new(&jvm, PollFlags::IN)];
            poll(&mut ends, Some(&DEADLINE.try_into().unwrap())).unwrap();
            let is_admitted = !ends[0].revents().is_empty();
            is_admitted.then(|| (jvm, self.server.accept()))
        })
    }

    pub fn snapshot(&self) -> Snapshot {
        self.recorder.snapshot()
    }

    /// Drains the relay, so that all that it has forwarded is counted.
    pub fn finish(self) -> Snapshot {
        self.drain(DEADLINE);
        self.snapshot()
    }

    fn drain(&self, limit: Duration) {
        self.stop.cancel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async { self.relay.finish(tokio::time::sleep(limit)).await });
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.drain(Duration::ZERO);
    }
}

pub fn connect(address: impl std::net::ToSocketAddrs) -> TcpStream {
    prepared(TcpStream::connect(address).unwrap())
}

fn prepared(socket: TcpStream) -> TcpStream {
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket.set_write_timeout(Some(DEADLINE)).unwrap();
    socket
}

#[track_caller]
pub fn expect(to: &mut impl Read, bytes: &[u8]) {
    let mut received = vec![0; bytes.len()];
    to.read_exact(&mut received).unwrap();
    assert!(received == bytes, "the bytes were changed");
}

#[track_caller]
pub fn pass(from: &mut impl Write, to: &mut impl Read, bytes: &[u8]) {
    from.write_all(bytes).unwrap();
    expect(to, bytes);
}

/// A request, a query, its answer, and the code.
#[track_caller]
pub fn compile(jvm: &mut (impl Read + Write), server: &mut (impl Read + Write), client: u64) {
    pass(jvm, server, &request(client, 2000));
    pass(server, jvm, &query(32));
    pass(jvm, server, &query(68));
    pass(server, jvm, &code(20_000));
}

#[track_caller]
pub fn expect_silence(socket: &TcpStream) {
    socket.set_read_timeout(Some(SHORT)).unwrap();
    assert_eq!(socket.peek(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
}

/// It may have bytes to read, but is not reset for as long as a relay would delay a reset.
#[track_caller]
pub fn expect_no_reset(socket: &TcpStream) {
    let mut errors = [PollFd::new(socket, PollFlags::empty())];
    assert_eq!(poll(&mut errors, Some(&(2 * SHORT).try_into().unwrap())), Ok(0));
}

pub fn next_read(socket: &mut impl Read) -> Result<usize, ErrorKind> {
    socket.read(&mut [0; 64]).map_err(|error| error.kind())
}

/// An orderly close, or a reset.
#[track_caller]
pub fn expect_end(socket: &mut impl Read) {
    let read = next_read(socket);
    assert!(matches!(read, Ok(0) | Err(ErrorKind::ConnectionReset)), "{read:?}");
}

pub fn reset(socket: TcpStream) {
    SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
}

/// Writes `bytes` until the peer has taken nothing for a while, and returns how many it took.
pub fn write_until_stalled(socket: &mut TcpStream, bytes: &[u8]) -> usize {
    socket.set_write_timeout(Some(SHORT)).unwrap();
    let mut written = 0;
    while let Ok(count @ 1..) = socket.write(&bytes[written..]) {
        written += count;
    }
    socket.set_write_timeout(Some(DEADLINE)).unwrap();
    written
}

pub fn count(snapshot: &Snapshot, sender: Sender, name: &str) -> u64 {
    snapshot.total.table(Some(sender)).map_or(0, |table| table.count_of(name))
}
