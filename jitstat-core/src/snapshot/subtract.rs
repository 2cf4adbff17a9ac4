//! The interval between two snapshots of the same runs.

use std::collections::{BTreeMap, BTreeSet};

use super::coverage::Coverage;
use super::{
    Client, Compilations, Ended, Family, Folded, Inspection, Measure, Phases, Query, Row, Slow,
    Snapshot, Spread, Table, Tally, Timing, Unrequested, total,
};
use crate::catalog::{Name, unnamed_id};
use crate::fmt::quoted;
use crate::observation::Sender;
use crate::time::Span;

/// The most that a deviation printed with six decimals is off by.
const PRINTED_ERROR: f64 = 0.5e-6;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SinceError {
    #[error(
        "they are not of the same daemon run (a restart begins a new one, unless it has --resume); to compare two runs, use jitstat diff"
    )]
    OtherRun,
    #[error(
        "the earlier one lacks the daemon run {}, which may have begun before it; merge that daemon's reading into both, or into neither",
        quoted(.0)
    )]
    RunOnlyInLater(String),
    #[error(
        "the later one lacks the daemon run {}; merge that daemon's last reading into both, or into neither",
        quoted(.0)
    )]
    RunOnlyInEarlier(String),
    #[error(
        "the earlier one is not how the later one begins, in the daemon run {}; give two readings in order, not intervals, and to compare intervals use jitstat diff",
        quoted(.0)
    )]
    OtherInterval(String),
    #[error(
        "they are not of the same run, since the later one does not hold all that the earlier one does; to compare two runs, use jitstat diff"
    )]
    Unrelated,
    #[error(
        "one is a server's table and the other a client's; give two tables of the same process"
    )]
    OtherSide,
    #[error(
        "{what} fell from {earlier} to {later}, so they are in the wrong order or not of the same run; to compare two runs, use jitstat diff"
    )]
    Fell { what: String, earlier: u64, later: u64 },
}

/// `later - earlier`, or the refusal that names what fell.
fn risen(later: u64, earlier: u64, what: &str, name: Option<&str>) -> Result<u64, SinceError> {
    later.checked_sub(earlier).ok_or_else(|| {
        let what = name.map_or(what.to_owned(), |name| format!("{what} of {}", quoted(name)));
        SinceError::Fell { what, earlier, later }
    })
}

impl Snapshot {
    /// What happened after `earlier`. Gauges are those of `self`.
    pub fn since(&self, earlier: &Self) -> Result<Self, SinceError> {
        let has_runs = !(self.runs.is_empty() && earlier.runs.is_empty());
        if has_runs && self.runs.is_disjoint(&earlier.runs) {
            return Err(SinceError::OtherRun);
        }
        if let Some(run) = earlier.runs.difference(&self.runs).next() {
            return Err(SinceError::RunOnlyInEarlier(run.clone()));
        }
        let (mut later, mut earlier) = (self.clone(), earlier.clone());
        borrow_side(&mut later.total, &earlier.total);
        borrow_side(&mut earlier.total, &later.total);
        let renames = learnt_names(&later, &earlier);
        later.rename_types(&renames);
        earlier.rename_types(&renames);

        let interval = tally_since(&later.total, &earlier.total)?;
        if !has_runs && !may_continue(&later, &earlier) {
            return Err(SinceError::Unrelated);
        }
        later.total = interval;
        let coverage = coverage_since(self, &earlier)?;
        if subtract_clients(&mut later, &earlier).is_none() {
            later.clients.clear();
            later.folded = None;
            let note = "the clients of the two inputs cannot be paired, so only totals are known";
            later.notes.insert(note.to_owned());
        }
        later.span = if earlier.span.is_some() { after(later.span, earlier.span) } else { None };
        later.set_coverage(coverage);
        later.clear_what_tls_hides();
        later.merged = &later.merged - &earlier.merged;
        // Ends are compared, since old gaps may have been joined since.
        later.unobserved.retain(|new| earlier.unobserved.iter().all(|old| old.end != new.end));
        later.missing.extend(earlier.missing);
        later.observed_by.extend(earlier.observed_by);
        let health_before = earlier.health.unwrap_or_default();
        later.health = later.health.map(|health| health.since(&health_before));
        later.losses = counts_since(&later.losses, &earlier.losses);
        let note = "these figures are the difference between two readings; extremes cannot be subtracted, so most minimums and maximums are unknown";
        later.notes.insert(note.to_owned());
        Ok(later)
    }
}

