//! The connections that are being followed, and what their conversations add to the figures.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashlink::LinkedHashMap;

use super::clients::ClientKey;
use super::counters::Counters;
use super::counting::TypedMessage;
use super::inspection::AskedQueries;
use super::observer::{Diagnostic, RecordedConnection};
use super::totals::Totals;
use crate::catalog::Role;
use crate::conversation::{Conversation, Event};
use crate::health::{Sensor, ServerHealth};
use crate::observation::{Sender, Source};
use crate::time::{Span, Timestamp};

const OPENJ9_INITIAL_BUFFER: u32 = 32 * 1024;
/// Under TLS a larger message may be a request, and the gap before it idle time.
const LARGEST_SURE_ANSWER: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FeedId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionKey {
    pub feed: FeedId,
    /// What that feed calls it.
    pub id: NonZeroU64,
}

#[derive(Default)]
pub struct Connections {
    /// The longest idle first.
    entries: LinkedHashMap<ConnectionKey, Box<Connection>, RandomState>,
    /// The same keys, in an order that keeps those of a feed together.
    keys: BTreeSet<ConnectionKey>,
    seen: u64,
    /// A capture or a trace has shown a compilation from before its start.
    starts_late: bool,
    /// For the messages that name no connection.
    asked_alone: AskedQueries,
}

pub struct Connection {
    pub conversation: Conversation,
    pub recorded: RecordedConnection,
    pub client: Option<ClientKey>,
    /// When its latest request arrived, by the clock that tells a compilation's age.
    pub requested: Option<Timestamp>,
    pub asked: AskedQueries,
    largest_message: u32,
    sensor: Sensor,
    /// Of the latest message, if that was the client's.
    client_spoke: Option<Timestamp>,
}

impl Connections {
    /// Counts what a message brings about, and returns its connection's number. `client` is the
    /// number of its client, to which `counters` belong.
    #[inline]
    pub fn follow(
        &mut self,
        key: Option<ConnectionKey>,
        message: &TypedMessage<'_>,
        client: Option<u64>,
        counters: &mut Counters,
        totals: &mut Totals,
    ) -> Option<u64> {
        let Some(key) = key else {
            let (asked, server) = (&mut self.asked_alone, &**message.server);
            let mut events =
                Events { message: Some(message), on: None, server, asked, counters, totals };
            let mut count = |event: Event<'_>, time| events.count(event, time);
            Conversation::observe_alone(message.observation, message.of_type.role, &mut count);
            let Totals { inspections, types, .. } = totals;
            inspections.count_message(message, false, asked, &mut counters.inspection, types);
            return None;
        };
        if self.entries.back().is_none_or(|(&latest, _)| latest != key) {
            self.make_latest(key, message);
        }
        let connection = self.entries.values_mut().next_back()?;
        connection.client = message.client.or(connection.client);
        connection.recorded.client = client.or(connection.recorded.client);
        connection.follow(message, counters, totals);
        if !connection.conversation.has_had_request() && message.of_type.role != Role::Encrypted {
            self.starts_late = self.starts_late || continues_a_compilation(message, totals);
            if self.starts_late {
                let unrequested = &mut counters.unrequested[message.observation.sender as usize];
                unrequested
                    .get_or_default(message.of_type.index)
                    .record(message.observation.bytes.into());
            }
        }
        Some(connection.recorded.number)
    }

    fn make_latest(&mut self, key: ConnectionKey, message: &TypedMessage<'_>) {
        if self.entries.to_back(&key).is_some() {
            return;
        }
        self.seen += 1;
        let source = message.origin.source;
        let connection = Connection {
            conversation: Conversation::default(),
            recorded: RecordedConnection {
                number: self.seen,
                id: key.id.get(),
                source,
                client: None,
            },
            client: None,
            requested: None,
            asked: AskedQueries::default(),
            largest_message: OPENJ9_INITIAL_BUFFER,
            sensor: Sensor::new(message.server.clone()),
            client_spoke: None,
        };
        self.entries.insert(key, Box::new(connection));
        self.keys.insert(key);
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.entries.values().map(Box::as_ref)
    }

