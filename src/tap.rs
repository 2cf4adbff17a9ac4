//! Joins the decoder to the recorder, for the relay and for captures.

use std::fmt::Display;
use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hashlink::LruCache;
use jitstat_core::catalog::{Naming, Numbering, Role};
use jitstat_core::health::{Sensor, ServerHealth};
use jitstat_core::observation::{Observation, Sender, Source};
use jitstat_core::recorder::{Feed, Origin, Recorder};
use jitstat_core::snapshot::Loss;
use jitstat_core::time::Timestamp;
use jitstat_core::wire::{
    Bodies, CONNECTION, Decoder, EncryptedMessage, EncryptedSize, Foreign, Missed, Server, Sink,
    Start, client_of, digest,
};
use parking_lot::Mutex;
use strum::EnumCount;

use crate::clock;
use crate::jdk::{ClientProcesses, RunningJdks};
use crate::log::tracepoint;

const REMEMBERED_CLIENTS: usize = 1024;

/// One observed JITServer. Its clones share what its connections show about its numbering.
#[derive(Clone)]
pub struct Tap {
    recorder: Arc<Recorder>,
    source: Source,
    server: Arc<Server>,
    health: Arc<ServerHealth>,
    /// For each kind of foreign traffic, whether the user has been told.
    explained: Arc<[AtomicBool; Foreign::COUNT]>,
    /// Present if the connections may be of processes on this host.
    builds: Option<Arc<Builds>>,
    /// Likewise.
    processes: Option<ClientProcesses>,
    /// The one that its clients connect to.
    port: u16,
}

struct Builds {
    jdks: Arc<RunningJdks>,
    /// By UID, for the connections of a JVM that are not found: those that were over too soon, or
    /// came after privileges were dropped.
    of_clients: Mutex<LruCache<NonZeroU64, Arc<Server>>>,
}

/// The names of the JDK that runs at one end of a connection.
pub(crate) struct Build {
    side: Sender,
    server: Arc<Server>,
}

impl Tap {
    pub fn new(recorder: &Arc<Recorder>, naming: &Naming, source: Source) -> Self {
        let bodies = || Bodies::new(recorder.limits().methods, recorder.has_focus());
        let server = match recorder.inspects() {
            true => Server::inspected(naming.clone(), bodies()),
            false => Server::new(naming.clone()),
        };
        Self {
            recorder: recorder.clone(),
            source,
            server,
            health: recorder.monitor().server(None, source),
            explained: Arc::default(),
            builds: None,
            processes: None,
            port: 0,
        }
    }

    /// For live traffic: a client that runs on this host gets its process.
    pub fn with_processes(self) -> Self {
        Self { processes: ClientProcesses::start(&self.recorder), ..self }
    }

    /// Findings will call the server by this name. Its clients connect to `port`.
    pub fn named(self, server: impl Display, port: u16) -> Self {
        let name = Some(server.to_string().into());
        Self { health: self.recorder.monitor().server(name, self.source), port, ..self }
    }

    /// For a connection that is still being opened.
    pub(crate) fn sensor(&self) -> Sensor {
        Sensor::new(self.health.clone())
    }

    /// Lets [`Self::find_build`] look among these processes.
    pub fn with_jdks(self, jdks: Option<Arc<RunningJdks>>) -> Self {
        let of_clients = Mutex::new(LruCache::new(REMEMBERED_CLIENTS));
        Self { builds: jdks.map(|jdks| Arc::new(Builds { jdks, of_clients })), ..self }
    }

    pub(crate) fn finds_builds(&self) -> bool {
        self.builds.is_some()
    }

    /// For a connection that was open at `time`. This may block.
    pub(crate) fn find_build(
        &self,
        client: SocketAddr,
        server: SocketAddr,
        time: Timestamp,
    ) -> Option<Build> {
        let owner = self.builds.as_ref()?.jdks.owner(client, server, time)?;
        Some(Build { side: owner.side, server: owner.server(&self.server)? })
    }

    /// For a second server, which may be of another release.
    pub(crate) fn another(&self) -> Self {
        Self { server: self.server.another(), ..self.clone() }
    }

    /// The two have turned out to be one server, under two addresses.
    pub(crate) fn join(&self, other: &Self) {
        self.server.share_numbering(&other.server);
        other.server.share_numbering(&self.server);
    }

    /// A connection that is seen from its first byte. Nothing is counted until one comes.
    pub fn open(&self, client: SocketAddr) -> TappedConnection {
        self.open_at(client, Start::FirstByte)
    }

