//! `--record`, `--timeline` and `jitstat timeline`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::support::*;
use crate::traces::text_of;

const RECORDINGS: [&str; 3] = ["tiny", "server-crash", "version-mismatch"];
const FIGURES: [&str; 2] = ["--format", "csv,phases"];

fn file_in(folder: &TempDir, name: &str) -> String {
    folder.path().join(name).to_str().unwrap().to_owned()
}

fn fifo_in(folder: &TempDir, name: &str) -> String {
    let path = file_in(folder, name);
    run(Command::new("mkfifo").arg(&path)).success();
    path
}

/// The first six cells of the heading and of each row.
fn rows(trace: &str) -> Vec<Vec<&str>> {
    trace
        .lines()
        .filter(|line| !line.starts_with("# "))
        .map(|line| line.split('\t').take(6).collect())
        .collect()
}

fn report(input: impl AsRef<Path>) -> String {
    run(jitstat().arg("report").args(FIGURES).arg(input.as_ref())).success()
}

fn events(json: &str) -> Vec<Value> {
    serde_json::from_str::<Value>(json).unwrap()["traceEvents"].as_array().unwrap().clone()
}

fn numbers_in(line: &str) -> Vec<u64> {
    let text = line.split('"').nth(1).unwrap();
    text.split(' ').filter_map(|word| word.parse().ok()).collect()
}

fn is_record(line: &&str) -> bool {
    !["Epoch counter", "Calibration", "quota", "timeline ends"].iter().any(|s| line.contains(s))
}

fn check_recording(capture: &Path, same_times: bool) {
    let folder = tempdir().unwrap();
    let path = file_in(&folder, "trace.tsv.gz");
    let dump = run(jitstatd().args(FIGURES).args(["--record", &path, "--capture"]).arg(capture));
    let (ours, theirs) = (text_of(&path), text_of(capture.with_file_name("trace.tsv.gz")));
    // The refused request states a version that was never released.
    let minor = if capture.to_string_lossy().contains("version-mismatch") { 90 } else { 89 };
    assert!(ours.starts_with(&format!("# protocol=1.{minor} java=8 start=20")));

    let (ours, theirs, from) = (rows(&ours), rows(&theirs), usize::from(!same_times));
    let difference = ours.iter().zip(&theirs).find(|(ours, theirs)| ours[from..] != theirs[from..]);
    assert_eq!((difference, ours.len()), (None, theirs.len()), "{}", capture.display());
    assert_eq!(report(&path), dump.success(), "{}", capture.display());
}

