//! Counts what message bodies told: the cost of each method, and the queries that were asked again.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::num::NonZeroU64;
use std::sync::Arc;

use foldhash::HashMap;

use super::counting::TypedMessage;
use super::types::{OVERFLOW, TypeTable};
use crate::catalog::{Name, Role, unnamed_id};
use crate::conversation::{Compilation, Event, RoundTrip, TypeIndex};
use crate::fmt::printable;
use crate::observation::{Arguments, Level, Method, Observation, Sender};
use crate::snapshot::{
    ASKED_TYPES, ByArguments, Inspection, MethodCost, Repeats, RoundTrips, TypeCost, add_arguments,
    rows_taken,
};
use crate::wire::digest;

/// Fills a hash table of 6.25 MiB. A run of javac asks 52,000 distinct queries.
const SMALLEST_GENERATION: usize = 229_376;
/// So that a higher limit on methods also remembers more queries.
const QUERIES_PER_METHOD: usize = 11;
/// In all the compilations that are in flight.
const MAX_QUERIES_IN_FLIGHT: usize = 200_000;
/// Distinct arguments of the type in focus, in all clients. It too grows with the limit on methods.
const ARGUMENTS_PER_METHOD: usize = 5;

/// The figures of one client.
#[derive(Clone, Debug, Default)]
pub struct InspectionCounters {
    /// Its methods. The repeats join them once their types have their final names.
    methods: Inspection,
    repeats: HashMap<TypeIndex, Repeats>,
    arguments: HashMap<TypeIndex, ByArguments>,
    /// Rises whenever a cache for this client would have to be emptied.
    unloadings: u64,
}

/// The latest answer to a query.
#[derive(Clone, Copy, Default)]
struct LastAnswer {
    digest: Option<NonZeroU64>,
    /// A cache for the client has it until the client's `unloadings` reach this.
    expires: u64,
}

/// What all clients share. It does nothing until a source gives a method or a digest.
#[derive(Default)]
pub struct Inspections {
    pub is_on: bool,
    /// The type that is counted for each method, and by its arguments.
    pub focus: Option<Name>,
    arguments_left: usize,
    /// By the hash of each query. The newer generation comes first.
    asked: [HashMap<u64, LastAnswer>; 2],
    generation_size: usize,
    has_forgotten: bool,
    has_folded: bool,
    queries_in_flight: usize,
    /// At least the rows that all clients' methods take.
    pub method_rows: usize,
}

/// The queries of one connection.
#[derive(Default)]
pub struct AskedQueries {
    /// By the hash of each query of the compilation in flight: the digest of its last answer.
    answers: HashMap<u64, Option<NonZeroU64>>,
    /// Some of its queries found no room.
    is_partial: bool,
    unanswered: Option<AskedQuery>,
    /// The messages in focus of the compilation in flight, without their waits.
    in_focus: HashMap<TypeIndex, TypeCost>,
}

struct AskedQuery {
    hash: u64,
    index: TypeIndex,
    /// Present if they have a row.
    arguments: Option<Arc<Arguments>>,
    repeats_for_client: bool,
    repeats_in_compilation: bool,
    /// The answer that a cache for the client had when it was asked.
    cached_for_client: Option<NonZeroU64>,
}

impl Inspections {
    pub fn new(max_methods: usize) -> Self {
        let generation_size =
            max_methods.saturating_mul(QUERIES_PER_METHOD).max(SMALLEST_GENERATION);
        let arguments_left = max_methods.saturating_mul(ARGUMENTS_PER_METHOD);
        Self { generation_size, arguments_left, ..Self::default() }
    }

