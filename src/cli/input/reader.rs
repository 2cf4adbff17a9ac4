//! Reads inputs of every kind into snapshots.

use std::io::Read;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use jitstat_core::catalog::Naming;
use jitstat_core::formats::log::{self, LogError};
use jitstat_core::formats::snapshot;
use jitstat_core::formats::trace::TraceReader;
use jitstat_core::formats::verbose_log::VerboseLog;
use jitstat_core::recorder::{Limits, Recorder};
use jitstat_core::snapshot::{Scope, Snapshot};
use jitstat_core::time::Period;

use super::file::{FileKind, InputFile, diagnose};
use super::http;
use super::location::{Location, identity, name, names};
use crate::capture::CaptureFile;
use crate::flags::{PacketFlags, values};
use crate::grpc::client;
use crate::tls::TlsFlags;
use crate::{capture, unpack};

const EMPTY: &str =
    "it is empty; see what the program that was to write it said, and whether it has ended";

/// The settings with which inputs are read. Its errors name the input.
#[derive(Debug)]
pub struct InputReader {
    pub naming: Naming,
    pub limits: Limits,
    pub max_snapshot_bytes: u64,
    pub packets: PacketFlags,
    pub tls: TlsFlags,
    /// Whether the bodies of a capture's messages are read.
    pub inspect: bool,
    /// The type that is counted for each method and by its arguments, which takes a capture.
    pub focus: Option<String>,
    pub method_names: VerboseLog,
}

#[derive(Debug, Default)]
pub struct Input {
    pub snapshot: Snapshot,
    /// For stderr. They are about the file, so the snapshot does not keep them.
    pub remarks: Vec<String>,
    /// Of a log's table.
    pub process: Option<LogProcess>,
    /// It is the last table of a log that has other processes' too, and the user has not picked it.
    pub leaves_out_processes: bool,
}

/// One of the processes that wrote to a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogProcess {
    file: (u64, u64),
    number: u64,
}

impl Input {
    fn live(mut self) -> Self {
        self.snapshot.set_live(true);
        self
    }

    /// Whether both are tables of one log, which shows that they are of two processes.
    pub fn is_of_another_process_than(&self, other: &Self) -> bool {
        self.process.zip(other.process).is_some_and(|(a, b)| a.file == b.file && a != b)
    }
}

impl From<Snapshot> for Input {
    fn from(snapshot: Snapshot) -> Self {
        Self { snapshot, ..Self::default() }
    }
}

impl InputReader {
    pub fn read(&self, input: &Path) -> anyhow::Result<Input> {
        self.read_within(&[input.to_owned()], Period::default())
    }

    /// One input, or the files of one capture. Only a trace or a capture can be read in part.
    pub fn read_within(&self, inputs: &[PathBuf], period: Period) -> anyhow::Result<Input> {
        let mut input = match inputs {
            [input] => self.read_one(input, period).with_context(|| cannot_read(input))?,
            _ => {
                let recorder = Recorder::new(self.limits);
                self.record_captures(inputs, &recorder, period)?;
                recorder.snapshot().into()
            }
        };
        self.method_names.name_methods(&mut input.snapshot);
        Ok(input)
    }

    /// Reads the messages of a trace, or of the files of a capture, and refuses any other input.
    pub fn replay_all(&self, inputs: &[PathBuf], recorder: &Arc<Recorder>) -> anyhow::Result<()> {
        let [input] = inputs else {
            return self.record_captures(inputs, recorder, Period::default());
        };
        let replay = || match Location::of(input) {
            Location::File(path, table) => {
                self.record(InputFile::open(path, table)?, recorder, Period::default())
            }
            _ => bail!("a daemon keeps only totals; start it with --timeline"),
        };
        replay().with_context(|| cannot_read(input))
    }

    fn read_one(&self, input: &Path, period: Period) -> anyhow::Result<Input> {
        const UNCUT: &str = "--from and --to cut only traces and captures; for an interval, give an earlier reading with --since";
        const NO_BODIES: &str = "--type with --by method or --repeats needs a capture, since nothing else keeps the bodies of messages; make one with tcpdump -s 0 -w FILE";
        let (path, table) = match Location::of(input) {
            Location::File(path, table) => (path, table),
            _ if self.focus.is_some() => bail!(NO_BODIES),
            _ if !period.is_whole() => bail!(UNCUT),
            Location::Grpc(address) => return self.fetch_by_grpc(address).map(Input::live),
            Location::Http(url) => return self.fetch_by_http(url).map(Input::live),
        };
        let file = InputFile::open(path, table)?;
        match file.kind {
            FileKind::Empty => bail!(EMPTY),
            kind if kind != FileKind::Capture && self.focus.is_some() => {
                Err(diagnose(&file.head).unwrap_or(anyhow!(NO_BODIES)))
            }
            FileKind::Trace | FileKind::Capture => {
                let recorder = Recorder::new(self.limits);
                self.record(file, &recorder, period)?;
                Ok(recorder.snapshot().into())
            }
            _ if !period.is_whole() => bail!(UNCUT),
            FileKind::Snapshot => self.read_snapshot(file.content),
            FileKind::Log => self.read_log(file, path, table),
        }
    }

