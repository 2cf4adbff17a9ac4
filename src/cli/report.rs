//! `jitstat report`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use super::cut::CutOptions;
use super::inputs::{INPUT_HELP, InputOptions, note, refuse_stdin_twice, remarked};
use super::print;
use crate::files::input::name;
use crate::report::{self, Format, ReportOptions, Setting, Side};

#[derive(Debug, clap::Args)]
#[command(after_help = INPUT_HELP)]
pub struct Arguments {
    /// What to report on
    input: PathBuf,

    /// Subtract an earlier snapshot or table of the same run
    #[arg(long, value_name = "EARLIER_INPUT")]
    since: Option<PathBuf>,

    #[command(flatten)]
    cut: CutOptions,

    #[command(flatten)]
    report: ReportOptions,

    #[command(flatten)]
    reading: InputOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { input, since, cut, report: options, reading } = arguments;
    refuse_stdin_twice(since.iter().chain([&input]))?;
    let (reader, window) = (reading.reader()?, cut.window()?);

    // The earlier input is read first, in case both are a running daemon.
    let earlier = since.as_ref().map(|since| reader.read(since).map(remarked)).transpose()?;
    let mut snapshot = remarked(reader.read_within(&input, window)?);
    if !window.is_whole() && snapshot.total.messages() == 0 {
        note("no message lies between --from and --to, which count from the first message");
    }
    if let Some((since, earlier)) = since.zip(earlier) {
        let refusal = || format!("cannot subtract {} from {}", name(&since), name(&input));
        snapshot = snapshot.since(&earlier).with_context(refusal)?;
    }
    if let Some(sender) = options.side.map(Side::sender) {
        snapshot.total.assume_sender(sender);
    }

    let color = options.color.on_stdout();
    let setting = Setting { default_formats: &[Format::Summary], color, previous: None };
    let rendered = report::render(&snapshot, &options, setting)?;
    print(&rendered.text)?;
    rendered.notes.iter().for_each(|text| note(text));
    Ok(ExitCode::SUCCESS)
}
