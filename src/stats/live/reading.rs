//! Turns the recorder's state into a snapshot: a quick copy under the locks, the rest outside them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::clients::{Account, Books, Identity};
use super::connection::Connection;
use super::ledger::{Accounts, Ledger, cell_key, ending_key};
use super::recorder::Recorder;
use super::shard::{Distributions, Shard};
use super::types::Types;
use crate::catalog::Name;
use crate::stats::{Client, Ended, Folded, Loss, Snapshot, Span, Tally};

type Buckets = Vec<(usize, Vec<(u64, u64)>)>;

/// The recorder at one instant.
pub struct Reading {
    anonymous: Ledger,
    folded: Ledger,
    folded_clients: u64,
    clients: Vec<(Identity, Arc<Account>, Box<Books>)>,
    connections: Vec<Connection>,
    distributions: Vec<Copied>,
    losses: BTreeMap<String, u64>,
}

struct Copied {
    sizes: Buckets,
    waits: Buckets,
    durations: Buckets,
    round_trips: Buckets,
    first_reply: Buckets,
    query_pairs: Vec<((u16, u16), u64)>,
}

impl Reading {
    pub fn take(recorder: &Recorder) -> Self {
        let mut shards = recorder.shards.each_ref().map(|shard| shard.lock());
        let registry = recorder.clients.lock();
        let mut clients = Vec::new();
        for (&identity, account) in &registry.accounts {
            if let Some(books) = account.books.lock().as_mut() {
                let distributions = &mut shards[books.last_shard].distributions;
                Accounts { recorder, distributions, ledger: &mut books.ledger }.settle();
                clients.push((identity, account.clone(), books.clone()));
            }
        }
        for shard in &mut shards {
            let Shard { distributions, anonymous, .. } = &mut **shard;
            Accounts { recorder, distributions, ledger: anonymous }.settle();
        }
        let mut reading = Self {
            anonymous: Ledger::default(),
            folded: registry.folded.clone(),
            folded_clients: recorder.losses.get(Loss::FoldedClients),
            clients,
            connections: Vec::new(),
            distributions: vec![Copied::from(&*recorder.shared.lock())],
            losses: recorder.losses.nonzero(),
        };
        drop(registry);
        // Each shard goes back to work as soon as it has been copied.
        for shard in shards {
            reading.anonymous.add(&shard.anonymous);
            reading
                .connections
                .extend(shard.connections.slots.iter().filter(|c| c.number > 0).cloned());
            reading.distributions.push(Copied::from(&shard.distributions));
        }
        reading
    }

    pub fn into_snapshot(mut self, types: &Types, watched: Option<Span>) -> Snapshot {
        self.clients.sort_by_key(|(_, account, _)| account.number);
        let seen = self.ledgers().fold(None, |span, ledger| Span::union(span, ledger.seen));
        let span =
            watched.filter(|watched| seen.is_none_or(|s| s.end_us >= watched.start_us)).or(seen);
        self.add_open_connections(types, span.map(|span| span.end_us));

        let connected: foldhash::HashSet<Identity> =
            self.connections.iter().filter_map(|c| Some(c.client?.0)).collect();
        let names = types.names();
        let mut sum = Ledger::default();
        self.ledgers().for_each(|ledger| sum.add(ledger));
        let mut total = sum.into_tally(&names.by_index);
        self.distributions.iter().for_each(|copied| copied.add_to(&mut total, &names.by_index));

        let clients = self.clients.into_iter().map(|(identity, account, books)| Client {
            number: account.number,
            uid: match identity {
                Identity::Uid(uid) => Some(uid.get()),
                Identity::Number(_) => None,
            },
            address: account.address.clone(),
            edition: books.edition,
            seen: books.ledger.seen,
            tally: books.ledger.into_tally(&names.by_index),
        });
        Snapshot {
            span,
            losses: self.losses,
            open_connections: self.connections.len() as u64,
            connected_clients: connected.len() as u64,
            total,
            clients: clients.collect(),
            folded: (self.folded_clients > 0).then(|| Folded {
                clients: self.folded_clients,
                tally: self.folded.into_tally(&names.by_index),
            }),
            numberings: names.numberings,
            notes: names.doubts,
            ..Snapshot::default()
        }
    }

    fn ledgers(&self) -> impl Iterator<Item = &Ledger> {
        let clients = self.clients.iter().map(|(_, _, books)| &books.ledger);
        clients.chain([&self.anonymous, &self.folded])
    }

    fn add_open_connections(&mut self, types: &Types, now_us: Option<u64>) {
        let mut ledgers: foldhash::HashMap<Identity, &mut Ledger> = self
            .clients
            .iter_mut()
            .map(|(identity, _, books)| (*identity, &mut books.ledger))
            .collect();
        for connection in &self.connections {
            let ledger = match connection.client {
                Some((identity, _)) => {
                    ledgers.get_mut(&identity).map_or(&mut self.folded, |ledger| &mut **ledger)
                }
                None => &mut self.anonymous,
            };
            if let Some(worker) = connection.gaps.worker(types) {
                ledger.timing.phases.add(&worker.into());
            }
            if let Some(since_us) = connection.in_flight_since() {
                let age_us = now_us.zip(since_us).map(|(now, since)| now.saturating_sub(since));
                let compilations = &mut ledger.compilations;
                compilations.in_flight += 1;
                compilations.oldest_in_flight_us = compilations.oldest_in_flight_us.max(age_us);
            }
        }
    }
}

impl From<&Distributions> for Copied {
    fn from(live: &Distributions) -> Self {
        Self {
            sizes: live.sizes.buckets(),
            waits: live.waits.buckets(),
            durations: live.durations.buckets(),
            round_trips: live.round_trips.buckets(),
            first_reply: live.first_reply.buckets(),
            query_pairs: live.query_pairs.iter().map(|(&pair, &count)| (pair, count)).collect(),
        }
    }
}

impl Copied {
    /// Every histogram has its row already, since a message goes to both under one lock.
    fn add_to(&self, total: &mut Tally, names: &[Name]) {
        for (index, buckets) in &self.sizes {
            let (type_index, sender) = cell_key(*index);
            let table = total.table_mut(Some(sender)).as_mut().zip(names.get(type_index));
            if let Some(sizes) =
                table.and_then(|(table, name)| table.types.get_mut(name)?.sizes.as_mut())
            {
                sizes.add_buckets(buckets);
            }
        }
        for (index, buckets) in &self.round_trips {
            ended(total, *index)
                .into_iter()
                .for_each(|ended| ended.round_trips.add_buckets(buckets));
        }
        for (index, buckets) in &self.durations {
            ended(total, *index)
                .into_iter()
                .for_each(|ended| ended.duration_us.add_buckets(buckets));
        }
        let Some(timing) = &mut total.timing else { return };
        self.first_reply.iter().for_each(|(_, buckets)| timing.first_reply_us.add_buckets(buckets));
        for (index, buckets) in &self.waits {
            if let Some(query) = names.get(*index).and_then(|name| timing.queries.get_mut(name)) {
                query.wait_us.add_buckets(buckets);
            }
        }
        for &((query, before), count) in &self.query_pairs {
            let query = names.get(usize::from(query)).and_then(|name| timing.queries.get_mut(name));
            if let Some((query, before)) = query.zip(names.get(usize::from(before))) {
                *query.preceded_by.entry(before.clone()).or_default() += count;
            }
        }
    }
}

fn ended(total: &mut Tally, index: usize) -> Option<&mut Ended> {
    let (outcome, level) = ending_key(index)?;
    total.compilations.as_mut()?.ended.get_mut(&outcome)?.get_mut(&level)
}
