//! The snapshot file.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use jitstat_core::snapshot::{Loss, Snapshot};
use tempfile::TempDir;

use super::{FREE_PORT, TINY_MESSAGES, connect, get, jitstatd_under, read_snapshot, replay_tiny};
use crate::support::{Daemon, Finished, Process, Signal, client_sim, eventually, jitstatd, run};

/// An empty folder, and the path of a snapshot in it.
fn place() -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = format!("{}/stats.json", folder.path().display());
    (folder, path)
}

fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn messages(path: &str) -> u64 {
    read_snapshot(path).total.messages()
}

fn record_tiny(arguments: &[&str]) -> Finished {
    let daemon = Daemon::start(arguments);
    replay_tiny(&daemon);
    daemon.stop().exited(0)
}

fn try_to_start(arguments: &[&str]) -> Finished {
    run(jitstatd().args(["--listen", FREE_PORT]).args(arguments).args(["--", "true"]))
}

#[test]
fn it_is_written_at_a_dump_and_at_shutdown() {
    let (folder, path) = place();
    let daemon = Daemon::start(&["--snapshot", &path, "--every", "1h", "--format", "json"]);
    replay_tiny(&daemon);
    assert_eq!(messages(&path), 0);
    daemon.process.signal(Signal::QUIT);
    eventually("the dump's snapshot", || (messages(&path) == TINY_MESSAGES).then_some(()));

    replay_tiny(&daemon);
    let dumps = daemon.stop().success();
    assert_eq!(messages(&path), 2 * TINY_MESSAGES);
    assert_eq!(dumps.lines().last(), fs::read_to_string(&path).unwrap().lines().next());
    assert_eq!(names(&folder), ["stats.json"]);
}

#[test]
fn resuming_carries_on_and_not_resuming_keeps_the_old_file() {
    let (_folder, path) = place();
    record_tiny(&["--snapshot", &path, "--resume"]);
    let first = read_snapshot(&path);
    record_tiny(&["--snapshot", &path, "--resume"]);
    assert_eq!((messages(&path), &read_snapshot(&path).runs), (2 * TINY_MESSAGES, &first.runs));

    let resumed = fs::read(&path).unwrap();
    assert!(record_tiny(&["--snapshot", &path]).stderr.contains("stats.json.old"));
    assert_eq!(fs::read(format!("{path}.old")).unwrap(), resumed);
    assert_eq!(messages(&path), TINY_MESSAGES);
    assert_ne!(read_snapshot(&path).runs, first.runs);
}

#[test]
fn fifty_kills_under_load_never_damage_it_or_lower_a_total() {
    let (folder, path) = place();
    let mut random = fastrand::Rng::with_seed(50);
    let mut before = Snapshot::default();
    for _ in 0..50 {
        // At this interval the daemon is writing nearly all the time.
        let daemon = Daemon::start(&["--snapshot", &path, "--every", "1ms", "--resume"]);
        let _load =
            Process::spawn(client_sim().args(["--server", &daemon.grpc(), "--duration", "3m"]));
        let seen = eventually("the load to show in the file", || {
            Some(messages(&path)).filter(|&count| count > before.total.messages())
        });
        thread::sleep(Duration::from_micros(random.u64(..20_000)));
        drop(daemon);

        let after = read_snapshot(&path);
        assert!(after.total.messages() >= seen);
        for (sender, table) in before.total.tables() {
            let later = after.total.table(sender).unwrap();
            assert!(later.messages() >= table.messages() && later.bytes >= table.bytes);
        }
        assert!(names(&folder).len() <= 3, "{:?}", names(&folder));
        before = after;
    }
    try_to_start(&["--snapshot", &path, "--resume"]).exited(0);
    assert_eq!(messages(&path), before.total.messages());
    assert_eq!(names(&folder), ["stats.json"]);
}

#[test]
fn a_damaged_file_stops_the_start_and_is_untouched() {
    let (folder, path) = place();
    record_tiny(&["--snapshot", &path]);
    let whole = fs::read_to_string(&path).unwrap();
    let newer = whole.replace("\"jitstat_snapshot\":1", "\"jitstat_snapshot\":99");
    let cut = &whole[..whole.len() / 2];
    for (text, cause) in
        [(cut, "cut short"), ("", "empty"), ("notes", "not a snapshot"), (&newer, "newer")]
    {
        fs::write(&path, text).unwrap();
        try_to_start(&["--snapshot", &path, "--resume"]).refused(&path).refused(cause);
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
        assert_eq!(names(&folder), ["stats.json"]);
    }
}

#[test]
fn a_relay_starts_beside_a_damaged_file_and_keeps_it() {
    let (_folder, path) = place();
    fs::write(&path, "{\"jitstat_snapshot\":1,").unwrap();
    let server = crate::relay::rig::MockServer::up();
    let daemon = crate::relay::daemon::relay_to(&server, &["--snapshot", &path, "--resume"]);
    let (mut jvm, mut its_server) = server.pair(daemon.address("relay"));
    crate::relay::rig::compile(&mut jvm, &mut its_server, 1);
    assert!(daemon.process.logged("cannot resume").contains("cut short"));
    daemon.stop().exited(0);
    assert_eq!(fs::read_to_string(format!("{path}.old")).unwrap(), "{\"jitstat_snapshot\":1,");
    assert!(messages(&path) > 0);
}

