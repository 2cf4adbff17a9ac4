//! What the daemon asks of its host, and tells its service manager.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, io};

use jitstat_core::report::metrics::Process;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::log::tracepoint;

/// For listeners, pollers and the files being written.
const SPARE_FILES: u64 = 128;
const MAX_METRICS_CONNECTIONS: u64 = 512;
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(5);

/// How many the metrics port takes at once. A low limit on open files is mostly left to the sources.
pub fn metrics_connections() -> u64 {
    let share = getrlimit(Resource::Nofile).maximum.map_or(u64::MAX, |hard| hard.div_ceil(8));
    share.min(MAX_METRICS_CONNECTIONS)
}

/// Raises the open-file limit to what so many connections need, as far as the hard limit allows.
/// Returns how many fit, so that no number of peers keeps the daemon from writing its files.
pub fn make_room_for(connections: usize, sockets_each: u64) -> usize {
    let spare = SPARE_FILES + metrics_connections();
    let needed = (connections as u64).saturating_mul(sockets_each).saturating_add(spare);
    let Rlimit { current: Some(soft), maximum } = getrlimit(Resource::Nofile) else {
        return connections;
    };
    let wanted = maximum.map_or(needed, |hard| hard.min(needed)).max(soft);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    let limit = if raised.is_ok() { wanted } else { soft };
    if limit >= needed || sockets_each == 0 {
        return connections;
    }
    tracepoint!(open_file_limit(limit, needed));
    let for_sockets = limit.saturating_sub(spare).max(limit / 4);
    connections.min((for_sockets / sockets_each) as usize)
}

pub fn notify_ready() {
    notify("READY=1\n");
}

pub fn notify_stopping() {
    notify("STOPPING=1\n");
}

/// As sd_notify(3): does nothing unless a service manager has set `NOTIFY_SOCKET`.
fn notify(state: &str) {
    let Some(name) = env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty()) else { return };
    if let Err(error) = send(state, name) {
        tracepoint!(notify_failed(error));
    }
}

fn send(state: &str, socket_name: OsString) -> io::Result<usize> {
    let mut name = socket_name.into_vec();
    // The mark of an abstract socket.
    if let Some(first @ b'@') = name.first_mut() {
        *first = 0;
    }
    let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
    socket.set_write_timeout(Some(NOTIFY_TIMEOUT))?;
    socket.send_to(state.as_bytes(), &SockAddr::unix(OsString::from_vec(name))?)
}

/// What this process uses now.
pub fn process(started: SystemTime) -> Process {
    Process {
        start_time_seconds: started.duration_since(UNIX_EPOCH).ok().map(|time| time.as_secs_f64()),
        max_files: getrlimit(Resource::Nofile).current,
        ..usage().unwrap_or_default()
    }
}

#[cfg(target_os = "linux")]
fn usage() -> Option<Process> {
    let process = procfs::process::Process::myself().ok()?;
    let stat = process.stat().ok()?;
    Some(Process {
        cpu_seconds: Some((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64),
        resident_bytes: Some(stat.rss * procfs::page_size()),
        virtual_bytes: Some(stat.vsize),
        open_files: process.fd_count().ok().map(|count| count as u64),
        threads: stat.num_threads.try_into().ok(),
        ..Process::default()
    })
}

#[cfg(not(target_os = "linux"))]
fn usage() -> Option<Process> {
    None
}
