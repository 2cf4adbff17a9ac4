//! How traffic changed, and the rule that tells a change from noise.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};
use strum::Display;

use super::ComparedRun;
use crate::catalog::{ENCRYPTED_TYPE, Name, unnamed_id};
use crate::observation::Sender;
use crate::report::view::grid::Sample;
use crate::snapshot::{OVERFLOW_TYPE, Row, Table, total};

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
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Compared {
    pub before: Option<Sample>,
    pub after: Option<Sample>,
    /// Of the median.
    pub change_percent: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Grown,
    Shrunk,
    Unchanged,
    Unknown,
}

impl Tolerance {
    pub(super) const DEFAULT: Self = Self(25.0);

    pub(super) fn of_types(self) -> Self {
        Self(self.0 * TYPE_FACTOR)
    }

    fn judge_total(self, total: Compared) -> Verdict {
        judge(total, total, |from, to, _| self.is_passed(from.max, to.min))
    }

    fn judge_type(self, figure: Compared, total: Compared) -> Verdict {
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
    fn of(values: impl IntoIterator<Item = Option<f64>>) -> Option<Self> {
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
        let sides = Self { before: sample(before), after: sample(after), change_percent: None };
        Self { change_percent: sides.percent_of(sides), ..sides }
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
        (base > 0.0).then_some(100.0 * self.difference()? / base)
    }
}

/// What one end sent, in all or of one type.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct TrafficChange {
    #[serde(serialize_with = "sender_name")]
    pub sender: Option<Sender>,
    /// Growth in either metric outranks the rest, because it is what a gate looks for.
    pub verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub presence: Option<Presence>,
    pub messages: Judged,
    pub bytes: Judged,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Judged {
    #[serde(flatten)]
    pub pair: Compared,
    /// The change, in percent of the total before.
    pub percent_of_total: Option<f64>,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "lowercase")]
pub enum Metric {
    Messages,
    Bytes,
}

#[derive(Debug, Serialize)]
pub struct TypeChange {
    #[serde(rename = "type")]
    pub name: Name,
    #[serde(flatten)]
    pub traffic: TrafficChange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Presence {
    /// In every run after, and none before.
    New,
    /// In every run before, and none after.
    Gone,
}

impl TrafficChange {
    fn new(sender: Option<Sender>, messages: Judged, bytes: Judged) -> Self {
        let verdict = match (messages.verdict, bytes.verdict) {
            (Verdict::Grown, _) | (_, Verdict::Grown) => Verdict::Grown,
            (_, Verdict::Shrunk) => Verdict::Shrunk,
            (of_messages, _) => of_messages,
        };
        Self { sender, verdict, presence: None, messages, bytes }
    }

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
        matches!(self.verdict, Verdict::Grown | Verdict::Shrunk)
    }

    /// How far it moved either total. After a run without traffic, the change in messages.
    pub fn weight(&self) -> f64 {
        let messages = self.messages.percent_of_total.or(self.messages.pair.difference());
        let moves = messages.into_iter().chain(self.bytes.percent_of_total);
        moves.map(f64::abs).fold(-1.0, f64::max)
    }
}

/// ` from the client`, or nothing where the sender is unknown.
pub fn origin(sender: Option<Sender>) -> String {
    sender.map(|sender| format!(" from the {sender}")).unwrap_or_default()
}

fn sender_name<S: Serializer>(sender: &Option<Sender>, serializer: S) -> Result<S::Ok, S::Error> {
    sender.map(Sender::name).serialize(serializer)
}

/// What one end sent, in each run.
pub struct MatchedTables<'a> {
    sender: Option<Sender>,
    before: Vec<RunTable<'a>>,
    after: Vec<RunTable<'a>>,
}

struct RunTable<'a> {
    table: &'a Table,
    /// `None` where raw counts are compared.
    compilations: Option<u64>,
    is_exhaustive: bool,
    ids_agree: bool,
}

