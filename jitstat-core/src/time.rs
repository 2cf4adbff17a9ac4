//! Instants and durations, in whole microseconds. Nothing here reads a clock.

use std::ops::{Add, AddAssign};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Unix time where the source knows it, else an offset into its run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

/// A duration. Sums saturate, since times come from users' files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Micros(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    #[serde(rename = "start_us")]
    pub start: Timestamp,
    #[serde(rename = "end_us")]
    pub end: Timestamp,
}

/// The part of an input to read, counted from its first message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub from: Option<Micros>,
    /// Exclusive, so that adjoining windows share no message.
    pub to: Option<Micros>,
}

impl Timestamp {
    /// Whether this is Unix time rather than an offset into a run: no run lasts for 30 years.
    pub fn is_wall_clock(self) -> bool {
        const SEPTEMBER_2001: u64 = 1_000_000_000_000_000;
        const YEAR_10000: u64 = 253_402_300_800_000_000;
        (SEPTEMBER_2001..YEAR_10000).contains(&self.0)
    }

    /// `None` for an offset into a run.
    pub fn date(self) -> Option<SystemTime> {
        self.is_wall_clock().then(|| UNIX_EPOCH + Duration::from_micros(self.0))
    }

    /// Where an input starts, if this is the time of the first message that is counted, and earlier
    /// ones may have been held back. None is held for as long as a minute.
    pub fn or_held_back(self, held_back: Option<Self>) -> Self {
        const LONGEST_WAIT: Micros = Micros(60_000_000);
        held_back
            .filter(|&held| self.since(held) < LONGEST_WAIT)
            .map_or(self, |held| held.min(self))
    }

    /// `None` if `earlier` is later.
    pub(crate) fn checked_since(self, earlier: Self) -> Option<Micros> {
        self.0.checked_sub(earlier.0).map(Micros)
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Micros {
        self.checked_since(earlier).unwrap_or_default()
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::default() + time.duration_since(UNIX_EPOCH).unwrap_or_default().into()
    }
}

impl Add<Micros> for Timestamp {
    type Output = Self;

    fn add(self, duration: Micros) -> Self {
        Self(self.0.saturating_add(duration.0))
    }
}

impl From<Duration> for Micros {
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_micros()).unwrap_or(u64::MAX))
    }
}

impl From<Micros> for Duration {
    fn from(duration: Micros) -> Self {
        Self::from_micros(duration.0)
    }
}

impl AddAssign for Micros {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0);
    }
}

impl Span {
    pub(crate) fn at(time: Timestamp) -> Self {
        Self { start: time, end: time }
    }

    pub fn duration(self) -> Micros {
        self.end.since(self.start)
    }

    #[inline]
    pub(crate) fn include(&mut self, time: Timestamp) {
        self.start = self.start.min(time);
        self.end = self.end.max(time);
    }

    /// The shortest span that holds both.
    pub(crate) fn union(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        match (a, b) {
            (Some(a), Some(b)) => Some(Self { start: a.start.min(b.start), end: a.end.max(b.end) }),
            _ => a.or(b),
        }
    }
}

impl Window {
    pub fn contains(self, offset: Micros) -> bool {
        self.from.is_none_or(|from| offset >= from) && !self.ends_before(offset)
    }

    pub fn ends_before(self, offset: Micros) -> bool {
        self.to.is_some_and(|to| offset >= to)
    }
}

/// What `--from` and `--to` ask for. It becomes a [`Window`] once the first message is known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Period {
    pub from: Option<Bound>,
    pub to: Option<Bound>,
}

#[derive(Clone, Copy, Debug)]
pub enum Bound {
    AfterFirstMessage(Micros),
    At(Timestamp),
    /// A time since midnight, and the function that places it on the day of the first message.
    TimeOfDay(Micros, fn(Micros, Timestamp) -> Timestamp),
}

impl Period {
    pub fn is_whole(self) -> bool {
        self.from.is_none() && self.to.is_none()
    }

    /// Whether it means nothing for an input whose times are not [dates](Timestamp::is_wall_clock).
    pub fn needs_dates(self) -> bool {
        self.from.into_iter().chain(self.to).any(|it| !matches!(it, Bound::AfterFirstMessage(_)))
    }

    /// May look up a time zone, so keep the result.
    pub fn window(self, first_message: Timestamp) -> Window {
        let offset = |bound| match bound {
            Bound::AfterFirstMessage(offset) => offset,
            Bound::At(time) => time.since(first_message),
            Bound::TimeOfDay(time, place) => place(time, first_message).since(first_message),
        };
        Window { from: self.from.map(offset), to: self.to.map(offset) }
    }
}

impl From<Window> for Period {
    fn from(Window { from, to }: Window) -> Self {
        Self { from: from.map(Bound::AfterFirstMessage), to: to.map(Bound::AfterFirstMessage) }
    }
}
