//! The command line of `jitstatd`.

use std::ffi::OsString;
use std::time::Duration;

use clap::{CommandFactory, Parser};

use super::capture::CaptureOptions;
use super::environment;
use super::grpc::GrpcOptions;
use super::http::HttpOptions;
use super::keeper::KeeperOptions;
use super::logging::LogFormat;
use super::relay::RelayOptions;
use super::writers::WriterOptions;
use crate::cli::limits::LimitOptions;
use crate::cli::names::NameOptions;
use crate::cli::{self, values};
use crate::report::ReportOptions;
use crate::tracepoints::Selection;

/// Records statistics of JITServer messages, from gRPC, a relay or a packet capture.
///
/// SIGQUIT (kill -3) prints a dump and carries on. SIGTERM and SIGINT drain, print a dump and exit.
/// Dumps go to stdout, and everything else to stderr.
#[derive(Debug, Parser)]
#[command(name = "jitstatd", version = cli::version(), max_term_width = 120)]
pub struct Options {
    /// Run this command, and dump and exit with its status when it ends
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,

    #[command(flatten)]
    pub grpc: GrpcOptions,
    #[command(flatten)]
    pub relay: RelayOptions,
    #[command(flatten)]
    pub capture: CaptureOptions,
    #[command(flatten)]
    pub http: HttpOptions,
    #[command(flatten)]
    pub keeper: KeeperOptions,
    #[command(flatten)]
    pub writers: WriterOptions,
    #[command(flatten)]
    pub report: ReportOptions,
    #[command(flatten)]
    pub names: NameOptions,
    #[command(flatten)]
    pub limits: LimitOptions,

    /// How long work in flight gets to finish at shutdown
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = values::duration, help_heading = "Limits")]
    pub drain: Duration,

    /// The form of log lines
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t, help_heading = "Logging")]
    pub log_format: LogFormat,

    /// Switch tracepoints on or off, like 'resize,level2,!10-20'; `jitstat tracepoints` lists them
    #[arg(long, value_name = "SPEC", help_heading = "Logging")]
    pub tracepoints: Option<Selection>,
}

/// The command line with its environment variables, for help, man pages and completions.
pub fn command() -> clap::Command {
    environment::with_variables(Options::command())
}
