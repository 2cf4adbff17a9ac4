//! A start that fails, a part that dies, and a host that is short of something.

use std::fs::{self, Permissions};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use jitstat_core::snapshot::Loss;

use super::{
    FREE_PORT, TINY_MESSAGES, connect, contents, get, jitstatd_under, read_snapshot, replay_tiny,
    tool,
};
use crate::support::{Daemon, Signal, data, eventually, jitstat, jitstatd, program_path, run};

#[test]
fn a_start_that_fails_changes_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    for name in ["s.json", "s.json.old", "s.json.lock", "trace.tsv", "timeline.txt"] {
        fs::write(path(name), format!("what {name} held")).unwrap();
    }
    fs::write(path("script"), "#!/no/such/shell\n").unwrap();
    fs::set_permissions(path("script"), Permissions::from_mode(0o755)).unwrap();
    let taken = TcpListener::bind(FREE_PORT).unwrap();
    let (taken, before) = (taken.local_addr().unwrap().to_string(), contents(folder.path()));

    for (arguments, status, cause) in [
        (&["--metrics", &taken][..], 2, "already in use"),
        (&["--relay", &taken, "--upstream", "127.0.0.1:9"], 2, "already in use"),
        (&["--timeline", "missing/timeline.txt"], 2, "missing/timeline.txt"),
        (&["--timeline", "trace.tsv"], 2, "trace.tsv"),
        (&["--timeline", "s.json"], 2, "s.json"),
        (&["--types", "missing.txt"], 2, "missing.txt"),
        (&["--capture", "script"], 2, "script"),
        (&["--resume"], 2, "cannot resume"),
        (&["--timeline", "timeline.txt", "--", "no-such-program"], 127, "cannot run"),
        (&["--", "./script"], 127, "cannot run"),
    ] {
        for _ in 0..2 {
            let mut command = jitstatd();
            command.current_dir(&folder).args(["--listen", FREE_PORT, "--snapshot", "s.json"]);
            let log = run(command.args(["--record", "trace.tsv"]).args(arguments));
            let log = log.exited(status).stderr;
            assert!(log.contains(cause) && !log.contains("is ready"), "{arguments:?}: {log}");
            assert_eq!(contents(folder.path()), before, "{arguments:?}");
        }
    }
}

#[test]
fn a_source_that_fails_ends_the_daemon_and_its_command_with_a_final_dump() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s.json");
    let script = "trap 'echo got TERM >&2; exit 0' TERM; echo trapping >&2; \
        n=0; while [ $((n += 1)) -lt 3600 ]; do sleep 0.05; done";
    let mut command = jitstatd();
    command.args(["--listen", FREE_PORT, "--capture", "-", "--snapshot"]).arg(&path);
    let mut daemon = Daemon::spawn(command.args(["--", "sh", "-c", script]).stdin(Stdio::piped()));
    daemon.process.logged("trapping");
    replay_tiny(&daemon);
    daemon.process.child.stdin.take().unwrap().write_all(&[b'x'; 100]).unwrap();

    let finished = daemon.process.wait().refused("ERROR").refused("got TERM");
    assert!(finished.stdout.contains("compilationRequest"));
    assert_eq!(read_snapshot(path).total.messages(), TINY_MESSAGES);
}

#[test]
fn files_and_health_keep_their_descriptors_from_idle_peers() {
    let folder = tempfile::tempdir().unwrap();
    let (path, upstream) = (folder.path().join("s.json"), TcpListener::bind(FREE_PORT).unwrap());
    let mut command = jitstatd_under(&["sh", "-c", r#"ulimit -n 300 && exec "$@""#, "sh"]);
    command.args(["--relay", FREE_PORT, "--upstream", &upstream.local_addr().unwrap().to_string()]);
    let daemon = Daemon::spawn(command.args(["--metrics", FREE_PORT, "--snapshot"]).arg(&path));
    replay_tiny(&daemon);
    let ports = ["gRPC", "relay", "metrics"].map(|service| daemon.address(service));
    let _idle: Vec<_> =
        ports.iter().flat_map(|&port| (0..150).map(move |_| connect(port))).collect();

    assert_eq!(get(&daemon, "/healthz").status, 200);
    daemon.process.signal(Signal::QUIT);
    eventually("a write", || (read_snapshot(&path).total.messages() > 0).then_some(()));
    let log = daemon.stop().exited(0).stderr;
    assert!(!log.contains("Too many open files"), "{log}");
    assert_eq!(read_snapshot(&path).lost(Loss::SnapshotWrites), 0);
}

#[test]
fn merge_past_the_file_size_limit_fails_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = tool(&["sh", "-c", r#"ulimit -f 1 && exec "$@""#, "sh"]);
    command.arg(program_path("jitstat")).args(["merge", &data("tiny/trace.tsv.gz"), "-o"]);
    run(command.arg(folder.path().join("sum.json"))).refused("File too large");
    assert!(contents(folder.path()).is_empty());
}

#[test]
fn writing_a_snapshot_that_is_too_large_to_read_names_the_flag() {
    let folder = tempfile::tempdir().unwrap();
    let path = format!("{}/s.json", folder.path().display());
    let daemon = Daemon::start(&["--snapshot", &path, "--max-snapshot-size", "4KiB"]);
    assert!(!daemon.process.stderr().contains("--max-snapshot-size"));
    replay_tiny(&daemon);
    assert!(daemon.stop().exited(0).stderr.contains("needs a --max-snapshot-size above 4.0 KiB"));

    let merge = ["merge", &data("tiny/trace.tsv.gz"), "-o", &path, "--max-snapshot-size", "4KiB"];
    assert!(run(jitstat().args(merge)).exited(0).stderr.contains("--max-snapshot-size"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_failed_write_gives_2_unless_the_command_itself_failed() {
    let folder = tempfile::tempdir().unwrap();
    let snapshot = format!("{}/s.json", folder.path().display());
    for (script, flags) in [
        (r#"exec "$@" > /dev/full"#, &[][..]),
        (r#"ulimit -f 0 && exec "$@""#, &["--snapshot", &snapshot]),
        (r#"exec "$@""#, &["--record", "/dev/full"]),
    ] {
        for (command, status) in [("exit 0", 2), ("exit 7", 7)] {
            let mut daemon = jitstatd_under(&["sh", "-c", script, "sh"]);
            let log =
                run(daemon.args(flags).args(["--", "sh", "-c", command])).exited(status).stderr;
            assert!(log.contains("ERROR"), "{log}");
        }
    }
}
