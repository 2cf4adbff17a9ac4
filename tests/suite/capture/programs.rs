//! `jitstatd --capture` and `jitstat report` on files and pipes.

use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use jitstat_core::snapshot::Loss;
use rustix::fs::{CWD, Mode, mkfifoat};

use super::*;
use crate::support::{
    Daemon, Process, Signal, eventually, expected_table, jitstat, jitstatd, run, traced_recordings,
};

/// Where OpenJ9's own table is wrong or early; the recordings' README says why.
const INEXACT_LOGS: [&str; 4] = [
    "three-clients/server.log",
    "three-clients/client-javac.log",
    "server-crash/server.log",
    "aot-cache/client-cold.log",
];

fn report(input: &Path, arguments: &[&str]) -> String {
    run(jitstat().arg("report").args(arguments).arg(input)).success()
}

fn files_in(folder: &Path, prefix: &str) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.file_name().unwrap().to_string_lossy().starts_with(prefix)).collect()
}

/// Returns how many logs' tables were compared.
fn check_recording(folder: &Path) -> usize {
    let (expected, mut compared) = (trace(folder.join("trace.tsv.gz")), 0);
    let is_exact = |log: &&std::path::PathBuf| !INEXACT_LOGS.iter().any(|it| log.ends_with(it));
    for capture in files_in(folder, "capture") {
        let scratch = tempfile::tempdir().unwrap();
        let [record, snapshot] = ["trace.tsv", "snapshot.json"].map(|it| scratch.path().join(it));
        let mut command = jitstatd();
        command.arg("--capture").arg(&capture).arg("--record").arg(&record);
        fs::write(&snapshot, run(command.args(["--format", "json"])).success()).unwrap();
        let figures: Snapshot = serde_json::from_slice(&fs::read(&snapshot).unwrap()).unwrap();
        let reading = Reading { snapshot: figures, rows: trace(&record) };
        assert_eq!(reading.losses(), [], "{capture:?}");

        // A second tcpdump made this one, with its own times.
        if capture.ends_with("capture-sll1.pcap.gz") {
            assert!(messages(&reading.rows) == messages(&expected));
        } else {
            reading.assert_rows(&expected);
            let phases = |input: &Path| {
                let text = report(input, &["--format", "phases"]);
                let is_phase = |line: &&str| line.contains("Workers:") && !line.contains("Start");
                text.lines().filter(is_phase).map(str::to_owned).collect::<Vec<_>>()
            };
            assert!(!phases(&snapshot).is_empty());
            assert_eq!(phases(&snapshot), phases(&folder.join("trace.tsv.gz")));
        }
        for log in files_in(folder, "server").iter().filter(is_exact) {
            assert_eq!(report(&snapshot, &["--format", "openj9"]), expected_table(log), "{log:?}");
            compared += 1;
        }
        let client_table = |number: u64| {
            let arguments = ["--format", "openj9", "--side", "client", "--client"];
            report(&snapshot, &[&arguments[..], &[&number.to_string()]].concat())
        };
        let tables: Vec<_> =
            reading.snapshot.clients.iter().map(|client| client_table(client.number)).collect();
        for log in files_in(folder, "client").iter().filter(is_exact) {
            if fs::read_to_string(log).unwrap().contains("Message Type Statistics") {
                assert!(tables.contains(&expected_table(log)), "{log:?}: {tables:#?}");
                compared += 1;
            }
        }
    }
    compared
}

#[test]
fn the_small_recordings_give_their_traces_and_tables() {
    let check = |name| check_recording(Path::new(&data(name)));
    assert_eq!(["tiny", "version-mismatch", "server-crash"].map(check), [2, 2, 1]);
}

#[test]
#[ignore = "needs ../shared"]
fn every_recording_gives_its_trace_and_tables() {
    for folder in &traced_recordings() {
        assert!(check_recording(folder) > 0, "{folder:?}");
    }
}

#[test]
fn both_programs_print_the_table_and_warn_of_a_refused_client() {
    let capture = data("version-mismatch/capture.pcap.gz");
    for command in
        [jitstatd().arg("--capture"), jitstat().args(["report", "--format=openj9,summary"])]
    {
        let text = run(command.arg(&capture)).success();
        assert!(text.starts_with(&expected_table(data("version-mismatch/server.log"))), "{text}");
        assert!(text.contains("version mismatch"), "{text}");
    }
}

#[test]
fn a_gzip_cut_short_gives_a_table_and_a_warning() {
    let cut = tempfile::NamedTempFile::new().unwrap();
    fs::write(&cut, &fs::read(data("tiny/capture.pcap.gz")).unwrap()[..30_000]).unwrap();
    for command in [jitstatd().arg("--capture"), jitstat().arg("report")] {
        let finished = run(command.arg(cut.path()).args(["--format", "openj9"])).exited(0);
        assert!(finished.stdout.contains("compilationRequest"));
        assert!(finished.stderr.contains("cut short"), "{}", finished.stderr);
    }
}

#[test]
fn bad_inputs_are_refused_with_their_cause() {
    let inputs = [
        (data("tiny/server.log"), "not a pcap or pcapng capture"),
        (data("tiny"), "directory"),
        (data("absent.pcap"), "No such file"),
        ("-".to_owned(), "it is empty"),
    ];
    for (input, words) in inputs {
        run(jitstatd().args(["--capture", &input])).refused(words);
    }
    for command in [jitstatd().arg("--capture"), jitstat().arg("report")] {
        run(command.args([&data("tiny/capture.pcap.gz"), "--capture-port", "1"]))
            .refused("TCP on port 38400");
    }
}

