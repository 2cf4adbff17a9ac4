//! Takes connections from JVMs, and gives each to the least busy worker.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};

use super::errors::{describe, is_out_of_descriptors};
use super::mailbox::{Mailbox, Order};
use super::{SERVICE, Shared};
use crate::stats::Loss;
use crate::tracepoints::tracepoint;

const LISTENER: Token = Token(0);
const STOP: Token = Token(1);
/// More than the listener's queue holds, yet finite, so that a flood cannot put off a stop.
const ACCEPTS_PER_TURN: usize = 8192;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub struct Acceptor {
    poll: Poll,
    listener: TcpListener,
    shared: Arc<Shared>,
    workers: Vec<Arc<Mailbox>>,
    /// Given up when descriptors run out, so that a JVM can be turned away instead of left waiting.
    spare: Option<File>,
}

impl Acceptor {
    /// The waker stops it.
    pub fn new(
        listener: std::net::TcpListener,
        shared: Arc<Shared>,
        workers: Vec<Arc<Mailbox>>,
    ) -> io::Result<(Self, Waker)> {
        let (poll, mut listener) = (Poll::new()?, TcpListener::from_std(listener));
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let waker = Waker::new(poll.registry(), STOP)?;
        Ok((Self { poll, listener, shared, workers, spare: spare_descriptor() }, waker))
    }

    pub fn run(mut self) -> io::Result<()> {
        let outcome = self.accept_until_stopped();
        drop(self.listener);
        self.workers.iter().for_each(|worker| worker.post(Order::Drain));
        outcome
    }

    fn accept_until_stopped(&mut self) -> io::Result<()> {
        let (mut events, mut pause) = (Events::with_capacity(2), None);
        loop {
            match self.poll.poll(&mut events, pause) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            // Even at a stop: a JVM that has just exited may have left its last message in the queue.
            pause = self.accept_waiting();
            if events.iter().any(|event| event.token() == STOP) {
                return Ok(());
            }
        }
    }

    /// Returns when to try again, unless the queue is empty.
    fn accept_waiting(&mut self) -> Option<Duration> {
        for _ in 0..ACCEPTS_PER_TURN {
            if self.spare.is_none() {
                self.spare = spare_descriptor();
            }
            let outcome = match self.listener.accept() {
                Ok((socket, peer)) => {
                    self.admit(socket, peer);
                    Ok(())
                }
                Err(error) if is_out_of_descriptors(&error) => self.turn_away(error),
                Err(error) => Err(error),
            };
            let Err(error) = outcome else { continue };
            match error.kind() {
                ErrorKind::WouldBlock => return None,
                ErrorKind::ConnectionAborted | ErrorKind::Interrupted => {}
                _ => {
                    tracepoint!(accept_failed(SERVICE, describe(&error)));
                    return Some(PAUSE_AFTER_ERROR);
                }
            }
        }
        Some(Duration::ZERO)
    }

    fn admit(&self, socket: TcpStream, peer: SocketAddr) {
        let limit = self.shared.recorder.limits().connections;
        if self.workers.iter().map(|worker| worker.open()).sum::<usize>() >= limit {
            self.shared.lose(Loss::RefusedConnections);
            tracepoint!(connection_refused(SERVICE, peer, limit));
        } else if let Some(worker) = self.workers.iter().min_by_key(|worker| worker.open()) {
            tracepoint!(connection_opened(SERVICE, peer));
            worker.hand_over(socket, SocketAddr::new(peer.ip().to_canonical(), peer.port()));
        }
    }

    fn turn_away(&mut self, shortage: io::Error) -> io::Result<()> {
        let _workers_wait = self.shared.spare_in_use.write();
        if self.spare.take().is_none() {
            return Err(shortage);
        }
        let outcome = self.listener.accept().map(|_closed_on_return| {
            self.shared.lose(Loss::RefusedConnections);
            tracepoint!(accept_failed(SERVICE, describe(&shortage)));
        });
        self.spare = spare_descriptor();
        outcome
    }
}

fn spare_descriptor() -> Option<File> {
    File::open("/").ok()
}
