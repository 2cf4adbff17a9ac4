//! Whether a snapshot's figures are all that was sent.

use super::{Loss, Snapshot};
use crate::fmt::{counted, duration, moment};
use crate::observation::{Sender, Source};
use crate::time::Span;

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
