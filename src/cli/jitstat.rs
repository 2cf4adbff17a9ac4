//! The command line of `jitstat`.

use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser};
use signal_hook::consts::SIGXFSZ;

use super::{diff, health, manual, merge, print, report, timeline, top};
use crate::log;
use crate::version::version;

/// Read, compare and merge the message statistics of OpenJ9's JITServer
#[derive(Debug, Parser)]
#[command(name = "jitstat", version = version(), max_term_width = 100)]
#[command(
    after_help = "Exit status: 0 success, 1 a failed gate or a finding, 2 bad usage, bad input or an I/O error."
)]
enum Jitstat {
    /// Report on a snapshot, trace, capture, OpenJ9 log or running daemon
    Report(report::ReportArguments),
    /// Say whether JITServer is well, and where the trouble is
    Health(health::HealthArguments),
    /// Watch the rates and tables of a running daemon, or of a network interface
    Top(top::TopArguments),
    /// Compare runs, and tell which messages grew, appeared or went away
    Diff(diff::DiffArguments),
    /// Add inputs into one snapshot, exactly
    Merge(merge::MergeArguments),
    /// Show each compilation of a trace or capture over time
    Timeline(timeline::TimelineArguments),
    /// List the daemon's tracepoints, with their ids, levels and groups
    Tracepoints,
    /// Print a shell's completions for jitstat or jitstatd
    Completions(manual::CompletionArguments),
    /// Print a manual page, or write them all
    Man(manual::ManArguments),
}

pub fn run() -> anyhow::Result<ExitCode> {
    // With this handled, a write past the file-size limit fails like one to a full disk.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    match Jitstat::parse() {
        Jitstat::Report(arguments) => report::run(arguments),
        Jitstat::Health(arguments) => health::run(arguments),
        Jitstat::Top(arguments) => top::run(arguments),
        Jitstat::Diff(arguments) => diff::run(arguments),
        Jitstat::Merge(arguments) => merge::run(arguments),
        Jitstat::Timeline(arguments) => timeline::run(arguments),
        Jitstat::Tracepoints => print(&log::listing()).map(|()| ExitCode::SUCCESS),
        Jitstat::Completions(arguments) => manual::completions(arguments, Jitstat::command()),
        Jitstat::Man(arguments) => manual::man(arguments, Jitstat::command()),
    }
}
