//! Every flag as a `JITSTATD_*` variable.

pub fn with_variables(command: clap::Command) -> clap::Command {
    command
}
