//! Gives the frames of one connection their meaning: numbering, client, level and status. What one
//! connection shows about its server's numbering serves the server's other connections too.

use std::num::NonZeroU64;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::decoder::{Missed, Sink};
use super::frame::{
    ByteOrder, DESCRIPTOR_BYTES, FAILURE_ID, FIRST_VALUE, HEADER_BYTES, Head, Header, UINT32,
    UINT64, USUAL_ITEMS, Version,
};
use super::inspect::Bodies;
use crate::catalog::{Edition, FailureReason, Naming, Numbering, Release, Role, TypeList};
use crate::observation::{Observation, Sender};
use crate::snapshot::stored_hash;
use crate::time::Timestamp;

/// A decoder has one connection, which its observations call this.
pub const CONNECTION: NonZeroU64 = NonZeroU64::MIN;
/// Each pair that releases have had: `compilationRequest` and `clientSessionTerminate`.
const REQUEST_AND_TERMINATE_IDS: [(u16, u16); 3] = [(5, 7), (6, 8), (8, 10)];
/// In 0.20. No other message with a request's id comes near.
const FEWEST_REQUEST_ITEMS: u16 = 13;
/// A request with fewer items has no sequence number.
const FEWEST_NUMBERED_REQUEST_ITEMS: u16 = 16;
const SESSION_TERMINATE_BYTES: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum VersionState {
    Unstated,
    /// The server has yet to accept or refuse the version.
    Stated,
    Answered,
}

pub struct Interpreter {
    server: Arc<Server>,
    numbering: Option<Arc<Numbering>>,
    version: VersionState,
    /// The version that it stated, and the id of the request that did.
    stated: Option<(Version, u16)>,
    client: Option<NonZeroU64>,
    /// A level takes four bytes, not one, on big-endian POWER.
    wide_levels: bool,
    /// The type of the server's last message, while it awaits an answer.
    asked: Option<u16>,
}

