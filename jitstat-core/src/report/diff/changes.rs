//! The rule that tells a change from noise.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::Serialize;

use super::ComparedRun;
use crate::catalog::{Name, Outcome, unnamed_id};
use crate::fmt::count;
use crate::observation::{Level, Method, Sender};
use crate::report::view::{Cell, Grid, Sample, Section, Unit, left, right};
use crate::snapshot::{
    Ended, Inspection, Measure, MethodCost, OVERFLOW_TYPE, Phase, Row, Table, Tally, total,
};

/// A single type is noisier than a total, so it may move this many times as far.
const TYPE_FACTOR: f64 = 3.0;
/// A type that moves its total by less than this share does not matter.
const MIN_SHARE_OF_TOTAL: f64 = 0.01;
/// Rates are quotients, so one that lies exactly on a limit may be computed a little past it.
const ROUNDING: f64 = 1e-13;

/// P: by how many percent a total may move and still count as unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Tolerance(f64);

/// One figure on both sides. A side is `None` unless each of its runs has the figure.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Compared {
    pub before: Option<Sample>,
    pub after: Option<Sample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Grown,
    Shrunk,
    Unchanged,
    Unknown,
}

impl Tolerance {
    pub const DEFAULT: Self = Self(25.0);

    pub fn of_types(self) -> Self {
        Self(self.0 * TYPE_FACTOR)
    }

    pub fn judge_total(self, total: Compared) -> Verdict {
        judge(total, total, |from, to, _| self.is_passed(from.max, to.min))
    }

    pub fn judge_type(self, figure: Compared, total: Compared) -> Verdict {
        judge(figure, total, |from, to, total| {
            self.of_types().is_passed(from.max, to.min)
                && !exceeds(from.max + MIN_SHARE_OF_TOTAL * total.median, to.min)
        })
    }

    fn is_passed(self, from: f64, to: f64) -> bool {
        exceeds(to, from + from * self.0 / 100.0)
    }
}

/// `has_grown` gets the two sides and the total of the first. Shrinking is growing backwards.
fn judge(
    figure: Compared,
    total: Compared,
    has_grown: impl Fn(Sample, Sample, Sample) -> bool,
) -> Verdict {
    match (figure.both(), total.both()) {
        (Some((before, after)), Some((total, _))) if has_grown(before, after, total) => {
            Verdict::Grown
        }
        (Some((before, after)), Some((_, total))) if has_grown(after, before, total) => {
            Verdict::Shrunk
        }
        (Some(_), Some(_)) => Verdict::Unchanged,
        _ => Verdict::Unknown,
    }
}

fn exceeds(value: f64, limit: f64) -> bool {
    value > limit * (1.0 + ROUNDING)
}

impl FromStr for Tolerance {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
        let percent = percent.filter(|percent| (0.0..=1e6).contains(percent));
        // `abs` is for "-0".
        percent
            .map(|percent| Self(percent.abs()))
            .ok_or("expected a percentage from 0 to 1000000, like 25")
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", (self.0 * 1e6).round() / 1e6)
    }
}

impl Sample {
    /// `None` if any run's value is unknown: that one could be the lowest or the highest.
    pub fn of(values: impl IntoIterator<Item = Option<f64>>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect::<Option<_>>()?;
        values.sort_by(f64::total_cmp);
        let (min, max) = (*values.first()?, *values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Self { median, min, max })
    }
}

impl Compared {
    pub fn of<R>(before: &[R], after: &[R], value: impl Fn(&R) -> Option<f64>) -> Self {
        let sample = |runs: &[R]| Sample::of(runs.iter().map(&value));
        Self { before: sample(before), after: sample(after) }
    }

    pub fn both(self) -> Option<(Sample, Sample)> {
        self.before.zip(self.after)
    }

    /// How far the median moved.
    pub fn difference(self) -> Option<f64> {
        self.both().map(|(before, after)| after.median - before.median)
    }

    /// How far the median moved, in percent of that of `base` before. `None` where that is 0.
    pub fn percent_of(self, base: Self) -> Option<f64> {
        let base = base.before?.median;
        self.difference().filter(|_| base > 0.0).map(|difference| 100.0 * difference / base)
    }

