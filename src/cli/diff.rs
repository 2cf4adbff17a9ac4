//! `jitstat diff`: compares the runs before a change with those after it.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::inputs::{INPUT_HELP, InputOptions, note, refuse_stdin_twice, remarked};
use super::{EXIT_FAILED, print};
use crate::files::input::{self, InputReader};
use crate::report::diff::{Comparison, Format, Options, Run, Tolerance};
use crate::report::{Color, Side};

#[derive(Clone, Debug, clap::Args)]
#[command(after_help = INPUT_HELP, override_usage = "jitstat diff [OPTIONS] BEFORE AFTER
       jitstat diff [OPTIONS] --before INPUT... --after INPUT...")]
pub struct Arguments {
    /// The run before the change
    #[arg(
        value_name = "BEFORE",
        required_unless_present_any = ["before", "after"],
        conflicts_with_all = ["before", "after"]
    )]
    first: Option<PathBuf>,

    /// The run after it
    #[arg(value_name = "AFTER", required_unless_present_any = ["before", "after"])]
    second: Option<PathBuf>,

    /// Several runs before the change, which show how much they differ by chance
    #[arg(long, value_name = "INPUT", num_args = 1.., requires = "after")]
    before: Vec<PathBuf>,

    /// Several runs after it
    #[arg(long, value_name = "INPUT", num_args = 1.., requires = "before")]
    after: Vec<PathBuf>,

    /// Exit with 1 if a total has grown by more than this, or a type by three times this [without it: 25, and no failure]
    #[arg(long, value_name = "PERCENT", allow_negative_numbers = true)]
    fail_over: Option<Tolerance>,

    /// What to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// Compare only this side's table, and take a table of an unknown side for it
    #[arg(long)]
    side: Option<Side>,

    /// List the unchanged types too
    #[arg(long)]
    all: bool,

    /// When to colour the text
    #[arg(long, value_name = "WHEN", value_enum, default_value_t)]
    color: Color,

    #[command(flatten)]
    inputs: InputOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { first, second, before, after, fail_over, format, side, all, .. } = &arguments;
    let (before, after) = (first.iter().chain(before), second.iter().chain(after));
    refuse_stdin_twice(before.clone().chain(after.clone()))?;

    let reader = arguments.inputs.reader()?;
    let read = |path: &PathBuf| read(&reader, path, *side);
    let before = before.map(read).collect::<anyhow::Result<Vec<_>>>()?;
    let after = after.map(read).collect::<anyhow::Result<Vec<_>>>()?;
    let options = Options { fail_over: *fail_over, sender: side.map(Side::sender), all: *all };
    let comparison = Comparison::new(&before, &after, options)?;
    print(&comparison.render(*format, arguments.color.on_stdout())?)?;

    // On a terminal, the text has just said all that follows.
    if !(*format == Format::Text && io::stdout().is_terminal() && io::stderr().is_terminal()) {
        let say = |kind, lines: Vec<String>| {
            lines.iter().for_each(|line| note(&format!("{kind}: {line}")));
        };
        if *format == Format::Csv {
            say("note", comparison.notes());
        }
        say("warning", comparison.warnings());
        say("grown", comparison.failures());
    }
    Ok(if comparison.fails() { ExitCode::from(EXIT_FAILED) } else { ExitCode::SUCCESS })
}

fn read(reader: &InputReader, path: &Path, side: Option<Side>) -> anyhow::Result<Run> {
    let mut snapshot = remarked(reader.read(path)?);
    if let Some(side) = side {
        snapshot.total.assume_sender(side.sender());
    }
    Ok(Run { label: input::name(path), snapshot })
}
