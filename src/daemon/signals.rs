//! The signals that steer the daemon.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::iterator::{Handle, SignalsInfo};
use signal_hook::low_level::siginfo::Cause;

pub struct Signals {
    incoming: SignalsInfo<WithOrigin>,
    asked_to_stop: Arc<AtomicBool>,
}

/// What the signals that arrived together ask for.
#[derive(Default)]
pub struct Requests {
    pub dump: bool,
    pub stop: Option<i32>,
    /// For the command, if there is one.
    pub forward: Vec<i32>,
}

impl Signals {
    /// Handles SIGQUIT and SIGINT even if they were inherited as ignored, as a shell's `&` leaves
    /// them. An ignored SIGHUP is `nohup`'s doing, and stays so.
    pub fn install() -> io::Result<Self> {
        let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
        let asked_to_stop = Arc::new(AtomicBool::new(false));
        let stopping = [SIGTERM, SIGINT].into_iter().chain(hangup);
        // With SIGXFSZ handled, a write past the file-size limit fails like one to a full disk.
        let incoming = SignalsInfo::new(
            stopping.clone().chain([SIGQUIT, SIGCHLD, SIGUSR1, SIGUSR2, SIGXFSZ]),
        )?;
        for signal in stopping {
            signal_hook::flag::register(signal, asked_to_stop.clone())?;
        }
        Ok(Self { incoming, asked_to_stop })
    }

    /// Closing it ends [`Self::wait`].
    pub fn handle(&self) -> Handle {
        self.incoming.handle()
    }

    pub fn asked_to_stop(&self) -> bool {
        self.asked_to_stop.load(Ordering::Relaxed)
    }

    /// Sleeps until a signal arrives. `None` once the handle has been closed.
    pub fn wait(&mut self) -> Option<Requests> {
        let mut requests = Requests::default();
        for origin in self.incoming.wait() {
            match origin.signal {
                SIGQUIT => requests.dump = true,
                SIGCHLD | SIGXFSZ => {}
                signal => {
                    if [SIGTERM, SIGINT, SIGHUP].contains(&signal) {
                        requests.stop = Some(signal);
                    }
                    // The terminal sends Ctrl-C to the command too, and twice would mean "abort".
                    if !(signal == SIGINT && origin.cause == Cause::Kernel) {
                        requests.forward.push(signal);
                    }
                }
            }
        }
        (!self.incoming.is_closed()).then_some(requests)
    }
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
