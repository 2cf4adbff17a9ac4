//! Reads the tables that OpenJ9 prints, from logs and from pastes.
//!
//! Lines are put in `order`. A line loses its `envelope`, is recognised as an `item`, and goes to a `draft` of a table
//! that the `scanner` picks. Only the table that is wanted gets its `names` and `figures`.

mod draft;
mod envelope;
mod figures;
mod item;
mod known;
mod names;
mod order;
mod row;
mod scanner;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::num::NonZeroUsize;

use envelope::Envelopes;
use order::{Chronology, TooLongToReverse};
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
