//! Which intervals of which daemon runs a snapshot holds, and whether messages are missing from it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Loss, Snapshot};
use crate::fmt::{counted, duration, moment};
use crate::observation::{Sender, Source};
use crate::time::{Span, Timestamp};

/// By run. `None` where the file does not tell, as for a fleet that an earlier release merged.
pub(super) type Stretches = BTreeMap<String, Option<Vec<Span>>>;

impl Snapshot {
    /// Marks it as a reading of a daemon that has been watching for the given span.
    pub fn set_run(&mut self, run: &str, watched: Span) {
        self.hold([(run.to_owned(), Some(vec![watched]))].into());
    }

    /// A daemon run of which both hold the same messages, as two readings of one daemon do.
    pub fn shared_run(&self, other: &Self) -> Option<String> {
        first_overlap(&self.held(), &other.held()).cloned()
    }

    pub(super) fn held(&self) -> Stretches {
        let whole = self.span.filter(|_| self.runs.len() == 1).map(|span| vec![span]);
        let of = |run| self.stretches.get(run).cloned().or_else(|| whole.clone());
        self.runs.iter().map(|run| (run.clone(), of(run))).collect()
    }

    /// Call this once the span is final.
    pub(super) fn hold(&mut self, held: Stretches) {
        self.runs = held.keys().cloned().collect();
        self.stretches.clear();
        if self.held() != held {
            self.stretches =
                held.into_iter().filter_map(|(run, spans)| Some((run, spans?))).collect();
        }
    }

    /// What lies between the stretches of a run.
    pub(super) fn left_out(&self) -> BTreeSet<Span> {
        let pairs = self.stretches.values().flat_map(|spans| spans.array_windows());
        pairs.map(|[before, after]| Span { start: before.end, end: after.start }).collect()
    }
}

pub(super) fn first_overlap<'a>(ours: &'a Stretches, theirs: &Stretches) -> Option<&'a String> {
    let overlap = |a: &Span, b: &Span| a.start < b.end && b.start < a.end || a == b;
    let is_shared = |run: &&String| match (&ours[*run], theirs.get(*run)) {
        (Some(ours), Some(Some(theirs))) => {
            ours.iter().any(|a| theirs.iter().any(|b| overlap(a, b)))
        }
        (_, theirs) => theirs.is_some(),
    };
    ours.keys().find(is_shared)
}

/// Stretches that adjoin become one.
pub(super) fn join(ours: &mut Stretches, theirs: Stretches) {
    for (run, more) in theirs {
        let Some(spans) = ours.entry(run).or_insert_with(|| more.as_ref().map(|_| Vec::new()))
        else {
            continue;
        };
        spans.extend(more.into_iter().flatten());
        spans.sort();
        spans.dedup_by(|next, kept| {
            let adjoins = next.start <= kept.end;
            if adjoins {
                kept.end = kept.end.max(next.end);
            }
            adjoins
        });
    }
}

/// When the run was last read.
pub(super) fn end(spans: &[Span]) -> Option<Timestamp> {
    spans.last().map(|span| span.end)
}

/// What `later` holds after `earlier`. `None` unless `earlier` is how `later` begins.
pub(super) fn after(later: &[Span], earlier: &[Span]) -> Option<Vec<Span>> {
    let (last, before) = earlier.split_last()?;
    let (same, rest) = later.strip_prefix(before)?.split_first()?;
    let rest_of_same = Span { start: last.end, end: same.end };
    let is_left = rest_of_same.start < rest_of_same.end || rest.is_empty();
    (same.start == last.start && same.end >= last.end)
        .then(|| is_left.then_some(rest_of_same).into_iter().chain(rest.iter().copied()).collect())
}

/// Stretches that are named one by one.
const SPANS_NAMED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completeness {
    Whole,
    /// Messages are or may be missing, so sums are lower bounds.
    Part,
    /// Nothing is missing, and nothing was sent.
    Empty,
}

impl Snapshot {
    /// Of the table of `sender`, as for `Tally::table`. `None` if that direction is unknown.
    pub fn completeness(&self, sender: Option<Sender>) -> Option<Completeness> {
        let table = self.total.table(sender)?;
        Some(match table.messages() {
            _ if table.partial || !self.why_messages_are_missing().is_empty() => Completeness::Part,
            0 => Completeness::Empty,
            _ => Completeness::Whole,
        })
    }

    /// Each cause for which a direction is a part, as a clause for people. Empty if none is.
    pub fn why_partial(&self) -> Vec<String> {
        let fragments = self.total.tables().filter(|(_, table)| table.partial);
        let fragment = |(sender, _)| match sender {
            Some(sender) if self.total.tables().count() > 1 => {
                format!("the table of what the {sender} sent lacks rows, names or its footer")
            }
            _ => "the table lacks rows, names or its footer".to_owned(),
        };
        fragments.map(fragment).chain(self.why_messages_are_missing()).collect()
    }

    /// The causes that apply to both directions.
    fn why_messages_are_missing(&self) -> Vec<String> {
        let mut causes: Vec<_> = self.missing.iter().cloned().collect();
        let left_out = self.left_out();
        causes.extend(named("no daemon was watching", self.unobserved.iter()));
        causes.extend(named("no merged interval holds the time", left_out.iter()));
        // A connection that the relay refuses carries nothing.
        let is_captured = self.observed_by.contains(&Source::Capture);
        let losses = [
            (Loss::CaptureGaps, "the capture has", "gap"),
            (Loss::DroppedPackets, "the kernel dropped", "packet"),
            (Loss::RefusedConnections, "--max-connections left out", "connection"),
        ];
        let lost = losses.into_iter().filter(|&(loss, ..)| is_captured && self.lost(loss) > 0);
        causes.extend(
            lost.map(|(loss, what, noun)| format!("{what} {}", counted(self.lost(loss), noun))),
        );
        causes
    }
}

/// The latest spans, and how many came before them.
fn named<'a>(what: &str, spans: impl ExactSizeIterator<Item = &'a Span>) -> Option<String> {
    let earlier = spans.len().saturating_sub(SPANS_NAMED);
    let describe = |span: &Span| {
        let length = duration(span.duration().0);
        format!("from {} to {} ({length})", moment(span.start), moment(span.end))
    };
    let mut parts: Vec<_> = spans.skip(earlier).map(describe).collect();
    parts.extend((earlier > 0).then(|| format!("and {} before", counted(earlier as u64, "time"))));
    (!parts.is_empty()).then(|| format!("{what} {}", parts.join(", ")))
}
