//! The signals that steer the daemon, and the COMMAND that it runs and passes them to.

use std::ffi::OsString;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, thread};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::{Cause, Origin};
use signal_hook::low_level::signal_name;
use tokio::sync::mpsc;

use crate::capture::Caller;
use crate::log::tracepoint;

const STOPPING: [i32; 3] = [SIGTERM, SIGINT, SIGHUP];

pub struct Signals {
    requests: mpsc::Receiver<SignalRequests>,
    asked_to_stop: Arc<AtomicBool>,
}

/// What the signals that arrived together ask for.
#[derive(Default)]
pub struct SignalRequests {
    pub dump: bool,
    /// The signal's name.
    pub stop: Option<&'static str>,
    /// Ctrl-C after an earlier stopping signal. Service managers and `timeout` send the others twice.
    pub hurry: bool,
    /// For the command, if there is one.
    pub forward: Vec<i32>,
}

impl Signals {
    /// Handles SIGQUIT and SIGINT even if they were inherited as ignored, as a shell's `&` leaves
    /// them. An ignored SIGHUP is `nohup`'s doing, and stays so. Signals wait until the returned
    /// function starts their thread.
    pub fn install() -> io::Result<impl FnOnce() -> io::Result<Self>> {
        let stopping =
            STOPPING.into_iter().filter(|&signal| signal != SIGHUP || !is_ignored(signal));
        // With SIGXFSZ handled, a write past the file-size limit fails like one to a full disk.
        let others = [SIGQUIT, SIGCHLD, SIGUSR1, SIGUSR2, SIGXFSZ];
        let mut incoming = SignalsInfo::<WithOrigin>::new(stopping.clone().chain(others))?;
        let asked_to_stop = Arc::new(AtomicBool::new(false));
        for signal in stopping {
            signal_hook::flag::register(signal, asked_to_stop.clone())?;
        }
        Ok(move || {
            let (sender, requests) = mpsc::channel(1);
            thread::Builder::new().name("signals".into()).spawn(move || {
                let mut stopping = false;
                while sender.blocking_send(gather(incoming.wait(), &mut stopping)).is_ok() {}
            })?;
            Ok(Self { requests, asked_to_stop })
        })
    }

    pub fn asked_to_stop(&self) -> bool {
        self.asked_to_stop.load(Ordering::Relaxed)
    }

    pub async fn next(&mut self) -> Option<SignalRequests> {
        self.requests.recv().await
    }
}

fn gather(signals: impl Iterator<Item = Origin>, stopping: &mut bool) -> SignalRequests {
    let mut requests = SignalRequests::default();
    for Origin { signal, cause, .. } in signals {
        requests.dump |= signal == SIGQUIT;
        if STOPPING.contains(&signal) {
            requests.stop = signal_name(signal);
            requests.hurry |= std::mem::replace(stopping, true) && signal == SIGINT;
        }
        // The terminal sends Ctrl-C to the command too, and twice would mean "abort".
        let from_terminal = signal == SIGINT && cause == Cause::Kernel;
        if !from_terminal && ![SIGQUIT, SIGCHLD, SIGXFSZ].contains(&signal) {
            requests.forward.push(signal);
        }
    }
    requests
}

#[cfg(target_os = "linux")]
fn is_ignored(signal: i32) -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign >> (signal - 1) & 1 == 1)
}

/// Safe code cannot ask here, so SIGHUP is left as it was inherited.
#[cfg(not(target_os = "linux"))]
fn is_ignored(_signal: i32) -> bool {
    true
}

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
    pub fn spawn(command: &[OsString], caller: Option<&Caller>) -> Result<Option<Self>, CannotRun> {
        let Some((program, arguments)) = command.split_first() else { return Ok(None) };
        let mut command = Command::new(program);
        if let Some(Caller { name, home }) = caller {
            // sudo has set these to root's.
            command.env("HOME", home).env("USER", name).env("LOGNAME", name);
        }
        match command.args(arguments).spawn() {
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
