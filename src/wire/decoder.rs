//! Decodes both directions of one connection.

use std::sync::Arc;

use super::foreign::Foreign;
use super::header::ByteOrder;
use super::interpreter::Interpreter;
use super::numberings::Server;
use super::search;
use super::stream::{Footing, Progress, Stream};
use crate::catalog::Numbering;
use crate::observation::{Observation, Sender};

/// Takes what a [`Decoder`] finds. Every byte that it is fed ends in a message or in a miss.
pub trait Sink {
    fn message(&mut self, message: &Observation, numbering: &Arc<Numbering>);
    fn missed(&mut self, missed: Missed);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missed {
    /// Bytes that belong to no message.
    Bytes(u64),
    /// The connection speaks something else. Said once.
    Connection(Foreign),
    /// A frame ended and what followed was none.
    Boundary,
    /// The connection ended after so many bytes of a message.
    Message(u64),
    /// The next message's client, level or status was not captured.
    Fields,
}

/// Where in a connection decoding begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    FirstByte,
    Midway,
}

/// Takes bytes in any segmentation, and keeps no message body.
pub struct Decoder {
    /// By sender.
    streams: [Stream; 2],
    interpreter: Interpreter,
    /// Known once a frame is complete.
    order: Option<ByteOrder>,
    foreign: bool,
    /// Bytes have been missed, so the input is packets, in which boundaries may be searched for.
    searches: bool,
}

impl Decoder {
    pub fn new(server: Arc<Server>, start: Start) -> Self {
        let searches = start == Start::Midway;
        let footing = if searches { Footing::Lost } else { Footing::Sure };
        let streams = [Stream::new(footing), Stream::new(footing)];
        Self {
            streams,
            interpreter: Interpreter::new(server),
            order: None,
            foreign: false,
            searches,
        }
    }

    /// Decodes the next `bytes` from `sender`, and passes over the `uncaptured` ones after them.
    pub fn bytes(
        &mut self,
        sender: Sender,
        mut bytes: &[u8],
        uncaptured: u64,
        time_us: u64,
        sink: &mut impl Sink,
    ) {
        if bytes.is_empty() && uncaptured == 0 {
            return;
        }
        self.await_turn(sender.peer(), sink);
        while !bytes.is_empty() {
            if self.streams[sender as usize].footing == Footing::Lost {
                bytes = self.search(sender, bytes, uncaptured, sink);
                if bytes.is_empty() {
                    break;
                }
            }
            match self.streams[sender as usize].take(&mut bytes, self.order) {
                Progress::Partial => {}
                Progress::Complete => self.complete(sender, time_us, sink),
                Progress::NotAFrame => self.reject(sender, sink),
            }
        }
        if uncaptured > 0 {
            miss_bytes(self.skip(sender, uncaptured, time_us, sink), sink);
        }
    }

    /// Passes over bytes that a capture lacks. They are not reported as missed: the caller knows.
    pub fn gap(&mut self, sender: Sender, missing: u64, time_us: u64, sink: &mut impl Sink) {
        self.await_turn(sender.peer(), sink);
        self.skip(sender, missing, time_us, sink);
    }

    /// How many of the `available` bytes, which have not been fed yet, a relay may forward in one
    /// write. It never passes the end of a frame, and is 0 while a frame's length is incomplete.
    pub fn piece(&self, sender: Sender, available: &[u8]) -> usize {
        self.streams[sender as usize].piece(available, self.order)
    }

    /// Whether a compilation or a frame is under way.
    pub fn in_flight(&self) -> bool {
        self.interpreter.is_compiling() || self.streams.iter().any(Stream::is_inside_frame)
    }

    /// Accounts for what is under way when the connection or its capture ends.
    pub fn end(&mut self, sink: &mut impl Sink) {
        self.interpreter.end();
        for stream in self.streams.iter_mut().filter(|stream| stream.is_inside_frame()) {
            let framed = self.order.is_some() || stream.head().is_some();
            let passed = stream.restart(Footing::Lost);
            sink.missed(if framed { Missed::Message(passed) } else { Missed::Bytes(passed) });
        }
    }

    /// The two ends take turns, so once one has spoken, the other's next byte starts a frame.
    #[inline]
    fn await_turn(&mut self, listener: Sender, sink: &mut impl Sink) {
        let stream = &mut self.streams[listener as usize];
        if stream.footing != Footing::Sure && !self.foreign {
            miss_bytes(stream.restart(Footing::Guessed), sink);
        }
    }

    #[inline]
    fn complete(&mut self, sender: Sender, time_us: u64, sink: &mut impl Sink) {
        let stream = &mut self.streams[sender as usize];
        if let Some(head) = stream.head() {
            self.order = Some(head.header.order);
            self.interpreter.frame(sender, &head, time_us, sink);
        }
        stream.restart(Footing::Sure);
    }

    #[cold]
    fn reject(&mut self, sender: Sender, sink: &mut impl Sink) {
        let stream = &mut self.streams[sender as usize];
        let (was_sure, foreign) =
            (stream.footing == Footing::Sure, Foreign::recognise(stream.held()));
        miss_bytes(stream.restart(Footing::Lost), sink);
        if self.order.is_none() && (!self.searches || foreign == Foreign::Tls) {
            self.give_up(foreign, sink);
        } else if was_sure {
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
            boundary = search::boundary(bytes, uncaptured, self.order);
            if boundary.is_some() {
                self.streams[sender as usize].restart(Footing::Guessed);
            } else if self.order.is_none() && Foreign::recognise(bytes) == Foreign::Tls {
                self.give_up(Foreign::Tls, sink);
            }
        }
        let (passed, rest) = bytes.split_at(boundary.unwrap_or(bytes.len()));
        miss_bytes(passed.len() as u64, sink);
        rest
    }

    /// Returns how many of the bytes lie outside any known frame.
    fn skip(&mut self, sender: Sender, mut unseen: u64, time_us: u64, sink: &mut impl Sink) -> u64 {
        self.searches = true;
        while unseen > 0 {
            let stream = &mut self.streams[sender as usize];
            match stream.skip(&mut unseen, self.order) {
                Progress::Partial => {}
                Progress::Complete => self.complete(sender, time_us, sink),
                Progress::NotAFrame => {
                    miss_bytes(stream.restart(Footing::Lost), sink);
                    break;
                }
            }
        }
        unseen
    }

    fn give_up(&mut self, foreign: Foreign, sink: &mut impl Sink) {
        self.foreign = true;
        for stream in &mut self.streams {
            miss_bytes(stream.restart(Footing::Lost), sink);
        }
        sink.missed(Missed::Connection(foreign));
    }
}

fn miss_bytes(count: u64, sink: &mut impl Sink) {
    if count > 0 {
        sink.missed(Missed::Bytes(count));
    }
}