    /// `typed` is the message that brought the event about.
    pub fn count_event(
        &mut self,
        event: Event<'_>,
        typed: Option<&TypedMessage<'_>>,
        asked: &mut AskedQueries,
        counters: &mut InspectionCounters,
        types: &TypeTable,
    ) {
        let message = typed.map(|typed| typed.observation);
        if let (Event::Requested { .. }, Some(request)) = (event, message) {
            counters.unloadings += u64::from(request.unloads);
        }
        let row = match (event, message) {
            (Event::Answered(round_trip), Some(answer)) => {
                return self.count_answer(round_trip, answer, asked, counters, types);
            }
            (Event::MessagesMissed, _) => return counters.unloadings += 1,
            (Event::Unanswered(_), _) => return asked.unanswered = None,
            (Event::Requested { followed: true, .. } | Event::Closed, _) => {
                return self.forget_compilation(asked);
            }
            (Event::Requested { level, .. }, Some(request)) => {
                let cost = MethodCost {
                    compilations: 1,
                    messages: 1,
                    bytes: request.bytes.into(),
                    levels: [(level.unwrap_or(Level::Unknown), 1)].into(),
                    partial: true,
                    ..Default::default()
                };
                request.method.as_deref().zip(Some(cost))
            }
            (Event::Ended(ending, Some(compilation)), _) => {
                if let Some(last) = typed.filter(|_| ending.role.is_some()) {
                    self.count_in_focus(last, asked, types);
                }
                let row = row(compilation, asked, types);
                self.forget_compilation(asked);
                let failures = ending.outcome.is_failure().into();
                row.map(|(method, cost)| (method, MethodCost { failures, ..cost }))
            }
            (Event::Unfinished(compilation), _) => {
                let row = row(compilation, asked, types);
                self.forget_compilation(asked);
                row.map(|(method, cost)| (method, MethodCost { partial: true, ..cost }))
            }
            _ => None,
        };
        if let Some((method, cost)) = row {
            let rows = counters.methods.methods.len();
            counters.methods.add_method(method, cost.into());
            self.method_rows += (counters.methods.methods.len() - rows) * rows_taken(method);
            let kept = counters.methods.methods.get_mut(method);
            if let Some(cost) = kept.filter(|cost| cost.asked.capacity() > ASKED_TYPES) {
                Arc::make_mut(cost).keep_most_asked();
            }
        }
    }

    /// Call it after the message's events. `is_compiling` is of its connection.
    #[inline]
    pub fn count_message(
        &mut self,
        message: &TypedMessage<'_>,
        is_compiling: bool,
        asked: &mut AskedQueries,
        counters: &mut InspectionCounters,
        types: &TypeTable,
    ) {
        if !self.is_on {
            return;
        }
        let TypedMessage { observation, of_type, .. } = *message;
        let is_in_focus = is_compiling && self.count_in_focus(message, asked, types);
        let is_query = observation.sender == Sender::Server && of_type.role == Role::Query;
        if is_query && (is_compiling || observation.digest.is_some()) {
            let arguments = observation.arguments.as_ref().filter(|_| is_in_focus);
            let arguments = arguments.filter(|it| self.make_row(of_type.index, it, counters));
            self.count_repeat(message, arguments.cloned(), is_compiling, asked, counters);
        }
    }

    /// Returns whether it is in focus. So is a type without a name, which may yet learn that one.
    fn count_in_focus(
        &self,
        message: &TypedMessage<'_>,
        asked: &mut AskedQueries,
        types: &TypeTable,
    ) -> bool {
        let is_in_focus = self.focus.as_deref().is_some_and(|focus| {
            let name = types.name(message.of_type.index);
            printable(name) == focus || unnamed_id(name).is_some()
        });
        if is_in_focus {
            let cost = asked.in_focus.entry(message.of_type.index).or_default();
            cost.messages += 1;
            cost.bytes += u64::from(message.observation.bytes);
        }
        is_in_focus
    }

    /// Returns whether the arguments have a row.
    fn make_row(
        &mut self,
        index: TypeIndex,
        arguments: &Arc<Arguments>,
        counters: &mut InspectionCounters,
    ) -> bool {
        let rows = counters.arguments.entry(index).or_default();
        if let Entry::Vacant(row) = rows.entry(arguments.clone()) {
            if !take(&mut self.arguments_left, 1) {
                return false;
            }
            row.insert(Repeats::default());
        }
        true
    }