    pub fn percent(self) -> Option<f64> {
        self.percent_of(self)
    }
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Grown => "grown",
            Self::Shrunk => "shrunk",
            Self::Unchanged => "unchanged",
            Self::Unknown => "unknown",
        }
    }
}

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

pub struct MatchedTables<'a> {
    sender: Option<Sender>,
    before: Vec<RunTable<'a>>,
    after: Vec<RunTable<'a>>,
}

/// One run's table.
struct RunTable<'a> {
    table: &'a Table,
    divisor: f64,
    exhaustive: bool,
    ids_agree: bool,
}

/// What a run says of a type.
enum TypeInRun<'a> {
    Sent(&'a Row),
    NotSent,
    Unknown,
}

impl<'a> MatchedTables<'a> {
    pub fn new(
        before: &'a [ComparedRun],
        after: &'a [ComparedRun],
        sender: Option<Sender>,
        per_compilation: bool,
    ) -> Self {
        let ids_agree = ids_agree(before.iter().chain(after));
        let column = |run: &'a ComparedRun| {
            let table = run.snapshot.total.table(sender)?;
            let compilations = run.compilations(&[sender]).filter(|_| per_compilation);
            let divisor = compilations.unwrap_or(1) as f64;
            Some(RunTable {
                table,
                divisor,
                exhaustive: is_exhaustive(table, ids_agree),
                ids_agree,
            })
        };
        let columns = |runs: &'a [ComparedRun]| runs.iter().filter_map(column).collect();
        Self { sender, before: columns(before), after: columns(after) }
    }

    /// Where a table is a fragment, the total of the types that every run accounts for.
    /// `None` if there is no such type.
    pub fn total(&self, tolerance: Tolerance) -> Option<TrafficChange> {
        let (messages, bytes) = if self.columns().any(|column| column.table.partial) {
            let mut names = self.names();
            names.retain(|name| self.columns().all(|column| column.messages(name).is_some()));
            names.first()?;
            let sum = |amount: fn(&RunTable<'a>, &str) -> Option<u64>| {
                self.pair(|column| {
                    let amounts = names.iter().map(|name| amount(column, name));
                    amounts.collect::<Option<Vec<_>>>().map(total)
                })
            };
            (sum(RunTable::messages), sum(RunTable::bytes))
        } else {
            (self.pair(|column| Some(column.table.messages())), self.pair(RunTable::all_bytes))
        };
        let judged = |pair: Compared| Judged {
            pair,
            verdict: tolerance.judge_total(pair),
            percent_of_total: pair.percent(),
        };
        Some(TrafficChange {
            sender: self.sender,
            messages: judged(messages),
            bytes: judged(bytes),
        })
    }

    pub fn types(&self, tolerance: Tolerance, total: TrafficChange) -> Vec<TypeChange> {
        let judged = |pair: Compared, total: Judged| Judged {
            pair,
            verdict: tolerance.judge_type(pair, total.pair),
            percent_of_total: pair.percent_of(total.pair),
        };
        let change = |name: &Name| {
            let messages = judged(self.pair(|column| column.messages(name)), total.messages);
            let bytes = judged(self.pair(|column| column.bytes(name)), total.bytes);
            let presence = messages.pair.both().and_then(|(before, after)| {
                let new = (before.max == 0.0 && after.min > 0.0).then_some(Presence::New);
                new.or((after.max == 0.0 && before.min > 0.0).then_some(Presence::Gone))
            });
            let traffic = TrafficChange { sender: self.sender, messages, bytes };
            TypeChange { name: name.clone(), traffic, presence }
        };
        self.names().into_iter().map(change).collect()
    }

    fn columns(&self) -> impl Iterator<Item = &RunTable<'a>> {
        self.before.iter().chain(&self.after)
    }

    fn names(&self) -> BTreeSet<&'a Name> {
        self.columns().flat_map(|column| column.table.types.keys()).collect()
    }

    fn pair(&self, amount: impl Fn(&RunTable<'a>) -> Option<u64>) -> Compared {
        Compared::of(&self.before, &self.after, |column| {
            Some(amount(column)? as f64 / column.divisor)
        })
    }
}

