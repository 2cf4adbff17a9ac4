//! Reads the tables that OpenJ9 prints, from logs and from pastes.

mod envelope;
mod figures;
mod line;
mod scanner;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::mem;
use std::num::NonZeroUsize;

use envelope::Envelopes;
use line::{FooterKind, TableLine};
use scanner::Scanner;

use super::lines::{Lines, TextLine};
use crate::catalog::Naming;
use crate::fmt::counted;
use crate::snapshot::Snapshot;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error(
        "it is no snapshot, trace or capture, and holds no table of JITServer messages; OpenJ9 prints one to stderr if TR_PrintJITServerMsgStats=1 is in its environment: a JVM at its exit, and a JITServer with -Xdump:jit:events=user on kill -3"
    )]
    NoTable,
    #[error("there is no table {wanted}: it has {}", counted(*.tables as u64, "table"))]
    NoSuchTable { wanted: NonZeroUsize, tables: usize },
    #[error(
        "it shows two tables side by side or as a diff; give each log as a file of its own, and compare them with jitstat diff"
    )]
    Comparison,
    #[error(transparent)]
    Reversed(#[from] TooLongToReverse),
    #[error("cannot read past line {line}: {error}")]
    Unreadable { line: u64, error: io::Error },
}

/// One table of a log.
#[derive(Debug)]
pub struct LogTable {
    pub snapshot: Snapshot,
    /// How many tables the log has.
    pub tables: usize,
    /// The line of the table's first row that lacks columns.
    pub first_skipped_line: Option<u64>,
}

/// Reads the `wanted` table, counting from 1, or else the last.
pub fn read(
    input: impl Read,
    wanted: Option<NonZeroUsize>,
    naming: &Naming,
    max_types: u16,
) -> Result<LogTable, LogError> {
    let (mut lines, mut chronology) = (Lines::new(input), Chronology::default());
    let (mut envelopes, mut scanner) =
        (Envelopes::default(), Scanner::new(wanted, max_types.into()));
    let mut scan = |text: &str, line| envelopes.open(text, |text| scanner.scan(text, line));
    loop {
        let line = lines.number();
        match lines.next_line().map_err(|error| LogError::Unreadable { line, error })? {
            Some(TextLine::Text(text)) => chronology.push(text, line + 1, &mut scan)?,
            Some(TextLine::TooLong) => {}
            None => break,
        }
    }
    chronology.flush(scan);
    envelopes.finish(|text| scanner.scan(text, lines.number()));
    if scanner.is_comparison() {
        return Err(LogError::Comparison);
    }
    match (scanner.finish(), wanted) {
        ((Some(draft), tables), _) => {
            let first_skipped_line = draft.first_skipped_line;
            Ok(LogTable { snapshot: figures::snapshot(draft, naming), tables, first_skipped_line })
        }
        ((None, tables @ 1..), Some(wanted)) => Err(LogError::NoSuchTable { wanted, tables }),
        _ => Err(LogError::NoTable),
    }
}

/// Holds the lines of some thousands of tables.
const MAX_HELD_BYTES: usize = 64 << 20;
const BYTES_PER_LINE: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error(
    "its newest line comes first, and it has too many tables to turn round; pipe it through tac"
)]
pub struct TooLongToReverse;

/// Holds back the lines that may be a table's, until two of them show the order.
#[derive(Default)]
pub struct Chronology {
    is_newest_first: Option<bool>,
    held: Vec<(u64, String)>,
    held_bytes: usize,
    envelopes: Envelopes,
    previous: Option<Landmark>,
}

/// The lines whose order no paste changes, as it may that of rows.
#[derive(Clone, Copy)]
enum Landmark {
    Title,
    Heading,
    Row,
    FirstFooter,
    LaterFooter,
}

impl Chronology {
    pub fn push(
        &mut self,
        line: &str,
        number: u64,
        mut each: impl FnMut(&str, u64),
    ) -> Result<(), TooLongToReverse> {
        if self.is_newest_first == Some(false) {
            each(line, number);
            return Ok(());
        }
        if self.inspect(line) {
            self.held_bytes += line.len() + BYTES_PER_LINE;
            self.held.push((number, line.to_owned()));
        }
        if self.held_bytes > MAX_HELD_BYTES && *self.is_newest_first.get_or_insert(false) {
            return Err(TooLongToReverse);
        }
        if self.is_newest_first == Some(false) {
            self.flush(each);
        }
        Ok(())
    }

    pub fn flush(&mut self, mut each: impl FnMut(&str, u64)) {
        if self.is_newest_first == Some(true) {
            self.held.reverse();
        }
        mem::take(&mut self.held).iter().for_each(|(number, line)| each(line, *number));
    }

    /// Whether the line may matter.
    fn inspect(&mut self, line: &str) -> bool {
        let mut matters = self.envelopes.has_pieces();
        self.envelopes.open(line, |text| {
            let landmark = match line::recognise(text).0 {
                TableLine::Title => Landmark::Title,
                TableLine::Heading(_) => Landmark::Heading,
                TableLine::Row(_) => Landmark::Row,
                TableLine::Footer(line) if line.kind == FooterKind::Messages => {
                    Landmark::FirstFooter
                }
                TableLine::Footer(_) => Landmark::LaterFooter,
                TableLine::Other => {
                    matters |= line::has_size_heading(text)
                        || line::find_sizes(text).is_some()
                        || line::find_name(text).is_some();
                    return;
                }
                TableLine::Fence | TableLine::Omission => return matters = true,
            };
            matters = true;
            let is_reversed = match (self.previous.replace(landmark), landmark) {
                (Some(Landmark::Title), Landmark::Heading) => false,
                (Some(Landmark::FirstFooter), Landmark::LaterFooter) => false,
                (Some(Landmark::Heading), Landmark::Title) => true,
                (Some(Landmark::LaterFooter), Landmark::FirstFooter) => true,
                _ => return,
            };
            self.is_newest_first.get_or_insert(is_reversed);
        });
        matters || self.envelopes.has_pieces()
    }
}
