//! What the command lines share, and the commands of `jitstat`.

pub mod cut;
pub mod diff;
pub mod inputs;
pub mod jitstat;
pub mod limits;
mod manual;
mod merge;
pub mod names;
mod report;
pub mod timeline;
pub mod values;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context;

use crate::printable::printable;

/// A failed gate or verification.
pub const EXIT_FAILED: u8 = 1;
/// Bad usage, bad input or an I/O error.
pub const EXIT_ERROR: u8 = 2;

/// What `--version` prints after the program's name.
pub fn version() -> String {
    let sizes = if crate::stats::SIZES_MEASURED { "with" } else { "without" };
    format!("{} ({sizes} message-size-stats)", env!("CARGO_PKG_VERSION"))
}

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

/// Ends a `main`.
pub fn exit(program: &str, result: anyhow::Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        tell(&format!("{program}: {error:#}"));
        ExitCode::from(EXIT_ERROR)
    })
}
