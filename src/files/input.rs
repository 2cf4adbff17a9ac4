//! Opens any input, and tells by its content what it is.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};

use super::log::{self, LogError};
use super::trace::{self, TraceReader};
use super::{snapshot, unpack};
use crate::catalog::Naming;
use crate::cli::values;
use crate::observation::Window;
use crate::source::capture::{self, PacketOptions};
use crate::source::grpc::client::{self, TlsOptions};
use crate::stats::{Limits, Recorder, Snapshot};

const DAEMON_SCHEME: &str = "grpc://";
/// Enough to tell any kind of input from the others.
const HEAD_BYTES: usize = 64 * 1024;
const OTHER_PACKING: [(&[u8], &str); 5] = [
    (b"\x28\xb5\x2f\xfd", "zstd -dc"),
    (b"\xfd7zXZ\0", "xz -dc"),
    (b"BZh9", "bzip2 -dc"),
    (b"\x04\x22\x4d\x18", "lz4 -dc"),
    (b"PK\x03\x04", "unzip -p"),
];

/// The settings with which inputs are read.
#[derive(Debug)]
pub struct InputReader {
    pub naming: Naming,
    pub limits: Limits,
    pub max_snapshot_bytes: u64,
    pub packets: PacketOptions,
    pub tls: TlsOptions,
}

#[derive(Debug)]
pub struct Input {
    pub snapshot: Snapshot,
    /// For stderr. They are about the file, so the snapshot does not keep them.
    pub remarks: Vec<String>,
}