impl Interpreter {
    pub fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            numbering: None,
            version: VersionState::Unstated,
            stated: None,
            client: None,
            wide_levels: false,
            asked: None,
        }
    }

    #[inline]
    pub fn frame(
        &mut self,
        sender: Sender,
        head: &Head<'_>,
        time: Option<Timestamp>,
        sink: &mut impl Sink,
    ) -> (Observation, &Arc<Numbering>) {
        let Header { type_id, length, .. } = head.header;
        let answers = self.asked.take() == Some(type_id);
        match self.version {
            VersionState::Unstated if sender == Sender::Client && !answers => {
                self.learn(head, sink)
            }
            VersionState::Stated => self.check_acceptance(sender, head),
            _ => {}
        }
        let numbering = self.numbering.get_or_insert_with(|| self.server.unstated(None, None));
        if let Some(settled) = numbering.settled() {
            *numbering = settled.clone();
        }

        let mut message = Observation::new(sender, type_id.into(), length);
        let role = numbering.role(message.type_id);
        let fields_read = match (sender, role) {
            (Sender::Client, Role::Request) => {
                self.client = head.uid().or(self.client);
                message.request = RequestKey::read(head.bytes).and_then(RequestKey::stored_hash);
                message.level = head.hotness(self.wide_levels).map(|it| numbering.level(it));
                message.level.is_some()
            }
            (Sender::Client, Role::SessionTerminate) => {
                self.client = head.uid().or(self.client);
                self.client.is_some()
            }
            (Sender::Server, _) if type_id == FAILURE_ID => {
                message.status = head.status();
                message.status.is_some()
            }
            _ => true,
        };
        if head.cut && !fields_read {
            sink.missed(Missed::Fields);
        }
        self.asked = (sender == Sender::Server && !role.is_final()).then_some(type_id);
        message.client = self.client;
        message.time = time;
        message.connection = Some(CONNECTION);
        (message, numbering)
    }

    /// The connection has turned out to be one of `server`, whose names it takes.
    pub fn move_to(&mut self, server: Arc<Server>) {
        let numbering = match self.stated {
            Some((version, request_id)) => server.stated(version, request_id),
            None => server.unstated(self.client, None),
        };
        if let Some(earlier) = self.numbering.replace(numbering.clone()) {
            earlier.settle(&numbering);
        }
        self.server = server;
    }

    /// Accepts a version that the server never answered, since it did not refuse it either.
    pub fn end(&mut self) {
        if let (VersionState::Stated, Some(numbering)) = (self.version, &self.numbering) {
            self.server.accept(numbering);
            self.version = VersionState::Answered;
        }
    }

    /// Learns the numbering from a client's frame that is not the answer to a query.
    #[cold]
    fn learn(&mut self, head: &Head<'_>, sink: &mut impl Sink) {
        if let Some(numbering) = self.stated_numbering(head) {
            self.server.introduce(head.uid(), &numbering);
            if self.server.is_first_of_its_edition(&numbering) {
                sink.learnt(&numbering);
            }
            self.wide_levels = head.header.is_from_big_endian_power();
            self.numbering = Some(numbering);
            self.version = VersionState::Stated;
            self.stated = head.header.stated().zip(Some(head.header.type_id));
        } else if let Some(request_id) = implied_request_id(head)
            && self.client.is_none()
        {
            self.numbering = Some(self.server.unstated(head.uid(), Some(request_id)));
        }
    }

    /// The numbering that a frame states, if it is a request. Other frames have junk there.
    fn stated_numbering(&self, head: &Head<'_>) -> Option<Arc<Numbering>> {
        let Header { type_id, length, .. } = head.header;
        let version = head.header.stated()?;
        let released = Release::speaking(version.protocol).next().is_some();
        let could_be_request = length > SESSION_TERMINATE_BYTES
            && (head.starts_with_uid() || head.cut)
            && type_id < u16::from(u8::MAX);
        if !released && !could_be_request {
            return None;
        }
        let numbering = self.server.stated(version, type_id);
        (numbering.role(type_id.into()) == Role::Request || is_shaped_like_request(head))
            .then_some(numbering)
    }

    /// The frame after a stated version shows whether the server took it.
    #[cold]
    fn check_acceptance(&mut self, sender: Sender, head: &Head<'_>) {
        let Some(numbering) = &self.numbering else { return };
        let is_mismatch =
            |status| numbering.failure_reason(status, true) == FailureReason::VersionMismatch;
        let refused = sender == Sender::Server
            && head.header.type_id == FAILURE_ID
            && head.status().is_none_or(is_mismatch);
        if !refused {
            self.server.accept(numbering);
        }
        self.version = VersionState::Answered;
    }
}

fn is_shaped_like_request(head: &Head<'_>) -> bool {
    head.header.items >= FEWEST_REQUEST_ITEMS && (head.starts_with_uid() || head.cut)
}

/// Requests and session terminates can be told by their shape, and either's id gives the other's.
fn implied_request_id(head: &Head<'_>) -> Option<u16> {
    let Header { type_id, length, .. } = head.header;
    let is_request = is_shaped_like_request(head);
    let is_terminate = length == SESSION_TERMINATE_BYTES && head.starts_with_uid();
    let pair = REQUEST_AND_TERMINATE_IDS.into_iter().find(|&(request, terminate)| {
        (is_request && type_id == request) || (is_terminate && type_id == terminate)
    });
    pair.map(|(request, _)| request)
}

fn is_request_id(type_id: u16) -> bool {
    REQUEST_AND_TERMINATE_IDS.iter().any(|&(request, _)| request == type_id)
}

/// Whether a packet starts with a request, as no other protocol's would: the first of a connection
/// states its version, and a later one has a UID and a sequence number.
pub fn starts_a_request(packet: &[u8]) -> bool {
    let Some(header) = Header::read(packet, None) else { return false };
    let head = Head { header, bytes: packet, cut: false };
    let is_first =
        header.stated().is_some() && (is_request_id(header.type_id) || head.starts_with_uid());
    header.is_usual()
        && (is_first || (header.has_clean_words() && RequestKey::read(packet).is_some()))
}

/// The UID in a connection's first packet.
pub fn client_of(packet: &[u8]) -> Option<NonZeroU64> {
    let head = Head { header: Header::read(packet, None)?, bytes: packet, cut: false };
    head.uid().filter(|_| head.starts_with_uid())
}

