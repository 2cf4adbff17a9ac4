//! The flags of the daemon's ports and files.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use jitstat_core::formats::timeline::{TimelineCut, TimelineFormat};
use jitstat_core::time::{Micros, Window};

use super::report_flags::{TIMELINE_FORMATS, one_of};
use super::values;
use crate::daemon::{GrpcOptions, HttpOptions, RelayOptions, SnapshotFileOptions, WriterOptions};

const DEFAULT_ADDRESS: &str = "127.0.0.1:38700";
const OFF: &str = "off";
const SMALLEST_FILE: u64 = 4096;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "gRPC")]
pub struct GrpcFlags {
    /// Where to serve gRPC [default: 127.0.0.1:38700, or off with --capture or --interface]
    #[arg(long, value_name = "ADDR|off", value_parser = address_or_off)]
    listen: Option<String>,

    /// Serve gRPC over TLS with this certificate chain
    #[arg(long, value_name = "PEM", requires = "grpc_tls_key", hide_short_help = true)]
    grpc_tls_cert: Option<PathBuf>,

    /// The private key of --grpc-tls-cert
    #[arg(long, value_name = "PEM", requires = "grpc_tls_cert", hide_short_help = true)]
    grpc_tls_key: Option<PathBuf>,

    /// Serve only clients whose certificate, or its CA's, is in this file
    #[arg(long, value_name = "PEM", requires = "grpc_tls_cert", hide_short_help = true)]
    grpc_client_ca: Option<PathBuf>,

    /// The largest gRPC request, once unpacked
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = values::size, hide_short_help = true)]
    max_request_size: u64,
}

impl GrpcFlags {
    pub fn options(self, off_by_default: bool) -> Option<GrpcOptions> {
        let usual = || if off_by_default { OFF } else { DEFAULT_ADDRESS }.to_owned();
        let in_memory = |bytes| usize::try_from(bytes).unwrap_or(usize::MAX);
        Some(GrpcOptions {
            address: Some(self.listen.unwrap_or_else(usual)).filter(|address| address != OFF)?,
            tls: self.grpc_tls_cert.zip(self.grpc_tls_key),
            client_ca: self.grpc_client_ca,
            request_bytes: in_memory(self.max_request_size),
        })
    }
}