    pub(crate) fn open_at(&self, client: SocketAddr, start: Start) -> TappedConnection {
        TappedConnection {
            decoder: Decoder::new(self.server.clone(), start),
            address_id: None,
            recording: Recording {
                tap: self.clone(),
                client,
                build: None,
                feed: None,
                sensor: self.sensor(),
                has_client: false,
                counting: true,
                messages: 0,
            },
        }
    }
}

/// One TCP connection. Dropping it closes the connection, and counts a message that was cut off.
pub struct TappedConnection {
    decoder: Decoder,
    recording: Recording,
    /// Stands for the client's UID under TLS.
    address_id: Option<NonZeroU64>,
}

impl TappedConnection {
    /// Takes its names from the build that `find` gives, unless it has one.
    pub(crate) fn name_by(&mut self, find: impl FnOnce() -> Option<Build>) {
        if self.recording.build.is_none()
            && let Some(build) = find()
        {
            self.decoder.move_to(build.server.clone());
            self.recording.build = Some(build);
        }
    }

    /// Decodes and records the next bytes from `sender`, seen at a Unix time.
    pub fn bytes(&mut self, sender: Sender, bytes: &[u8], time: Option<Timestamp>) {
        self.recording.sensor.sent(sender, time);
        self.packet(sender, bytes, 0, time);
    }

    /// Only [`Self::bytes`] tells it who has sent something.
    pub(crate) fn sensor(&mut self) -> &mut Sensor {
        &mut self.recording.sensor
    }

    pub(crate) fn health(&self) -> &ServerHealth {
        self.recording.sensor.server()
    }

    /// It has turned out to lead to the server of `tap`, beyond NAT or a proxy.
    pub(crate) fn move_to(&mut self, tap: &Tap) {
        self.recording.sensor.move_to(tap.health.clone());
        if let Some(feed) = &mut self.recording.feed {
            feed.move_to(tap.health.clone());
        }
    }

    /// How many of the `available` bytes, which have not been fed yet, may go out in one write:
    /// never past the end of a frame, 0 while only the first 1 to 3 bytes of one are in hand, and
    /// all of them if the traffic is not decoded.
    pub fn piece(&self, sender: Sender, available: &[u8]) -> usize {
        self.decoder.piece(sender, available)
    }

    /// Whether a part of a frame has been decoded.
    pub(crate) fn in_frame(&self) -> bool {
        self.decoder.in_frame()
    }

    /// Whether a compilation or a frame is under way. This may wait for the recorder.
    pub(crate) fn in_flight(&self) -> bool {
        self.in_frame() || self.recording.feed.as_ref().is_some_and(Feed::is_compiling)
    }

    /// Like [`Self::bytes`], for a packet whose last bytes were not captured.
    pub fn packet(
        &mut self,
        sender: Sender,
        bytes: &[u8],
        uncaptured: u64,
        time: Option<Timestamp>,
    ) {
        if self.messages() == 0
            && let Some(builds) = self.recording.tap.builds.clone()
        {
            self.name_by(|| {
                let server = builds.of_clients.lock().get(&client_of(bytes)?)?.clone();
                Some(Build { side: Sender::Client, server })
            });
        }
        self.decoder.bytes(sender, bytes, uncaptured, time, &mut self.recording);
    }

    /// Records a message of which only the size is known, for the client's address.
    pub(crate) fn encrypted(&mut self, EncryptedMessage { sender, size, time }: EncryptedMessage) {
        let EncryptedSize::Exact(bytes) = size else {
            self.recording.lose(Loss::UnsizedMessages, 1);
            return self.recording.missed_messages(sender);
        };
        let address = self.recording.client.ip().to_canonical();
        let client = self.address_id.get_or_insert_with(|| digest(address.to_string().as_bytes()));
        let (client, connection) = (Some(*client), Some(CONNECTION));
        let message =
            Observation { client, connection, time, ..Observation::new(sender, 0, bytes) };
        self.recording.message(&message, Numbering::encrypted());
    }

    /// The connection has turned out to carry no messages that can be counted.
    pub(crate) fn give_up(&mut self, foreign: Foreign) {
        self.recording.missed(Missed::Connection(foreign));
    }

    /// Counts bytes that are missing from a capture.
    pub fn gap(&mut self, sender: Sender, missing: u64, time: Option<Timestamp>) {
        self.recording.lose(Loss::CaptureGaps, 1);
        self.recording.lose(Loss::CaptureGapBytes, missing);
        tracepoint!(capture_gap(
            format_args!("the connection from {}", self.recording.client),
            missing
        ));
        self.decoder.gap(sender, missing, time, &mut self.recording);
    }

