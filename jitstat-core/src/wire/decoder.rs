//! Decodes both directions of one connection.

use std::sync::Arc;

use super::frame::ByteOrder;
use super::framer::{Alignment, FrameState, Framer, find_boundary};
use super::inspect::Inspector;
use super::interpreter::{Interpreter, Server};
use super::tls;
use crate::catalog::Numbering;
use crate::observation::{Observation, Sender};
use crate::time::Timestamp;

/// Where in a connection decoding begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    FirstByte,
    Midway,
}

/// Takes bytes in any segmentation, and keeps no message body.
pub struct Decoder {
    /// By sender.
    framers: [Framer; 2],
    interpreter: Interpreter,
    /// Present if bodies are read.
    inspector: Option<Box<Inspector>>,
    /// Known once a frame is complete.
    order: Option<ByteOrder>,
    /// The connection speaks another protocol, and is no longer decoded.
    foreign: bool,
    /// Bytes have been missed, so the input is packets, in which boundaries may be searched for.
    searches: bool,
}

impl Decoder {
    pub fn new(server: Arc<Server>, start: Start) -> Self {
        let searches = start == Start::Midway;
        let alignment = if searches { Alignment::Lost } else { Alignment::Known };
        Self {
            framers: [Framer::new(alignment), Framer::new(alignment)],
            inspector: server.bodies().map(|bodies| Box::new(Inspector::new(bodies))),
            interpreter: Interpreter::new(server),
            order: None,
            foreign: false,
            searches,
        }
    }

    /// The connection has turned out to be one of `server`, whose names it takes.
    pub fn move_to(&mut self, server: Arc<Server>) {
        self.interpreter.move_to(server);
    }

    /// Decodes the next `bytes` from `sender`, and passes over the `uncaptured` ones after them.
    pub fn bytes(
        &mut self,
        sender: Sender,
        mut bytes: &[u8],
        uncaptured: u64,
        time: Option<Timestamp>,
        sink: &mut impl Sink,
    ) {
        if bytes.is_empty() && uncaptured == 0 {
            return;
        }
        self.await_turn(sender.peer(), sink);
        while !bytes.is_empty() {
            if self.framers[sender].alignment == Alignment::Lost {
                bytes = self.search(sender, bytes, uncaptured, sink);
                if bytes.is_empty() {
                    break;
                }
            }
            let framer = &mut self.framers[sender];
            let (offered, passed) = (bytes, framer.passed());
            let state = framer.take(&mut bytes, self.order);
            if let Some(inspector) = &mut self.inspector
                && let Some(head) = framer.head()
            {
                let taken = &offered[..offered.len() - bytes.len()];
                inspector.read(sender, &head.header, passed, taken);
            }
            match state {
                FrameState::Partial => {}
                FrameState::Complete => self.complete(sender, time, sink),
                FrameState::NotAFrame => self.reject(sender, sink),
            }
        }
        if uncaptured > 0 {
            miss_bytes(self.skip(sender, uncaptured, time, sink), sink);
        }
    }

    /// Passes over bytes that a capture lacks. They are not reported as missed: the caller knows.
    pub fn gap(
        &mut self,
        sender: Sender,
        missing: u64,
        time: Option<Timestamp>,
        sink: &mut impl Sink,
    ) {
        self.await_turn(sender.peer(), sink);
        if self.skip(sender, missing, time, sink) > 0 {
            sink.missed_messages(sender);
        }
    }

    /// How many of the `available` bytes, which have not been fed yet, a relay may forward in one
    /// write. It never passes the end of a frame, and is 0 while a frame's length is incomplete.
    pub fn piece(&self, sender: Sender, available: &[u8]) -> usize {
        self.framers[sender].piece(available, self.order)
    }

    /// Whether only a part of a frame has been seen, in either direction.
    pub fn in_frame(&self) -> bool {
        self.framers.iter().any(Framer::is_inside_frame)
    }

    /// Accounts for what is under way when the connection or its capture ends.
    pub fn end(&mut self, sink: &mut impl Sink) {
        self.interpreter.end();
        for framer in self.framers.iter_mut().filter(|framer| framer.is_inside_frame()) {
            let framed = self.order.is_some() || framer.head().is_some();
            let passed = framer.restart(Alignment::Lost);
            sink.missed(if framed { Missed::Message(passed) } else { Missed::Bytes(passed) });
        }
    }

    /// The two ends take turns, so once one has spoken, the other's next byte starts a frame.
    #[inline]
    fn await_turn(&mut self, listener: Sender, sink: &mut impl Sink) {
        let framer = &mut self.framers[listener];
        if framer.alignment != Alignment::Known && !self.foreign {
            miss_bytes(framer.restart(Alignment::Guessed), sink);
        }
    }

