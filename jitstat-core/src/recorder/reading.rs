//! Makes a snapshot of the recorder's statistics.

use std::cell::Cell;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::clients::ClientKey;
use super::counters::{Counters, Moments};
use super::counting::LiveStatistics;
use super::histograms::SIZES_MEASURED;
use super::totals::{HistogramKey, Totals};
use super::types::TypeTable;
use crate::catalog::Name;
use crate::observation::Sender;
use crate::snapshot::{
    Client, Ended, Folded, Inspection, Loss, Measure, Phases, Query, Row, Slow, Snapshot, Table,
    Tally, Timing,
};
use crate::time::{Span, Timestamp};

/// 16 MiB, and thirty times what OpenJ9's traffic fills.
const MAX_BUCKETS: usize = 1 << 20;
/// Of all clients together, in a snapshot that is only for showing.
const METHODS_SHOWN: usize = 500;
/// The one row of a client in [`Scope::ClientTotals`].
pub const ALL_TYPES: &str = "(all)";

/// How much a reader needs. Clients' rows are most of a large snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Clients are only counted, as folded ones. Methods and repeats are left out.
    Totals,
    /// Clients with one row for each direction, and only the costliest methods. Such a snapshot is
    /// for showing, not for keeping.
    ClientTotals,
    /// The same, but with all rows of the client of this number.
    Client(u64),
    #[default]
    All,
}

/// Clients keep their rows of `kept_type` in any scope.
pub fn snapshot(
    statistics: &LiveStatistics,
    watched: Option<Span>,
    scope: Scope,
    kept_type: Option<&str>,
) -> Snapshot {
    let LiveStatistics { types, clients, totals, hooks, .. } = statistics;
    let mut sum = Counters::default();
    clients.all_counters().for_each(|counters| sum.add(counters));
    // Messages that are all older than the daemon came from a file, and keep their own span.
    let watched = watched.filter(|watched| sum.seen.is_none_or(|seen| seen.end >= watched.start));
    let dated = sum.seen.filter(|seen| seen.start.is_wall_clock() && seen.end.is_wall_clock());
    let span = if watched.is_some() { Span::union(watched, dated) } else { sum.seen };

    let open = open_connections(statistics, watched.or(span).map(|span| span.end));
    open.values().for_each(|counters| sum.add(counters));
    let buckets_left = Cell::new(MAX_BUCKETS);
    let inspects = statistics.inspections.is_on && scope != Scope::Totals;
    let builder = TallyBuilder { types, totals: None, by_type: true, kept_type, inspects };
    let total = TallyBuilder { totals: Some((totals, &buckets_left)), ..builder }.tally(&sum);
    let (numberings, mut notes) = types.numberings();
    notes.extend(totals.notes.iter().map(|&note| note.to_owned()));
    if buckets_left.get() == 0 {
        notes.insert("there are too many histograms for one snapshot, so some percentiles are unknown; see --max-types".into());
    }
    let mut snapshot = Snapshot {
        span,
        observed_by: statistics.observed_by.clone(),
        numberings,
        notes,
        losses: hooks.losses.nonzero(),
        open_connections: statistics.connections.len() as u64,
        connected_clients: open.keys().flatten().count() as u64,
        total,
        ..Snapshot::default()
    };
    if scope == Scope::Totals {
        let clients = clients.entries.len() as u64 + snapshot.lost(Loss::FoldedClients);
        snapshot.folded = Some(Folded { clients, tally: Tally::default() });
    } else {
        add_clients(&mut snapshot, statistics, open, scope, builder);
    }
    if scope != Scope::All {
        snapshot.limit_methods(METHODS_SHOWN);
    }
    if let Some(sender) =
        statistics.unobserved.filter(|&unseen| sum.sizes[unseen as usize].is_empty())
    {
        // Outcomes, times and methods take both directions.
        for tally in snapshot.tallies_mut() {
            (*tally.table_mut(Some(sender)), tally.compilations, tally.timing) = (None, None, None);
            tally.inspection = None;
        }
    }
    snapshot
}

/// The phases and compilations in flight of the open connections, by client.
fn open_connections(
    statistics: &LiveStatistics,
    now: Option<Timestamp>,
) -> HashMap<Option<ClientKey>, Counters> {
    let mut by_client = HashMap::<_, Counters>::default();
    for connection in statistics.connections.values() {
        let Counters { phases, compilations, inspection, .. } =
            by_client.entry(connection.client).or_default();
        phases.add(&statistics.types.phases(connection.conversation.phases()));
        if let Some(compilation) = connection.conversation.compilation() {
            inspection.add_in_flight(compilation, &statistics.types);
        }
        let in_flight = connection.conversation.compilations_in_flight();
        compilations.in_flight += in_flight;
        let age = now
            .zip(connection.requested)
            .filter(|_| in_flight > 0)
            .map(|(now, since)| now.since(since).0);
        compilations.oldest_in_flight_us = compilations.oldest_in_flight_us.max(age);
    }
    by_client
}

