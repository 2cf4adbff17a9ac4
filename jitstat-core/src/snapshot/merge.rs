//! Adds snapshots: those of a fleet, intervals of a run, or a daemon before and after a restart.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::coverage::{self, Stretches};
use super::{
    Client, Compilations, Limits, Loss, Query, Row, Slow, Snapshot, Tally, add_count, add_entries,
    add_optional, total,
};
use crate::catalog::{Name, OVERFLOW_TYPE, Role};
use crate::fmt::quoted;
use crate::observation::{Sender, Source};
use crate::time::{Span, Timestamp};

#[derive(Debug, thiserror::Error)]
#[error(
    "both hold the same stretch of the daemon run {}, which would count twice; merge only its latest snapshot, or intervals that --since made",
    quoted(.run)
)]
pub struct SharedRun {
    pub run: String,
    /// The positions of the two inputs, from 0.
    pub inputs: [usize; 2],
}

/// The sum is exact, whatever the order or grouping. Clients are numbered afresh.
#[derive(Default)]
pub struct Merger {
    sum: Sum,
    /// For each input: what it holds, and what was open or in flight at its end.
    inputs: Vec<(Stretches, Gauges)>,
    /// Provisional numbers count up from 1, and a UID has the same in every input.
    by_uid: BTreeMap<u64, u64>,
    numbers_given: u64,
    /// The first input's own numbers, by provisional number. It keeps them if it stays alone.
    first_numbers: BTreeMap<u64, u64>,
}

/// Only the last reading of a run tells these.
#[derive(Default)]
struct Gauges {
    open_connections: u64,
    connected_clients: u64,
    /// By client number: `None` for the total.
    in_flight: Vec<(Option<u64>, Compilations)>,
}

impl Snapshot {
    pub fn merge(inputs: impl IntoIterator<Item = Self>) -> Result<Self, SharedRun> {
        let mut merger = Merger::default();
        inputs.into_iter().try_for_each(|input| merger.add(input))?;
        Ok(merger.finish())
    }
}

impl Merger {
    pub fn add(&mut self, mut input: Snapshot) -> Result<(), SharedRun> {
        let held = input.held();
        for (position, (other, _)) in self.inputs.iter().enumerate() {
            if let Some(run) = coverage::first_overlap(&held, other) {
                return Err(SharedRun { run: run.clone(), inputs: [position, self.inputs.len()] });
            }
        }
        let numbers: BTreeMap<u64, u64> =
            input.clients.iter().map(|client| (client.number, self.number(client))).collect();
        input.renumber_clients(|number| numbers.get(&number).copied());
        if self.inputs.is_empty() {
            self.first_numbers = numbers.into_iter().map(|(own, given)| (given, own)).collect();
        }
        self.inputs.push((held, Gauges::take(&mut input)));
        self.sum.add(input);
        Ok(())
    }

    fn number(&mut self, client: &Client) -> u64 {
        let mut next = || {
            self.numbers_given += 1;
            self.numbers_given
        };
        match client.uid {
            Some(uid) => *self.by_uid.entry(uid).or_insert_with(next),
            None => next(),
        }
    }

    pub fn finish(self) -> Snapshot {
        let mut held = Stretches::new();
        self.inputs.iter().for_each(|(more, _)| coverage::join(&mut held, more.clone()));
        let is_last = |run: &String, spans: &Option<Vec<_>>| {
            let end = |spans: &Option<Vec<_>>| coverage::end(spans.as_ref()?);
            end(spans) == end(&held[run])
        };
        let latest = (self.inputs.iter()).filter(|(own, _)| {
            own.is_empty() || own.iter().any(|(run, spans)| is_last(run, spans))
        });
        let mut sum = self.sum.finish(|sum| {
            latest.for_each(|(_, gauges)| gauges.add_to(sum));
            let numbers = match self.inputs.len() {
                1 => self.first_numbers,
                _ => in_order_of_first_message(&sum.clients),
            };
            sum.renumber_clients(|number| numbers.get(&number).copied());
            sum.clients.sort_by_key(|client| client.number);
        });
        sum.hold(held);
        sum
    }
}

/// Ties are broken by content, so the order of the inputs makes no difference.
fn in_order_of_first_message(clients: &[Client]) -> BTreeMap<u64, u64> {
    let content = |client: &Client| {
        let mut client = Client { number: 0, ..client.clone() };
        renumber_slowest(&mut client.tally, |_| None);
        serde_json::to_vec(&client).unwrap_or_default()
    };
    let mut clients: Vec<&Client> = clients.iter().collect();
    clients.sort_by_cached_key(|client| {
        (first_seen(client), client.uid, client.uid.is_none().then(|| content(client)))
    });
    clients.iter().map(|client| client.number).zip(1..).collect()
}