impl RunTable<'_> {
    fn entry(&self, name: &str) -> TypeInRun<'_> {
        match self.table.types.get(name) {
            _ if !is_one_type(name, self.ids_agree) => TypeInRun::Unknown,
            Some(row) => TypeInRun::Sent(row),
            None if self.exhaustive => TypeInRun::NotSent,
            None => TypeInRun::Unknown,
        }
    }

    fn messages(&self, name: &str) -> Option<u64> {
        match self.entry(name) {
            TypeInRun::Sent(row) => Some(row.count),
            TypeInRun::NotSent => Some(0),
            TypeInRun::Unknown => None,
        }
    }

    fn bytes(&self, name: &str) -> Option<u64> {
        match self.entry(name) {
            TypeInRun::Sent(row) => row.bytes(),
            TypeInRun::NotSent => self.table.sized.then_some(0),
            TypeInRun::Unknown => None,
        }
    }

    /// Old logs have sizes but no line with their total.
    fn all_bytes(&self) -> Option<u64> {
        let rows = || self.table.types.values().map(Row::bytes).collect::<Option<Vec<_>>>();
        self.table.bytes.or_else(|| rows().map(total))
    }
}

/// Whether a type without a row was not sent, rather than left out or counted in another row.
pub fn is_exhaustive(table: &Table, ids_agree: bool) -> bool {
    !table.partial && !table.types.contains_key(OVERFLOW_TYPE) && (ids_agree || !has_unnamed(table))
}

/// Whether a row of this name stands for the same single type in every run.
pub fn is_one_type(name: &str, ids_agree: bool) -> bool {
    name != OVERFLOW_TYPE && (ids_agree || unnamed_id(name).is_none())
}

pub fn has_unnamed(table: &Table) -> bool {
    table.types.keys().any(|name| unnamed_id(name).is_some())
}

/// Whether the runs number their types alike, and leave the same ones without a name.
pub fn ids_agree<'a>(runs: impl Iterator<Item = &'a ComparedRun> + Clone) -> bool {
    let editions = |run: &'a ComparedRun| run.snapshot.numberings.keys();
    let alike = runs.clone().zip(runs.clone().skip(1)).all(|(a, b)| editions(a).eq(editions(b)));
    let stated = runs.clone().flat_map(editions).any(|edition| edition.protocol.is_some());
    let lacks_names =
        |run: &ComparedRun| run.snapshot.total.tables().any(|(_, table)| has_unnamed(table));
    alike && (stated || runs.into_iter().all(lacks_names))
}

#[derive(Debug)]
pub struct TimeChanges {
    /// Whether sums are divided by the number of compilations.
    pub per_compilation: bool,
    pub figures: Vec<TimeFigure>,
    /// The mean duration of the compilations with each outcome and level.
    pub durations_us: Vec<(Outcome, Level, Compared)>,
    /// The wait for each query type. Those that changed most come first.
    pub waits_us: Vec<(Name, Compared)>,
    pub all_waits_us: Compared,
}

#[derive(Debug)]
pub struct TimeFigure {
    /// For programs. It ends in `_us` if the figure is a time.
    pub key: &'static str,
    pub title: &'static str,
    /// Whether it adds up over a run, unlike a mean or a percentile.
    pub is_sum: bool,
    pub pair: Compared,
}