fn on_a_pipe(arguments: &[&str]) -> (Daemon, std::process::ChildStdin) {
    let mut command = jitstatd();
    command.args(["--capture", "-", "--listen", "127.0.0.1:0", "--format", "openj9"]);
    let mut daemon = Daemon::spawn(command.args(arguments).stdin(Stdio::piped()));
    let pipe = daemon.process.child.stdin.take().unwrap();
    (daemon, pipe)
}

#[test]
fn a_pipe_is_counted_as_it_comes_and_read_to_its_end_after_sigint() {
    let (daemon, mut pipe) = on_a_pipe(&["--drain", "2m"]);
    let packets = tiny();
    let (whole, start) = (files::pcap(&packets), files::pcap(&packets[..4]));
    pipe.write_all(&start).unwrap();
    daemon.snapshot_when(|snapshot| snapshot.total.messages() == 1);
    assert!(daemon.dump_until("Average number").contains("Total number of messages: 1\n"));

    daemon.process.signal(Signal::INT);
    daemon.process.logged("stopping");
    pipe.write_all(&whole[start.len()..]).unwrap();
    drop(pipe);
    assert!(daemon.process.wait().success().ends_with(&expected_table(data("tiny/server.log"))));
}

/// A capture that lacks one message, and how many it has.
fn capture_with_a_gap() -> (Vec<u8>, u64) {
    let mut packets = tiny();
    packets.truncate(30);
    let messages = Reading::of(&packets).rows.len() as u64;
    packets.remove(
        packets.iter().position(|it| it.is_from_server() && !it.payload.is_empty()).unwrap(),
    );
    (files::pcap(&packets), messages - 1)
}

#[test]
fn messages_behind_a_gap_are_counted_after_a_tick_without_packets() {
    let (stream, recorder) = live_capture();
    let (capture, messages) = capture_with_a_gap();
    stream.read(&capture[..], true).unwrap();
    stream.tick();
    assert!(recorder.snapshot().total.messages() < messages);
    stream.tick();
    let snapshot = recorder.snapshot();
    assert_eq!((snapshot.total.messages(), snapshot.lost(Loss::CaptureGaps)), (messages, 1));
}

#[test]
#[ignore = "measures a silence for 2 s"]
fn messages_behind_a_gap_are_counted_when_a_pipe_falls_silent() {
    let (daemon, mut pipe) = on_a_pipe(&[]);
    let (capture, messages) = capture_with_a_gap();
    pipe.write_all(&capture).unwrap();
    let snapshot = daemon.snapshot_when(|snapshot| snapshot.total.messages() == messages);
    assert_eq!(snapshot.lost(Loss::CaptureGaps), 1);
}

#[test]
fn a_connection_that_vanishes_from_a_live_capture_expires() {
    let (stream, recorder) = live_capture();
    let in_flight_after = |packets: &[Tcp]| {
        stream.read(&files::pcap(packets)[..], true).unwrap();
        stream.tick();
        recorder.snapshot().total.compilations.unwrap().in_flight
    };
    let packets = tiny();
    assert_eq!(in_flight_after(&packets[..20]), 1);
    for (minutes, in_flight) in [(10, 1), (61, 0)] {
        let time_us = packets[20].time_us + minutes * 60_000_000;
        let mut unrelated = Tcp { time_us, ..packets[0].clone() };
        unrelated.to.set_port(80);
        assert_eq!(in_flight_after(&[unrelated]), in_flight);
    }
}

#[test]
fn a_silent_pipe_or_an_unopened_fifo_blocks_neither_start_nor_stop() {
    let (daemon, _pipe) = on_a_pipe(&["--drain", "50ms"]);
    assert!(daemon.stop().exited(0).stderr.contains("stdin had not ended"));

    let scratch = tempfile::tempdir().unwrap();
    let fifo = scratch.path().join("packets");
    mkfifoat(CWD, &fifo, Mode::RUSR | Mode::WUSR).unwrap();
    let start = || Daemon::spawn(jitstatd().args(["--drain", "50ms", "--capture"]).arg(&fifo));
    start().stop().exited(0);

    let daemon = start();
    let capture = fs::read(data("tiny/capture.pcap.gz")).unwrap();
    File::options().write(true).open(&fifo).unwrap().write_all(&capture).unwrap();
    assert!(daemon.process.wait().success().starts_with(&expected_table(data("tiny/server.log"))));
}

#[test]
#[ignore = "needs tcpdump and the right to capture"]
fn tcpdump_feeds_the_daemon_from_loopback() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut tcpdump = Command::new("tcpdump");
    tcpdump.args(["-i", "lo", "-U", "--immediate-mode", "-s", "256", "-w", "-"]);
    let (from_tcpdump, to_daemon) = std::io::pipe().unwrap();
    tcpdump.arg(format!("tcp port {}", address.port())).stdout(to_daemon).stderr(Stdio::piped());
    let tcpdump = Process::spawn(&mut { tcpdump });
    tcpdump.logged("listening on");
    let mut command = jitstatd();
    command.args(["--capture", "-", "--listen", "127.0.0.1:0"]).stdin(from_tcpdump);
    let daemon = Daemon::spawn(&mut command);

    let mut ends = [TcpStream::connect(address).unwrap(), listener.accept().unwrap().0];
    let packets = &tiny()[..200];
    for packet in packets {
        let sender = usize::from(packet.is_from_server());
        ends[sender].write_all(&packet.payload).unwrap();
        ends[1 - sender].read_exact(&mut vec![0; packet.payload.len()]).unwrap();
    }
    let expected = Reading::of(packets).snapshot.total;
    let seen = eventually("every message", || {
        Some(daemon.snapshot().total).filter(|seen| seen.messages() == expected.messages())
    });
    assert_eq!((seen.from_client, seen.from_server), (expected.from_client, expected.from_server));
    tcpdump.signal(Signal::INT);
    daemon.process.wait().success();
}
