//! Counts a trace's rows.

use std::io::Read;
use std::sync::Arc;

use super::header::TraceHeader;
use super::reader::{ParsedRow, TraceError, TraceReader};
use crate::catalog::{Edition, Name, Naming, Role};
use crate::observation::Source;
use crate::recorder::{Origin, Recorder};
use crate::snapshot::Loss;
use crate::time::{Micros, Period};

const BATCH: usize = 1024;

impl<R: Read> TraceReader<R> {
    /// Counts the rows inside `period`. Connections end where the trace does, but not at a cut.
    pub fn record(
        mut self,
        recorder: &Arc<Recorder>,
        naming: &Naming,
        period: impl Into<Period>,
    ) -> Result<(), TraceError> {
        let period = period.into();
        let numbering = match self.header() {
            TraceHeader { numbering_unknown: true, .. } => naming.unstated(None).pending(),
            TraceHeader { edition, .. } => naming.declared(edition),
        };
        let origin = Origin { source: Source::Trace, numbering: numbering.clone(), address: None };
        let mut feed = recorder.feed(origin);
        // Only OpenJ9's traffic states its version late, and only other compilers declare roles.
        let settle = |edition: &Edition| {
            if numbering.is_pending() && edition.protocol.is_some() {
                numbering.settle(&naming.declared(edition));
            }
        };
        let with_roles = |roles: &[(Name, Role)]| {
            Arc::new(numbering.settled().unwrap_or(&numbering).with_roles(roles.to_vec()))
        };
        let start = self.header().start.unwrap_or_default();
        let (mut batch, mut window, mut is_past_window) = (Vec::with_capacity(BATCH), None, false);
        let mut roles_applied = 0;
        while let Some(ParsedRow { type_name, mut observation, edition, roles }) =
            self.next_row()?
        {
            settle(edition);
            if batch.len() == BATCH || roles.len() > roles_applied {
                feed.record(&batch);
                batch.clear();
            }
            if roles.len() > roles_applied {
                feed.renumber(with_roles(roles));
                roles_applied = roles.len();
            }
            observation.time = observation.time.map(|time| start + Micros(time.0));
            if !period.is_whole() {
                let time = observation.time.ok_or(TraceError::NoTimes)?;
                let (first, window) = *window.get_or_insert_with(|| (time, period.window(time)));
                if period.needs_dates() && !first.is_wall_clock() {
                    return Err(TraceError::NoDates);
                }
                is_past_window |= window.ends_before(time.since(first));
                if !window.contains(time.since(first)) {
                    continue;
                }
            }
            observation.type_id = feed.type_named(type_name);
            batch.push(observation);
        }
        settle(&self.header().edition);
        feed.record(&batch);
        recorder.losses().add(Loss::TraceRecords, self.header().lost_rows);
        self.why_partial().for_each(|cause| recorder.note_missing(cause));
        self.doubt_about_end().into_iter().for_each(|doubt| recorder.note(doubt));
        if is_past_window || self.header().cut.is_some() {
            feed.leave_open();
        }
        Ok(())
    }
}
