//! Every format, as it is printed for the real recordings.
//!
//! These files do not say what is right; the other tests do. They show what a commit changes.
//! `INSTA_UPDATE=always cargo test golden` writes them anew.

use std::process::Stdio;

use crate::support::{Daemon, data, eventually, jitstat, jitstatd, run};

/// Each is a file's name and the arguments of `jitstat`, which runs in `tests/data`.
const REPORTS: &str = "
    openj9-server      report tiny/capture.pcap.gz --format openj9
    openj9-client      report tiny/capture.pcap.gz --format openj9 --side client
    summary            report tiny/capture.pcap.gz
    summary-full       report tiny/capture.pcap.gz --full
    summary-colour     report tiny/capture.pcap.gz --color always --sort bytes --top 4
    summary-time       report tiny/trace.tsv.gz --sort time --top 0
    summary-period     report tiny/capture.pcap.gz --from 1s --to 2s
    summary-inspected  report methods/capture.pcap.gz --inspect
    summary-crash      report server-crash/capture.pcap.gz
    summary-mismatch   report version-mismatch/capture.pcap.gz
    summary-log        report javac/before.log
    summary-part       report cut-by-pager.log --openj9 0.56 --java 8
    summary-since      report two-dumps-verbose.server.log --since two-dumps-verbose.server.log#1
    summary-two-hosts  report cases/two-hosts.pcap.gz
    summary-rotated    report cases/rotated/run.pcap1.gz cases/rotated/run.pcap2.gz
    by-client          report server-crash/capture.pcap.gz --by client
    by-method          report unloading/capture.pcap.gz --by method --top 30
    one-client         report tiny/capture.pcap.gz --client 1
    one-type           report tiny/capture.pcap.gz --type ResolvedMethod_getResolvedVirtualMethod
    repeats            report methods/capture.pcap.gz --repeats
    phases             report tiny/capture.pcap.gz --format phases --detail workers
    csv                report tiny/capture.pcap.gz --format csv
    csv-log            report javac/before.log --format csv
    csv-by-client      report server-crash/capture.pcap.gz --format csv --by client
    csv-by-method      report unloading/capture.pcap.gz --format csv --by method
    csv-one-type       report tiny/capture.pcap.gz --format csv --type compilationRequest
    csv-repeats        report methods/capture.pcap.gz --format csv --repeats
    json               report unloading/capture.pcap.gz --format json --inspect
    json-log           report tiny/client.log --format json
    html               report server-crash/capture.pcap.gz --format html --inspect
    html-log           report tiny/server.log --format html
    merge              merge -o - tiny/capture.pcap.gz server-crash/trace.tsv.gz tiny/client.log
";

const DIFFS: &str = "
    diff-text          diff javac/before.log javac/after.log --fail-over 25
    diff-markdown      diff javac/before.log javac/after.log --format markdown
    diff-csv           diff javac/before.log javac/after.log --format csv
    diff-json          diff javac/before.log javac/after.log --format json
    diff-runs-text     diff --before tiny/trace.tsv.gz server-crash/trace.tsv.gz --after unloading/capture.pcap.gz
    diff-runs-html     diff --before tiny/trace.tsv.gz server-crash/trace.tsv.gz --after unloading/capture.pcap.gz --format html
    diff-methods-text      diff unloading/capture.pcap.gz methods/capture.pcap.gz --by method
    diff-methods-markdown  diff unloading/capture.pcap.gz methods/capture.pcap.gz --by method --format markdown
    diff-methods-csv       diff unloading/capture.pcap.gz methods/capture.pcap.gz --by method --format csv
    diff-methods-json      diff unloading/capture.pcap.gz methods/capture.pcap.gz --by method --format json
";

const TIMELINES: &str = "
    timeline-text      timeline server-crash/capture.pcap.gz --to 30ms
    timeline-perfetto  timeline unloading/capture.pcap.gz --to 30ms --inspect --format perfetto
";

const HELP: &str = "
    help-report        report --help
    help-health        health --help
    help-diff          diff --help
    help-merge         merge --help
    help-timeline      timeline --help
    help-top           top --help
";

#[track_caller]
fn assert_golden(name: &str, text: &str) {
    // JSON comes on one line, on which no difference could be read.
    let text = text.replace("},\"", "},\n\"").replace("},{", "},\n{");
    insta::with_settings!({
        snapshot_path => "../golden",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, { insta::assert_snapshot!(name, text) });
}

fn assert_outputs(commands: &str) {
    for line in commands.trim().lines() {
        let mut words = line.split_whitespace();
        let name = words.next().unwrap();
        let finished = run(jitstat().current_dir(data("")).env("COLUMNS", "100").args(words));
        let (status, stderr, stdout) = (finished.status, finished.stderr, finished.stdout);
        assert_golden(name, &format!("{status}\n--- stderr\n{stderr}--- stdout\n{stdout}"));
    }
}

#[test]
fn reports() {
    assert_outputs(REPORTS);
}

#[test]
fn diffs() {
    assert_outputs(DIFFS);
}

#[test]
fn timelines() {
    assert_outputs(TIMELINES);
}

#[test]
fn help() {
    assert_outputs(HELP);
    assert_golden("help-jitstatd", &run(jitstatd().env("COLUMNS", "120").arg("--help")).success());
}

#[test]
fn trace() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("run.tsv");
    let capture = data("server-crash/capture.pcap.gz");
    run(jitstatd().args(["--capture", &capture, "--record"]).arg(&trace)).success();
    assert_golden("trace", &std::fs::read_to_string(trace).unwrap());
}

#[test]
fn metrics() {
    let capture = data("tiny/capture.pcap.gz");
    // The command keeps the daemon up after the capture has ended.
    let flags = ["--capture", &capture, "--metrics", "0", "--metrics-clients", "2", "--", "cat"];
    let daemon = Daemon::spawn(jitstatd().args(flags).stdin(Stdio::piped()));
    let url = format!("http://{}/metrics", daemon.address("metrics"));
    let metrics = eventually("the end of the capture", || {
        let reply = ureq::get(&url).config().proxy(None).build().call().unwrap();
        let text = reply.into_body().read_to_string().unwrap();
        let has_ended = ["jitstat_open_connections 0\n", "clientSessionTerminate"];
        has_ended.iter().all(|line| text.contains(line)).then_some(text)
    });
    let steady = metrics.lines().filter(|line| !line.starts_with("process_"));
    assert_golden("metrics", &Vec::from_iter(steady).join("\n"));
}
