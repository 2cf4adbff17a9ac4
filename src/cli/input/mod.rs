//! The inputs of `jitstat`, and the flags of every command that reads them.

mod file;
pub mod http;
mod location;
mod reader;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use jitstat_core::formats::snapshot;
use jitstat_core::formats::verbose_log::VerboseLog;
use jitstat_core::recorder::Limits;
use jitstat_core::snapshot::Snapshot;

use self::file::{FileKind, InputFile};
pub use self::location::{Location, identity, name, names};
use self::reader::Input;
pub use self::reader::{InputReader, LogProcess};
use super::note;
use crate::flags::{LimitFlags, NameFlags, PacketFlags};
use crate::tls::TlsFlags;
use crate::unpack;

/// The end of the help of a command that reads any input.
pub const INPUT_HELP: &str = "\
An INPUT is a snapshot, trace, capture (pcap or pcapng) or OpenJ9 log, plain or compressed; - for \
stdin; or a running daemon, as grpc://ADDR or as http://ADDR of its metrics port. LOG#2 is a log's \
second table; the default is its last.";

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Captures")]
#[group(skip)]
pub struct CaptureInputFlags {
    #[command(flatten)]
    packets: PacketFlags,

    /// Read method names and repeated queries from a capture's message bodies
    #[arg(long)]
    inspect: bool,
}

impl CaptureInputFlags {
    pub fn reader(&self, names: &NameFlags, limits: Limits) -> anyhow::Result<InputReader> {
        Ok(InputReader {
            naming: names.naming()?,
            limits,
            packets: self.packets.clone(),
            inspect: self.inspect,
            focus: None,
            method_names: VerboseLog::default(),
            max_snapshot_bytes: snapshot::MAX_BYTES,
            tls: TlsFlags::default(),
        })
    }
}

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct InputFlags {
    #[command(flatten)]
    captures: CaptureInputFlags,

    /// A client's verbose log, for methods that the wire did not name; may be repeated
    #[arg(long, value_name = "FILE", help_heading = "Captures")]
    pub method_names: Vec<PathBuf>,

    #[command(flatten)]
    names: NameFlags,

    #[command(flatten)]
    tls: TlsFlags,

    #[command(flatten)]
    limits: LimitFlags,
}

impl InputFlags {
    pub fn reader(&self) -> anyhow::Result<InputReader> {
        let mut reader = self.captures.reader(&self.names, self.limits.limits())?;
        reader.max_snapshot_bytes = self.limits.max_snapshot_bytes();
        reader.tls = self.tls.clone();
        for path in &self.method_names {
            let mut read = || anyhow::Ok(reader.method_names.read(unpack::open(path)?)?);
            read().with_context(|| format!("cannot read {} as a verbose log", name(path)))?;
            reader.inspect = true;
        }
        ensure!(
            self.method_names.is_empty() || !reader.method_names.is_empty(),
            "no file of --method-names has a line \"Client sending compReq\"; start the client JVM with -Xjit:verbose={{JITServer|compilePerformance}},vlog=FILE"
        );
        Ok(reader)
    }

    /// After `--method-names client.vlog.*`, the shell has made inputs of all its files but the first.
    pub fn take_verbose_logs(&mut self, inputs: &mut Vec<PathBuf>) {
        if self.method_names.is_empty() || inputs.len() < 2 {
            return;
        }
        let is_text = |path: &PathBuf| {
            path.is_file()
                && InputFile::open(path, None)
                    .is_ok_and(|file| matches!(file.kind, FileKind::Log | FileKind::Empty))
        };
        let (logs, others): (Vec<_>, Vec<_>) = inputs.iter().cloned().partition(is_text);
        if !others.is_empty() {
            self.method_names.extend(logs);
            *inputs = others;
        }
    }
}

/// Passes an input's remarks on to the user.
pub fn remarked(input: Input) -> Snapshot {
    input.remarks.iter().for_each(|remark| note(remark));
    input.snapshot
}

pub fn refuse_stdin_twice(inputs: impl IntoIterator<Item: AsRef<Path>>) -> anyhow::Result<()> {
    let from_stdin = inputs.into_iter().filter(|input| Location::of(input.as_ref()).is_stdin());
    ensure!(from_stdin.count() < 2, "stdin can be read only once; save it to a file first");
    Ok(())
}
