//! The daemon's flags. Each part reads its own group.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use jitstat_core::formats::timeline::TimelineFormat;

use crate::flags::report::{ReportFlags, TIMELINE_FORMATS, one_of};
use crate::flags::{LimitFlags, NameFlags, PacketFlags, values};
use crate::log::Selection;
use crate::log::subscriber::LogFormat;
use crate::version::version;

const DEFAULT_ADDRESS: &str = "127.0.0.1:38700";
const OFF: &str = "off";
const SMALLEST_FILE: u64 = 4096;

const EXAMPLES: &str = "\
Examples:
  sudo jitstatd --interface any             watch this host's JITServer traffic
  jitstatd --relay 38401 --upstream 38400   stand between JVMs and their server
  jitstatd -- client-sim                    try it on simulated load, over gRPC

An ADDR is HOST:PORT, or a port on loopback. `kill -3` prints the statistics.";

/// Count the messages between OpenJ9's JITServer and its JVMs
///
/// SIGQUIT (kill -3) prints a dump and carries on. SIGTERM, SIGINT and SIGHUP let work in flight
/// finish, print a dump and exit. Dumps go to stdout, and everything else to stderr.
#[derive(Debug, Parser)]
#[command(name = "jitstatd", version = version(), max_term_width = 120, after_help = EXAMPLES)]
pub struct DaemonFlags {
    /// Run this command, then dump and exit with its status
    ///
    /// It starts once the ports are open, and gets SIGTERM, SIGINT, SIGHUP, SIGUSR1 and SIGUSR2. The
    /// status is 128+N after signal N, 127 if it is not found, and 126 if it cannot be run. If it
    /// succeeds but the daemon fails, as when a file cannot be written, the status is 2.
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,

    #[command(flatten)]
    pub capture: CaptureFlags,
    #[command(flatten)]
    pub relay: RelayFlags,
    #[command(flatten)]
    pub grpc: GrpcFlags,
    #[command(flatten)]
    pub http: HttpFlags,
    #[command(flatten)]
    pub report: ReportFlags,

    /// Find method names and repeated queries in message bodies
    ///
    /// The bodies are never kept.
    #[arg(long, help_heading = "Report")]
    pub inspect: bool,

    #[command(flatten)]
    pub snapshot_file: SnapshotFileFlags,
    #[command(flatten)]
    pub writers: WriterFlags,
    #[command(flatten)]
    pub names: NameFlags,
    #[command(flatten)]
    pub limits: LimitFlags,

    /// How long work in flight gets to finish at shutdown
    ///
    /// Meanwhile SIGQUIT still prints a dump, and a second Ctrl-C ends the wait.
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = values::duration, help_heading = "Limits")]
    pub drain: Duration,

    /// The form of log lines; json adds the tracepoint's name and each argument as fields
    #[arg(
        long,
        value_name = "FORMAT",
        default_value = "text",
        value_enum,
        help_heading = "Logging"
    )]
    pub log_format: LogFormat,

    /// Switch tracepoints on or off, like 'resize,level2,!10-20'; `jitstat tracepoints` lists them
    ///
    /// Every log line is a tracepoint, and levels 0 and 1 are on. Selectors apply from left to right:
    /// `all`, an id (11), a range (11-15), a group (resize), a name (listening), or a level and those
    /// below it (level3). With ! in front, one switches off. One that matches nothing is an error.
    /// OpenJ9's spellings work too: all{level3}, jitstatd{resize}, jitstatd.11-15.
    #[arg(long, value_name = "SPEC", help_heading = "Logging")]
    pub tracepoints: Option<Selection>,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Packets")]
#[group(skip)]
pub struct CaptureFlags {
    /// Watch a network interface, or with `any` all
    ///
    /// It needs Linux, and root or CAP_NET_RAW; on a busy host also CAP_SYS_NICE. Under sudo, the
    /// daemon becomes the user who ran sudo once the interface is open.
    #[arg(long, value_name = "NAME|any", conflicts_with = "capture")]
    pub interface: Option<String>,

    /// Read a pcap or pcapng file, or tcpdump's pipe
    ///
    /// It may be compressed. At its end the daemon dumps and exits.
    #[arg(long, value_name = "FILE|-")]
    pub capture: Option<PathBuf>,

    #[command(flatten)]
    pub packets: PacketFlags,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Relay")]
pub struct RelayFlags {
    /// Take JVMs' connections here, and pass them on
    #[arg(long, value_name = "ADDR", value_parser = values::address, requires = "upstream")]
    pub relay: Option<String>,

    /// The JITServer to pass them to
    ///
    /// A name is looked up afresh for each connection.
    #[arg(long, value_name = "ADDR", value_parser = values::address, requires = "relay")]
    pub upstream: Option<String>,

    /// Take TLS from JVMs, showing this certificate (as in -XX:JITServerSSLCert)
    #[arg(long, value_name = "PEM", requires_all = ["relay", "relay_tls_key"])]
    pub relay_tls_cert: Option<PathBuf>,

    /// The key of --relay-tls-cert (as in -XX:JITServerSSLKey)
    #[arg(long, value_name = "PEM", requires = "relay_tls_cert")]
    pub relay_tls_key: Option<PathBuf>,

