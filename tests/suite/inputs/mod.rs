//! The `jitstat` command on every kind of input.

mod cases;
mod merging;
mod parts;
mod processes;
mod reading;
mod recordings;
mod releases;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use flate2::read::GzDecoder;
use jitstat_core::snapshot::Snapshot;
use tempfile::TempDir;

use crate::support::{Finished, client_sim, jitstat, run, tables};

const TWO_DUMPS: &str = "two-dumps-verbose.server.log";

fn report(arguments: &[&str]) -> Finished {
    run(jitstat().arg("report").args(arguments))
}

fn merge(inputs: &[&str], output: &str) -> Finished {
    run(jitstat().arg("merge").args(inputs).args(["--output", output]))
}

fn openj9(arguments: &[&str]) -> String {
    report(&[arguments, &["--format", "openj9"]].concat()).success()
}

fn snapshot(arguments: &[&str]) -> Snapshot {
    serde_json::from_str(&report(&[arguments, &["--format", "json"]].concat()).success()).unwrap()
}

/// The count of each name in one of OpenJ9's tables.
fn counts(table: &str) -> BTreeMap<String, u64> {
    let rows = table.lines().filter(|line| line.starts_with('#'));
    let rows = rows.map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.map(|cells| (cells[cells.len() - 1].to_owned(), cells[1].parse().unwrap())).collect()
}

fn text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

fn unpacked(path: &str) -> String {
    let mut text = String::new();
    GzDecoder::new(File::open(path).unwrap()).read_to_string(&mut text).unwrap();
    text
}

struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }
}

/// Each table of the log comes back as it was, directly and by way of a snapshot.
fn assert_round_trips(log: &str) -> usize {
    let (scratch, expected) = (Scratch::new(), tables(&text(log)));
    for (table, number) in expected.iter().zip(1..) {
        let input = format!("{log}#{number}");
        let saved = scratch.file("saved", report(&[&input, "--format", "json"]).success());
        assert_eq!(&openj9(&[&input]), table, "{input}");
        assert_eq!(&openj9(&[&saved]), table, "{input}");
    }
    expected.len()
}

#[test]
fn completions_and_manual_pages_cover_every_program() {
    let output = |arguments: &[&str]| run(jitstat().args(arguments)).success();
    assert!(output(&["completions", "bash"]).contains("--since"));
    assert!(output(&["completions", "zsh", "jitstatd"]).contains("--upstream"));
    assert!(output(&["man", "report"]).contains(r"\-\-since"));
    let simulator = |arguments: &[&str]| run(client_sim().args(arguments)).success();
    assert!(simulator(&["--completions", "fish"]).contains("mock-server"));
    assert!(simulator(&["--man"]).contains(".TH client-sim 1"));
    assert!(output(&["tracepoints"]).contains("limit_reached"));

    let scratch = Scratch::new();
    output(&["man", "--output", &scratch.path("man1")]);
    for page in ["jitstat", "jitstat-merge", "jitstatd"] {
        assert!(text(scratch.path(&format!("man1/{page}.1"))).contains(&format!(".TH {page} 1")));
    }
}
