//! Plays a JVM and a mock JITServer in the native protocol.

use std::process::ExitCode;

use crate::options::Options;
use crate::workload::Workload;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Native protocol")]
pub struct WireOptions {
    /// Play a JVM and a mock JITServer in OpenJ9's own protocol, with --server as the relay
    #[arg(long, conflicts_with_all = ["verify", "payloads", "batch"])]
    pub wire: bool,
}

pub fn run(_options: &Options, _workload: &Workload) -> anyhow::Result<ExitCode> {
    anyhow::bail!("not built yet")
}
