//! Log lines, tracepoints and help.

use std::os::unix::fs::MetadataExt;

use jitstatd::grpc::proto::Message;

use crate::caller::{batch, message, record};
use crate::support::{Daemon, data, jitstat, jitstatd, run};

fn log_of(flags: &[&str]) -> String {
    let daemon = Daemon::start(flags);
    let sizes = [32_768, 40_000, 39_000, 50_000];
    record(&daemon, batch(sizes.map(|size| Message { connection: 1, ..message("big\x1b", size) })))
        .unwrap();
    daemon.stop().exited(0).stderr
}

#[test]
fn no_id_is_reused_or_dropped() {
    // Only ever append to this file.
    let promised = std::fs::read_to_string(data("tracepoints.txt")).unwrap();
    let listing = run(jitstat().arg("tracepoints")).success();
    let id_and_name = |row: &str| {
        let cells: Vec<_> = row.split_whitespace().collect();
        format!("{} {}", cells[0], cells[3])
    };
    assert_eq!(
        listing.lines().skip(1).map(id_and_name).collect::<Vec<_>>(),
        promised.lines().collect::<Vec<_>>()
    );
    assert!(promised.lines().zip(1..).all(|(line, id)| line.starts_with(&format!("{id} "))));
}

#[test]
fn the_resize_group_reports_tables_and_each_largest_message() {
    assert!(!log_of(&[]).contains("from 32768"));
    let log = log_of(&["--tracepoints", "resize"]);
    let growth: Vec<_> =
        log.lines().filter_map(|line| Some(line.split_once("buffer grow ")?.1)).collect();
    assert_eq!(growth, ["from 32768 to 40000 bytes", "from 40000 to 50000 bytes"]);
    assert!(
        log.contains("the table of types resized from 1 to 2") && !log.contains('\x1b'),
        "{log}"
    );
}

#[test]
fn only_the_journal_gets_a_priority_before_each_line() {
    let priorities = |format, is_journal: bool| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let stderr = file.as_file().metadata().unwrap();
        // A process inherits the variable even if its stderr goes elsewhere.
        let inode = stderr.ino() + u64::from(!is_journal);
        let mut command = jitstatd();
        command.env("JOURNAL_STREAM", format!("{}:{inode}", stderr.dev()));
        command.env("JITSTATD_TYPO", "1").args(["--log-format", format, "--types", "missing"]);
        command.stderr(file.reopen().unwrap()).status().unwrap();
        let log = std::fs::read_to_string(&file).unwrap();
        log.lines().map(|line| line[..3].to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(priorities("text", true), ["<4>", "<3>"]);
    assert_eq!(priorities("json", true), ["<4>", "<3>"]);
    assert_eq!(priorities("json", false), ["{\"t", "{\"t"]);
}

#[test]
fn a_crash_of_the_server_is_logged() {
    let log_of = |recording| {
        let capture = data(&format!("{recording}/capture.pcap.gz"));
        run(jitstatd().args(["--capture", &capture])).exited(0).stderr
    };
    let crashes = |log: String| log.matches("a compilation thread of the server crashed").count();
    assert_eq!(["server-crash", "tiny"].map(log_of).map(crashes), [1, 0]);
}

#[test]
fn the_daemon_times_its_own_dump_on_request() {
    assert!(log_of(&["--tracepoints", "dump"]).contains("dump (ms): snapshot "));
    assert!(!log_of(&["--tracepoints", "level2,!dump"]).contains("dump (ms)"));
    run(jitstatd().args(["--tracepoints", "resize,nonsense"]))
        .refused("\"nonsense\" matches no tracepoint");
}

#[test]
fn json_logs_carry_the_tracepoint_and_its_arguments() {
    let log = log_of(&["--log-format", "json", "--tracepoints", "all"]);
    let events: Vec<serde_json::Value> =
        log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let listening = events.iter().find(|event| event["name"] == "listening").unwrap();
    assert!(
        listening["tracepoint"] == 2
            && listening["service"] == "gRPC"
            && listening["level"] == "INFO"
    );
}

#[test]
fn characters_that_steer_a_terminal_are_escaped_in_either_form() {
    let name = "JITSTATD_A\u{200f}\u{61c}\u{202e}\u{9b}\u{7f}é";
    let line_in = |format| {
        let mut command = jitstatd();
        command.env(name, "1").args(["--listen", "0", "--log-format", format, "--", "true"]);
        let log = run(&mut command).exited(0).stderr;
        let line = log.lines().find(|line| line.contains("JITSTATD_A")).unwrap().to_owned();
        assert!(line.chars().all(|c| matches!(c, ' '..='~' | 'é')), "{line:?}");
        line
    };
    assert!(line_in("text").contains(r"\u{202e}\u{9b}"));
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&line_in("json")).unwrap()["variable"],
        name
    );
}

#[test]
fn help_lists_only_what_a_command_can_use_and_the_short_help_only_the_common() {
    let help = |words: &[&str]| run(jitstat().args(words)).success();
    let timeline = help(&["timeline", "--help"]);
    assert!(timeline.contains("--min-duration") && timeline.contains("--max-types"));
    assert!(!timeline.contains("--tls") && !timeline.contains("--max-snapshot-size"), "{timeline}");
    assert!(help(&["diff", "--help"]).contains("--method-names"));
    assert!(help(&["report", "--help"]).contains("--max-types"));
    assert!(!help(&["report", "-h"]).contains("--max-types"));
}
