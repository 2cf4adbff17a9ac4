//! The daemon.

use std::process::ExitCode;

use jitstatd::internal::{cli, daemon};

fn main() -> ExitCode {
    cli::exit("jitstatd", daemon::run())
}
