//! One side of a comparison has one or more of these.

use crate::observation::Sender;
use crate::snapshot::{Snapshot, Table};

/// One input, under the name that the user gave it.
#[derive(Clone, Debug)]
pub struct ComparedRun {
    pub label: String,
    pub snapshot: Snapshot,
    /// The label of an earlier reading that has been subtracted.
    pub(super) since: Option<String>,
}

impl ComparedRun {
    pub fn new(label: String, snapshot: Snapshot) -> Self {
        Self { label, snapshot, since: None }
    }

    /// Its label, and what has been subtracted.
    pub(super) fn name(&self) -> String {
        match &self.since {
            Some(earlier) => format!("{} since {earlier}", self.label),
            None => self.label.clone(),
        }
    }

    pub(super) fn has_table(
        &self,
        senders: &[Option<Sender>],
        wanted: impl Fn(&Table) -> bool,
    ) -> bool {
        senders.iter().filter_map(|&sender| self.snapshot.total.table(sender)).any(wanted)
    }

    /// `None` unless it is known, and not 0, for each of `senders`.
    pub(super) fn compilations(&self, senders: &[Option<Sender>]) -> Option<u64> {
        let counts = senders.iter().map(|&sender| self.snapshot.total.compilation_count(sender));
        counts.min().flatten()
    }
}
