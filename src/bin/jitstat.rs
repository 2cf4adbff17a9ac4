//! Reports, compares and merges message statistics.

use std::process::ExitCode;

use clap::Parser;
use jitstatd::internal::cli::{self, jitstat::Jitstat};

fn main() -> ExitCode {
    cli::exit("jitstat", Jitstat::parse().run())
}
