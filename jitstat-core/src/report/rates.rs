//! Rates between two readings of one daemon, for the live page and `top`.

use std::collections::VecDeque;
use std::sync::Arc;

use super::view::grid::Priority;
use super::view::{self, Cell, GridColumn, Section, SectionId, Subject, right};
use crate::observation::Sender;
use crate::snapshot::{ALL_TYPES, Snapshot, Tally, total};
use crate::time::{Micros, Timestamp};

/// More intervals than any screen has columns for.
const HISTORY: usize = 512;
/// If an interval is this much longer than the one before, the daemon may have been stopped.
const LATE: Micros = Micros(1_000_000);
/// For so long afterwards it may count what was sent meanwhile, which would look like a spike.
const CATCH_UP: Micros = Micros(2_000_000);

/// A counter that has a rate. Messages and bytes add both directions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Throughput {
    Compilations,
    Failures,
    Messages,
    Bytes,
    Wait,
}

/// What happened each second between two readings.
#[derive(Clone, Copy, Debug)]
pub struct Rates<'a> {
    earlier: &'a Snapshot,
    later: &'a Snapshot,
    interval: Micros,
}

/// The last two readings, and the rates between those before.
#[derive(Debug, Default)]
pub struct RateHistory {
    latest: Arc<Snapshot>,
    earlier: Option<Arc<Snapshot>>,
    last_interval: Micros,
    /// What is left of [`CATCH_UP`].
    catching_up: Micros,
    /// For each of [`Throughput::ALL`], newest last.
    intervals: VecDeque<[Option<f64>; 5]>,
}

impl RateHistory {
    /// Readings are expected at this `interval`.
    pub fn new(interval: Micros) -> Self {
        Self { last_interval: interval, ..Self::default() }
    }

    /// Forgets all but the latest reading.
    pub(super) fn restart(&mut self, interval: Micros) {
        *self = Self { latest: self.latest.clone(), ..Self::new(interval) };
    }

    /// `None` is a reading that failed.
    pub fn add(&mut self, reading: Option<Snapshot>) {
        let earlier = reading.map(|reading| std::mem::replace(&mut self.latest, reading.into()));
        self.earlier = earlier.filter(|earlier| self.ends_steady_interval(earlier));
        if self.intervals.len() == HISTORY {
            self.intervals.pop_front();
        }
        self.intervals.push_back(Throughput::ALL.map(|counter| self.rates()?.of(counter, None)));
    }

    /// Notes the interval since `earlier`, and says whether it holds only its own messages.
    fn ends_steady_interval(&mut self, earlier: &Snapshot) -> bool {
        let Some((start, end)) = read_at(earlier).zip(read_at(&self.latest)) else { return false };
        let (interval, was_steady) = (end.since(start), self.catching_up == Micros(0));
        let is_late = interval.0.saturating_sub(self.last_interval.0) > LATE.0;
        self.last_interval = interval;
        self.catching_up =
            if is_late { CATCH_UP } else { Micros(self.catching_up.0.saturating_sub(interval.0)) };
        was_steady && !is_late
    }

    pub fn latest(&self) -> &Arc<Snapshot> {
        &self.latest
    }

    pub fn rates(&self) -> Option<Rates<'_>> {
        Rates::between(self.earlier.as_ref()?, &self.latest)
    }

    /// Its rate over the last interval, and its total.
    pub fn cells(&self, counter: Throughput) -> [Cell; 2] {
        let total = counter.of(&self.latest.total).map(|total| total as f64);
        [self.of(counter).next().flatten(), total].map(|amount| counter.cell(amount))
    }

    /// Its rate in each interval, newest first. `None` where that is unknown.
    pub fn of(&self, counter: Throughput) -> impl Iterator<Item = Option<f64>> + Clone {
        self.intervals.iter().rev().map(move |rates| rates[counter as usize])
    }
}

impl Throughput {
    pub const ALL: [Self; 5] =
        [Self::Compilations, Self::Failures, Self::Messages, Self::Bytes, Self::Wait];

