//! Opens a file or stdin, and tells by its first bytes what it is.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{anyhow, bail, ensure};
use jitstat_core::formats::trace::{self, TraceReader};
use jitstat_core::formats::{lines, snapshot};

use crate::capture::{self, CaptureError};
use crate::unpack;

/// Enough to tell any kind of input from the others.
const HEAD_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Empty,
    Snapshot,
    Trace,
    Capture,
    /// Or anything else.
    Log,
}

pub struct InputFile {
    pub kind: FileKind,
    pub head: Vec<u8>,
    /// Unpacked, and with its head.
    pub content: Box<dyn Read + Send>,
}

impl InputFile {
    /// `table` is what followed a `#`.
    pub fn open(path: &Path, table: Option<&str>) -> anyhow::Result<Self> {
        let mut content = BufReader::new(match unpack::is_stdin(path) {
            true => unpack::open(path)?,
            false => unpack::unpacked(capture::with_progress(File::open(path)?))?,
        });
        // After logrotate's copytruncate, there are as many as the file had bytes.
        while let length @ 1.. = lines::leading_nuls(content.fill_buf()?) {
            content.consume(length);
        }
        let (head, content) = unpack::peek(content, HEAD_BYTES)?;
        let kind = match &head[..] {
            [] => FileKind::Empty,
            head if capture::is_capture(head) => FileKind::Capture,
            head if unpack::is_tar(head) => bail!(CaptureError::Archive),
            head if snapshot::is_snapshot(head) => FileKind::Snapshot,
            // An application's output can resemble a trace's heading, so a malformed one may be a log.
            head if trace::is_trace(head) && TraceReader::new(head).is_ok() => FileKind::Trace,
            _ => FileKind::Log,
        };
        let has_tables = matches!(kind, FileKind::Log | FileKind::Empty);
        ensure!(table.is_none() || has_tables, "#N picks a table of a log, and this is no log");
        Ok(Self { kind, head, content: Box::new(content) })
    }
}

/// What is wrong with a file that is of no kind, if it looks meant as one.
pub fn diagnose(head: &[u8]) -> Option<anyhow::Error> {
    if trace::is_trace(head)
        && let Err(malformed) = TraceReader::new(head)
    {
        return Some(malformed.into());
    }
    if let Some(capture) = capture::misread(head) {
        return Some(capture.into());
    }
    let prose = || anyhow!("other text comes before the snapshot in it; keep only the JSON");
    snapshot::mentions_version(head).then(prose)
}
