//! No file that holds data is destroyed, whichever flag names it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use tempfile::tempdir;

use super::{FREE_PORT, TINY_MESSAGES, contents, read_snapshot, replay_tiny};
use crate::support::{Daemon, Finished, data, jitstat, jitstatd, run};

/// Each flag, a file for it, and the name under which that is kept first.
const OUTPUTS: [(&str, &str, &str); 6] = [
    ("--snapshot", "s.json", "s.json.old"),
    ("--record", "t.tsv", "t.tsv.1"),
    ("--record", "t.tsv.gz", "t.tsv.gz.1"),
    ("--timeline", "t.txt", "t.txt.1"),
    ("--timeline", "t.json", "t.json.1"),
    ("--output", "sum.json", "sum.json.1"),
];

/// Writes what a recording gives to `path`. `--output` is that of `jitstat merge`.
fn write(flag: &str, path: &Path, recording: &str) -> Finished {
    let mut command = if flag == "--output" { jitstat() } else { jitstatd() };
    command.arg(if flag == "--output" { "merge" } else { "--capture" });
    run(command.arg(data(&format!("{recording}/capture.pcap.gz"))).arg(flag).arg(path))
}

#[test]
fn every_earlier_file_is_kept_with_its_mode_which_the_new_one_gets_too() {
    for (flag, name, kept) in OUTPUTS {
        let folder = tempdir().unwrap();
        let path = folder.path().join(name);
        write(flag, &path, "tiny").success();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        let first = fs::read(&path).unwrap();

        assert!(write(flag, &path, "server-crash").exited(0).stderr.contains(kept), "{name}");
        assert!(fs::read(folder.path().join(kept)).unwrap() == first, "{name}");
        let second = fs::read(&path).unwrap();
        write(flag, &path, "version-mismatch").success();

        let files = contents(folder.path());
        assert_eq!(files.len(), 3, "{:?}", files.keys());
        assert!([first, second].iter().all(|old| files.values().any(|file| file == old)), "{name}");
        for file in files.keys() {
            let mode = fs::metadata(folder.path().join(file)).unwrap().mode();
            assert_eq!(mode & 0o777, 0o600, "{file:?}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_file_that_root_writes_again_keeps_its_owner() {
    for (flag, name, kept) in OUTPUTS {
        let folder = tempdir().unwrap();
        let path = folder.path().join(name);
        write(flag, &path, "tiny").success();
        chown(&path, Some(1234), Some(5678)).unwrap();
        write(flag, &path, "server-crash").success();
        for file in [name, kept] {
            let metadata = fs::metadata(folder.path().join(file)).unwrap();
            assert_eq!((metadata.uid(), metadata.gid()), (1234, 5678), "{file}");
        }
    }
}

#[test]
fn a_capture_is_never_taken_for_an_output() {
    let folder = tempdir().unwrap();
    let capture = folder.path().join("a.pcap.gz");
    fs::copy(data("tiny/capture.pcap.gz"), &capture).unwrap();
    let before = contents(folder.path());
    for (flag, ..) in OUTPUTS {
        write(flag, &capture, "server-crash").refused("is a capture");
        assert!(contents(folder.path()) == before, "{flag}");
    }
}

#[test]
fn a_file_that_a_daemon_is_writing_is_locked() {
    for flag in ["--snapshot", "--record", "--timeline"] {
        let folder = tempdir().unwrap();
        let path = folder.path().join("file");
        let daemon = Daemon::start(&[flag, path.to_str().unwrap()]);
        replay_tiny(&daemon);
        for (other_flag, ..) in OUTPUTS {
            write(other_flag, &path, "server-crash").refused("another jitstatd");
        }
        daemon.stop().success();
        assert_eq!(contents(folder.path()).len(), 1);
        if flag == "--record" {
            let summary = run(jitstat().arg("report").arg(&path)).success();
            assert!(summary.starts_with("Summary: 3,181 messages"), "{summary}");
        }
    }
}

#[test]
fn restarts_that_record_nothing_pile_up_no_files() {
    for (flag, name, kept) in OUTPUTS.into_iter().filter(|(flag, ..)| *flag != "--output") {
        let folder = tempdir().unwrap();
        let path = folder.path().join(name);
        write(flag, &path, "tiny").success();
        let first = fs::read(&path).unwrap();
        for _ in 0..3 {
            run(jitstatd().args(["--listen", FREE_PORT, flag]).arg(&path).args(["--", "true"]))
                .success();
        }
        assert_eq!(Vec::from_iter(contents(folder.path()).into_keys()), [name, kept]);
        assert!(fs::read(folder.path().join(kept)).unwrap() == first, "{name}");
    }
}

#[test]
fn a_sum_that_holds_all_of_the_earlier_file_replaces_it() {
    let folder = tempdir().unwrap();
    let (sum, daemon) = (folder.path().join("sum.json"), Daemon::start(&[]));
    for _ in 0..2 {
        replay_tiny(&daemon);
        let address = format!("grpc://{}", daemon.grpc());
        run(jitstat().args(["merge", &address, "-o"]).arg(&sum)).success();
    }
    let more = data("version-mismatch/capture.pcap.gz");
    run(jitstat().arg("merge").arg(&sum).args([&more, "-o"]).arg(&sum)).success();
    assert_eq!(read_snapshot(&sum).total.messages(), 2 * TINY_MESSAGES + 3);
    assert_eq!(contents(folder.path()).len(), 1);
}