    pub fn label(self) -> &'static str {
        match self {
            Self::Compilations => "Compilations",
            Self::Failures => "Failures",
            Self::Messages => "Messages",
            Self::Bytes => "Bytes",
            Self::Wait => "Waiting time",
        }
    }

    /// Of its rates.
    pub fn column(self) -> GridColumn {
        let (heading, min_width) = match self {
            Self::Compilations => ("comp/s", 0),
            Self::Failures => ("fail/s", 0),
            Self::Messages => ("msg/s", 7),
            Self::Bytes => ("bytes/s", 8),
            Self::Wait => ("wait/s", 8),
        };
        GridColumn { min_width, ..right(heading).priority(Priority::High) }
    }

    /// `None` if it was not measured.
    pub(super) fn of(self, tally: &Tally) -> Option<u64> {
        match self {
            Self::Compilations => {
                let requests = tally.compilations.as_ref().map(|all| all.requests());
                tally.compilation_count(Some(Sender::Client)).or(requests)
            }
            Self::Failures => view::failures(tally),
            Self::Messages => Some(tally.messages()),
            Self::Bytes => view::all_bytes(tally),
            Self::Wait => view::wait_us(tally),
        }
    }

    /// A total or a rate, in this counter's unit.
    pub(super) fn cell(self, amount: Option<f64>) -> Cell {
        Cell::known(amount, |amount| match self {
            Self::Bytes => Cell::Bytes(amount.round() as u64),
            Self::Wait => Cell::time(amount.round() as u64),
            _ if amount < 99.95 && amount.fract() != 0.0 => Cell::Rate(amount),
            _ => Cell::Count(amount.round() as u64),
        })
    }
}

impl<'a> Rates<'a> {
    /// `None` across a restart: the counters of another run, or those that `kill -9` set back, say
    /// nothing about the time between. The interval is measured on the daemon's clock.
    fn between(earlier: &'a Snapshot, later: &'a Snapshot) -> Option<Self> {
        let interval = read_at(later)?.checked_since(read_at(earlier)?)?;
        let carries_on = earlier.runs == later.runs
            && earlier.unobserved == later.unobserved
            && earlier.total.messages() <= later.total.messages();
        (carries_on && interval > Micros(0)).then_some(Self { earlier, later, interval })
    }

    pub(super) fn interval(self) -> Micros {
        self.interval
    }

    /// Of the client with this number, or else of all. `None` if it is unknown.
    fn of(self, counter: Throughput, client: Option<u64>) -> Option<f64> {
        self.per_second(client, |tally| counter.of(tally))
    }

    /// Gives a table of types or of clients columns of rates, before its first count. `client` is
    /// the one that the view was narrowed to. Returns the column that tells the busiest rows.
    pub fn add_to(self, section: &mut Section, client: Option<u64>) -> Option<usize> {
        use Throughput::{Bytes, Messages, Wait};
        let (counters, sender): (&[_], _) = match section.id {
            SectionId::FromClient => (&[Messages, Bytes], Some(Sender::Client)),
            SectionId::FromServer => (&[Messages, Bytes], Some(Sender::Server)),
            SectionId::Waits => (&[Wait], None),
            SectionId::Clients => (&Throughput::ALL, None),
            _ => return None,
        };
        let grid = &mut section.grid;
        let first = &grid.rows.first()?.cells;
        let at =
            first.iter().position(|cell| matches!(cell, Cell::Count(_))).unwrap_or(first.len());
        let order = grid.sorted_by.map(|index| grid.columns[index]);
        grid.columns.splice(at..at, counters.iter().map(|counter| counter.column()));
        grid.sorted_by = order.and_then(|column| grid.position(column));
        for row in &mut grid.rows {
            let cells = counters.iter().map(|&counter| match &row.subject {
                Some(Subject::Client(number)) => counter.cell(self.of(counter, Some(*number))),
                Some(Subject::Type(name)) => {
                    counter.cell(self.of_type(counter, sender, name, client))
                }
                None => Cell::Blank,
            });
            row.cells.splice(at..at, cells);
        }
        grid.position(Messages.column()).or(Some(at))
    }

    fn of_type(
        self,
        counter: Throughput,
        sender: Option<Sender>,
        name: &str,
        client: Option<u64>,
    ) -> Option<f64> {
        let rows = |tally: &Tally| Some(total(tally.tables().map(|(_, it)| it.count_of(name))));
        // A row that has just been given its name brings old messages along.
        let renamed = self.per_second(client, rows)? > self.of(Throughput::Messages, client)?;
        // A reading of another scope has one row for all of a client's types.
        let summed = tally(self.earlier, client).is_some_and(|earlier| {
            earlier.tables().any(|(_, table)| table.types.contains_key(ALL_TYPES))
        });
        if renamed || summed {
            return None;
        }
        self.per_second(client, |tally| match counter {
            Throughput::Wait => Some(tally.timing.as_ref()?.queries.get(name)?.wait_us.sum),
            Throughput::Bytes => tally.table(sender)?.types.get(name)?.bytes(),
            _ => Some(tally.table(sender)?.types.get(name)?.count),
        })
    }

