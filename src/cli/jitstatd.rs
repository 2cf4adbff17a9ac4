//! The command line of `jitstatd`.

use std::process::ExitCode;

use clap::CommandFactory;

use super::environment;
use crate::daemon::{self, DaemonFlags, Signals};

/// Runs the daemon with the process's arguments, until it is told to stop.
pub fn run() -> anyhow::Result<ExitCode> {
    // First of all, so that an early `kill -3` does not dump core.
    let signals = Signals::install()?;
    let flags: DaemonFlags = environment::parse();
    let unknown_variables = environment::unknown(&DaemonFlags::command());
    daemon::run(&flags, &unknown_variables, signals).map(ExitCode::from)
}

/// The command line with its environment variables, for help, man pages and completions.
pub(super) fn command() -> clap::Command {
    environment::with_variables(DaemonFlags::command())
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
