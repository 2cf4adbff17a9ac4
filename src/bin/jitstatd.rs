//! The daemon.

use std::process::ExitCode;

use jitstatd::cli;

fn main() -> ExitCode {
    cli::exit("jitstatd", cli::jitstatd::run())
}