fn address_or_off(text: &str) -> Result<String, String> {
    if text.eq_ignore_ascii_case(OFF) { Ok(OFF.to_owned()) } else { values::address(text) }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Relay")]
pub struct RelayFlags {
    /// Stand between JVMs, which connect to this address, and their JITServer
    #[arg(long, value_name = "ADDR", value_parser = values::address, requires = "upstream")]
    relay: Option<String>,

    /// The JITServer; a name is looked up afresh for each connection
    #[arg(long, value_name = "ADDR", value_parser = values::address, requires = "relay")]
    upstream: Option<String>,

    /// Take TLS from JVMs, showing this certificate (as in -XX:JITServerSSLCert)
    #[arg(hide_short_help = true, long, value_name = "PEM", requires_all = ["relay", "relay_tls_key"])]
    relay_tls_cert: Option<PathBuf>,

    /// The key of --relay-tls-cert (as in -XX:JITServerSSLKey)
    #[arg(hide_short_help = true, long, value_name = "PEM", requires = "relay_tls_cert")]
    relay_tls_key: Option<PathBuf>,

    /// Speak TLS to the JITServer, trusting these certificates (as in -XX:JITServerSSLRootCerts)
    #[arg(hide_short_help = true, long, value_name = "PEM", requires = "relay")]
    upstream_root_certs: Option<PathBuf>,

    /// Require the JITServer's certificate to be for this host [default: any, as in OpenJ9]
    #[arg(hide_short_help = true, long, value_name = "NAME", requires = "upstream_root_certs")]
    upstream_host_name: Option<String>,

    /// Poll this long after each message before sleeping: less delay for more CPU [default: 0]
    ///
    /// Most of a relay's delay is the time to wake it. Polling costs nothing while no traffic flows,
    /// and needs a spare core: while other work competes for it, the relay mostly sleeps as usual.
    #[arg(hide_short_help = true, long, value_name = "MICROS", value_parser = clap::value_parser!(u64).range(..=1_000_000), requires = "relay")]
    spin: Option<u64>,
}

impl RelayFlags {
    pub fn options(self) -> Option<RelayOptions> {
        Some(RelayOptions {
            address: self.relay?,
            upstream: self.upstream?,
            tls: self.relay_tls_cert.zip(self.relay_tls_key),
            upstream_root_certs: self.upstream_root_certs,
            upstream_host_name: self.upstream_host_name,
            spin: Duration::from_micros(self.spin.unwrap_or(0)),
        })
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Live page and metrics")]
pub struct HttpFlags {
    /// Serve a live page at /, Prometheus's /metrics, /snapshot and /healthz
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    metrics: Option<String>,

    /// Give each of the N clients that sent a message last its own series, up to 13 each
    #[arg(long, value_name = "N", requires = "metrics", default_value_t = 0, value_parser = clap::value_parser!(u16).range(..=10_000), hide_short_help = true)]
    metrics_clients: u16,
}

impl HttpFlags {
    pub fn options(self) -> Option<HttpOptions> {
        Some(HttpOptions { address: self.metrics?, clients: self.metrics_clients.into() })
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Snapshot file")]
pub struct SnapshotFileFlags {
    /// Keep the statistics in this file: at start-up, each --every, at every dump and at shutdown
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,

    /// How often to write the snapshot, and so the most that a crash can lose
    #[arg(long, value_name = "DURATION", requires = "snapshot", default_value = "1m", value_parser = values::interval)]
    every: Duration,

    /// Carry on from the snapshot if it exists, instead of keeping it as FILE.old
    ///
    /// An existing trace or timeline is then kept too, as FILE.1 or under the next free number.
    #[arg(long, requires = "snapshot")]
    resume: bool,
}

impl SnapshotFileFlags {
    pub fn options(self, max_bytes: u64) -> Option<SnapshotFileOptions> {
        let Self { snapshot, every, resume } = self;
        Some(SnapshotFileOptions { path: snapshot?, every, resume, max_bytes })
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Trace and timeline")]
pub struct WriterFlags {
    /// Write a trace, one row for each message and none of its contents; gzipped if named .gz
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,

    /// Write each compilation and query as an interval; gzipped if named .gz
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,

    /// The timeline's layout [default: perfetto if FILE is named .json or .json.gz, else text]
    #[arg(long, value_name = "FORMAT", value_parser = one_of(TIMELINE_FORMATS), requires = "timeline", hide_short_help = true)]
    timeline_format: Option<TimelineFormat>,

    /// Start the timeline this long after the first message
    #[arg(long, value_name = "TIME", value_parser = values::duration, requires = "timeline", hide_short_help = true)]
    timeline_from: Option<Duration>,

    /// End the timeline this long after the first message
    #[arg(long, value_name = "TIME", value_parser = values::duration, requires = "timeline", hide_short_help = true)]
    timeline_to: Option<Duration>,

    /// Leave shorter compilations out of the timeline, with their queries
    #[arg(long, value_name = "DURATION", value_parser = values::duration, requires = "timeline", hide_short_help = true)]
    timeline_min_duration: Option<Duration>,

    /// Stop writing a trace or timeline at this size
    #[arg(long, value_name = "SIZE", value_parser = file_size, default_value = "1GiB", hide_short_help = true)]
    max_file_size: u64,

    /// Memory for the records that wait for each file; past it they are dropped and counted
    /// [default: 32MiB, or 1MiB for a pipe]
    #[arg(long, value_name = "SIZE", value_parser = values::size, hide_short_help = true)]
    write_quota: Option<u64>,
}

impl WriterFlags {
    pub fn options(self) -> anyhow::Result<WriterOptions> {
        let cut = self.cut()?;
        let timeline = self.timeline.map(|path| {
            let format = self.timeline_format.unwrap_or_else(|| format_for(&path));
            (path, format, cut)
        });
        let (max_file_size, quota) = (self.max_file_size, self.write_quota);
        Ok(WriterOptions { record: self.record, timeline, max_file_size, quota })
    }

    fn cut(&self) -> anyhow::Result<TimelineCut> {
        let window = Window {
            from: self.timeline_from.map(Micros::from),
            to: self.timeline_to.map(Micros::from),
        };
        ensure!(
            !window.ends_before(window.from.unwrap_or_default()),
            "--timeline-to must be later than --timeline-from"
        );
        Ok(TimelineCut {
            period: window.into(),
            min_duration: self.timeline_min_duration.unwrap_or_default().into(),
        })
    }
}

fn format_for(path: &Path) -> TimelineFormat {
    let name = path.to_string_lossy().to_ascii_lowercase();
    if name.trim_end_matches(".gz").ends_with(".json") {
        TimelineFormat::Perfetto
    } else {
        TimelineFormat::Text
    }
}

fn file_size(text: &str) -> Result<u64, String> {
    let size = values::size(text)?;
    (size >= SMALLEST_FILE).then_some(size).ok_or_else(|| "expected at least 4KiB".to_owned())
}
