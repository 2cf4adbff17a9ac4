//! The summary and CSV, and what they do with untrusted names.

mod alerts;
mod drill_down;

use jitstat_core::snapshot::SIZES_MEASURED;
use jitstatd::grpc::proto::Message;
use unicode_width::UnicodeWidthStr;

use crate::caller::{batch, message, record};
use crate::support::{Daemon, data, expected_table, jitstat, run, shared};

fn summary(flags: &[&str]) -> String {
    run(jitstat().args(["report", &data("tiny/trace.tsv.gz")]).args(flags)).success()
}

/// The labels of the table under a section's title.
fn labels<'a>(summary: &'a str, title: &str) -> Vec<&'a str> {
    let section = summary.split_once(title).unwrap().1.split("\n\n").next().unwrap();
    section
        .lines()
        .skip_while(|line| !line.contains("  share  "))
        .skip(1)
        .filter_map(|line| line[2..].split("  ").next().filter(|label| !label.is_empty()))
        .collect()
}

#[test]
fn the_summary_is_sorted_by_share_and_folds_the_tail() {
    let log = crate::support::expected_table(data("tiny/server.log"));
    let rows = log
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(|row| row.split_whitespace().collect::<Vec<_>>());
    let mut rows: Vec<(u64, &str)> =
        rows.map(|row| (row[1].parse().unwrap(), *row.last().unwrap())).collect();
    rows.sort_by(|a, b| b.cmp(a));

    let folded = format!("{} other types", rows.len() - 2);
    assert_eq!(labels(&summary(&["--top", "2"]), "Types: ")[..2], [rows[0].1, rows[1].1]);
    let brief_by_time = summary(&["--sort", "time"]);
    let summary = |flags: &[&str]| summary(&[flags, &["--full"]].concat());
    assert_eq!(
        labels(&summary(&["--top", "2"]), "Sent by clients"),
        [rows[0].1, rows[1].1, &folded, "all"]
    );
    assert_eq!(labels(&summary(&["--top", "0"]), "Sent by clients").len(), rows.len() + 1);

    let by_time = summary(&["--sort", "time"]);
    assert_eq!(
        labels(&by_time, "Sent by the server")[..5],
        labels(&by_time, "Waits for queries")[..5]
    );
    assert_eq!(labels(&brief_by_time, "Types: ")[..5], labels(&by_time, "Waits for queries")[..5]);
    let by_bytes = summary(&["--sort", "bytes"]);
    assert_eq!(labels(&by_bytes, "Sent by the server")[0] == "compilationCode", SIZES_MEASURED);
}

#[test]
fn the_summary_is_in_colour_only_on_a_terminal_or_on_request() {
    assert!(!summary(&[]).contains('\x1b'));
    assert!(summary(&["--color", "always"]).contains("\x1b[1mSummary:\x1b[0m"));
}

#[test]
fn what_was_not_measured_is_left_out_and_explained() {
    let summary = summary(&[]);
    assert_eq!(summary.contains(" p99"), SIZES_MEASURED);
    assert_eq!(summary.contains("sizes by type were not measured"), !SIZES_MEASURED);
    assert!(summary.contains("Each added millisecond"), "{summary}");
}

#[test]
fn hostile_names_stay_text_and_the_summary_fits_120_columns() {
    let names = [
        "=cmd|' /C calc'!A0",
        "\x1b[2J\r\nTotal: 0",
        "a,\"b\"",
        "x;=cmd()\u{200f}",
        &"長".repeat(85),
        &"x".repeat(256),
    ];
    let daemon = Daemon::start(&["--format", "csv,openj9,phases,summary"]);
    let exchanges = names.iter().cycle().take(10).flat_map(|name| [(name, 2), (name, 1)]);
    let exchanges = [(&"compilationRequest", 1)].into_iter().chain(exchanges).zip(0..);
    let timed = exchanges.map(|((name, sender), step): (_, u64)| Message {
        sender,
        client: u64::MAX,
        connection: 1,
        time_us: Some(step << 50),
        ..message(name, u32::MAX.into())
    });
    record(&daemon, batch(timed)).unwrap();
    let dump = daemon.stop().success();
    assert!(!dump.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{dump:?}");

    let csv = dump.split("\n\n").next().unwrap();
    let types: Vec<String> = csv::Reader::from_reader(csv.as_bytes())
        .records()
        .map(|row| row.unwrap()[1].into())
        .collect();
    for expected in ["'=cmd|' /C calc'!A0", r"\u{1b}[2J\r\nTotal: 0", "a,\"b\""] {
        assert!(types.iter().any(|name| name == expected), "{types:?}");
    }
    assert!(csv.contains(r#","x;=cmd()\u{200f}","#), "{csv}");
    let summary = dump.split_once("Summary").unwrap().1;
    assert!(summary.replace("\n    ", "").contains(names[names.len() - 1]), "{summary}");
    assert!(summary.lines().all(|line| line.width() <= 120), "{summary}");
}

#[test]
fn a_client_is_chosen_by_uid_address_or_number() {
    let daemon = Daemon::start(&[]);
    let from = |client, count| vec![Message { client, ..message("ping", 16) }; count];
    record(&daemon, batch(from(500, 1))).unwrap();
    let report = |who| {
        run(jitstat().args(["report", &format!("grpc://{}", daemon.grpc()), "--client", who]))
    };
    assert!(report("127.0.0.1").success().starts_with("Summary: 1 message,"));

    record(&daemon, batch(from(255, 2))).unwrap();
    for who in ["2", "#2", "255", "0xff"] {
        assert!(report(who).success().starts_with("Summary: 2 messages,"), "{who}");
    }
    report("127.0.0.1").refused("clients 1, 2 all have the address");
    report("3").refused("matches no UID, number or address of the 2 clients");
}

#[test]
#[ignore = "needs ../shared"]
fn the_summary_of_javac_fits_a_screen_and_its_one_table_has_both_of_openj9s() {
    let [capture, server_log, client_log] = ["capture.pcap.gz", "server.log", "client.log"]
        .map(|file| shared(&format!("recordings/javac/{file}")));
    let summary = run(jitstat().args(["report", &capture])).success();
    assert!(summary.lines().count() <= 50, "{summary}");
    assert!(
        summary.lines().all(|line| line.chars().count() <= 100 && !line.contains('…')),
        "{summary}"
    );

    let all = run(jitstat().args(["report", "--top", "0", &capture])).success();
    let rows = all.split_once("\nTypes: ").unwrap().1.replace(',', "");
    let words = Vec::from_iter(rows.split_whitespace());
    for (log, column) in [(server_log, 2), (client_log, 4)] {
        for row in expected_table(log).lines().filter(|line| line.starts_with('#')) {
            let row = Vec::from_iter(row.split_whitespace());
            let name = words.iter().position(|word| Some(word) == row.last()).unwrap();
            assert_eq!(words[name + column], row[1], "{row:?}");
        }
    }
}
