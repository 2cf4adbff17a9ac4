//! Matches the types that one end sent, across all runs.

use std::collections::BTreeSet;

use super::rule::{Compared, Tolerance};
use super::run::ComparedRun;
use super::traffic::{Judged, Presence, TrafficChange, TypeChange};
use crate::catalog::{Name, unnamed_id};
use crate::observation::Sender;
use crate::snapshot::{OVERFLOW_TYPE, Row, Table, total};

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