impl<'a> MatchedTables<'a> {
    pub fn new(
        before: &'a [ComparedRun],
        after: &'a [ComparedRun],
        sender: Option<Sender>,
        per_compilation: bool,
    ) -> Self {
        let ids_agree = ids_agree(before.iter().chain(after));
        let table = |run: &'a ComparedRun| {
            let table = run.snapshot.total.table(sender)?;
            let compilations =
                if per_compilation { Some(run.compilations(&[sender])?) } else { None };
            let is_exhaustive = is_exhaustive(table, ids_agree);
            Some(RunTable { table, compilations, is_exhaustive, ids_agree })
        };
        let tables = |runs: &'a [ComparedRun]| runs.iter().filter_map(table).collect();
        Self { sender, before: tables(before), after: tables(after) }
    }

    /// Where a table is a fragment, the total of the types that every run accounts for.
    /// `None` if there is no such type.
    pub fn total(&self, tolerance: Tolerance) -> Option<TrafficChange> {
        let (messages, bytes) = if self.runs().any(|run| run.table.partial) {
            let mut names = self.names();
            names.retain(|name| self.runs().all(|run| run.messages(name).is_some()));
            names.first()?;
            let messages = self.compare(|run| sum(names.iter().map(|name| run.messages(name))));
            (messages, self.compare(|run| sum(names.iter().map(|name| run.bytes(name)))))
        } else {
            (self.compare(RunTable::all_messages), self.compare(RunTable::all_bytes))
        };
        let judged = |pair: Compared| Judged {
            pair,
            percent_of_total: pair.change_percent,
            verdict: tolerance.judge_total(pair),
        };
        Some(TrafficChange::new(self.sender, judged(messages), judged(bytes)))
    }

    pub fn types(&self, tolerance: Tolerance, total: TrafficChange) -> Vec<TypeChange> {
        let judged = |pair: Compared, total: Judged| Judged {
            pair,
            percent_of_total: pair.percent_of(total.pair),
            verdict: tolerance.judge_type(pair, total.pair),
        };
        let change = |name: &Name| {
            let messages = judged(self.compare(|run| run.messages(name)), total.messages);
            let bytes = judged(self.compare(|run| run.bytes(name)), total.bytes);
            let mut traffic = TrafficChange::new(self.sender, messages, bytes);
            traffic.presence = match messages.pair.both() {
                Some((before, after)) if before.max == 0.0 && after.min > 0.0 => {
                    Some(Presence::New)
                }
                Some((before, after)) if after.max == 0.0 && before.min > 0.0 => {
                    Some(Presence::Gone)
                }
                _ => None,
            };
            TypeChange { name: name.clone(), traffic }
        };
        self.names().into_iter().map(change).collect()
    }

    fn runs(&self) -> impl Iterator<Item = &RunTable<'a>> {
        self.before.iter().chain(&self.after)
    }

    fn names(&self) -> BTreeSet<&'a Name> {
        self.runs().flat_map(|run| run.table.types.keys()).collect()
    }

    fn compare(&self, amount: impl Fn(&RunTable<'a>) -> Option<u64>) -> Compared {
        Compared::of(&self.before, &self.after, |run| {
            Some(amount(run)? as f64 / run.compilations.unwrap_or(1) as f64)
        })
    }
}

impl RunTable<'_> {
    fn messages(&self, name: &str) -> Option<u64> {
        match self.table.types.get(name) {
            _ if !is_one_type(name, self.ids_agree) => None,
            Some(row) if self.compilations.is_some() => Some(row.requested_count()),
            Some(row) => Some(row.count),
            None => self.is_exhaustive.then_some(0),
        }
    }

    fn bytes(&self, name: &str) -> Option<u64> {
        self.messages(name)?;
        let bytes = if self.compilations.is_some() { Row::requested_bytes } else { Row::bytes };
        self.table.types.get(name).map_or(self.table.sized.then_some(0), bytes)
    }

    fn all_messages(&self) -> Option<u64> {
        match self.compilations {
            Some(_) => Some(self.table.requested_messages()),
            None => Some(self.table.messages()),
        }
    }

    /// Old logs have sizes but no line with their total.
    fn all_bytes(&self) -> Option<u64> {
        let stated = if self.compilations.is_some() {
            self.table.requested_bytes()
        } else {
            self.table.bytes
        };
        stated.or_else(|| sum(self.table.types.values().map(Row::bytes)))
    }
}

/// `None` if any amount is unknown.
fn sum(amounts: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    amounts.collect::<Option<Vec<_>>>().map(total)
}

const ROWS_OF_ANY_TYPE: [&str; 2] = [OVERFLOW_TYPE, ENCRYPTED_TYPE];

/// Whether a type without a row was not sent, rather than left out or counted in another row.
pub fn is_exhaustive(table: &Table, ids_agree: bool) -> bool {
    let has_sum = ROWS_OF_ANY_TYPE.iter().any(|&name| table.types.contains_key(name));
    !table.partial && !has_sum && (ids_agree || !has_unnamed(table))
}

/// Whether a row of this name stands for the same single type in every run.
pub fn is_one_type(name: &str, ids_agree: bool) -> bool {
    !ROWS_OF_ANY_TYPE.contains(&name) && (ids_agree || unnamed_id(name).is_none())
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
