//! Counts a message: looks up its type, adds to its counters and histogram, and follows its
//! connection.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::sync::Arc;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use hashlink::LinkedHashMap;
use hashlink::linked_hash_map::RawEntryMut;

use super::clients::{ClientKey, Clients};
use super::counters::Counters;
use super::diagnostic::Diagnostic;
use super::inspection::{AskedQueries, Inspections};
use super::observer::{Observer, RecordedConnection, RecordedMessage};
use super::totals::{Hooks, Totals};
use super::types::TypeTable;
use crate::catalog::{Numbering, Role};
use crate::conversation::{Conversation, Event, MessageType};
use crate::observation::{Observation, Sender, Source};
use crate::snapshot::{Limits, Loss, Losses};
use crate::time::{Span, Timestamp};

/// Twice as many as any OpenJ9 has.
const CACHED_TYPES: usize = 512;
const OPENJ9_INITIAL_BUFFER: u32 = 32 * 1024;

/// Where a feed's messages come from.
#[derive(Clone, Debug)]
pub struct Origin {
    pub source: Source,
    pub numbering: Arc<Numbering>,
    /// Of its clients, without a port.
    pub address: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FeedId(pub u64);

/// All that the recorder's lock guards.
pub struct LiveStatistics {
    limits: Limits,
    pub hooks: Hooks,
    pub types: TypeTable,
    pub clients: Clients,
    pub totals: Totals,
    pub inspections: Inspections,
    /// For the messages that name no connection.
    asked_alone: AskedQueries,
    /// The longest idle first.
    pub connections: LinkedHashMap<(FeedId, NonZeroU64), FollowedConnection, RandomState>,
    pub observed_by: BTreeSet<Source>,
    pub unobserved: Option<Sender>,
    feeds: HashMap<FeedId, FeedState>,
    connections_seen: u64,
}

pub struct FollowedConnection {
    pub conversation: Conversation,
    pub client: Option<ClientKey>,
    /// When its latest request arrived, by the clock that tells a compilation's age.
    pub requested: Option<Timestamp>,
    recorded: RecordedConnection,
    asked: AskedQueries,
    largest_message: u32,
}

struct FeedState {
    origin: Origin,
    types: HashMap<u32, MessageType>,
    connections: HashSet<NonZeroU64>,
    /// What puts the times of a live source on the wall clock; known from its first timed batch.
    clock_offset: Option<i64>,
}

impl LiveStatistics {
    pub fn new(limits: Limits, losses: Arc<Losses>) -> Self {
        Self {
            limits,
            hooks: Hooks { observers: Vec::new(), log: |_| {}, losses },
            types: TypeTable::new(limits.types),
            clients: Clients::default(),
            totals: Totals::new(),
            inspections: Inspections::new(limits.methods),
            asked_alone: AskedQueries::default(),
            connections: LinkedHashMap::default(),
            observed_by: BTreeSet::new(),
            unobserved: None,
            feeds: HashMap::default(),
            connections_seen: 0,
        }
    }

    pub fn open_feed(&mut self, id: FeedId, origin: Origin) {
        let (types, connections) = Default::default();
        self.feeds.insert(id, FeedState { origin, types, connections, clock_offset: None });
    }

    pub fn renumber(&mut self, id: FeedId, numbering: Arc<Numbering>) {
        self.feeds.entry(id).and_modify(|feed| feed.renumber(numbering));
    }

    pub fn record(&mut self, id: FeedId, mut batch: &[Observation], received: Option<Timestamp>) {
        while !batch.is_empty() {
            batch = &batch[self.record_run(id, batch, received)..];
            self.keep_within_limits();
        }
    }

    pub fn miss_messages(&mut self, id: FeedId, sender: Sender) {
        for &own in self.feeds.get(&id).into_iter().flat_map(|feed| &feed.connections) {
            let Some(connection) = self.connections.get_mut(&(id, own)) else { continue };
            let FollowedConnection { conversation, client, recorded, asked, .. } = connection;
            let counters = &mut self.clients.counters_of(*client).inspection;
            conversation.miss_messages(sender, &mut |event, time| {
                self.inspections.count_event(event, None, asked, counters, &self.types);
                self.hooks.tell(Some(recorded), event, time, &self.types);
            });
        }
    }

    pub fn is_compiling(&self, id: FeedId) -> bool {
        let ids = self.feeds.get(&id).into_iter().flat_map(|feed| &feed.connections);
        let mut connections = ids.filter_map(|&connection| self.connections.get(&(id, connection)));
        connections.any(|connection| connection.conversation.compilations_in_flight() > 0)
    }

    pub fn close_feed(&mut self, id: FeedId) {
        let ids = self.feeds.remove(&id).into_iter().flat_map(|feed| feed.connections);
        let mut open: Vec<_> =
            ids.filter_map(|connection| self.connections.remove(&(id, connection))).collect();
        open.sort_by_key(|connection| connection.recorded.number);
        open.into_iter().for_each(|connection| self.retire(connection, true));
    }

