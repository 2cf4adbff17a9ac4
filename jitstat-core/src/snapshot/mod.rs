//! The [`Snapshot`]: everything that is known about a run, as plain data that adds and subtracts.
//! Its JSON is the snapshot format.

mod compilations;
mod coverage;
mod health;
mod inspection;
mod loss;
mod merge;
mod overlap;
mod scope;
mod subtract;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use compilations::{
    Compilations, Ended, Family, Phase, Phases, Query, Slow, Spread, Timing, Worker,
};
pub use coverage::Completeness;
pub(crate) use coverage::Coverage;
pub use health::{Health, Incident, RECENT, TcpCounts, Trouble};
pub(crate) use inspection::{ASKED_TYPES, add_arguments, rows_taken};
pub use inspection::{ByArguments, Inspection, MethodCost, Repeats, RoundTrips, Savings, TypeCost};
pub use loss::{Loss, Losses};
pub use merge::{MergeError, Merger};
pub(crate) use overlap::stored_hash;
pub use overlap::{Fingerprint, RequestSample};
pub use scope::{ALL_TYPES, Scope};
pub use table::{Measure, Printed, Row, Table, Unrequested};

pub use crate::catalog::OVERFLOW_TYPE;
use crate::catalog::{CATALOG, ENCRYPTED_TYPE, Edition, MAX_NAME_BYTES, Name, Role};
use crate::observation::{Sender, Source};
use crate::time::Span;

/// Whether this build measures sizes by type, and keeps histograms. Any build reads them.
pub const SIZES_MEASURED: bool = cfg!(feature = "message-size-stats");

/// A key may be added within a version, since a reader refuses a key that it does not know.
pub(crate) const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    /// The format version. Its key also marks a file as a snapshot.
    pub jitstat_snapshot: u32,
    /// The ids of the daemon runs that it holds, so that none is merged twice.
    pub runs: BTreeSet<String>,
    pub span: Option<Span>,
    /// The intervals of each run that it holds, in order. Left out if that is the span of one run.
    #[serde(rename = "stretches", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub intervals: BTreeMap<String, Vec<Span>>,
    /// The captures, traces and logs that were merged into it, so that none is merged twice.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub merged: BTreeSet<Fingerprint>,
    /// When no daemon was watching, between one's end and the start of the one that resumed it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unobserved: BTreeSet<Span>,
    /// Why messages are missing, as its source put it. See [`Self::why_partial`] for all causes.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub missing: BTreeSet<String>,
    pub observed_by: BTreeSet<Source>,
    /// The (id, name) of each type seen, by the numbering that it was seen in.
    pub numberings: BTreeMap<Edition, BTreeSet<(u32, Name)>>,
    /// What gave ids their names: files, or the catalog.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub names_from: BTreeSet<Name>,
    /// What a reader of the figures should know.
    pub notes: BTreeSet<String>,
    /// By [`Loss::key`]; a loss that did not happen is left out.
    pub losses: BTreeMap<String, u64>,
    /// The connections that were being followed.
    pub open_connections: u64,
    /// The clients of those connections.
    #[serde(default)]
    pub connected_clients: u64,
    /// `None` if nothing watched for trouble, as for a log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// All messages, including those of no known client.
    pub total: Tally,
    /// In order of their numbers.
    pub clients: Vec<Client>,
    /// The clients past the limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folded: Option<Folded>,
}

