//! Every flag as a `JITSTATD_*` variable.

use std::env;
use std::ffi::OsStr;

use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue};
use clap::{Arg, ArgAction, Command};

const PREFIX: &str = "JITSTATD_";

/// Reads the command line and the environment, or ends the process as clap does.
pub fn parse<Options: clap::Parser>() -> Options {
    let mut command = with_variables(Options::command());
    let matches = command.try_get_matches_from_mut(env::args_os());
    let options = matches.and_then(|matches| Options::from_arg_matches(&matches));
    options.unwrap_or_else(|error| naming_variables(error, &command).exit())
}

/// Gives `--some-flag` the variable `JITSTATD_SOME_FLAG`. The flag wins over it.
pub fn with_variables(command: Command) -> Command {
    command.mut_args(|flag| {
        let Some(name) = variable_of(&flag) else { return flag };
        let flag = match flag.get_action() {
            ArgAction::SetTrue => flag.value_parser(BoolishValueParser::new()),
            ArgAction::Append if flag.get_value_delimiter().is_none() => flag.value_delimiter(','),
            _ => flag,
        };
        // clap takes any variable that exists for a use of its flag, whatever it holds.
        match env::var_os(&name) {
            Some(value) if means_unset(&flag, &name, &value) => flag,
            _ => flag.env(name).hide_env_values(true),
        }
    })
}

/// A misspelt variable would otherwise go unnoticed until its setting was missed.
pub fn unknown(command: &Command) -> Vec<String> {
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
