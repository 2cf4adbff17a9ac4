//! What counts as trouble for one server. docs/health.md gives these thresholds to users.
//!
//! Each check returns only what it has not returned before, so that an incident can add it up.

use std::collections::VecDeque;
use std::collections::vec_deque::Iter;

use foldhash::HashMap;

use super::Peer;
use crate::snapshot::{RECENT, Trouble, total};
use crate::time::{Micros, Span, Timestamp};

pub const STALL: Micros = Micros(10_000_000);

const OUTCOMES_KEPT: usize = 100;
/// More than a JVM that is killed loses, since it has seven compilation threads.
const FEWEST_FAILURES: u64 = 10;
const FAILING_PERCENT: u64 = 20;

/// The median of so many is not moved by a pause for garbage collection.
const ROUND_TRIPS_IN_MEDIAN: usize = 32;
const SLOW_FACTOR: u64 = 3;
/// Below this, the scheduler alone can make one client several times slower than another.
const SLOW_MARGIN: Micros = Micros(1000);
/// A client is slow once so many medians in a row are, and their round trips took this long.
const SLOW_MEDIANS: u64 = 2;
const SLOW_TOTAL: Micros = Micros(500_000);

/// Within a minute. Healthy connections repeat the odd packet too.
const RETRANSMISSION_WINDOW: Micros = Micros(60_000_000);
const FEWEST_RETRANSMISSIONS: u64 = 5;
const LEAST_RETRANSMISSION_DELAY: Micros = Micros(500_000);
const MOST_PACKETS_PER_RETRANSMISSION: u64 = 1000;

/// Past this, a check forgets the clients that it has not heard of for the longest.
const REMEMBERED_CLIENTS: usize = 1024;

/// How long clients have waited since the server last sent anything. The waits add up, since a
/// client may give up sooner than a stall is named, and try again.
#[derive(Default)]
pub struct Silence {
    waiting: u64,
    /// Tells the waits that are counted from those that were forgotten.
    pub generation: u64,
    since: Timestamp,
    counted_until: Timestamp,
    waited: Micros,
    /// In a trace: the latest time without any message from the server that could be a stall.
    pause: Option<Span>,
}

impl Silence {
    pub fn is_stalled(&self) -> bool {
        self.waited >= STALL
    }

    /// Returns when a stall went on, and for how long clients waited in that time.
    #[inline]
    pub fn advance(&mut self, now: Timestamp) -> Option<(Span, Micros)> {
        if self.waiting == 0 || now <= self.counted_until {
            return None;
        }
        let was_stalled = self.is_stalled();
        let step = Span { start: std::mem::replace(&mut self.counted_until, now), end: now };
        self.waited += step.duration();
        match was_stalled {
            true => Some((step, step.duration())),
            false => {
                self.is_stalled().then_some((Span { start: self.since, end: now }, self.waited))
            }
        }
    }

    #[inline]
    pub fn begin_wait(&mut self, time: Timestamp) -> Option<(Span, Micros)> {
        let stall = self.advance(time);
        // A short wait long ago, as after a goodbye that TLS hides, is no part of this one.
        if self.waiting == 0 && time.since(self.counted_until) > self.waited && !self.is_stalled() {
            (self.since, self.waited) = (time, Micros(0));
        }
        self.counted_until = self.counted_until.max(time);
        self.waiting += 1;
        stall
    }

    #[inline]
    pub fn end_wait(&mut self, generation: u64) {
        self.waiting -= u64::from(generation == self.generation);
    }

    pub fn add_past_wait(&mut self, wait: Span) -> Option<(Span, Micros)> {
        if self.waiting > 0 {
            return self.advance(wait.end);
        }
        self.begin_wait(wait.start);
        let stall = self.advance(wait.end);
        self.end_wait(self.generation);
        stall
    }

    pub fn forget_waits(&mut self) {
        self.waiting = 0;
        self.generation += 1;
    }

    #[inline]
    pub fn hear_server(&mut self, time: Option<Timestamp>) {
        self.counted_until = time.unwrap_or(self.counted_until);
        (self.since, self.waited) = (self.counted_until, Micros(0));
    }

