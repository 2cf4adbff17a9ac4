//! `jitstat merge`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use bytesize::ByteSize;
use jitstat_core::fmt::counted;
use jitstat_core::formats::snapshot;
use jitstat_core::snapshot::{Merger, Snapshot};

use super::input::{
    INPUT_HELP, InputFlags, LogProcess, identity, name, refuse_stdin_twice, remarked,
};
use super::{note, print};
use crate::output::{self, LockedFile};
use crate::unpack;

#[derive(Debug, clap::Args)]
#[command(after_help = INPUT_HELP)]
pub struct MergeArguments {
    /// What to add, in any order
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,

    /// The snapshot to write, or - for stdout
    ///
    /// An earlier file is kept as FILE.1, or under the next free number, unless the sum holds all of it.
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    #[command(flatten)]
    reading: InputFlags,
}

pub fn run(arguments: MergeArguments) -> anyhow::Result<ExitCode> {
    let MergeArguments { inputs, output, reading } = arguments;
    refuse_stdin_twice(&inputs)?;
    let reader = reading.reader()?;
    let cannot_write = || format!("cannot write {}", output.display());
    let is_file = output != Path::new("-") && output::is_regular(&output);
    let file = is_file.then(|| LockedFile::take(&output)).transpose().with_context(cannot_write)?;
    let (mut merger, mut tables) = (Merger::default(), Vec::<LogTable>::new());
    for input in &inputs {
        let read = reader.read(input)?;
        ensure!(
            !read.leaves_out_processes,
            "{0} holds the tables of several processes, and the sum would have only the last; name the last table of each, as in {0}#1 {0}#2",
            name(input)
        );
        let process = read.process;
        let snapshot = remarked(read);
        if let Some(process) = process.filter(|_| snapshot.total.messages() > 0) {
            let table = LogTable { input, process, snapshot: snapshot.clone() };
            tables.iter().try_for_each(|earlier| earlier.check_overlap(&table))?;
            tables.push(table);
        }
        merger.add(snapshot).map_err(|refusal| {
            let [first, second] = refusal.inputs.map(|position| name(&inputs[position]));
            anyhow!("cannot merge {first} and {second}: {refusal}")
        })?;
    }
    let mut sum = merger.finish();
    sum.limit_methods(reader.limits.methods);

    sum.why_partial().iter().for_each(|cause| note(&format!("the sum is incomplete: {cause}")));
    sum.notes.iter().for_each(|text| note(text));
    let max_bytes = reader.max_snapshot_bytes;
    if output == Path::new("-") {
        let json = snapshot::to_json(&sum);
        print(&json)?;
        warn_if_unreadable(Path::new("the sum"), json.len() as u64, max_bytes);
    } else {
        let written = match &file {
            Some(file) => replace(file, &sum, &inputs, max_bytes),
            None => File::create(&output).and_then(|pipe| output::snapshot::write(&pipe, &sum)),
        };
        let bytes = written.with_context(cannot_write)?;
        let (inputs, messages) = (inputs.len() as u64, sum.total.messages());
        let (inputs, messages) = (counted(inputs, "input"), counted(messages, "message"));
        note(&format!("wrote {}: {messages} from {inputs}", output.display()));
        warn_if_unreadable(&output, bytes, max_bytes);
    }
    Ok(ExitCode::SUCCESS)
}

/// Keeps the earlier file, unless it is a snapshot of which the sum holds all: an input, an earlier
/// reading of the same daemons, or the same sum.
fn replace(
    file: &LockedFile,
    sum: &Snapshot,
    inputs: &[PathBuf],
    max_bytes: u64,
) -> io::Result<u64> {
    let earlier = unpack::open(&file.path).ok().and_then(|it| snapshot::read(it, max_bytes).ok());
    let is_in_sum = earlier.is_some_and(|earlier| {
        inputs.iter().any(|input| identity(input) == identity(&file.path))
            || (!earlier.runs.is_empty() && sum.since(&earlier).is_ok())
            || earlier == *sum
    });
    if !is_in_sum && let Some(kept) = file.keep_earlier()? {
        note(&format!("kept the existing {} as {}", file.path.display(), kept.display()));
    }
    output::snapshot::replace(file, sum)
}

fn warn_if_unreadable(path: &Path, bytes: u64, max_bytes: u64) {
    if bytes > max_bytes {
        let (path, size) = (path.display(), ByteSize(bytes));
        note(&format!("{path} has {size}, so reading it needs a larger --max-snapshot-size"));
    }
}

struct LogTable<'a> {
    input: &'a Path,
    process: LogProcess,
    snapshot: Snapshot,
}

impl LogTable<'_> {
    /// A log need not show where one process ends, but then the counts do.
    fn check_overlap(&self, other: &Self) -> anyhow::Result<()> {
        let (a, b) = (&self.snapshot, &other.snapshot);
        ensure!(
            self.process != other.process || (a.since(b).is_err() && b.since(a).is_err()),
            "cannot merge {} and {}: a process's tables are cumulative, so they would count twice; give only the last",
            name(self.input),
            name(other.input)
        );
        Ok(())
    }
}
