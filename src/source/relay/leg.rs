//! One of a relayed connection's two sockets, with or without TLS.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustix::event::{PollFd, PollFlags, Timespec};
use socket2::SockRef;

use super::backlog::{Backlog, Budget, LARGE_READ};

/// A worker's buffer for reading, which all its connections share.
pub struct Inbox {
    raw: Vec<u8>,
    decrypted: Vec<u8>,
}

impl Default for Inbox {
    fn default() -> Self {
        Self { raw: vec![0; LARGE_READ], decrypted: Vec::new() }
    }
}

/// How a peer stopped sending.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Closed,
    Reset,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outflow {
    Open,
    /// Shut as soon as the backlog has gone.
    Closing,
    Shut,
}

pub struct Leg {
    socket: TcpStream,
    tls: Option<Box<rustls::Connection>>,
    backlog: Backlog,
    outflow: Outflow,
    /// There may be something to read. Events come only when that changes, so it is remembered.
    readable: bool,
    /// The end of the stream is waiting behind the data, and will have no event of its own.
    hung_up: bool,
    pub has_spoken: bool,
    pub end: Option<End>,
    /// After it nothing can be sent, but what arrived before it can still be read.
    pub failure: Option<io::Error>,
}

pub fn enlist(socket: &mut TcpStream, registry: &Registry, token: Token) -> io::Result<()> {
    socket.set_nodelay(true)?;
    // With no idle timeout, only this finds a peer whose host has vanished.
    SockRef::from(&*socket).set_keepalive(true)?;
    registry.register(socket, token, Interest::READABLE | Interest::WRITABLE)
}

impl Leg {
    pub fn new(socket: TcpStream, tls: Option<rustls::Connection>, budget: Arc<Budget>) -> Self {
        let tls = tls.map(|mut tls| {
            // What it encrypts is taken out at once, and the backlog has its own bound.
            tls.set_buffer_limit(None);
            Box::new(tls)
        });
        Self {
            socket,
            tls,
            backlog: Backlog::new(budget),
            outflow: Outflow::Open,
            readable: true,
            hung_up: false,
            has_spoken: false,
            end: None,
            failure: None,
        }
    }

    pub fn notice(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        if event.is_error() {
            let error = self.socket.take_error().unwrap_or_else(Some);
            self.check(error.map_or(Ok(()), Err));
        }
        if !self.backlog.is_empty() && event.is_writable() {
            let flushed = self.backlog.flush(&mut self.socket);
            self.check(flushed);
            self.shut_if_due();
        }
    }

    /// For when the answer cannot wait for an event.
    pub fn assume_readable(&mut self) {
        self.readable = true;
    }

    pub fn may_have_input(&self) -> bool {
        self.readable && self.end.is_none()
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// Whether more may be sent.
    pub fn is_clear(&self) -> bool {
        self.backlog.is_empty() && self.failure.is_none() && !self.is_handshaking()
    }

    pub fn is_shut(&self) -> bool {
        self.outflow == Outflow::Shut
    }

    /// Reads the socket once, and returns `held` followed by what came.
    pub fn receive<'a>(&mut self, held: &[u8], inbox: &'a mut Inbox) -> &'a [u8] {
        let raw = &mut inbox.raw[..self.backlog.read_size()];
        if self.tls.is_none() {
            let (front, room) = raw.split_at_mut(held.len());
            front.copy_from_slice(held);
            let count = self.read(room);
            return &raw[..held.len() + count];
        }
        let count = self.read(raw);
        inbox.decrypted.clear();
        inbox.decrypted.extend_from_slice(held);
        let closed = self
            .tls
            .as_mut()
            .map_or(Ok(false), |tls| decrypt(tls, &raw[..count], &mut inbox.decrypted));
        // The next step of the handshake, or an alert.
        self.send_records(&mut Vec::new());
        match closed {
            Ok(false) => {}
            Ok(true) => self.end = Some(End::Closed),
            Err(error) => (self.end, self.failure) = (Some(End::Reset), Some(error)),
        }
        &inbox.decrypted
    }

    /// Makes one write of it, and under TLS starts a new record.
    pub fn send(&mut self, bytes: &[u8], records: &mut Vec<u8>) {
        let Some(tls) = &mut self.tls else { return self.send_raw(bytes) };
        let accepted = tls.writer().write_all(bytes);
        self.check(accepted);
        self.send_records(records);
    }

    /// Ends the stream to the peer, behind all that has been sent. The peer may go on sending.
    pub fn close(&mut self) {
        if self.outflow != Outflow::Open {
            return;
        }
        self.outflow = Outflow::Closing;
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            self.send_records(&mut Vec::new());
        }
        self.shut_if_due();
    }

    /// Whether bytes have yet to leave this host, so that a reset would destroy them.
    pub fn has_unsent_bytes(&self) -> bool {
        // From here on, the socket counts as writable only when all has left.
        #[cfg(target_os = "linux")]
        let _ = SockRef::from(&self.socket).set_tcp_notsent_lowat(1);
        let mut socket = [PollFd::new(&self.socket, PollFlags::OUT)];
        !self.backlog.is_empty()
            || rustix::event::poll(&mut socket, Some(&Timespec::default())) == Ok(0)
    }

    pub fn reset_when_dropped(&self) {
        let _ = SockRef::from(&self.socket).set_linger(Some(Duration::ZERO));
    }

    fn read(&mut self, room: &mut [u8]) -> usize {
        match self.socket.read(room) {
            Ok(0) => {
                // A reset that follows an orderly close is reported as a broken pipe.
                let is_orderly =
                    self.failure.as_ref().is_none_or(|error| error.kind() == ErrorKind::BrokenPipe);
                self.end = Some(if is_orderly { End::Closed } else { End::Reset });
            }
            Ok(count) => {
                // A short read has emptied the socket, so a second one would be wasted.
                self.readable = count == room.len() || self.hung_up;
                self.has_spoken = true;
                return count;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.readable = false,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => {
                self.end = Some(End::Reset);
                self.check(Err(error));
            }
        }
        0
    }

    fn send_records(&mut self, records: &mut Vec<u8>) {
        let Some(tls) = &mut self.tls else { return };
        records.clear();
        while tls.wants_write() && tls.write_tls(records).is_ok() {}
        self.send_raw(records);
    }

    fn send_raw(&mut self, bytes: &[u8]) {
        if self.failure.is_none() && !self.is_shut() {
            let sent = self.backlog.send(&mut self.socket, bytes);
            self.check(sent);
        }
    }

    fn shut_if_due(&mut self) {
        if self.outflow == Outflow::Closing && self.backlog.is_empty() {
            self.outflow = Outflow::Shut;
            // It fails only on a broken connection, which an event reports.
            let _ = self.socket.shutdown(Shutdown::Write);
        }
    }

    fn check(&mut self, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            self.failure.get_or_insert(error);
            self.backlog.clear();
            (self.readable, self.hung_up) = (true, true);
        }
    }
}

/// Returns whether the peer has said that it sends no more.
fn decrypt(
    tls: &mut rustls::Connection,
    mut raw: &[u8],
    decrypted: &mut Vec<u8>,
) -> io::Result<bool> {
    loop {
        let state = tls.process_new_packets();
        // Records that came before a faulty one are still good.
        let mut reader = tls.reader();
        while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
            decrypted.extend_from_slice(chunk);
            let count = chunk.len();
            reader.consume(count);
        }
        let closed = state.map_err(io::Error::other)?.peer_has_closed();
        if closed || raw.is_empty() {
            return Ok(closed);
        }
        tls.read_tls(&mut raw)?;
    }
}
