//! The command line of `jitstatd`, where every flag is also a `JITSTATD_*` variable.

use std::env;
use std::ffi::OsStr;
use std::process::ExitCode;

use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue};
use clap::{Arg, ArgAction, Command, CommandFactory, FromArgMatches};

use crate::daemon::{self, DaemonFlags, Signals};

const PREFIX: &str = "JITSTATD_";
/// What `-h` shows, so that it fits a screen.
const COMMON_FLAGS: &[&str] = &[
    "interface",
    "capture",
    "relay",
    "upstream",
    "listen",
    "metrics",
    "format",
    "inspect",
    "snapshot",
    "resume",
    "record",
    "timeline",
    "types",
];

/// Runs the daemon with the process's arguments, until it is told to stop.
pub fn run() -> anyhow::Result<ExitCode> {
    // First of all, so that an early `kill -3` does not dump core.
    let signals = Signals::install()?;
    let mut command = command();
    let matches = command.try_get_matches_from_mut(env::args_os());
    let flags = matches.and_then(|matches| DaemonFlags::from_arg_matches(&matches));
    let flags = flags.unwrap_or_else(|error| naming_variables(error, &command).exit());
    daemon::run(&flags, &unknown_variables(&command), signals).map(ExitCode::from)
}

/// Gives `--some-flag` the variable `JITSTATD_SOME_FLAG`. The flag wins over it.
pub(super) fn command() -> Command {
    DaemonFlags::command().mut_args(|flag| {
        let Some(name) = variable_of(&flag) else { return flag };
        let flag = with_help(flag, &name);
        let flag = match flag.get_action() {
            ArgAction::SetTrue => flag.value_parser(BoolishValueParser::new()),
            ArgAction::Append if flag.get_value_delimiter().is_none() => flag.value_delimiter(','),
            _ => flag,
        };
        // clap takes any variable that exists for a use of its flag, whatever it holds.
        match env::var_os(&name) {
            Some(value) if means_unset(&flag, &name, &value) => flag,
            _ => flag.env(name).hide_env(true),
        }
    })
}

/// Only `--help` names the variable, and has the less common flags.
fn with_help(flag: Arg, variable: &str) -> Arg {
    let is_common = flag.get_long().is_some_and(|long| COMMON_FLAGS.contains(&long));
    let help = flag.get_long_help().or(flag.get_help()).cloned().unwrap_or_default();
    flag.hide_short_help(!is_common).long_help(format!("{help}\n\n[env: {variable}]"))
}

/// A misspelt variable would otherwise go unnoticed until its setting was missed.
fn unknown_variables(command: &Command) -> Vec<String> {
    let known: Vec<String> = command.get_arguments().filter_map(variable_of).collect();
    let variables =
        env::vars_os().map(|(name, value)| (name.to_string_lossy().into_owned(), value));
    let ours =
        variables.filter(|(name, value)| name.starts_with(PREFIX) && !is_service_link(name, value));
    ours.map(|(name, _)| name).filter(|name| !known.contains(name)).collect()
}

fn variable_of(flag: &Arg) -> Option<String> {
    let is_setting =
        matches!(flag.get_action(), ArgAction::Set | ArgAction::Append | ArgAction::SetTrue);
    let long = flag.get_long().filter(|_| is_setting)?;
    Some(format!("{PREFIX}{}", long.to_uppercase().replace('-', "_")))
}

fn means_unset(flag: &Arg, name: &str, value: &OsStr) -> bool {
    let is_switched_off = || {
        let parsed = BoolishValueParser::new().parse_ref(&Command::new(""), None, value);
        matches!((flag.get_action(), parsed), (ArgAction::SetTrue, Ok(false)))
    };
    value.is_empty() || is_service_link(name, value) || is_switched_off()
}

/// Whether Kubernetes set this, as it does for a Service named `jitstatd` or `jitstatd-anything`.
fn is_service_link(name: &str, value: &OsStr) -> bool {
    let value = value.to_string_lossy();
    let is_url = ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    (name.ends_with("_PORT") && is_url)
        || ["_PORT_", "_SERVICE_HOST", "_SERVICE_PORT"].iter().any(|part| name.contains(part))
}

/// clap blames a flag even when the user typed none, so say which variables are in play.
fn naming_variables(mut error: clap::Error, command: &Command) -> clap::Error {
    let variables = command.get_arguments().filter_map(Arg::get_env);
    let set: Vec<_> =
        variables.filter(|name| env::var_os(name).is_some()).map(OsStr::to_string_lossy).collect();
    if !set.is_empty() && error.get(ContextKind::Suggested).is_none() {
        let tip = format!("the environment also sets {}", set.join(", "));
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

#[cfg(test)]
mod tests {
    use std::io::{self, BufRead, BufReader, Read, Write};
    use std::process::{Command, Stdio};
    use std::{env, thread};

    use clap::Parser;

    use super::*;

    /// A daemon takes over its process's signals and panics, so this test runs itself in another.
    #[test]
    fn a_panic_on_any_thread_ends_the_daemon_with_a_dump_and_an_error() {
        const IS_DAEMON: &str = "PANICKING_DAEMON";
        if env::var_os(IS_DAEMON).is_some() {
            let flags = DaemonFlags::parse_from(["jitstatd", "--listen", "0"]);
            // The daemon is ready once a line on stdin says so.
            let panic_when_ready = || io::stdin().lines().next().map(|_| panic!("on purpose"));
            thread::Builder::new().name("worker".into()).spawn(panic_when_ready).unwrap();
            let status = daemon::run(&flags, &[], Signals::install().unwrap());
            std::process::exit(status.unwrap().into());
        }
        let mut command = Command::new(env::current_exe().unwrap());
        command.env(IS_DAEMON, "1").args(["--exact", thread::current().name().unwrap()]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut daemon = command.spawn().unwrap();
        let (mut stderr, mut log) = (BufReader::new(daemon.stderr.take().unwrap()), String::new());
        while !log.contains("is ready") {
            assert_ne!(stderr.read_line(&mut log).unwrap(), 0, "{log}");
        }
        writeln!(daemon.stdin.as_ref().unwrap()).unwrap();
        stderr.read_to_string(&mut log).unwrap();
        let ended = daemon.wait_with_output().unwrap();
        let dump = String::from_utf8(ended.stdout).unwrap();
        assert!(log.contains("worker panicked") && log.contains("on purpose"), "{log}");
        assert!(dump.contains("Total number of messages: 0"), "{dump}");
        assert_eq!(ended.status.code(), Some(2));
    }
}