/// Without the id of a run, higher counts prove little. A later reading also began no later, and
/// has every size and wait that the earlier one has.
fn may_continue(later: &Snapshot, earlier: &Snapshot) -> bool {
    let is_dated = |span: &Span| span.start.is_wall_clock();
    let spans = later.span.filter(is_dated).zip(earlier.span.filter(is_dated));
    let sizes = earlier.total.tables().flat_map(|(sender, table)| {
        let now = later.total.table(sender);
        table
            .types
            .iter()
            .filter_map(move |(name, row)| now?.types.get(name)?.sizes().zip(row.sizes()))
    });
    let timings = later.total.timing.iter().zip(&earlier.total.timing);
    let waits = timings.flat_map(|(now, before)| {
        before
            .queries
            .iter()
            .filter_map(|(name, query)| Some((&now.queries.get(name)?.wait_us, &query.wait_us)))
    });
    spans.is_none_or(|(now, before)| now.start <= before.start && now.end >= before.end)
        && sizes.chain(waits).all(|(now, before)| holds(now, before))
}

/// As far as their extremes and histograms tell.
fn holds(later: &Measure, earlier: &Measure) -> bool {
    let have_histograms = later.distribution().is_some() && earlier.distribution().is_some();
    later.min.zip(earlier.min).is_none_or(|(now, before)| now <= before)
        && later.max.zip(earlier.max).is_none_or(|(now, before)| now >= before)
        && (!have_histograms || histogram_since(later, earlier).is_some())
}

/// A fleet may have gained daemons, but all that they counted must lie inside the interval.
fn coverage_since(later: &Snapshot, earlier: &Snapshot) -> Result<Coverage, SinceError> {
    let before = earlier.coverage();
    let last_read = before.end().or(earlier.span.map(|span| span.end));
    let mut coverage = later.coverage();
    for (run, intervals) in &mut coverage.0 {
        match before.0.get(run) {
            Some(before) if before.is_empty() || intervals.is_empty() => intervals.clear(),
            Some(before) => {
                *intervals = intervals_after(intervals, before)
                    .ok_or_else(|| SinceError::OtherInterval(run.clone()))?;
            }
            None if intervals.first().is_some_and(|first| Some(first.start) >= last_read) => {}
            None => return Err(SinceError::RunOnlyInLater(run.clone())),
        }
    }
    Ok(coverage)
}

/// What `later` holds after `earlier`. `None` unless `earlier` is how `later` begins.
fn intervals_after(later: &[Span], earlier: &[Span]) -> Option<Vec<Span>> {
    let (last, before) = earlier.split_last()?;
    let mut rest = later.strip_prefix(before)?.to_vec();
    let first = rest.first_mut().filter(|it| it.start == last.start && it.end >= last.end)?;
    first.start = last.end;
    if first.start == first.end && rest.len() > 1 {
        rest.remove(0);
    }
    Some(rest)
}

/// A table whose types do not tell its side is of the same process as the other table.
fn borrow_side(tally: &mut Tally, other: &Tally) {
    let senders: Vec<_> = other.tables().map(|(sender, _)| sender).collect();
    if let [Some(sender)] = senders[..] {
        tally.assume_sender(sender);
    }
}

/// A row like `#0010` moves to its name once the traffic states a version, which would look like a
/// count that fell. These renames bring the two snapshots into line.
fn learnt_names(later: &Snapshot, earlier: &Snapshot) -> BTreeMap<Name, Name> {
    let mut renames = BTreeMap::new();
    for (sender, table) in earlier.total.tables() {
        let Some(now) = later.total.table(sender) else { continue };
        let fallen = table.types.iter().filter(|(name, row)| now.count_of(name) < row.count);
        for (unnamed, _) in fallen {
            let Some(id) = unnamed_id(unnamed) else { continue };
            let numbered = later.numberings.values().flatten().filter(|(its, _)| *its == id);
            let mut names: BTreeSet<Name> = numbered.map(|(_, name)| name.clone()).collect();
            names.remove(unnamed);
            if names.len() == 1 && later.total.tables().all(|(_, now)| now.count_of(unnamed) == 0) {
                // All of the row moved to one name, so the earlier row follows it.
                renames.extend(names.into_iter().map(|name| (unnamed.clone(), name)));
            } else {
                // It is unknown how much each name took, so they all go back to the id.
                renames.extend(names.into_iter().map(|name| (name, unnamed.clone())));
            }
        }
    }
    renames
}