    /// The next message need not follow the last, so no time or outcome may come from the two.
    pub(crate) fn lose_order(&mut self) {
        Sender::BOTH.into_iter().for_each(|sender| self.recording.missed_messages(sender));
    }

    /// One end has closed its side, which ends a compilation in flight, whatever the other does.
    pub(crate) fn half_close(&mut self, sender: Sender, time: Option<Timestamp>) {
        self.recording.sensor.close(time);
        if let Some(feed) = self.recording.feed.as_mut().filter(|_| self.recording.counting) {
            feed.lose_compilations(time.filter(|_| sender == Sender::Client));
        }
    }

    /// For a connection that may go on: a compilation in flight gets no outcome.
    pub(crate) fn forget(mut self) {
        if let Some(feed) = &mut self.recording.feed {
            feed.forget(CONNECTION);
        }
    }

    /// While this is off, traffic is followed but nothing is recorded.
    pub(crate) fn set_counting(&mut self, counting: bool) {
        self.recording.counting = counting;
    }

    /// How many have been decoded, counted or not.
    pub(crate) fn messages(&self) -> u64 {
        self.recording.messages
    }

    /// For a capture that ends before the connection does: a compilation in flight is not lost.
    pub(crate) fn leave_open(mut self) {
        if let Some(feed) = self.recording.feed.take() {
            feed.leave_open();
        }
    }
}

impl Drop for TappedConnection {
    fn drop(&mut self) {
        if self.recording.tap.source == Source::Relay {
            self.recording.sensor.close(Some(clock::now()));
        }
        self.decoder.end(&mut self.recording);
    }
}

struct Recording {
    tap: Tap,
    client: SocketAddr,
    build: Option<Build>,
    /// Opened by the first message, so that a probe costs nothing.
    feed: Option<Feed>,
    sensor: Sensor,
    has_client: bool,
    counting: bool,
    messages: u64,
}

impl Recording {
    fn lose(&self, loss: Loss, amount: u64) {
        if self.counting {
            self.tap.recorder.losses().add(loss, amount);
        }
    }
}

impl Sink for Recording {
    #[inline]
    fn message(&mut self, message: &Observation, numbering: &Arc<Numbering>) {
        self.messages += 1;
        let role = numbering.role(message.type_id);
        if matches!(role, Role::Interrupted | Role::ConnectionTerminate | Role::SessionTerminate) {
            // Nothing answers these.
            self.sensor.end_wait(message.time);
        }
        if let Some(Build { side: Sender::Client, server }) = &self.build
            && role == Role::Request
            && let Some((builds, uid)) = self.tap.builds.as_ref().zip(message.client)
        {
            builds.of_clients.lock().insert(uid, server.clone());
        }
        if !self.counting {
            return;
        }
        let feed = self.feed.get_or_insert_with(|| {
            let address = Some(self.client.ip().to_canonical().to_string());
            let origin = Origin { source: self.tap.source, numbering: numbering.clone(), address };
            self.tap.recorder.feed_of_server(origin, self.sensor.server().clone())
        });
        if !Arc::ptr_eq(feed.numbering(), numbering) {
            feed.renumber(numbering.clone());
        }
        feed.hand_over(message);
        if !self.has_client
            && let Some(client) = message.client
        {
            self.has_client = true;
            let Tap { processes, port, .. } = &self.tap;
            if let Some(processes) = processes {
                processes.find(client, role == Role::Encrypted, self.client, *port);
            }
        }
    }

    fn missed_messages(&mut self, sender: Sender) {
        if self.counting
            && let Some(feed) = &mut self.feed
        {
            feed.miss_messages(sender);
        }
    }

    fn learnt(&mut self, numbering: &Numbering) {
        tracepoint!(numbering_learnt(numbering.edition().describe()));
        if let Some(doubt) = numbering.doubt() {
            tracepoint!(numbering_uncertain(doubt));
        }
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
                // Another protocol need not answer, but TLS on this port is probably JITServer's.
                if foreign != Foreign::Tls {
                    self.sensor.close(None);
                }
                if !self.tap.explained[foreign as usize].swap(true, Ordering::Relaxed) {
                    tracepoint!(undecoded(self.client, foreign));
                    self.tap.recorder.note(format!("some traffic was not decoded: {foreign}"));
                }
            }
        }
    }
}
