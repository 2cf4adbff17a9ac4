//! The service manager, the limit on open files, and being a container's first process.

use std::ffi::OsStr;
use std::os::unix::net::UnixDatagram;

use rustix::process::{Pid, kill_process};

use super::{FREE_PORT, TINY_MESSAGES, get, jitstatd_under, read_snapshot, replay_tiny};
use crate::support::{DEADLINE, Daemon, Process, Signal, eventually, jitstatd, run};

const AS_PID_1: &[&str] = &["unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child"];

fn assert_notifies(manager: &UnixDatagram, name: impl AsRef<OsStr>) {
    manager.set_read_timeout(Some(DEADLINE)).unwrap();
    let notice = || {
        let mut bytes = [0; 64];
        let length = manager.recv(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes[..length]).into_owned()
    };
    let mut command = jitstatd();
    command.env("NOTIFY_SOCKET", name).args(["--listen", FREE_PORT, "--metrics", FREE_PORT]);
    let daemon = Daemon { process: Process::spawn(&mut command) };
    assert_eq!(notice(), "READY=1\n");
    assert_eq!(get(&daemon, "/healthz").status, 200);
    daemon.stop().exited(0);
    assert_eq!(notice(), "STOPPING=1\n");
}

#[test]
fn the_service_manager_hears_of_readiness_and_of_stopping() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let mut unheard = jitstatd();
    unheard.env("NOTIFY_SOCKET", &path).args(["--listen", FREE_PORT, "--", "true"]);
    assert!(run(&mut unheard).exited(0).stderr.contains("cannot notify"));
    assert_notifies(&UnixDatagram::bind(&path).unwrap(), &path);
}

#[test]
#[cfg(target_os = "linux")]
fn the_service_manager_may_have_an_abstract_socket() {
    use std::os::linux::net::SocketAddrExt;
    let name = format!("jitstatd-test-{}", fastrand::u64(..));
    let address = std::os::unix::net::SocketAddr::from_abstract_name(&name).unwrap();
    assert_notifies(&UnixDatagram::bind_addr(&address).unwrap(), format!("@{name}"));
}

#[test]
fn the_open_file_limit_rises_as_far_as_is_needed_and_allowed() {
    let limit_for = |connections| {
        let limits = r#"ulimit -S -n 300 && ulimit -H -n 1000 && exec "$@""#;
        let mut command = jitstatd_under(&["sh", "-c", limits, "sh"]);
        command.args(["--metrics", FREE_PORT, "--max-connections", connections]);
        let daemon = Daemon::spawn(&mut command);
        let complained = daemon.process.stderr().contains("raise the hard limit");
        (get(&daemon, "/metrics").sum("process_max_fds"), complained)
    };
    // 128 files are spare, and the metrics port has an eighth of the hard limit.
    assert_eq!(limit_for("1"), (300.0, false));
    assert_eq!(limit_for("747"), (1000.0, false));
    assert_eq!(limit_for("100"), (353.0, false));
    assert_eq!(limit_for("10000"), (1000.0, true));
}

/// The kernel drops any signal that PID 1 has no handler for.
#[test]
#[ignore = "needs unshare, and the right to make a PID namespace"]
fn as_pid_1_it_dumps_and_stops() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("stats.json");
    let daemon = Daemon::spawn(jitstatd_under(AS_PID_1).arg("--snapshot").arg(&path));
    daemon.process.logged("pid 1;");
    let unshare = daemon.process.child.id();
    let child = std::fs::read_to_string(format!("/proc/{unshare}/task/{unshare}/children"));
    let pid = Pid::from_raw(child.unwrap().trim().parse().unwrap()).unwrap();

    replay_tiny(&daemon);
    kill_process(pid, Signal::QUIT).unwrap();
    eventually("a dump", || daemon.process.stdout().contains("compilationRequest").then_some(()));
    replay_tiny(&daemon);
    kill_process(pid, Signal::TERM).unwrap();
    daemon.process.wait().exited(0);
    assert_eq!(read_snapshot(path).total.messages(), 2 * TINY_MESSAGES);
}

#[test]
#[ignore = "needs unshare, and the right to make a PID namespace"]
fn as_pid_1_it_reaps_orphans_and_keeps_the_status_of_its_command() {
    // A process stays in /proc until it is reaped.
    let script = r#"
        orphan=$(sh -c 'sleep 0.2; exit 3' >/dev/null & echo $!)
        while [ -d "/proc/$orphan" ]; do sleep 0.05; done
        exit 7"#;
    run(jitstatd_under(AS_PID_1).args(["--", "sh", "-c", script])).exited(7);
}
