//! The flags of every command that reads inputs.

use std::path::Path;

use anyhow::ensure;

use super::limits::LimitOptions;
use super::names::NameOptions;
use super::tell;
use crate::files::input::{Input, InputReader, Location};
use crate::source::capture::PacketOptions;
use crate::source::grpc::client::TlsOptions;
use crate::stats::Snapshot;

/// The end of the help of a command that reads any input.
pub const INPUT_HELP: &str = "\
An INPUT is a snapshot, trace, capture (pcap or pcapng) or OpenJ9 log, gzipped or not; - for stdin; \
or grpc://ADDR for a running daemon. LOG#2 is a log's second table; the default is its last.";

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct InputOptions {
    #[command(flatten, next_help_heading = "Captures")]
    packets: PacketOptions,

    #[command(flatten)]
    names: NameOptions,

    #[command(flatten)]
    tls: TlsOptions,

    #[command(flatten)]
    limits: LimitOptions,
}

impl InputOptions {
    pub fn reader(&self) -> anyhow::Result<InputReader> {
        Ok(InputReader {
            naming: self.names.naming()?,
            limits: self.limits.limits(),
            max_snapshot_bytes: self.limits.max_snapshot_bytes(),
            tls: self.tls.clone(),
            packets: self.packets.clone(),
        })
    }
}

/// Passes an input's remarks on to the user.
pub fn remarked(input: Input) -> Snapshot {
    input.remarks.iter().for_each(|remark| note(remark));
    input.snapshot
}

pub fn note(text: &str) {
    tell(&format!("jitstat: {text}"));
}

pub fn refuse_stdin_twice(inputs: impl IntoIterator<Item: AsRef<Path>>) -> anyhow::Result<()> {
    let from_stdin = inputs.into_iter().filter(|input| Location::of(input.as_ref()).is_stdin());
    ensure!(from_stdin.count() < 2, "stdin can be read only once; save it to a file first");
    Ok(())
}
