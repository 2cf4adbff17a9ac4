//! One of a relayed connection's two sockets, with or without TLS, and its errors in an
//! operator's words.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

pub const LARGE_READ: usize = 64 << 10;

thread_local! {
    /// A worker's connections share it, so that an idle one holds no buffer.
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; LARGE_READ]);
}

/// Both directions use it from one task, so the lock is never contended.
pub struct RelaySocket(Mutex<Either<TcpStream, Box<TlsStream<TcpStream>>>>);

pub fn configure(socket: SockRef<'_>) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    // With no idle timeout, only this finds a peer whose host has vanished.
    socket.set_keepalive(true)
}

/// Asks the kernel, since the runtime may not have heard yet.
pub fn has_input(socket: &TcpStream) -> bool {
    matches!(SockRef::from(socket).peek(&mut [MaybeUninit::uninit()]), Ok(1))
}

impl RelaySocket {
    pub fn plain(socket: TcpStream) -> Self {
        Self(Mutex::new(Either::Left(socket)))
    }

    pub fn tls(stream: impl Into<TlsStream<TcpStream>>) -> Self {
        Self(Mutex::new(Either::Right(Box::new(stream.into()))))
    }

    /// Appends one read to `bytes`, and returns its length. `limit` is asked once it can be made.
    pub async fn read(&self, bytes: &mut Vec<u8>, limit: impl Fn() -> usize) -> io::Result<usize> {
        poll_fn(|context| {
            READ_BUFFER.with_borrow_mut(|buffer| {
                let mut buffer = ReadBuf::new(&mut buffer[..limit()]);
                match ready!(Pin::new(&mut *self.0.lock()).poll_read(context, &mut buffer)) {
                    // OpenJ9 closes without a close_notify.
                    Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
                    result => result?,
                }
                bytes.extend_from_slice(buffer.filled());
                Poll::Ready(Ok(buffer.filled().len()))
            })
        })
        .await
    }

    /// Makes one write of it if there is room, and under TLS starts a new record.
    pub async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        poll_fn(|context| {
            let mut stream = self.0.lock();
            while !bytes.is_empty() {
                match ready!(Pin::new(&mut *stream).poll_write(context, bytes))? {
                    0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                    written => bytes = &bytes[written..],
                }
            }
            Pin::new(&mut *stream).poll_flush(context)
        })
        .await
    }

    /// Ends the stream to the peer, which may go on sending.
    pub async fn close(&self) {
        // It fails only on a broken connection, which the next read reports.
        let _ = poll_fn(|context| Pin::new(&mut *self.0.lock()).poll_shutdown(context)).await;
    }

    /// Like [`close`](Self::close), for a socket that is about to be dropped.
    pub fn close_now(&self) {
        self.close().now_or_never();
    }

    pub fn reset_when_dropped(&self) {
        let _ = self.with_tcp(|tcp| SockRef::from(tcp).set_linger(Some(Duration::ZERO)));
    }

    /// Whether bytes have yet to leave this host, so that a reset would destroy them.
    pub fn has_unsent_bytes(&self) -> bool {
        // From here on, the socket counts as writable only when all has left.
        #[cfg(target_os = "linux")]
        let _ = self.with_tcp(|tcp| SockRef::from(tcp).set_tcp_notsent_lowat(1));
        self.poll(PollFlags::OUT).is_empty()
    }

    /// Leaves the error in place, for a read to find behind the last bytes.
    fn is_broken(&self) -> bool {
        self.poll(PollFlags::empty()).contains(PollFlags::ERR)
    }

    /// For a socket that is not being read: ends within `period` after its connection breaks.
    pub async fn broken(&self, period: Duration) {
        while !self.is_broken() {
            tokio::time::sleep(period).await;
        }
    }

    pub fn with_tcp<T>(&self, work: impl FnOnce(&TcpStream) -> T) -> T {
        match &*self.0.lock() {
            Either::Left(tcp) => work(tcp),
            Either::Right(tls) => work(tls.get_ref().0),
        }
    }

    fn poll(&self, flags: PollFlags) -> PollFlags {
        self.with_tcp(|tcp| {
            let mut sockets = [PollFd::new(tcp, flags)];
            let _ = rustix::event::poll(&mut sockets, Some(&Timespec::default()));
            sockets[0].revents()
        })
    }
}

/// An error with its remedy, where one is known.
pub fn describe(error: &io::Error) -> String {
    if matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE)) {
        return format!(
            "{error}; each connection takes two, so raise the limit (ulimit -n, LimitNOFILE)"
        );
    }
    crate::tls::explain_io(error)
}

/// Gives `work` a time limit, whose error says that `what` took too long.
pub async fn within<T>(
    limit: Duration,
    what: &str,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        let rounded = Duration::from_millis(limit.as_millis().next_multiple_of(100) as u64);
        let cause = format!("{what} took over {}", humantime::format_duration(rounded));
        Err(io::Error::new(ErrorKind::TimedOut, cause))
    })
}
