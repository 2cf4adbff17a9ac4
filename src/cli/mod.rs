//! The command lines of `jitstatd` and `jitstat`.

mod cut;
mod diff;
mod health;
mod input;
pub mod jitstat;
pub mod jitstatd;
pub mod manual;
mod merge;
mod report;
mod timeline;
mod top;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;
use jitstat_core::fmt::printable;

use crate::daemon::EXIT_ERROR;

/// A failed gate or verification, or a finding.
pub const EXIT_FAILED: u8 = 1;

/// Writes a report to stdout. A reader that has gone, as after `| head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to stdout"),
    }
}

/// Writes one line to stderr. If that fails there is nobody left to tell.
pub fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

fn note(text: &str) {
    tell(&format!("jitstat: {text}"));
}

/// Ends a `main`.
pub fn exit(program: &str, result: anyhow::Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        tell(&format!("{program}: {error:#}"));
        ExitCode::from(EXIT_ERROR)
    })
}
