//! Counts a message: looks up its type, adds to the counters, and follows its connection.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::clients::{ClientKey, Clients};
use super::connections::{Connection, ConnectionKey, Connections, FeedId};
use super::observer::{Diagnostic, Observer, RecordedMessage};
use super::totals::Totals;
use super::types::TypeTable;
use crate::catalog::{Numbering, Role};
use crate::conversation::MessageType;
use crate::health::ServerHealth;
use crate::observation::{Observation, Sender, Source};
use crate::snapshot::{Limits, Loss, Losses};
use crate::time::Timestamp;

/// Twice as many as any OpenJ9 has.
const CACHED_TYPES: usize = 512;

/// Where a feed's messages come from.
#[derive(Clone, Debug)]
pub struct Origin {
    pub source: Source,
    pub numbering: Arc<Numbering>,
    /// Of its clients, without a port.
    pub address: Option<String>,
}

/// A message, with what its feed knows about it.
pub struct TypedMessage<'a> {
    pub observation: &'a Observation,
    pub of_type: MessageType,
    pub origin: &'a Origin,
    pub server: &'a Arc<ServerHealth>,
    pub client: Option<ClientKey>,
    /// Its own time, which for a live source has been moved to the wall clock.
    pub time: Option<Timestamp>,
    /// When a live source delivered it.
    pub received: Option<Timestamp>,
}

impl TypedMessage<'_> {
    /// By the clock of whoever reads the figures, which a reporter's own may be far from.
    pub fn moment(&self) -> Option<Timestamp> {
        self.received.or(self.time)
    }
}

/// All the figures of a recorder.
pub struct LiveStatistics {
    limits: Limits,
    pub clients: Clients,
    pub connections: Connections,
    pub totals: Totals,
    pub observed_by: BTreeSet<Source>,
    pub unobserved: Option<Sender>,
    /// The sizes of the tables of types and of clients, as observers last heard them.
    announced: [usize; 2],
}

impl LiveStatistics {
    pub fn new(limits: Limits, losses: Arc<Losses>) -> Self {
        let totals = Totals::new(limits, losses);
        Self {
            limits,
            clients: Clients::default(),
            connections: Connections::default(),
            observed_by: BTreeSet::new(),
            unobserved: None,
            announced: [totals.types.len(), 0],
            totals,
        }
    }

    pub fn record(
        &mut self,
        feed: &mut FeedState,
        batch: &[Observation],
        received: Option<Timestamp>,
    ) {
        if batch.is_empty() {
            return;
        }
        self.observed_by.insert(feed.origin.source);
        feed.follow_numbering();
        if let Some(received) = received.filter(|_| feed.clock_offset.is_none()) {
            feed.set_clock(batch, received);
        }
        for observation in batch {
            let of_type = feed.type_of(observation.type_id, &mut self.totals.types);
            let message = TypedMessage {
                observation,
                of_type,
                origin: &feed.origin,
                server: &feed.server,
                client: observation
                    .client
                    .map(|id| ClientKey::new(feed.origin.source, of_type.role, id)),
                time: feed.wall_clock(observation.time),
                received,
            };
            self.count(feed.id, &message);
            self.keep_within_limits();
        }
        self.announce_tables();
    }

    #[inline]
    fn count(&mut self, feed: FeedId, message: &TypedMessage<'_>) {
        let (client, counters) = self.clients.count_message(message, &self.totals);
        self.totals.count_message(message);

        let key = message.observation.connection.map(|id| ConnectionKey { feed, id });
        let connection = self.connections.follow(key, message, client, counters, &mut self.totals);

        for observer in &self.totals.observers {
            observer.message(&RecordedMessage {
                observation: message.observation,
                source: message.origin.source,
                time: message.time,
                type_name: self.totals.types.name(message.of_type.index),
                numbering: &message.origin.numbering,
                client,
                connection,
            });
        }
        if matches!(message.of_type.role, Role::ConnectionTerminate | Role::SessionTerminate)
            && let Some(connection) = key.and_then(|key| self.connections.remove(key))
        {
            self.close(connection);
        }
    }

    pub fn miss_messages(&mut self, feed: FeedId, sender: Sender) {
        for key in self.connections.of_feed(feed) {
            if let Some(connection) = self.connections.get_mut(key) {
                let counters = self.clients.counters_of(connection.client);
                connection.miss_messages(sender, counters, &mut self.totals);
            }
        }
    }

    pub fn lose_compilations(&mut self, feed: FeedId, time: Option<Timestamp>) {
        for key in self.connections.of_feed(feed) {
            if let Some(connection) = self.connections.get_mut(key) {
                let counters = self.clients.counters_of(connection.client);
                connection.lose_compilations(time, counters, &mut self.totals);
            }
        }
    }

    pub fn forget(&mut self, key: ConnectionKey) {
        if let Some(connection) = self.connections.remove(key) {
            let counters = self.clients.counters_of(connection.client);
            connection.leave(counters, &mut self.totals);
        }
    }

