//! `jitstat report` and `jitstat merge` on every kind of input.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use jitstatd::internal::stats::{SIZES_MEASURED, Snapshot};
use tempfile::TempDir;

use crate::support::{
    Daemon, Finished, data, expected_table, jitstat, run, shared, shared_recordings, tables,
};

const TWO_DUMPS: &str = "two-dumps-verbose.server.log";

fn report(arguments: &[&str]) -> Finished {
    run(jitstat().arg("report").args(arguments))
}

fn merge(inputs: &[&str], output: &str) -> Finished {
    run(jitstat().arg("merge").args(inputs).args(["--output", output]))
}

fn openj9(arguments: &[&str]) -> String {
    report(&[arguments, &["--format", "openj9"]].concat()).success()
}

fn snapshot(arguments: &[&str]) -> Snapshot {
    serde_json::from_str(&report(&[arguments, &["--format", "json"]].concat()).success()).unwrap()
}

/// The count of each name in one of OpenJ9's tables.
fn counts(table: &str) -> BTreeMap<String, u64> {
    let rows = table.lines().filter(|line| line.starts_with('#'));
    let rows = rows.map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.map(|cells| (cells[cells.len() - 1].to_owned(), cells[1].parse().unwrap())).collect()
}

fn text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

fn unpacked(path: &str) -> String {
    let mut text = String::new();
    GzDecoder::new(File::open(path).unwrap()).read_to_string(&mut text).unwrap();
    text
}

struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }
}

/// Each table of the log comes back as it was, directly and by way of a snapshot.
fn assert_round_trips(log: &str) -> usize {
    let (scratch, expected) = (Scratch::new(), tables(&text(log)));
    for (table, number) in expected.iter().zip(1..) {
        let input = format!("{log}#{number}");
        let saved = scratch.file("saved", report(&[&input, "--format", "json"]).success());
        assert_eq!(&openj9(&[&input]), table, "{input}");
        assert_eq!(&openj9(&[&saved]), table, "{input}");
    }
    expected.len()
}

#[test]
fn a_log_s_tables_come_back_byte_for_byte() {
    let logs = ["tiny/client.log", "server-crash/server.log", "no-traffic.server.log", TWO_DUMPS];
    assert_eq!(logs.map(|log| assert_round_trips(&data(log))), [1, 1, 1, 2]);

    let scratch = Scratch::new();
    let odd = "JITServer Message Type Statistics:\nType# #called\t\tTypeName\n\
        #0008      10\t\tcompilationRequest\n\
        #0155 4294967295\t\tVM_getMemberNameFieldKnotIndexFromMethodHandleKnotIndex\n\
        #0300       1\t\tVM_onlyInMyBranch\n\
        Total number of messages: 4294967307\nTotal amount of data received: 99 bytes\n\
        Average number of messages per compilation: 429496736.000000\n";
    assert_eq!(assert_round_trips(&scratch.file("odd.log", odd)), 1);
}

