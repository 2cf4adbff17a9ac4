//! Times and outcomes are true, or unknown.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::SystemTime;

use jitstat_core::catalog::Outcome;
use jitstat_core::time::Timestamp;

use super::packets::{ACK, FIN};
use super::*;
use crate::support::{Daemon, jitstat, jitstatd, run};

/// Code, interruptions, lost connections, and all that have ended.
fn outcomes(snapshot: &Snapshot) -> [u64; 4] {
    let ended = |wanted: Option<Outcome>| {
        let compilations = snapshot.total.compilations.as_ref().unwrap();
        compilations.ended_where(|outcome, _| wanted.is_none_or(|it| it == outcome)).count
    };
    [Some(Outcome::Code), Some(Outcome::Interruption), Some(Outcome::ConnectionLost), None]
        .map(ended)
}

#[test]
fn a_direction_that_lags_keeps_the_outcomes_and_gives_no_wrong_time() {
    for (from_server, lag_us) in [(true, 5_000), (false, 5_000), (true, 300_000), (false, 300_000)]
    {
        let late = changed(&tiny(), |it| {
            it.time_us += if it.is_from_server() == from_server { lag_us } else { 0 }
        });
        let reading = Reading::of(&merged(&[&late]));
        let case = format!("from the server: {from_server}, {lag_us} µs");
        assert!(messages(&reading.rows) == messages(&tiny_trace()), "{case}");
        assert_eq!(
            (outcomes(&reading.snapshot), reading.losses()),
            ([92, 1, 0, 93], vec![]),
            "{case}"
        );
        let timing = reading.snapshot.total.timing.clone().unwrap_or_default();
        assert_eq!((timing.round_trips_us().count, timing.first_reply_us.count), (0, 0), "{case}");
        let span = reading.snapshot.span.unwrap().duration().0;
        assert_eq!(Some(span), tiny_trace().last().unwrap().time_us, "{case}");
        assert!(reading.notes().starts_with("warning: times are unknown"), "{}", reading.notes());
    }
}

#[test]
fn a_direction_that_lags_for_longer_than_it_is_awaited_loses_no_message_and_no_compilation() {
    for from_server in [true, false] {
        let lag_us =
            |packet: &Tcp| if packet.is_from_server() == from_server { 5_000_000 } else { 0 };
        let reading = Reading::of(&merged(&[&changed(&tiny(), |it| it.time_us += lag_us(it))]));
        assert_eq!((reading.rows.len(), reading.losses()), (3181, vec![]));
        assert_eq!(outcomes(&reading.snapshot), [92, 1, 0, 93]);
        assert!(reading.notes().contains("warning: times are unknown"), "{}", reading.notes());
    }
}

#[test]
fn directions_that_are_written_in_batches_keep_their_times() {
    let exact = Reading::of(&tiny()).snapshot;
    for server_first in [false, true] {
        let mut packets = tiny();
        packets.sort_by_key(|it| (it.time_us / 20_000, it.is_from_server() != server_first));
        let reading = Reading::of(&packets);
        assert!(reading.snapshot.total == exact.total, "{:?}", outcomes(&reading.snapshot));
        assert_eq!((reading.losses(), reading.notes()), (vec![], String::new()));
    }
}

#[test]
fn messages_that_waited_behind_a_gap_keep_their_times_in_a_trace_and_a_timeline() {
    let (mut packets, folder) = (tiny(), tempfile::tempdir().unwrap());
    packets.remove(packets.iter().position(|packet| !packet.payload.is_empty()).unwrap());
    let [capture, recorded] = ["capture", "trace"].map(|name| folder.path().join(name));
    std::fs::write(&capture, files::pcap(&packets)).unwrap();
    run(jitstatd().arg("--capture").arg(&capture).arg("--record").arg(&recorded)).success();

    let times = |rows: &[SeenRow]| {
        let mut times = Vec::from_iter(rows.iter().map(|row| row.time_us.unwrap()));
        times.sort_unstable();
        Vec::from_iter(times.iter().map(|time| time - times[0]))
    };
    assert!(times(&trace(&recorded)) == times(&tiny_trace()[1..]));

    let durations = |input: &Path| {
        let json = run(jitstat().args(["timeline", "--format", "perfetto"]).arg(input)).success();
        let json: serde_json::Value = serde_json::from_str(&json).unwrap();
        let events = json["traceEvents"].as_array().unwrap().iter();
        let compilations = events.filter(|event| event["name"] == "compilation");
        let mut durations = Vec::from_iter(compilations.map(|it| it["dur"].as_u64().unwrap()));
        durations.sort_unstable();
        durations
    };
    let exact = durations(Path::new(&data("tiny/trace.tsv.gz")));
    for input in [&capture, &recorded] {
        let durations = durations(input);
        assert!(
            durations.len() == 92 && durations.iter().all(|it| exact.contains(it)),
            "{durations:?}"
        );
    }
}

