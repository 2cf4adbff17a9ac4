//! How the messages of one end, or of one type, have changed.

use super::rule::{Compared, Verdict};
use crate::catalog::Name;
use crate::observation::Sender;

/// What one end sent, in all or of one type.
#[derive(Clone, Copy, Debug)]
pub struct TrafficChange {
    pub sender: Option<Sender>,
    pub messages: Judged,
    pub bytes: Judged,
}

#[derive(Clone, Copy, Debug)]
pub struct Judged {
    pub pair: Compared,
    pub verdict: Verdict,
    /// The change, in percent of the total before.
    pub percent_of_total: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Messages,
    Bytes,
}

#[derive(Debug)]
pub struct TypeChange {
    pub name: Name,
    pub traffic: TrafficChange,
    pub presence: Option<Presence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// In every run after, and none before.
    New,
    /// In every run before, and none after.
    Gone,
}

impl TrafficChange {
    pub fn metrics(&self) -> [(Metric, Judged); 2] {
        [(Metric::Messages, self.messages), (Metric::Bytes, self.bytes)]
    }

    pub fn of(&self, metric: Metric) -> Judged {
        if metric == Metric::Messages { self.messages } else { self.bytes }
    }

    pub fn has(&self, verdict: Verdict) -> bool {
        self.messages.verdict == verdict || self.bytes.verdict == verdict
    }

    pub fn has_moved(&self) -> bool {
        self.has(Verdict::Grown) || self.has(Verdict::Shrunk)
    }

    /// Growth in either metric outranks the rest, because it is what a gate looks for.
    pub fn verdict(&self) -> Verdict {
        let moved = [Verdict::Grown, Verdict::Shrunk].into_iter().find(|&moved| self.has(moved));
        moved.unwrap_or(self.messages.verdict)
    }

    /// How far it moved either total. After a run without traffic, the change in messages.
    pub fn weight(&self) -> f64 {
        let messages = self.messages.percent_of_total.or(self.messages.pair.difference());
        let moves = messages.into_iter().chain(self.bytes.percent_of_total);
        moves.map(f64::abs).fold(-1.0, f64::max)
    }
}

impl Metric {
    pub fn name(self) -> &'static str {
        match self {
            Self::Messages => "messages",
            Self::Bytes => "bytes",
        }
    }
}

impl Presence {
    pub fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Gone => "gone",
        }
    }
}

/// ` from the client`, or nothing where the sender is unknown.
pub fn origin(sender: Option<Sender>) -> String {
    sender.map(|sender| format!(" from the {sender}")).unwrap_or_default()
}
