//! Through the relay, and from gRPC reporters; across restarts and merges.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use jitstat_core::observation::Sender;
use jitstatd::grpc::proto::{self, Message};

use super::recording::{KnownRecording, methods, repeats, report, report_csv, words};
use crate::caller::{batch, message, record};
use crate::support::{DEADLINE, Daemon, jitstat, run};

fn check_through_the_relay(recording: &KnownRecording) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let upstream = server.local_addr().unwrap().to_string();
    let daemon = Daemon::start(&["--inspect", "--relay", "127.0.0.1:0", "--upstream", &upstream]);
    let (mut connections, mut random) = (BTreeMap::new(), fastrand::Rng::with_seed(14));
    for payload in recording.payloads() {
        let ends = connections.entry(payload.client_port).or_insert_with(|| {
            let ends =
                [TcpStream::connect(daemon.address("relay")).unwrap(), server.accept().unwrap().0];
            for end in &ends {
                end.set_nodelay(true).and(end.set_read_timeout(Some(DEADLINE))).unwrap();
            }
            ends
        });
        let (first, second) = payload.bytes.split_at(random.usize(..payload.bytes.len()));
        let from = &mut ends[payload.sender as usize];
        from.write_all(first).and_then(|()| from.write_all(second)).unwrap();
        let mut received = vec![0; payload.bytes.len()];
        ends[payload.sender.peer() as usize].read_exact(&mut received).unwrap();
        assert!(received == payload.bytes);
    }
    drop(connections);
    let snapshot = daemon.snapshot_when(|snapshot| snapshot.open_connections == 0);
    // The relay may count two connections in another order, which decides whose answer has changed.
    // A repeat that overtakes the first answer is compared with none, which may leave the cell empty.
    let (mut relayed, captured) =
        (repeats(&snapshot), report_csv(&["--repeats", &recording.file("capture.pcap.gz")]));
    for (ours, theirs) in relayed.iter_mut().zip(&captured).skip(1) {
        let [one, other] = [&ours[4], &theirs[4]].map(|changed| changed.parse().unwrap_or(0u64));
        assert!(one.abs_diff(other) <= 5, "{ours:?}");
        ours[4].clone_from(&theirs[4]);
    }
    recording.assert_tables(methods(&snapshot), relayed);
}

#[test]
fn the_relay_gives_a_recordings_methods_and_repeats() {
    check_through_the_relay(&KnownRecording::named("unloading"));
    check_through_the_relay(&KnownRecording::named("methods"));
}

#[test]
#[ignore = "needs ../shared"]
fn and_those_of_the_other_recordings() {
    KnownRecording::others().iter().for_each(check_through_the_relay);
}

/// Each query is a key and the key of its answer. Every message has 100 bytes and takes 10 µs.
fn compile(daemon: &Daemon, method: &str, queries: &[(&'static str, &'static str)], end: &str) {
    let sent = |sender: Sender, name: &str, key: Option<&'static str>| Message {
        sender: [proto::Sender::Client, proto::Sender::Server][sender as usize].into(),
        key: key.map(Into::into),
        client: 7,
        connection: 1,
        ..message(name, 100)
    };
    let request = sent(Sender::Client, "compilationRequest", None);
    let mut messages = vec![Message { method: method.to_owned(), ..request }];
    for &(query, answer) in queries {
        messages.push(sent(Sender::Server, "FetchSource", Some(query)));
        messages.push(sent(Sender::Client, "FetchSource", Some(answer)));
    }
    messages.push(sent(Sender::Server, end, None));
    let timed =
        messages.into_iter().zip(0..).map(|(it, n)| Message { time_us: Some(10 * n), ..it });
    record(daemon, batch(timed)).unwrap();
}

fn lines(table: &[Vec<String>]) -> Vec<String> {
    table[1..].iter().map(|row| row.join(" ").trim_end().to_owned()).collect()
}

#[test]
fn a_reporter_states_methods_and_keys_without_the_flag() {
    let daemon = Daemon::start(&[]);
    compile(&daemon, "", &[], "compilationCode");
    assert_eq!(daemon.snapshot().total.inspection, None);
    compile(&daemon, "a.b()V", &[("x", "1"), ("y", "1"), ("x", "1")], "compilationCode");
    compile(&daemon, "a.b()V", &[("x", "2"), ("z", "1")], "compilationFailure");
    let snapshot = daemon.snapshot();
    assert_eq!(lines(&methods(&snapshot)), ["1 a.b()V 2 1 14 1400 50 false", "1 (not stated) 1"]);
    assert_eq!(
        lines(&repeats(&snapshot)),
        ["FetchSource 5 2 1 1 400 20 200 10 false within 0 0 0 1 200 10"]
    );
}

#[test]
fn a_name_stays_text() {
    let daemon = Daemon::start(&[]);
    compile(&daemon, "=<script>\x1b[2J\u{202e},\"\n.m()V", &[], "compilationCode");
    let address = format!("grpc://{}", daemon.grpc());
    let text = report(&["--format", "summary,csv,html", "--by", "method", &address]);
    assert!(!text.contains(['\x1b', '\u{202e}']) && !text.contains(">=<script>"), "{text}");
    let csv = report_csv(&["--by", "method", &address]);
    assert_eq!(csv[1][1], r#"'=<script>\u{1b}[2J\u{202e},"\n.m()V"#);
}

#[test]
fn both_tables_survive_a_restart_a_merge_and_a_subtraction() {
    let scratch = tempfile::tempdir().unwrap();
    let [state, first, other, sum] = ["state", "first", "other", "sum"]
        .map(|name| scratch.path().join(name).to_str().unwrap().to_owned());
    let serve = |file: &str, method| {
        let daemon = Daemon::start(&["--snapshot", file, "--resume"]);
        compile(&daemon, method, &[("x", "1"), ("x", "1")], "compilationCode");
        daemon.stop().exited(0);
    };
    let tables = |inputs: &[&str]| {
        let flags = [&["--by", "method"][..], &["--repeats"]];
        flags.map(|flags| lines(&report_csv(&[flags, inputs].concat()))).concat()
    };
    serve(&state, "a.b()V");
    std::fs::copy(&state, &first).unwrap();
    serve(&state, "a.b()V");
    // The third and fourth queries are repeats too, but no hash outlives its process.
    assert_eq!(
        tables(&[&state]),
        [
            "1 a.b()V 2 0 12 1200 40 false",
            "FetchSource 4 2 2 0 400 20 400 20 true within 0 0 0 2 400 20"
        ]
    );
    assert!(
        words(&report(&["--repeats", &state]))
            .contains("lower bound: what a client was asked before a restart")
    );
    assert_eq!(tables(&[&state, "--since", &first])[0], "1 a.b()V 1 0 6 600 20 false");

    serve(&other, "c.d()V");
    run(jitstat().args(["merge", &state, &other, "-o", &sum])).success();
    assert_eq!(
        tables(&[&sum]),
        [
            "1 a.b()V 2 0 12 1200 40 false",
            "1 c.d()V 1 0 6 600 20 false",
            "FetchSource 6 3 3 0 600 30 600 30 true within 0 0 0 3 600 30"
        ]
    );
    run(jitstat().args(["merge", "--max-methods", "1", &state, &other, "-o", &sum])).success();
    assert_eq!(tables(&[&sum])[1], "1 (other methods) 1 0 6 600 20 false");
}