/// The figures of a run or of one client. What was not measured is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tally {
    /// What OpenJ9 prints on the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_client: Option<Table>,
    /// What OpenJ9 prints on the client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_server: Option<Table>,
    /// A pasted table whose side cannot be inferred.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_unknown: Option<Table>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compilations: Option<Compilations>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timing: Option<Timing>,
    /// Present if bodies were read, or a reporter stated methods or keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inspection: Option<Inspection>,
    /// From each encrypted message of the server to the client's next. One in about 50 is the idle
    /// time between two compilations, so only the median is a round trip's.
    #[serde(default, skip_serializing_if = "Measure::is_empty")]
    pub encrypted_round_trip_us: Measure,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    /// From 1, in order of first connection.
    pub number: u64,
    /// TLS hides it. It is stored as text, since JSON readers round large numbers.
    #[serde(with = "uid_text")]
    pub uid: Option<u64>,
    pub address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<ClientProcess>,
    pub edition: Edition,
    /// From its first message to its last.
    pub seen: Option<Span>,
    #[serde(default, skip_serializing_if = "RequestSample::is_empty")]
    pub requests: RequestSample,
    pub tally: Tally,
}

/// Of a client that ran on the daemon's host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientProcess {
    pub pid: u32,
    /// A JVM's main class or jar, or else the program's name. It is untrusted text.
    pub main: String,
}

impl ClientProcess {
    pub fn new(pid: u32, main: &str) -> Self {
        Self { pid, main: main[..main.floor_char_boundary(MAX_NAME_BYTES)].to_owned() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Folded {
    pub clients: u64,
    pub tally: Tally,
}

/// How much a recorder keeps apart, and with it a snapshot that is resumed.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Distinct message types. Further ones share an overflow row.
    pub types: u16,
    /// Clients kept apart. Past it, the longest-idle ones fold into one row.
    pub clients: usize,
    /// Connections followed at once. Past it, the longest-idle ones are forgotten.
    pub connections: usize,
    /// Methods kept apart. Past it, the cheapest fold into one row.
    pub methods: usize,
}

/// What a client is known by in another input.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ClientIdentity {
    Uid(u64),
    /// Under TLS.
    Address(String),
}

impl Client {
    /// The clients of a trace without UIDs have none.
    fn identity(&self) -> Option<ClientIdentity> {
        let address = || self.address.clone().map(ClientIdentity::Address);
        self.uid.map(ClientIdentity::Uid).or_else(address)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self { types: 4096, clients: 256, connections: 10_000, methods: 20_000 }
    }
}

impl Default for Snapshot {
    fn default() -> Self {
        Self {
            jitstat_snapshot: FORMAT_VERSION,
            runs: BTreeSet::new(),
            span: None,
            intervals: BTreeMap::new(),
            merged: BTreeSet::new(),
            unobserved: BTreeSet::new(),
            missing: BTreeSet::new(),
            observed_by: BTreeSet::new(),
            numberings: BTreeMap::new(),
            names_from: BTreeSet::new(),
            notes: BTreeSet::new(),
            losses: BTreeMap::new(),
            open_connections: 0,
            connected_clients: 0,
            health: None,
            total: Tally::default(),
            clients: Vec::new(),
            folded: None,
        }
    }
}

impl Snapshot {
    pub fn lost(&self, loss: Loss) -> u64 {
        self.losses.get(loss.key()).copied().unwrap_or(0)
    }

    /// Marks it as just read from a running daemon, whose findings clear with time.
    pub fn set_live(&mut self, is_live: bool) {
        if let Some(health) = &mut self.health {
            health.read_at = self.span.filter(|_| is_live).map(|span| span.end);
        }
    }

    pub(crate) fn add_loss(&mut self, loss: Loss, amount: u64) {
        if amount > 0 {
            add_count(self.losses.entry(loss.key().to_owned()).or_default(), &amount);
        }
    }

    pub(crate) fn has_names_from_a_file(&self) -> bool {
        self.names_from.iter().any(|source| &**source != CATALOG)
    }

    /// Each loss and what it counts.
    pub(crate) fn described_losses(&self) -> impl Iterator<Item = (u64, &str)> {
        let described =
            |(key, &count): (&String, _)| Some((count, key.parse::<Loss>().ok()?.description()));
        self.losses.iter().filter_map(described)
    }

    /// The parts of the total: each client's tally, and that of the folded clients.
    pub(crate) fn client_tallies(&self) -> impl Iterator<Item = &Tally> {
        let folded = self.folded.iter().map(|folded| &folded.tally);
        self.clients.iter().map(|client| &client.tally).chain(folded)
    }

