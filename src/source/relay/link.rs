//! A JVM's connection joined to the upstream's: forwards, counts, and passes on how it ends.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::event::Event;

use super::errors::{describe, timed_out};
use super::leg::{End, Inbox, Leg};
use super::{SERVICE, Shared};
use crate::clock;
use crate::observation::Sender;
use crate::source::watch::Conversation;
use crate::stats::Loss;
use crate::tracepoints::tracepoint;

/// A reset waits this long behind the last bytes, since it may destroy what its receiver has not
/// read, or fail a TLS handshake that the receiver is still finishing.
const RESET_DELAY: Duration = Duration::from_millis(50);

/// A worker's buffers. A connection has none of its own unless a peer is slow.
#[derive(Default)]
pub struct Buffers {
    inbox: Inbox,
    records: Vec<u8>,
}

pub enum Progress {
    Waiting,
    /// There is more to read, after the other connections have had their turn.
    Unfinished,
    Ended(String),
}

pub struct Link {
    /// Dropped before the sockets, so that a peer that sees the close finds everything counted.
    conversation: Conversation,
    peer: SocketAddr,
    /// By sender, as are the next.
    legs: [Leg; 2],
    /// The first bytes of a frame, while they are too few for OpenJ9's first read.
    held: [Vec<u8>; 2],
    handshake_deadline: Option<Instant>,
    reset: Option<Reset>,
}

/// A reset on its way from one leg to the other.
struct Reset {
    next_try: Instant,
    deadline: Instant,
}

impl Link {
    pub fn new(client: Leg, server: Leg, peer: SocketAddr, shared: &Shared) -> Self {
        Self {
            conversation: shared.watch.open(peer),
            peer,
            handshake_deadline: client
                .is_handshaking()
                .then(|| Instant::now() + shared.settings.patience),
            legs: [client, server],
            held: Default::default(),
            reset: None,
        }
    }

    pub fn notice(&mut self, sender: Sender, event: &Event) {
        self.legs[sender as usize].notice(event);
    }

    pub fn assume_readable(&mut self) {
        self.legs.iter_mut().for_each(Leg::assume_readable);
    }

    /// When it must advance even without an event.
    pub fn alarm(&self) -> Option<Instant> {
        self.reset.as_ref().map(|reset| reset.next_try).or(self.handshake_deadline)
    }

    pub fn advance(&mut self, buffers: &mut Buffers, shared: &Shared) -> Progress {
        for sender in Sender::BOTH {
            if self.can_forward(sender) {
                self.forward(sender, buffers);
            }
        }
        if let Some(cause) = self.check_handshake(shared).or_else(|| self.check_end(shared)) {
            Progress::Ended(cause)
        } else if Sender::BOTH.into_iter().any(|sender| self.can_forward(sender)) {
            Progress::Unfinished
        } else {
            Progress::Waiting
        }
    }

    /// Closes both legs, unless that would cut something off. Returns whether it did.
    pub fn close_if_idle(&mut self) -> bool {
        let is_quiet = self.legs.iter().all(Leg::is_clear) && self.held.iter().all(Vec::is_empty);
        let is_idle =
            self.handshake_deadline.is_some() || (is_quiet && !self.conversation.in_flight());
        if is_idle {
            self.legs.iter_mut().for_each(Leg::close);
        }
        is_idle
    }

    fn can_forward(&self, sender: Sender) -> bool {
        self.legs[sender as usize].may_have_input() && self.legs[sender.peer() as usize].is_clear()
    }

    fn forward(&mut self, sender: Sender, buffers: &mut Buffers) {
        let [client, server] = &mut self.legs;
        let (from, to) = if sender == Sender::Client { (client, server) } else { (server, client) };
        let held = &mut self.held[sender as usize];
        let mut rest = from.receive(held, &mut buffers.inbox);
        let time_us = clock::now_us();
        while !rest.is_empty() {
            let length = match self.conversation.piece(sender, rest) {
                0 if from.end.is_none() => break,
                0 => rest.len(),
                length => length,
            };
            let (piece, later) = rest.split_at(length);
            if self.conversation.messages() == 0 {
                // This numbers the client, which must not come after one that the server met later.
                self.conversation.bytes(sender, piece, time_us);
                to.send(piece, &mut buffers.records);
            } else {
                to.send(piece, &mut buffers.records);
                self.conversation.bytes(sender, piece, time_us);
            }
            rest = later;
        }
        rest.clone_into(held);
        if from.end == Some(End::Closed) {
            to.close();
        }
    }

    /// Returns why the connection ends, if the JVM's TLS handshake cannot be finished.
    fn check_handshake(&mut self, shared: &Shared) -> Option<String> {
        let deadline = self.handshake_deadline?;
        let [client, server] = &mut self.legs;
        if !client.is_handshaking() {
            self.handshake_deadline = None;
            return None;
        }
        if let Some(failure) = &server.failure {
            return Some(format!("the server's side failed: {}", describe(failure)));
        }
        let error = match client.end {
            Some(_) => client
                .failure
                .take()
                .unwrap_or_else(|| io::Error::other("it closed the connection")),
            None if Instant::now() >= deadline => timed_out("it", shared.settings.patience),
            None => return None,
        };
        // Otherwise it was only a probe of the port.
        if client.has_spoken {
            shared.lose(Loss::FailedHandshakes);
            tracepoint!(handshake_failed(SERVICE, self.peer, describe(&error)));
        }
        server.close();
        Some(describe(&error))
    }

    /// Returns why the connection ends, if it has nothing left to deliver.
    fn check_end(&mut self, shared: &Shared) -> Option<String> {
        if self.legs.iter().all(Leg::is_shut) {
            return Some("closed by both ends".to_owned());
        }
        let failed = |sender: Sender| Some((sender, self.legs[sender as usize].failure.as_ref()?));
        let (sender, failure) = Sender::BOTH.into_iter().find_map(failed)?;
        let (broken, other) = (&self.legs[sender as usize], &self.legs[sender.peer() as usize]);
        let now = Instant::now();
        let reset = self.reset.get_or_insert(Reset {
            next_try: now + RESET_DELAY,
            deadline: now + shared.settings.patience,
        });
        if other.failure.is_none() {
            if now < reset.next_try {
                return None;
            }
            if now < reset.deadline && (broken.end.is_none() || other.has_unsent_bytes()) {
                reset.next_try = now + RESET_DELAY;
                return None;
            }
        }
        // A leg that is shut has been told of the end, and closing it lets its last bytes leave.
        if !other.is_shut() {
            other.reset_when_dropped();
        }
        Some(format!("the {sender}'s side failed: {}", describe(failure)))
    }
}
