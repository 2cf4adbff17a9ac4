//! Which Java methods a change made more or less expensive.
//!
//! What a JVM compiles differs from run to run, so methods get no verdict.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::rule::Compared;
use super::run::ComparedRun;
use crate::fmt::count;
use crate::observation::Method;
use crate::report::view::{Cell, Grid, Section, Unit, left, right};
use crate::snapshot::{Inspection, MethodCost};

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
