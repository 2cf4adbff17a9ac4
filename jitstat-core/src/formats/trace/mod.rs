//! Reads a trace: one row for each message.

mod line;

use std::io::{self, Read};
use std::sync::Arc;

use line::TraceColumns;
pub use line::{FORMAT_VERSION, TraceHeader};

use super::lines::{Lines, TextLine};
use crate::catalog::{Edition, Name, Naming, Role};
use crate::fmt::counted;
use crate::observation::{Observation, Source};
use crate::recorder::{Origin, Recorder};
use crate::snapshot::Loss;
use crate::time::{Micros, Period};

/// A spreadsheet's title rows may come before the heading.
const MAX_LINES_BEFORE_HEADING: usize = 20;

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
    /// As far as it is known at this row.
    pub edition: &'a Edition,
    pub roles: &'a [(Name, Role)],
}

pub struct TraceReader<R> {
    lines: Lines<R>,
    header: TraceHeader,
    columns: TraceColumns,
    type_name: String,
    has_heading: bool,
    /// Of a trace without a heading: the row that showed its columns.
    first_row: Option<String>,
}

/// Whether the first few KiB of an input are those of a trace, even of a malformed one.
pub fn is_trace(head: &[u8]) -> bool {
    let mut lines = Lines::new(head);
    for _ in 0..MAX_LINES_BEFORE_HEADING {
        let Ok(Some(line)) = lines.next_line() else { break };
        let TextLine::Text(line) = line else { continue };
        if TraceColumns::find(line).is_some()
            || TraceColumns::of_recorded_row(line).is_some()
            || TraceHeader::default().read(line) == Ok(true)
        {
            return true;
        }
    }
    false
}

impl<R: Read> TraceReader<R> {
    pub fn new(input: R) -> Result<Self, TraceError> {
        let (mut lines, mut header) = (Lines::new(input), TraceHeader::default());
        let mut other_lines = 0;
        while other_lines < MAX_LINES_BEFORE_HEADING {
            let Some((line, text)) = next_line(&mut lines)? else { break };
            let malformed = |problem| TraceError::Malformed { line, problem };
            let found = match TraceColumns::of_recorded_row(text) {
                Some(columns) => Some((columns, Some(text.to_owned()))),
                None => {
                    TraceColumns::find(text).transpose().map_err(malformed)?.map(|it| (it, None))
                }
            };
            if let Some((columns, first_row)) = found {
                let (has_heading, type_name) = (first_row.is_none(), String::new());
                return Ok(Self { lines, header, columns, type_name, has_heading, first_row });
            }
            header.read(text).map_err(malformed)?;
            other_lines += usize::from(!is_blank(text) && !is_comment(text));
        }
        Err(TraceError::NoHeading)
    }

    /// As far as the trace has been read.
    pub fn header(&self) -> &TraceHeader {
        &self.header
    }

    pub fn next_row(&mut self) -> Result<Option<ParsedRow<'_>>, TraceError> {
        let first_row = self.first_row.take().map(|text| (self.lines.number(), text));
        loop {
            let (line, text) = match &first_row {
                Some((line, text)) => (*line, &**text),
                None => match next_line(&mut self.lines)? {
                    Some(next) => next,
                    None => return Ok(None),
                },
            };
            let malformed = |problem| TraceError::Malformed { line, problem };
            if is_comment(text) {
                self.header.read(text).map_err(malformed)?;
            } else if !is_blank(text) {
                let parsed =
                    self.columns.parse(text, self.header.has_json_names, &mut self.type_name);
                let observation = parsed.map_err(|problem| match TraceColumns::find(text) {
                    Some(Ok(_)) => malformed("another trace begins here; keep them in separate files, and add them with jitstat merge".into()),
                    _ => malformed(problem),
                })?;
                let (type_name, edition) = (&self.type_name, &self.header.edition);
                return Ok(Some(ParsedRow {
                    type_name,
                    observation,
                    edition,
                    roles: &self.header.roles,
                }));
            }
        }
    }

    /// Known once the rows have been read.
    fn doubt_about_end(&self) -> Option<String> {
        let line = self.lines.number();
        (!self.lines.has_ending() && self.columns.may_be_cut()).then(|| {
            format!(
                "the trace's last line, {line}, has no line end, so its last value may be cut short"
            )
        })
    }

    /// Why the rows are only a part of the run. Known once they have been read.
    fn why_partial(&self) -> impl Iterator<Item = String> {
        let TraceHeader { cut, lost_rows, has_missed, .. } = &self.header;
        let causes = [
            (!self.has_heading)
                .then(|| "the trace has lost its start, as after a rotation".to_owned()),
            (*lost_rows > 0)
                .then(|| format!("the trace's writer dropped {}", counted(*lost_rows, "row"))),
            has_missed.then(|| "the trace was recorded from a capture with gaps".to_owned()),
            cut.as_ref().map(|reason| format!("the trace was cut: {reason}")),
        ];
        causes.into_iter().flatten()
    }
}

fn next_line<R: Read>(lines: &mut Lines<R>) -> Result<Option<(u64, &str)>, TraceError> {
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
fn is_blank(line: &str) -> bool {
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