    #[inline]
    fn complete(&mut self, sender: Sender, time: Option<Timestamp>, sink: &mut impl Sink) {
        let framer = &mut self.framers[sender];
        if let Some(head) = framer.head() {
            self.order = Some(head.header.order);
            let (mut message, numbering) = self.interpreter.frame(sender, &head, time, sink);
            if let Some(inspector) = &mut self.inspector {
                inspector.annotate(&mut message, &head.header, numbering);
            }
            sink.message(&message, numbering);
        }
        framer.restart(Alignment::Known);
    }

    #[cold]
    fn reject(&mut self, sender: Sender, sink: &mut impl Sink) {
        let framer = &mut self.framers[sender];
        let was_known = framer.alignment == Alignment::Known;
        let foreign = Foreign::recognise(framer.held());
        miss_bytes(framer.restart(Alignment::Lost), sink);
        if self.order.is_none() && !self.searches {
            self.give_up(foreign, sink);
        } else if was_known {
            sink.missed(Missed::Boundary);
        }
    }

    /// Returns the bytes from the first boundary on.
    #[cold]
    fn search<'a>(
        &mut self,
        sender: Sender,
        bytes: &'a [u8],
        uncaptured: u64,
        sink: &mut impl Sink,
    ) -> &'a [u8] {
        let mut boundary = None;
        if self.searches && !self.foreign {
            boundary = find_boundary(bytes, uncaptured, self.order);
            if boundary.is_some() {
                self.framers[sender].restart(Alignment::Guessed);
            }
        }
        let (passed, rest) = bytes.split_at(boundary.unwrap_or(bytes.len()));
        miss_bytes(passed.len() as u64, sink);
        rest
    }

    /// Returns how many of the bytes lie outside any known frame.
    fn skip(
        &mut self,
        sender: Sender,
        mut unseen: u64,
        time: Option<Timestamp>,
        sink: &mut impl Sink,
    ) -> u64 {
        self.searches = true;
        while unseen > 0 {
            let framer = &mut self.framers[sender];
            let passed = framer.passed();
            let state = framer.skip(&mut unseen, self.order);
            if let Some(inspector) = &mut self.inspector
                && let Some(head) = framer.head()
            {
                inspector.skip(sender, &head.header, passed);
            }
            match state {
                FrameState::Partial => {}
                FrameState::Complete => self.complete(sender, time, sink),
                FrameState::NotAFrame => {
                    miss_bytes(framer.restart(Alignment::Lost), sink);
                    break;
                }
            }
        }
        unseen
    }

    fn give_up(&mut self, foreign: Foreign, sink: &mut impl Sink) {
        self.foreign = true;
        for framer in &mut self.framers {
            miss_bytes(framer.restart(Alignment::Lost), sink);
        }
        sink.missed(Missed::Connection(foreign));
    }
}

fn miss_bytes(count: u64, sink: &mut impl Sink) {
    if count > 0 {
        sink.missed(Missed::Bytes(count));
    }
}

/// Takes what a decoder finds. Every byte that it is fed ends in a message or in a miss.
pub trait Sink {
    fn message(&mut self, message: &Observation, numbering: &Arc<Numbering>);
    fn missed(&mut self, missed: Missed);

    /// A gap held the start of at least one message.
    fn missed_messages(&mut self, _sender: Sender) {}

    /// A request has stated a version that no connection to any of the servers had.
    fn learnt(&mut self, _numbering: &Numbering) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missed {
    /// Bytes that belong to no message.
    Bytes(u64),
    /// The connection speaks something else. Said once.
    Connection(Foreign),
    /// The bytes after a frame do not start another.
    Boundary,
    /// The connection ended after so many bytes of a message.
    Message(u64),
    /// The next message's client, level or status was not captured.
    Fields,
}

/// Traffic that is not JITServer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumCount)]
pub enum Foreign {
    #[strum(
        to_string = "it is TLS, which only a relay that holds the key can read (--relay-tls-cert, --relay-tls-key, --upstream-root-certs)"
    )]
    Tls,
    #[strum(
        to_string = "it is TLS whose records do not have the sizes of JITServer's messages: another protocol, or a CBC cipher, which only --relay can size"
    )]
    UnsizableTls,
    #[strum(to_string = "it is HTTP, not JITServer's protocol; check the port")]
    Http,
    #[strum(to_string = "it is not JITServer's protocol of OpenJ9 0.20 or later")]
    Other,
}

impl Foreign {
    /// Judges by the bytes that start a connection or a packet.
    pub fn recognise(bytes: &[u8]) -> Self {
        const HTTP: [&[u8]; 7] =
            [b"GET ", b"HEAD ", b"POST ", b"PUT ", b"OPTIONS ", b"PRI * ", b"HTTP/"];
        match bytes {
            _ if tls::read_header(bytes).is_some() => Self::Tls,
            _ if HTTP.iter().any(|start| bytes.starts_with(start)) => Self::Http,
            _ => Self::Other,
        }
    }
}
