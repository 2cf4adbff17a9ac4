//! Every file of the full set of recordings and tables.

use std::path::PathBuf;

use jitstat_core::observation::Sender;
use jitstat_core::snapshot::SIZES_MEASURED;

use super::*;
use crate::inspect::recording::{KnownRecording, report_csv};
use crate::support::{shared, shared_recordings, traced_recordings};

fn logs_in(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "log"))
}

#[test]
#[ignore = "needs ../shared"]
fn every_shared_log_comes_back_byte_for_byte() {
    let folders = shared_recordings().into_iter();
    let folders = folders.chain(["tables", "tables/runs"].map(|folder| shared(folder).into()));
    let logs: Vec<PathBuf> = folders.flat_map(logs_in).collect();
    assert!(logs.len() >= 34, "{logs:?}");
    for log in logs {
        assert!(assert_round_trips(log.to_str().unwrap()) > 0, "{log:?}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_shared_trace_and_capture_opens_with_the_figures_of_its_rows() {
    for folder in traced_recordings() {
        let mut expected = BTreeMap::<String, (u64, u64)>::new();
        for row in unpacked(folder.join("trace.tsv.gz").to_str().unwrap()).lines().skip(2) {
            let cells: Vec<&str> = row.split('\t').collect();
            let (count, bytes) = expected.entry(cells[3..5].join(",")).or_default();
            (*count, *bytes) = (*count + 1, *bytes + cells[5].parse::<u64>().unwrap());
        }
        let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
        for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "gz"))
        {
            let csv = report(&[file.to_str().unwrap(), "--format", "csv"]).success();
            assert_eq!(csv.lines().count(), 1 + expected.len(), "{file:?}");
            for (key, (count, bytes)) in &expected {
                let bytes = if SIZES_MEASURED { bytes.to_string() } else { String::new() };
                assert!(csv.contains(&format!("\n{key},{count},{bytes},")), "{file:?}: {key}");
            }
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_shared_paste_opens_as_a_fragment_with_the_rows_that_are_whole() {
    for (name, sender, rows, skipped) in [
        ("11212-server-before-after.txt#1", Some("client"), 2, 0),
        ("11212-server-before-after.txt#2", Some("client"), 1, 1),
        ("3200-counts-2018.txt#1", Some("server"), 23, 0),
        ("5464-four-rows.txt#1", None, 4, 0),
        ("9708-client-part1.txt#1", Some("server"), 9, 0),
        ("9708-client-part3.txt#1", None, 2, 0),
    ] {
        let (file, _) = name.split_once('#').unwrap();
        let typed = text(shared(&format!("tables/pasted/{file}")));
        let paste = snapshot(&[&format!("{}/{name}", shared("tables/pasted"))]);
        let (side, table) = paste.total.tables().next().unwrap();
        assert_eq!((side.map(|side| side.name()), table.types.len()), (sender, rows), "{name}");
        assert_eq!(paste.losses.values().sum::<u64>(), skipped, "{name}");
        assert_eq!(paste.total.compilation_count(side), None, "{name}");
        for (type_name, row) in &table.types {
            let is_typed = |line: &str| counts(line).get(&**type_name) == Some(&row.count);
            assert!(typed.lines().any(is_typed), "{name}: {type_name}");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_recordings_of_0_60_give_their_tables_methods_and_totals() {
    let open = |name| KnownRecording::open(shared(&format!("recordings-0.60/{name}")).into());
    for recording in ["lambdas", "unloading"].map(open) {
        let capture = recording.file("capture.pcap.gz");
        for side in ["server", "client"] {
            let table = report(&["--format", "openj9", "--side", side, &capture]).success();
            assert_eq!(table, recording.table(side), "{capture}");
        }
        recording.assert_methods(&report_csv(&["--by", "method", &capture]));
    }
    for recording in ["tls", "tls-1.2"].map(open) {
        let captured = snapshot(&[&recording.file("capture.pcap.gz")]);
        for (sender, log) in [(Sender::Client, "server.log"), (Sender::Server, "client.log")] {
            let table = captured.total.table(Some(sender)).unwrap();
            let (messages, bytes) = (table.count_of("(encrypted)"), table.bytes.unwrap());
            let footer =
                format!("messages: {messages}\nTotal amount of data received: {bytes} bytes");
            assert!(
                text(recording.file(log)).contains(&footer),
                "{}: {footer}",
                recording.file(log)
            );
        }
    }
    // Of the other three, only this log is whole and has lost no update.
    let restart = open("server-restart");
    let arguments = ["--format", "openj9", "--side", "client", &restart.file("capture.pcap.gz")];
    assert_eq!(report(&arguments).success(), restart.table("client"));
}
