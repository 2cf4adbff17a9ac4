//! Lets the thread that reads packets run ahead of a busy host's other work.
//!
//! It needs about a microsecond for each packet. An equal share among dozens of busy threads is
//! less than that, and the ring would overflow.

use rustix::process::{getpriority_process, setpriority_process};

const USUAL_NICENESS: i32 = 0;
const READING_NICENESS: i32 = -10;

/// While it lasts, this thread has the higher priority, and passes it on to those that it starts.
pub struct RaisedPriority(());

impl RaisedPriority {
    /// `None` without `CAP_SYS_NICE`, or if the user has chosen a priority.
    pub fn request() -> Option<Self> {
        // On Linux, both calls are about the calling thread alone.
        getpriority_process(None).ok().filter(|&niceness| niceness == USUAL_NICENESS)?;
        setpriority_process(None, READING_NICENESS).ok().map(Self)
    }
}

impl Drop for RaisedPriority {
    fn drop(&mut self) {
        // Lowering it needs no privilege.
        let _ = setpriority_process(None, USUAL_NICENESS);
    }
}
