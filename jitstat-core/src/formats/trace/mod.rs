//! Reads a trace, which has one row for each message. `writer` writes one.

mod line;
mod writer;

use std::io::{self, Read};
use std::sync::Arc;

use line::RowParser;
pub use line::TraceHeader;
pub use writer::TraceEncoder;

use super::lines::{Lines, TextLine};
use crate::catalog::{Edition, Naming};
use crate::fmt::counted;
use crate::observation::{Observation, Source};
use crate::recorder::{Origin, Recorder};
use crate::snapshot::Loss;
use crate::time::{Micros, Period, Timestamp, Window};

/// A spreadsheet's title rows may come before the heading.
const MAX_LINES_BEFORE_HEADING: usize = 20;
/// How many rows are counted at a time.
const BATCH: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("line {line}: {problem}")]
    Malformed { line: u64, problem: String },
    #[error("no heading with the columns sender, type and bytes; is this a trace?")]
    NoHeading,
    #[error("it has no times, so --from and --to cannot cut it")]
    NoTimes,
    #[error(
        "it does not state its start, so give --from and --to as times after its first message, like 10s"
    )]
    NoDates,
    #[error("cannot read past line {line}: {error}")]
    Unreadable { line: u64, error: io::Error },
}

pub struct ParsedRow<'a> {
    pub type_name: &'a str,
    /// Its `type_id` is 0, and its time counts from the first message.
    pub observation: Observation,
}

pub struct TraceReader<'a> {
    lines: Lines<'a>,
    header: TraceHeader,
    parser: RowParser,
    has_heading: bool,
    /// Of a trace without a heading: the row that showed its columns, and is still to be read.
    first_row: Option<String>,
}

/// Whether the first few KiB of an input are those of a trace, even of a malformed one.
pub fn is_trace(head: &[u8]) -> bool {
    let mut lines = Lines::new(head);
    for _ in 0..MAX_LINES_BEFORE_HEADING {
        let Ok(Some(line)) = lines.next_line() else { break };
        let TextLine::Text(line) = line else { continue };
        if RowParser::for_heading(line).is_some()
            || RowParser::for_recorded_row(line).is_some()
            || TraceHeader::default().read(line) == Ok(true)
        {
            return true;
        }
    }
    false
}

/// Whether it is a whole trace without a row.
pub fn is_blank(file: &[u8]) -> bool {
    TraceReader::new(file).is_ok_and(|mut trace| matches!(trace.next_row(), Ok(None)))
}

impl<'a> TraceReader<'a> {
    /// Reads up to the heading.
    pub fn new(input: impl Read + 'a) -> Result<Self, TraceError> {
        let mut lines = Lines::new(input);
        let mut header = TraceHeader::default();
        let mut other_lines = 0;
        while other_lines < MAX_LINES_BEFORE_HEADING {
            let Some((line, text)) = next_line(&mut lines)? else { break };
            let malformed = |problem| TraceError::Malformed { line, problem };
            if let Some(parser) = RowParser::for_recorded_row(text) {
                let first_row = Some(text.to_owned());
                return Ok(Self { lines, header, parser, has_heading: false, first_row });
            }
            if let Some(parser) = RowParser::for_heading(text).transpose().map_err(malformed)? {
                return Ok(Self { lines, header, parser, has_heading: true, first_row: None });
            }
            header.read(text).map_err(malformed)?;
            other_lines += usize::from(!is_blank_line(text) && !is_comment(text));
        }
        Err(TraceError::NoHeading)
    }

    /// As far as the trace has been read.
    pub fn header(&self) -> &TraceHeader {
        &self.header
    }