/// Leaves the clients that were active in the interval. `None` if they cannot be told apart.
fn subtract_clients(later: &mut Snapshot, earlier: &Snapshot) -> Option<()> {
    let mut unpaired: BTreeMap<_, Vec<&Client>> = BTreeMap::new();
    for client in earlier.clients.iter().rev() {
        unpaired.entry(identity(client)).or_default().push(client);
    }
    for client in &mut later.clients {
        match unpaired.get_mut(&identity(client)).and_then(Vec::pop) {
            Some(before) => {
                client.tally = tally_since(&client.tally, &before.tally).ok()?;
                client.requests = client.requests.since(&before.requests);
            }
            // Its earlier figures are somewhere among those of the folded clients.
            None if earlier.folded.is_some() && began_within(client, earlier) => return None,
            None => continue,
        }
        client.seen = after(client.seen, earlier.span);
    }
    later.clients.retain(|client| client.tally.messages() > 0);

    // Whoever is no longer listed has been folded since.
    let mut folded_before = earlier.folded.clone().unwrap_or_default().tally;
    for client in unpaired.values().flatten() {
        folded_before.add(&client.tally);
    }
    match later.folded.take() {
        Some(folded) if folded_before.messages() > 0 => {
            let tally = tally_since(&folded.tally, &folded_before).ok()?;
            later.folded = (tally.messages() > 0).then_some(Folded { tally, ..folded });
        }
        None if folded_before.messages() > 0 => return None,
        folded => later.folded = folded,
    }
    // The clients exceed the total if the earlier input, like a log, did not tell them apart.
    (total(later.client_tallies().map(Tally::messages)) <= later.total.messages()).then_some(())
}

/// A client that was folded and came back has begun again, so it is not the one that it was.
fn identity(client: &Client) -> (Option<u64>, Option<u64>) {
    let untimed = client.uid.is_none().then_some(client.number);
    (client.uid, client.seen.map(|seen| seen.start.0).or(untimed))
}

fn began_within(client: &Client, earlier: &Snapshot) -> bool {
    let last_message = earlier.clients.iter().filter_map(|client| Some(client.seen?.end)).max();
    client.seen.zip(last_message).is_some_and(|(seen, last)| seen.start < last)
}

/// The part of `span` after the end of `earlier`.
fn after(span: Option<Span>, earlier: Option<Span>) -> Option<Span> {
    let cut = earlier.map(|earlier| earlier.end).unwrap_or_default();
    span.map(|span| Span { start: span.start.max(cut).min(span.end), ..span })
}

/// What only one of the two has is unknown.
///
/// A table's counters only rise, so one that fell is refused. Outcomes and times are never
/// refused, since an open connection's time moves to its client once that is known.
fn tally_since(later: &Tally, earlier: &Tally) -> Result<Tally, SinceError> {
    let mut interval = Tally::default();
    for (sender, table) in later.tables() {
        if let Some(before) = earlier.table(sender) {
            *interval.table_mut(sender) = Some(table_since(table, before)?);
        }
    }
    if interval.tables().next().is_none() && later.tables().next().is_some() {
        return Err(SinceError::OtherSide);
    }
    // Encrypted messages count for no compilation, before or after.
    let none = earlier.is_encrypted().then(Compilations::default);
    let compilations_before = earlier.compilations.as_ref().or(none.as_ref());
    if let Some((later, earlier)) = later.compilations.as_ref().zip(compilations_before) {
        interval.compilations = Some(compilations_since(later, earlier));
    }
    interval.encrypted_round_trip_us =
        measure_since(&later.encrypted_round_trip_us, &earlier.encrypted_round_trip_us);
    interval.timing = match (&later.timing, &earlier.timing) {
        (Some(later), Some(earlier)) => Some(timing_since(later, earlier)),
        // A recorder has no times before its first gap, but a log never has any.
        (later, None) if compilations_before.is_some() => later.clone(),
        _ => None,
    };
    if let Some(later) = &later.inspection {
        // A recorder has none before its first method or digest.
        let none = Inspection::default();
        interval.inspection = Some(later.since(earlier.inspection.as_ref().unwrap_or(&none)));
    }
    for sender in Sender::BOTH {
        let stated = |tally: &Tally| tally.table(Some(sender))?.compilations;
        if stated(later).or(stated(earlier)).is_some() {
            let count = later.covered(sender).saturating_sub(earlier.covered(sender));
            interval.set_covered(sender, count);
        }
    }
    Ok(interval)
}