/// What an INPUT argument refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location<'a> {
    Daemon(&'a str),
    /// A file or stdin, and the digits of `#2`.
    File(&'a Path, Option<&'a str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Snapshot,
    Trace,
    Capture,
    Log,
}

impl<'a> Location<'a> {
    /// A file that exists is meant, whatever its name looks like.
    pub fn of(input: &'a Path) -> Self {
        if let Some(address) = input.to_str().and_then(|text| text.strip_prefix(DAEMON_SCHEME)) {
            return Self::Daemon(address.trim_end_matches('/'));
        }
        let bytes = input.as_os_str().as_bytes();
        let numbered = bytes.iter().rposition(|&byte| byte == b'#').and_then(|at| {
            let digits = str::from_utf8(&bytes[at + 1..]).ok()?;
            let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
            is_number.then(|| Self::File(Path::new(OsStr::from_bytes(&bytes[..at])), Some(digits)))
        });
        numbered.filter(|_| !input.exists()).unwrap_or(Self::File(input, None))
    }

    pub fn is_stdin(self) -> bool {
        matches!(self, Self::File(path, _) if unpack::is_stdin(path))
    }
}

impl InputReader {
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Errors name the input.
    pub fn read(&self, input: &Path) -> anyhow::Result<Input> {
        self.read_within(input, Window::default())
    }

    /// Only a trace or a capture can be read in part.
    pub fn read_within(&self, input: &Path, window: Window) -> anyhow::Result<Input> {
        const UNCUT: &str = "--from and --to cut only traces and captures; for an interval, give an earlier reading with --since";
        let read = || match Location::of(input) {
            Location::Daemon(address) => {
                ensure!(window.is_whole(), UNCUT);
                Ok(Input { snapshot: self.fetch(address)?, remarks: Vec::new() })
            }
            Location::File(path, table) => {
                let (kind, head, content) = open(path, table)?;
                let snapshot = match kind {
                    Kind::Trace | Kind::Capture => {
                        let recorder = Recorder::new(self.limits);
                        self.record(kind, content, &recorder, window)?;
                        recorder.snapshot()
                    }
                    _ if !window.is_whole() => bail!(UNCUT),
                    Kind::Snapshot => snapshot::read(content, self.max_snapshot_bytes)?,
                    Kind::Log => return self.read_log(content, &head, path, table),
                };
                Ok(Input { snapshot, remarks: Vec::new() })
            }
        };
        read().with_context(|| cannot_read(input))
    }

    /// Reads the messages of a trace or a capture into `recorder`, and refuses any other input.
    pub fn replay(
        &self,
        input: &Path,
        recorder: &Arc<Recorder>,
        window: Window,
    ) -> anyhow::Result<()> {
        let replay = || match Location::of(input) {
            Location::Daemon(_) => bail!("a daemon keeps only totals; start it with --timeline"),
            Location::File(path, table) => {
                let (kind, head, content) = open(path, table)?;
                refuse_malformed_trace(&head)?;
                self.record(kind, content, recorder, window)
            }
        };
        replay().with_context(|| cannot_read(input))
    }

    fn fetch(&self, address: &str) -> anyhow::Result<Snapshot> {
        let address = values::address(address).map_err(anyhow::Error::msg)?;
        let json = client::fetch_snapshot_json(&address, &self.tls, self.max_snapshot_bytes)?;
        Ok(snapshot::read(json.as_bytes(), self.max_snapshot_bytes)?)
    }

    fn record(
        &self,
        kind: Kind,
        content: impl Read,
        recorder: &Arc<Recorder>,
        window: Window,
    ) -> anyhow::Result<()> {
        match kind {
            Kind::Trace => Ok(TraceReader::new(content)?.record(recorder, &self.naming, window)?),
            Kind::Capture => {
                Ok(capture::read(content, recorder, &self.naming, &self.packets.options(window))?)
            }
            Kind::Snapshot | Kind::Log => bail!(
                "it is no trace or capture, and snapshots and logs hold only totals; make a trace with jitstatd --record"
            ),
        }
    }

    fn read_log(
        &self,
        content: impl Read,
        head: &[u8],
        path: &Path,
        table: Option<&str>,
    ) -> anyhow::Result<Input> {
        let wanted = table.map(|digits| digits.parse::<NonZeroUsize>()).transpose();
        let wanted = wanted.map_err(|_| anyhow!("a log's tables count from 1"))?;
        let log = log::read(content, wanted, &self.naming, self.limits.types);
        if matches!(log, Err(LogError::NoTable)) {
            refuse_malformed_trace(head)?;
            ensure!(
                !snapshot::mentions_version(head),
                "other text comes before the snapshot in it; keep only the JSON"
            );
        }
        let (log, name) = (log?, name(path));
        let mut remarks = Vec::new();
        if log.tables > 1 && wanted.is_none() {
            let tables = log.tables;
            let first =
                if unpack::is_stdin(path) { "-- -".to_owned() } else { path.display().to_string() };
            remarks.push(format!(
                "{name} has {tables} tables, and this is the last; pick another with {first}#1"
            ));
        }
        if let Some(line) = log.first_skipped_line {
            remarks.push(format!("{name}, line {line}: skipped a row that lacks columns"));
        }
        Ok(Input { snapshot: log.snapshot, remarks })
    }
}

/// How messages speak of an input.
pub fn name(input: &Path) -> String {
    if unpack::is_stdin(input) { "stdin".to_owned() } else { input.display().to_string() }
}

fn cannot_read(input: &Path) -> String {
    format!("cannot read {}", name(input))
}

/// What it is, its first bytes, and all of it.
fn open(path: &Path, table: Option<&str>) -> anyhow::Result<(Kind, Vec<u8>, impl Read + use<>)> {
    let content = match unpack::is_stdin(path) {
        true => unpack::open(path)?,
        false => unpack::unpacked(capture::with_progress(File::open(path)?))?,
    };
    let (head, content) = unpack::peek(content, HEAD_BYTES)?;
    if let Some((_, command)) = OTHER_PACKING.iter().find(|(magic, _)| head.starts_with(magic)) {
        bail!("only gzip is unpacked; pipe it through `{command}` and give - as the input");
    }
    let kind = match &head[..] {
        [] => bail!(
            "it is empty; OpenJ9 prints its table to stderr, and only with TR_PrintJITServerMsgStats=1 in its environment"
        ),
        head if capture::is_capture(head) => Kind::Capture,
        head if snapshot::is_snapshot(head) => Kind::Snapshot,
        // An application's output can resemble a trace's heading, so a malformed one may be a log.
        head if trace::is_trace(head) && TraceReader::new(head).is_ok() => Kind::Trace,
        _ => Kind::Log,
    };
    ensure!(table.is_none() || kind == Kind::Log, "#N picks a table of a log, and this is no log");
    Ok((kind, head, content))
}

fn refuse_malformed_trace(head: &[u8]) -> anyhow::Result<()> {
    if trace::is_trace(head) {
        TraceReader::new(head)?;
    }
    Ok(())
}
