//! `jitstat timeline`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::names::NameOptions;

#[derive(Clone, Debug, clap::Args)]
pub struct Arguments {
    /// A trace or a capture, gzipped or not; - for stdin
    input: PathBuf,

    #[command(flatten)]
    names: NameOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    arguments.names.naming()?;
    anyhow::bail!("cannot make a timeline of {} yet", arguments.input.display())
}
