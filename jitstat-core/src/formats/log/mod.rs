//! Reads the tables that OpenJ9 prints, from logs and from pastes.
//!
//! Here the lines are put in order. Then `envelope` unwraps each, `line` recognises it, and
//! `scanner` adds it to a partial table, of one of the `processes`. `figures` makes a snapshot of the
//! table that is wanted.

mod figures;
mod line;
mod processes;
mod scanner;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::mem;
use std::num::NonZeroUsize;

use line::{FooterKind, TableLine};
use scanner::Scanner;

use super::envelope::Envelopes;
use super::lines::{Lines, TextLine};
use crate::catalog::Naming;
use crate::fmt::counted;
use crate::snapshot::Snapshot;

/// Holds the lines of some thousands of tables.
const MAX_HELD_BYTES: usize = 64 << 20;
const BYTES_PER_LINE: usize = 64;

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
    #[error(
        "its newest line comes first, and it has too many tables to turn round; pipe it through tac"
    )]
    TooLongToReverse,
    #[error("cannot read past line {line}: {error}")]
    Unreadable { line: u64, error: io::Error },
}

/// One table of a log.
#[derive(Debug)]
pub struct LogTable {
    pub snapshot: Snapshot,
    /// How many tables the log has.
    pub tables: usize,
    /// Otherwise each table holds the one before it, for all that the log shows.
    pub has_several_processes: bool,
    /// Two tables of a log that differ in this are of different processes.
    pub process: u64,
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
    let mut lines = Lines::new(input);
    let mut order = LineOrder::default();
    let mut envelopes = Envelopes::default();
    let mut scanner = Scanner::new(wanted, max_types.into());
    let mut scan = |text: &str, line| envelopes.open(text, &mut |text| scanner.scan(text, line));
    loop {
        let line = lines.number();
        match lines.next_line().map_err(|error| LogError::Unreadable { line, error })? {
            Some(TextLine::Text(text)) => order.push(text, line + 1, &mut scan)?,
            Some(TextLine::TooLong) => {}
            None => break,
        }
    }
    order.flush(&mut scan);
    envelopes.finish(&mut |text| scanner.scan(text, lines.number()));
    if scanner.is_comparison() {
        return Err(LogError::Comparison);
    }
    scanner.finish();
    let Scanner { kept, tables, has_several_processes, .. } = scanner;
    match (kept, wanted) {
        (Some(table), _) => Ok(LogTable {
            snapshot: figures::snapshot(&table, naming),
            tables,
            has_several_processes,
            process: table.process.number,
            first_skipped_line: table.first_skipped_line,
        }),
        (None, Some(wanted)) if tables > 0 => Err(LogError::NoSuchTable { wanted, tables }),
        (None, _) => Err(LogError::NoTable),
    }
}

/// Hands on a log's lines oldest first, though log stores export them newest first. It holds back
/// the lines that may be a table's, until two of them show the order.
#[derive(Default)]
struct LineOrder {
    is_newest_first: Option<bool>,
    held: Vec<(u64, String)>,
    held_bytes: usize,
    envelopes: Envelopes,
    previous: Option<TablePart>,
}

#[derive(Clone, Copy)]
enum TablePart {
    Title,
    Heading,
    Row,
    FirstFooter,
    LaterFooter,
}

impl LineOrder {
    fn push(
        &mut self,
        line: &str,
        number: u64,
        each: &mut dyn FnMut(&str, u64),
    ) -> Result<(), LogError> {
        if self.is_newest_first == Some(false) {
            each(line, number);
            return Ok(());
        }
        if self.inspect(line) {
            self.held_bytes += line.len() + BYTES_PER_LINE;
            self.held.push((number, line.to_owned()));
        }
        if self.held_bytes > MAX_HELD_BYTES {
            if self.is_newest_first == Some(true) {
                return Err(LogError::TooLongToReverse);
            }
            self.is_newest_first = Some(false);
        }
        if self.is_newest_first == Some(false) {
            self.flush(each);
        }
        Ok(())
    }

    fn flush(&mut self, each: &mut dyn FnMut(&str, u64)) {
        if self.is_newest_first == Some(true) {
            self.held.reverse();
        }
        for (number, line) in mem::take(&mut self.held) {
            each(&line, number);
        }
    }

    /// Learns the order if the line shows it, and returns whether the line may be a table's.
    fn inspect(&mut self, line: &str) -> bool {
        use TablePart::*;

        let mut matters = self.envelopes.has_pieces();
        self.envelopes.open(line, &mut |text| {
            let (recognised, _) = line::recognise(text);
            matters |= !matches!(recognised, TableLine::Other) || line::has_columns(text);
            let part = match recognised {
                TableLine::Title => Title,
                TableLine::Heading(_) => Heading,
                TableLine::Row(_) => Row,
                TableLine::Footer(footer) if footer.kind == FooterKind::Messages => FirstFooter,
                TableLine::Footer(_) => LaterFooter,
                _ => return,
            };
            // Rows do not show the order, since people sort them before they paste them.
            let is_newest_first = match (self.previous.replace(part), part) {
                (Some(Title), Heading) | (Some(FirstFooter), LaterFooter) => false,
                (Some(Heading), Title) | (Some(LaterFooter), FirstFooter) => true,
                _ => return,
            };
            self.is_newest_first.get_or_insert(is_newest_first);
        });
        matters || self.envelopes.has_pieces()
    }
}
