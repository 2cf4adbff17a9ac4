//! `jitstat diff`: compares the runs before a change with those after it.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{bail, ensure};
use clap::ColorChoice;
use jitstat_core::report::diff::{
    ComparedRun, Comparison, DiffFormat, DiffOptions, Tolerance, separate_readings,
};
use jitstat_core::report::{Grouping, Side};

use super::input::{
    self, INPUT_HELP, InputFlags, InputReader, LogProcess, refuse_stdin_twice, remarked,
};
use super::{EXIT_FAILED, note, print};
use crate::flags::report::{Choice, SIDES, colors_stdout, one_of};

const FORMATS: &[Choice<DiffFormat>] = &[
    ("text", DiffFormat::Text, "For a terminal"),
    ("markdown", DiffFormat::Markdown, "For a pull request"),
    ("csv", DiffFormat::Csv, "Every figure, one to a row"),
    ("json", DiffFormat::Json, "Every figure, for programs"),
    ("html", DiffFormat::Html, "One self-contained page"),
];
const GROUPINGS: &[Choice<Grouping>] = &[
    ("type", Grouping::Type, "Message types, and Java methods where every input names them"),
    ("method", Grouping::Method, "The same, with the names of methods read from captures"),
];

#[derive(Clone, Debug, clap::Args)]
#[command(after_help = INPUT_HELP, override_usage = "jitstat diff [OPTIONS] BEFORE AFTER
       jitstat diff [OPTIONS] --before INPUT... --after INPUT...")]
pub struct DiffArguments {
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

    /// Exit with 1 if a total has grown by more than this, or a type by three times this
    ///
    /// A run that is empty, incomplete, crashed, refused, or under half the size of another then
    /// gives 2. Without this flag the tolerance is 25, and nothing fails.
    #[arg(long, value_name = "PERCENT", allow_negative_numbers = true)]
    fail_over: Option<Tolerance>,

    /// What to print
    #[arg(long, default_value = "text", value_parser = one_of(FORMATS))]
    format: DiffFormat,

    /// What to compare beside the totals
    #[arg(long, value_name = "WHAT", default_value = "type", value_parser = one_of(GROUPINGS))]
    by: Grouping,

    /// Also list the unchanged types, every method that changed, and every query's wait
    #[arg(long)]
    all: bool,

    /// Several runs before the change, which show how much they differ by chance
    #[arg(long, value_name = "INPUT", num_args = 1.., requires = "after")]
    before: Vec<PathBuf>,

    /// Several runs after it
    #[arg(long, value_name = "INPUT", num_args = 1.., requires = "before")]
    after: Vec<PathBuf>,

    /// Compare only this side's table, and take a table of an unknown side for it
    #[arg(long, value_parser = one_of(SIDES))]
    side: Option<Side>,

    /// When to colour the text
    #[arg(long, value_name = "WHEN", value_enum, default_value_t, hide_short_help = true)]
    color: ColorChoice,

    #[command(flatten)]
    inputs: InputFlags,
}

pub fn run(arguments: DiffArguments) -> anyhow::Result<ExitCode> {
    let DiffArguments { first, second, before, after, fail_over, format, side, all, .. } =
        &arguments;
    let paths: Vec<_> = first.iter().chain(before).chain(second).chain(after).collect();
    refuse_stdin_twice(&paths)?;

    let mut reader = arguments.inputs.reader()?;
    reader.inspect |= arguments.by == Grouping::Method;
    let runs = paths.iter().map(|path| read(&reader, path, &arguments));
    let (mut runs, processes): (Vec<_>, Vec<_>) = runs.collect::<anyhow::Result<_>>()?;
    separate_readings(&mut runs, |a, b| processes[a].is_some() && processes[a] == processes[b])?;
    let (before, after) = runs.split_at(first.iter().chain(before).count());
    let options = DiffOptions { fail_over: *fail_over, sender: side.map(Side::sender), all: *all };
    let comparison = Comparison::new(before, after, options)?;

    // On a terminal, the text says all that would go to stderr.
    let is_said =
        *format == DiffFormat::Text && io::stdout().is_terminal() && io::stderr().is_terminal();
    let say = |kind, lines: Vec<String>| {
        lines.iter().filter(|_| !is_said).for_each(|line| note(&format!("{kind}: {line}")));
    };
    say("warning", comparison.alerts());
    print(&comparison.render(*format, colors_stdout(arguments.color))?)?;
    if *format == DiffFormat::Csv {
        say("note", comparison.notes());
    }
    if arguments.by == Grouping::Method && !comparison.has_methods() {
        note(
            "methods are not compared, since an input names none; give captures, or snapshots of a jitstatd with --inspect",
        );
    }
    say("warning", comparison.warnings());
    say("grown", comparison.failures());
    if let Some(cause) = comparison.obstacles().first() {
        bail!("--fail-over can neither pass nor fail: {cause}");
    }
    Ok(if comparison.fails() { ExitCode::from(EXIT_FAILED) } else { ExitCode::SUCCESS })
}

fn read(
    reader: &InputReader,
    path: &Path,
    arguments: &DiffArguments,
) -> anyhow::Result<(ComparedRun, Option<LogProcess>)> {
    let (input, name) = (reader.read(path)?, input::name(path));
    ensure!(
        arguments.fail_over.is_none() || !input.leaves_out_processes,
        "{name} holds the tables of several processes, and --fail-over would judge only the last; pick one, as in {name}#1, or add them with jitstat merge"
    );
    let process = input.process;
    let mut snapshot = remarked(input);
    if let Some(side) = arguments.side {
        snapshot.total.assume_sender(side.sender());
    }
    Ok((ComparedRun::new(name, snapshot), process))
}
