//! Tells whether two snapshots hold the same messages, which a merge would count twice.
//!
//! A daemon's readings have the id of its run. Whatever was read from the wire has a sample of each
//! client's requests. A trace or a log has neither, so its figures must tell.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::coverage::Coverage;
use super::{Snapshot, Table, uid_text};
use crate::fmt::quoted;
use crate::observation::Source;
use crate::time::Span;

/// Two samples of this size share a request 97 times in 100 if a tenth of the requests are shared.
const SAMPLED_REQUESTS: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum Overlap {
    #[error(
        "both hold the same interval of the daemon run {}, which would count twice; merge only its latest snapshot, or intervals that --since made",
        quoted(.0)
    )]
    Run(String),
    #[error(
        "both hold the same requests of the JVM with the UID {0}, which would count twice; merge only one of them, or give two captures to jitstat report, which counts each packet once"
    )]
    Requests(u64),
    #[error(
        "they hold the same messages, type for type and byte for byte, which would count twice; leave one of them out"
    )]
    Figures,
}

/// The lowest hashes of a client's requests. Every observer of the same requests keeps the same ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestSample(BTreeSet<u64>);

impl RequestSample {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn insert(&mut self, hash: u64) {
        self.0.insert(hash);
        if self.0.len() > SAMPLED_REQUESTS {
            self.0.pop_last();
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|&hash| self.insert(hash));
    }

    pub(super) fn since(&self, earlier: &Self) -> Self {
        Self(&self.0 - &earlier.0)
    }
}

/// What a sum remembers of a capture, trace or log that went into it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fingerprint {
    /// Hashes of the counts and bytes from clients, from the server, and from an unknown side.
    tables: [Option<u64>; 3],
    span: Option<Span>,
    /// Of its first client.
    #[serde(with = "uid_text")]
    uid: Option<u64>,
}

impl Fingerprint {
    /// `None` for a daemon's or a program's own figures, which may equal another's.
    pub(super) fn of(input: &Snapshot) -> Option<Self> {
        let is_file = |source| matches!(source, &Source::Capture | &Source::Trace | &Source::Log);
        let hash = |table: &Option<Table>| {
            let table = table.as_ref().filter(|table| table.messages() > 0)?;
            let counts = Vec::from_iter(table.types.iter().map(|(name, row)| (name, row.count)));
            Some(stored_hash(&serde_json::to_vec(&(counts, table.bytes)).ok()?))
        };
        let total = &input.total;
        (input.runs.is_empty() && input.observed_by.iter().any(is_file)).then(|| Self {
            tables: [&total.from_client, &total.from_server, &total.from_unknown].map(hash),
            span: input.span,
            uid: input.clients.first().and_then(|client| client.uid),
        })
    }

    fn is_of_the_same_messages(&self, other: &Self) -> bool {
        let tables = self.tables.iter().zip(other.tables);
        let mut shared = tables.filter_map(|(ours, theirs)| ours.zip(theirs)).peekable();
        shared.peek().is_some()
            && shared.all(|(ours, theirs)| ours == theirs)
            && self.uid.zip(other.uid).is_none_or(|(ours, theirs)| ours == theirs)
            && may_overlap(self.span, other.span)
    }
}

/// It has 53 bits, which every reader of JSON keeps.
pub(crate) fn stored_hash(bytes: &[u8]) -> u64 {
    xxh3_64(bytes) >> 11
}

/// All that tells which messages a snapshot holds.
pub(super) struct Contents {
    pub coverage: Coverage,
    /// By UID: when the client was seen, and its sample.
    requests: BTreeMap<u64, (Option<Span>, RequestSample)>,
    fingerprints: BTreeSet<Fingerprint>,
}

impl Contents {
    pub fn of(snapshot: &Snapshot) -> Self {
        let clients = snapshot.clients.iter();
        let requests = clients.filter_map(|it| Some((it.uid?, (it.seen, it.requests.clone()))));
        Self {
            coverage: snapshot.coverage(),
            requests: requests.collect(),
            fingerprints: snapshot.merged.clone(),
        }
    }

    pub fn overlap(&self, other: &Self) -> Option<Overlap> {
        if let Some(run) = self.coverage.overlapping_run(&other.coverage) {
            return Some(Overlap::Run(run.clone()));
        }
        for (&uid, (seen, sample)) in &self.requests {
            if let Some((also_seen, other_sample)) = other.requests.get(&uid)
                && may_overlap(*seen, *also_seen)
                && !sample.0.is_disjoint(&other_sample.0)
            {
                return Some(Overlap::Requests(uid));
            }
        }
        let is_in_other = |ours: &Fingerprint| {
            other.fingerprints.iter().any(|it| it.is_of_the_same_messages(ours))
        };
        self.fingerprints.iter().any(is_in_other).then_some(Overlap::Figures)
    }
}

/// Dates and offsets into a run cannot be compared.
fn may_overlap(a: Option<Span>, b: Option<Span>) -> bool {
    let comparable = a.zip(b).filter(|(a, b)| a.start.is_wall_clock() == b.start.is_wall_clock());
    comparable.is_none_or(|(a, b)| a.start <= b.end && b.start <= a.end)
}