#[test]
fn two_daemons_cannot_share_a_file_under_any_name() {
    let (folder, path) = place();
    let link = format!("{}/link", folder.path().display());
    std::os::unix::fs::symlink("stats.json", &link).unwrap();
    let first = Daemon::start(&["--snapshot", &link]);
    try_to_start(&["--snapshot", &path]).refused("another jitstatd");
    try_to_start(&["--snapshot", &link, "--resume"]).refused("another jitstatd");
    replay_tiny(&first);
    first.stop().exited(0);
    assert_eq!(messages(&path), TINY_MESSAGES);
    assert!(Path::new(&link).is_symlink());
    assert_eq!(names(&folder), ["link", "stats.json"]);
}

#[test]
fn an_unusable_path_or_interval_stops_the_start() {
    let (folder, path) = place();
    for (arguments, cause) in [
        (&["--snapshot", &format!("{path}/stats.json")][..], "needs a folder that exists"),
        (&["--snapshot", &format!("{path}/")], "--snapshot"),
        (&["--snapshot", folder.path().to_str().unwrap()], "not a regular file"),
        (&["--snapshot", &path, "--every", "0s"], "at least 1ms"),
        (&["--every", "1s"], "--snapshot"),
        (&["--resume"], "--snapshot"),
    ] {
        assert!(!try_to_start(arguments).refused(cause).stderr.contains("is ready"));
    }
    assert_eq!(names(&folder), [""; 0]);
}

#[test]
fn a_write_that_fails_keeps_the_last_good_file_and_stops_nothing() {
    let (folder, path) = place();
    record_tiny(&["--snapshot", &path]);
    let (good, upstream) = (fs::read(&path).unwrap(), TcpListener::bind(FREE_PORT).unwrap());
    let mut command = jitstatd_under(&["sh", "-c", r#"ulimit -f 1 && exec "$@""#, "sh"]);
    command.args(["--snapshot", &path, "--resume", "--every", "10ms", "--metrics", FREE_PORT]);
    command.args(["--relay", FREE_PORT, "--upstream", &upstream.local_addr().unwrap().to_string()]);
    let daemon = Daemon::spawn(&mut command);
    daemon.process.logged(&format!("cannot write {path}"));
    daemon.snapshot_when(|now| now.lost(Loss::SnapshotWrites) > 3);
    assert!(get(&daemon, "/metrics").sum(r#"jitstat_losses_total{kind="snapshot_writes"}"#) > 3.0);

    let mut relayed = [0; 64];
    let mut jvm = connect(daemon.address("relay"));
    jvm.write_all(&[7; 64]).unwrap();
    upstream.accept().unwrap().0.read_exact(&mut relayed).unwrap();
    assert_eq!(relayed, [7; 64]);
    drop(jvm);

    let dump = daemon.stop().refused("lacks the latest figures").stdout;
    assert!(dump.contains("compilationRequest") && dump.contains("failed writes"), "{dump}");
    assert_eq!(fs::read(&path).unwrap(), good);
    assert_eq!(names(&folder), ["stats.json", "stats.json.lock"]);
}

#[test]
fn what_resumes_after_a_last_write_that_failed_is_a_part() {
    let (folder, path) = place();
    record_tiny(&["--snapshot", &path]);
    let mut command = jitstatd_under(&["sh", "-c", r#"ulimit -f 1 && exec "$@""#, "sh"]);
    let daemon = Daemon::spawn(command.args(["--snapshot", &path, "--resume"]));
    replay_tiny(&daemon);
    daemon.stop().refused("lacks the latest figures");

    let dump = try_to_start(&["--snapshot", &path, "--resume"]).success();
    assert!(dump.contains("lower bounds"), "{dump}");
    assert_eq!((messages(&path), names(&folder).len()), (TINY_MESSAGES, 1));
}

#[test]
#[ignore = "needs unshare, and the right to mount a tmpfs"]
fn writing_starts_again_when_a_full_disk_has_room() {
    let (folder, path) = place();
    let mount = r#"mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@""#;
    let folder = folder.path().to_str().unwrap();
    let mut command =
        jitstatd_under(&["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder]);
    let daemon = Daemon::spawn(command.args(["--snapshot", &path, "--every", "10ms"]));
    // Only the daemon has the mount.
    let path = format!("/proc/{}/root{path}", daemon.process.child.id());
    let filler = format!("{path}.filler");
    assert!(fs::write(&filler, vec![0; 2 << 20]).is_err());

    replay_tiny(&daemon);
    daemon.process.logged("No space left on device");
    assert!(messages(&path) < TINY_MESSAGES);
    daemon.dump_until("Total number of messages");

    fs::remove_file(filler).unwrap();
    eventually("a good write", || (messages(&path) == TINY_MESSAGES).then_some(()));
    assert!(read_snapshot(&path).lost(Loss::SnapshotWrites) > 0);
    daemon.stop().exited(0);
}
