//! Adds snapshots: those of a fleet, intervals of a run, or a daemon before and after a restart.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::coverage::Coverage;
use super::overlap::{Contents, Fingerprint, Overlap};
use super::{
    Client, ClientIdentity, Compilations, Health, Limits, Loss, Slow, Snapshot, Tally, add_count,
    add_entries, add_optional, total,
};
use crate::catalog::{Name, OVERFLOW_TYPE, Role};
use crate::observation::{Sender, Source};
use crate::time::{Span, Timestamp};

#[derive(Debug, thiserror::Error)]
#[error("{overlap}")]
pub struct MergeError {
    overlap: Overlap,
    /// The positions of the two inputs, from 0.
    pub inputs: [usize; 2],
}

/// Adds snapshots one at a time, so that memory follows the result. The sum is exact, whatever the
/// order or grouping.
///
/// Clients get provisional numbers, counting up from 1, and their final ones at the end.
#[derive(Default)]
pub struct Merger {
    sum: Snapshot,
    inputs: Vec<(Contents, Gauges)>,
    /// Those of all inputs. They are ranked at the end, since the clients' numbers break ties.
    slowest: Vec<Slow>,
    known_numbers: BTreeMap<ClientIdentity, u64>,
    numbers_given: u64,
    /// The first input's own numbers, by provisional number. It keeps them if it stays alone.
    first_numbers: BTreeMap<u64, u64>,
}

/// What was open or in flight at the end of an input. Only a run's last interval counts for these.
struct Gauges {
    open_connections: u64,
    connected_clients: u64,
    /// By provisional client number: `None` for the total.
    in_flight: Vec<(Option<u64>, Compilations)>,
}

impl Merger {
    pub fn add(&mut self, mut input: Snapshot) -> Result<(), MergeError> {
        if input.merged.is_empty() {
            input.merged.extend(Fingerprint::of(&input));
        }
        let contents = Contents::of(&input);
        for (position, (other, _)) in self.inputs.iter().enumerate() {
            if let Some(overlap) = contents.overlap(other) {
                return Err(MergeError { overlap, inputs: [position, self.inputs.len()] });
            }
        }
        let numbers: BTreeMap<u64, u64> =
            input.clients.iter().map(|client| (client.number, self.number(client))).collect();
        input.renumber_clients(|number| numbers.get(&number).copied());
        if self.inputs.is_empty() {
            self.first_numbers = numbers.into_iter().map(|(own, given)| (given, own)).collect();
        }
        if let Some(timing) = &mut input.total.timing {
            self.slowest.append(&mut timing.slowest);
        }
        self.inputs.push((contents, Gauges::take(&mut input)));
        self.sum.add(input);
        Ok(())
    }

    /// A client has the same number in every input.
    fn number(&mut self, client: &Client) -> u64 {
        let mut next = || {
            self.numbers_given += 1;
            self.numbers_given
        };
        match client.identity() {
            Some(identity) => *self.known_numbers.entry(identity).or_insert_with(next),
            None => next(),
        }
    }

    pub fn finish(self) -> Snapshot {
        let mut sum = self.sum;
        let mut all = Coverage::default();
        for (contents, _) in &self.inputs {
            all.add(&contents.coverage);
        }
        for (Contents { coverage: own, .. }, gauges) in &self.inputs {
            if own.0.is_empty() || own.0.keys().any(|run| own.end_of(run) == all.end_of(run)) {
                gauges.add_to(&mut sum);
            }
        }
        sum.set_coverage(all);

        if let Some(timing) = &mut sum.total.timing {
            timing.slowest = self.slowest;
        }
        let numbers = match self.inputs.len() {
            1 => self.first_numbers,
            _ => in_order_of_first_message(&sum.clients),
        };
        sum.renumber_clients(|number| numbers.get(&number).copied());
        if let Some(timing) = &mut sum.total.timing {
            timing.keep_slowest();
        }
        sum.clear_what_tls_hides();
        sum.set_live(false);
        sum
    }
}

impl Gauges {
    fn take(input: &mut Snapshot) -> Self {
        let take = |(number, tally): (Option<u64>, &mut Tally)| {
            let all = tally.compilations.as_mut().filter(|all| all.in_flight > 0)?;
            Some((number, all.take_in_flight()))
        };
        let clients = input.clients.iter_mut().map(|it| (Some(it.number), &mut it.tally));
        Self {
            in_flight: clients.chain([(None, &mut input.total)]).filter_map(take).collect(),
            open_connections: mem::take(&mut input.open_connections),
            connected_clients: mem::take(&mut input.connected_clients),
        }
    }

