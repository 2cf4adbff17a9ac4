//! Reads a trace's rows.

use std::io::{self, Read};

use super::columns::TraceColumns;
use super::header::TraceHeader;
use crate::catalog::{Edition, Name, Role};
use crate::fmt::counted;
use crate::formats::lines::{Lines, TextLine};
use crate::observation::Observation;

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
    pub(super) fn doubt_about_end(&self) -> Option<String> {
        let line = self.lines.number();
        (!self.lines.has_ending() && self.columns.may_be_cut()).then(|| {
            format!(
                "the trace's last line, {line}, has no line end, so its last value may be cut short"
            )
        })
    }

    /// Why the rows are only a part of the run. Known once they have been read.
    pub(super) fn why_partial(&self) -> impl Iterator<Item = String> {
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
