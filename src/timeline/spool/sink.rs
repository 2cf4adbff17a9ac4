//! Writes whole records up to a limit, and counts those that it could not write.

use std::io::{self, Write};
use std::{fmt, mem};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::Output;
use crate::report::units;
use crate::tracepoints::tracepoint;

/// Kept free below the limit, for a file's ending and for what gzip may add.
const RESERVE: u64 = 1024;

/// Why nothing more is written.
#[derive(Debug)]
enum Stop {
    Limit,
    Failed(io::Error),
}

pub struct Sink {
    output: Output,
    gzip: bool,
    limit: u64,
    pending: String,
    pending_records: u64,
    stop: Option<Stop>,
    written: u64,
    lost: u64,
}

impl Sink {
    /// A name that ends in `.gz` is gzipped, and `limit` is then on the packed size.
    pub fn new(output: Output, limit: u64) -> Self {
        Self {
            gzip: output.path().extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gz")),
            output,
            limit,
            pending: String::new(),
            pending_records: 0,
            stop: None,
            written: 0,
            lost: 0,
        }
    }

    /// Adds the text that `format` appends, all of it or none. It stands for so many `records`.
    pub fn append(&mut self, records: u64, format: impl FnOnce(&mut String) -> fmt::Result) {
        let before = self.pending.len();
        // Writing to a string cannot fail.
        let _ = format(&mut self.pending);
        if self.pending.len() > self.output.chunk() || !self.has_room() {
            let text = self.pending.split_off(before);
            self.flush();
            self.pending.push_str(&text);
            if self.stop.is_none() && !self.has_room() {
                self.stop = Some(Stop::Limit);
                let path = self.output.path().display();
                tracepoint!(file_limit_reached(path, units::bytes(self.limit)));
            }
        }
        self.pending_records += records;
    }

    pub(super) fn output(&self) -> &Output {
        &self.output
    }

    pub(super) fn connect(&mut self) {
        self.output.await_reader().unwrap_or_else(|error| self.fail(error));
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.stop.is_some()
    }

    pub(super) fn lose(&mut self, records: u64) {
        self.lost += records;
    }

    /// The records written and lost since the last call.
    pub(super) fn take_counts(&mut self) -> (u64, u64) {
        (mem::take(&mut self.written), mem::take(&mut self.lost))
    }

    pub(super) fn flush(&mut self) {
        if self.stop.is_none() && !self.pending.is_empty() {
            let result = self.output.check_deadline().and_then(|()| self.write_pending());
            result.unwrap_or_else(|error| self.fail(error));
        }
        let count = if self.stop.is_none() { &mut self.written } else { &mut self.lost };
        *count += mem::take(&mut self.pending_records);
        self.pending.clear();
    }

    /// Writes what makes the file complete, even after it has stopped taking records.
    pub(super) fn end(mut self, ending: String) -> io::Result<()> {
        self.pending = ending;
        if self.output.length() > 0
            && !self.pending.is_empty()
            && let Err(error) = self.write_pending()
        {
            self.fail(error);
        }
        match self.stop {
            Some(Stop::Failed(error)) => Err(error),
            Some(Stop::Limit) | None => Ok(()),
        }
    }

    fn has_room(&self) -> bool {
        self.output.length() + self.pending.len() as u64 + RESERVE <= self.limit
    }

    /// Each chunk is a gzip member of its own, so the file is complete after every write.
    fn write_pending(&mut self) -> io::Result<()> {
        if !self.gzip {
            return self.output.write(self.pending.as_bytes());
        }
        let mut member = GzEncoder::new(Vec::new(), Compression::new(2));
        member.write_all(self.pending.as_bytes())?;
        self.output.write(&member.finish()?)
    }

    fn fail(&mut self, error: io::Error) {
        if !matches!(self.stop, Some(Stop::Failed(_))) {
            let consequence = "the remaining records are counted as lost";
            let path = self.output.path().display();
            tracepoint!(write_failed(path, format_args!("{error}; {consequence}")));
            self.stop = Some(Stop::Failed(error));
        }
    }
}
