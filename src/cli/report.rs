//! `jitstat report`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use jitstat_core::report::{Format, Side};

use super::cut::CutFlags;
use super::input::{INPUT_HELP, InputFlags, name, names, refuse_stdin_twice, remarked};
use super::{note, print};
use crate::flags::report::ReportFlags;

#[derive(Debug, clap::Args)]
#[command(after_help = INPUT_HELP)]
pub struct ReportArguments {
    /// What to report on; several capture files are read as one capture
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,

    /// Subtract an earlier snapshot or table of the same run
    #[arg(long, value_name = "EARLIER_INPUT")]
    since: Option<PathBuf>,

    #[command(flatten)]
    cut: CutFlags,

    #[command(flatten)]
    report: ReportFlags,

    #[command(flatten)]
    reading: InputFlags,
}

pub fn run(arguments: ReportArguments) -> anyhow::Result<ExitCode> {
    let ReportArguments { mut inputs, since, cut, report, mut reading } = arguments;
    reading.take_verbose_logs(&mut inputs);
    refuse_stdin_twice(since.iter().chain(&inputs).chain(&reading.method_names))?;
    let (mut reader, period) = (reading.reader()?, cut.period()?);
    reader.inspect |= report.implies_inspection();
    let mut options = report.options(&[Format::Summary])?;
    reader.focus = options.view.focus().map(str::to_owned);
    let mut label = names(&inputs);

    // The earlier input is read first, in case both are a running daemon.
    let earlier = since.as_ref().map(|since| reader.read(since)).transpose()?;
    let input = reader.read_within(&inputs, period)?;
    ensure!(
        !earlier.as_ref().is_some_and(|earlier| earlier.is_of_another_process_than(&input)),
        "--since cannot subtract these tables: their log shows that different processes printed them; to compare two runs, use jitstat diff"
    );
    let (earlier, mut snapshot) = (earlier.map(remarked), remarked(input));
    if !period.is_whole() && snapshot.total.messages() == 0 {
        note(match period.needs_dates() {
            true => {
                "no message lies between --from and --to; a time without a zone is local, and reports show UTC, as in 10:05Z"
            }
            false => "no message lies between --from and --to, which count from the first message",
        });
    }
    if let Some((since, earlier)) = since.zip(earlier) {
        let refusal = || format!("cannot subtract {} from {label}", name(&since));
        snapshot = snapshot.since(&earlier).with_context(refusal)?;
        label = format!("{label} since {}", name(&since));
    }
    if let Some(sender) = options.side.map(Side::sender) {
        snapshot.total.assume_sender(sender);
    }

    options.view.input = Some(label);
    let rendered = options.render(&snapshot, None)?;
    rendered.warnings.iter().for_each(|text| note(text));
    print(&rendered.text)?;
    rendered.notes.iter().for_each(|text| note(text));
    Ok(ExitCode::SUCCESS)
}
