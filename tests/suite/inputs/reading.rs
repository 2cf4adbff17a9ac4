//! `jitstat report`: what opens, what is refused, intervals and cuts.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;
use crate::support::{Daemon, data, expected_table};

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

/// OpenJ9 0.56 prints no table on SIGTERM, so waiting for the shutdown is no advice.
#[test]
fn a_server_s_log_without_a_table_and_the_manual_say_how_to_get_one() {
    let scratch = Scratch::new();
    let log = scratch.file("quiet.log", "JITServer is ready\n");
    let refusal = report(&[&log]).refused("TR_PrintJITServerMsgStats");
    assert_eq!(refusal.stdout, "");
    let manual = include_str!("../../../docs/watch-jvms.md");
    for advice in ["-Xdump:jit:events=user", "kill -3"] {
        assert!(refusal.stderr.contains(advice), "{}", refusal.stderr);
        assert!(manual.contains(advice), "{advice}");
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
        (scratch.file("log.bz2", b"BZh91AY&SY"), "bzip2 -dc"),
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
fn only_the_files_of_a_capture_are_read_together() {
    let (scratch, capture) = (Scratch::new(), data("tiny/capture.pcap.gz"));
    let just_begun = scratch.file("next.pcap", "");
    assert_eq!(openj9(&[&just_begun, &capture]), expected_table(data("tiny/server.log")));
    report(&[&capture, &data("tiny/server.log")]).refused("jitstat merge");
    report(&[&just_begun, &just_begun]).refused("they are empty");
}

#[test]
fn since_refuses_an_earlier_input_of_another_run_though_no_count_has_fallen() {
    let scratch = Scratch::new();
    let start = |file: &str| {
        let input = data(&format!("tiny/{file}"));
        let first_messages = report(&[&input, "--to", "8ms", "--format", "json"]).success();
        scratch.file(file, first_messages)
    };
    for file in ["capture.pcap.gz", "trace.tsv.gz"] {
        let earlier = start(file);
        report(&["--since", &earlier, &data(&format!("tiny/{file}"))]).success();
        report(&["--since", &earlier, &data(&format!("server-crash/{file}"))]).refused("same run");
    }
}

#[test]
fn a_cut_divides_only_the_messages_of_compilations_that_began_inside_it() {
    // From 2 s on, the trace has 618 rows of the client. 498 of them are of its last four requests.
    let scratch = Scratch::new();
    for file in ["capture.pcap.gz", "trace.tsv.gz"] {
        let cut = [&data(&format!("tiny/{file}")), "--from", "2s"];
        let saved =
            scratch.file("cut", report(&[&cut[..], &["--format", "json"]].concat()).success());
        let summary = report(&cut).success();
        assert!(summary.contains("618 messages, 341 KiB; 124 messages"), "{summary}");
        let csv = report(&[&saved, "--format", "csv"]).success();
        let rows = csv.lines().filter(|row| row.starts_with("client,"));
        let sum: f64 =
            rows.map(|row| row.split(',').nth(11).unwrap().parse::<f64>().unwrap()).sum();
        assert!((sum - 124.5).abs() < 1e-6, "{sum}");
        let diff = run(jitstat().args(["diff", "--format", "json", &saved, &saved])).success();
        let diff: serde_json::Value = serde_json::from_str(&diff).unwrap();
        assert_eq!(diff["totals"][0]["messages"]["after"]["median"], 124.5);
    }
}
