//! Reports, compares and merges message statistics.

use std::process::ExitCode;

use jitstatd::cli;

fn main() -> ExitCode {
    cli::exit("jitstat", cli::jitstat::run())
}