fn table_since(later: &Table, earlier: &Table) -> Result<Table, SinceError> {
    let mut interval = Table {
        sized: later.sized && earlier.sized,
        partial: later.partial || earlier.partial,
        crashes: later.crashes.saturating_sub(earlier.crashes),
        ..Table::default()
    };
    for (name, before) in &earlier.types {
        if !later.partial || later.types.contains_key(name) {
            risen(later.count_of(name), before.count, "the count", Some(name))?;
        }
    }
    for (name, row) in &later.types {
        let row = match earlier.types.get(name) {
            Some(before) => row_since(name, row, before)?,
            // A fragment does not say that the count was 0.
            None if earlier.partial => continue,
            None => Row { printed: None, ..row.clone() },
        };
        if row.count > 0 {
            interval.types.insert(name.clone(), row);
        }
    }
    if let Some((later, earlier)) = later.bytes.zip(earlier.bytes) {
        interval.bytes = Some(risen(later, earlier, "the total of bytes", None)?);
    }
    Ok(interval)
}

fn row_since(name: &str, later: &Row, earlier: &Row) -> Result<Row, SinceError> {
    let mut interval = Row { count: later.count.saturating_sub(earlier.count), ..Row::default() };
    let (now, before) = (later.unrequested(), earlier.unrequested());
    interval.unrequested = (now.count > before.count).then(|| {
        Box::new(Unrequested {
            count: now.count - before.count,
            bytes: now.bytes.saturating_sub(before.bytes),
        })
    });
    if let Some((now, before)) = later.sizes().zip(earlier.sizes()) {
        risen(now.sum, before.sum, "the bytes", Some(name))?;
        let mut sizes = measure_since(now, before);
        if !is_precise(&sizes, squares_error(later) + squares_error(earlier)) {
            sizes.squares = None;
        }
        interval.sizes = Some(sizes);
    }
    Ok(interval)
}

/// How far off the squares may be that were worked out from a log's deviation.
fn squares_error(row: &Row) -> f64 {
    let deviation = row.printed.as_ref().and(row.deviation()).unwrap_or(0.0);
    let error = 2.0 * deviation * PRINTED_ERROR * row.count as f64;
    // Squares are whole numbers, so rounding has removed a smaller error.
    if error < 0.5 { 0.0 } else { error }
}

/// The rounding of a long run's deviation can outweigh all the spread of a short interval.
fn is_precise(sizes: &Measure, squares_error: f64) -> bool {
    let spread = sizes.deviation().unwrap_or(0.0).powi(2) * (sizes.count as f64 - 1.0);
    sizes.count == 1 || spread >= 1000.0 * squares_error
}

fn measure_since(later: &Measure, earlier: &Measure) -> Measure {
    if earlier.is_empty() {
        return later.clone();
    }
    let count = later.count.saturating_sub(earlier.count);
    if count == 0 {
        return Measure::default();
    }
    let sum = later.sum.saturating_sub(earlier.sum);
    let least_squares = u128::from(sum).pow(2) / u128::from(count);
    let squares = later.squares.zip(earlier.squares).and_then(|(a, b)| a.checked_sub(b));
    Measure {
        count,
        sum,
        squares: squares.filter(|&squares| squares >= least_squares),
        min: None,
        max: None,
        histogram: histogram_since(later, earlier).unwrap_or_default(),
    }
}

