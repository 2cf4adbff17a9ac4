//! The command line of `client-sim`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, value_parser};
use jitstatd::internal::cli::names::NameOptions;
use jitstatd::internal::cli::values;
use jitstatd::internal::source::grpc::client::TlsOptions;

use crate::wire::WireOptions;

/// Puts load on jitstatd: a recorded trace, or compilations drawn from a profile of real traffic.
///
/// It ends with its rate and latency on stderr.
#[derive(Debug, Parser)]
#[command(name = "client-sim", version, max_term_width = 120)]
pub struct Options {
    /// The daemon's gRPC address, or with --wire its relay's
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:38700", value_parser = values::address)]
    pub server: String,

    /// Send this trace, gzipped or not, instead of generated load; - is stdin
    #[arg(long, value_name = "TRACE")]
    pub replay: Option<PathBuf>,

    /// Run this many copies of the load at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    pub clients: u32,

    /// Decides the generated load and the clients' UIDs
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,

    /// Generate this many compilations for each client [default: 1000, unless --duration is given]
    #[arg(long, value_name = "N", conflicts_with = "replay")]
    pub count: Option<u64>,

    /// Start no compilation after this long
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub duration: Option<Duration>,

    /// Send the trace this many times over
    #[arg(long, value_name = "N", default_value_t = 1, requires = "replay")]
    pub repeat: u64,

    /// Keep to the messages' times instead of sending as fast as possible
    #[arg(long)]
    pub paced: bool,

    /// Send real payloads instead of declared sizes
    #[arg(long)]
    pub payloads: bool,

    /// Messages in each request
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    pub batch: u32,

    /// Compare the daemon's snapshot with what was sent, and exit 1 on any difference
    #[arg(long)]
    pub verify: bool,

    /// How long to wait for a daemon that is still starting
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = values::duration)]
    pub wait: Duration,

    #[command(flatten)]
    pub wire: WireOptions,
    #[command(flatten)]
    pub tls: TlsOptions,
    #[command(flatten)]
    pub names: NameOptions,
}
