//! Reads the tables that OpenJ9 prints, from logs and from pastes.
//!
//! A line loses its `envelope`, is recognised as an `item`, and goes to a `draft` of a table
//! that the `scanner` picks. Only the table that is wanted gets its `names` and `figures`.

mod draft;
mod envelope;
mod figures;
mod item;
mod names;
mod row;
mod scanner;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::num::NonZeroUsize;

use envelope::Envelopes;
use scanner::Scanner;

use super::lines::{Line, Lines};
use crate::catalog::Naming;
use crate::report::units::counted;
use crate::stats::Snapshot;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error(
        "it is no snapshot, trace or capture, and holds no table of JITServer messages; OpenJ9 prints one to stderr at shutdown if TR_PrintJITServerMsgStats=1 is in its environment"
    )]
    NoTable,
    #[error("there is no table {wanted}: it has {}", counted(*.tables as u64, "table"))]
    NoSuchTable { wanted: NonZeroUsize, tables: usize },
    #[error("cannot read past line {line}: {error}")]
    Unreadable { line: u64, error: io::Error },
}

/// One table of a log.
#[derive(Debug)]
pub struct Log {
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
) -> Result<Log, LogError> {
    let (mut lines, mut envelopes) = (Lines::new(input), Envelopes::default());
    let mut scanner = Scanner::new(wanted, max_types.into());
    loop {
        let line = lines.number();
        match lines.next_line().map_err(|error| LogError::Unreadable { line, error })? {
            Some(Line::Text(text)) => envelopes.open(text, |text| scanner.scan(text, line + 1)),
            Some(Line::TooLong) => {}
            None => break,
        }
    }
    envelopes.finish(|text| scanner.scan(text, lines.number()));
    match (scanner.finish(), wanted) {
        ((Some(draft), tables), _) => {
            let first_skipped_line = draft.first_skipped_line;
            Ok(Log { snapshot: figures::snapshot(draft, naming), tables, first_skipped_line })
        }
        ((None, tables @ 1..), Some(wanted)) => Err(LogError::NoSuchTable { wanted, tables }),
        _ => Err(LogError::NoTable),
    }
}
