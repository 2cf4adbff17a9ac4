//! Compares the runs before a change with those after it, and says what makes that uncertain.

mod changes;
mod costs;
mod formats;
mod readings;
#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeSet;

pub use self::changes::Tolerance;
use self::changes::{
    Compared, MatchedTables, TrafficChange, TypeChange, Verdict, has_unnamed, ids_agree, origin,
};
use self::costs::{MethodChanges, TimeChanges};
pub use self::formats::DiffFormat;
pub use self::readings::separate_readings;
use super::view::alerts::{self, sent_by};
use crate::fmt::{self, listed};
use crate::observation::{Sender, Source};
use crate::snapshot::{Completeness, OVERFLOW_TYPE, Snapshot, Table};

/// Runs whose compilation counts differ by more probably did different work.
const COMPILATIONS_MAY_DIFFER_PERCENT: f64 = 20.0;
/// A gate does not judge a run if another has this many times its compilations.
const FAR_MORE_COMPILATIONS: u64 = 2;
const LABELS_NAMED: usize = 3;
const LEADERS_NAMED: usize = 3;

/// One input, under the name that the user gave it.
#[derive(Clone, Debug)]
pub struct ComparedRun {
    pub label: String,
    pub snapshot: Snapshot,
    /// The label of an earlier reading that has been subtracted.
    since: Option<String>,
}

impl ComparedRun {
    pub fn new(label: String, snapshot: Snapshot) -> Self {
        Self { label, snapshot, since: None }
    }

    /// Its label, and what has been subtracted.
    fn name(&self) -> String {
        match &self.since {
            Some(earlier) => format!("{} since {earlier}", self.label),
            None => self.label.clone(),
        }
    }

    /// `None` unless it is known, and not 0, for each of `senders`.
    fn compilations(&self, senders: &[Option<Sender>]) -> Option<u64> {
        let counts = senders.iter().map(|&sender| self.snapshot.total.compilation_count(sender));
        counts.min().flatten()
    }
}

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
}

/// The result, which every format shows.
#[derive(Debug)]
pub struct Comparison<'a> {
    before: &'a [ComparedRun],
    after: &'a [ComparedRun],
    options: DiffOptions,
    /// The senders whose messages every run has.
    senders: Vec<Option<Sender>>,
    /// Whether figures are per compilation, rather than raw.
    per_compilation: bool,
    compilations: Compared,
    /// One for each sender.
    totals: Vec<TrafficChange>,
    /// Those that moved their total most come first.
    types: Vec<TypeChange>,
    time: Option<TimeChanges>,
    methods: Option<MethodChanges>,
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
        let per_compilation = runs().all(|run| run.compilations(&senders).is_some());
        let tolerance = options.fail_over.unwrap_or(Tolerance::DEFAULT);

        let mut totals = Vec::new();
        let mut types = Vec::new();
        for &sender in &senders {
            let direction = MatchedTables::new(before, after, sender, per_compilation);
            let total = direction.total(tolerance).ok_or(DiffError::NoCommonType)?;
            types.extend(direction.types(tolerance, total));
            totals.push(total);
        }
        types.sort_by(|a, b| b.traffic.weight().total_cmp(&a.traffic.weight()));

        let compilations =
            Compared::of(before, after, |run| Some(run.compilations(&senders)? as f64));
        Ok(Self {
            before,
            after,
            options,
            per_compilation,
            compilations,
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
        self.options.fail_over.is_some() && self.has(Verdict::Grown) && self.obstacles().is_empty()
    }

    /// Why the gate can neither pass nor fail. Empty if it can, or if there is no gate.
    pub fn obstacles(&self) -> Vec<String> {
        if self.options.fail_over.is_some() { self.broken_runs() } else { Vec::new() }
    }

    fn has(&self, verdict: Verdict) -> bool {
        let types = self.types.iter().map(|change| &change.traffic);
        self.totals.iter().chain(types).any(|traffic| traffic.has(verdict))
    }

    fn tolerance(&self) -> Tolerance {
        self.options.fail_over.unwrap_or(Tolerance::DEFAULT)
    }

    fn runs(&self) -> impl Iterator<Item = &'a ComparedRun> + Clone + use<'a> {
        self.before.iter().chain(self.after)
    }
}

