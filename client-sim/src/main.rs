//! A simulated JITServer client, and its command line.

mod grpc;
mod meter;
mod verify;
mod wire;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, value_parser};
use jitstatd::cli;
use jitstatd::cli::manual::ManualFlags;
use jitstatd::flags::{NameFlags, values};
use jitstatd::tls::TlsFlags;
use workload::Workload;

fn main() -> ExitCode {
    cli::exit("client-sim", run(&SimulatorOptions::parse()))
}

fn run(options: &SimulatorOptions) -> anyhow::Result<ExitCode> {
    if let Some(printed) = options.manual.print(SimulatorOptions::command()) {
        return printed;
    }
    let workload = Workload::load(options)?;
    if options.wire.wire { wire::run(options, &workload) } else { grpc::run(options, &workload) }
}

/// Put load on jitstatd: a recorded trace, or compilations drawn from a profile of javac's traffic
///
/// It ends with its rate and latency on stderr.
#[derive(Debug, Parser)]
#[command(name = "client-sim", version, max_term_width = 120)]
pub struct SimulatorOptions {
    /// The daemon's gRPC address, or with --wire its relay's
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:38700", value_parser = values::address)]
    pub server: String,

    /// Send this trace, gzipped or not, instead of generated load; - is stdin
    ///
    /// It is read whole before anything is sent.
    #[arg(long, value_name = "TRACE")]
    pub replay: Option<PathBuf>,

    /// Generate this many compilations for each client [default: 1000, unless --duration is given]
    #[arg(long, value_name = "N", conflicts_with = "replay")]
    pub count: Option<u64>,

    /// Start no compilation after this long
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub duration: Option<Duration>,

    /// Run this many copies of the load at once, each with its own connections and UIDs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    pub clients: u32,

    /// Keep to the messages' times instead of sending as fast as possible
    #[arg(long)]
    pub paced: bool,

    /// Compare the daemon's snapshot with what was sent, and exit 1 on any difference
    ///
    /// The daemon must have seen no other traffic.
    #[arg(long)]
    pub verify: bool,

    /// Send the trace this many times over
    #[arg(long, value_name = "N", default_value_t = 1, requires = "replay")]
    pub repeat: u64,

    /// Decides the generated load and the clients' UIDs
    #[arg(long, value_name = "N", default_value_t = 1, hide_short_help = true)]
    pub seed: u64,

    /// Send real payloads instead of declared sizes
    #[arg(long, hide_short_help = true)]
    pub payloads: bool,

    /// Messages in each request
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..), hide_short_help = true)]
    pub batch: u32,

    /// How long to wait for a daemon that is still starting
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = values::duration, hide_short_help = true)]
    pub wait: Duration,

    #[command(flatten)]
    pub manual: ManualFlags,
    #[command(flatten)]
    pub wire: WireOptions,
    #[command(flatten)]
    pub tls: TlsFlags,
    #[command(flatten)]
    pub names: NameFlags,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Native protocol")]
pub struct WireOptions {
    /// Play a JVM and a mock JITServer in OpenJ9's own protocol, with --server as the relay between
    /// them; exit 1 if any byte arrives changed
    ///
    /// Both ends are as strict as OpenJ9 about the first read of a message. With --tls-ca the JVM
    /// speaks TLS.
    #[arg(long, requires_all = ["server", "mock_server"], conflicts_with_all = ["payloads", "batch"])]
    pub wire: bool,

    /// Where the mock listens: the relay's --upstream, or the same as --server for no relay
    #[arg(long, value_name = "ADDR", value_parser = values::address, requires = "wire")]
    pub mock_server: Option<String>,

    /// The mock takes TLS, showing this certificate
    #[arg(long, value_name = "PEM", requires_all = ["wire", "mock_tls_key"], hide_short_help = true)]
    pub mock_tls_cert: Option<PathBuf>,

    /// The key of --mock-tls-cert
    #[arg(long, value_name = "PEM", requires = "mock_tls_cert", hide_short_help = true)]
    pub mock_tls_key: Option<PathBuf>,

    /// Wait this long before each answer to a query of this type, or before each message of any
    /// other type; may be repeated
    #[arg(long, value_name = "TYPE=DURATION", value_parser = delay, requires = "wire")]
    pub delay: Vec<(String, Duration)>,
}

fn delay(text: &str) -> Result<(String, Duration), String> {
    let (name, duration) =
        text.rsplit_once('=').ok_or("expected TYPE=DURATION, like VM_isInstanceOf=5ms")?;
    Ok((name.to_owned(), values::duration(duration)?))
}
