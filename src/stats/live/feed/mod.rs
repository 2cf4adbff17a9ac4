//! One source's way into the recorder.

mod kinds;
mod open;
mod run;

use std::collections::hash_map::Entry;
use std::num::NonZeroU64;
use std::sync::Arc;

use foldhash::HashMap;
use kinds::Kinds;
use open::OpenConnections;
use run::Run;

use super::clients::{Account, Identity};
use super::ledger::Accounts;
use super::recorder::Recorder;
use super::shard::Shard;
use super::tap::Tap;
use crate::catalog::Numbering;
use crate::observation::{Observation, Source};

const CACHED_CLIENTS: usize = 256;

/// Where a feed's messages come from.
#[derive(Clone, Debug)]
pub struct Origin {
    pub source: Source,
    pub numbering: Arc<Numbering>,
    /// Of its clients, without a port.
    pub address: Option<String>,
}

/// Records messages of one numbering, on any number of connections. Dropping it closes them.
pub struct Feed {
    place: Place,
    address: Option<String>,
    kinds: Kinds,
    accounts: HashMap<NonZeroU64, Arc<Account>>,
    connections: OpenConnections,
    announced: bool,
}

/// What never changes about a feed.
struct Place {
    recorder: Arc<Recorder>,
    serial: usize,
    shard: usize,
    source: Source,
    taps: Vec<Arc<dyn Tap>>,
}

impl Feed {
    pub(super) fn new(
        recorder: Arc<Recorder>,
        serial: usize,
        shard: usize,
        origin: Origin,
        taps: Vec<Arc<dyn Tap>>,
    ) -> Self {
        Self {
            place: Place { recorder, serial, shard, source: origin.source, taps },
            address: origin.address,
            kinds: Kinds::new(origin.numbering),
            accounts: HashMap::default(),
            connections: OpenConnections::default(),
            announced: false,
        }
    }

    pub fn numbering(&self) -> &Arc<Numbering> {
        self.kinds.numbering()
    }

    /// Reads later messages by another numbering. A pending one that settles is followed anyway.
    pub fn renumber(&mut self, numbering: Arc<Numbering>) {
        self.kinds = Kinds::new(numbering);
    }

    /// The `type_id` that stands for a name in this feed. `#0123` stands for that id.
    pub fn type_named(&mut self, name: &str) -> u32 {
        self.kinds.adopt_settled_numbering();
        self.kinds.id_of(name, &self.place.recorder.types)
    }

    /// Counts a batch. A snapshot has all of it or none.
    pub fn record(&mut self, batch: &[Observation]) {
        self.record_at(batch, None);
    }

    /// For a live source whose own times may be absent or start anywhere. `received_us`, the wall
    /// clock, then dates its clients and compilations.
    pub fn record_received(&mut self, batch: &[Observation], received_us: u64) {
        self.record_at(batch, Some(received_us));
    }

    /// Stops feeding without closing, for an input that ends before its connections do.
    pub fn leave_open(mut self) {
        self.connections = OpenConnections::default();
    }

    fn record_at(&mut self, mut batch: &[Observation], received_us: Option<u64>) {
        let Self { place, address, kinds, accounts, connections: open, announced } = self;
        let (place, recorder) = (&*place, &*place.recorder);
        kinds.adopt_settled_numbering();
        if !*announced && !batch.is_empty() {
            *announced = true;
            recorder.observed_by.lock().insert(place.source);
        }

        let shard = &mut *recorder.shards[place.shard].lock();
        while let Some(first) = batch.first() {
            open.keep_within_limit(place, shard);
            shard.turn += 1;
            let Shard { distributions, anonymous, connections, turn } = shard;
            let mut record = |kinds: &mut Kinds, accounts: Accounts<'_>, client, batch| {
                Run { place, kinds, open, connections, accounts, client, turn: *turn, received_us }
                    .record(batch)
            };
            let Some(id) = first.client else {
                batch = &batch[record(
                    kinds,
                    Accounts { recorder, distributions, ledger: anonymous },
                    None,
                    batch,
                )..];
                continue;
            };

            let identity = if place.source == Source::Trace {
                Identity::Number(id)
            } else {
                Identity::Uid(id)
            };
            if accounts.len() > CACHED_CLIENTS {
                accounts.clear();
            }
            let account = match accounts.entry(id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(recorder.clients.lock().register(
                    identity,
                    address.as_deref(),
                    recorder,
                    distributions,
                )),
            };
            let new_rows = account.books.lock().as_mut().map(|books| {
                (books.last_turn, books.last_shard) = (*turn, place.shard);
                if books.edition.protocol.is_none() {
                    books.edition.clone_from(kinds.numbering().edition());
                }
                let rows = books.ledger.rows;
                let done = record(
                    kinds,
                    Accounts { recorder, distributions, ledger: &mut books.ledger },
                    Some((identity, account.number)),
                    batch,
                );
                batch = &batch[done..];
                books.ledger.rows - rows
            });
            match new_rows {
                Some(0) => {}
                Some(rows) => recorder.clients.lock().add_rows(rows, recorder, distributions),
                // It has been folded since this feed last used it, so it registers anew.
                None => drop(accounts.remove(&id)),
            }
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let Place { recorder, shard, .. } = &self.place;
        self.connections.close_idlest(usize::MAX, &self.place, &mut recorder.shards[*shard].lock());
        recorder.shard_loads.lock()[*shard] -= 1;
    }
}