    fn add_to(&self, sum: &mut Snapshot) {
        add_count(&mut sum.open_connections, &self.open_connections);
        add_count(&mut sum.connected_clients, &self.connected_clients);
        for (number, in_flight) in &self.in_flight {
            let tally = match number {
                Some(number) => sum.clients.get_mut(*number as usize - 1).map(|it| &mut it.tally),
                None => Some(&mut sum.total),
            };
            if let Some(compilations) = tally.and_then(|tally| tally.compilations.as_mut()) {
                compilations.add(in_flight);
            }
        }
    }
}

impl Snapshot {
    pub fn merge(inputs: impl IntoIterator<Item = Self>) -> Result<Self, MergeError> {
        let mut merger = Merger::default();
        inputs.into_iter().try_for_each(|input| merger.add(input))?;
        Ok(merger.finish())
    }

    /// What a daemon that starts `now` keeps of an earlier one's snapshot.
    pub fn resumable(mut self, limits: Limits, ended_cleanly: bool, now: Timestamp) -> Self {
        self.open_connections = 0;
        self.connected_clients = 0;
        for compilations in self.tallies_mut().filter_map(|tally| tally.compilations.as_mut()) {
            compilations.take_in_flight();
        }
        // JVMs carry on beside a capture, but nothing passes a relay that has stopped.
        let may_have_missed = !ended_cleanly || self.observed_by.contains(&Source::Capture);
        if may_have_missed && let Some(start) = self.coverage().end() {
            self.unobserved.insert(Span { start, end: now.max(start) });
        }
        let past_limit = by_weight(&self).into_iter().skip(limits.types.into()).collect();
        move_to_overflow(&mut self, past_limit);
        self
    }

    /// What the restarted daemon shows: this [resumable](Self::resumable) snapshot, under its run
    /// id and with its client numbers, plus `live`.
    pub fn followed_by(&self, mut live: Self, limits: Limits) -> Self {
        let mut coverage = if self.runs.is_empty() { live.coverage() } else { self.coverage() };
        let now = live.coverage().end().unwrap_or_default();
        for last in coverage.0.values_mut().filter_map(|intervals| intervals.last_mut()) {
            last.end = last.end.max(now);
        }
        live = live.numbered_after(self);
        let old: BTreeSet<Name> = by_weight(self).into_iter().collect();
        let new = by_weight(&live).into_iter().filter(|name| !old.contains(name));
        let past_limit = new.skip(usize::from(limits.types).saturating_sub(old.len())).collect();
        move_to_overflow(&mut live, past_limit);

        let mut resumed = Self::default();
        resumed.add(self.clone());
        resumed.add(live);
        resumed.set_coverage(coverage);
        fold_longest_idle(&mut resumed, limits.clients);
        resumed.limit_methods(limits.methods);
        resumed.clear_what_tls_hides();
        resumed
    }

    /// A client that comes back has its old number, and new ones follow the last that was given out.
    pub fn numbered_after(mut self, earlier: &Self) -> Self {
        let known: BTreeMap<ClientIdentity, u64> = earlier
            .clients
            .iter()
            .filter_map(|client| Some((client.identity()?, client.number)))
            .collect();
        let returned: BTreeMap<u64, u64> = (self.clients.iter())
            .filter_map(|client| Some((client.number, *known.get(&client.identity()?)?)))
            .collect();
        let highest = earlier.clients.iter().map(|client| client.number).max().unwrap_or(0);
        let folded = earlier.folded.as_ref().map_or(0, |folded| folded.clients);
        let given_out = highest.max(folded.saturating_add(earlier.clients.len() as u64));
        self.renumber_clients(|number| {
            let among_new = number.saturating_sub(returned.range(..number).count() as u64);
            returned.get(&number).copied().or(Some(given_out.saturating_add(among_new)))
        });
        self
    }

    /// Adds all but the coverage, which the caller knows how to join. Clients pair up by number.
    fn add(&mut self, mut other: Self) {
        self.note_differences(&other);
        self.span = join_spans(self.span, other.span);
        self.merged.extend(other.merged);
        self.unobserved.extend(other.unobserved);
        self.missing.extend(other.missing);
        self.observed_by.extend(other.observed_by);
        for (edition, ids) in other.numberings {
            self.numberings.entry(edition).or_default().extend(ids);
        }
        self.names_from.extend(other.names_from);
        self.notes.extend(other.notes);
        add_entries(&mut self.losses, &other.losses, add_count);
        add_count(&mut self.open_connections, &other.open_connections);
        add_count(&mut self.connected_clients, &other.connected_clients);
        add_optional(&mut self.health, &other.health, Health::add);
        add_totals(&mut self.total, &other.total);
        add_optional(&mut self.folded, &other.folded, |ours, theirs| {
            add_count(&mut ours.clients, &theirs.clients);
            ours.tally.add(&theirs.tally);
        });
        other.clients.sort_by_key(|client| client.number);
        for client in other.clients {
            match self.clients.binary_search_by_key(&client.number, |kept| kept.number) {
                Ok(index) => add_client(&mut self.clients[index], client),
                Err(index) => self.clients.insert(index, client),
            }
        }
    }