    /// The total, each client's, and that of the folded clients.
    pub(crate) fn tallies_mut(&mut self) -> impl Iterator<Item = &mut Tally> {
        let clients = self.clients.iter_mut().map(|client| &mut client.tally);
        let folded = self.folded.iter_mut().map(|folded| &mut folded.tally);
        clients.chain(folded).chain([&mut self.total])
    }

    /// Where every message is encrypted, there were compilations, but none is known.
    pub(crate) fn clear_what_tls_hides(&mut self) {
        for tally in self.tallies_mut().filter(|tally| tally.is_encrypted()) {
            tally.compilations = None;
            tally.timing = None;
            tally.inspection = None;
        }
    }

    /// Types that end up under one name are added together.
    fn rename_types(&mut self, renames: &BTreeMap<Name, Name>) {
        if renames.is_empty() {
            return;
        }
        for tally in self.tallies_mut() {
            let tables = [&mut tally.from_client, &mut tally.from_server, &mut tally.from_unknown];
            for table in tables.into_iter().flatten() {
                rename_keys(&mut table.types, renames, Row::add);
            }
            if let Some(inspection) = &mut tally.inspection {
                inspection.rename_types(renames);
            }
            if let Some(timing) = &mut tally.timing {
                rename_keys(&mut timing.queries, renames, Query::add);
                for query in timing.queries.values_mut() {
                    rename_keys(&mut query.preceded_by, renames, add_count);
                }
            }
        }
    }
}

impl Tally {
    /// The table of `sender`, or for `None` that of an unknown side.
    pub fn table(&self, sender: Option<Sender>) -> Option<&Table> {
        match sender {
            Some(Sender::Client) => self.from_client.as_ref(),
            Some(Sender::Server) => self.from_server.as_ref(),
            None => self.from_unknown.as_ref(),
        }
    }

    pub(crate) fn table_mut(&mut self, sender: Option<Sender>) -> &mut Option<Table> {
        match sender {
            Some(Sender::Client) => &mut self.from_client,
            Some(Sender::Server) => &mut self.from_server,
            None => &mut self.from_unknown,
        }
    }

    /// The tables that are known, each with its sender.
    pub fn tables(&self) -> impl Iterator<Item = (Option<Sender>, &Table)> {
        let senders = [Some(Sender::Client), Some(Sender::Server), None];
        senders.into_iter().filter_map(|sender| Some((sender, self.table(sender)?)))
    }

    pub fn messages(&self) -> u64 {
        total(self.tables().map(|(_, table)| table.messages()))
    }

    pub(crate) fn encrypted_messages(&self) -> u64 {
        total(self.tables().map(|(_, table)| table.count_of(ENCRYPTED_TYPE)))
    }

    /// Whether it has messages, and TLS hides the types of them all.
    pub(crate) fn is_encrypted(&self) -> bool {
        let encrypted = self.encrypted_messages();
        encrypted > 0 && encrypted == self.messages()
    }

    /// The divisor of "per compilation" for the table of `sender`: requests, or all finals where
    /// only the client's table is known. `None` where there are none, or they are unknown.
    pub fn compilation_count(&self, sender: Option<Sender>) -> Option<u64> {
        let own = self.table(sender);
        if own.is_some_and(|table| table.partial) {
            return None;
        }
        let whole = |table: &&Table| !table.partial;
        let requests =
            self.from_client.as_ref().filter(whole).map(|t| t.count_of(Role::REQUEST_NAME));
        let finals = self.from_server.as_ref().filter(whole).map(|table| {
            let finals = table.types.iter().filter(|(name, _)| Role::of(name).is_final());
            total(finals.map(|(_, row)| row.count))
        });
        // Followed compilations stand in where the request's name is uncertain.
        let followed = self.compilations.as_ref().map(Compilations::requests);
        let count = match sender? {
            Sender::Client => requests.max(followed),
            Sender::Server => requests.max(followed).or(finals),
        };
        own.and_then(|table| table.compilations).or(count).filter(|&count| count > 0)
    }

