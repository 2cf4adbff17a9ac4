//! Log lines and tracepoints.

use jitstatd::internal::source::grpc::proto::Message;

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
    // Only ever append to this file. A retired tracepoint stays in the listing as obsolete.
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
