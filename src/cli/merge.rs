//! `jitstat merge`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};

use super::inputs::{INPUT_HELP, InputOptions, note, refuse_stdin_twice, remarked};
use super::print;
use crate::files::input::{Location, name};
use crate::files::snapshot;
use crate::observation::Source;
use crate::report::units::counted;
use crate::stats::Snapshot;

#[derive(Debug, clap::Args)]
#[command(after_help = INPUT_HELP)]
pub struct Arguments {
    /// What to add, in any order
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,

    /// The snapshot to write, or - for stdout; a file is replaced whole or not at all
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    #[command(flatten)]
    reading: InputOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { inputs, output, reading } = arguments;
    refuse_stdin_twice(&inputs)?;
    let reader = reading.reader()?;
    let mut snapshots = Vec::new();
    for input in &inputs {
        let snapshot = remarked(reader.read(input)?);
        for (other_input, other) in inputs.iter().zip(&snapshots) {
            check_overlap((other_input, other), (input, &snapshot))?;
        }
        snapshots.push(snapshot);
    }
    let sum = Snapshot::merge(snapshots).map_err(|shared| {
        let [first, second] = shared.inputs.map(|position| name(&inputs[position]));
        anyhow!("cannot merge {first} and {second}: {shared}")
    })?;

    sum.notes.iter().for_each(|text| note(text));
    if output == Path::new("-") {
        print(&snapshot::to_json(&sum))?;
    } else {
        let written = snapshot::write_atomically(&output, &sum);
        written.with_context(|| format!("cannot write {}", output.display()))?;
        let (inputs, messages) = (inputs.len() as u64, sum.total.messages());
        let (inputs, messages) = (counted(inputs, "input"), counted(messages, "message"));
        note(&format!("wrote {}: {messages} from {inputs}", output.display()));
    }
    Ok(ExitCode::SUCCESS)
}

/// Only a daemon's snapshot has the id of its run, so other inputs are judged by their figures.
fn check_overlap(first: (&Path, &Snapshot), second: (&Path, &Snapshot)) -> anyhow::Result<()> {
    let ((first_input, a), (second_input, b)) = (first, second);
    if [a, b].iter().any(|input| input.total.messages() == 0 || !input.runs.is_empty()) {
        return Ok(());
    }
    let both = || format!("{} and {}", name(first_input), name(second_input));
    if a.observed_by == [Source::Log].into() && is_same_file(first_input, second_input) {
        // A log may also hold tables of other processes, whose counts are unrelated.
        ensure!(
            a.since(b).is_err() && b.since(a).is_err(),
            "cannot merge {}: a process's tables are cumulative, so they would count twice; give only the last",
            both()
        );
    } else if a.total == b.total {
        note(&format!("{} hold the same figures; if one is a copy, it now counts twice", both()));
    }
    Ok(())
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |input| match Location::of(input) {
        Location::File(path, _) => fs::metadata(path).ok().map(|file| (file.dev(), file.ino())),
        Location::Daemon(_) => None,
    };
    identity(a).is_some_and(|a| Some(a) == identity(b))
}