    /// Speak TLS to the JITServer, trusting these certificates (as in -XX:JITServerSSLRootCerts)
    #[arg(long, value_name = "PEM", requires = "relay")]
    pub upstream_root_certs: Option<PathBuf>,

    /// Require the JITServer's certificate to be for this host [default: any, as in OpenJ9]
    #[arg(long, value_name = "NAME", requires = "upstream_root_certs")]
    pub upstream_host_name: Option<String>,

    /// Poll this long after each message before sleeping: less delay for more CPU [default: 0]
    ///
    /// Most of a relay's delay is the time to wake it. Polling costs nothing while no traffic flows,
    /// and needs a spare core: while other work competes for it, the relay mostly sleeps as usual.
    #[arg(long, value_name = "MICROS", value_parser = clap::value_parser!(u64).range(..=1_000_000), requires = "relay")]
    pub spin: Option<u64>,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "gRPC")]
pub struct GrpcFlags {
    /// Where to serve gRPC [default: 127.0.0.1:38700]
    ///
    /// With --capture or --interface, the default is off.
    #[arg(long, value_name = "ADDR|off", value_parser = address_or_off)]
    pub listen: Option<String>,

    /// Serve gRPC over TLS with this certificate chain
    #[arg(long, value_name = "PEM", requires = "grpc_tls_key")]
    pub grpc_tls_cert: Option<PathBuf>,

    /// The private key of --grpc-tls-cert
    #[arg(long, value_name = "PEM", requires = "grpc_tls_cert")]
    pub grpc_tls_key: Option<PathBuf>,

    /// Serve only clients whose certificate, or its CA's, is in this file
    #[arg(long, value_name = "PEM", requires = "grpc_tls_cert")]
    pub grpc_client_ca: Option<PathBuf>,

    /// The largest gRPC request, once unpacked
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = values::size)]
    pub max_request_size: u64,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Live page and metrics")]
pub struct HttpFlags {
    /// Serve a live page, /metrics, /snapshot and /healthz
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    pub metrics: Option<String>,

    /// Give each of the N clients that sent a message last its own series, up to 13 each
    #[arg(long, value_name = "N", requires = "metrics", default_value_t = 0, value_parser = clap::value_parser!(u16).range(..=10_000))]
    pub metrics_clients: u16,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Snapshot file")]
pub struct SnapshotFileFlags {
    /// Keep the statistics in this file
    ///
    /// It is written at start-up, each --every, at every dump and at shutdown.
    #[arg(long, value_name = "FILE")]
    pub snapshot: Option<PathBuf>,

    /// How often to write the snapshot, and so the most that a crash can lose
    #[arg(long, value_name = "DURATION", requires = "snapshot", default_value = "1m", value_parser = values::interval)]
    pub every: Duration,

    /// Carry on from the snapshot, if it exists
    ///
    /// Otherwise an earlier snapshot is kept as FILE.old.
    #[arg(long, requires = "snapshot")]
    pub resume: bool,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Trace and timeline")]
pub struct WriterFlags {
    /// Write a trace: a row for each message, without its body
    ///
    /// A trace or timeline is gzipped if it is named .gz. An earlier one is kept as FILE.1, or under
    /// the next free number.
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,

    /// Write each compilation and query as an interval
    #[arg(long, value_name = "FILE")]
    pub timeline: Option<PathBuf>,

    /// The timeline's layout [default: perfetto if FILE is named .json or .json.gz, else text]
    #[arg(long, value_name = "FORMAT", value_parser = one_of(TIMELINE_FORMATS), requires = "timeline")]
    pub timeline_format: Option<TimelineFormat>,

    /// Start the timeline this long after the first message
    #[arg(long, value_name = "TIME", value_parser = values::duration, requires = "timeline")]
    pub timeline_from: Option<Duration>,

    /// End the timeline this long after the first message
    #[arg(long, value_name = "TIME", value_parser = values::duration, requires = "timeline")]
    pub timeline_to: Option<Duration>,

    /// Leave shorter compilations out of the timeline, with their queries
    #[arg(long, value_name = "DURATION", value_parser = values::duration, requires = "timeline")]
    pub timeline_min_duration: Option<Duration>,

    /// Stop writing a trace or timeline at this size
    #[arg(long, value_name = "SIZE", value_parser = file_size, default_value = "1GiB")]
    pub max_file_size: u64,

    /// Memory for the records that wait for each file; past it they are dropped and counted
    /// [default: 32MiB, or 1MiB for a pipe]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub write_quota: Option<u64>,
}

impl DaemonFlags {
    pub fn inspects(&self) -> bool {
        self.inspect || self.report.implies_inspection()
    }

    /// `None` if gRPC is off.
    pub fn grpc_address(&self) -> Option<&str> {
        let reads_packets = self.capture.interface.is_some() || self.capture.capture.is_some();
        let usual = if reads_packets { OFF } else { DEFAULT_ADDRESS };
        Some(self.grpc.listen.as_deref().unwrap_or(usual)).filter(|&address| address != OFF)
    }
}

fn address_or_off(text: &str) -> Result<String, String> {
    if text.eq_ignore_ascii_case(OFF) { Ok(OFF.to_owned()) } else { values::address(text) }
}

fn file_size(text: &str) -> Result<u64, String> {
    let size = values::size(text)?;
    (size >= SMALLEST_FILE).then_some(size).ok_or_else(|| "expected at least 4KiB".to_owned())
}