impl Gauges {
    fn take(input: &mut Snapshot) -> Self {
        let take = |(number, tally): (Option<u64>, &mut Tally)| {
            let all = tally.compilations.as_mut().filter(|all| all.in_flight > 0)?;
            let (in_flight, oldest_in_flight_us) =
                (mem::take(&mut all.in_flight), all.oldest_in_flight_us.take());
            Some((number, Compilations { in_flight, oldest_in_flight_us, ..Default::default() }))
        };
        let clients = input.clients.iter_mut().map(|it| (Some(it.number), &mut it.tally));
        Self {
            in_flight: clients.chain([(None, &mut input.total)]).filter_map(take).collect(),
            open_connections: mem::take(&mut input.open_connections),
            connected_clients: mem::take(&mut input.connected_clients),
        }
    }

    /// The sum's clients still have their provisional numbers.
    fn add_to(&self, sum: &mut Snapshot) {
        sum.open_connections = sum.open_connections.saturating_add(self.open_connections);
        sum.connected_clients = sum.connected_clients.saturating_add(self.connected_clients);
        for (number, in_flight) in &self.in_flight {
            let tally = match number {
                Some(number) => sum.clients.get_mut(*number as usize - 1).map(|it| &mut it.tally),
                None => Some(&mut sum.total),
            };
            tally
                .and_then(|it| it.compilations.as_mut())
                .into_iter()
                .for_each(|it| it.add(in_flight));
        }
    }
}

type Has = fn(&Snapshot) -> bool;

/// What an input may lack, and how the note on that ends.
const PARTS: [(Has, &str); 4] = [
    (|input| input.total.from_client.is_some(), "what clients sent"),
    (|input| input.total.from_server.is_some(), "what servers sent"),
    (|input| input.total.compilations.is_some(), "how compilations ended"),
    (|input| input.total.timing.is_some(), "times"),
];

#[derive(Default)]
pub struct Sum {
    snapshot: Snapshot,
    /// By number.
    clients: BTreeMap<u64, Client>,
    /// Kept uncut, since the clients' final numbers break ties.
    slowest: Vec<Slow>,
    /// For each of [`PARTS`]: whether an input has it, and whether one with messages lacks it.
    parts: [(bool, bool); PARTS.len()],
    has_undated_span: bool,
}

impl Sum {
    /// Adds all but the runs, which the caller knows how to join.
    pub fn add(&mut self, mut input: Snapshot) {
        for ((has, _), (some_have, some_lack)) in PARTS.iter().zip(&mut self.parts) {
            *some_have |= has(&input);
            *some_lack |= !has(&input) && input.total.messages() > 0;
        }
        self.has_undated_span |= input.span.is_some_and(|span| !span.start.is_wall_clock());
        self.slowest.extend(input.total.timing.iter_mut().flat_map(|it| it.slowest.drain(..)));

        let sum = &mut self.snapshot;
        sum.span = join_spans(sum.span, input.span);
        sum.unobserved.extend(input.unobserved);
        sum.missing.extend(input.missing);
        sum.observed_by.extend(input.observed_by);
        for (edition, ids) in input.numberings {
            sum.numberings.entry(edition).or_default().extend(ids);
        }
        sum.notes.extend(input.notes);
        add_entries(&mut sum.losses, &input.losses, add_count);
        add_count(&mut sum.open_connections, &input.open_connections);
        add_count(&mut sum.connected_clients, &input.connected_clients);
        add_totals(&mut sum.total, &input.total);
        add_optional(&mut sum.folded, &input.folded, |ours, theirs| {
            add_count(&mut ours.clients, &theirs.clients);
            ours.tally.add(&theirs.tally);
        });
        input.clients.into_iter().for_each(|client| self.add_client(client));
    }

    fn add_client(&mut self, client: Client) {
        let kept = match self.clients.entry(client.number) {
            Entry::Occupied(kept) => kept.into_mut(),
            Entry::Vacant(place) => {
                place.insert(client);
                return;
            }
        };
        let rank = |c: &Client| (first_seen(c), c.address.is_none(), c.address.clone());
        if rank(&client) < rank(kept) {
            kept.address = client.address;
        }
        kept.edition = client.edition.max(kept.edition.clone());
        kept.seen = join_spans(kept.seen, client.seen);
        kept.tally.add(&client.tally);
    }

