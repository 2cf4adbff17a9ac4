//! Matches the runs of two sides, and judges what differs.

use super::direction::MatchedTables;
use super::methods::MethodChanges;
use super::rule::{Compared, Tolerance, Verdict};
use super::run::ComparedRun;
use super::time::TimeChanges;
use super::traffic::{TrafficChange, TypeChange};
use crate::observation::Sender;
use crate::report::view::sent_by;
use crate::snapshot::Completeness;

#[derive(Clone, Copy, Debug, Default)]
pub struct DiffOptions {
    /// Sets the tolerance, and makes growth a failure.
    pub fail_over: Option<Tolerance>,
    /// Compare only what this end sent.
    pub sender: Option<Sender>,
    /// List the unchanged types too.
    pub all: bool,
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
    #[error(
        "{0} and {1} hold some of the same messages, and neither holds all of the other's; compare intervals that do not overlap"
    )]
    Overlap(String, String),
    #[error(
        "--fail-over can neither pass nor fail, since {0}; without it, what is there is compared"
    )]
    Incomplete(String),
}

/// The result, as plain data.
#[derive(Debug)]
pub struct Comparison<'a> {
    pub(super) before: &'a [ComparedRun],
    pub(super) after: &'a [ComparedRun],
    pub(super) options: DiffOptions,
    /// The senders whose messages every run has.
    pub(super) senders: Vec<Option<Sender>>,
    /// Whether figures are per compilation, rather than raw.
    pub(super) per_compilation: bool,
    pub(super) compilations: Compared,
    /// One for each sender.
    pub(super) totals: Vec<TrafficChange>,
    /// Those that moved their total most come first.
    pub(super) types: Vec<TypeChange>,
    pub(super) time: Option<TimeChanges>,
    pub(super) methods: Option<MethodChanges>,
}

impl<'a> Comparison<'a> {
    pub fn new(
        before: &'a [ComparedRun],
        after: &'a [ComparedRun],
        options: DiffOptions,
    ) -> Result<Self, DiffError> {
        if before.is_empty() || after.is_empty() {
            return Err(DiffError::NoRuns);
        }
        let runs = || before.iter().chain(after);
        let senders = common_senders(&runs().collect::<Vec<_>>(), options.sender)?;
        if options.fail_over.is_some()
            && let Some(cause) = incomplete(runs(), &senders).next()
        {
            return Err(DiffError::Incomplete(cause));
        }
        let per_compilation = runs().all(|run| run.compilations(&senders).is_some());
        let tolerance = options.fail_over.unwrap_or(Tolerance::DEFAULT);

        let (mut totals, mut types) = (Vec::new(), Vec::new());
        for &sender in &senders {
            let direction = MatchedTables::new(before, after, sender, per_compilation);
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
            compilations: Compared::of(before, after, |run| {
                Some(run.compilations(&senders)? as f64)
            }),
            senders,
            totals,
            types,
            time: TimeChanges::compare(before, after),
            methods: MethodChanges::compare(before, after),
        })
    }

    /// Whether every run has methods to compare.
    pub fn has_methods(&self) -> bool {
        self.methods.is_some()
    }

    /// Whether there is a gate, and something has grown.
    pub fn fails(&self) -> bool {
        self.options.fail_over.is_some() && self.has(Verdict::Grown)
    }

    pub(super) fn has(&self, verdict: Verdict) -> bool {
        let types = self.types.iter().map(|change| &change.traffic);
        self.totals.iter().chain(types).any(|traffic| traffic.has(verdict))
    }

    pub(super) fn tolerance(&self) -> Tolerance {
        self.options.fail_over.unwrap_or(Tolerance::DEFAULT)
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = &'a ComparedRun> + Clone + use<'a> {
        self.before.iter().chain(self.after)
    }
}

/// Names each run that is a part or empty. A direction that no run reports is not missed.
pub(super) fn incomplete<'a>(
    runs: impl Iterator<Item = &'a ComparedRun> + Clone,
    senders: &[Option<Sender>],
) -> impl Iterator<Item = String> {
    let is = |run: &ComparedRun, sender, wanted| run.snapshot.completeness(sender) == Some(wanted);
    let all = runs.clone();
    let is_reported = move |sender| !all.clone().all(|run| is(run, sender, Completeness::Empty));
    runs.filter_map(move |run| {
        let name = run.name();
        if senders.iter().any(|&sender| is(run, sender, Completeness::Part)) {
            return Some(format!(
                "{name} is only a part: {}",
                run.snapshot.why_partial().join("; ")
            ));
        }
        let empty: Vec<_> = senders.iter().filter(|&&s| is(run, s, Completeness::Empty)).collect();
        if empty.len() == senders.len() {
            return Some(format!("{name} is empty: it has no messages"));
        }
        let sender = empty.into_iter().find(|&&sender| is_reported(sender))?;
        Some(format!(
            "{name} is empty in one direction: it has no messages from {}",
            sent_by(*sender)
        ))
    })
}

fn common_senders(
    runs: &[&ComparedRun],
    only: Option<Sender>,
) -> Result<Vec<Option<Sender>>, DiffError> {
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