    pub fn close_feed(&mut self, feed: FeedId) {
        for key in self.connections.of_feed(feed) {
            if let Some(connection) = self.connections.remove(key) {
                self.close(connection);
                self.keep_within_limits();
            }
        }
    }

    /// Tells `observer` what is still under way, and then no more.
    pub fn detach(&mut self, observer: &Arc<dyn Observer>) {
        self.totals.observers.retain(|attached| !Arc::ptr_eq(attached, observer));
        let mut open: Vec<_> = self.connections.iter().collect();
        open.sort_by_key(|connection| connection.recorded.number);
        for Connection { conversation, recorded, .. } in open {
            let types = &self.totals.types;
            conversation.leave(&mut |event, time| observer.event(recorded, event, time, types));
        }
    }

    fn close(&mut self, connection: Box<Connection>) {
        let counters = self.clients.counters_of(connection.client);
        connection.close(counters, &mut self.totals);
    }

    #[inline]
    fn keep_within_limits(&mut self) {
        if self.clients.limit_passed(self.limits.clients).is_some() {
            self.fold_clients();
        }
        // A trace or a gRPC stream need not say when a connection ends.
        if self.connections.len() > self.limits.connections {
            self.forget_connection();
        }
        if self.totals.inspections.method_rows > self.limits.methods {
            self.fold_methods();
        }
    }

    #[cold]
    fn fold_clients(&mut self) {
        while let Some((what, limit)) = self.clients.limit_passed(self.limits.clients) {
            self.clients.fold_idlest();
            self.totals.losses.add(Loss::FoldedClients, 1);
            let consequence = "the longest-idle clients are folded into one row; see --max-clients";
            self.totals.tell(Diagnostic::LimitReached { what, limit, consequence });
        }
    }

    #[cold]
    fn forget_connection(&mut self) {
        let Some(idlest) = self.connections.idlest() else { return };
        self.forget(idlest);
        self.totals.losses.add(Loss::ForgottenConnections, 1);
        self.totals.tell(Diagnostic::LimitReached {
            what: "connections to follow",
            limit: self.limits.connections,
            consequence: "the longest-idle ones are no longer followed; see --max-connections",
        });
    }

    #[cold]
    fn fold_methods(&mut self) {
        let limit = self.limits.methods;
        let clients = self.clients.all_counters_mut().map(|counters| &mut counters.inspection);
        if self.totals.inspections.fold_methods(limit, clients) {
            let consequence = "the cheapest are folded into one row; see --max-methods";
            self.totals.tell(Diagnostic::LimitReached { what: "methods", limit, consequence });
        }
    }

    fn announce_tables(&mut self) {
        let sizes = [self.totals.types.len(), self.clients.entries.len()];
        let names = ["the table of types", "the table of clients"];
        for ((what, old), new) in names.into_iter().zip(self.announced).zip(sizes) {
            if old != new {
                self.totals.tell(Diagnostic::Resized { what, old, new });
            }
        }
        self.announced = sizes;
        if self.totals.types.take_overflow() {
            self.totals.tell(Diagnostic::LimitReached {
                what: "message types",
                limit: self.limits.types.into(),
                consequence: "further ones are counted in one row; see --max-types",
            });
        }
    }
}

/// What the recorder remembers of one feed.
pub struct FeedState {
    id: FeedId,
    origin: Origin,
    pub server: Arc<ServerHealth>,
    /// By the id in its numbering.
    types: HashMap<u32, MessageType>,
    /// What puts the times of a live source on the wall clock; known from its first timed batch.
    clock_offset: Option<i64>,
}

impl FeedState {
    pub fn new(id: FeedId, origin: Origin, server: Arc<ServerHealth>) -> Self {
        Self { id, origin, server, types: HashMap::default(), clock_offset: None }
    }

    pub fn renumber(&mut self, numbering: Arc<Numbering>) {
        self.origin.numbering = numbering;
        self.types.clear();
    }

    /// A pending numbering may have settled since the last batch.
    fn follow_numbering(&mut self) {
        if let Some(settled) = self.origin.numbering.settled() {
            self.renumber(settled.clone());
        }
    }

    /// Times that are no dates are moved so that the first timed batch has just ended.
    fn set_clock(&mut self, batch: &[Observation], received: Timestamp) {
        self.clock_offset = batch.iter().filter_map(|message| message.time).max().map(|latest| {
            if latest.is_wall_clock() { 0 } else { received.0.wrapping_sub(latest.0).cast_signed() }
        });
    }

    #[inline]
    fn wall_clock(&self, time: Option<Timestamp>) -> Option<Timestamp> {
        time.map(|time| Timestamp(time.0.saturating_add_signed(self.clock_offset.unwrap_or(0))))
    }

    #[inline]
    fn type_of(&mut self, id: u32, types: &mut TypeTable) -> MessageType {
        if let Some(&known) = self.types.get(&id) {
            return known;
        }
        if self.types.len() == CACHED_TYPES {
            self.types.clear();
        }
        let of_type = types.look_up(&self.origin.numbering, id);
        types.note_origin(&self.origin.numbering, id, self.origin.source);
        self.types.insert(id, of_type);
        of_type
    }
}