    /// Its connections stay open.
    pub fn forget_feed(&mut self, id: FeedId) {
        self.feeds.remove(&id);
    }

    pub fn detach(&mut self, observer: &Arc<dyn Observer>) {
        self.hooks.observers.retain(|attached| !Arc::ptr_eq(attached, observer));
        let mut open: Vec<_> = self.connections.values().collect();
        open.sort_by_key(|connection| connection.recorded.number);
        for FollowedConnection { conversation, recorded, .. } in open {
            conversation
                .leave(&mut |event, time| observer.event(recorded, event, time, &self.types));
        }
    }

    /// Records the messages at the start of `batch` that share a client and a connection, and
    /// returns how many there were.
    fn record_run(
        &mut self,
        id: FeedId,
        batch: &[Observation],
        received: Option<Timestamp>,
    ) -> usize {
        let Self { hooks, types, clients, totals, inspections, connections, .. } = self;
        let (Some(feed), Some(first)) = (self.feeds.get_mut(&id), batch.first()) else {
            return batch.len();
        };
        let source = feed.origin.source;
        if feed.types.is_empty() {
            self.observed_by.insert(source);
        }
        feed.prepare(batch, received);

        let key = first.client.map(if source == Source::Trace {
            ClientKey::Number
        } else {
            ClientKey::Uid
        });
        let (client, counters) = match key {
            Some(key) => {
                let entry = clients.touch(key, &feed.origin.address);
                if entry.edition.protocol.is_none() {
                    entry.edition = feed.origin.numbering.stated_edition();
                }
                (Some(entry.number), &mut entry.counters)
            }
            None => (None, &mut clients.anonymous),
        };
        let mut connection = first.connection.map(|own| {
            let connection = match connections.raw_entry_mut().from_key(&(id, own)) {
                RawEntryMut::Occupied(mut known) => {
                    known.to_back();
                    known.into_mut()
                }
                RawEntryMut::Vacant(new) => {
                    self.connections_seen += 1;
                    feed.connections.insert(own);
                    let recorded = RecordedConnection {
                        number: self.connections_seen,
                        id: own.get(),
                        source,
                        client,
                    };
                    new.insert((id, own), FollowedConnection::new(recorded)).1
                }
            };
            connection.client = key.or(connection.client);
            connection.recorded.client = client.or(connection.recorded.client);
            connection
        });

        let (rows_before, mut taken, mut terminated) = (counters.rows(), 0, false);
        for message in batch
            .iter()
            .take_while(|it| (it.client, it.connection) == (first.client, first.connection))
        {
            let of_type = feed.type_of(message.type_id, types);
            let (numbering, time) = (&feed.origin.numbering, feed.place(message.time));
            counters.count_message(of_type.index, message.sender, message.bytes);
            totals.count_message(of_type.index, message, hooks);
            if let Some(time) = time.or(received) {
                counters.seen.get_or_insert(Span::at(time)).include(time);
            }

            let on = connection.as_ref().map(|connection| connection.recorded);
            let (mut conversation, asked) = match &mut connection {
                Some(connection) => (Some(&mut connection.conversation), &mut connection.asked),
                None => (None, &mut self.asked_alone),
            };
            inspections.is_on |= message.method.is_some() || message.digest.is_some();
            let mut count = |event: Event<'_>, time: Option<Timestamp>| {
                totals.count_event(event, on.as_ref(), Some(numbering), counters, hooks);
                if inspections.is_on {
                    inspections.count_event(
                        event,
                        Some(message),
                        asked,
                        &mut counters.inspection,
                        types,
                    );
                }
                hooks.tell(on.as_ref(), event, time, types);
            };
            match &mut conversation {
                Some(conversation) => conversation.observe(message, of_type, time, &mut count),
                None => Conversation::observe_alone(message, of_type.role, &mut count),
            }
            if inspections.is_on {
                let is_compiling = conversation.is_some_and(|it| it.compilation().is_some());
                inspections.count_query(
                    message,
                    of_type,
                    is_compiling,
                    asked,
                    &mut counters.inspection,
                );
            }
            if let Some(connection) = &mut connection {
                connection.note(message, of_type, received.or(time), types, hooks);
                terminated =
                    matches!(of_type.role, Role::ConnectionTerminate | Role::SessionTerminate);
            }
            for observer in &hooks.observers {
                let (type_name, connection) =
                    (&**types.name(of_type.index), on.map(|on| on.number));
                observer.message(&RecordedMessage {
                    observation: message,
                    source,
                    time,
                    type_name,
                    numbering,
                    client,
                    connection,
                });
            }
            taken += 1;
            if terminated || inspections.method_rows > self.limits.methods {
                break;
            }
        }

