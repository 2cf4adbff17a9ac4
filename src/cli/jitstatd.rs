//! The command line of `jitstatd`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use jitstat_core::report::Format;

use super::capture_flags::CaptureFlags;
use super::daemon_flags::{GrpcFlags, HttpFlags, RelayFlags, SnapshotFileFlags, WriterFlags};
use super::limits::LimitFlags;
use super::names::NameFlags;
use super::report_flags::{Choice, ReportFlags, one_of};
use super::{environment, values};
use crate::daemon::{self, DaemonOptions, LogOptions, Signals};
use crate::log::Selection;
use crate::log::subscriber::LogFormat;
use crate::version::version;

const DEFAULT_FORMATS: [Format; 2] = [Format::Openj9, Format::Summary];
const LOG_FORMATS: &[Choice<LogFormat>] =
    &[("text", LogFormat::Text, ""), ("json", LogFormat::Json, "")];

const EXAMPLES: &str = "\
Examples:
  sudo jitstatd --interface any                       watch this host's JITServer traffic
  jitstatd --relay 38401 --upstream localhost:38400   stand between JVMs and their server
  jitstatd                                            take messages over gRPC, on 127.0.0.1:38700
  jitstatd -- client-sim                              try it on simulated load

An ADDR is HOST:PORT, or a port alone for loopback. `kill -3` prints the statistics so far.";

/// Count the messages between OpenJ9's JITServer and its JVMs
///
/// SIGQUIT (kill -3) prints a dump and carries on. SIGTERM, SIGINT and SIGHUP let work in flight
/// finish, print a dump and exit. Dumps go to stdout, and everything else to stderr.
#[derive(Debug, Parser)]
#[command(name = "jitstatd", version = version(), max_term_width = 120, after_help = EXAMPLES)]
struct DaemonFlags {
    /// Run this command, and dump and exit with its status when it ends
    ///
    /// It starts once the ports are open, and gets SIGTERM, SIGINT, SIGHUP, SIGUSR1 and SIGUSR2. The
    /// status is 128+N after signal N, 127 if it is not found, and 126 if it cannot be run.
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    #[command(flatten)]
    capture: CaptureFlags,
    #[command(flatten)]
    relay: RelayFlags,
    #[command(flatten)]
    grpc: GrpcFlags,
    #[command(flatten)]
    http: HttpFlags,
    #[command(flatten)]
    report: ReportFlags,

    /// Read method names and repeated queries from message bodies, which are never kept
    #[arg(long, help_heading = "Report")]
    inspect: bool,

    #[command(flatten)]
    snapshot_file: SnapshotFileFlags,
    #[command(flatten)]
    writers: WriterFlags,
    #[command(flatten)]
    names: NameFlags,
    #[command(flatten)]
    limits: LimitFlags,

    /// How long work in flight gets to finish at shutdown
    ///
    /// Meanwhile SIGQUIT still prints a dump, and a second Ctrl-C ends the wait.
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = values::duration, help_heading = "Limits", hide_short_help = true)]
    drain: Duration,

    /// The form of log lines; json adds the tracepoint's name and each argument as fields
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = one_of(LOG_FORMATS), help_heading = "Logging")]
    log_format: LogFormat,

    /// Switch tracepoints on or off, like 'resize,level2,!10-20'; `jitstat tracepoints` lists them
    ///
    /// Every log line is a tracepoint, and levels 0 and 1 are on. Selectors apply from left to right:
    /// `all`, an id (11), a range (11-15), a group (resize), a name (listening), or a level and those
    /// below it (level3). With ! in front, one switches off. One that matches nothing is an error.
    /// OpenJ9's spellings work too: all{level3}, jitstatd{resize}, jitstatd.11-15.
    #[arg(long, value_name = "SPEC", help_heading = "Logging")]
    tracepoints: Option<Selection>,
}

/// Runs the daemon with the process's arguments, until it is told to stop.
pub fn run() -> anyhow::Result<ExitCode> {
    // First of all, so that an early `kill -3` does not dump core.
    let signals = Signals::install()?;
    let flags: DaemonFlags = environment::parse();
    let log = LogOptions {
        format: flags.log_format,
        tracepoints: flags.tracepoints.clone(),
        unknown_variables: environment::unknown(&DaemonFlags::command()),
    };
    daemon::run(&log, flags.options(), signals).map(ExitCode::from)
}

impl DaemonFlags {
    fn options(self) -> anyhow::Result<DaemonOptions> {
        let capture = self.capture.request();
        Ok(DaemonOptions {
            command: self.command,
            inspect: self.inspect || self.report.implies_inspection(),
            naming: self.names.naming()?.into(),
            grpc: self.grpc.options(capture.is_some()),
            relay: self.relay.options(),
            capture,
            http: self.http.options(),
            snapshot_file: self.snapshot_file.options(self.limits.max_snapshot_bytes()),
            writers: self.writers.options()?,
            report: self.report.options(&DEFAULT_FORMATS)?,
            limits: self.limits.limits(),
            drain: self.drain,
        })
    }
}

/// The command line with its environment variables, for help, man pages and completions.
pub(super) fn command() -> clap::Command {
    environment::with_variables(DaemonFlags::command())
}

#[cfg(test)]
mod tests {
    use std::io::{self, BufRead, BufReader, Read, Write};
    use std::process::{Command, Stdio};
    use std::{env, thread};

    use super::*;

    /// A daemon takes over its process's signals and panics, so this test runs itself in another.
    #[test]
    fn a_panic_on_any_thread_ends_the_daemon_with_a_dump_and_an_error() {
        const IS_DAEMON: &str = "PANICKING_DAEMON";
        if env::var_os(IS_DAEMON).is_some() {
            let options = DaemonFlags::parse_from(["jitstatd", "--listen", "0"]).options();
            // The daemon is ready once a line on stdin says so.
            let panic_when_ready = || io::stdin().lines().next().map(|_| panic!("on purpose"));
            thread::Builder::new().name("worker".into()).spawn(panic_when_ready).unwrap();
            let status = daemon::run(&LogOptions::default(), options, Signals::install().unwrap());
            std::process::exit(status.unwrap().into());
        }
        let mut command = Command::new(env::current_exe().unwrap());
        command.env(IS_DAEMON, "1").args(["--exact", thread::current().name().unwrap()]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut daemon = command.spawn().unwrap();
        let (mut stderr, mut log) = (BufReader::new(daemon.stderr.take().unwrap()), String::new());
        while !log.contains("is ready") {
            assert_ne!(stderr.read_line(&mut log).unwrap(), 0, "{log}");
        }
        writeln!(daemon.stdin.as_ref().unwrap()).unwrap();
        stderr.read_to_string(&mut log).unwrap();
        let ended = daemon.wait_with_output().unwrap();
        let dump = String::from_utf8(ended.stdout).unwrap();
        assert!(log.contains("worker panicked") && log.contains("on purpose"), "{log}");
        assert!(dump.contains("Total number of messages: 0"), "{dump}");
        assert_eq!(ended.status.code(), Some(2));
    }
}