    pub fn next_row(&mut self) -> Result<Option<ParsedRow<'_>>, TraceError> {
        let observation = self.next_observation()?;
        Ok(observation
            .map(|observation| ParsedRow { type_name: &self.parser.type_name, observation }))
    }

    /// Counts the rows inside `period`. Connections end where the trace does, but not at a cut, nor
    /// those that it calls open.
    pub fn record(
        mut self,
        recorder: &Arc<Recorder>,
        naming: &Naming,
        period: Period,
    ) -> Result<(), TraceError> {
        let numbering = match &self.header {
            TraceHeader { numbering_unknown: true, .. } => naming.unstated(None).pending(),
            TraceHeader { edition, .. } => naming.declared(edition),
        };
        // A comment anywhere in the trace may state the version that was unknown at its start.
        let settle = |edition: &Edition| {
            if numbering.is_pending() && edition.protocol.is_some() {
                numbering.settle(&naming.declared(edition));
            }
        };
        let origin = Origin { source: Source::Trace, numbering: numbering.clone(), address: None };
        let mut feed = recorder.feed(origin);
        let start = self.header.start.unwrap_or_default();
        // Rows are in the order in which they were counted, so the first need not be the earliest.
        if let Some(start) = self.header.start {
            recorder.announce_held_back(start);
        }
        let mut filter =
            PeriodFilter { period, start: self.header.start, ..PeriodFilter::default() };
        let mut batch = Vec::with_capacity(BATCH);
        let mut roles_applied = 0;
        while let Some(mut observation) = self.next_observation()? {
            settle(&self.header.edition);
            let roles = &self.header.roles;
            if batch.len() == BATCH || roles.len() > roles_applied {
                feed.record(&batch);
                batch.clear();
            }
            if roles.len() > roles_applied {
                let current = numbering.settled().unwrap_or(&numbering);
                feed.renumber(Arc::new(current.with_roles(roles.clone())));
                roles_applied = roles.len();
            }
            observation.time = observation.time.map(|time| start + Micros(time.0));
            if filter.keeps(observation.time)? {
                observation.type_id = feed.type_named(&self.parser.type_name);
                batch.push(observation);
            }
        }
        settle(&self.header.edition);
        feed.record(&batch);
        recorder.set_uids(&self.header.uids);
        self.note_what_is_missing(recorder);
        if filter.has_passed_end || self.header.cut.is_some() || self.header.is_incomplete {
            feed.leave_open();
        } else {
            self.header.open.iter().for_each(|&connection| feed.forget(connection));
        }
        Ok(())
    }

    /// Takes in the comments before the next row. The row's type is left in the parser.
    fn next_observation(&mut self) -> Result<Option<Observation>, TraceError> {
        let first_row = self.first_row.take();
        loop {
            let next = match &first_row {
                Some(text) => Some((self.lines.number(), text.as_str())),
                None => next_line(&mut self.lines)?,
            };
            let Some((line, text)) = next else { return Ok(None) };
            let malformed = |problem| TraceError::Malformed { line, problem };
            if is_comment(text) {
                self.header.read(text).map_err(malformed)?;
            } else if !is_blank_line(text) {
                let parsed = self.parser.parse(text, self.header.has_json_names);
                if parsed.is_err() && matches!(RowParser::for_heading(text), Some(Ok(_))) {
                    let problem = "another trace begins here; keep them in separate files, and add them with jitstat merge";
                    return Err(malformed(problem.into()));
                }
                return parsed.map(Some).map_err(malformed);
            }
        }
    }

    /// Call this once the rows have been read.
    fn note_what_is_missing(&self, recorder: &Recorder) {
        let TraceHeader { lost_rows, has_missed, is_incomplete, ref cut, .. } = self.header;
        if !self.has_heading {
            recorder.note_missing("the trace has lost its start, as after a rotation".to_owned());
        }
        if lost_rows > 0 {
            recorder.losses().add(Loss::TraceRecords, lost_rows);
            recorder
                .note_missing(format!("the trace's writer dropped {}", counted(lost_rows, "row")));
        }
        if has_missed {
            recorder.note_missing(
                "the trace was recorded from a capture with gaps or dropped packets".to_owned(),
            );
        }
        if let Some(reason) = cut {
            recorder.note_missing(format!("the trace was cut: {reason}"));
        } else if is_incomplete && lost_rows == 0 {
            recorder.note_missing("the trace lacks its end: its daemon was killed or is still writing, or the file was cut or rotated");
        }
        if !self.lines.has_ending() && self.parser.may_be_cut() {
            let line = self.lines.number();
            recorder.note(format!(
                "the trace's last line, {line}, has no line end, so its last value may be cut short"
            ));
        }
    }
}

/// Applies `--from` and `--to`.
#[derive(Default)]
struct PeriodFilter {
    period: Period,
    /// As the trace states it.
    start: Option<Timestamp>,
    /// The time of the first row, and the period as counted from it.
    first: Option<(Timestamp, Window)>,
    has_passed_end: bool,
}

impl PeriodFilter {
    fn keeps(&mut self, time: Option<Timestamp>) -> Result<bool, TraceError> {
        if self.period.is_whole() {
            return Ok(true);
        }
        let time = time.ok_or(TraceError::NoTimes)?;
        let (first, window) = *self.first.get_or_insert_with(|| {
            let first = time.or_held_back(self.start);
            (first, self.period.window(first))
        });
        if self.period.needs_dates() && !first.is_wall_clock() {
            return Err(TraceError::NoDates);
        }
        self.has_passed_end |= window.ends_before(time.since(first));
        Ok(window.contains(time.since(first)))
    }
}

fn next_line<'a>(lines: &'a mut Lines<'_>) -> Result<Option<(u64, &'a str)>, TraceError> {
    let line = lines.number() + 1;
    match lines.next_line().map_err(|error| TraceError::Unreadable { line: line - 1, error })? {
        Some(TextLine::Text(text)) => Ok(Some((line, text))),
        Some(TextLine::TooLong) => Err(TraceError::Malformed {
            line,
            problem: "it is longer than 1 MiB; is this a trace?".into(),
        }),
        None => Ok(None),
    }
}

/// A spreadsheet saves an empty row as its separators. 0x1a is DOS's end of file, and a paste
/// may end in a code fence.
fn is_blank_line(line: &str) -> bool {
    line.bytes().all(|byte| b" \t,;|\"`\x1a".contains(&byte))
}

/// A row may start with a type like `#0123`, or with a spreadsheet's `#VALUE!`, which is an error.
fn is_comment(line: &str) -> bool {
    let rest = line.trim_start_matches(['"', ' ']).strip_prefix('#');
    rest.is_some_and(|rest| {
        let first_word = rest.split([' ', '\t', ',', ';', '|', '"']).next().unwrap_or("");
        first_word.is_empty() || first_word.contains('=')
    })
}