    /// `number_clients` may give the clients other numbers.
    pub fn finish(self, number_clients: impl FnOnce(&mut Snapshot)) -> Snapshot {
        let mut sum = Snapshot { clients: self.clients.into_values().collect(), ..self.snapshot };
        let uneven = PARTS.iter().zip(self.parts).filter(|&(_, (have, lack))| have && lack);
        let note = |((_, part), _): (&(Has, &str), _)| {
            format!("only some of the merged inputs tell {part}")
        };
        sum.notes.extend(uneven.map(note));
        if self.has_undated_span && sum.span.is_some_and(|span| span.start.is_wall_clock()) {
            sum.notes.insert("the span leaves out the merged inputs that have no dates".to_owned());
        }
        if let Some(timing) = &mut sum.total.timing {
            timing.slowest = self.slowest;
        }
        number_clients(&mut sum);
        sum.total.timing.iter_mut().for_each(|timing| timing.keep_slowest());
        sum
    }
}

fn add_totals(ours: &mut Tally, theirs: &Tally) {
    let shared: Vec<_> = ours.tables().map(|(sender, _)| sender).collect();
    let covered =
        Sender::BOTH.map(|sender| ours.covered(sender).saturating_add(theirs.covered(sender)));
    ours.add(theirs);
    Sender::BOTH.into_iter().zip(covered).for_each(|(sender, count)| ours.cover(sender, count));
    for sender in shared.into_iter().filter(|&sender| theirs.table(sender).is_some()) {
        // A sum is no longer the table in which OpenJ9 swapped two names.
        let rows = ours.table_mut(sender).iter_mut().flat_map(|table| table.types.values_mut());
        rows.filter_map(|row| row.printed.as_mut()).for_each(|printed| printed.name = None);
    }
    // A log without traffic has no side, and should not give the sum a third table.
    if ours.tables().count() > 1 {
        ours.from_unknown.take_if(|table| table.types.is_empty());
    }
}

/// Offsets into a run cannot be placed among dates, so dates win.
fn join_spans(a: Option<Span>, b: Option<Span>) -> Option<Span> {
    let dated = |span: Option<Span>| span.filter(|span| span.start.is_wall_clock());
    Span::union(dated(a), dated(b)).or(Span::union(a, b))
}

pub fn first_seen(client: &Client) -> Timestamp {
    client.seen.map_or(Timestamp(u64::MAX), |seen| seen.start)
}

impl Snapshot {
    /// What a daemon that starts `now` keeps of an earlier one's snapshot.
    pub fn resumable(mut self, limits: Limits, ended_cleanly: bool, now: Timestamp) -> Self {
        (self.open_connections, self.connected_clients) = (0, 0);
        for compilations in self.tallies_mut().filter_map(|tally| tally.compilations.as_mut()) {
            (compilations.in_flight, compilations.oldest_in_flight_us) = (0, None);
        }
        // JVMs carry on beside a capture, but nothing passes a relay that has stopped.
        if !ended_cleanly || self.observed_by.contains(&Source::Capture) {
            let last_read = self.held().values().flatten().filter_map(|it| coverage::end(it)).max();
            self.unobserved.extend(last_read.map(|start| Span { start, end: now.max(start) }));
        }
        let names = by_weight(&self).into_iter().skip(limits.types.into()).collect();
        overflow(&mut self, names);
        self
    }

    /// What the restarted daemon shows: this [resumable](Self::resumable) snapshot, under its run
    /// id and with its client numbers, plus `live`.
    pub fn followed_by(&self, mut live: Self, limits: Limits) -> Self {
        let (mut held, live_held) = (self.held(), live.held());
        let now = live_held.values().flatten().filter_map(|spans| coverage::end(spans)).max();
        for last in held.values_mut().flatten().filter_map(|spans| spans.last_mut()) {
            last.end = last.end.max(now.unwrap_or_default());
        }
        number_after(self, &mut live);
        let old: BTreeSet<Name> = by_weight(self).into_iter().collect();
        let new = by_weight(&live).into_iter().filter(|name| !old.contains(name));
        let past_limit = new.skip(usize::from(limits.types).saturating_sub(old.len())).collect();
        overflow(&mut live, past_limit);

        let mut sum = Sum::default();
        sum.add(self.clone());
        sum.add(live);
        let mut resumed = sum.finish(|_| {});
        resumed.hold(if held.is_empty() { live_held } else { held });
        fold_longest_idle(&mut resumed, limits.clients);
        resumed.limit_methods(limits.methods);
        resumed
    }
}