fn add_clients(
    snapshot: &mut Snapshot,
    statistics: &LiveStatistics,
    mut open: HashMap<Option<ClientKey>, Counters>,
    scope: Scope,
    builder: TallyBuilder<'_>,
) {
    let tally = |counters: &Counters, by_type| TallyBuilder { by_type, ..builder }.tally(counters);
    for (&key, entry) in &statistics.clients.entries {
        let mut counters = entry.counters.clone();
        open.remove(&Some(key)).inspect(|open| counters.add(open));
        snapshot.clients.push(Client {
            number: entry.number,
            uid: if let ClientKey::Uid(uid) = key { Some(uid.get()) } else { None },
            address: entry.address.clone(),
            edition: entry.edition.clone(),
            seen: counters.seen,
            tally: tally(&counters, [Scope::All, Scope::Client(entry.number)].contains(&scope)),
        });
    }
    snapshot.clients.sort_by_key(|client| client.number);

    let clients = snapshot.lost(Loss::FoldedClients);
    if clients > 0 {
        let mut folded = statistics.clients.folded.clone();
        open.iter().filter(|(key, _)| key.is_some()).for_each(|(_, open)| folded.add(open));
        snapshot.folded = Some(Folded { clients, tally: tally(&folded, scope == Scope::All) });
    }
}

/// Gives counters their names, and the total its histograms.
#[derive(Clone, Copy)]
struct TallyBuilder<'a> {
    types: &'a TypeTable,
    /// With the number of buckets that the snapshot can still take.
    totals: Option<(&'a Totals, &'a Cell<usize>)>,
    by_type: bool,
    kept_type: Option<&'a str>,
    inspects: bool,
}

impl TallyBuilder<'_> {
    fn tally(&self, counters: &Counters) -> Tally {
        let mut compilations = counters.compilations.clone();
        for (&(outcome, level), ending) in &counters.endings {
            let round_trips =
                self.measure(&ending.round_trips, HistogramKey::RoundTrips(outcome, level));
            let duration_us =
                self.measure(&ending.duration, HistogramKey::Duration(outcome, level));
            compilations
                .ended
                .entry(outcome)
                .or_default()
                .insert(level, Ended { count: ending.count, round_trips, duration_us });
        }
        let is_timed = counters.phases != Phases::default() || !counters.queries.is_empty();
        let [from_client, from_server] = Sender::BOTH.map(|it| Some(self.table(counters, it)));
        let timing = is_timed.then(|| self.timing(counters));
        Tally {
            from_client,
            from_server,
            compilations: Some(compilations),
            timing,
            inspection: self.inspects.then(|| self.inspection(counters)),
            ..Tally::default()
        }
    }

    fn table(&self, counters: &Counters, sender: Sender) -> Table {
        let mut table = Table { bytes: Some(0), sized: SIZES_MEASURED, ..Table::default() };
        for (index, moments) in counters.sizes[sender as usize].iter() {
            table.bytes = table.bytes.map(|bytes| bytes.saturating_add(moments.sum));
            let sizes =
                SIZES_MEASURED.then(|| self.measure(moments, HistogramKey::Size(index, sender)));
            let row = Row { count: moments.count, sizes, ..Row::default() };
            table.types.entry(self.row_name(self.types.name(index))).or_default().add(&row);
        }
        Table { types: packed(table.types), ..table }
    }

    fn inspection(&self, counters: &Counters) -> Inspection {
        let mut inspection = counters.inspection.read(self.types);
        inspection.repeats.retain(|_, _| self.by_type);
        inspection
    }

    fn timing(&self, counters: &Counters) -> Timing {
        let name = |index| self.types.name(index).clone();
        let mut queries = BTreeMap::<Name, Query>::new();
        for (index, counted) in counters.queries.iter() {
            let query = queries.entry(self.row_name(self.types.name(index))).or_default();
            query.wait_us.add(&self.measure(&counted.wait, HistogramKey::Wait(index)));
            query.compilations += counted.compilations;
        }
        for (&(later, earlier), count) in
            self.totals.iter().flat_map(|(totals, _)| &totals.query_pairs)
        {
            *queries
                .entry(name(later))
                .or_default()
                .preceded_by
                .entry(name(earlier))
                .or_default() += count;
        }
        let slowest = counters.slowest.iter().map(|(slow, dominant)| Slow {
            dominant_query: dominant
                .zip(slow.dominant_query.as_ref())
                .map(|(index, (_, wait))| (name(index), *wait)),
            ..slow.clone()
        });
        let mut phases = counters.phases.clone();
        if !self.by_type {
            phases.workers = Vec::new();
        }
        let first_reply_us = self.measure(&counters.first_reply, HistogramKey::FirstReply);
        Timing { phases, queries: packed(queries), first_reply_us, slowest: slowest.collect() }
    }

    fn row_name(&self, name: &Name) -> Name {
        if self.by_type || self.kept_type == Some(name) { name.clone() } else { ALL_TYPES.into() }
    }

    fn measure(&self, moments: &Moments, key: HistogramKey) -> Measure {
        let Some((totals, left)) = self.totals.filter(|(_, left)| left.get() > 0) else {
            return moments.measure(Vec::new());
        };
        let buckets = totals.histograms.buckets(key.number());
        left.set(left.get().saturating_sub(buckets.len()));
        moments.measure(buckets)
    }
}

/// A map that is built at once has full nodes, and takes two fifths less than one that grew.
fn packed<T>(rows: BTreeMap<Name, T>) -> BTreeMap<Name, T> {
    rows.into_iter().collect()
}
