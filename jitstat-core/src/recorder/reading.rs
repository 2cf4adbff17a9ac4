//! Makes a snapshot of the recorder's statistics.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::clients::ClientKey;
use super::counters::{Counters, Moments};
use super::counting::LiveStatistics;
use super::totals::{HistogramKey, Totals};
use super::types::TypeTable;
use crate::catalog::{ENCRYPTED_TYPE, Name};
use crate::observation::Sender;
use crate::snapshot::{
    Client, Ended, Folded, Loss, Measure, Phases, Query, Row, SIZES_MEASURED, Slow, Snapshot,
    Table, Tally, Timing, Unrequested,
};
use crate::time::{Span, Timestamp};

/// 16 MiB, and thirty times what OpenJ9's traffic fills.
const MAX_BUCKETS: usize = 1 << 20;

pub fn snapshot(statistics: &LiveStatistics, watched: Option<Span>) -> Snapshot {
    let LiveStatistics { clients, totals, .. } = statistics;
    let types = &totals.types;
    let mut sum = Counters::default();
    clients.all_counters().for_each(|counters| sum.add(counters));
    // Messages that are all older than the daemon came from a file, and keep their own span.
    let watched = watched.filter(|watched| sum.seen.is_none_or(|seen| seen.end >= watched.start));
    let dated = sum.seen.filter(|seen| seen.start.is_wall_clock() && seen.end.is_wall_clock());
    let span = if watched.is_some() { Span::union(watched, dated) } else { sum.seen };

    let open = open_connections(statistics, watched.or(span).map(|span| span.end));
    open.values().for_each(|counters| sum.add(counters));
    let buckets_left = Cell::new(MAX_BUCKETS);
    let inspects = totals.inspections.is_on;
    let builder = TallyBuilder { types, totals: None, inspects };
    let total = TallyBuilder { totals: Some((totals, &buckets_left)), ..builder }.tally(&sum);
    let (numberings, doubts) = types.numberings();
    let mut notes = BTreeSet::from_iter(doubts.iter().map(|doubt| format!("warning: {doubt}")));
    notes.extend(totals.notes.iter().map(|&note| note.to_owned()));
    if buckets_left.get() == 0 {
        notes.insert("there are too many histograms for one snapshot, so some percentiles are unknown; see --max-types".into());
    }
    let mut snapshot = Snapshot {
        span,
        observed_by: statistics.observed_by.clone(),
        numberings,
        names_from: types.names_from.clone(),
        notes,
        losses: totals.losses.nonzero(),
        open_connections: statistics.connections.len() as u64,
        connected_clients: open.keys().flatten().count() as u64,
        total,
        ..Snapshot::default()
    };
    add_clients(&mut snapshot, statistics, open, builder);
    if let Some(sender) =
        statistics.unobserved.filter(|&unseen| sum.sizes[unseen as usize].is_empty())
    {
        // Outcomes, times and methods take both directions.
        for tally in snapshot.tallies_mut() {
            *tally.table_mut(Some(sender)) = None;
            tally.compilations = None;
            tally.timing = None;
            tally.inspection = None;
        }
    }
    snapshot.clear_what_tls_hides();
    snapshot
}

/// The phases and compilations in flight of the open connections, by client.
fn open_connections(
    statistics: &LiveStatistics,
    now: Option<Timestamp>,
) -> HashMap<Option<ClientKey>, Counters> {
    let mut by_client = HashMap::<_, Counters>::default();
    for connection in statistics.connections.iter() {
        let Counters { phases, compilations, inspection, .. } =
            by_client.entry(connection.client).or_default();
        phases.add(&statistics.totals.types.phases(connection.conversation.phases()));
        if let Some(compilation) = connection.conversation.compilation() {
            inspection.add_in_flight(compilation, &connection.asked, &statistics.totals.types);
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
    builder: TallyBuilder<'_>,
) {
    for (&key, entry) in &statistics.clients.entries {
        let mut counters = entry.counters.clone();
        if let Some(open) = open.remove(&Some(key)) {
            counters.add(&open);
        }
        snapshot.clients.push(Client {
            number: entry.number,
            uid: entry.uid,
            address: entry.address.clone(),
            process: if let [only] = &entry.processes[..] { Some(only.clone()) } else { None },
            edition: entry.edition.clone(),
            seen: counters.seen,
            requests: entry.requests.clone(),
            tally: with_encrypted_histograms(builder.tally(&counters), &counters),
        });
    }
    snapshot.clients.sort_by_key(|client| client.number);

    let clients = snapshot.lost(Loss::FoldedClients);
    if clients > 0 {
        let mut folded = statistics.clients.folded.clone();
        open.iter().filter(|(key, _)| key.is_some()).for_each(|(_, open)| folded.add(open));
        snapshot.folded = Some(Folded { clients, tally: builder.tally(&folded) });
    }
}

/// A client has no other histograms, which would take too much room for every type.
fn with_encrypted_histograms(mut tally: Tally, counters: &Counters) -> Tally {
    let histograms = &counters.encrypted_histograms;
    for sender in Sender::BOTH {
        let table = tally.table_mut(Some(sender)).as_mut();
        if let Some(sizes) = table.and_then(|it| it.types.get_mut(ENCRYPTED_TYPE)?.sizes.as_mut()) {
            sizes.histogram = histograms.buckets(sender as usize);
        }
    }
    tally.encrypted_round_trip_us.histogram = histograms.buckets(Counters::ROUND_TRIP_HISTOGRAM);
    tally
}

/// Gives counters their names, and the total its histograms.
#[derive(Clone, Copy)]
struct TallyBuilder<'a> {
    types: &'a TypeTable,
    /// With the number of buckets that the snapshot can still take.
    totals: Option<(&'a Totals, &'a Cell<usize>)>,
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
            inspection: self.inspects.then(|| counters.inspection.read(self.types)),
            encrypted_round_trip_us: self
                .measure(&counters.encrypted_round_trips, HistogramKey::EncryptedRoundTrip),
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
            table.types.entry(self.types.name(index).clone()).or_default().add(&row);
        }
        for (index, &Moments { count, sum, .. }) in counters.unrequested[sender as usize].iter() {
            let unrequested = Some(Box::new(Unrequested { count, bytes: sum }));
            let row = Row { unrequested, ..Row::default() };
            table.types.entry(self.types.name(index).clone()).or_default().add(&row);
        }
        Table { types: packed(table.types), ..table }
    }

    fn timing(&self, counters: &Counters) -> Timing {
        let name = |index| self.types.name(index).clone();
        let mut queries = BTreeMap::<Name, Query>::new();
        for (index, counted) in counters.queries.iter() {
            let query = queries.entry(self.types.name(index).clone()).or_default();
            query.wait_us.add(&self.measure(&counted.wait, HistogramKey::Wait(index)));
            query.compilations += counted.compilations;
        }
        let pairs = self.totals.iter().flat_map(|(totals, _)| &totals.query_pairs);
        for (&(later, earlier), count) in pairs {
            let query = queries.entry(name(later)).or_default();
            *query.preceded_by.entry(name(earlier)).or_default() += count;
        }
        let slowest = counters.slowest.iter().map(|(slow, dominant)| Slow {
            dominant_query: dominant
                .zip(slow.dominant_query.as_ref())
                .map(|(index, (_, wait))| (name(index), *wait)),
            ..slow.clone()
        });
        let phases = counters.phases.clone();
        let first_reply_us = self.measure(&counters.first_reply, HistogramKey::FirstReply);
        Timing { phases, queries: packed(queries), first_reply_us, slowest: slowest.collect() }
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