/// Identifies a `compilationRequest`, since a JVM numbers its requests and sends each once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestKey {
    length: u32,
    client: u64,
    sequence: u32,
}

impl RequestKey {
    /// A request's first two items are the client's UID and the sequence number.
    const SEQUENCE_DESCRIPTOR: usize = FIRST_VALUE + size_of::<u64>();
    const SEQUENCE: usize = Self::SEQUENCE_DESCRIPTOR + DESCRIPTOR_BYTES;
    /// How much of a request it takes.
    pub const HEAD_BYTES: usize = Self::SEQUENCE + size_of::<u32>();

    /// `None` unless the packet starts with a request that has a sequence number.
    #[inline]
    pub fn read(packet: &[u8]) -> Option<Self> {
        let head: &[u8; Self::HEAD_BYTES] = packet.first_chunk()?;
        if head[HEADER_BYTES] != UINT64 || head[Self::SEQUENCE_DESCRIPTOR] != UINT32 {
            return None;
        }
        ByteOrder::BOTH.into_iter().find_map(|order| Self::read_as(head, order))
    }

    fn stored_hash(self) -> Option<NonZeroU64> {
        let fields = [self.client, self.sequence.into(), self.length.into()];
        NonZeroU64::new(stored_hash(fields.map(u64::to_le_bytes).as_flattened()))
    }

    fn read_as(head: &[u8], order: ByteOrder) -> Option<Self> {
        let header = Header::unchecked(head, order)?;
        let key = Self {
            length: header.length,
            client: order.u64(head, FIRST_VALUE)?,
            sequence: order.u32(head, Self::SEQUENCE)?,
        };
        let is_request = is_request_id(header.type_id)
            && (FEWEST_NUMBERED_REQUEST_ITEMS..=USUAL_ITEMS).contains(&header.items);
        (is_request && key.sequence != 0).then_some(key)
    }
}

/// A server speaks one version, so only a stream of refused or forged ones gets near this.
const CACHED_NUMBERINGS: usize = 32;
const REMEMBERED_CLIENTS: usize = 1024;
const REMEMBERED_ALIASES: usize = 64;

/// What the connections to one server have shown about its numbering, and its clients' classes.
pub struct Server {
    cache: Arc<NumberingCache>,
    learnt: Mutex<Learnt>,
    /// Present if bodies are read.
    bodies: Option<Arc<Bodies>>,
}

#[derive(Default)]
struct Learnt {
    /// Of the latest request that was not refused.
    accepted: Option<Arc<Numbering>>,
    clients: HashMap<NonZeroU64, Arc<Numbering>>,
    /// Stand-ins until a version is accepted, by the id that requests were seen to have.
    pending: Vec<(Option<u16>, Arc<Numbering>)>,
    /// The same server under other addresses, to be told when a version is accepted.
    aliases: Vec<Weak<Server>>,
}

/// Shared by all the servers of a capture.
#[derive(Default)]
struct NumberingCache {
    naming: Naming,
    stated: Mutex<HashMap<(Version, u16), Arc<Numbering>>>,
    /// By the id of requests, of which OpenJ9 has had three.
    unstated: Mutex<HashMap<Option<u16>, Arc<Numbering>>>,
    editions: Mutex<Vec<Edition>>,
}

impl Server {
    pub fn new(naming: Naming) -> Arc<Self> {
        Self::with(naming, None)
    }

    /// Its decoders also read bodies.
    pub fn inspected(naming: Naming, bodies: Bodies) -> Arc<Self> {
        Self::with(naming, Some(Arc::new(bodies)))
    }

    fn with(naming: Naming, bodies: Option<Arc<Bodies>>) -> Arc<Self> {
        let cache = Arc::new(NumberingCache { naming, ..NumberingCache::default() });
        Arc::new(Self { cache, learnt: Mutex::default(), bodies })
    }

    /// A second server, which may be of another release.
    pub fn another(&self) -> Arc<Self> {
        Arc::new(Self {
            cache: self.cache.clone(),
            learnt: Mutex::default(),
            bodies: self.bodies(),
        })
    }