    fn count_repeat(
        &mut self,
        typed: &TypedMessage<'_>,
        arguments: Option<Arc<Arguments>>,
        is_compiling: bool,
        asked: &mut AskedQueries,
        counters: &mut InspectionCounters,
    ) {
        let (message, index) = (typed.observation, typed.of_type.index);
        let repeats = counters.repeats.entry(index).or_default();
        repeats.saved.get_or_insert_default();
        let Some(values) = message.digest.filter(|_| index != OVERFLOW) else {
            repeats.queries += 1;
            repeats.unread += 1;
            return;
        };
        let key = [message.client.map_or(0, NonZeroU64::get), message.type_id.into(), values.get()];
        let hash = digest(key.map(u64::to_le_bytes).as_flattened()).get();

        let within = asked.answers.contains_key(&hash);
        let last = self.remember(hash);
        let of_client = last.is_some() || within;
        let might_be_within = of_client && !within && (asked.is_partial || !is_compiling);
        repeats.uncertain += u64::from(might_be_within || (!of_client && self.has_forgotten));
        if is_compiling && !within {
            asked.is_partial |= self.queries_in_flight >= MAX_QUERIES_IN_FLIGHT;
            self.queries_in_flight +=
                usize::from(!asked.is_partial && asked.answers.insert(hash, None).is_none());
        }
        let query = AskedQuery {
            hash,
            index,
            arguments,
            repeats_for_client: of_client,
            repeats_in_compilation: within,
            cached_for_client: last
                .filter(|it| counters.unloadings < it.expires)
                .and_then(|it| it.digest),
        };
        for repeats in counters.rows_of(&query) {
            repeats.queries += 1;
            let figures =
                RoundTrips { count: 1, bytes: message.bytes.into(), ..Default::default() };
            query.add_to(repeats, figures);
        }
        asked.unanswered = Some(query);
    }

    /// If the methods take more than `limit` rows, folds the cheapest, and some more to make room.
    /// Returns true the first time that it does.
    pub fn fold_methods<'a>(
        &mut self,
        limit: usize,
        clients: impl Iterator<Item = &'a mut InspectionCounters>,
    ) -> bool {
        let mut clients: Vec<_> = clients.map(|counters| &mut counters.methods).collect();
        let rows = clients
            .iter()
            .flat_map(|client| &client.methods)
            .filter(|(method, _)| **method != Method::Others);
        let mut ranks: Vec<_> =
            rows.map(|(method, cost)| (cost.rank(), rows_taken(method))).collect();
        self.method_rows = ranks.iter().map(|(_, rows)| rows).sum();
        if self.method_rows <= limit {
            return false;
        }
        ranks.sort_unstable_by_key(|&(rank, _)| Reverse(rank));
        let mut room = limit - limit / 8;
        let first_folded =
            ranks.iter().find(|(_, rows)| !take(&mut room, *rows)).map(|(rank, _)| *rank);
        // Those of equal rank share what the costlier ones leave.
        let costlier = ranks.iter().take_while(|(rank, _)| Some(*rank) > first_folded);
        self.method_rows = costlier.map(|(_, rows)| rows).sum();
        let mut room = limit - limit / 8 - self.method_rows;
        self.method_rows += room;
        for client in &mut clients {
            client.fold(|method, cost| {
                let rank = Some(cost.rank());
                rank > first_folded || (rank == first_folded && take(&mut room, rows_taken(method)))
            });
        }
        !std::mem::replace(&mut self.has_folded, true)
    }

    /// `None` if the query was not known.
    fn remember(&mut self, hash: u64) -> Option<LastAnswer> {
        let [newer, older] = &mut self.asked;
        if let Some(&known) = newer.get(&hash) {
            return Some(known);
        }
        let known = older.get(&hash).copied();
        if newer.len() >= self.generation_size {
            self.has_forgotten |= !older.is_empty();
            std::mem::swap(newer, older);
            newer.clear();
            newer.reserve(self.generation_size);
        }
        newer.insert(hash, known.unwrap_or_default());
        known
    }

    fn count_answer(
        &mut self,
        round_trip: RoundTrip<'_>,
        answer: &Observation,
        asked: &mut AskedQueries,
        counters: &mut InspectionCounters,
        types: &TypeTable,
    ) {
        let Some(query) = asked.unanswered.take() else { return };
        let (trust, wait_us) = (round_trip.query.of_type.trust, round_trip.wait);
        let (mut is_same, mut cached_for_compilation) = (None, None);
        if let Some(digest) = answer.digest {
            if let Some(last) = self.asked.iter_mut().find_map(|it| it.get_mut(&query.hash)) {
                is_same = last.digest.replace(digest).map(|last| last == digest);
                let lasts = trust.lasts_for_client(types.name(query.index), answer.is_null);
                last.expires = counters.unloadings + u64::from(lasts);
            }
            let kept = asked.answers.get_mut(&query.hash).filter(|_| trust.lasts_for_compilation());
            cached_for_compilation = kept.and_then(|kept| kept.replace(digest));
        }
        if !query.repeats_for_client {
            return;
        }
        let figures = RoundTrips {
            count: 0,
            bytes: answer.bytes.into(),
            wait_us,
            compared: is_same.is_some().into(),
            changed: (is_same == Some(false)).into(),
        };
        counters.rows_of(&query).for_each(|repeats| query.add_to(repeats, figures));

        let bytes = u64::from(round_trip.query.bytes) + u64::from(answer.bytes);
        let saved = counters.repeats.entry(query.index).or_default().saved.get_or_insert_default();
        for (cached, saved) in [
            (query.cached_for_client, &mut saved.for_client),
            (cached_for_compilation, &mut saved.for_compilation),
        ] {
            if cached
                .zip(answer.digest)
                .is_some_and(|(old, new)| old == new || trust.tolerates_change())
            {
                saved.add(&RoundTrips { count: 1, bytes, wait_us, ..RoundTrips::default() });
            }
        }
    }

    fn forget_compilation(&mut self, asked: &mut AskedQueries) {
        self.queries_in_flight -= std::mem::take(asked).answers.len();
    }
}

