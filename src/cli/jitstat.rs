//! The command line of `jitstat`.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use super::{diff, manual, merge, print, report, timeline, version};
use crate::tracepoints;

/// Read, compare and merge the message statistics of OpenJ9's JITServer
#[derive(Debug, Parser)]
#[command(name = "jitstat", version = version(), max_term_width = 100)]
#[command(
    after_help = "Exit status: 0 success, 1 a failed gate, 2 bad usage, bad input or an I/O error."
)]
pub enum Jitstat {
    /// Report on a snapshot, trace, capture, OpenJ9 log or running daemon
    Report(report::Arguments),
    /// Compare runs, and tell which messages grew, appeared or went away
    Diff(diff::Arguments),
    /// Add inputs into one snapshot, exactly
    Merge(merge::Arguments),
    /// Show each compilation of a trace or capture over time
    Timeline(timeline::Arguments),
    /// List the daemon's tracepoints, with their ids, levels and groups
    Tracepoints,
    /// Print a shell's completions for jitstat or jitstatd
    Completions(manual::CompletionArguments),
    /// Print a manual page, or write them all
    Man(manual::ManArguments),
}

impl Jitstat {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Report(arguments) => report::run(arguments),
            Self::Diff(arguments) => diff::run(arguments),
            Self::Merge(arguments) => merge::run(arguments),
            Self::Timeline(arguments) => timeline::run(arguments),
            Self::Tracepoints => print(&tracepoints::listing()).map(|()| ExitCode::SUCCESS),
            Self::Completions(arguments) => manual::completions(arguments),
            Self::Man(arguments) => manual::man(arguments),
        }
    }
}

pub fn command() -> clap::Command {
    Jitstat::command()
}
