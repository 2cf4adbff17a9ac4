//! Where one type comes from: `--type` with `--by method` and with `--repeats`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use super::recording::{KnownRecording, report, report_csv, sum, words};
use crate::support::{data, jitstat, jitstatd, run, shared};

const BY_NAME: &str = "VM_getSystemClassFromClassName";

fn number(cell: &str) -> u64 {
    cell.parse().unwrap()
}

#[test]
fn the_methods_of_all_types_add_up_to_the_known_ones() {
    let recording = KnownRecording::named("unloading");
    let capture = recording.file("capture.pcap.gz");
    let (types, mut whole) = (report_csv(&[&capture]), report_csv(&["--by", "method", &capture]));
    let mut sums = BTreeMap::<String, [u64; 3]>::new();
    for name in BTreeSet::from_iter(types[1..].iter().map(|row| &row[1])) {
        let methods = report_csv(&["--by", "method", "--type", name, &capture]);
        assert_eq!(methods[0], whole[0]);
        let mut own_rows = types.clone();
        own_rows.retain(|row| row[1] == "type" || row[1] == *name);
        let expected = if name.ends_with("Terminate") { 0 } else { sum(&own_rows, "count") };
        assert_eq!(sum(&methods, "messages"), expected, "{name}");
        assert_eq!(sum(&methods, "wait_us"), sum(&own_rows, "wait_us"), "{name}");
        for row in &methods[1..] {
            let sums = sums.entry(row[1].clone()).or_default();
            (0..3).for_each(|column| sums[column] += number(&row[4 + column]));
        }
    }
    for row in &mut whole[1..] {
        assert_eq!(number(&row[6]), sums[&row[1]][2]);
        row.splice(4..7, sums[&row[1]].map(|sum| sum.to_string()));
    }
    recording.assert_methods(&whole);
}

#[test]
fn the_arguments_of_a_type_add_up_to_its_known_repeats() {
    let recording = KnownRecording::named("methods");
    let known = fs::read_to_string(recording.file("repeats.tsv")).unwrap();
    for name in ["ClassEnv_iTableNext", "ResolvedMethod_getResolvedImplementorMethods"] {
        let table = report_csv(&["--repeats", "--type", name, &recording.file("capture.pcap.gz")]);
        let sums = table[0][1..5].iter().map(|heading| format!("\t{}", sum(&table, heading)));
        let row = format!("\n{name}{}\n", String::from_iter(sums));
        assert!(known.contains(&row), "{row}");
        assert!(table[1..].iter().all(|row| row[0].starts_with("0x")));
        assert!(table[1..].iter().all(|row| number(&row[1]) == number(&row[2]) + 1));
        assert!(table[1..].is_sorted_by(|a, b| number(&a[1]) >= number(&b[1])));
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_class_that_is_asked_for_most_comes_first_and_is_in_no_snapshot() {
    let capture = shared("recordings-0.60/lambdas/capture.pcap.gz");
    let with = |format| report(&["--repeats", "--type", BY_NAME, "--format", format, &capture]);
    let first = |format, heading| {
        let text = with(format);
        words(text.lines().skip_while(|line| !line.contains(heading)).nth(1).unwrap())
    };
    assert!(first("summary", "repeats").starts_with("java/lang/StringBuffer, 0x0 153 152"));
    assert!(first("csv", "repeats").starts_with("\"java/lang/StringBuffer, 0x0\",153,152,"));
    assert!(with("html").contains("java/lang/StringBuffer, 0x0"));
    assert_eq!(with("json"), report(&["--inspect", "--format", "json", &capture]));
    let without = report(&["--repeats", "--format", "summary,html", &capture]);
    assert!(!without.contains("StringBuffer, "));
}

#[test]
fn a_type_that_gets_its_name_late_counts_from_the_first_request() {
    const TYPE: &str = "VM_getClassFromSignature";
    let (recording, scratch) = (KnownRecording::named("methods"), tempfile::tempdir().unwrap());
    // Its first request, which states the version, comes after the others on a new connection.
    let first = recording.packets.iter().position(|packet| packet.len() > 1000).unwrap();
    let mut capture = recording.capture(|index| index > recording.packets.len() / 2);
    let mut request = recording.packets[first].clone();
    request[..8].copy_from_slice(&recording.packets.last().unwrap()[..8]);
    request[16 + 14 + 20] ^= 1;
    request[16 + 14 + 20 + 4] ^= 0x80;
    let path = scratch.path().join("late.pcap").display().to_string();
    let table = |capture: &[u8], flags: &[&str]| {
        fs::write(&path, capture).unwrap();
        let table = report_csv(&[flags, &["--type", TYPE, &path]].concat());
        (table.len(), sum(&table, if flags[0] == "--by" { "messages" } else { "queries" }))
    };
    let told = ["--openj9", "0.56", "--java", "8"];
    let flags = [&["--by", "method"][..], &["--repeats"]];
    let expected = flags.map(|flags| table(&capture, &[flags, &told].concat()));
    assert!(expected[1].1 > 100);
    capture.extend(request);
    assert_eq!(flags.map(|flags| table(&capture, flags)), expected);
}

#[test]
fn arguments_past_the_limit_are_counted_and_a_type_that_is_no_query_has_none() {
    let capture = data("methods/capture.pcap.gz");
    let of = |name| words(&report(&["--repeats", "--max-methods", "2", "--type", name, &capture]));
    let limited = of("ClassEnv_iTableNext");
    assert!(limited.contains("10 distinct, in 516 round trips"), "{limited}");
    assert!(limited.contains("of 516 queries found no room"), "{limited}");
    assert!(of("compilationCode").contains("no query of this type"));
}

#[test]
fn only_a_capture_can_tell_and_no_daemon_does() {
    for flags in [&["--by", "method"][..], &["--repeats"]] {
        for input in
            [data("tiny/trace.tsv.gz"), data("tiny/server.log"), "grpc://127.0.0.1:1".into()]
        {
            let mut command = jitstat();
            command.args(["report", "--type", BY_NAME, &input]).args(flags);
            run(&mut command).refused("needs a capture");
        }
        let mut command = jitstatd();
        command.args(["--listen", "0", "--type", BY_NAME]).args(flags);
        run(&mut command).refused("a daemon keeps no arguments");
    }
}
