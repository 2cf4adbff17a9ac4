//! The one state machine that follows a connection: its compilations, its queries, and the phase
//! of each gap between its messages.

use std::sync::Arc;

use crate::catalog::{Outcome, Role, Trust};
use crate::observation::{Level, Method, Observation, Sender};
use crate::time::{Micros, Timestamp};

/// More than any OpenJ9 release has.
const MAX_QUERY_TYPES_PER_COMPILATION: usize = 256;

/// A type's place in the recorder's table, whatever numbering it came in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TypeIndex(pub u16);

/// What following a message needs to know about its type.
#[derive(Clone, Copy, Debug, Default)]
pub struct MessageType {
    pub index: TypeIndex,
    pub role: Role,
    pub trust: Trust,
    /// The place of its family in the recorder's table.
    pub family: u8,
    /// OpenJ9 answers a query with the same type, and compiles one method at a time on a
    /// connection. Another compiler may do neither.
    pub is_openj9: bool,
}

/// What a message, or the end of a connection, brings about.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Connected,
    /// `followed` is false for a request without a connection, or beside others on its own.
    Requested {
        level: Option<Level>,
        followed: bool,
    },
    /// From a request to the server's next message.
    FirstReply(Micros),
    Asked(&'a PendingQuery),
    Answered(RoundTrip<'a>),
    Unanswered(&'a PendingQuery),
    /// From an encrypted message of the server to the client's next. It may be idle time instead.
    EncryptedRoundTrip(Micros),
    Interrupted,
    /// The compilation is known if it was followed from its request on.
    Ended(Ending, Option<&'a Compilation>),
    /// It is in flight, and will not be followed to its end.
    Unfinished(&'a Compilation),
    /// The client says goodbye.
    Terminated,
    Closed,
    /// Messages were sent that the source did not see.
    MessagesMissed,
    /// A gap is left out, because the message that ends it is dated before the one that begins it.
    ClockStepped,
}

#[derive(Clone, Copy, Debug)]
pub struct PendingQuery {
    pub of_type: MessageType,
    type_id: u32,
    pub bytes: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct RoundTrip<'a> {
    pub query: &'a PendingQuery,
    pub answer_bytes: u32,
    pub wait: Option<Micros>,
    /// The query before it in the same compilation.
    pub after: Option<TypeIndex>,
    /// How many of its type the compilation has now asked; 0 outside a compilation, and `None` if
    /// the compilation has too many types to tell.
    pub ordinal: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub outcome: Outcome,
    /// Of the message that ends it. `None` if no message does.
    pub role: Option<Role>,
    pub status: Option<u32>,
    /// The server's first word on this connection, as when it refuses a client.
    pub is_first_reply: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Compilation {
    pub level: Option<Level>,
    pub method: Option<Arc<Method>>,
    pub start: Option<Timestamp>,
    /// So far. `None` without times, or if the clock has stepped back.
    pub duration: Option<Micros>,
    pub round_trips: u64,
    /// For the answers to its queries.
    pub wait: Micros,
    /// Both are of both directions, from the request on.
    pub messages: u64,
    pub bytes: u64,
    /// In order of first use.
    pub queries: Vec<QueryUse>,
    last_query: Option<TypeIndex>,
    awaits_first_reply: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct QueryUse {
    pub index: TypeIndex,
    pub round_trips: u64,
    pub wait: Micros,
}

/// The gaps of a connection, added up by the message that ends each.
#[derive(Clone, Debug, Default)]
pub struct PhaseTimes {
    pub start: Timestamp,
    pub server: Option<Micros>,
    pub other: Option<Micros>,
    /// By family: the wait, and the round trips that were timed.
    pub queries: Vec<(Micros, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct Conversation {
    messages: u64,
    requests: u64,
    /// Until a request or an ending is seen, a compilation may be under way from before.
    in_step: bool,
    latest: Option<Timestamp>,
    /// Otherwise the gap that the next message ends is unknown.
    last_was_timed: bool,
    /// By sender: whether messages were missed since the latest one.
    missed: [bool; 2],
    query: Option<PendingQuery>,
    /// The latest message was an encrypted one from the server, and so probably a query.
    has_encrypted_query: bool,
    compilation: Option<Compilation>,
    /// Compilations in flight at once, which cannot be told apart.
    overlapping: u64,
    phases: PhaseTimes,
}

/// Takes each event, and the connection's time when it happened.
pub trait Listener: FnMut(Event<'_>, Option<Timestamp>) {}
impl<F: FnMut(Event<'_>, Option<Timestamp>)> Listener for F {}

impl Conversation {
    /// Takes the connection's next message. `time` replaces the message's own.
    #[inline]
    pub fn observe(
        &mut self,
        message: &Observation,
        of_type: MessageType,
        time: Option<Timestamp>,
        emit: &mut impl Listener,
    ) {
        let (role, sender) = (of_type.role, message.sender);
        let is_request = role == Role::Request && sender == Sender::Client;
        let answered = self.query.take().filter(|query| {
            let answers = query.is_answered_by(message, role);
            if !answers {
                emit(Event::Unanswered(query), self.latest);
            }
            answers
        });
        if is_request {
            self.give_up_compilation(of_type.is_openj9, emit);
        }
        self.missed = [false; 2];

        let gap = time.and_then(|time| self.advance(time, emit)).filter(|_| self.last_was_timed);
        self.last_was_timed = time.is_some();
        self.messages += 1;
        if self.messages == 1 {
            emit(Event::Connected, self.latest);
        }
        if role == Role::Encrypted {
            let was_asked =
                std::mem::replace(&mut self.has_encrypted_query, sender == Sender::Server);
            if let Some(gap) = gap.filter(|_| was_asked && sender == Sender::Client) {
                emit(Event::EncryptedRoundTrip(gap), self.latest);
            }
            return;
        }
        if is_request {
            self.start_compilation(message, time, emit);
        }
        if let Some(compilation) = &mut self.compilation {
            compilation.messages += 1;
            compilation.bytes = compilation.bytes.saturating_add(message.bytes.into());
        }
        match (sender, &answered, gap) {
            (_, Some(query), wait) => self.answer(query, message.bytes, wait, emit),
            (Sender::Server, _, gap) => self.reply(gap, emit),
            (Sender::Client, _, Some(gap)) => *self.phases.other.get_or_insert_default() += gap,
            (Sender::Client, _, None) => {}
        }

        match role {
            Role::Interrupted => emit(Event::Interrupted, self.latest),
            Role::ConnectionTerminate | Role::SessionTerminate => {
                emit(Event::Terminated, self.latest)
            }
            _ => {}
        }
        if let Some(ending) = Ending::by(message, role) {
            self.end_compilation(ending, message, time, emit);
        }
        if sender == Sender::Server && !role.is_final() && role != Role::Reply {
            let query = PendingQuery { of_type, type_id: message.type_id, bytes: message.bytes };
            emit(Event::Asked(self.query.insert(query)), self.latest);
        }
    }

    /// What a message that has no connection says by itself.
    pub fn observe_alone(message: &Observation, role: Role, emit: &mut impl Listener) {
        if role == Role::Request && message.sender == Sender::Client {
            emit(Event::Requested { level: message.level, followed: false }, None);
        } else if let Some(ending) = Ending::by(message, role) {
            emit(Event::Ended(ending, None), None);
        }
    }

    /// Messages of `sender` are missing here, as from a capture that lacks packets.
    pub fn miss_messages(&mut self, sender: Sender, emit: &mut impl Listener) {
        emit(Event::MessagesMissed, self.latest);
        if let Some(query) = self.query.take() {
            emit(Event::Unanswered(&query), self.latest);
        }
        self.missed[sender as usize] = true;
        // They may have ended the compilation and requested another.
        if self.missed == [true; 2]
            && let Some(compilation) = self.compilation.take()
        {
            emit(Event::Unfinished(&compilation), self.latest);
        }
        self.last_was_timed = false;
        self.in_step = false;
    }

    /// An end has closed, so what is in flight is lost, unless its ending may be what was missed.
    /// `time` is that of the client's close. If it was waiting for the server, the compilation
    /// lasted until then, and else until its last message.
    pub fn lose_compilations(&mut self, time: Option<Timestamp>, emit: &mut impl Listener) {
        if self.missed.contains(&true) {
            return;
        }
        let time = time.filter(|_| self.query.is_none());
        if let Some(query) = self.query.take() {
            emit(Event::Unanswered(&query), self.latest);
        }
        if let Some(mut compilation) = self.compilation.take() {
            if let Some((start, end)) = compilation.start.zip(time) {
                compilation.duration = compilation.duration.and(end.checked_since(start));
            }
            emit(Event::Ended(Ending::LOST, Some(&compilation)), time.or(self.latest));
        }
        for _ in 0..std::mem::take(&mut self.overlapping) {
            emit(Event::Ended(Ending::LOST, None), self.latest);
        }
    }

    pub fn close(&mut self, emit: &mut impl Listener) {
        self.lose_compilations(None, emit);
        self.leave(emit);
    }

    /// The connection goes on unobserved, so what is in flight has no outcome.
    pub fn leave(&self, emit: &mut impl Listener) {
        if let Some(query) = &self.query {
            emit(Event::Unanswered(query), self.latest);
        }
        if let Some(compilation) = &self.compilation {
            emit(Event::Unfinished(compilation), self.latest);
        }
        emit(Event::Closed, self.latest);
    }

    /// The one in flight, if it is being followed.
    pub fn compilation(&self) -> Option<&Compilation> {
        self.compilation.as_ref()
    }

    /// Whether the next word on a compilation is the server's.
    pub fn awaits_server(&self) -> bool {
        self.compilations_in_flight() > 0 && self.query.is_none()
    }

    pub fn has_had_request(&self) -> bool {
        self.requests > 0
    }

    pub fn compilations_in_flight(&self) -> u64 {
        self.overlapping + u64::from(self.compilation.is_some())
    }

    pub fn phases(&self) -> &PhaseTimes {
        &self.phases
    }

    /// The gap that a message at this time ends, if it is known.
    #[inline]
    fn advance(&mut self, time: Timestamp, emit: &mut impl Listener) -> Option<Micros> {
        let Some(previous) = self.latest.replace(time) else {
            self.phases.start = time;
            return None;
        };
        let gap = time.checked_since(previous);
        if let Some(compilation) = &mut self.compilation {
            let is_known = compilation.duration.is_some() && gap.is_some();
            compilation.duration =
                compilation.start.filter(|_| is_known).map(|start| time.since(start));
        }
        if gap.is_none() {
            emit(Event::ClockStepped, self.latest);
        }
        gap
    }

    /// For a request that comes while another is in flight.
    fn give_up_compilation(&mut self, is_openj9: bool, emit: &mut impl Listener) {
        let Some(compilation) = self.compilation.take() else { return };
        if self.missed.contains(&true) {
            emit(Event::Unfinished(&compilation), self.latest);
        } else if is_openj9 {
            emit(Event::Ended(Ending::LOST, Some(&compilation)), self.latest);
        } else {
            self.overlapping += 1;
            emit(Event::Unfinished(&compilation), self.latest);
        }
    }

    fn start_compilation(
        &mut self,
        request: &Observation,
        start: Option<Timestamp>,
        emit: &mut impl Listener,
    ) {
        let (level, followed) = (request.level, self.overlapping == 0);
        self.in_step = true;
        self.requests += 1;
        if followed {
            self.compilation = Some(Compilation {
                level,
                method: request.method.clone(),
                start,
                duration: start.map(|_| Micros(0)),
                awaits_first_reply: start.is_some(),
                ..Compilation::default()
            });
        } else {
            self.overlapping += 1;
        }
        emit(Event::Requested { level, followed }, self.latest);
    }

    #[inline]
    fn reply(&mut self, gap: Option<Micros>, emit: &mut impl Listener) {
        let is_first =
            self.compilation.as_mut().is_some_and(|it| std::mem::take(&mut it.awaits_first_reply));
        let Some(gap) = gap else { return };
        *self.phases.server.get_or_insert_default() += gap;
        if is_first {
            emit(Event::FirstReply(gap), self.latest);
        }
    }

    #[inline]
    fn answer(
        &mut self,
        query: &PendingQuery,
        answer_bytes: u32,
        wait: Option<Micros>,
        emit: &mut impl Listener,
    ) {
        let MessageType { index, family, .. } = query.of_type;
        if let Some(wait) = wait {
            let (families, family) = (&mut self.phases.queries, usize::from(family));
            if families.len() <= family {
                families.resize(family + 1, Default::default());
            }
            families[family].0 += wait;
            families[family].1 += 1;
        }
        let (after, ordinal) = match &mut self.compilation {
            Some(compilation) => {
                (compilation.last_query.replace(index), compilation.count_query(index, wait))
            }
            None => (None, Some(0)),
        };
        emit(Event::Answered(RoundTrip { query, answer_bytes, wait, after, ordinal }), self.latest);
    }

    fn end_compilation(
        &mut self,
        ending: Ending,
        message: &Observation,
        time: Option<Timestamp>,
        emit: &mut impl Listener,
    ) {
        let was_in_step = std::mem::replace(&mut self.in_step, true);
        if let Some(mut compilation) = self.compilation.take() {
            compilation.duration = time.and(compilation.duration);
            compilation.method = message.method.clone().or(compilation.method);
            let is_first_reply = self.requests == 1 && compilation.round_trips == 0;
            emit(
                Event::Ended(Ending { is_first_reply, ..ending }, Some(&compilation)),
                self.latest,
            );
        } else if self.overlapping > 0 || !was_in_step {
            self.overlapping = self.overlapping.saturating_sub(1);
            emit(Event::Ended(ending, None), self.latest);
        }
    }
}

impl PendingQuery {
    fn is_answered_by(&self, message: &Observation, role: Role) -> bool {
        let any_will_do = role == Role::Query && !self.of_type.is_openj9;
        message.sender == Sender::Client
            && (message.type_id == self.type_id || role == Role::Interrupted || any_will_do)
    }
}

impl Ending {
    const LOST: Self =
        Self { outcome: Outcome::ConnectionLost, role: None, status: None, is_first_reply: false };

    fn by(message: &Observation, role: Role) -> Option<Self> {
        let outcome = role.outcome(message.sender)?;
        Some(Self { outcome, role: Some(role), status: message.status, is_first_reply: false })
    }
}

impl Compilation {
    /// The query type that it waited longest for.
    pub fn dominant_query(&self) -> Option<&QueryUse> {
        self.queries.iter().max_by_key(|query| query.wait)
    }

    /// Returns how many of this type there have been.
    fn count_query(&mut self, index: TypeIndex, wait: Option<Micros>) -> Option<u64> {
        self.round_trips += 1;
        self.wait += wait.unwrap_or_default();
        let known = self.queries.iter().rposition(|query| query.index == index);
        if known.is_none() && self.queries.len() < MAX_QUERY_TYPES_PER_COMPILATION {
            self.queries.push(QueryUse { index, ..QueryUse::default() });
        }
        let place = known.unwrap_or(self.queries.len() - 1);
        let query = self.queries.get_mut(place).filter(|query| query.index == index)?;
        query.round_trips += 1;
        query.wait += wait.unwrap_or_default();
        Some(query.round_trips)
    }
}
