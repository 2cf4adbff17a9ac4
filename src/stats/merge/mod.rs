//! Adds snapshots: those of a fleet, or of a daemon before and after a restart.

mod clients;
mod rename;
mod resume;
#[cfg(test)]
mod tests;
#[cfg(test)]
pub mod traffic;

use std::collections::{BTreeMap, BTreeSet};

use super::{Snapshot, Span, Tally, add_count, add_entries, add_optional};
use crate::observation::{Sender, is_wall_clock};
use crate::printable::quoted;

type Has = fn(&Tally) -> bool;

/// The parts that an input may lack, and what each one tells.
const PARTS: [(Has, &str); 4] = [
    (|tally| tally.from_client.is_some(), "what clients sent"),
    (|tally| tally.from_server.is_some(), "what servers sent"),
    (|tally| tally.compilations.is_some(), "how compilations ended"),
    (|tally| tally.timing.is_some(), "times"),
];

#[derive(Debug, thiserror::Error)]
#[error(
    "both hold the daemon run {}, which would count twice; merge only its latest snapshot",
    quoted(.run)
)]
pub struct SharedRun {
    pub run: String,
    /// The positions of the two inputs, from 0.
    pub inputs: [usize; 2],
}

impl Snapshot {
    /// The exact sum, whatever the order or grouping. Clients are numbered afresh.
    pub fn merge(inputs: impl IntoIterator<Item = Self>) -> Result<Self, SharedRun> {
        let mut inputs: Vec<Self> = inputs.into_iter().collect();
        refuse_shared_runs(&inputs)?;
        if inputs.len() > 1 {
            clients::number_together(&mut inputs);
        }
        Ok(sum(inputs))
    }
}

impl Tally {
    /// The compilations behind the table of `sender`: none if there is no such table.
    pub(super) fn covered(&self, sender: Sender) -> u64 {
        self.table(Some(sender)).and(self.compilation_count(Some(sender))).unwrap_or(0)
    }

    /// Records how many compilations are behind a table, unless that follows from the rows.
    pub(super) fn cover(&mut self, sender: Sender, count: u64) {
        let record = |tally: &mut Self, count: Option<u64>| {
            if let Some(table) = tally.table_mut(Some(sender)) {
                table.compilations = count.filter(|_| !table.partial);
            }
        };
        record(self, None);
        if self.covered(sender) != count {
            record(self, Some(count));
        }
    }
}

fn refuse_shared_runs(inputs: &[Snapshot]) -> Result<(), SharedRun> {
    let mut holders = BTreeMap::new();
    for (position, input) in inputs.iter().enumerate() {
        for run in &input.runs {
            if let Some(first) = holders.insert(run, position) {
                return Err(SharedRun { run: run.clone(), inputs: [first, position] });
            }
        }
    }
    Ok(())
}

/// Clients with the same number are the same client.
fn sum(inputs: Vec<Snapshot>) -> Snapshot {
    let mut sum = Snapshot { notes: coverage_notes(&inputs), ..Snapshot::default() };
    let mut clients = BTreeMap::new();
    for input in inputs {
        sum.runs.extend(input.runs);
        sum.span = join_spans(sum.span, input.span);
        sum.observed_by.extend(input.observed_by);
        for (edition, ids) in input.numberings {
            sum.numberings.entry(edition).or_default().extend(ids);
        }
        sum.notes.extend(input.notes);
        add_entries(&mut sum.losses, &input.losses, add_count);
        add_count(&mut sum.open_connections, &input.open_connections);
        add_count(&mut sum.connected_clients, &input.connected_clients);
        add_totals(&mut sum.total, &input.total);
        input.clients.into_iter().for_each(|client| clients::add(&mut clients, client));
        add_optional(&mut sum.folded, &input.folded, |ours, theirs| {
            add_count(&mut ours.clients, &theirs.clients);
            ours.tally.add(&theirs.tally);
        });
    }
    sum.clients = clients.into_values().collect();
    sum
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
    let dated = |span: Option<Span>| span.filter(|span| is_wall_clock(span.start_us));
    Span::union(dated(a), dated(b)).or(Span::union(a, b))
}

fn coverage_notes(inputs: &[Snapshot]) -> BTreeSet<String> {
    let busy = || inputs.iter().filter(|input| input.total.messages() > 0);
    let uneven = PARTS.iter().filter(|(has, _)| {
        inputs.iter().any(|input| has(&input.total)) && busy().any(|input| !has(&input.total))
    });
    let mut notes: BTreeSet<_> =
        uneven.map(|(_, part)| format!("only some of the merged inputs tell {part}")).collect();
    let dated = || inputs.iter().filter_map(|input| Some(is_wall_clock(input.span?.start_us)));
    if dated().any(|dated| dated) && dated().any(|dated| !dated) {
        notes.insert("the span leaves out the merged inputs that have no dates".to_owned());
    }
    notes
}