        let new_rows = if key.is_some() { counters.rows() - rows_before } else { 0 };
        if rows_before == 0 && key.is_some() {
            hooks.resized("the table of clients", clients.entries.len() - 1, clients.entries.len());
        }
        clients.rows += new_rows;
        if let Some(own) = first.connection.filter(|_| terminated) {
            self.remove_connection((id, own), true);
        }
        taken
    }

    #[inline]
    fn keep_within_limits(&mut self) {
        while let Some((what, limit)) = self.clients.fold_one(self.limits.clients) {
            let consequence = "the longest-idle clients are folded into one row; see --max-clients";
            self.hooks.limit_reached(Loss::FoldedClients, what, limit, consequence);
            self.hooks.resized(
                "the table of clients",
                self.clients.entries.len() + 1,
                self.clients.entries.len(),
            );
        }
        self.keep_methods_within_limit();
        // A trace or a gRPC stream need not say when a connection ends.
        if self.connections.len() > self.limits.connections
            && let Some((&idlest, _)) = self.connections.front()
        {
            self.remove_connection(idlest, false);
            let consequence = "the longest-idle ones are no longer followed; see --max-connections";
            self.hooks.limit_reached(
                Loss::ForgottenConnections,
                "connections to follow",
                self.limits.connections,
                consequence,
            );
        }
    }

    #[inline]
    fn keep_methods_within_limit(&mut self) {
        let limit = self.limits.methods;
        if self.inspections.method_rows > limit {
            let clients = self.clients.all_counters_mut().map(|counters| &mut counters.inspection);
            if self.inspections.fold_methods(limit, clients) {
                let consequence = "the cheapest are folded into one row; see --max-methods";
                (self.hooks.log)(Diagnostic::LimitReached { what: "methods", limit, consequence });
            }
        }
    }

    fn remove_connection(&mut self, key: (FeedId, NonZeroU64), has_closed: bool) {
        if let Some(feed) = self.feeds.get_mut(&key.0) {
            feed.connections.remove(&key.1);
        }
        if let Some(connection) = self.connections.remove(&key) {
            self.retire(connection, has_closed);
        }
    }

    /// Keeps a connection's phases. Unless it has closed, its compilation may still end.
    fn retire(&mut self, mut connection: FollowedConnection, has_closed: bool) {
        let FollowedConnection { conversation, client, recorded, asked, .. } = &mut connection;
        let counters: &mut Counters = self.clients.counters_of(*client);
        counters.phases.add(&self.types.phases(conversation.phases()));
        let mut count = |event: Event<'_>, time: Option<Timestamp>| {
            if has_closed {
                self.totals.count_event(event, Some(recorded), None, counters, &self.hooks);
            }
            self.inspections.count_event(event, None, asked, &mut counters.inspection, &self.types);
            self.hooks.tell(Some(recorded), event, time, &self.types);
        };
        if has_closed {
            conversation.close(&mut count)
        } else {
            conversation.leave(&mut count)
        }
        self.keep_methods_within_limit();
    }
}

impl FeedState {
    fn renumber(&mut self, numbering: Arc<Numbering>) {
        self.origin.numbering = numbering;
        self.types.clear();
    }

    fn prepare(&mut self, batch: &[Observation], received: Option<Timestamp>) {
        if let Some(settled) = self.origin.numbering.settled() {
            self.renumber(settled.clone());
        }
        // Times that are no dates are placed so that the first of their batches has just ended.
        if let (None, Some(received), Some(Some(_))) =
            (self.clock_offset, received, batch.first().map(|it| it.time))
        {
            let latest = batch.iter().filter_map(|message| message.time).max().unwrap_or(received);
            self.clock_offset = Some(if latest.is_wall_clock() {
                0
            } else {
                received.0.wrapping_sub(latest.0).cast_signed()
            });
        }
    }

    #[inline]
    fn place(&self, time: Option<Timestamp>) -> Option<Timestamp> {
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
        *self.types.entry(id).or_insert(of_type)
    }
}

impl FollowedConnection {
    fn new(recorded: RecordedConnection) -> Self {
        let (conversation, largest_message) = (Conversation::default(), OPENJ9_INITIAL_BUFFER);
        Self {
            conversation,
            client: None,
            requested: None,
            recorded,
            asked: AskedQueries::default(),
            largest_message,
        }
    }

    #[inline]
    fn note(
        &mut self,
        message: &Observation,
        of_type: MessageType,
        arrived: Option<Timestamp>,
        types: &TypeTable,
        hooks: &Hooks,
    ) {
        if of_type.role == Role::Request && self.conversation.compilations_in_flight() == 1 {
            self.requested = arrived;
        }
        if message.bytes > self.largest_message {
            (hooks.log)(Diagnostic::LargestMessage {
                connection: self.recorded.number,
                sender: message.sender,
                type_name: types.name(of_type.index),
                old: std::mem::replace(&mut self.largest_message, message.bytes),
                new: message.bytes,
            });
        }
    }
}
