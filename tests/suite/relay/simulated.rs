//! `client-sim --wire`, through the relay and through relays that misbehave.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use jitstat_core::snapshot::Snapshot;

use super::certificates::Identity;
use super::daemon::relay_to;
use super::rig::*;
use crate::support::{
    Daemon, Process, client_sim, data, expected_table, jitstat, jitstatd, run, tables,
    traced_recordings,
};

fn simulator(relay: impl ToString, mock: &MockServer) -> Command {
    let mut command = client_sim();
    command.args([
        "--wire",
        "--server",
        &relay.to_string(),
        "--mock-server",
        &mock.address().to_string(),
    ]);
    command
}

/// Plays a load through a relay, and returns the daemon's final dump.
fn play(load: &[&str], tls: Option<&Identity>, daemon_arguments: &[&str]) -> String {
    let (mut relay_arguments, mut load) = (daemon_arguments.to_vec(), load.to_vec());
    if let Some(Identity { cert, key, .. }) = tls {
        relay_arguments.extend([
            "--relay-tls-cert",
            cert,
            "--relay-tls-key",
            key,
            "--upstream-root-certs",
            cert,
        ]);
        load.extend(["--tls-ca", cert, "--mock-tls-cert", cert, "--mock-tls-key", key]);
    }
    let mock = MockServer::down();
    let daemon = relay_to(&mock, &relay_arguments);
    let log = run(simulator(daemon.address("relay"), &mock).args(load)).exited(0).stderr;
    assert!(log.contains("messages/s") && log.contains("every byte arrived unchanged"), "{log}");
    daemon.stop().success()
}

/// Compares every table with that of the trace itself, and returns how many also equal a JVM's.
fn check_recording(folder: &Path, tls: Option<&Identity>) -> usize {
    let trace = folder.join("trace.tsv.gz");
    let file = tempfile::NamedTempFile::new().unwrap();
    let dump = play(&["--replay", trace.to_str().unwrap()], tls, &[]);
    std::fs::write(&file, &dump).unwrap();
    let snapshot: Snapshot = serde_json::from_str(&dump).unwrap();
    assert!(snapshot.losses.is_empty(), "{folder:?}: {:?}", snapshot.losses);

    let logs = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let has_table = |log: &std::path::PathBuf| {
        log.extension().is_some_and(|it| it == "log")
            && !tables(&std::fs::read_to_string(log).unwrap()).is_empty()
    };
    let printed: Vec<_> = logs.filter(has_table).map(expected_table).collect();
    let clients =
        snapshot.clients.iter().map(|client| format!("--side=client --client={}", client.number));
    let views = ["--side=server".to_owned()].into_iter().chain(clients);
    let equals_a_log = |view: &String| {
        let table = |input: &Path| {
            run(jitstat().args(["report", "--format=openj9"]).args(view.split(' ')).arg(input))
                .success()
        };
        let relayed = table(file.path());
        assert_eq!(relayed, table(&trace), "{folder:?} {view}");
        printed.contains(&relayed)
    };
    views.filter(equals_a_log).count()
}

