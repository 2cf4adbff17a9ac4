//! A JVM's connection through its stages: looking the upstream up, dialling it, and relaying.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Registry, Token};
use rustls::ServerConnection;

use super::dial::{Dial, Dialled, Line};
use super::errors::{describe, timed_out};
use super::leg::{self, Leg};
use super::link::{Buffers, Link, Progress};
use super::mailbox::Seat;
use super::{SERVICE, Shared};
use crate::observation::Sender;
use crate::stats::Loss;
use crate::tracepoints::tracepoint;

/// The JVM is not read until the upstream is open, so nothing is counted that could not be passed on.
enum Stage {
    Resolving { client: TcpStream, deadline: Instant },
    Dialling { client: TcpStream, dial: Dial },
    Relaying(Box<Link>),
    Ended,
}

pub struct Connection {
    seat: Seat,
    stage: Stage,
    slot: usize,
}

/// What a connection needs of its worker.
pub struct Tools<'a> {
    pub shared: &'a Shared,
    pub registry: &'a Registry,
    pub buffers: &'a mut Buffers,
}

fn token(slot: usize, sender: Sender) -> Token {
    Token(slot * 2 + sender as usize)
}

pub fn slot(token: Token) -> usize {
    token.0 / 2
}

impl Connection {
    pub fn new(client: TcpStream, seat: Seat, slot: usize, shared: &Shared) -> Self {
        let deadline = Instant::now() + shared.settings.patience;
        Self { seat, stage: Stage::Resolving { client, deadline }, slot }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended)
    }

    /// When it must advance even without an event.
    pub fn alarm(&self) -> Option<Instant> {
        match &self.stage {
            Stage::Resolving { deadline, .. } => Some(*deadline),
            Stage::Dialling { dial, .. } => Some(dial.turn_ends),
            Stage::Relaying(link) => link.alarm(),
            Stage::Ended => None,
        }
    }

    /// Does nothing unless it waits for these addresses.
    pub fn resolved(&mut self, addresses: Result<&[SocketAddr], &io::Error>, tools: &Tools<'_>) {
        self.stage = match (std::mem::replace(&mut self.stage, Stage::Ended), addresses) {
            (Stage::Resolving { client, deadline }, Ok(addresses)) => {
                match Dial::start(addresses.to_vec(), deadline, self.line(tools)) {
                    Ok(dial) => Stage::Dialling { client, dial },
                    Err(error) => self.give_up(&error, tools.shared),
                }
            }
            (Stage::Resolving { .. }, Err(error)) => self.give_up(error, tools.shared),
            (stage, _) => stage,
        };
    }

    /// Takes in an event of one of its sockets, and does what has become possible. Returns
    /// whether it needs another turn soon.
    pub fn advance(&mut self, event: Option<&Event>, tools: &mut Tools<'_>) -> bool {
        if !matches!(self.stage, Stage::Relaying(_)) {
            self.set_up(tools);
        }
        let Stage::Relaying(link) = &mut self.stage else { return false };
        if let Some(event) = event {
            link.notice(Sender::BOTH[event.token().0 % 2], event);
        }
        match link.advance(tools.buffers, tools.shared) {
            Progress::Waiting => false,
            Progress::Unfinished => true,
            Progress::Ended(cause) => {
                self.end(&cause);
                false
            }
        }
    }

    /// Like [`advance`](Self::advance), but ends the connection once that cuts nothing off.
    pub fn drain(&mut self, event: Option<&Event>, tools: &mut Tools<'_>) -> bool {
        if self.advance(event, tools) {
            return true;
        }
        if let Stage::Relaying(link) = &mut self.stage {
            link.assume_readable();
        }
        if self.advance(None, tools) {
            return true;
        }
        let is_idle = match &mut self.stage {
            Stage::Resolving { client, .. } | Stage::Dialling { client, .. } => {
                !matches!(client.peek(&mut [0]), Ok(1))
            }
            Stage::Relaying(link) => link.close_if_idle(),
            Stage::Ended => false,
        };
        if is_idle {
            self.end("the daemon is stopping");
        }
        false
    }

    #[cold]
    fn set_up(&mut self, tools: &Tools<'_>) {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Ended) {
            Stage::Resolving { deadline, .. } if Instant::now() >= deadline => self.give_up(
                &timed_out("looking its name up", tools.shared.settings.patience),
                tools.shared,
            ),
            Stage::Dialling { client, dial } => match dial.advance(self.line(tools)) {
                Ok(Dialled::Waiting(dial)) => Stage::Dialling { client, dial },
                Ok(Dialled::Open(server)) => match self.join(client, server, tools) {
                    Ok(link) => Stage::Relaying(Box::new(link)),
                    Err(error) => {
                        tools.shared.lose(Loss::RefusedConnections);
                        tracepoint!(accept_failed(SERVICE, describe(&error)));
                        Stage::Ended
                    }
                },
                Err(error) => self.give_up(&error, tools.shared),
            },
            stage => stage,
        };
    }

    fn join(&self, mut client: TcpStream, server: Leg, tools: &Tools<'_>) -> io::Result<Link> {
        let shared = tools.shared;
        leg::enlist(&mut client, tools.registry, token(self.slot, Sender::Client))?;
        let tls = shared
            .settings
            .tls
            .clone()
            .map(ServerConnection::new)
            .transpose()
            .map_err(io::Error::other)?;
        let client = Leg::new(client, tls.map(Into::into), shared.budget.clone());
        Ok(Link::new(client, server, self.seat.peer, shared))
    }

    fn line<'a>(&self, tools: &Tools<'a>) -> Line<'a> {
        Line {
            shared: tools.shared,
            registry: tools.registry,
            token: token(self.slot, Sender::Server),
        }
    }

    fn give_up(&self, error: &io::Error, shared: &Shared) -> Stage {
        shared.lose(Loss::UpstreamFailures);
        tracepoint!(upstream_failed(shared.settings.upstream, describe(error)));
        tracepoint!(connection_closed(SERVICE, self.seat.peer, "the upstream is unusable"));
        Stage::Ended
    }

    fn end(&mut self, cause: &str) {
        tracepoint!(connection_closed(SERVICE, self.seat.peer, cause));
        self.stage = Stage::Ended;
    }
}