    /// A second server, whose build has these types.
    pub fn with_types(&self, types: TypeList) -> Arc<Self> {
        Self::with(Naming { types: Some(types), ..self.cache.naming }, self.bodies())
    }

    /// `other` has turned out to be this server behind NAT or a proxy, so it has this numbering.
    pub fn share_numbering(&self, other: &Arc<Self>) {
        let mut learnt = self.learnt.lock();
        let alias = Arc::downgrade(other);
        if let Some(accepted) = learnt.accepted.clone() {
            drop(learnt);
            other.adopt(&accepted);
        } else if learnt.aliases.len() < REMEMBERED_ALIASES
            && !learnt.aliases.iter().any(|known| known.ptr_eq(&alias))
        {
            learnt.aliases.push(alias);
        }
    }

    fn adopt(&self, numbering: &Arc<Numbering>) {
        if self.learnt.lock().accepted.is_none() {
            self.accept(numbering);
        }
    }

    pub(super) fn bodies(&self) -> Option<Arc<Bodies>> {
        self.bodies.clone()
    }

    /// What a version would mean if the frame that states it, of type `type_id`, is a request.
    pub(super) fn stated(&self, version: Version, type_id: u16) -> Arc<Numbering> {
        let mut stated = self.cache.stated.lock();
        if stated.len() >= CACHED_NUMBERINGS {
            stated.clear();
        }
        let build =
            || self.cache.naming.stated(version.protocol, Some(version.java), Some(type_id.into()));
        stated.entry((version, type_id)).or_insert_with(build).clone()
    }

    /// For a connection that states no version: its client's, or else the server's.
    pub(super) fn unstated(
        &self,
        client: Option<NonZeroU64>,
        request_id: Option<u16>,
    ) -> Arc<Numbering> {
        let mut learnt = self.learnt.lock();
        let own = client.and_then(|client| learnt.clients.get(&client));
        if let Some(known) = own.or(learnt.accepted.as_ref()) {
            return known.clone();
        }
        let fits = |id: Option<u16>| id == request_id || request_id.is_none();
        if let Some((_, pending)) = learnt.pending.iter().rfind(|(id, _)| fits(*id)) {
            return pending.clone();
        }
        let build = || self.cache.naming.unstated(request_id.map(u32::from));
        let pending = self.cache.unstated.lock().entry(request_id).or_insert_with(build).pending();
        // What came before the first request gets the names that its id makes certain.
        for (_, earlier) in learnt.pending.extract_if(.., |(id, _)| id.is_none()) {
            earlier.settle(&pending);
        }
        learnt.pending.push((request_id, pending.clone()));
        pending
    }

    /// A client has stated its version, which the server may yet refuse.
    fn introduce(&self, client: Option<NonZeroU64>, numbering: &Arc<Numbering>) {
        let Some(client) = client else { return };
        let clients = &mut self.learnt.lock().clients;
        if clients.len() >= REMEMBERED_CLIENTS {
            clients.clear();
        }
        clients.insert(client, numbering.clone());
    }

    pub(super) fn accept(&self, numbering: &Arc<Numbering>) {
        let mut learnt = self.learnt.lock();
        learnt.accepted = Some(numbering.clone());
        for (request_id, pending) in learnt.pending.drain(..) {
            // If requests had another id, the server has since been replaced by another release.
            if request_id.is_none_or(|id| numbering.role(id.into()) == Role::Request) {
                pending.settle(numbering);
            }
        }
        let aliases = std::mem::take(&mut learnt.aliases);
        drop(learnt);
        for alias in aliases.iter().filter_map(Weak::upgrade) {
            alias.adopt(numbering);
        }
    }

    /// True once for each edition.
    fn is_first_of_its_edition(&self, numbering: &Numbering) -> bool {
        let mut seen = self.cache.editions.lock();
        let is_first = seen.len() < CACHED_NUMBERINGS && !seen.contains(numbering.edition());
        if is_first {
            seen.push(numbering.edition().clone());
        }
        is_first
    }
}
