//! Manual pages and completions: `jitstat man`, `jitstat completions`, and two flags of `client-sim`.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Command, ValueEnum};
use clap_complete::Shell;

use super::{jitstatd, print};

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum Program {
    #[default]
    Jitstat,
    Jitstatd,
}

#[derive(Debug, clap::Args)]
pub struct CompletionArguments {
    /// The shell that will read them
    shell: Shell,

    /// The program to complete
    #[arg(value_enum, default_value_t)]
    program: Program,
}

#[derive(Debug, clap::Args)]
pub struct ManArguments {
    /// The page to print, like jitstatd or jitstat-report
    #[arg(default_value = "jitstat")]
    page: String,

    /// Write every page into this folder instead
    #[arg(short, long, value_name = "FOLDER", conflicts_with = "page")]
    output: Option<PathBuf>,
}

/// For `client-sim`, whose flags `jitstat` does not know.
#[derive(Debug, clap::Args)]
#[group(multiple = false)]
pub struct ManualFlags {
    /// Print the manual page
    #[arg(long, hide_short_help = true)]
    man: bool,

    /// Print a shell's completions
    #[arg(long, value_name = "SHELL", hide_short_help = true)]
    completions: Option<Shell>,
}

impl ManualFlags {
    /// `None` if neither flag was given.
    pub fn print(&self, command: Command) -> Option<anyhow::Result<ExitCode>> {
        match self.completions {
            Some(shell) => Some(print_completions(shell, command)),
            None if self.man => {
                Some(page(command).and_then(|it| print(&it)).map(|()| ExitCode::SUCCESS))
            }
            None => None,
        }
    }
}

pub fn completions(arguments: CompletionArguments, jitstat: Command) -> anyhow::Result<ExitCode> {
    let command = match arguments.program {
        Program::Jitstat => jitstat,
        Program::Jitstatd => jitstatd::command(),
    };
    print_completions(arguments.shell, command)
}

fn print_completions(shell: Shell, mut command: Command) -> anyhow::Result<ExitCode> {
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    print(&String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(arguments: ManArguments, jitstat: Command) -> anyhow::Result<ExitCode> {
    let pages = pages(jitstat)?;
    if let Some(folder) = arguments.output {
        let cannot_write = || format!("cannot write into {}", folder.display());
        fs::create_dir_all(&folder).with_context(cannot_write)?;
        for (name, text) in pages {
            fs::write(folder.join(format!("{name}.1")), text).with_context(cannot_write)?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let wanted = [arguments.page.clone(), format!("jitstat-{}", arguments.page)];
    let (_, text) = pages.iter().find(|(name, _)| wanted.contains(name)).with_context(|| {
        let names: Vec<&str> = pages.iter().map(|(name, _)| name.as_str()).collect();
        format!("there is no page {}; choose one of {}", arguments.page, names.join(", "))
    })?;
    print(text)?;
    Ok(ExitCode::SUCCESS)
}

/// The name and roff source of a page for each program and subcommand.
fn pages(jitstat: Command) -> anyhow::Result<Vec<(String, String)>> {
    let mut pages = Vec::new();
    for program in [jitstat, jitstatd::command()] {
        let mut command = program.disable_help_subcommand(true);
        command.build();
        for command in [&command].into_iter().chain(command.get_subcommands()) {
            let name = command.get_display_name().unwrap_or(command.get_name());
            pages.push((name.to_owned(), page(command.clone())?));
        }
    }
    Ok(pages)
}

fn page(command: Command) -> anyhow::Result<String> {
    let mut text = Vec::new();
    let source = concat!("jitstat ", env!("CARGO_PKG_VERSION"));
    clap_mangen::Man::new(command).source(source).render(&mut text)?;
    Ok(String::from_utf8(text)?)
}
