//! One source's way into the recorder.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;

use super::clients::{Account, Identity};
use super::connection::{Accounts, Connection, count_unfollowed};
use super::ledger::{Ledger, cell_index};
use super::recorder::Recorder;
use super::shard::{Distributions, Shard};
use super::tap::{Event, Step, Tap};
use super::types::Kind;
use crate::catalog::{self, Name, Numbering, Role};
use crate::observation::{Observation, Source};
use crate::stats::{Loss, Span};
use crate::tracepoints::tracepoint;

/// Ids below this are looked up once for each feed. OpenJ9's highest is 1,210, in 0.20.
const CACHED_IDS: u32 = 1280;
/// Ids from here on hold a type's index, for names that the numbering lacks.
const NAMED: u32 = 1 << 31;
const CACHED_NAMES: usize = 512;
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
    recorder: Arc<Recorder>,
    serial: usize,
    shard: usize,
    origin: Origin,
    taps: Vec<Arc<dyn Tap>>,
    /// By id.
    kinds: Vec<Option<Kind>>,
    names: HashMap<Name, u32>,
    accounts: HashMap<NonZeroU64, Arc<Account>>,
    /// Slots in the shard.
    connections: HashMap<NonZeroU64, usize>,
    latest_connection: Option<(NonZeroU64, usize)>,
    announced: bool,
}