fn histogram_since(later: &Measure, earlier: &Measure) -> Option<Vec<(u64, u64)>> {
    if later.distribution().is_none() || earlier.distribution().is_none() {
        return None;
    }
    let mut buckets: BTreeMap<u64, u64> = later.histogram.iter().copied().collect();
    for (value, count) in &earlier.histogram {
        let left = buckets.get_mut(value)?;
        *left = left.checked_sub(*count)?;
    }
    Some(buckets.into_iter().filter(|&(_, count)| count > 0).collect())
}

fn counts_since<K: Ord + Clone>(
    later: &BTreeMap<K, u64>,
    earlier: &BTreeMap<K, u64>,
) -> BTreeMap<K, u64> {
    entries_since(later, earlier, |a, b| a.checked_sub(*b).filter(|&count| count > 0))
}

fn compilations_since(later: &Compilations, earlier: &Compilations) -> Compilations {
    let ended_since = |later: &Ended, earlier: &Ended| {
        (later.count > earlier.count).then(|| Ended {
            count: later.count - earlier.count,
            round_trips: measure_since(&later.round_trips, &earlier.round_trips),
            duration_us: measure_since(&later.duration_us, &earlier.duration_us),
        })
    };
    Compilations {
        requested: counts_since(&later.requested, &earlier.requested),
        ended: entries_since(&later.ended, &earlier.ended, |later, earlier| {
            Some(entries_since(later, earlier, ended_since)).filter(|levels| !levels.is_empty())
        }),
        failures: counts_since(&later.failures, &earlier.failures),
        other_statuses: counts_since(&later.other_statuses, &earlier.other_statuses),
        in_flight: later.in_flight,
        oldest_in_flight_us: later.oldest_in_flight_us,
    }
}

fn timing_since(later: &Timing, earlier: &Timing) -> Timing {
    // One that has joined the run's slowest is also among the slowest of the interval.
    let key = |slow: &Slow| (slow.start, slow.duration_us);
    let is_new = |slow: &&Slow| earlier.slowest.iter().all(|old| key(old) != key(slow));
    Timing {
        phases: phases_since(&later.phases, &earlier.phases),
        queries: entries_since(&later.queries, &earlier.queries, |later, earlier| {
            (later.wait_us.count > earlier.wait_us.count).then(|| Query {
                wait_us: measure_since(&later.wait_us, &earlier.wait_us),
                compilations: later.compilations.saturating_sub(earlier.compilations),
                preceded_by: counts_since(&later.preceded_by, &earlier.preceded_by),
            })
        }),
        first_reply_us: measure_since(&later.first_reply_us, &earlier.first_reply_us),
        slowest: later.slowest.iter().filter(is_new).cloned().collect(),
    }
}

fn phases_since(later: &Phases, earlier: &Phases) -> Phases {
    let sum_since = |later: Spread, earlier: Option<Spread>| {
        let sum = later.sum.saturating_sub(earlier.map_or(0, |earlier| earlier.sum));
        Spread { sum, min: None, max: None, workers: None }
    };
    let phase = |of: fn(&Phases) -> Option<Spread>| Some(sum_since(of(later)?, of(earlier)));
    let families = later.families.iter().map(|(name, family)| {
        let before = earlier.families.get(name);
        let wait_us = sum_since(family.wait_us, before.map(|before| before.wait_us));
        let round_trips = sum_since(family.round_trips, before.map(|before| before.round_trips));
        (name.clone(), Family { wait_us, round_trips })
    });
    Phases {
        span_us: phase(|phases| phases.span_us),
        server_us: phase(|phases| phases.server_us),
        queries_us: phase(|phases| phases.queries_us),
        round_trips: phase(|phases| phases.round_trips),
        other_us: phase(|phases| phases.other_us),
        families: families.filter(|(_, family)| family.round_trips.sum > 0).collect(),
        workers: Vec::new(),
    }
}

/// A new entry is taken as it is, and one for which `since` gives nothing is left out.
fn entries_since<K: Ord + Clone, V: Clone>(
    later: &BTreeMap<K, V>,
    earlier: &BTreeMap<K, V>,
    since: impl Fn(&V, &V) -> Option<V>,
) -> BTreeMap<K, V> {
    let entry = |(key, value): (&K, &V)| {
        let value = earlier.get(key).map_or_else(|| Some(value.clone()), |old| since(value, old));
        Some((key.clone(), value?))
    };
    later.iter().filter_map(entry).collect()
}
