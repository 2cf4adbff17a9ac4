//! Reads a trace: one row for each message.

mod columns;
mod header;

use std::io::{self, Read};
use std::sync::Arc;

use columns::Columns;
pub use header::{FORMAT_VERSION, Header};

use super::lines::{Line, Lines};
use crate::catalog::{Edition, Naming};
use crate::observation::{Observation, Source, Window};
use crate::stats::{Loss, Origin, Recorder};

/// A spreadsheet's title rows may come before the heading.
const MAX_LINES_BEFORE_HEADING: usize = 20;
const BATCH: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("line {line}: {problem}")]
    Malformed { line: u64, problem: String },
    #[error("no heading with the columns sender, type and bytes; is this a trace?")]
    NoHeading,
    #[error("it has no times, so --from and --to cannot cut it")]
    NoTimes,
    #[error("cannot read past line {line}: {error}")]
    Unreadable { line: u64, error: io::Error },
}

pub struct Row<'a> {
    pub type_name: &'a str,
    /// Its `type_id` is 0, and its time counts from the first message.
    pub observation: Observation,
    /// As far as it is known at this row.
    pub edition: &'a Edition,
}

pub struct TraceReader<R> {
    lines: Lines<R>,
    header: Header,
    columns: Columns,
    type_name: String,
}

/// Whether the first few KiB of an input are those of a trace, even of a malformed one.
pub fn is_trace(head: &[u8]) -> bool {
    let mut lines = Lines::new(head);
    for _ in 0..MAX_LINES_BEFORE_HEADING {
        match lines.next_line() {
            Ok(Some(Line::Text(line))) if Columns::find(line).is_some() => return true,
            Ok(Some(Line::Text(line))) if Header::default().read(line) == Ok(true) => return true,
            Ok(Some(_)) => {}
            Ok(None) | Err(_) => break,
        }
    }
    false
}

impl<R: Read> TraceReader<R> {
    pub fn new(input: R) -> Result<Self, TraceError> {
        let (mut lines, mut header) = (Lines::new(input), Header::default());
        let mut other_lines = 0;
        while other_lines < MAX_LINES_BEFORE_HEADING {
            let Some((line, text)) = next_line(&mut lines)? else { break };
            let malformed = |problem| TraceError::Malformed { line, problem };
            if let Some(columns) = Columns::find(text) {
                let columns = columns.map_err(malformed)?;
                return Ok(Self { lines, header, columns, type_name: String::new() });
            }
            header.read(text).map_err(malformed)?;
            other_lines += usize::from(!is_blank(text) && !is_comment(text));
        }
        Err(TraceError::NoHeading)
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, TraceError> {
        while let Some((line, text)) = next_line(&mut self.lines)? {
            if is_comment(text) {
                self.header
                    .read(text)
                    .map_err(|problem| TraceError::Malformed { line, problem })?;
            } else if !is_blank(text) {
                let parsed = self.columns.parse(text, &mut self.type_name);
                let observation =
                    parsed.map_err(|problem| TraceError::Malformed { line, problem })?;
                return Ok(Some(Row {
                    type_name: &self.type_name,
                    observation,
                    edition: &self.header.edition,
                }));
            }
        }
        Ok(None)
    }

    /// Counts the rows inside `window`. Connections end where the trace does, but not at a cut.
    pub fn record(
        mut self,
        recorder: &Arc<Recorder>,
        naming: &Naming,
        window: Window,
    ) -> Result<(), TraceError> {
        let numbering = match &self.header {
            Header { numbering_unknown: true, .. } => naming.unstated(None).pending(),
            Header { edition, .. } => naming.declared(edition),
        };
        let mut feed = recorder.feed(Origin {
            source: Source::Trace,
            numbering: numbering.clone(),
            address: None,
        });
        let settle = |edition: &Edition| {
            if numbering.is_pending() && edition.protocol.is_some() {
                numbering.settle(&naming.declared(edition));
            }
        };
        let start_us = self.header.start_us.unwrap_or(0);
        let (mut batch, mut first_us, mut cut) = (Vec::with_capacity(BATCH), None, false);
        while let Some(Row { type_name, mut observation, edition }) = self.next_row()? {
            settle(edition);
            if !window.is_whole() {
                let time_us = observation.time_us.ok_or(TraceError::NoTimes)?;
                let offset_us = time_us.saturating_sub(*first_us.get_or_insert(time_us));
                cut |= window.ends_before(offset_us);
                if !window.contains(offset_us) {
                    continue;
                }
            }
            observation.type_id = feed.type_named(type_name);
            observation.time_us =
                observation.time_us.map(|time_us| time_us.saturating_add(start_us));
            batch.push(observation);
            if batch.len() == BATCH {
                feed.record(&batch);
                batch.clear();
            }
        }
        settle(&self.header.edition);
        feed.record(&batch);
        recorder.losses().add(Loss::TraceRecords, self.header.lost_rows);
        if cut {
            feed.leave_open();
        }
        Ok(())
    }
}

fn next_line<R: Read>(lines: &mut Lines<R>) -> Result<Option<(u64, &str)>, TraceError> {
    let line = lines.number() + 1;
    match lines.next_line().map_err(|error| TraceError::Unreadable { line: line - 1, error })? {
        Some(Line::Text(text)) => Ok(Some((line, text))),
        Some(Line::TooLong) => Err(TraceError::Malformed {
            line,
            problem: "it is longer than 1 MiB; is this a trace?".into(),
        }),
        None => Ok(None),
    }
}

/// A spreadsheet saves an empty row as its separators. 0x1a is DOS's end of file.
fn is_blank(line: &str) -> bool {
    line.bytes().all(|byte| b" \t,;|\"\x1a".contains(&byte))
}

/// A row may start with a type like `#0123`, or with a spreadsheet's `#VALUE!`, which is an error.
fn is_comment(line: &str) -> bool {
    let rest = line.trim_start_matches(['"', ' ']).strip_prefix('#');
    rest.is_some_and(|rest| {
        let first_word = rest.split([' ', '\t', ',', ';', '|', '"']).next().unwrap_or("");
        first_word.is_empty() || first_word.contains('=')
    })
}
