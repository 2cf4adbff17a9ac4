//! The running sum of snapshots whose clients are numbered alike.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::observation::Sender;
use crate::snapshot::{Client, Slow, Snapshot, Tally, add_count, add_entries, add_optional};
use crate::time::{Span, Timestamp};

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