    /// The first client to be answered after a pause need not be the one that waited through it.
    pub fn answer_after(&mut self, wait: Span) -> Option<(Span, Micros)> {
        let pause = Span { start: self.counted_until, end: wait.end };
        if pause.duration() >= STALL {
            self.pause = Some(pause);
        }
        self.hear_server(Some(wait.end));
        let waited_in = |pause: Span| Span { start: pause.start.max(wait.start), ..pause };
        let stall = waited_in(self.pause.take_if(|it| waited_in(*it).duration() >= STALL)?);
        Some((stall, stall.duration()))
    }
}

/// The latest events that a check judges together.
struct Window<T> {
    events: VecDeque<T>,
    /// How many of the last have not been returned.
    unreported: usize,
}

impl<T> Default for Window<T> {
    fn default() -> Self {
        Self { events: VecDeque::new(), unreported: 0 }
    }
}

impl<T> Window<T> {
    fn push(&mut self, event: T, limit: usize, is_old: impl Fn(&T) -> bool) {
        while self.events.len() >= limit || self.events.front().is_some_and(&is_old) {
            self.events.pop_front();
        }
        self.events.push_back(event);
        self.unreported = (self.unreported + 1).min(self.events.len());
    }

    fn take_unreported(&mut self) -> Iter<'_, T> {
        self.events.range(self.events.len() - std::mem::take(&mut self.unreported)..)
    }
}

pub fn is_failing(failed: u64, ended: u64) -> bool {
    failed >= FEWEST_FAILURES && failed >= ended.saturating_mul(FAILING_PERCENT).div_ceil(100)
}

/// The latest compilations to end, each with its time and whether it failed.
#[derive(Default)]
pub struct Failures(Window<(Option<Timestamp>, bool)>);

impl Failures {
    pub fn add(
        &mut self,
        failed: bool,
        time: Option<Timestamp>,
    ) -> Option<(Option<Span>, Trouble)> {
        let is_old =
            |then: Option<Timestamp>| time.zip(then).is_some_and(|(a, b)| a.since(b) > RECENT);
        self.0.push((time, failed), OUTCOMES_KEPT, |&(then, _)| is_old(then));

        let all = &self.0.events;
        let failures = all.iter().filter(|(_, failed)| *failed);
        if !failed || !is_failing(failures.count() as u64, all.len() as u64) {
            return None;
        }
        let unreported = self.0.take_unreported();
        let ended = unreported.len() as u64;
        let failures = unreported.filter(|(_, failed)| *failed);
        let span = failures.clone().map(|(time, _)| time.map(Span::at)).fold(None, Span::union);
        Some((span, Trouble::Failing { failed: failures.count() as u64, ended }))
    }
}

/// Compares each client's latest median round trip with those of the others.
#[derive(Default)]
pub struct RoundTrips {
    /// By number.
    clients: HashMap<u64, ClientTrips>,
}

#[derive(Default)]
struct ClientTrips {
    address: Option<String>,
    waits: Vec<Micros>,
    /// Of the first of the `waits`.
    start: Timestamp,
    median: Option<Micros>,
    /// The medians in a row that were slow, or had nothing to be compared with yet.
    streak: Option<Streak>,
}

#[derive(Clone, Copy)]
struct Streak {
    span: Span,
    medians: u64,
    total: Micros,
}

impl RoundTrips {
    #[inline]
    pub fn add(
        &mut self,
        client: u64,
        address: &Option<String>,
        wait: Micros,
        time: Timestamp,
    ) -> Option<(Span, Peer, Trouble)> {
        let new = || ClientTrips { address: address.clone(), ..ClientTrips::default() };
        let trips = self.clients.entry(client).or_insert_with(new);
        if trips.waits.is_empty() {
            trips.start = time;
        }
        trips.waits.push(wait);
        if trips.waits.len() < ROUND_TRIPS_IN_MEDIAN {
            forget_idlest(&mut self.clients, |trips| trips.start);
            return None;
        }
        let is_first = trips.median.is_none();
        trips.take_median(time);
        // The one client so far has had nobody to be compared with.
        let has_peer_now = is_first && self.medians_beside(client).count() == 1;
        let earlier = has_peer_now.then(|| self.medians_beside(client).next()).flatten();
        earlier.and_then(|(earlier, _)| self.judge(earlier)).or_else(|| self.judge(client))
    }

