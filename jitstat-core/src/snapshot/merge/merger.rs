//! Merges snapshots one at a time, so that memory follows the result.

use std::collections::BTreeMap;
use std::mem;

use super::rename::renumber_slowest;
use super::sum::{Sum, first_seen};
use crate::fmt::quoted;
use crate::snapshot::stretch::{self, Stretches};
use crate::snapshot::{Client, Compilations, Snapshot, Tally};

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
            if let Some(run) = stretch::first_overlap(&held, other) {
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
        self.inputs.iter().for_each(|(more, _)| stretch::join(&mut held, more.clone()));
        let is_last = |run: &String, spans: &Option<Vec<_>>| {
            let end = |spans: &Option<Vec<_>>| stretch::end(spans.as_ref()?);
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