    /// Notes what only one of the two tells, and what their sum therefore covers in part.
    fn note_differences(&mut self, other: &Self) {
        let (a, b) = (&self.total, &other.total);
        for (part, in_a, in_b) in [
            ("what clients sent", a.from_client.is_some(), b.from_client.is_some()),
            ("what servers sent", a.from_server.is_some(), b.from_server.is_some()),
            ("how compilations ended", a.compilations.is_some(), b.compilations.is_some()),
            ("times", a.timing.is_some(), b.timing.is_some()),
        ] {
            let lacking = if in_a { b } else { a };
            // The report says what TLS hides.
            if in_a != in_b && lacking.messages() > lacking.encrypted_messages() {
                self.notes.insert(format!("only some of the merged inputs tell {part}"));
            }
        }
        if self.span.zip(other.span).is_some_and(|(a, b)| is_dated(&a) != is_dated(&b)) {
            self.notes.insert("the span leaves out the merged inputs that have no dates".into());
        }
    }

    /// A slow compilation whose client gets no number is left without one.
    fn renumber_clients(&mut self, new_number: impl Fn(u64) -> Option<u64>) {
        for client in &mut self.clients {
            client.number = new_number(client.number).unwrap_or(client.number);
        }
        self.clients.sort_by_key(|client| client.number);
        for slow in self.tallies_mut().flat_map(Tally::slowest_mut) {
            slow.client = slow.client.and_then(&new_number);
        }
        if let Some(health) = &mut self.health {
            health.renumber_clients(new_number);
        }
    }
}

fn add_client(kept: &mut Client, client: Client) {
    // The earliest address is kept, whichever input comes first.
    let rank = |it: &Client| (first_seen(it), it.address.is_none(), it.address.clone());
    if rank(&client) < rank(kept) {
        kept.address = client.address;
    }
    kept.process = client.process.max(kept.process.take());
    kept.edition = client.edition.max(kept.edition.clone());
    kept.seen = join_spans(kept.seen, client.seen);
    kept.requests.add(&client.requests);
    kept.tally.add(&client.tally);
}

fn add_totals(ours: &mut Tally, theirs: &Tally) {
    let had_table: Vec<_> = ours.tables().map(|(sender, _)| sender).collect();
    let covered = Sender::BOTH.map(|it| (it, ours.covered(it).saturating_add(theirs.covered(it))));
    ours.add(theirs);
    for (sender, compilations) in covered {
        ours.set_covered(sender, compilations);
    }
    // A sum is no longer the table in which OpenJ9 swapped two names.
    for sender in had_table.into_iter().filter(|&sender| theirs.table(sender).is_some()) {
        let rows = ours.table_mut(sender).iter_mut().flat_map(|table| table.types.values_mut());
        for printed in rows.filter_map(|row| row.printed.as_mut()) {
            printed.name = None;
        }
    }
    // A log without traffic has no side, and should not give the sum a third table.
    if ours.tables().count() > 1 {
        ours.from_unknown.take_if(|table| table.types.is_empty());
    }
}

/// Offsets into a run cannot be placed among dates, so dates win.
fn join_spans(a: Option<Span>, b: Option<Span>) -> Option<Span> {
    Span::union(a.filter(is_dated), b.filter(is_dated)).or(Span::union(a, b))
}

fn is_dated(span: &Span) -> bool {
    span.start.is_wall_clock()
}

fn first_seen(client: &Client) -> Timestamp {
    client.seen.map_or(Timestamp(u64::MAX), |seen| seen.start)
}

/// The final number for each provisional one. Ties are broken by content, so the order of the
/// inputs makes no difference.
fn in_order_of_first_message(clients: &[Client]) -> BTreeMap<u64, u64> {
    let content = |client: &Client| {
        let mut client = Client { number: 0, ..client.clone() };
        for slow in client.tally.slowest_mut() {
            slow.client = None;
        }
        serde_json::to_vec(&client).unwrap_or_default()
    };
    let mut clients: Vec<&Client> = clients.iter().collect();
    clients.sort_by_cached_key(|client| {
        (first_seen(client), client.uid, client.uid.is_none().then(|| content(client)))
    });
    clients.iter().map(|client| client.number).zip(1..).collect()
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

fn move_to_overflow(snapshot: &mut Snapshot, names: BTreeSet<Name>) {
    let tables = snapshot.total.tables();
    let moved = total(tables.flat_map(|(_, table)| names.iter().map(|name| table.count_of(name))));
    snapshot.add_loss(Loss::OverflowMessages, moved);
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
    snapshot.add_loss(Loss::FoldedClients, excess as u64);
}