    fn read_snapshot(&self, json: impl Read) -> anyhow::Result<Input> {
        Ok(snapshot::read(json, self.max_snapshot_bytes)?.into())
    }

    fn fetch_by_grpc(&self, address: &str) -> anyhow::Result<Input> {
        let address = values::address(address).map_err(anyhow::Error::msg)?;
        let json = client::fetch_snapshot_json(&address, &self.tls, self.max_snapshot_bytes)?;
        self.read_snapshot(json.as_bytes())
    }

    fn fetch_by_http(&self, url: &str) -> anyhow::Result<Input> {
        self.read_snapshot(&*http::fetch_json(url, Scope::All, self.max_snapshot_bytes)?)
    }

    fn record(
        &self,
        file: InputFile,
        recorder: &Arc<Recorder>,
        period: Period,
    ) -> anyhow::Result<()> {
        match file.kind {
            FileKind::Trace => {
                TraceReader::new(file.content)?.record(recorder, &self.naming, period)?
            }
            FileKind::Capture => {
                self.prepare_for_capture(recorder);
                capture::read(file.content, recorder, &self.naming, &self.packets.options(period))?;
            }
            FileKind::Empty => bail!(EMPTY),
            kind => {
                let totals = || {
                    anyhow!(
                        "it is no trace or capture, and snapshots and logs hold only totals; make a trace with jitstatd --record"
                    )
                };
                return Err(diagnose(&file.head)
                    .filter(|_| kind == FileKind::Log)
                    .unwrap_or_else(totals));
            }
        }
        Ok(())
    }

    fn prepare_for_capture(&self, recorder: &Recorder) {
        recorder.set_inspects(self.inspect);
        if let Some(type_name) = &self.focus {
            recorder.set_focus(type_name);
        }
    }

    fn record_captures(
        &self,
        inputs: &[PathBuf],
        recorder: &Arc<Recorder>,
        period: Period,
    ) -> anyhow::Result<()> {
        self.prepare_for_capture(recorder);
        let open = |input: &PathBuf| {
            const OTHER_KIND: &str = "only the files of a capture are read together; add other inputs with jitstat merge";
            let Location::File(path, table) = Location::of(input) else { bail!(OTHER_KIND) };
            let file = InputFile::open(path, table)?;
            match file.kind {
                FileKind::Capture => Ok(Some(CaptureFile::new(path, file.content)?)),
                // The file that tcpdump has just begun.
                FileKind::Empty => Ok(None),
                _ => Err(capture::misread(&file.head).map_or(anyhow!(OTHER_KIND), Into::into)),
            }
        };
        let files = inputs.iter().map(|input| open(input).with_context(|| cannot_read(input)));
        let files = files.filter_map(Result::transpose).collect::<anyhow::Result<Vec<_>>>()?;
        ensure!(!files.is_empty(), "cannot read {}: they are empty", names(inputs));
        capture::read_files(files, recorder, &self.naming, &self.packets.options(period))
            .with_context(|| format!("cannot read {}", names(inputs)))
    }

    fn read_log(&self, file: InputFile, path: &Path, table: Option<&str>) -> anyhow::Result<Input> {
        let wanted = table.map(|digits| digits.parse::<NonZeroUsize>()).transpose();
        let wanted = wanted.map_err(|_| anyhow!("a log's tables count from 1"))?;
        let log =
            log::read(file.content, wanted, &self.naming, self.limits.types).map_err(|error| {
                let cause = diagnose(&file.head).filter(|_| matches!(error, LogError::NoTable));
                cause.unwrap_or(error.into())
            })?;
        let (name, tables) = (name(path), log.tables);
        let mut remarks = Vec::new();
        if tables > 1 && wanted.is_none() {
            let whose = if log.has_several_processes { " of several processes" } else { "" };
            let first = if unpack::is_stdin(path) { "-- -" } else { &name };
            remarks.push(format!(
                "{name} has {tables} tables{whose}, and this is the last; pick another with {first}#1"
            ));
        }
        if let Some(line) = log.first_skipped_line {
            remarks.push(format!("{name}, line {line}: skipped a row that lacks columns"));
        }
        Ok(Input {
            snapshot: log.snapshot,
            remarks,
            process: identity(path).map(|file| LogProcess { file, number: log.process }),
            leaves_out_processes: log.has_several_processes && wanted.is_none(),
        })
    }
}

fn cannot_read(input: &Path) -> String {
    format!("cannot read {}", name(input))
}