impl AskedQuery {
    fn add_to(&self, repeats: &mut Repeats, figures: RoundTrips) {
        if self.repeats_for_client {
            repeats.of_client.add(&figures);
        }
        if self.repeats_in_compilation {
            repeats.in_compilation.add(&figures);
        }
    }
}

impl InspectionCounters {
    pub fn add(&mut self, other: &Self) {
        self.methods.add(&other.methods);
        for (&index, repeats) in &other.repeats {
            self.repeats.entry(index).or_default().add(repeats);
        }
        for (&index, rows) in &other.arguments {
            add_arguments(self.arguments.entry(index).or_default(), rows);
        }
    }

    /// The row of the query's type, and that of its arguments if they have one.
    fn rows_of(&mut self, query: &AskedQuery) -> impl Iterator<Item = &mut Repeats> {
        let of_arguments = query.arguments.as_ref();
        let of_arguments =
            of_arguments.and_then(|it| self.arguments.get_mut(&query.index)?.get_mut(it));
        self.repeats.get_mut(&query.index).into_iter().chain(of_arguments)
    }

    /// For a reading: a compilation counts from its request on.
    pub fn add_in_flight(
        &mut self,
        compilation: &Compilation,
        asked: &AskedQueries,
        types: &TypeTable,
    ) {
        if let Some((method, cost)) = row(compilation, asked, types) {
            self.methods.add_method(method, cost.into());
        }
    }

    pub fn read(&self, types: &TypeTable) -> Inspection {
        let mut inspection = Inspection { recorders: 1, ..self.methods.clone() };
        inspection.rename_types(&types.learnt_names());
        for (&index, repeats) in &self.repeats {
            inspection.repeats.entry(types.name(index).clone()).or_default().add(repeats);
        }
        for (&index, rows) in &self.arguments {
            add_arguments(inspection.arguments.entry(types.name(index).clone()).or_default(), rows);
        }
        inspection
    }
}

fn row<'a>(
    compilation: &'a Compilation,
    asked: &AskedQueries,
    types: &TypeTable,
) -> Option<(&'a Method, MethodCost)> {
    let method = compilation.method.as_deref()?;
    let mut in_focus = BTreeMap::<Name, TypeCost>::new();
    for (&index, cost) in &asked.in_focus {
        let query = compilation.queries.iter().find(|query| query.index == index);
        let cost = TypeCost { wait_us: query.map_or(0, |query| query.wait.0), ..*cost };
        in_focus.entry(types.name(index).clone()).or_default().add(&cost);
    }
    let mut asked = compilation.queries.clone();
    asked.sort_unstable_by_key(|query| (Reverse(query.round_trips), types.name(query.index)));
    let asked = asked.iter().take(ASKED_TYPES);
    let cost = MethodCost {
        compilations: 1,
        messages: compilation.messages,
        bytes: compilation.bytes,
        wait_us: compilation.start.map(|_| compilation.wait),
        levels: [(compilation.level.unwrap_or(Level::Unknown), 1)].into(),
        asked: asked.map(|query| (types.name(query.index).clone(), query.round_trips)).collect(),
        types: in_focus,
        ..MethodCost::default()
    };
    Some((method, cost))
}

/// Takes `rows` out of `room`, if it has them.
fn take(room: &mut usize, rows: usize) -> bool {
    let fits = rows <= *room;
    if fits {
        *room -= rows;
    }
    fits
}