    /// What the earlier reading lacks had not happened yet.
    fn per_second(
        self,
        client: Option<u64>,
        amount: impl Fn(&Tally) -> Option<u64>,
    ) -> Option<f64> {
        let of = |snapshot| amount(tally(snapshot, client)?);
        let growth = of(self.later)?.checked_sub(of(self.earlier).unwrap_or(0))?;
        Some(growth as f64 * 1e6 / self.interval.0 as f64)
    }
}

fn tally(snapshot: &Snapshot, client: Option<u64>) -> Option<&Tally> {
    let Some(number) = client else { return Some(&snapshot.total) };
    snapshot.clients.iter().find(|client| client.number == number).map(|client| &client.tally)
}

/// When the daemon took the reading. Its span may reach further, since senders state their times.
pub fn read_at(snapshot: &Snapshot) -> Option<Timestamp> {
    let watched = snapshot.intervals.values().flatten().map(|span| span.end).max();
    watched.or(snapshot.span.map(|span| span.end))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::ViewOptions;
    use crate::report::view::View;
    use crate::snapshot::{Row, Table};
    use crate::time::Span;

    fn reading(run: &str, second: u64, counts: &[(&str, u64)]) -> Snapshot {
        let mut snapshot = Snapshot::default();
        let row = |&(name, count): &(&str, u64)| (name.into(), Row { count, ..Row::default() });
        let types = counts.iter().map(row).collect();
        snapshot.total.from_client = Some(Table { types, ..Table::default() });
        snapshot.set_run(run, Span { start: Timestamp(0), end: Timestamp(second * 1_000_000) });
        snapshot
    }

    fn rows(earlier: &Snapshot, later: &Snapshot) -> Vec<String> {
        let view = View::of(later, None, &ViewOptions::default()).unwrap();
        let mut section = view.section(SectionId::FromClient).unwrap().clone();
        let busiest = Rates::between(earlier, later).unwrap().add_to(&mut section, None).unwrap();
        section.grid.sort_by_column(busiest, true);
        let rows = section.grid.rows.iter();
        rows.map(|row| format!("{} {}", row.cells[0].text(), row.cells[1].text())).collect()
    }

    #[test]
    fn rates_are_growth_over_the_daemons_own_interval() {
        let earlier = reading("a", 10, &[("idle", 9000), ("busy", 100)]);
        let later = reading("a", 14, &[("idle", 9000), ("busy", 8100), ("new", 10)]);
        let rates = Rates::between(&earlier, &later).unwrap();
        assert_eq!(rates.of(Throughput::Messages, None), Some(2002.5));
        assert_eq!(rates.of(Throughput::Wait, None), None);
        assert_eq!(rows(&earlier, &later), ["busy 2,000", "new 2.50", "idle 0", "all "]);
    }

    #[test]
    fn a_restart_gives_no_rate() {
        let earlier = reading("a", 10, &[("query", 500)]);
        let another_run = reading("b", 11, &[("query", 90_000)]);
        let set_back = reading("a", 11, &[("query", 499)]);
        let mut killed_and_resumed = reading("a", 11, &[("query", 600)]);
        killed_and_resumed.unobserved.insert(Span::at(Timestamp(10_500_000)));
        for later in [another_run, set_back, killed_and_resumed, earlier.clone()] {
            assert!(Rates::between(&earlier, &later).is_none(), "{later:?}");
        }
    }

    #[test]
    fn an_outage_and_its_backlog_are_a_gap_in_the_history() {
        for failed in [&[None][..], &[]] {
            let before = [(1, 10), (2, 30)].map(Some);
            let after = [(9, 30), (10, 5000), (11, 9000), (12, 9005)].map(Some);
            let mut history = RateHistory::new(Micros(1_000_000));
            for at in [&before, failed, &after].concat() {
                history.add(at.map(|(second, count)| reading("a", second, &[("query", count)])));
            }
            let gap = vec![None; 3 + failed.len()];
            let newest_first = Vec::from_iter(history.of(Throughput::Messages));
            assert_eq!(newest_first, [&[Some(5.0)], &*gap, &[Some(20.0), None]].concat());
            assert_eq!(history.cells(Throughput::Messages), [Cell::Count(5), Cell::Count(9005)]);
        }
    }

    #[test]
    fn a_row_that_is_given_its_name_is_no_spike() {
        let (earlier, later) = (reading("a", 1, &[("#0010", 500)]), reading("a", 2, &[("q", 501)]));
        assert_eq!(rows(&earlier, &later), ["q -"]);
    }
}