impl TimeChanges {
    /// `None` unless every run has times.
    pub fn compare(before: &[ComparedRun], after: &[ComparedRun]) -> Option<Self> {
        let tallies = || before.iter().chain(after).map(|run| &run.snapshot.total);
        let timings = tallies().map(|tally| tally.timing.as_ref()).collect::<Option<Vec<_>>>()?;
        let compilations = |tally: &Tally| tally.compilation_count(Some(Sender::Server));
        let per_compilation = tallies().all(|tally| compilations(tally).is_some());

        let pair = |value: &dyn Fn(&Tally) -> Option<f64>| {
            Compared::of(before, after, |run| value(&run.snapshot.total))
        };
        let sum = |amount: &dyn Fn(&Tally) -> Option<u64>| {
            pair(&|tally| {
                let divisor = compilations(tally).filter(|_| per_compilation).unwrap_or(1);
                Some(amount(tally)? as f64 / divisor as f64)
            })
        };
        let phase = |phase| sum(&|tally| Some(tally.timing.as_ref()?.phases.of(phase)?.sum));
        let percentile = |measure: fn(&Tally) -> Option<Measure>, percent| {
            pair(&|tally| Some(measure(tally)?.percentile(percent)? as f64))
        };
        let round_trips = sum(&|tally| Some(round_trips_us(tally)?.count));
        // A compilation crosses the network for its request and final, and for each query.
        let added_us = sum(&|tally| {
            let crossings = round_trips_us(tally)?.count.saturating_add(compilations(tally)?);
            Some(crossings.saturating_mul(1000))
        });
        let sums = [
            ("server_us", "Server phase", phase(Phase::Server)),
            ("queries_us", "Queries phase", phase(Phase::Queries)),
            ("other_us", "Other phase", phase(Phase::Other)),
            ("round_trips", "Round trips", round_trips),
            ("added_millisecond_us", "Cost of 1 ms more round trip", added_us),
        ];
        let statistics = [
            ("round_trip_p50_us", "One round trip, p50", percentile(round_trips_us, 50)),
            ("round_trip_p99_us", "One round trip, p99", percentile(round_trips_us, 99)),
            ("first_reply_p50_us", "First reply, p50", percentile(first_reply_us, 50)),
            ("first_reply_p99_us", "First reply, p99", percentile(first_reply_us, 99)),
            ("duration_mean_us", "Duration, mean", pair(&|tally| duration_us(tally)?.mean())),
            ("duration_p99_us", "Duration, p99", percentile(duration_us, 99)),
        ];
        let figure = |is_sum| move |(key, title, pair)| TimeFigure { key, title, is_sum, pair };
        let figures = sums.map(figure(true)).into_iter().chain(statistics.map(figure(false)));

        let groups = tallies().filter_map(|tally| tally.compilations.as_ref());
        let groups =
            groups.flat_map(|all| all.groups().map(|(outcome, level, _)| (outcome, level)));
        let duration = |(outcome, level)| {
            let mean = pair(&|tally| ended(tally, outcome, level)?.duration_us.mean());
            mean.both().map(|_| (outcome, level, mean))
        };

        let ids_agree = ids_agree(before.iter().chain(after));
        let wait = |name: &Name| {
            let wait_us = |tally: &Tally| match tally.timing.as_ref()?.queries.get(name) {
                Some(query) => Some(query.wait_us.sum),
                None => is_exhaustive(tally.from_server.as_ref()?, ids_agree).then_some(0),
            };
            is_one_type(name, ids_agree).then(|| (name.clone(), sum(&wait_us)))
        };
        let names: BTreeSet<_> = timings.iter().flat_map(|timing| timing.queries.keys()).collect();
        let mut waits_us: Vec<_> = names.into_iter().filter_map(wait).collect();
        let moved = |pair: &Compared| pair.difference().map_or(0.0, f64::abs);
        waits_us.sort_by(|(_, a), (_, b)| moved(b).total_cmp(&moved(a)));

        Some(Self {
            per_compilation,
            figures: figures.collect(),
            durations_us: BTreeSet::from_iter(groups).into_iter().filter_map(duration).collect(),
            waits_us,
            all_waits_us: phase(Phase::Queries),
        })
    }
}

fn round_trips_us(tally: &Tally) -> Option<Measure> {
    Some(tally.timing.as_ref()?.round_trips_us())
}

fn first_reply_us(tally: &Tally) -> Option<Measure> {
    Some(tally.timing.as_ref()?.first_reply_us.clone())
}

fn duration_us(tally: &Tally) -> Option<Measure> {
    Some(tally.compilations.as_ref()?.ended_where(|_, _| true).duration_us)
}

fn ended(tally: &Tally, outcome: Outcome, level: Level) -> Option<&Ended> {
    tally.compilations.as_ref()?.ended.get(&outcome)?.get(&level)
}

const MOST_RISEN: usize = 10;
const MOST_FALLEN: usize = 5;

#[derive(Debug)]
pub struct MethodChanges {
    /// Those whose messages rose most come first.
    pub named: Vec<MethodChange>,
    all_messages: Compared,
    /// Whether a run has methods without a name or a row of their own.
    incomplete: bool,
}

/// In a run, over all its clients.
#[derive(Debug)]
pub struct MethodChange {
    pub name: Arc<str>,
    compilations: Compared,
    messages: Compared,
    bytes: Compared,
    wait_us: Compared,
}

