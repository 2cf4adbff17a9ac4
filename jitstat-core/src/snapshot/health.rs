//! What went wrong with the servers and their clients, and when.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::{Client, add_count};
use crate::catalog::Name;
use crate::time::{Micros, Span, Timestamp};

/// How long a running daemon shows an incident after its end. Trouble that returns within this
/// time is the same incident.
pub const RECENT: Micros = Micros(180_000_000);
const MAX_INCIDENTS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Health {
    /// Those that ended last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub incidents: Vec<Incident>,
    #[serde(default, skip_serializing_if = "TcpCounts::is_empty")]
    pub tcp: TcpCounts,
    /// When a running daemon gave it. A file has no such time.
    #[serde(skip)]
    pub read_at: Option<Timestamp>,
}

/// What packets show. The relay sees only refusals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TcpCounts {
    pub refused_connections: u64,
    pub reset_connections: u64,
    pub retransmissions: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Incident {
    /// `None` if the messages had no times.
    pub span: Option<Span>,
    /// Its address and port. Traces and reporters do not tell them.
    pub server: Option<Name>,
    /// The number in this snapshot of the client that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<u64>,
    /// Of that client, or of the clients on the path that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    pub trouble: Trouble,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Trouble {
    Stalled { waited_us: u64 },
    Refusing { connections: u64 },
    Crashed { compilations: u64 },
    Failing { failed: u64, ended: u64 },
    VersionRefused { requests: u64 },
    SlowClient { median_us: u64, others_us: u64 },
    Retransmitting { packets: u64, delay_us: u64 },
}

impl Health {
    /// Adds to the incident that it continues, if there is one.
    pub(crate) fn record(&mut self, new: Incident) {
        if !self.incidents.iter_mut().rev().any(|known| known.extend(&new)) {
            self.incidents.push(new);
            self.keep_latest();
        }
    }

    /// An incident that was read twice, as in two intervals that adjoin, keeps its later reading.
    pub(super) fn add(&mut self, other: &Self) {
        self.read_at = self.read_at.max(other.read_at);
        self.tcp = self.tcp.combine(other.tcp, u64::saturating_add);
        self.incidents.extend_from_slice(&other.incidents);
        self.keep_latest();
        let all = self.incidents.clone();
        self.incidents.retain(|it| !all.iter().any(|later| later.continues(it)));
    }

    /// The incidents that began or went on after `earlier`, each with all its figures.
    pub(super) fn since(&self, earlier: &Self) -> Self {
        let is_new = |it: &&Incident| !earlier.incidents.contains(it);
        Self {
            incidents: self.incidents.iter().filter(is_new).cloned().collect(),
            tcp: self.tcp.combine(earlier.tcp, u64::saturating_sub),
            read_at: None,
        }
    }

    pub(super) fn renumber_clients(&mut self, new_number: impl Fn(u64) -> Option<u64>) {
        for incident in &mut self.incidents {
            incident.client = incident.client.and_then(&new_number);
        }
        self.incidents.sort();
    }

    fn keep_latest(&mut self) {
        self.incidents.sort();
        self.incidents.dedup_by(|a, b| a.is_placed() && a == b);
        self.incidents.sort_by_key(|incident| Reverse(incident.span.map(|span| span.end)));
        self.incidents.truncate(MAX_INCIDENTS);
        self.incidents.sort();
    }
}

impl TcpCounts {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            refused_connections: with(self.refused_connections, other.refused_connections),
            reset_connections: with(self.reset_connections, other.reset_connections),
            retransmissions: with(self.retransmissions, other.retransmissions),
        }
    }
}

impl Incident {
    /// Whether it names this client, or its address.
    pub(crate) fn is_about(&self, client: &Client) -> bool {
        match self.client {
            Some(number) => number == client.number,
            None => self.address.is_some() && self.address == client.address,
        }
    }

    /// Returns whether `new` is a part of it.
    fn extend(&mut self, new: &Self) -> bool {
        let is_close = match self.span.zip(new.span) {
            Some((ours, theirs)) => theirs.start.since(ours.end) <= RECENT,
            None => self.span == new.span,
        };
        if !(is_close && self.has_subject_of(new)) {
            return false;
        }
        self.trouble.add(new.trouble);
        self.span = Span::union(self.span, new.span);
        true
    }

    fn continues(&self, earlier: &Self) -> bool {
        let goes_on = |(ours, theirs): (Span, Span)| ours.start == theirs.start && ours > theirs;
        self.is_placed()
            && self.span.zip(earlier.span).is_some_and(goes_on)
            && self.has_subject_of(earlier)
    }

    /// Whether it has a date. Offsets into two runs may be equal by chance.
    fn is_placed(&self) -> bool {
        self.span.is_some_and(|span| span.start.is_wall_clock())
    }

    fn has_subject_of(&self, other: &Self) -> bool {
        self.trouble.is_like(&other.trouble)
            && (&self.server, self.client, &self.address)
                == (&other.server, other.client, &other.address)
    }
}

impl Trouble {
    /// Whether they differ only in their figures.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }

    /// Counts add up, and of two medians the later one stays.
    fn add(&mut self, new: Self) {
        use Trouble::*;
        match (self, new) {
            (Stalled { waited_us: sum }, Stalled { waited_us: more })
            | (Refusing { connections: sum }, Refusing { connections: more })
            | (Crashed { compilations: sum }, Crashed { compilations: more })
            | (VersionRefused { requests: sum }, VersionRefused { requests: more }) => {
                add_count(sum, &more);
            }
            (Failing { failed: a, ended: b }, Failing { failed: more_a, ended: more_b })
            | (
                Retransmitting { packets: a, delay_us: b },
                Retransmitting { packets: more_a, delay_us: more_b },
            ) => {
                add_count(a, &more_a);
                add_count(b, &more_b);
            }
            (trouble, later) => *trouble = later,
        }
    }
}