    fn medians_beside(&self, client: u64) -> impl Iterator<Item = (u64, Micros)> {
        let others = self.clients.iter().filter(move |&(&number, _)| number != client);
        others.filter_map(|(&number, trips)| Some((number, trips.median?)))
    }

    fn judge(&mut self, client: u64) -> Option<(Span, Peer, Trouble)> {
        self.clients.get(&client)?.streak?;
        let mut others = Vec::from_iter(self.medians_beside(client).map(|(_, median)| median));
        let others = median(&mut others)?;
        let trips = self.clients.get_mut(&client)?;
        let own = trips.median?;
        if own.0 < others.0.saturating_mul(SLOW_FACTOR).max(others.0.saturating_add(SLOW_MARGIN.0))
        {
            trips.streak = None;
        }
        let streak =
            trips.streak.filter(|it| it.medians >= SLOW_MEDIANS && it.total >= SLOW_TOTAL)?;
        let peer = Peer { number: Some(client), address: trips.address.clone() };
        Some((streak.span, peer, Trouble::SlowClient { median_us: own.0, others_us: others.0 }))
    }
}

impl ClientTrips {
    fn take_median(&mut self, time: Timestamp) {
        self.median = median(&mut self.waits);
        self.waits.clear();
        let span = Span { start: self.start, end: time };
        let earlier = self.streak.filter(|streak| span.start.since(streak.span.end) <= RECENT);
        self.streak = self.median.filter(|&median| median >= SLOW_MARGIN).map(|median| {
            let mut streak = earlier.unwrap_or(Streak { span, medians: 0, total: Micros(0) });
            streak.span.include(time);
            streak.medians += 1;
            streak.total += Micros(median.0.saturating_mul(ROUND_TRIPS_IN_MEDIAN as u64));
            streak
        });
    }
}

/// Of two in the middle, the lower.
fn median(times: &mut [Micros]) -> Option<Micros> {
    Some(*times.select_nth_unstable(times.len().checked_sub(1)? / 2).1)
}

/// The packets that a connection repeated before it went on.
#[derive(Clone, Copy, Debug)]
pub struct Retransmission {
    /// From the last packet before them that was new, to the last of them.
    pub span: Span,
    pub packets: u64,
    /// Those that the connection carried since it last had to retransmit.
    pub new_packets: u64,
}

/// By the client's address.
#[derive(Default)]
pub struct Retransmissions(HashMap<String, Window<Retransmission>>);

impl Retransmissions {
    pub fn add(&mut self, address: &str, new: Retransmission) -> Option<(Span, Trouble)> {
        const KEPT: usize = 256;
        forget_idlest(&mut self.0, |path| path.events.back().map(|it| it.span.end));
        let path = self.0.entry(address.to_owned()).or_default();
        let is_old = |it: &Retransmission| new.span.end.since(it.span.end) > RETRANSMISSION_WINDOW;
        path.push(new, KEPT, is_old);

        let sum = |of: fn(&Retransmission) -> u64| total(path.events.iter().map(of));
        let is_costly = path.events.len() as u64 >= FEWEST_RETRANSMISSIONS
            && sum(delay_us) >= LEAST_RETRANSMISSION_DELAY.0
            && sum(|it| it.new_packets) / MOST_PACKETS_PER_RETRANSMISSION <= sum(|it| it.packets);
        if !is_costly {
            return None;
        }
        let unreported = path.take_unreported();
        let span = unreported.clone().map(|it| Some(it.span)).fold(None, Span::union)?;
        let packets = total(unreported.clone().map(|it| it.packets));
        let delay_us = total(unreported.map(delay_us));
        Some((span, Trouble::Retransmitting { packets, delay_us }))
    }
}

fn delay_us(retransmission: &Retransmission) -> u64 {
    retransmission.span.duration().0
}

/// Forgets half of them at a time, which keeps the search rare.
#[inline]
fn forget_idlest<K, V, T: Ord>(clients: &mut HashMap<K, V>, heard: impl Fn(&V) -> T) {
    if clients.len() > REMEMBERED_CLIENTS {
        let mut times = Vec::from_iter(clients.values().map(&heard));
        let (_, middle, _) = times.select_nth_unstable(REMEMBERED_CLIENTS / 2);
        clients.retain(|_, client| heard(client) > *middle);
    }
}