    /// In order of their first messages.
    pub fn of_feed(&self, feed: FeedId) -> Vec<ConnectionKey> {
        let [first, last] = [NonZeroU64::MIN, NonZeroU64::MAX].map(|id| ConnectionKey { feed, id });
        let mut keys: Vec<_> = self.keys.range(first..=last).copied().collect();
        keys.sort_by_key(|key| self.entries.get(key).map(|it| it.recorded.number));
        keys
    }

    pub fn is_compiling(&self, feed: FeedId) -> bool {
        let keys = self.of_feed(feed);
        let mut connections = keys.iter().filter_map(|key| self.entries.get(key));
        connections.any(|connection| connection.conversation.compilations_in_flight() > 0)
    }

    pub fn get_mut(&mut self, key: ConnectionKey) -> Option<&mut Connection> {
        self.entries.get_mut(&key).map(Box::as_mut)
    }

    pub fn remove(&mut self, key: ConnectionKey) -> Option<Box<Connection>> {
        self.keys.remove(&key);
        self.entries.remove(&key)
    }

    pub fn idlest(&self) -> Option<ConnectionKey> {
        Some(*self.entries.front()?.0)
    }
}

/// Only a capture and a trace keep a request and its queries on one connection for certain.
fn continues_a_compilation(message: &TypedMessage<'_>, totals: &Totals) -> bool {
    let TypedMessage { of_type, origin, .. } = message;
    if !matches!(origin.source, Source::Capture | Source::Trace) || !of_type.is_openj9 {
        return false;
    }
    let stands_alone =
        matches!(of_type.role, Role::ConnectionTerminate | Role::SessionTerminate | Role::Reply)
            || &**totals.types.name(of_type.index) == "AOTCacheMap_request";
    !stands_alone
}

impl Connection {
    #[inline]
    fn follow(&mut self, message: &TypedMessage<'_>, counters: &mut Counters, totals: &mut Totals) {
        let TypedMessage { observation, of_type, time, server, .. } = *message;
        if !Arc::ptr_eq(self.sensor.server(), server) {
            self.sensor.move_to(server.clone());
        }
        let (on, asked) = (Some(&self.recorded), &mut self.asked);
        let mut events = Events { message: Some(message), on, server, asked, counters, totals };
        self.conversation
            .observe(observation, of_type, time, &mut |event, time| events.count(event, time));

        let is_compiling = self.conversation.compilation().is_some();
        let Totals { inspections, types, .. } = totals;
        inspections.count_message(message, is_compiling, asked, &mut counters.inspection, types);
        if of_type.role == Role::Request && self.conversation.compilations_in_flight() == 1 {
            self.requested = message.moment();
        }
        if observation.bytes > self.largest_message {
            totals.tell(Diagnostic::LargestMessage {
                connection: self.recorded.number,
                sender: observation.sender,
                type_name: totals.types.name(of_type.index),
                old: self.largest_message,
                new: observation.bytes,
            });
            self.largest_message = observation.bytes;
        }
        self.watch_for_stall(message, totals);
    }

    #[inline]
    fn watch_for_stall(&mut self, message: &TypedMessage<'_>, totals: &Totals) {
        let (sender, time) = (message.observation.sender, message.moment());
        match (message.origin.source, sender) {
            // These see more than whole messages, and have sensors of their own.
            (Source::Capture | Source::Relay, _) => {}
            (Source::Trace, Sender::Client) => self.client_spoke = time,
            (Source::Trace, Sender::Server) => {
                if let Some(end) = time {
                    let start = self.client_spoke.take().unwrap_or(end);
                    message.server.answered_in_trace(Span { start, end });
                }
            }
            (_, Sender::Server) => self.sensor.sent(sender, time),
            // A reporter may leave out all that the server sends.
            (_, Sender::Client) if !totals.has_heard_server => {}
            (_, Sender::Client) if self.conversation.awaits_server() => {
                self.sensor.sent(sender, time);
            }
            (_, Sender::Client) => self.sensor.end_wait(time),
        }
    }

