//! The COMMAND that the daemon runs, as `perf stat` does.

use std::ffi::OsString;
use std::io;
use std::process::Command;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};

use crate::log::tracepoint;

const EXIT_CANNOT_RUN: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;
const EXIT_AFTER_SIGNAL: i32 = 128;

/// Dropping it ends the command, which would else run on with nobody to pass it signals.
pub struct Child(Pid);

#[derive(Debug, thiserror::Error)]
#[error("cannot run {program:?}: {error}")]
pub struct CannotRun {
    program: OsString,
    error: io::Error,
}

impl CannotRun {
    pub fn status(&self) -> u8 {
        if self.error.kind() == io::ErrorKind::NotFound { EXIT_NOT_FOUND } else { EXIT_CANNOT_RUN }
    }
}

impl Child {
    pub fn spawn(command: &[OsString]) -> Result<Option<Self>, CannotRun> {
        let Some((program, arguments)) = command.split_first() else { return Ok(None) };
        match Command::new(program).args(arguments).spawn() {
            Ok(child) => Ok(Some(Self(Pid::from_child(&child)))),
            Err(error) => Err(CannotRun { program: program.clone(), error }),
        }
    }

    pub fn forward(&self, signal: i32) {
        if Signal::from_named_raw(signal).is_some_and(|signal| kill_process(self.0, signal).is_ok())
        {
            tracepoint!(signal_forwarded(signal, self.0.as_raw_nonzero()));
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.forward(Signal::TERM.as_raw());
    }
}

/// Reaps every child that has ended, since as PID 1 the daemon inherits orphans. Returns the status
/// of `command`, as a shell gives it, if it is among them.
pub fn reap(command: &mut Option<Child>) -> Option<u8> {
    let mut status_of_command = None;
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
        if let Some(ended) = command.take_if(|command| command.0 == pid) {
            // Its pid may now be another process's.
            std::mem::forget(ended);
            let after_signal = status.terminating_signal().map(|signal| EXIT_AFTER_SIGNAL + signal);
            status_of_command = status.exit_status().or(after_signal).map(|status| status as u8);
        }
    }
    status_of_command
}
