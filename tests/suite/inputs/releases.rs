//! What the releases wrote opens whole, for good.
//!
//! Each folder of `tests/data/releases` is named for a release's commit. Its snapshot and trace are
//! what that release's daemon made of `tiny/capture.pcap.gz`. Never make them again: they stand for
//! the files that users have kept.

use serde_json::Value;

use super::{report, snapshot, text, unpacked};
use crate::support::{data, expected_table, tables};

const RELEASES: [&str; 2] = ["5e16e80", "baeddb6"];

fn snapshots() -> impl Iterator<Item = String> {
    let released = RELEASES.map(|release| data(&format!("releases/{release}/snapshot.json.gz")));
    released.into_iter().chain([data("snapshot-v1.json.gz")])
}

/// OpenJ9's table, if no warning comes with it.
fn whole_table(file: &str, side: &str) -> String {
    let finished = report(&[file, "--format", "openj9", "--side", side]).exited(0);
    assert_eq!(finished.stderr, "", "{file}");
    finished.stdout
}

#[test]
fn their_snapshots_give_the_tables_that_openj9_printed() {
    for file in snapshots() {
        for side in ["server", "client"] {
            let expected = tables(&text(data(&format!("tiny/{side}.log")))).remove(0);
            assert_eq!(whole_table(&file, side), expected, "{file}");
        }
    }
}

#[test]
fn their_snapshots_keep_every_key() {
    for file in snapshots().chain([data("releases/baeddb6/inspected.json.gz")]) {
        let saved: Value = serde_json::from_str(&unpacked(&file)).unwrap();
        let opened = serde_json::to_value(snapshot(&[&file])).unwrap();
        for (key, value) in saved.as_object().unwrap() {
            assert!(opened[key] == *value, "{key} of {file} was not kept");
        }
    }
}

#[test]
fn their_traces_give_those_tables_and_the_times_of_the_capture() {
    let captured = snapshot(&[&data("tiny/capture.pcap.gz")]);
    for release in RELEASES {
        let file = data(&format!("releases/{release}/trace.tsv.gz"));
        for side in ["server", "client"] {
            let expected = expected_table(data(&format!("tiny/{side}.log")));
            assert_eq!(whole_table(&file, side), expected, "{file}");
        }
        let opened = snapshot(&[&file]);
        assert_eq!(opened.span, captured.span, "{file}");
        assert_eq!(opened.total.timing, captured.total.timing, "{file}");
    }
}