    /// Gives a side to a table whose types do not tell it, unless that side has a table already.
    pub fn assume_sender(&mut self, sender: Sender) {
        if self.table(Some(sender)).is_none() {
            *self.table_mut(Some(sender)) = self.from_unknown.take();
        }
    }

    /// The compilations behind the table of `sender`: none if there is no such table.
    fn covered(&self, sender: Sender) -> u64 {
        self.table(Some(sender)).and(self.compilation_count(Some(sender))).unwrap_or(0)
    }

    /// Records how many compilations are behind a table, unless that follows from the rows.
    fn set_covered(&mut self, sender: Sender, count: u64) {
        let Some(table) = self.table_mut(Some(sender)) else { return };
        table.compilations = None;
        if !table.partial
            && self.covered(sender) != count
            && let Some(table) = self.table_mut(Some(sender))
        {
            table.compilations = Some(count);
        }
    }

    fn slowest_mut(&mut self) -> impl Iterator<Item = &mut Slow> {
        self.timing.iter_mut().flat_map(|timing| &mut timing.slowest)
    }

    /// A part that only one of the two has is taken as it is.
    pub fn add(&mut self, other: &Self) {
        add_optional(&mut self.from_client, &other.from_client, Table::add);
        add_optional(&mut self.from_server, &other.from_server, Table::add);
        add_optional(&mut self.from_unknown, &other.from_unknown, Table::add);
        add_optional(&mut self.compilations, &other.compilations, Compilations::add);
        add_optional(&mut self.timing, &other.timing, Timing::add);
        add_optional(&mut self.inspection, &other.inspection, Inspection::add);
        self.encrypted_round_trip_us.add(&other.encrypted_round_trip_us);
    }
}

// Figures come from users' files, so sums saturate.

/// Adds `theirs` to `ours`, where an absent value stands for nothing seen.
fn add_optional<T: Clone>(ours: &mut Option<T>, theirs: &Option<T>, add: fn(&mut T, &T)) {
    match (&mut *ours, theirs) {
        (Some(ours), Some(theirs)) => add(ours, theirs),
        (None, _) => ours.clone_from(theirs),
        (Some(_), None) => {}
    }
}

/// Adds the entries of `theirs` to those of `ours` with the same key.
fn add_entries<K: Ord + Clone, V: Clone>(
    ours: &mut BTreeMap<K, V>,
    theirs: &BTreeMap<K, V>,
    add: fn(&mut V, &V),
) {
    for (key, value) in theirs {
        ours.entry(key.clone())
            .and_modify(|ours| add(ours, value))
            .or_insert_with(|| value.clone());
    }
}

/// Adds (key, count) pairs. Each key is left once, in ascending order.
fn add_pairs<K: Ord>(ours: &mut Vec<(K, u64)>, theirs: impl IntoIterator<Item = (K, u64)>) {
    ours.extend(theirs);
    ours.sort();
    ours.dedup_by(|(key, count), (kept_key, sum)| {
        let is_same = key == kept_key;
        if is_same {
            add_count(sum, count);
        }
        is_same
    });
}

fn add_count(ours: &mut u64, theirs: &u64) {
    *ours = ours.saturating_add(*theirs);
}

pub fn total(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}

fn rename_keys<V>(
    entries: &mut BTreeMap<Name, V>,
    renames: &BTreeMap<Name, Name>,
    add: fn(&mut V, &V),
) {
    for (name, value) in std::mem::take(entries) {
        let name = renames.get(&name).cloned().unwrap_or(name);
        entries.entry(name).and_modify(|kept| add(kept, &value)).or_insert(value);
    }
}

mod uid_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(uid: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
        uid.map(|uid| uid.to_string()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
        let text = Option::<String>::deserialize(input)?;
        text.map(|text| text.parse().map_err(D::Error::custom)).transpose()
    }
}