#[test]
fn inputs_are_told_apart_by_content_however_they_are_saved() {
    let (scratch, log) = (Scratch::new(), data("tiny/server.log"));
    let trace = data("tiny/trace.tsv.gz");
    for input in [&trace, &data("tiny/capture.pcap.gz"), &scratch.file("a.log", unpacked(&trace))] {
        assert_eq!(openj9(&[input]), expected_table(&log), "{input}");
    }

    let (plain, table) = (text(&log), tables(&text(&log)).remove(0));
    let json = report(&[&log, "--format", "json"]).success();
    let mut gzipped = GzEncoder::new(Vec::new(), Compression::fast());
    gzipped.write_all(json.as_bytes()).unwrap();
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    for contents in [
        gzipped.finish().unwrap(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
        plain.lines().flat_map(|line| [line.as_bytes(), b"\n\xff\xc3\0\n"].concat()).collect(),
        format!("type,status\nan application's own output\n{plain}").into_bytes(),
    ] {
        let stdin = File::open(scratch.file("input", contents)).unwrap();
        let printed = run(jitstat().args(["report", "-", "--format", "openj9"]).stdin(stdin));
        assert_eq!(printed.success(), table);
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    let (scratch, trace) = (Scratch::new(), data("tiny/trace.tsv.gz"));
    let packed = fs::read(&trace).unwrap();
    for (input, cause) in [
        (scratch.path("missing"), "No such file"),
        (scratch.path(""), "directory"),
        (scratch.file("empty", ""), "it is empty"),
        (scratch.file("quiet.log", "JITServer is ready\n"), "TR_PrintJITServerMsgStats"),
        (scratch.file("log.zst", b"\x28\xb5\x2f\xfd\0"), "zstd -dc"),
        (scratch.file("cut.gz", &packed[..packed.len() - 200]), "cut.gz"),
        (scratch.file("trace", "sender\ttype\nclient\tx\n"), "lacks the column `bytes`"),
        (scratch.file("newer", r#"{"jitstat_snapshot":2}"#), "use a newer jitstat"),
        (scratch.file("fenced", "```\n{\"jitstat_snapshot\":1}"), "keep only the JSON"),
        (format!("{}#3", data(TWO_DUMPS)), "it has 2 tables"),
        (format!("{}#0", data(TWO_DUMPS)), "count from 1"),
        (format!("{trace}#1"), "this is no log"),
        ("grpc://nowhere".to_owned(), "HOST:PORT"),
    ] {
        assert_eq!(report(&[&input]).refused(cause).stdout, "");
    }
    report(&["--since", "-", "-"]).refused("only once");
    report(&["--from", "1s", &data(TWO_DUMPS)]).refused("only traces and captures");
    report(&["--from", "2s", "--to", "1s", &trace]).refused("later than --to");
    report(&["--max-snapshot-size", "1KiB", &data("snapshot-v1.json.gz")]).refused("larger than");
}

#[test]
fn the_last_table_is_used_and_since_gives_the_interval() {
    let log = data(TWO_DUMPS);
    let [first, second] = [1, 2].map(|number| format!("{log}#{number}"));
    let [before, after] = <[String; 2]>::try_from(tables(&text(&log))).unwrap();
    let last = report(&[&log, "--format", "openj9"]).exited(0);
    assert_eq!(last.stdout, after);
    assert!(last.stderr.contains(&first), "{}", last.stderr);

    let (before, mut expected) = (counts(&before), counts(&after));
    expected.iter_mut().for_each(|(name, count)| *count -= before.get(name).unwrap_or(&0));
    expected.retain(|_, count| *count > 0);
    let interval = openj9(&["--since", &first, &second]);
    assert_eq!(counts(&interval), expected);
    assert!(interval.contains(&format!("received: {} bytes", 2_646_916 - 1_105_396)));

    report(&["--since", &second, &first]).refused("fell from");
    report(&["--since", &data("tiny/client.log"), &log]).refused("same process");
    let from_start = openj9(&["--since", &data("no-traffic.server.log"), &log]);
    assert_eq!(counts(&from_start), counts(&after));
}

#[test]
fn a_side_that_the_types_do_not_tell_is_unknown_until_it_is_given() {
    let scratch = Scratch::new();
    let paste = scratch.file("paste#1", "#0156       9 VM_isStable\n#0180    11");
    let unknown = report(&[&paste, "--format", "csv"]).exited(0);
    assert!(unknown.stdout.contains("\n,VM_isStable,9,,,,,,,,"), "{}", unknown.stdout);
    assert!(unknown.stderr.contains("line 2: skipped"), "{}", unknown.stderr);
    let given = report(&[&paste, "--format", "csv", "--side", "client"]).success();
    assert!(given.contains("\nserver,VM_isStable,9,"), "{given}");
}

#[test]
fn from_and_to_cut_a_trace_and_its_capture_alike() {
    let trace = unpacked(&data("tiny/trace.tsv.gz"));
    let times: Vec<u64> =
        trace.lines().filter_map(|row| row.split('\t').next()?.parse().ok()).collect();
    let (from_us, to_us) = (times[1000], times[2000]);
    let inside = times.iter().filter(|time| (from_us..to_us).contains(time)).count() as u64;
    let (from, to) = (format!("{from_us}us"), format!("{to_us}us"));
    for input in ["tiny/trace.tsv.gz", "tiny/capture.pcap.gz"].map(data) {
        let part = snapshot(&[&input, "--from", &from, "--to", &to]);
        assert_eq!(part.total.messages(), inside, "{input}");
    }
}

#[test]
fn a_running_daemon_is_an_input_and_since_gives_what_it_saw_meanwhile() {
    let (scratch, daemon) = (Scratch::new(), Daemon::start(&[]));
    let address = format!("grpc://{}", daemon.grpc());
    daemon.replay(data("server-crash/trace.tsv.gz"));
    let earlier = scratch.file("earlier", report(&[&address, "--format", "json"]).success());
    daemon.replay(data("tiny/trace.tsv.gz"));

    let interval = openj9(&["--since", &earlier, &address]);
    assert_eq!(counts(&interval), counts(&expected_table(data("tiny/server.log"))));
    merge(&[&earlier, &address], &scratch.path("sum")).refused("count twice");
    let other = Daemon::start(&[]);
    report(&["--since", &earlier, &format!("grpc://{}", other.grpc())]).refused("same daemon run");
}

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

/// The fixture was made from `tiny/capture.pcap.gz`. Never make it again: it stands for the files
/// that users have kept.
#[test]
fn a_version_1_snapshot_opens_for_ever() {
    let fixture = data("snapshot-v1.json.gz");
    for side in ["server", "client"] {
        let expected = tables(&text(data(&format!("tiny/{side}.log")))).remove(0);
        assert_eq!(openj9(&[&fixture, "--side", side]), expected);
    }
    let saved: serde_json::Value = serde_json::from_str(&unpacked(&fixture)).unwrap();
    let opened = serde_json::to_value(snapshot(&[&fixture])).unwrap();
    for (key, value) in saved.as_object().unwrap() {
        assert!(opened[key] == *value, "{key} was not kept");
    }
}

#[test]
fn completions_and_manual_pages_cover_both_programs() {
    let output = |arguments: &[&str]| run(jitstat().args(arguments)).success();
    assert!(output(&["completions", "bash"]).contains("--since"));
    assert!(output(&["completions", "zsh", "jitstatd"]).contains("--upstream"));
    assert!(output(&["man", "report"]).contains(r"\-\-since"));
    assert!(output(&["tracepoints"]).contains("limit_reached"));

    let scratch = Scratch::new();
    output(&["man", "--output", &scratch.path("man1")]);
    for page in ["jitstat", "jitstat-merge", "jitstatd"] {
        assert!(text(scratch.path(&format!("man1/{page}.1"))).contains(&format!(".TH {page} 1")));
    }
}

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
    for folder in shared_recordings() {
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
