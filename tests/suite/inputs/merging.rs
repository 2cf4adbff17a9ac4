//! `jitstat merge`.

use super::*;
use crate::support::data;

#[test]
fn the_connections_of_a_run_merge_into_the_whole() {
    let (scratch, whole) = (Scratch::new(), data("tiny/trace.tsv.gz"));
    let trace = unpacked(&whole);
    let [a, b, c] = [0, 1, 2].map(|part| {
        let connection = |row: &str| row.split('\t').nth(2)?.parse::<u64>().ok();
        let rows = trace.lines().filter(|row| connection(row).is_none_or(|n| n % 3 == part));
        scratch.file(&part.to_string(), rows.map(|row| format!("{row}\n")).collect::<String>())
    });
    let (sum, other_order) = (scratch.path("sum"), scratch.path("other"));
    merge(&[&a, &b, &c], &sum).success();
    merge(&[&c, &a], &other_order).success();
    merge(&[&b, &other_order], &other_order).success();
    assert_eq!(text(&sum), text(&other_order));
    let figures = |input| report(&[input, "--format", "openj9,csv,phases"]).success();
    assert_eq!(figures(&sum), figures(&whole));
}

#[test]
#[cfg(feature = "message-size-stats")]
fn logs_merge_like_the_traffic_behind_them() {
    let scratch = Scratch::new();
    let deviations = |file: &str| {
        let [a, b] = ["tiny", "server-crash"].map(|run| data(&format!("{run}/{file}")));
        merge(&[&a, &b], &scratch.path("sum")).success();
        let table = snapshot(&[&scratch.path("sum")]).total.from_server.unwrap();
        table.types.into_values().map(|row| (row.count, row.bytes(), row.deviation().unwrap()))
    };
    let pairs: Vec<_> = deviations("client.log").zip(deviations("trace.tsv.gz")).collect();
    assert!(pairs.len() > 40);
    for (log, trace) in pairs {
        assert_eq!((log.0, log.1), (trace.0, trace.1));
        assert!((log.2 - trace.2).abs() < 1e-5, "{log:?} {trace:?}");
    }
}

#[test]
fn a_refused_merge_leaves_the_output_as_it_was() {
    let (scratch, log) = (Scratch::new(), data(TWO_DUMPS));
    let output = scratch.file("output", "precious");
    merge(&[&log, &log], &output).refused("count twice");
    merge(&[&log, &format!("{log}#1")], &output).refused("count twice");
    merge(&[&log, &scratch.path("missing")], &output).refused("missing");
    merge(&[&log], &scratch.path("no/folder")).refused("cannot write");
    assert_eq!(text(&output), "precious");
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 1);

    let both_sides = text(data("tiny/server.log")) + &text(data("tiny/client.log"));
    let both_sides = scratch.file("both", both_sides);
    merge(&[&format!("{both_sides}#1"), &both_sides], &output).success();
    assert_eq!(snapshot(&[&output]).total.messages(), 3181);
}

#[test]
fn a_merge_says_if_its_sum_is_too_large_to_open() {
    let scratch = Scratch::new();
    let sum = scratch.path("sum");
    let small = merge(&[&data("tiny/server.log"), "--max-snapshot-size", "1KiB"], &sum).exited(0);
    assert!(small.stderr.contains("--max-snapshot-size"), "{}", small.stderr);
}

#[test]
fn a_sum_refuses_what_it_already_holds() {
    for again in ["capture.pcap.gz", "trace.tsv.gz", "server.log"] {
        for first in ["capture.pcap.gz", "trace.tsv.gz", "server.log"] {
            let scratch = Scratch::new();
            let [first, again] = [first, again].map(|file| data(&format!("tiny/{file}")));
            let all = scratch.path("all.json");
            merge(&[&first, &data("server-crash/capture.pcap.gz")], &all).success();
            let before = text(&all);
            merge(&[&all, &again], &all).refused("count twice");
            assert!(text(&all) == before);
        }
    }
}