    pub fn miss_messages(&mut self, sender: Sender, counters: &mut Counters, totals: &mut Totals) {
        let (conversation, mut events) = self.without_message(counters, totals);
        conversation.miss_messages(sender, &mut |event, time| events.count(event, time));
    }

    pub fn lose_compilations(
        &mut self,
        time: Option<Timestamp>,
        counters: &mut Counters,
        totals: &mut Totals,
    ) {
        let (conversation, mut events) = self.without_message(counters, totals);
        conversation.lose_compilations(time, &mut |event, time| events.count(event, time));
    }

    /// It has ended, and a compilation in flight is lost.
    pub fn close(mut self: Box<Self>, counters: &mut Counters, totals: &mut Totals) {
        counters.phases.add(&totals.types.phases(self.conversation.phases()));
        let (conversation, mut events) = self.without_message(counters, totals);
        conversation.close(&mut |event, time| events.count(event, time));
    }

    /// It is no longer followed, so a compilation in flight may still end.
    pub fn leave(mut self: Box<Self>, counters: &mut Counters, totals: &mut Totals) {
        counters.phases.add(&totals.types.phases(self.conversation.phases()));
        let (conversation, mut events) = self.without_message(counters, totals);
        conversation.leave(&mut |event, time| events.count(event, time));
    }

    fn without_message<'a>(
        &'a mut self,
        counters: &'a mut Counters,
        totals: &'a mut Totals,
    ) -> (&'a mut Conversation, Events<'a>) {
        let (on, asked, server) = (Some(&self.recorded), &mut self.asked, self.sensor.server());
        (&mut self.conversation, Events { message: None, on, server, asked, counters, totals })
    }
}

/// Takes the events of one conversation to all that count them.
struct Events<'a> {
    /// The one that brings them about.
    message: Option<&'a TypedMessage<'a>>,
    on: Option<&'a RecordedConnection>,
    server: &'a ServerHealth,
    asked: &'a mut AskedQueries,
    counters: &'a mut Counters,
    totals: &'a mut Totals,
}

impl Events<'_> {
    #[inline]
    fn count(&mut self, event: Event<'_>, time: Option<Timestamp>) {
        self.totals.count_event(event, self.on, self.message, self.counters);
        self.check_health(event, time);
        let Totals { inspections, types, observers, .. } = self.totals;
        if inspections.is_on {
            let counters = &mut self.counters.inspection;
            inspections.count_event(event, self.message, self.asked, counters, types);
        }
        if let Some(on) = self.on {
            // What a message without a time brings about has none either.
            let time = time.filter(|_| self.message.is_none_or(|message| message.time.is_some()));
            observers.iter().for_each(|observer| observer.event(on, event, time, types));
        }
    }

    #[inline]
    fn check_health(&self, event: Event<'_>, time: Option<Timestamp>) {
        let time = self.message.and_then(TypedMessage::moment).or(time);
        let wait = match (event, self.message) {
            (Event::Ended(ending, _), _) => return self.server.ended(ending.outcome, time),
            (Event::Answered(round_trip), _) => round_trip.wait,
            (Event::EncryptedRoundTrip(gap), Some(message)) => {
                (message.observation.bytes <= LARGEST_SURE_ANSWER).then_some(gap)
            }
            _ => None,
        };
        let client = self.on.and_then(|on| on.client);
        if let (Some(wait), Some(client), Some(message), Some(time)) =
            (wait, client, self.message, time)
        {
            self.server.round_trip(client, &message.origin.address, wait, time);
        }
    }
}
