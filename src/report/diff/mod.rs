//! Compares the runs before a change with those after it.

mod caveats;
mod csv;
mod direction;
mod json;
pub(super) mod line;
mod markdown;
mod rule;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod traffic;
pub(super) mod view;

use direction::Direction;
use rule::Pair;
pub use rule::{Tolerance, Verdict};
use time::Time;
use traffic::{Traffic, TypeChange};
use view::View;

use crate::observation::Sender;
use crate::stats::{Snapshot, Table};

/// One input, under the name that the user gave it.
#[derive(Clone, Debug)]
pub struct Run {
    pub label: String,
    pub snapshot: Snapshot,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Sets the tolerance, and makes growth a failure.
    pub fail_over: Option<Tolerance>,
    /// Compare only what this end sent.
    pub sender: Option<Sender>,
    /// List the unchanged types too.
    pub all: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For a terminal
    #[default]
    #[value(alias = "summary")]
    Text,
    /// For a pull request
    #[value(alias = "md")]
    Markdown,
    /// Every figure, one to a row
    Csv,
    /// Every figure, for programs
    Json,
    /// One self-contained page
    Html,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DiffError {
    #[error("a comparison needs at least one run before and one after")]
    NoRuns,
    #[error(
        "cannot tell which side printed {0}, so it cannot be matched with the other inputs; say which with --side server or --side client"
    )]
    UnknownSide(String),
    #[error(
        "the inputs have no direction in common: {0}; compare server logs with server logs, and client logs with client logs"
    )]
    NoCommonDirection(String),
    #[error("{label} does not have the {side}'s table, which --side asks for")]
    MissingSide { label: String, side: Sender },
    #[error("the inputs are fragments that have no message type in common")]
    NoCommonType,
}

/// The result, as plain data.
#[derive(Debug)]
pub struct Comparison<'a> {
    before: &'a [Run],
    after: &'a [Run],
    options: Options,
    /// The senders whose messages every run has.
    senders: Vec<Option<Sender>>,
    /// Whether figures are per compilation, rather than raw.
    per_compilation: bool,
    compilations: Pair,
    /// One for each sender.
    totals: Vec<Traffic>,
    /// Those that moved their total most come first.
    types: Vec<TypeChange>,
    time: Option<Time>,
}

impl<'a> Comparison<'a> {
    pub fn new(before: &'a [Run], after: &'a [Run], options: Options) -> Result<Self, DiffError> {
        if before.is_empty() || after.is_empty() {
            return Err(DiffError::NoRuns);
        }
        let runs = || before.iter().chain(after);
        let senders = common_senders(&runs().collect::<Vec<_>>(), options.sender)?;
        let per_compilation = runs().all(|run| run.compilations(&senders).is_some());
        let tolerance = options.fail_over.unwrap_or(Tolerance::DEFAULT);

        let (mut totals, mut types) = (Vec::new(), Vec::new());
        for &sender in &senders {
            let direction = Direction::new(before, after, sender, per_compilation);
            let total = direction.total(tolerance).ok_or(DiffError::NoCommonType)?;
            types.extend(direction.types(tolerance, total));
            totals.push(total);
        }
        types.sort_by(|a, b| b.traffic.weight().total_cmp(&a.traffic.weight()));

        Ok(Self {
            before,
            after,
            options,
            per_compilation,
            compilations: Pair::of(before, after, |run| Some(run.compilations(&senders)? as f64)),
            senders,
            totals,
            types,
            time: Time::compare(before, after),
        })
    }

    pub fn render(&self, format: Format, color: bool) -> anyhow::Result<String> {
        match format {
            Format::Text => Ok(text::render(&View::of(self, self.options.all), color)),
            Format::Markdown => Ok(markdown::render(&View::of(self, self.options.all))),
            Format::Csv => csv::render(self),
            Format::Json => json::render(self),
            Format::Html => super::html::diff(&View::of(self, true)),
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        caveats::warnings(self)
    }

    pub fn notes(&self) -> Vec<String> {
        caveats::notes(self)
    }

    /// Names each type and total that fails the gate, with its change.
    pub fn failures(&self) -> Vec<String> {
        if self.fails() { view::growth(self) } else { Vec::new() }
    }

    /// Whether there is a gate, and something has grown.
    pub fn fails(&self) -> bool {
        self.options.fail_over.is_some() && self.has(Verdict::Grown)
    }

    fn has(&self, verdict: Verdict) -> bool {
        let types = self.types.iter().map(|change| &change.traffic);
        self.totals.iter().chain(types).any(|traffic| traffic.has(verdict))
    }

    fn tolerance(&self) -> Tolerance {
        self.options.fail_over.unwrap_or(Tolerance::DEFAULT)
    }

    fn runs(&self) -> impl Iterator<Item = &'a Run> + Clone + use<'a> {
        self.before.iter().chain(self.after)
    }
}

fn common_senders(runs: &[&Run], only: Option<Sender>) -> Result<Vec<Option<Sender>>, DiffError> {
    let lacking = |sender| runs.iter().find(|run| run.snapshot.total.table(sender).is_none());
    if let Some(sender) = only {
        return match lacking(only) {
            Some(run) => {
                Err(DiffError::MissingSide { label: run.label.clone(), side: sender.peer() })
            }
            None => Ok(vec![only]),
        };
    }
    let mut senders = vec![Some(Sender::Client), Some(Sender::Server), None];
    senders.retain(|&sender| lacking(sender).is_none());
    if !senders.is_empty() {
        return Ok(senders);
    }
    if let Some(run) = runs.iter().find(|run| run.snapshot.total.from_unknown.is_some()) {
        return Err(DiffError::UnknownSide(run.label.clone()));
    }
    let lacks =
        |sender| Some(format!("{} lacks what the {sender} sent", lacking(Some(sender))?.label));
    let reasons: Vec<_> = Sender::BOTH.into_iter().filter_map(lacks).collect();
    Err(DiffError::NoCommonDirection(reasons.join(", and ")))
}

impl Run {
    fn has_table(&self, senders: &[Option<Sender>], wanted: impl Fn(&Table) -> bool) -> bool {
        senders.iter().filter_map(|&sender| self.snapshot.total.table(sender)).any(wanted)
    }

    /// `None` unless it is known, and not 0, for each of `senders`.
    fn compilations(&self, senders: &[Option<Sender>]) -> Option<u64> {
        let counts = senders.iter().map(|&sender| self.snapshot.total.compilation_count(sender));
        counts.min().flatten()
    }
}