/// A client that comes back has its old number, and new ones follow the last that was given out.
fn number_after(earlier: &Snapshot, live: &mut Snapshot) {
    let by_uid: BTreeMap<u64, u64> =
        earlier.clients.iter().filter_map(|client| Some((client.uid?, client.number))).collect();
    let returned: BTreeMap<u64, u64> = (live.clients.iter())
        .filter_map(|client| Some((client.number, *by_uid.get(&client.uid?)?)))
        .collect();
    let highest = earlier.clients.iter().map(|client| client.number).max().unwrap_or(0);
    let folded = earlier.folded.as_ref().map_or(0, |folded| folded.clients);
    let given_out = highest.max(folded.saturating_add(earlier.clients.len() as u64));
    live.renumber_clients(|number| {
        let among_new = number.saturating_sub(returned.range(..number).count() as u64);
        returned.get(&number).copied().or(Some(given_out.saturating_add(among_new)))
    });
}

/// The types, most worth keeping first: those that start or end compilations, then the commonest.
fn by_weight(snapshot: &Snapshot) -> Vec<Name> {
    let mut counts = BTreeMap::<&Name, u64>::new();
    for (name, row) in snapshot.total.tables().flat_map(|(_, table)| &table.types) {
        add_count(counts.entry(name).or_default(), &row.count);
    }
    counts.retain(|&name, _| &**name != OVERFLOW_TYPE);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(name, count)| (Role::of(name).sender().is_none(), Reverse(count)));
    counts.into_iter().map(|(name, _)| name.clone()).collect()
}

/// Moves types into the overflow row.
fn overflow(snapshot: &mut Snapshot, names: BTreeSet<Name>) {
    let tables = snapshot.total.tables();
    let moved = total(tables.flat_map(|(_, table)| names.iter().map(|name| table.count_of(name))));
    lose(snapshot, Loss::OverflowMessages, moved);
    for ids in snapshot.numberings.values_mut() {
        ids.retain(|(_, name)| !names.contains(name));
    }
    snapshot.rename_types(&names.into_iter().map(|name| (name, OVERFLOW_TYPE.into())).collect());
}

fn fold_longest_idle(snapshot: &mut Snapshot, max_clients: usize) {
    let excess = snapshot.clients.len().saturating_sub(max_clients);
    snapshot.clients.sort_by_key(|client| (client.seen.map(|seen| seen.end), client.number));
    for client in snapshot.clients.drain(..excess) {
        let folded = snapshot.folded.get_or_insert_default();
        add_count(&mut folded.clients, &1);
        folded.tally.add(&client.tally);
    }
    snapshot.clients.sort_by_key(|client| client.number);
    lose(snapshot, Loss::FoldedClients, excess as u64);
}

fn lose(snapshot: &mut Snapshot, loss: Loss, amount: u64) {
    if amount > 0 {
        add_count(snapshot.losses.entry(loss.key().to_owned()).or_default(), &amount);
    }
}

impl Snapshot {
    /// A slow compilation whose client gets no number is left without one.
    pub(super) fn renumber_clients(&mut self, new_number: impl Fn(u64) -> Option<u64>) {
        for client in &mut self.clients {
            client.number = new_number(client.number).unwrap_or(client.number);
        }
        self.tallies_mut().for_each(|tally| renumber_slowest(tally, &new_number));
    }

    /// Types that end up under one name are added together.
    pub(crate) fn rename_types(&mut self, renames: &BTreeMap<Name, Name>) {
        if renames.is_empty() {
            return;
        }
        for tally in self.tallies_mut() {
            for sender in [Some(Sender::Client), Some(Sender::Server), None] {
                if let Some(table) = tally.table_mut(sender) {
                    rename_keys(&mut table.types, renames, Row::add);
                }
            }
            tally.inspection.iter_mut().for_each(|inspection| inspection.rename_types(renames));
            if let Some(timing) = &mut tally.timing {
                rename_keys(&mut timing.queries, renames, Query::add);
                for query in timing.queries.values_mut() {
                    rename_keys(&mut query.preceded_by, renames, add_count);
                }
            }
        }
    }
}

pub fn renumber_slowest(tally: &mut Tally, new_number: impl Fn(u64) -> Option<u64>) {
    for slow in tally.timing.iter_mut().flat_map(|timing| &mut timing.slowest) {
        slow.client = slow.client.and_then(&new_number);
    }
}

fn rename_keys<V>(
    entries: &mut BTreeMap<Name, V>,
    renames: &BTreeMap<Name, Name>,
    add: impl Fn(&mut V, &V),
) {
    for (name, value) in std::mem::take(entries) {
        let name = renames.get(&name).cloned().unwrap_or(name);
        entries.entry(name).and_modify(|kept| add(kept, &value)).or_insert(value);
    }
}