impl MethodChanges {
    /// `None` unless every run names methods.
    pub fn compare(before: &[ComparedRun], after: &[ComparedRun]) -> Option<Self> {
        let runs = before.iter().chain(after).map(inspection).collect::<Option<Vec<_>>>()?;
        let is_named = |method: &Method| matches!(method, Method::Named(_));
        // The named ones sort first.
        let is_complete = |run: &Inspection| run.methods.keys().next_back().is_none_or(is_named);
        let methods: BTreeSet<_> = runs.iter().flat_map(|run| run.methods.keys()).collect();
        let change = |method: &Method| {
            let Method::Named(name) = method else { return None };
            let pair = |figure: fn(&MethodCost) -> Option<u64>| {
                Compared::of(before, after, |run| match inspection(run)?.methods.get(method) {
                    Some(cost) => Some(figure(cost).filter(|_| !cost.partial)? as f64),
                    None => is_complete(inspection(run)?).then_some(0.0),
                })
            };
            let messages = pair(|cost| Some(cost.messages));
            messages.both().map(|_| MethodChange {
                name: name.clone(),
                compilations: pair(|cost| Some(cost.compilations)),
                messages,
                bytes: pair(|cost| Some(cost.bytes)),
                wait_us: pair(|cost| Some(cost.wait_us?.0)),
            })
        };
        let mut named: Vec<_> = methods.into_iter().filter_map(change).collect();
        named.sort_by(|a, b| b.rise().total_cmp(&a.rise()));
        Some(Self {
            named,
            all_messages: Compared::of(before, after, |run| {
                Some(inspection(run)?.sum().messages as f64)
            }),
            incomplete: !runs.into_iter().all(is_complete),
        })
    }

    /// The methods that cost more, and those that cost less: `all`, or those that moved most.
    pub fn sections(&self, all: bool) -> [Section; 2] {
        let most = |rows| if all { usize::MAX } else { rows };
        let risen = self.named.iter().filter(|change| change.rise() > 0.0).collect();
        let fallen = self.named.iter().rev().filter(|change| change.rise() < 0.0).collect();
        [
            self.section(
                Section::new("methods", "Methods that cost more"),
                risen,
                most(MOST_RISEN),
            ),
            self.section(
                Section::new("cheaper-methods", "Methods that cost less"),
                fallen,
                most(MOST_FALLEN),
            ),
        ]
    }

    fn section(&self, section: Section, changes: Vec<&MethodChange>, rows: usize) -> Section {
        let figures = ["before", "after", "change", "of total", "bytes", "compiled"].map(right);
        let mut grid = Grid::new([left("").titled("method")].into_iter().chain(figures));
        for MethodChange { name, compilations, messages, bytes, .. } in changes.iter().take(rows) {
            let side = |sample| Cell::known(sample, |sample| Cell::Runs(sample, Unit::Count));
            let times = [compilations.before, compilations.after].map(|it| side(it).text());
            grid.push([
                Cell::name(name),
                side(messages.before),
                side(messages.after),
                Cell::known(messages.percent(), Cell::Change),
                Cell::known(messages.percent_of(self.all_messages), Cell::Change),
                Cell::known(bytes.percent(), Cell::Change),
                Cell::Words(times.join(" → ")),
            ]);
        }
        let section = section.grid(grid).lead(format!(
            "{}, by their messages in a run; never judged, since runs compile different methods",
            count(changes.len() as u64)
        ));
        match self.incomplete {
            true => section.remark("A run has methods that are unnamed or folded, so those that it does not list whole are left out"),
            false => section,
        }
    }
}

impl MethodChange {
    /// In messages.
    fn rise(&self) -> f64 {
        self.messages.difference().unwrap_or(0.0)
    }

    /// Each with its name for programs.
    pub fn figures(&self) -> [(&'static str, Compared); 4] {
        let Self { compilations, messages, bytes, wait_us, .. } = *self;
        [
            ("compilations", compilations),
            ("messages", messages),
            ("bytes", bytes),
            ("wait_us", wait_us),
        ]
    }
}

fn inspection(run: &ComparedRun) -> Option<&Inspection> {
    run.snapshot.total.inspection.as_ref().filter(|inspection| !inspection.methods.is_empty())
}
