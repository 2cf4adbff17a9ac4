//! Cuts a snapshot down to what a watcher shows. Clients' rows by type are most of its size.

use std::collections::BTreeMap;

use super::{Client, Folded, Inspection, Phases, Query, Row, Snapshot, Table, Tally, Timing};
use crate::catalog::Name;

/// The name of a client's only row, where its types are added up.
pub const ALL_TYPES: &str = "(all)";
/// How many methods a watcher gets, of all clients together.
const METHODS_SHOWN: usize = 500;

/// How much of a snapshot a reader needs. Only `All` is fit to be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Clients are only counted, as folded ones. Methods and repeats are left out.
    Totals,
    /// Clients have one row for each direction, and only the costliest methods are kept.
    ClientTotals,
    /// The same, but the client of this number keeps all its rows and methods.
    Client(u64),
    All,
}

impl Snapshot {
    pub fn within(&self, scope: Scope) -> Self {
        match scope {
            Scope::All => self.clone(),
            Scope::Totals => self.totals(),
            Scope::ClientTotals => self.client_totals(None),
            Scope::Client(number) => self.client_totals(Some(number)),
        }
    }

    fn totals(&self) -> Self {
        let mut totals = self.without_clients();
        let folded = self.folded.as_ref().map_or(0, |folded| folded.clients);
        let clients = folded.saturating_add(self.clients.len() as u64);
        totals.folded = Some(Folded { clients, tally: Tally::default() });
        totals.total.inspection = None;
        totals
    }

    fn client_totals(&self, in_full: Option<u64>) -> Self {
        let clients = self.clients.iter().map(|client| Client {
            address: client.address.clone(),
            process: client.process.clone(),
            edition: client.edition.clone(),
            requests: Default::default(),
            tally: summed(&client.tally),
            ..*client
        });
        let folded = self.folded.as_ref().map(|it| Folded { tally: summed(&it.tally), ..*it });
        let mut totals = Self { clients: clients.collect(), folded, ..self.without_clients() };
        totals.limit_methods(METHODS_SHOWN);
        for (kept, whole) in totals.clients.iter_mut().zip(&self.clients) {
            if Some(whole.number) == in_full {
                *kept = whole.clone();
            }
        }
        totals
    }

    pub fn without_clients(&self) -> Self {
        Self {
            runs: self.runs.clone(),
            intervals: self.intervals.clone(),
            merged: Default::default(),
            unobserved: self.unobserved.clone(),
            missing: self.missing.clone(),
            observed_by: self.observed_by.clone(),
            numberings: self.numberings.clone(),
            names_from: self.names_from.clone(),
            notes: self.notes.clone(),
            losses: self.losses.clone(),
            health: self.health.clone(),
            total: self.total.clone(),
            clients: Vec::new(),
            folded: None,
            ..*self
        }
    }
}

/// With all types in one row, and without workers or repeats.
fn summed(tally: &Tally) -> Tally {
    let without_repeats = |inspection: &Inspection| Inspection {
        methods: inspection.methods.clone(),
        recorders: inspection.recorders,
        ..Inspection::default()
    };
    Tally {
        from_client: tally.from_client.as_ref().map(summed_table),
        from_server: tally.from_server.as_ref().map(summed_table),
        from_unknown: tally.from_unknown.as_ref().map(summed_table),
        compilations: tally.compilations.clone(),
        timing: tally.timing.as_ref().map(summed_timing),
        inspection: tally.inspection.as_ref().map(without_repeats),
        encrypted_round_trip_us: tally.encrypted_round_trip_us.clone(),
    }
}

fn summed_table(table: &Table) -> Table {
    Table { types: in_one_row(&table.types, Row::add), footer: None, ..*table }
}

fn summed_timing(timing: &Timing) -> Timing {
    Timing {
        phases: Phases { workers: Vec::new(), ..timing.phases.clone() },
        queries: in_one_row(&timing.queries, Query::add),
        first_reply_us: timing.first_reply_us.clone(),
        slowest: timing.slowest.clone(),
    }
}

fn in_one_row<V: Default>(rows: &BTreeMap<Name, V>, add: fn(&mut V, &V)) -> BTreeMap<Name, V> {
    if rows.is_empty() {
        return BTreeMap::new();
    }
    let mut sum = V::default();
    for row in rows.values() {
        add(&mut sum, row);
    }
    [(ALL_TYPES.into(), sum)].into()
}
