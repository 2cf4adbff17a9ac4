//! Subtracts whole snapshots: their runs, totals and clients.

use std::collections::{BTreeMap, BTreeSet};

use super::figures;
use super::refusal::SinceError;
use crate::catalog::{Name, unnamed_id};
use crate::snapshot::stretch::{self, Stretches};
use crate::snapshot::{Client, Folded, Snapshot, Tally, total};
use crate::time::Span;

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

        later.total = later.total.since(&earlier.total)?;
        let held = stretches_since(self, &earlier)?;
        if subtract_clients(&mut later, &earlier).is_none() {
            (later.clients, later.folded) = (Vec::new(), None);
            let note = "the clients of the two inputs cannot be paired, so only totals are known";
            later.notes.insert(note.to_owned());
        }
        later.span = earlier.span.and(after(later.span, earlier.span));
        later.hold(held);
        // Ends are compared, since old stretches may have been joined since.
        later.unobserved.retain(|new| earlier.unobserved.iter().all(|old| old.end != new.end));
        later.missing.extend(earlier.missing);
        later.observed_by.extend(earlier.observed_by);
        later.losses = figures::counts_since(&later.losses, &earlier.losses);
        let note = "these figures are the difference between two readings; extremes cannot be subtracted, so most minimums and maximums are unknown";
        later.notes.insert(note.to_owned());
        Ok(later)
    }
}

/// A fleet may have gained daemons, but all that they counted must lie inside the interval.
fn stretches_since(later: &Snapshot, earlier: &Snapshot) -> Result<Stretches, SinceError> {
    let before = earlier.held();
    let ends = before.values().flatten().filter_map(|spans| stretch::end(spans));
    let last_read = ends.max().or(earlier.span.map(|span| span.end));
    let since = |(run, spans): (String, Option<Vec<Span>>)| match (before.get(&run), spans) {
        (Some(Some(before)), Some(spans)) => match stretch::after(&spans, before) {
            Some(spans) => Ok((run, Some(spans))),
            None => Err(SinceError::OtherStretch(run)),
        },
        (Some(_), _) => Ok((run, None)),
        (None, Some(spans)) if spans.iter().all(|span| Some(span.start) >= last_read) => {
            Ok((run, Some(spans)))
        }
        (None, _) => Err(SinceError::RunOnlyInLater(run)),
    };
    later.held().into_iter().map(since).collect()
}

/// A table whose types do not tell its side is of the same process as the other table.
fn borrow_side(tally: &mut Tally, other: &Tally) {
    let senders: Vec<_> = other.tables().map(|(sender, _)| sender).collect();
    if let [Some(sender)] = senders[..] {
        tally.assume_sender(sender);
    }
}

/// A row like `#0010` moves to its name once the traffic states a version. If all of it moved to
/// one name, the earlier row follows. If not, the names with that id cannot be told from it.
fn learnt_names(later: &Snapshot, earlier: &Snapshot) -> BTreeMap<Name, Name> {
    let mut renames = BTreeMap::new();
    for (sender, table) in earlier.total.tables() {
        let Some(now) = later.total.table(sender) else { continue };
        for (unnamed, _) in table.types.iter().filter(|(name, row)| now.count_of(name) < row.count)
        {
            let Some(id) = unnamed_id(unnamed) else { continue };
            let mut names: BTreeSet<&Name> = (later.numberings.values().flatten())
                .filter(|(other, name)| *other == id && name != unnamed)
                .map(|(_, name)| name)
                .collect();
            if names.len() == 1 && later.total.tables().all(|(_, now)| now.count_of(unnamed) == 0) {
                renames.extend(names.pop_first().map(|name| (unnamed.clone(), name.clone())));
            }
            renames.extend(names.into_iter().map(|name| (name.clone(), unnamed.clone())));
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
            Some(before) => client.tally = client.tally.since(&before.tally).ok()?,
            // Its earlier figures are somewhere among those of the folded clients.
            None if earlier.folded.is_some() && began_within(client, earlier) => return None,
            None => continue,
        }
        client.seen = after(client.seen, earlier.span);
    }
    later.clients.retain(|client| client.tally.messages() > 0);

    // Whoever is no longer listed has been folded since.
    let mut folded_before = earlier.folded.clone().unwrap_or_default();
    unpaired.values().flatten().for_each(|client| folded_before.tally.add(&client.tally));
    match later.folded.take() {
        Some(folded) if folded_before.tally.messages() > 0 => {
            let tally = folded.tally.since(&folded_before.tally).ok()?;
            later.folded = (tally.messages() > 0).then_some(Folded { tally, ..folded });
        }
        None if folded_before.tally.messages() > 0 => return None,
        folded => later.folded = folded,
    }
    // They exceed it if the earlier input, like a log, did not tell its clients apart.
    let clients = later.clients.iter().map(|client| &client.tally);
    let shares = clients.chain(later.folded.iter().map(|folded| &folded.tally));
    (total(shares.map(Tally::messages)) <= later.total.messages()).then_some(())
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
