//! What a timeline is made of.

use crate::catalog::{Name, Outcome};
use crate::observation::Level;

/// A connection. The default is the daemon itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Track {
    /// 0 if the connection has not named its client.
    pub client: u64,
    pub connection: u64,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub track: Track,
    /// Since the first message.
    pub time_us: u64,
    pub mark: Mark,
}

#[derive(Clone, Debug)]
pub enum Mark {
    /// The source's own time at which the timeline's is 0.
    Epoch(u64),
    Point(&'static str),
    /// Of a compilation, or of a query of this type.
    Start {
        id: u64,
        query: Option<Name>,
    },
    End(Interval),
}

#[derive(Clone, Debug)]
pub struct Interval {
    pub id: u64,
    pub start_us: u64,
    /// Of its messages, in both directions.
    pub bytes: u64,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Compilation(Compilation),
    Query { name: Name, answered: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Compilation {
    pub level: Option<Level>,
    pub round_trips: u64,
    /// `None` if it was in flight when the timeline ended.
    pub outcome: Option<Outcome>,
    pub status: Option<u32>,
}

/// A fact about an interval: a number, and the word for it if it has one.
#[derive(Clone, Copy, Debug)]
pub struct Annotation {
    pub key: &'static str,
    pub number: u64,
    pub word: Option<&'static str>,
}

pub const COMPILATION: &str = "compilation";
pub const QUOTA_EXHAUSTED: &str = "ran out of timeline quota";
pub const QUOTA_RESTORED: &str = "logging restored after quota had run out";
pub const TIMELINE_ENDS: &str = "timeline ends";

impl Interval {
    pub fn name(&self) -> &str {
        match &self.kind {
            Kind::Compilation(_) => COMPILATION,
            Kind::Query { name, .. } => name,
        }
    }

    /// What is unknown is left out.
    #[inline]
    pub fn annotate(&self, track: Track, mut each: impl FnMut(Annotation)) {
        let mut add = |key, number, word| each(Annotation { key, number, word });
        match self.kind {
            Kind::Query { answered: true, .. } => {}
            Kind::Query { answered: false, .. } => add("outcome", 0, Some("unanswered")),
            Kind::Compilation(Compilation { level, round_trips, outcome, status }) => {
                if track.client > 0 {
                    add("client", track.client, None);
                }
                if let Some(level) = level {
                    add("level", level as u64, Some(level.name()));
                }
                add("outcome", 0, Some(outcome.map_or("in_flight", Outcome::key)));
                if let Some(status) = status {
                    add("status", status.into(), None);
                }
                add("round_trips", round_trips, None);
            }
        }
        add("bytes", self.bytes, None);
    }
}
