//! A replayed recording prints the tables that the real JVMs printed.

use std::path::{Path, PathBuf};

use jitstat_core::snapshot::SIZES_MEASURED;

use crate::support::{Daemon, data, expected_table, shared, tables, traced_recordings};

/// What SIGQUIT prints after a replay, which shutdown must print again.
fn dump(recording: &Path, flags: &[&str]) -> String {
    let daemon = Daemon::start(&[&["--format", "openj9"], flags].concat());
    daemon.replay(recording.join("trace.tsv.gz"));
    let dump = daemon.dump_until("Total amount of data");
    let all = daemon.stop().success();
    let (first, last) = all.split_at(all.len() / 2);
    assert!(first == last && first.starts_with(&dump), "{all}");
    last.to_owned()
}

/// Each log of a recording, and the flags that ask for its table.
fn logs(recording: &Path) -> Vec<(PathBuf, Vec<&'static str>)> {
    let client = |number| vec!["--side", "client", "--client", number];
    let logs = [
        ("server.log", vec![]),
        ("client.log", vec!["--side", "client"]),
        ("client-cold.log", client("1")),
        ("client-warm.log", client("2")),
        ("client-javac.log", client("3")),
        ("client-regex.log", client("1")),
        ("client-small.log", client("2")),
    ];
    logs.into_iter()
        .map(|(log, flags)| (recording.join(log), flags))
        .filter(|(log, _)| log.exists())
        .collect()
}

#[test]
fn the_bundled_recordings_give_their_logs_tables() {
    for recording in ["tiny", "version-mismatch"].map(data).map(PathBuf::from) {
        let logs = logs(&recording);
        assert_eq!(logs.len(), 2);
        for (log, flags) in logs {
            assert_eq!(dump(&recording, &flags), expected_table(&log), "{}", log.display());
        }
    }
}

/// The logs that OpenJ9 got wrong, or printed early.
const INEXACT_LOGS: [&str; 4] = [
    "three-clients/server.log",
    "three-clients/client-javac.log",
    "server-crash/server.log",
    "aot-cache/client-cold.log",
];

#[test]
#[ignore = "needs ../shared"]
fn every_recording_gives_its_logs_tables() {
    let mut compared = 0;
    for recording in traced_recordings() {
        for (log, flags) in logs(&recording) {
            if !INEXACT_LOGS.iter().any(|inexact| log.ends_with(inexact)) {
                assert_eq!(dump(&recording, &flags), expected_table(&log), "{}", log.display());
                compared += 1;
            }
        }
    }
    assert!(compared >= 18, "only {compared} logs were found");
}

#[test]
#[ignore = "needs ../shared"]
fn the_inexact_logs_differ_only_as_documented() {
    let both = |log: &str| {
        let log = PathBuf::from(shared(&format!("recordings/{log}")));
        let recording = log.parent().unwrap();
        let (_, flags) = logs(recording).into_iter().find(|(known, _)| *known == log).unwrap();
        (dump(recording, &flags), expected_table(&log))
    };
    let figure = |table: &str, label: &str| -> u64 {
        table.split_once(label).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let differing = |a: &str, b: &str| a.lines().zip(b.lines()).filter(|(a, b)| a != b).count();
    let (messages, bytes) = ("Total number of messages:", "Total amount of data received:");

    let (ours, theirs) = both(INEXACT_LOGS[0]);
    assert_eq!(figure(&ours, messages), figure(&theirs, messages));
    assert!(figure(&ours, bytes) > figure(&theirs, bytes));
    let sums = |table: &str| -> Vec<f64> {
        table.lines().filter_map(|row| row.split('\t').nth(5)?.parse().ok()).collect()
    };
    let short: Vec<_> = sums(&ours)
        .iter()
        .zip(sums(&theirs))
        .map(|(a, b)| a - b)
        .filter(|&gap| gap != 0.0)
        .collect();
    assert_eq!(
        (short.len(), short.iter().sum()),
        if SIZES_MEASURED { (3, 5196.0) } else { (0, 0.0) }
    );

    let (ours, theirs) = both(INEXACT_LOGS[1]);
    assert_eq!(figure(&ours, messages), figure(&theirs, messages) + 2);

    let (ours, theirs) = both(INEXACT_LOGS[2]);
    assert!(figure(&ours, messages) > figure(&theirs, messages));

    let (ours, theirs) = both(INEXACT_LOGS[3]);
    assert_eq!(differing(&ours, &theirs), 1);
    assert!(ours.ends_with(&format!(": {:.6}\n", 8657_f32 / 318_f32)), "{ours}");
}

#[test]
fn the_default_dump_is_the_table_and_then_the_summary() {
    let daemon = Daemon::start(&[]);
    daemon.replay(data("tiny/trace.tsv.gz"));
    let dump = daemon.stop().success();
    assert_eq!(tables(&dump), [expected_table(data("tiny/server.log"))]);
    assert!(dump.contains("\n\nSummary: 3,181 messages"), "{dump}");
}