/// The first connection's packets up to its second request, and the rest of that compilation.
fn around_a_request() -> (Vec<Tcp>, Vec<Tcp>) {
    let mut before = tiny();
    let port = before[0].client_port();
    before.retain(|packet| packet.client_port() == port);
    let requests = Vec::from_iter((0..before.len()).filter(|&at| before[at].has_uid()));
    before.truncate(requests[2]);
    let reply =
        (requests[1]..).find(|&at| before[at].is_from_server() && !before[at].payload.is_empty());
    let rest = before.split_off(reply.unwrap());
    (before, rest)
}

/// The figures after each part of a live capture.
fn watch<const N: usize>(parts: [Vec<Tcp>; N]) -> [Snapshot; N] {
    let (stream, recorder) = live_capture();
    parts.map(|packets| {
        stream.read(&files::pcap(&packets)[..], true).unwrap();
        stream.tick();
        recorder.snapshot()
    })
}

#[test]
fn a_compilation_that_is_silent_for_long_ends_once() {
    for silence_us in [330_000_000, 7_200_000_000] {
        let (before, rest) = around_a_request();
        let rest = changed(&rest, |packet| packet.time_us += silence_us);
        let mut other = Tcp { time_us: rest[0].time_us, ..before[0].clone() };
        other.change_ends(|end| end.set_port(80));
        let [.., last] = watch([before, vec![other], rest]);
        assert_eq!(outcomes(&last), [2, 0, 0, 2], "{silence_us}");
    }
}

#[test]
fn a_compilation_is_lost_when_its_jvm_closes_though_the_server_never_does() {
    let (before, rest) = around_a_request();
    let last = before.iter().rfind(|packet| !packet.is_from_server()).unwrap();
    let sequence = last.sequence.wrapping_add(last.payload.len() as u32);
    let time_us = before.iter().rfind(|it| !it.payload.is_empty()).unwrap().time_us + 30_000_000;
    let close = Tcp { time_us, sequence, flags: FIN | ACK, payload: Vec::new(), ..last.clone() };
    // The server wakes up, and ends the compilation for nobody.
    let code = rest.iter().rfind(|it| it.is_from_server() && !it.payload.is_empty()).unwrap();
    let code = Tcp { payload: code.payload.clone(), ..rest[0].clone() };
    let [waiting, closed, woken] = watch([before, vec![close], vec![code]]);
    let in_flight = |snapshot: &Snapshot| snapshot.total.compilations.as_ref().unwrap().in_flight;
    assert_eq!((in_flight(&waiting), in_flight(&closed)), (1, 0));
    assert_eq!([outcomes(&closed), outcomes(&woken)], [[1, 0, 1, 2]; 2]);
    assert_eq!(closed.total.timing.as_ref().unwrap().slowest[0].duration_us, 30_000_000);
    assert_eq!(woken.total.messages(), closed.total.messages() + 1);
}

#[test]
#[ignore = "needs faketime"]
fn the_age_of_a_compilation_does_not_step_with_the_wall_clock() {
    const HOUR_US: u64 = 3_600_000_000;
    let mut faketime = Command::new("faketime");
    faketime.args(["-m", "now", "printenv", "LD_PRELOAD"]).stdout(Stdio::piped());
    let (library, offset) = (run(&mut faketime).success(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&offset, "+0").unwrap();
    let mut command = jitstatd();
    command.env("LD_PRELOAD", library.trim()).env("FAKETIME_TIMESTAMP_FILE", offset.path());
    command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    let mut daemon =
        Daemon::spawn(command.args(["--listen=0", "--capture=-"]).stdin(Stdio::piped()));
    let mut pipe = daemon.process.child.stdin.take().unwrap();

    let (mut first, _) = around_a_request();
    let second = first.split_off(first.iter().rposition(Tcp::has_uid).unwrap());
    let now = Timestamp::from(SystemTime::now()).0;
    pipe.write_all(&files::pcap(&changed(&first, |packet| packet.time_us = now))).unwrap();
    daemon.snapshot_when(|snapshot| outcomes(snapshot)[0] == 1);
    std::fs::write(&offset, "-1h").unwrap();
    pipe.write_all(&files::pcap(&changed(&second, |it| it.time_us = now - HOUR_US))).unwrap();
    let age = |it: &Snapshot| it.total.compilations.as_ref().unwrap().oldest_in_flight_us;
    let age = age(&daemon.snapshot_when(|snapshot| age(snapshot).is_some())).unwrap();
    assert!(age < HOUR_US / 2, "{age}");
}

#[test]
fn a_compilation_that_is_in_flight_when_a_trace_ends_is_not_lost_in_it() {
    let folder = tempfile::tempdir().unwrap();
    let [capture, recorded] = ["capture", "trace"].map(|name| folder.path().join(name));
    std::fs::write(&capture, files::pcap(&around_a_request().0)).unwrap();
    run(jitstatd().arg("--capture").arg(&capture).arg("--record").arg(&recorded)).success();
    let json = run(jitstat().args(["report", "--format", "json"]).arg(&recorded)).success();
    assert_eq!(outcomes(&serde_json::from_str(&json).unwrap()), [1, 0, 0, 1]);
}
