//! The exact figures of one client.

use std::collections::BTreeMap;

use super::entry;
use super::moments::Moments;
use super::recorder::Recorder;
use super::shard::Distributions;
use super::sizes::{Cell, Repeats, SIZES_MEASURED};
use super::types::Kind;
use crate::catalog::{Name, Outcome};
use crate::observation::{Level, Observation, Sender};
use crate::stats::{
    Compilations, Ended, Loss, Phases, Query, Row, Slow, Span, Table, Tally, Timing, add_count,
};

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// By [`cell_index`].
    cells: Vec<Cell>,
    /// Not yet in any figure: see [`Accounts::settle`].
    pub repeats: Repeats,
    /// The cells in use. A sum of ledgers does not keep it.
    pub rows: usize,
    bytes: [u128; 2],
    /// By type index.
    waits: Vec<Wait>,
    /// By [`ending_index`].
    endings: Vec<Ending>,
    pub first_reply_us: Moments,
    /// Requests and failures, which are rare enough to be kept as a snapshot has them.
    pub compilations: Compilations,
    /// Closed connections, and the slowest compilations.
    pub timing: Timing,
    pub seen: Option<Span>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Wait {
    pub wait_us: Moments,
    pub compilations: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Ending {
    pub count: u64,
    pub round_trips: Moments,
    pub duration_us: Moments,
}

#[inline]
pub fn cell_index(type_index: u16, sender: Sender) -> usize {
    usize::from(type_index) * 2 + sender as usize
}

pub fn cell_key(index: usize) -> (usize, Sender) {
    (index / 2, Sender::BOTH[index % 2])
}

pub fn ending_index(outcome: Outcome, level: Level) -> usize {
    outcome as usize * Level::ALL.len() + level as usize
}

pub fn ending_key(index: usize) -> Option<(Outcome, Level)> {
    Some((*Outcome::ALL.get(index / Level::ALL.len())?, Level::ALL[index % Level::ALL.len()]))
}

/// Where the findings of a run go.
pub struct Accounts<'a> {
    pub recorder: &'a Recorder,
    pub distributions: &'a mut Distributions,
    pub ledger: &'a mut Ledger,
}

impl Accounts<'_> {
    /// The caller borrows `repeats` from the ledger, once for many messages.
    #[inline(always)]
    pub fn add_message(&mut self, repeats: &mut Repeats, type_index: u16, message: &Observation) {
        let cell = cell_index(type_index, message.sender);
        if let Some((bytes, count @ 1..)) = repeats.add(cell, message.bytes) {
            self.count(cell, bytes, count);
        }
    }

    /// Counts the messages that were held back. It must come before a ledger is read or folded.
    pub fn settle(&mut self) {
        let mut repeats = std::mem::take(&mut self.ledger.repeats);
        repeats.drain().for_each(|(cell, bytes, count)| self.count(cell, bytes, count));
        self.ledger.repeats = repeats;
    }

    /// Counts messages of one sender, type and size.
    #[inline]
    fn count(&mut self, cell: usize, bytes: u32, count: u64) {
        let (type_index, sender) = cell_key(cell);
        let counted = entry(&mut self.ledger.cells, cell, "a client's table of types");
        self.ledger.rows += usize::from(counted.is_empty());
        counted.record(bytes, count);
        self.ledger.bytes[sender as usize] += u128::from(bytes) * u128::from(count);
        self.distributions.size(cell, bytes, count, &self.recorder.shared);
        if type_index == usize::from(Kind::OVERFLOW_INDEX) {
            self.recorder.losses.add(Loss::OverflowMessages, count);
        }
    }
}

impl Ledger {
    pub fn wait(&mut self, type_index: usize) -> &mut Wait {
        entry(&mut self.waits, type_index, "a client's table of queries")
    }

    pub fn ending(&mut self, index: usize) -> &mut Ending {
        entry(&mut self.endings, index, "a client's table of outcomes")
    }

    pub fn is_among_slowest(&self, duration_us: u64) -> bool {
        let last_place = self.timing.slowest.get(Timing::SLOWEST_KEPT - 1);
        last_place.is_none_or(|slow| duration_us >= slow.duration_us)
    }

    pub fn add_slow(&mut self, slow: Slow) {
        let slowest = &mut self.timing.slowest;
        slowest.insert(slowest.partition_point(|kept| *kept > slow), slow);
        slowest.truncate(Timing::SLOWEST_KEPT);
    }

    pub fn add(&mut self, other: &Self) {
        for (index, cell) in other.cells.iter().enumerate().rev() {
            entry(&mut self.cells, index, "a sum of types").add(cell);
        }
        for (index, wait) in other.waits.iter().enumerate().rev() {
            let ours = self.wait(index);
            ours.wait_us.add(&wait.wait_us);
            ours.compilations += wait.compilations;
        }
        for (index, ending) in other.endings.iter().enumerate().rev() {
            let ours = self.ending(index);
            ours.count += ending.count;
            ours.round_trips.add(&ending.round_trips);
            ours.duration_us.add(&ending.duration_us);
        }
        self.bytes = [self.bytes[0] + other.bytes[0], self.bytes[1] + other.bytes[1]];
        self.first_reply_us.add(&other.first_reply_us);
        self.compilations.add(&other.compilations);
        self.timing.add(&other.timing);
        self.seen = Span::union(self.seen, other.seen);
    }

    /// `names` is by type index. Two indexes share a name when one of them learnt it late.
    pub fn into_tally(self, names: &[Name]) -> Tally {
        let mut tables = self.bytes.map(|bytes| Table {
            bytes: Some(u64::try_from(bytes).unwrap_or(u64::MAX)),
            sized: SIZES_MEASURED,
            ..Table::default()
        });
        for (index, cell) in self.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            let (type_index, sender) = cell_key(index);
            if let Some(name) = names.get(type_index) {
                Row::add(
                    tables[sender as usize].types.entry(name.clone()).or_default(),
                    &cell.row(),
                );
            }
        }

        let mut compilations = self.compilations;
        for (index, ending) in self.endings.iter().enumerate() {
            let Some((outcome, level)) = ending_key(index).filter(|_| ending.count > 0) else {
                continue;
            };
            let (round_trips, duration_us) =
                (ending.round_trips.measure(), ending.duration_us.measure());
            let ended = Ended { count: ending.count, round_trips, duration_us };
            compilations.ended.entry(outcome).or_default().insert(level, ended);
        }

        let mut queries = BTreeMap::<Name, Query>::new();
        for (name, wait) in names.iter().zip(&self.waits).filter(|(_, w)| w.wait_us.count() > 0) {
            let query = queries.entry(name.clone()).or_default();
            query.wait_us.add(&wait.wait_us.measure());
            add_count(&mut query.compilations, &wait.compilations);
        }
        let timing =
            Timing { queries, first_reply_us: self.first_reply_us.measure(), ..self.timing };

        let [from_client, from_server] = tables.map(Some);
        let timed = timing.phases != Phases::default() || !timing.queries.is_empty();
        Tally {
            from_client,
            from_server,
            from_unknown: None,
            compilations: Some(compilations),
            timing: timed.then_some(timing),
        }
    }
}
