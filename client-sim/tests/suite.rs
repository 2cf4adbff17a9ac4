//! The command line of `client-sim`. Its work is tested with the daemon, in the workspace's suite;
//! this file also makes `cargo test` build the program for that suite.

use std::process::Command;

#[test]
fn flags_that_contradict_each_other_are_a_usage_error() {
    let arguments = ["--replay", "trace.tsv", "--count", "3"];
    let output = Command::new(env!("CARGO_BIN_EXE_client-sim")).args(arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot be used with"));
}
