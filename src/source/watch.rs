//! Joins the decoder to the recorder, for the relay and for captures.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::catalog::{Naming, Numbering};
use crate::observation::{Observation, Sender, Source};
use crate::stats::{Feed, Loss, Origin, Recorder};
use crate::tracepoints::tracepoint;
use crate::wire::{Decoder, Foreign, Missed, Server, Sink, Start};

/// One observed JITServer. Its clones share what its connections show about its numbering.
#[derive(Clone)]
pub struct Watch {
    recorder: Arc<Recorder>,
    source: Source,
    server: Arc<Server>,
    explained: Explained,
}

/// For each kind of foreign traffic, whether the user has been told.
type Explained = Arc<[AtomicBool; Foreign::ALL.len()]>;

impl Watch {
    pub fn new(recorder: &Arc<Recorder>, naming: &Naming, source: Source) -> Self {
        let server = Server::new(naming.clone());
        Self { recorder: recorder.clone(), source, server, explained: Arc::default() }
    }

    /// For a second server, which may be of another release.
    pub fn another(&self) -> Self {
        Self { server: self.server.another(), ..self.clone() }
    }

    /// A connection that is seen from its first byte. Nothing is counted until one comes.
    pub fn open(&self, client: SocketAddr) -> Conversation {
        self.open_at(client, Start::FirstByte)
    }

    pub(super) fn open_at(&self, client: SocketAddr, start: Start) -> Conversation {
        let Self { recorder, source, server, explained } = self.clone();
        let books =
            Books { recorder, source, explained, client, feed: None, counting: true, messages: 0 };
        Conversation { decoder: Decoder::new(server, start), books }
    }
}

/// One TCP connection. Dropping it closes the connection, and counts a message that was cut off.
pub struct Conversation {
    decoder: Decoder,
    books: Books,
}

impl Conversation {
    /// Decodes and records the next bytes from `sender`, seen at a Unix time.
    pub fn bytes(&mut self, sender: Sender, bytes: &[u8], time_us: u64) {
        self.packet(sender, bytes, 0, time_us);
    }

    /// How many of the `available` bytes, which have not been fed yet, may go out in one write:
    /// never past the end of a frame, 0 while only the first 1 to 3 bytes of one are in hand, and
    /// all of them if the traffic is not decoded.
    pub fn piece(&self, sender: Sender, available: &[u8]) -> usize {
        self.decoder.piece(sender, available)
    }

    /// Whether a compilation or a frame is under way.
    pub fn in_flight(&self) -> bool {
        self.decoder.in_flight()
    }

    /// Like [`Self::bytes`], for a packet whose last bytes were not captured.
    pub fn packet(&mut self, sender: Sender, bytes: &[u8], uncaptured: u64, time_us: u64) {
        self.decoder.bytes(sender, bytes, uncaptured, time_us, &mut self.books);
    }

    /// Counts bytes that are missing from a capture.
    pub fn gap(&mut self, sender: Sender, missing: u64, time_us: u64) {
        self.books.lose(Loss::CaptureGaps, 1);
        self.books.lose(Loss::CaptureGapBytes, missing);
        tracepoint!(capture_gap(
            format_args!("the connection from {}", self.books.client),
            missing
        ));
        self.decoder.gap(sender, missing, time_us, &mut self.books);
    }

    /// While this is off, traffic is followed but nothing is recorded.
    pub fn set_counting(&mut self, counting: bool) {
        self.books.counting = counting;
    }

    /// How many have been decoded, counted or not.
    pub fn messages(&self) -> u64 {
        self.books.messages
    }

    /// For a capture that ends before the connection does: a compilation in flight is not lost.
    pub fn leave_open(mut self) {
        if let Some(feed) = self.books.feed.take() {
            feed.leave_open();
        }
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.decoder.end(&mut self.books);
    }
}

struct Books {
    recorder: Arc<Recorder>,
    source: Source,
    explained: Explained,
    client: SocketAddr,
    /// Opened by the first message, so that a probe costs nothing.
    feed: Option<Feed>,
    counting: bool,
    messages: u64,
}

impl Books {
    fn lose(&self, loss: Loss, amount: u64) {
        if self.counting {
            self.recorder.losses().add(loss, amount);
        }
    }
}

impl Sink for Books {
    #[inline]
    fn message(&mut self, message: &Observation, numbering: &Arc<Numbering>) {
        self.messages += 1;
        if !self.counting {
            return;
        }
        let feed = self.feed.get_or_insert_with(|| {
            let address = Some(self.client.ip().to_canonical().to_string());
            self.recorder.feed(Origin {
                source: self.source,
                numbering: numbering.clone(),
                address,
            })
        });
        if !Arc::ptr_eq(feed.numbering(), numbering) {
            feed.renumber(numbering.clone());
        }
        feed.record(std::slice::from_ref(message));
    }

    fn missed(&mut self, missed: Missed) {
        match missed {
            Missed::Bytes(count) => self.lose(Loss::UndecodedBytes, count),
            Missed::Message(_) => self.lose(Loss::IncompleteMessages, 1),
            Missed::Fields => self.lose(Loss::UnreadFields, 1),
            Missed::Boundary => {
                tracepoint!(undecoded(self.client, "a message is followed by bytes that are none"));
            }
            Missed::Connection(foreign) => {
                self.lose(Loss::UndecodedConnections, 1);
                if !self.explained[foreign as usize].swap(true, Ordering::Relaxed) {
                    tracepoint!(undecoded(self.client, foreign));
                    self.recorder.note(format!("some traffic was not decoded: {foreign}"));
                }
            }
        }
    }
}
