//! Inputs that were exported, rotated or cut on their way to us.

use super::*;
use crate::support::data;

/// The cause is told before any figure, whatever the format.
fn assert_is_part(input: &str, cause: &str) {
    for format in ["summary", "openj9", "csv", "json", "phases", "html"] {
        let printed = report(&[input, "--format", format]).exited(0);
        let top = match format {
            "summary" => printed.stdout.split("\n\n").next().unwrap(),
            "html" => &printed.stdout,
            _ => &printed.stderr,
        };
        let top = top.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(top.contains(cause), "{format}: {top}");
    }
    run(jitstat().args(["diff", "--fail-over", "10", input, input])).refused(cause);
}

#[test]
fn an_exported_log_gives_its_table_or_the_cause() {
    let whole = tables(&text(data("tiny/server.log"))).remove(0);
    assert_eq!(openj9(&[&data("newest-first.log")]), whole);

    let cut = data("cut-by-pager.log");
    assert_is_part(&cut, "lacks rows");
    assert_eq!(counts(&openj9(&[&cut, "--openj9", "0.56", "--java", "8"])), counts(&whole));
    let by_id = report(&[&cut, "--format", "csv"]).exited(0);
    assert!(by_id.stdout.contains(",#0008,93,643736,") && by_id.stderr.contains("--no-pager"));

    report(&[&data("side-by-side.txt")]).refused("side by side");
    report(&[&data("tcpdump-text.txt")]).refused("-w");
}

#[test]
fn half_a_table_is_a_part() {
    let (scratch, log) = (Scratch::new(), text(data("tiny/server.log")));
    let lines: Vec<_> = log.split_inclusive('\n').collect();
    for half in [&lines[..30], &lines[30..]] {
        assert_is_part(&scratch.file("half", half.concat()), "lacks rows");
    }
}

#[test]
fn a_json_log_may_begin_with_a_long_line() {
    let (scratch, log) = (Scratch::new(), text(data("tiny/server.log")));
    let long = "x".repeat(70_000);
    let record = |line| format!("{}\n", serde_json::json!({ "log": line }));
    let records: String = [&*long].into_iter().chain(log.lines()).map(record).collect();
    assert_eq!(openj9(&[&scratch.file("log", records)]), tables(&log)[0]);
}

#[test]
fn a_trace_that_was_rotated_or_cut_is_a_part() {
    let scratch = Scratch::new();
    let rows =
        "70\t1\t1\tclient\tcompilationRequest\t4000\twarm\t\n90\t1\t1\tserver\tping\t32\t\t\n";
    let heading = "time_us\tclient\tconnection\tsender\ttype\tbytes\tlevel\tstatus\n";
    let nuls = "\0".repeat(3 << 20);
    for (trace, cause) in [
        (format!("{nuls}{rows}"), "lost its start"),
        (format!("{nuls}ing\t32\t\t\n{rows}"), "lost its start"),
        (format!("{heading}{rows}# cut=the disk was full\n"), "was cut: the disk was full"),
        (format!("{heading}# lost=7\n{rows}"), "dropped 7 rows"),
    ] {
        let trace = scratch.file("trace", trace);
        assert_eq!(snapshot(&[&trace]).total.messages(), 2);
        assert_is_part(&trace, cause);
    }
    let begun_afresh = scratch.file("trace", format!("{nuls}{heading}{rows}"));
    assert!(snapshot(&[&begun_afresh]).why_partial().is_empty());
}