/// The parts of a shard that a run of one client's messages works on.
struct Run<'a> {
    accounts: Accounts<'a>,
    connections: &'a mut Vec<Connection>,
    free_connections: &'a mut Vec<usize>,
    client: Option<(Identity, u64)>,
    turn: u64,
    received_us: Option<u64>,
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
            serial,
            shard,
            recorder,
            origin,
            taps,
            kinds: Vec::new(),
            names: HashMap::default(),
            accounts: HashMap::default(),
            connections: HashMap::default(),
            latest_connection: None,
            announced: false,
        }
    }

    pub fn numbering(&self) -> &Arc<Numbering> {
        &self.origin.numbering
    }

    /// Reads later messages by another numbering. A pending one that settles is followed anyway.
    pub fn renumber(&mut self, numbering: Arc<Numbering>) {
        self.origin.numbering = numbering;
        self.kinds.clear();
        self.names.clear();
    }

    /// The `type_id` that stands for a name in this feed. `#0123` stands for that id.
    pub fn type_named(&mut self, name: &str) -> u32 {
        self.adopt_settled_numbering();
        let numbering = &self.origin.numbering;
        let certain = numbering.id(name).filter(|&id| numbering.name(id).is_some());
        if let Some(id) =
            certain.or_else(|| self.names.get(name).copied()).or_else(|| catalog::unnamed_id(name))
        {
            return id;
        }
        let id = NAMED + u32::from(self.recorder.types.by_name(numbering, name).index);
        if self.names.len() < CACHED_NAMES {
            self.names.insert(name.into(), id);
        }
        id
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

    /// A compilation in flight on it is lost. A terminate message closes its connection too.
    pub fn close(&mut self, connection: NonZeroU64) {
        let recorder = self.recorder.clone();
        self.close_in(&mut recorder.shards[self.shard].lock(), connection);
    }

    /// Stops feeding without closing, for an input that ends before its connections do.
    pub fn leave_open(mut self) {
        self.connections.clear();
    }

    fn adopt_settled_numbering(&mut self) {
        if let Some(settled) = self.origin.numbering.settled() {
            self.renumber(settled.clone());
        }
    }

    fn record_at(&mut self, batch: &[Observation], received_us: Option<u64>) {
        self.adopt_settled_numbering();
        if !self.announced && !batch.is_empty() {
            self.announced = true;
            self.recorder.observed_by.lock().insert(self.origin.source);
        }
        let recorder = self.recorder.clone();
        let mut shard = recorder.shards[self.shard].lock();
        let mut rest = batch;
        while let Some(first) = rest.first() {
            if self.connections.len() > 1 && recorder.follows_too_many() {
                self.forget_idle_connections(&mut shard);
            }
            let done = self.record_client(&recorder, &mut shard, first.client, rest, received_us);
            rest = &rest[done..];
        }
    }

    /// Records the messages of `client` at the start of `batch`, and returns how many there were.
    fn record_client(
        &mut self,
        recorder: &Recorder,
        shard: &mut Shard,
        client: Option<NonZeroU64>,
        batch: &[Observation],
        received_us: Option<u64>,
    ) -> usize {
        shard.turn += 1;
        let Shard { distributions, anonymous, connections, free_connections, turn } = shard;
        let mut record = |feed: &mut Self, ledger: &mut Ledger, client| {
            let accounts = Accounts { recorder, distributions, ledger };
            let run =
                Run { accounts, connections, free_connections, client, turn: *turn, received_us };
            feed.record_run(run, batch)
        };
        let Some(client) = client else { return record(self, anonymous, None) };

        let (identity, account) = (self.identity(client), self.account(client));
        let mut books = account.books.lock();
        let Some(books) = books.as_mut() else {
            // It was folded since this feed last used it, so it registers anew.
            self.accounts.remove(&client);
            return 0;
        };
        books.last_turn = *turn;
        if books.edition.protocol.is_none() {
            books.edition.clone_from(self.origin.numbering.edition());
        }
        record(self, &mut books.ledger, Some((identity, account.number)))
    }

    fn record_run(&mut self, mut run: Run<'_>, batch: &[Observation]) -> usize {
        let client = batch.first().and_then(|first| first.client);
        let mut done = 0;
        for message in batch.iter().take_while(|message| message.client == client) {
            done += 1;
            let kind = self.kind(message.type_id);
            let Accounts { recorder, distributions, ledger } = &mut run.accounts;
            ledger.count(cell_index(kind.index, message.sender), message.sender, message.bytes);
            distributions.size(kind.index, message.sender, message.bytes, &recorder.shared);
            if kind.index == Kind::OVERFLOW_INDEX {
                recorder.losses.add(Loss::OverflowMessages, 1);
            }
            let plain =
                message.connection.is_none() && kind.role == Role::Query && self.taps.is_empty();
            // After a new connection, the caller checks the limit on them.
            if !plain && self.follow(&mut run, message, kind).opened {
                break;
            }
        }
        let seen = match run.received_us {
            Some(received_us) => Some(Span::at(received_us)),
            None => {
                let mut times =
                    batch[..done].iter().filter_map(|message| message.time_us.map(Span::at));
                Span::union(times.next(), times.next_back())
            }
        };
        run.accounts.ledger.seen = Span::union(run.accounts.ledger.seen, seen);
        done
    }

    #[inline]
    fn follow(&mut self, run: &mut Run<'_>, message: &Observation, kind: Kind) -> Step {
        let Some(id) = message.connection else {
            count_unfollowed(message, kind.role, &self.origin.numbering, run.accounts.ledger);
            self.tell_taps(run, message, kind, None, Step::default());
            return Step::default();
        };
        let slot = match self.latest_connection {
            Some((latest, slot)) if latest == id => slot,
            _ => self.find_connection(run, id),
        };
        let connection = &mut run.connections[slot];
        connection.client = run.client.or(connection.client);
        connection.last_turn = run.turn;
        let (number, seen_us) = (connection.number, run.received_us.or(message.time_us));
        let step =
            connection.follow(message, kind, seen_us, &self.origin.numbering, &mut run.accounts);
        if !self.taps.is_empty() {
            self.tell_taps(run, message, kind, Some(number), step);
        }
        if matches!(kind.role, Role::ConnectionTerminate | Role::SessionTerminate) {
            let in_flight = run.connections[slot].close(&mut run.accounts);
            run.free_connections.push(slot);
            self.closed(id, number, in_flight);
        }
        step
    }

    fn find_connection(&mut self, run: &mut Run<'_>, id: NonZeroU64) -> usize {
        let slot = *self.connections.entry(id).or_insert_with(|| {
            let slot = run.free_connections.pop().unwrap_or(run.connections.len());
            let number = self.recorder.connections_seen.fetch_add(1, Ordering::Relaxed) + 1;
            self.recorder.connections_open.fetch_add(1, Ordering::Relaxed);
            if slot == run.connections.len() {
                tracepoint!(resized("a table of connections", slot, slot + 1));
                run.connections.push(Connection::default());
            }
            run.connections[slot].reopen(number);
            slot
        });
        self.latest_connection = Some((id, slot));
        slot
    }

    fn tell_taps(
        &self,
        run: &Run<'_>,
        observation: &Observation,
        kind: Kind,
        connection: Option<u64>,
        step: Step,
    ) {
        for tap in &self.taps {
            tap.message(&Event {
                observation,
                source: self.origin.source,
                feed: self.serial,
                type_name: self.recorder.types.name_text(kind.index),
                numbering: &self.origin.numbering,
                role: kind.role,
                client: run.client.map(|(_, number)| number),
                connection,
                received_us: run.received_us,
                step,
            });
        }
    }

    #[inline]
    fn kind(&mut self, id: u32) -> Kind {
        match self.kinds.get(id as usize) {
            Some(Some(kind)) => *kind,
            _ => self.look_up(id),
        }
    }

    #[cold]
    fn look_up(&mut self, id: u32) -> Kind {
        if let Some(index) = id.checked_sub(NAMED) {
            return self.recorder.types.kind(u16::try_from(index).unwrap_or(Kind::OVERFLOW_INDEX));
        }
        let kind = self.recorder.types.by_id(&self.origin.numbering, id);
        if id < CACHED_IDS {
            *super::entry(&mut self.kinds, id as usize, "a feed's table of types") = Some(kind);
        }
        kind
    }

    fn identity(&self, client: NonZeroU64) -> Identity {
        match self.origin.source {
            Source::Trace => Identity::Number(client),
            _ => Identity::Uid(client),
        }
    }

    fn account(&mut self, client: NonZeroU64) -> Arc<Account> {
        if let Some(account) = self.accounts.get(&client) {
            return account.clone();
        }
        if self.accounts.len() >= CACHED_CLIENTS {
            self.accounts.clear();
        }
        let (identity, address) = (self.identity(client), self.origin.address.as_deref());
        let account =
            self.recorder.clients.lock().register(identity, address, &self.recorder.losses);
        self.accounts.insert(client, account.clone());
        account
    }

    fn close_in(&mut self, shard: &mut Shard, id: NonZeroU64) {
        let Some(&slot) = self.connections.get(&id) else { return };
        let (recorder, connection) = (&*self.recorder, &mut shard.connections[slot]);
        let (number, client) = (connection.number, connection.client);
        let distributions: &mut Distributions = &mut shard.distributions;
        let mut close = |ledger: &mut Ledger| {
            connection.close(&mut Accounts { recorder, distributions, ledger })
        };
        let in_flight = match client {
            Some((identity, _)) => recorder.clients.lock().with_ledger(identity, close),
            None => close(&mut shard.anonymous),
        };
        shard.free_connections.push(slot);
        self.closed(id, number, in_flight);
    }

    fn closed(&mut self, id: NonZeroU64, number: u64, in_flight: bool) {
        self.connections.remove(&id);
        self.latest_connection = None;
        self.recorder.connections_open.fetch_sub(1, Ordering::Relaxed);
        self.taps.iter().for_each(|tap| tap.closed(number, in_flight));
    }

    /// A trace or a gRPC stream need not say when a connection ends. Closing a quarter of them at
    /// a time keeps the search for the idlest rare.
    #[cold]
    fn forget_idle_connections(&mut self, shard: &mut Shard) {
        let age = |slot: usize| (shard.connections[slot].last_turn, shard.connections[slot].number);
        let mut by_age: Vec<_> =
            self.connections.iter().map(|(&id, &slot)| (age(slot), id)).collect();
        by_age.sort_unstable();
        by_age.truncate(by_age.len().div_ceil(4));
        self.recorder.losses.add(Loss::ForgottenConnections, by_age.len() as u64);
        by_age.into_iter().for_each(|(_, id)| self.close_in(shard, id));
        self.connections.shrink_to_fit();
        let consequence = "the longest-idle ones count as closed; see --max-connections";
        tracepoint!(limit_reached(
            "connections to follow",
            self.recorder.limits.connections,
            consequence
        ));
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let mut open: Vec<_> = self.connections.keys().copied().collect();
        open.sort_unstable();
        open.into_iter().for_each(|connection| self.close(connection));
        self.recorder.shard_loads.lock()[self.shard] -= 1;
    }
}
