//! Logs that hold a crash, or the tables of several processes.

use super::*;
use crate::support::data;

#[test]
fn a_servers_log_warns_of_its_crash_as_the_capture_does() {
    let scratch = Scratch::new();
    let log = data("server-crash/server.log");
    let saved = scratch.file("saved", report(&[&log, "--format", "json"]).success());
    for input in [&data("server-crash/capture.pcap.gz"), &log, &saved] {
        const CRASH: &str = " crashed in 1 compilation";
        assert!(report(&[input]).success().contains(CRASH), "{input}");
        assert!(report(&[input, "--format", "csv"]).exited(0).stderr.contains(CRASH), "{input}");
    }
    let restarted = scratch.file("restarted", text(&log) + &text(data("tiny/server.log")));
    assert!(!report(&[&restarted]).success().contains("crashed"));
}

#[test]
fn the_tables_before_and_after_a_restart_are_two_runs() {
    let (scratch, log) = (Scratch::new(), text(data("two-processes.log")));
    let lines = || log.split_inclusive('\n');
    let in_journal = |line| format!("Dec 25 11:13:27 host jitserver: {line}");
    let in_docker = |line| format!("{}\n", serde_json::json!({ "log": line }));
    let without = |words| lines().filter(|line| !line.contains(words)).collect::<String>();
    for saved in [
        log.clone(),
        lines().map(in_journal).collect(),
        lines().map(in_docker).collect(),
        lines().rev().collect(),
        without("env var"),
        without("is ready"),
    ] {
        let path = scratch.file("log", saved);
        let [first, second] = [1, 2].map(|number| format!("{path}#{number}"));
        report(&["--since", &first, &second]).refused("different processes");

        merge(&[&path], &scratch.path("sum")).refused("several processes");
        merge(&[&first, &second], &scratch.path("sum")).success();
        assert_eq!(snapshot(&[&scratch.path("sum")]).total.messages(), 7_616 + 126_051);
        let compared = run(jitstat().args(["diff", "--format", "json", &first, &second])).success();
        let compared: serde_json::Value = serde_json::from_str(&compared).unwrap();
        assert_eq!(compared["after"][0]["compilations"], 2_413);
    }
}

/// OpenJ9 reads the variable, and says so, once for its dumps and once more at its exit.
#[test]
fn a_table_at_exit_is_of_the_process_that_was_dumped_before() {
    let (scratch, log) = (Scratch::new(), text(data(TWO_DUMPS)));
    let [dumped, at_exit] = &tables(&log)[..] else { panic!("two tables") };
    let variable = "JIT: env var TR_PrintJITServerMsgStats is set to 1\n";
    let dump = "JVMDUMP039I Processing dump event \"user\", detail \"\" - please wait.\n";
    let path = scratch.file("log", [dump, variable, dumped, variable, at_exit].concat());
    let first = format!("{path}#1");
    assert_eq!(snapshot(&["--since", &first, &path]).total.messages(), 1_401);
    merge(&[&first, &path], &scratch.path("sum")).refused("count twice");
}
