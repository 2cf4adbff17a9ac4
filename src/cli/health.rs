//! `jitstat health`.

use std::path::PathBuf;
use std::process::ExitCode;

use jitstat_core::fmt::printable;
use jitstat_core::report::view::{self, health};

use super::cut::CutFlags;
use super::input::{INPUT_HELP, InputFlags, refuse_stdin_twice, remarked};
use super::{EXIT_FAILED, note, print};

#[derive(Debug, clap::Args)]
#[command(after_help = format!("{FINDINGS_HELP}\n\n{INPUT_HELP}"))]
pub struct HealthArguments {
    /// What to check; several capture files are read as one capture
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,

    #[command(flatten)]
    cut: CutFlags,

    #[command(flatten)]
    reading: InputFlags,
}

const FINDINGS_HELP: &str = "\
Each finding is a line that starts with its kind: stalled, refusing, crashed, failing, slow-client or \
retransmitting. A file gives what happened during it, and a running daemon what held in the last 3 \
minutes. The exit status is 1 if there is any finding, 0 if there is none, and 2 after an error.";

pub fn run(HealthArguments { inputs, cut, reading }: HealthArguments) -> anyhow::Result<ExitCode> {
    refuse_stdin_twice(inputs.iter().chain(&reading.method_names))?;
    let snapshot = remarked(reading.reader()?.read_within(&inputs, cut.period()?)?);
    // What was missed may have hidden a finding.
    view::losses(&snapshot).for_each(|loss| note(&loss));

    let findings = health::findings(&snapshot);
    if findings.is_empty() {
        note(&format!("health: {}", health::all_clear(&snapshot)));
        return Ok(ExitCode::SUCCESS);
    }
    let lines = findings.iter().map(|finding| format!("{}\n", printable(&finding.to_string())));
    print(&lines.collect::<String>())?;
    Ok(ExitCode::from(EXIT_FAILED))
}
