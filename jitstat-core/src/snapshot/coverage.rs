//! Which intervals of which daemon runs a snapshot holds, and whether messages are missing from it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Loss, Snapshot};
use crate::fmt::{counted, duration, moment};
use crate::observation::{Sender, Source};
use crate::time::{Span, Timestamp};

/// How many gaps a warning lists one by one.
const GAPS_LISTED: usize = 3;

/// For each daemon run, the intervals of it that the figures cover, in order. The list is empty
/// where the file does not tell, as for a fleet that an earlier release merged.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Coverage(pub BTreeMap<String, Vec<Span>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completeness {
    Whole,
    /// Messages are or may be missing, so sums are lower bounds.
    Part,
    /// Nothing is missing, and nothing was sent.
    Empty,
}

impl Snapshot {
    /// Marks it as a reading of a daemon that has been watching for the given span.
    pub fn set_run(&mut self, run: &str, watched: Span) {
        self.set_coverage(Coverage([(run.to_owned(), vec![watched])].into()));
    }

    pub(crate) fn coverage(&self) -> Coverage {
        let intervals = |run| match (self.intervals.get(run), self.span) {
            (Some(stated), _) => stated.clone(),
            (None, Some(span)) if self.runs.len() == 1 => vec![span],
            _ => Vec::new(),
        };
        Coverage(self.runs.iter().map(|run| (run.clone(), intervals(run))).collect())
    }

    /// Call this once the span is final, since intervals that follow from it are not stored.
    pub(super) fn set_coverage(&mut self, coverage: Coverage) {
        self.runs = coverage.0.keys().cloned().collect();
        self.intervals.clear();
        if self.coverage() != coverage {
            self.intervals = coverage.0;
            self.intervals.retain(|_, intervals| !intervals.is_empty());
        }
    }

    /// Of the table of `sender`, as for `Tally::table`. `None` if that direction is unknown.
    pub(crate) fn completeness(&self, sender: Option<Sender>) -> Option<Completeness> {
        let table = self.total.table(sender)?;
        Some(if table.partial || !self.why_messages_are_missing().is_empty() {
            Completeness::Part
        } else if table.messages() == 0 {
            Completeness::Empty
        } else {
            Completeness::Whole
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
        let neighbours = self.intervals.values().flat_map(|intervals| intervals.array_windows());
        let between =
            neighbours.map(|[before, after]| Span { start: before.end, end: after.start });
        causes.extend(describe_gaps("no daemon was watching", &self.unobserved));
        causes.extend(describe_gaps("no merged interval holds the time", &between.collect()));
        for (loss, what, noun) in [
            (Loss::CaptureGaps, "the capture has", "gap"),
            (Loss::DroppedPackets, "the kernel dropped", "packet"),
            (Loss::UnsizedMessages, "the packets did not show the size of", "encrypted message"),
        ] {
            if self.lost(loss) > 0 {
                causes.push(format!("{what} {}", counted(self.lost(loss), noun)));
            }
        }
        // Only beside a capture does traffic go on unseen: a connection that the relay refuses
        // carries nothing.
        let refused = self.lost(Loss::RefusedConnections);
        if refused > 0 && self.observed_by.contains(&Source::Capture) {
            causes.push(format!("--max-connections left out {}", counted(refused, "connection")));
        }
        causes
    }
}

impl Coverage {
    /// Intervals that are unknown may overlap, so they count as overlapping.
    pub fn overlapping_run(&self, other: &Self) -> Option<&String> {
        let overlap = |a: &Span, b: &Span| a.start < b.end && b.start < a.end || a == b;
        let (run, _) = self.0.iter().find(|(run, ours)| {
            let Some(theirs) = other.0.get(*run) else { return false };
            let is_unknown = ours.is_empty() || theirs.is_empty();
            is_unknown || ours.iter().any(|a| theirs.iter().any(|b| overlap(a, b)))
        })?;
        Some(run)
    }

    /// Intervals that adjoin become one.
    pub fn add(&mut self, other: &Self) {
        for (run, more) in &other.0 {
            let intervals = self.0.entry(run.clone()).or_default();
            intervals.extend(more);
            intervals.sort();
            intervals.dedup_by(|next, kept| {
                let adjoins = next.start <= kept.end;
                if adjoins {
                    kept.end = kept.end.max(next.end);
                }
                adjoins
            });
        }
    }

    /// When `run` was last read.
    pub fn end_of(&self, run: &str) -> Option<Timestamp> {
        Some(self.0.get(run)?.last()?.end)
    }

    /// When any run was last read.
    pub fn end(&self) -> Option<Timestamp> {
        self.0.keys().filter_map(|run| self.end_of(run)).max()
    }
}

/// The latest gaps, and how many came before them.
fn describe_gaps(cause: &str, gaps: &BTreeSet<Span>) -> Option<String> {
    let earlier = gaps.len().saturating_sub(GAPS_LISTED);
    let describe = |gap: &Span| {
        let length = duration(gap.duration().0);
        format!("from {} to {} ({length})", moment(gap.start), moment(gap.end))
    };
    let mut parts: Vec<_> = gaps.iter().skip(earlier).map(describe).collect();
    if earlier > 0 {
        parts.push(format!("and {} before", counted(earlier as u64, "time")));
    }
    (!parts.is_empty()).then(|| format!("{cause} {}", parts.join(", ")))
}