#[test]
fn small_recordings_give_their_tables_in_plain_and_under_tls() {
    for tls in [None, Some(&Identity::self_signed())] {
        // The server that crashed printed its table before the traffic ended.
        for (name, equal) in [("tiny", 2), ("version-mismatch", 2), ("server-crash", 1)] {
            assert_eq!(check_recording(Path::new(&data(name)), tls), equal, "{name}");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_recording_gives_its_tables_in_plain_and_under_tls() {
    for folder in traced_recordings() {
        // The recordings' README says why some logs are wrong or missing.
        let equal = match folder.file_name().unwrap().to_str().unwrap() {
            "client-killed" | "server-crash" => 1,
            _ => 2,
        };
        for tls in [None, Some(&Identity::self_signed())] {
            assert_eq!(check_recording(&folder, tls), equal, "{folder:?}");
        }
    }
}

#[test]
fn copies_run_at_once_as_clients_of_their_own() {
    let dump = play(
        &["--clients", "16", "--replay", &data("version-mismatch/trace.tsv.gz"), "--repeat", "3"],
        None,
        &[],
    );
    let snapshot: Snapshot = serde_json::from_str(&dump).unwrap();
    assert_eq!(
        snapshot.clients.iter().map(|client| client.tally.messages()).collect::<Vec<_>>(),
        [9; 16]
    );
}

#[test]
fn a_delayed_query_takes_at_least_its_delay() {
    let load = ["--replay", &data("tiny/trace.tsv.gz"), "--delay", "VM_getVMInfo=50ms"];
    let snapshot: Snapshot = serde_json::from_str(&play(&load, None, &[])).unwrap();
    let wait = &snapshot.total.timing.unwrap().queries["VM_getVMInfo"].wait_us;
    assert!(wait.count == 1 && wait.sum >= 50_000, "{wait:?}");
}

#[test]
#[ignore = "measures a delay for 3 s"]
fn a_delayed_query_comes_first_and_accounts_for_the_delay() {
    // One round trip of the trace's 1,495, so only the delay can put it first.
    let (name, trace) = ("VM_getVMInfo", data("tiny/trace.tsv.gz"));
    let dump = play(
        &["--replay", &trace, "--delay", &format!("{name}=3s")],
        None,
        &["--format", "summary,json", "--sort", "time"],
    );
    let (summary, json) = dump.split_at(dump.find("\n{").unwrap());
    let timing = serde_json::from_str::<Snapshot>(json).unwrap().total.timing.unwrap();
    let wait = &timing.queries[name].wait_us;
    assert!(wait.count == 1 && (3_000_000..5_000_000).contains(&wait.sum), "{wait:?}");
    assert!(timing.phases.queries_us.unwrap().sum >= wait.sum);
    let first_row = summary.split_once("\nTypes: ").unwrap().1.lines().nth(2).unwrap();
    assert!(first_row.trim_start().starts_with(name), "{summary}");
}

#[test]
#[ignore = "needs faketime"]
fn waits_are_measured_while_the_wall_clock_stands_still() {
    const DATE: &str = "2020-01-01 00:00:00";
    // `faketime` itself would stand between the daemon and its signals.
    let mut faketime = Command::new("faketime");
    faketime.args(["-m", DATE, "printenv", "LD_PRELOAD"]).stdout(Stdio::piped());
    let library = run(&mut faketime).success();

    let (mock, mut command) = (MockServer::down(), jitstatd());
    command.env("LD_PRELOAD", library.trim()).env("FAKETIME", DATE);
    command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").args(["--listen=0", "--relay=0"]);
    let daemon = Daemon::spawn(command.args(["--upstream", &mock.address().to_string()]));
    let load = ["--replay", &data("tiny/trace.tsv.gz"), "--delay", "VM_getVMInfo=200ms"];
    run(simulator(daemon.address("relay"), &mock).args(load)).success();

    let wait = daemon.snapshot().total.timing.unwrap().queries["VM_getVMInfo"].wait_us.sum;
    assert!(wait >= 200_000, "{wait}");
    let log = daemon.stop().exited(0).stderr;
    assert!(log.lines().last().unwrap().starts_with("2020-01-01T00:00:00.000Z"), "{log}");
}

#[test]
fn generated_load_runs_without_a_relay_for_a_count_or_a_time() {
    for bound in [["--count", "3"], ["--duration", "50ms"]] {
        let alone = [
            "--wire",
            "--server",
            "127.0.0.1:0",
            "--mock-server",
            "127.0.0.1:0",
            "--clients",
            "2",
            "--paced",
        ];
        let log = run(client_sim().args(alone).args(bound)).exited(0).stderr;
        assert!(log.contains("every byte arrived unchanged"), "{log}");
    }
}

#[test]
fn what_cannot_be_played_is_refused() {
    let (relay, mock) = (MockServer::down(), MockServer::down());
    let simulator = || simulator(relay.address(), &mock);
    run(simulator().args(["--wait", "1ms"])).refused("nothing listens on");
    run(simulator().args(["--delay", "VM_nothing=1ms"])).refused("no message type \"VM_nothing\"");
    run(simulator().args(["--delay", "1ms"])).refused("TYPE=DURATION");
    let trace = tempfile::NamedTempFile::new().unwrap();
    for (row, words) in [
        ("client\tcompilationRequest\t15", "16 bytes to 256 MiB"),
        ("client\tcompilationRequest\t4294967295", "16 bytes to 256 MiB"),
        ("client\tmadeUp\t16", "no certain id"),
    ] {
        std::fs::write(&trace, format!("sender\ttype\tbytes\n{row}\n")).unwrap();
        run(simulator().arg("--replay").arg(trace.path())).refused(words);
    }
}

#[test]
fn a_relay_that_changes_anything_fails_the_run() {
    type Fault = fn(&mut TcpStream, Vec<u8>);
    let faults: [(Fault, &str); 4] = [
        (
            |to, mut frame| {
                frame[5000] ^= 1;
                to.write_all(&frame).unwrap();
            },
            "byte 5000 of its 12776 was changed",
        ),
        (|to, frame| to.write_all(&frame[..2]).unwrap(), "the first read gave 2 bytes"),
        (|to, frame| to.write_all(&[frame, code(16)].concat()).unwrap(), "bytes"),
        (
            |to, frame| to.write_all(&frame[..100]).unwrap(),
            "after 100 of its 12776 bytes, the connection was closed",
        ),
    ];
    for (fault, words) in faults {
        let (relay, mock) = (MockServer::up(), MockServer::down());
        let trace = data("version-mismatch/trace.tsv.gz");
        let simulator =
            Process::spawn(simulator(relay.address(), &mock).args(["--replay", &trace]));
        let (mut jvm, mut frame) = (relay.accept(), vec![0; 12_776]);
        jvm.read_exact(&mut frame).unwrap();
        // A health check, which the mock must not take for the JVM.
        drop(connect(mock.address()));
        let mut server = connect(mock.address());
        fault(&mut server, frame);
        server.shutdown(std::net::Shutdown::Write).unwrap();
        expect_end(&mut server);
        drop(jvm);
        let log = simulator.wait().exited(1).stderr;
        assert!(
            log.contains("connection 1, message 1 (the client's compilationRequest): ")
                && log.contains(words),
            "{log}"
        );
    }
}