/// Names each run that is a part or empty. A direction that no run reports is not missed.
fn incomplete<'a>(
    runs: impl Iterator<Item = &'a ComparedRun> + Clone,
    senders: &[Option<Sender>],
) -> impl Iterator<Item = String> {
    let is = |run: &ComparedRun, sender, wanted| run.snapshot.completeness(sender) == Some(wanted);
    let all = runs.clone();
    let is_reported = move |sender| !all.clone().all(|run| is(run, sender, Completeness::Empty));
    runs.filter_map(move |run| {
        let name = run.name();
        if senders.iter().any(|&sender| is(run, sender, Completeness::Part)) {
            let causes = run.snapshot.why_partial().join("; ");
            return Some(format!("{name} is incomplete: {causes}"));
        }
        let empty: Vec<_> = senders.iter().filter(|&&s| is(run, s, Completeness::Empty)).collect();
        if empty.len() == senders.len() {
            return Some(format!("{name} is empty: it has no messages"));
        }
        let sender = sent_by(*empty.into_iter().find(|&&sender| is_reported(sender))?);
        Some(format!("{name} is empty in one direction: it has no messages from {sender}"))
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

/// What makes a comparison less certain than its figures look.
impl Comparison<'_> {
    /// What must be read before any figure: what the runs lack, and what was taken out of them.
    pub fn alerts(&self) -> Vec<String> {
        let mut alerts = self.broken_runs();
        for ComparedRun { label, snapshot, since } in self.runs() {
            if let Some(earlier) = since {
                alerts.push(format!("{earlier} and {label} are readings of one run, so {label} stands for what came since {earlier}"));
            }
            let remarks = alerts::doubts(snapshot).chain(alerts::losses(snapshot));
            alerts.extend(remarks.map(|remark| format!("{label}: {remark}")));
        }
        alerts
    }

    /// Names the runs that did not do their work, or of which only a part is known.
    fn broken_runs(&self) -> Vec<String> {
        let mut causes = Vec::from_iter(incomplete(self.runs(), &self.senders));
        for ComparedRun { label, snapshot, .. } in self.runs() {
            causes.extend(alerts::breakdowns(snapshot).map(|it| format!("{label}: {it}")));
        }
        // A server that is killed leaves no mark but a short run, which is mostly warm-up.
        if causes.is_empty() && self.options.fail_over.is_some() {
            let compilations = |run: &ComparedRun| run.compilations(&self.senders).unwrap_or(0);
            let most = self.runs().map(compilations).max().unwrap_or(0);
            let short =
                self.runs().filter(|run| compilations(run) < most.div_ceil(FAR_MORE_COMPILATIONS));
            causes.extend(short.map(|run| {
                let [own, most] = [compilations(run), most].map(fmt::count);
                format!("{} has far fewer compilations than another run ({own} against {most}), as when its server dies", run.name())
            }));
        }
        causes.dedup();
        causes
    }

    /// Reasons to doubt that the runs can be compared.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.different_work());
        let by = |run: &ComparedRun, source| run.snapshot.observed_by.contains(&source);
        if let Some(relayed) = self.labels(|run| by(run, Source::Relay))
            && let Some(captured) =
                self.labels(|run| by(run, Source::Capture) && !by(run, Source::Relay))
        {
            warnings.push(format!("a relayed run ({relayed}) is compared with a captured one ({captured}); a relay changes how many messages a compilation takes, so observe both in the same way"));
        }
        if self.senders.contains(&None) {
            warnings.push("the tables do not tell which side printed them, and are taken to be of the same one; say which with --side".to_owned());
        }
        if let Some(runs) = self.with_table(|table| table.types.contains_key(OVERFLOW_TYPE)) {
            warnings.push(format!("the overflow row of {runs} may hold any type, so it counts only in the totals, and a type without a row there is unknown"));
        }
        if let Some(runs) = self.labels(|run| run.snapshot.total.encrypted_messages() > 0) {
            warnings.push(format!("TLS hides types and compilations in {runs}, so a type without a row there is unknown; to see them, use the relay"));
        }
        if let Some(runs) = self.with_table(has_unnamed) {
            let fate = match ids_agree(self.runs()) {
                true => "are matched by id",
                false => "count only in the totals, because ids move between builds",
            };
            warnings.push(format!("types without a name in {runs} {fate}; name them with --types"));
        }
        warnings
    }

    /// What helps to read the figures, such as what was not known and what was done instead.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.spread_change());
        if let Some(runs) = self.labels(|run| run.compilations(&self.senders).is_none()) {
            notes.push(format!("raw counts are compared, not figures per compilation: the number of compilations is unknown or 0 in {runs}"));
        }
        notes.extend(self.runs().find_map(|run| alerts::missing_roles(&run.snapshot)));
        if let Some(runs) = self.with_table(|table| table.partial) {
            notes.push(format!("rows may be missing from {runs}, so a type without a row there is unknown, not new or gone"));
        }
        if let Some(runs) = self.with_table(|t| t.types.values().any(|row| row.bytes().is_none())) {
            let has_totals = self.totals.iter().all(|it| it.bytes.verdict != Verdict::Unknown);
            let what = if has_totals { "types" } else { "types and totals" };
            notes.push(format!(
                "sizes by type were not measured in {runs}, so {what} are compared by count only"
            ));
        }
        notes.extend(self.unknown_times());
        notes.extend(self.unknown_noise());
        for note in
            BTreeSet::from_iter(self.runs().flat_map(|run| alerts::plain_notes(&run.snapshot)))
        {
            let runs = self.labels(|run| run.snapshot.notes.contains(note));
            notes.extend(runs.map(|runs| format!("{runs}: {note}")));
        }
        notes
    }

    fn different_work(&self) -> Option<String> {
        let (before, after) = self.compilations.both()?;
        let (from, to) =
            [(before.min, after.max), (before.max, after.min)].into_iter().find(|(from, to)| {
                100.0 * (to - from).abs() > COMPILATIONS_MAY_DIFFER_PERCENT * from
            })?;
        let (from, to) = (fmt::count(from as u64), fmt::count(to as u64));
        Some(format!(
            "the compilation counts differ by over {COMPILATIONS_MAY_DIFFER_PERCENT}% ({from} before, {to} after), so the runs may not have done the same work"
        ))
    }

    /// A total can move though no type does, and then the list of types explains nothing.
    fn spread_change(&self) -> Option<String> {
        let leaders = self.types.iter().filter(|it| it.traffic.weight() > 0.0).take(LEADERS_NAMED);
        let leaders = leaders.map(|it| format!("{}{}", it.name, origin(it.traffic.sender)));
        let leaders = Vec::from_iter(leaders).join(", ");
        let is_spread = self.totals.iter().any(TrafficChange::has_moved)
            && !self.types.iter().any(|change| change.traffic.has_moved());
        (is_spread && !leaders.is_empty()).then(|| {
            format!(
                "a total is past its tolerance, but no type is; the largest moves are of {leaders}"
            )
        })
    }

    fn unknown_times(&self) -> Option<String> {
        if let Some(runs) = self.labels(|run| run.snapshot.total.timing.is_none()) {
            let any_has = self.runs().any(|run| run.snapshot.total.timing.is_some());
            return any_has.then(|| format!("time is not compared: it was not measured in {runs}"));
        }
        let runs = self.labels(|run| {
            let mut queries = run.snapshot.total.timing.iter().flat_map(|it| it.queries.values());
            queries.any(|query| query.wait_us.distribution().is_none())
        })?;
        Some(format!(
            "percentiles of time are unknown in {runs}: a build without message-size-stats keeps no histograms"
        ))
    }

    fn unknown_noise(&self) -> Option<String> {
        let runs = match (self.before.len(), self.after.len()) {
            (1, 1) => "one run a side",
            (1, _) => "one run before",
            (_, 1) => "one run after",
            _ => return None,
        };
        Some(format!("with {runs}, noise is unknown; give several with --before and --after"))
    }

    /// Names the runs that have such a table among those compared, if there are any.
    fn with_table(&self, wanted: fn(&Table) -> bool) -> Option<String> {
        self.labels(|run| {
            self.senders.iter().filter_map(|&sender| run.snapshot.total.table(sender)).any(wanted)
        })
    }

    /// Names the runs that `wanted` picks, if there are any.
    fn labels(&self, wanted: impl Fn(&ComparedRun) -> bool) -> Option<String> {
        let mut labels =
            Vec::from_iter(self.runs().filter(|run| wanted(run)).map(|run| &*run.label));
        if labels.len() == self.runs().count() {
            return Some("all inputs".to_owned());
        }
        labels.dedup();
        (!labels.is_empty()).then(|| listed(&labels, LABELS_NAMED))
    }
}