#[test]
fn a_recorded_capture_is_its_trace_and_gives_the_same_report() {
    for name in RECORDINGS {
        check_recording(Path::new(&data(&format!("{name}/capture.pcap.gz"))), true);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_recorded_capture_is_its_trace() {
    for folder in traced_recordings() {
        check_recording(&folder.join("capture.pcap.gz"), true);
    }
    // A second tcpdump made it, so its times are its own.
    check_recording(Path::new(&shared("recordings/any-interface/capture-sll1.pcap.gz")), false);
}

#[test]
fn a_trace_replayed_over_grpc_is_recorded_with_its_gaps() {
    let (folder, trace) = (tempdir().unwrap(), data("tiny/trace.tsv.gz"));
    let path = file_in(&folder, "trace.tsv");
    let daemon = Daemon::start(&["--record", &path]);
    daemon.replay(&trace);
    // One more line gives the client's UID, for which the replay sends its number.
    let expected = text_of(&trace).lines().count() + 1;
    eventually("every row", || (text_of(&path).lines().count() == expected).then_some(()));
    daemon.stop().success();
    assert_eq!(report(&path), report(&trace));
}

#[test]
fn a_file_that_cannot_or_must_not_be_written_stops_the_start() {
    let folder = tempdir().unwrap();
    let (capture, other) = (file_in(&folder, "capture.pcap.gz"), file_in(&folder, "other"));
    let original = fs::read(data("tiny/capture.pcap.gz")).unwrap();
    fs::write(&capture, &original).unwrap();
    let missing = file_in(&folder, "missing/file");
    for (arguments, words) in [
        (&["--record", &capture][..], "this run's input"),
        (&["--timeline", &missing], "for --timeline"),
        (&["--record", "-"], "stdout is for the reports"),
        (&["--record", &other, "--timeline", &other], "give each its own"),
        (&["--timeline", &other, "--timeline-from=2s", "--timeline-to=1s"], "must be later"),
        (&["--record", &other, "--max-file-size", "4095"], "at least 4KiB"),
    ] {
        run(jitstatd().args(["--capture", &capture]).args(arguments)).refused(words);
    }
    let stdin = File::open(&capture).unwrap();
    run(jitstatd().args(["--capture", "-", "--timeline", &capture]).stdin(stdin)).refused("input");
    assert!(fs::read(&capture).unwrap() == original);
}

#[test]
fn at_the_limit_on_size_both_files_stay_readable_and_statistics_go_on() {
    let folder = tempdir().unwrap();
    let (trace, timeline) = (file_in(&folder, "trace.tsv"), file_in(&folder, "timeline.json"));
    let finished = run(jitstatd()
        .args(["--capture", &data("tiny/capture.pcap.gz"), "--format", "json"])
        .args(["--record", &trace, "--timeline", &timeline, "--max-file-size", "20KiB"]));
    assert_eq!(finished.stderr.matches("--max-file-size").count(), 2, "{}", finished.stderr);
    let losses = serde_json::from_str::<Value>(&finished.success()).unwrap()["losses"].take();
    for file in [&trace, &timeline] {
        assert!((18_000..=20_480).contains(&fs::metadata(file).unwrap().len()));
    }

    let (whole, part) = (text_of(data("tiny/trace.tsv.gz")), text_of(&trace));
    let part = part.strip_suffix("# cut=max-file-size\n").unwrap();
    assert!(part.ends_with('\n') && rows(&whole).starts_with(&rows(part)));
    assert_eq!(losses["trace_records"], rows(&whole).len() - rows(part).len());
    let mut events = events(&text_of(&timeline));
    let counts = events.pop().unwrap()["args"].take();
    assert_eq!(counts["written"], events.iter().filter(|event| event["ph"] != "M").count());
    assert_eq!(counts["lost"], losses["timeline_records"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_logged_and_counted() {
    let daemon = Daemon::start(&["--record", "/dev/full"]);
    daemon.replay(data("tiny/trace.tsv.gz"));
    daemon.process.logged("cannot write /dev/full");
    daemon.snapshot_when(|snapshot| snapshot.losses.get("trace_records") == Some(&3181));
    daemon.stop().refused("/dev/full is incomplete");

    run(jitstatd().args(["--capture", &data("tiny/capture.pcap.gz"), "--record", "/dev/full"]))
        .refused("/dev/full is incomplete");
}

#[test]
fn traffic_flows_past_a_pipe_that_nobody_reads_and_every_record_is_accounted_for() {
    const REPLAYS: usize = 8;
    let (folder, trace) = (tempdir().unwrap(), data("tiny/trace.tsv.gz"));
    let pipe = fifo_in(&folder, "pipe");
    let daemon = Daemon::start(&["--timeline", &pipe, "--drain", "3m", "--format", "json"]);
    let mut reader = File::open(&pipe).unwrap();
    (0..REPLAYS).for_each(|_| daemon.replay(&trace));
    daemon.process.logged("is not keeping up");
    assert_eq!(daemon.snapshot().total.messages(), REPLAYS as u64 * 3181);

    let reading = thread::spawn(move || {
        let mut text = String::new();
        reader.read_to_string(&mut text).map(|_| text).unwrap()
    });
    let dump: Value = serde_json::from_str(&daemon.stop().success()).unwrap();
    let text = reading.join().unwrap();
    assert!(text.contains(r#"-|-  "ran out of timeline quota""#));
    let restored =
        text.lines().filter(|line| line.contains("logging restored after quota had run out"));
    let lost: u64 = restored.flat_map(numbers_in).sum();
    assert_eq!(lost, dump["losses"]["timeline_records"]);

    let offline = run(jitstat().args(["timeline", &trace])).success();
    let final_dump = 1;
    let produced = (REPLAYS * offline.lines().filter(is_record).count() + final_dump) as u64;
    let written = text.lines().filter(is_record).count() as u64;
    assert_eq!(written + lost, produced);
    assert_eq!(numbers_in(text.lines().last().unwrap()), [produced, written, lost]);
}

#[test]
fn the_drain_time_decides_how_long_a_pipe_without_a_reader_is_waited_for() {
    let folder = tempdir().unwrap();
    let (trace, timeline) = (fifo_in(&folder, "trace"), fifo_in(&folder, "timeline"));
    let start = |drain| {
        let daemon =
            Daemon::start(&["--record", &trace, "--timeline", &timeline, "--drain", drain]);
        daemon.replay(data("tiny/trace.tsv.gz"));
        daemon
    };
    let given_up = start("100ms").stop();
    assert_eq!(given_up.stderr.matches("nobody read it within --drain").count(), 2);
    assert!(given_up.success().contains("trace rows not written: 3,181"));

    let patient = start("3m");
    patient.process.signal(Signal::TERM);
    patient.process.logged("stopping");
    let read = [trace, timeline].map(|pipe| thread::spawn(|| fs::read_to_string(pipe).unwrap()));
    assert!(!patient.process.wait().success().contains("not written"));
    let [trace, timeline] = read.map(|reading| reading.join().unwrap());
    assert_eq!(rows(&trace).len(), 1 + 3181);
    assert!(timeline.ends_with(" 0 lost\"\n"), "{timeline}");
}

#[test]
fn a_trace_that_was_cut_is_reported_as_a_part() {
    let folder = tempdir().unwrap();
    let capture = ["--capture", &data("tiny/capture.pcap.gz")];
    let (limited, failed) = (file_in(&folder, "limited.tsv"), file_in(&folder, "failed.tsv"));
    run(jitstatd().args(capture).args(["--record", &limited, "--max-file-size", "20KiB"]))
        .success();
    let mut small_disk = Command::new("sh");
    small_disk.args(["-c", r#"ulimit -f 200; exec "$@""#, "sh"]).arg(program_path("jitstatd"));
    small_disk
        .args(capture)
        .args(["--record", &failed])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    run(&mut small_disk).refused("failed.tsv is incomplete");
    for (trace, reason) in [(limited, "max-file-size"), (failed, "write-error")] {
        let summary = run(jitstat().args(["report", &trace])).success();
        let top: String = summary.lines().take(4).collect();
        assert!(top.contains("cut") && top.contains(reason), "{summary}");
    }
}

#[test]
fn the_trace_of_a_daemon_that_was_killed_is_a_part() {
    let folder = tempdir().unwrap();
    let path = file_in(&folder, "trace.tsv");
    let daemon = Daemon::start(&["--record", &path]);
    daemon.replay(data("tiny/trace.tsv.gz"));
    eventually("every row", || (rows(&text_of(&path)).len() == 1 + 3181).then_some(()));
    drop(daemon);
    let summary = run(jitstat().args(["report", &path])).success();
    let top: String = summary.lines().take(4).collect();
    assert!(top.contains("3,181 messages") && top.contains("lower bounds"), "{summary}");
}

#[test]
fn a_resumed_run_keeps_the_files_of_every_earlier_one() {
    let folder = tempdir().unwrap();
    let [snapshot, trace, timeline] =
        ["stats.json", "trace.tsv", "timeline"].map(|name| file_in(&folder, name));
    let start = || {
        Daemon::start(&[
            "--snapshot",
            &snapshot,
            "--resume",
            "--record",
            &trace,
            "--timeline",
            &timeline,
        ])
    };
    let incident = start();
    incident.replay(data("tiny/trace.tsv.gz"));
    incident.stop().success();
    let written = [&trace, &timeline].map(text_of);
    assert_eq!(rows(&written[0]).len(), 1 + 3181);

    start().stop().success();
    start().stop().success();
    assert_eq!([trace, timeline].map(|path| text_of(path + ".1")), written);
}

#[test]
fn a_trace_that_logrotate_has_emptied_begins_again() {
    let (folder, tiny) = (tempdir().unwrap(), data("tiny/trace.tsv.gz"));
    let path = file_in(&folder, "trace.tsv");
    let daemon = Daemon::start(&["--record", &path]);
    daemon.replay(&tiny);
    eventually("every row", || (rows(&text_of(&path)).len() == 1 + 3181).then_some(()));
    File::create(&path).unwrap();
    daemon.replay(&tiny);
    daemon.stop().success();
    assert!(text_of(&path).starts_with("# protocol=1.89 java=8"));
    assert_eq!(report(&path), report(&tiny));
}

#[test]
fn a_dump_is_a_point_and_the_daemon_takes_a_cut() {
    let folder = tempdir().unwrap();
    let path = file_in(&folder, "timeline");
    let cut = ["--timeline-format", "perfetto", "--timeline-min-duration", "10ms"];
    let daemon = Daemon::start(&[&["--timeline", &path, "--format", "phases"], &cut[..]].concat());
    daemon.replay(data("tiny/trace.tsv.gz"));
    daemon.dump_until("Other");
    daemon.stop().success();

    let events = events(&text_of(&path));
    assert_eq!(events.iter().filter(|event| event["name"] == "dump").count(), 2, "one at exit");
    let mut slow = Expected::of(&text_of(data("tiny/trace.tsv.gz"))).compilations;
    slow.retain(|(_, _, duration)| *duration >= 10_000);
    assert!(!slow.is_empty());
    assert_eq!(events.iter().filter(|event| event["name"] == "compilation").count(), slow.len());
}

/// The intervals of a trace, found the obvious way: connection, start and duration.
#[derive(Debug, Default, PartialEq, Eq)]
struct Expected {
    compilations: Vec<(u64, u64, u64)>,
    answered: Vec<(u64, u64, u64, String)>,
}

impl Expected {
    fn of(trace: &str) -> Self {
        let mut connections = BTreeMap::<u64, Vec<(u64, &str, &str)>>::new();
        for row in &rows(trace)[1..] {
            let message = (row[0].parse().unwrap(), row[3], row[4]);
            connections.entry(row[2].parse().unwrap()).or_default().push(message);
        }
        let ends = |name: &str| {
            ["compilationCode", "compilationFailure", "compilationInterrupted"].contains(&name)
                || ["compilationThreadCrashed", "AOTCache_failure"].contains(&name)
                || name.starts_with("AOTCache_") && name.ends_with("AOTMethod")
        };
        let mut found = Self::default();
        for (&connection, messages) in &connections {
            for (index, &(start, sender, name)) in messages.iter().enumerate() {
                let rest = &messages[index..];
                if name == "compilationRequest" {
                    let end = rest.iter().find(|message| ends(message.2)).or(rest.last()).unwrap();
                    found.compilations.push((connection, start, end.0 - start));
                } else if let ("server", Some(&(end, "client", answer))) = (sender, rest.get(1))
                    && (answer == name || answer == "compilationInterrupted")
                {
                    found.answered.push((connection, start, end - start, name.to_owned()));
                }
            }
        }
        found.sorted()
    }

    fn in_timeline(json: &str) -> Self {
        let mut found = Self::default();
        for event in events(json).iter().filter(|event| event["ph"] == "X") {
            let [tid, ts, dur] = ["tid", "ts", "dur"].map(|key| event[key].as_u64().unwrap());
            match event["name"].as_str().unwrap() {
                "compilation" => found.compilations.push((tid, ts, dur)),
                _ if event["args"]["outcome"] == "unanswered" => {}
                name => found.answered.push((tid, ts, dur, name.to_owned())),
            }
        }
        found.sorted()
    }

    fn sorted(mut self) -> Self {
        self.compilations.sort_unstable();
        self.answered.sort_unstable();
        self
    }
}

fn check_timelines(folder: PathBuf) {
    let expected = Expected::of(&text_of(folder.join("trace.tsv.gz")));
    assert!(!expected.compilations.is_empty());
    for input in ["trace.tsv.gz", "capture.pcap.gz"].map(|name| folder.join(name)) {
        let json = run(jitstat().args(["timeline", "--format", "perfetto"]).arg(&input)).success();
        assert!(Expected::in_timeline(&json) == expected, "{}", input.display());
    }
}

#[test]
fn a_timeline_has_every_interval_of_its_input() {
    RECORDINGS.into_iter().for_each(|name| check_timelines(data(name).into()));
}

#[test]
#[ignore = "needs ../shared"]
fn a_timeline_has_every_interval_of_every_recording() {
    traced_recordings().into_iter().for_each(check_timelines);
}

#[test]
fn a_timeline_stops_reading_when_its_reader_has_gone() {
    let mut child = jitstat().args(["timeline", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    let (mut stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let feeding = thread::spawn(move || {
        stdin.write_all(b"time_us,connection,sender,type,bytes\n")?;
        let rows = "1,1,server,VM_a,1\n".repeat(1000);
        (0..10_000).try_for_each(|_| stdin.write_all(rows.as_bytes()))
    });
    assert!(BufReader::new(stdout).lines().next().unwrap().unwrap().contains("Epoch counter"));
    assert!(feeding.join().unwrap().is_err(), "it read all of its input");
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}

#[test]
fn an_input_without_times_is_refused_and_a_broken_one_still_gives_valid_json() {
    let folder = tempdir().unwrap();
    let path = file_in(&folder, "trace.csv");
    let timeline = |path: &str| run(jitstat().args(["timeline", "--format", "perfetto", path]));
    assert_eq!(timeline(&data("tiny/server.log")).refused("only totals").stdout, "");
    fs::write(&path, "sender,type,bytes\nclient,VM_a,1\n").unwrap();
    assert_eq!(timeline(&path).refused("a time and a connection").stdout, "");

    fs::write(&path, text_of(data("tiny/trace.tsv.gz")) + "broken\n").unwrap();
    assert!(events(&timeline(&path).refused("line 3184").stdout).len() > 1000);
}
