//! Phases, latencies and outcomes.

use std::collections::BTreeMap;
use std::path::Path;

use jitstat_core::catalog::{FailureReason, Outcome};
use jitstat_core::observation::Level;
use jitstat_core::snapshot::{Phase, Snapshot};
use jitstatd::grpc::proto::{Message, Sender};

use crate::caller::{Stream, batch, block_on, message};
use crate::support::{Daemon, data, jitstat, run, shared, traced_recordings};
use crate::traces::{read, text_of};

const CONVERSATION: &str = "# protocol=1.89 java=8
time_us,client,connection,sender,type,bytes,level,status
0,1,1,client,compilationRequest,99,hot,
1000,1,1,server,VM_getVMInfo,28,,
3000,1,1,client,VM_getVMInfo,28,,
3500,1,1,server,ClassEnv_iTableOf,28,,
3750,1,1,client,ClassEnv_iTableOf,28,,
5000,1,1,server,compilationCode,99,,
9000,1,1,client,compilationRequest,99,warm,
9500,1,1,server,VM_getVMInfo,28,,
10000,1,1,client,compilationInterrupted,16,,
20000,2,2,client,compilationRequest,99,warm,
21000,2,2,server,compilationFailure,48,,33
30000,2,3,client,clientSessionTerminate,32,,
";

fn report(trace: &str, flags: &[&str]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, trace).unwrap();
    run(jitstat().arg("report").args(flags).arg(file.path())).success()
}

#[test]
fn each_gap_is_charged_to_the_phase_of_the_message_that_ends_it() {
    let expected = "\
Connections: 11.00ms
  Server (ms):                   Min: 1.00, Avg: 2.12, Max: 3.25, Diff: 2.25, Sum: 4.25, Workers: 2
                                 3.25 1.00
  Queries (ms):                  Min: 2.75, Avg: 2.75, Max: 2.75, Diff: 0.00, Sum: 2.75, Workers: 1
                                 2.75 -
    Round trips:                   Min: 3, Avg:  3.0, Max: 3, Diff: 0, Sum: 3, Workers: 1
                                    3 -
    VM (ms):                       Min: 2.50, Avg: 2.50, Max: 2.50, Diff: 0.00, Sum: 2.50, Workers: 1
                                   2.50 -
      Round trips:                   Min: 2, Avg:  2.0, Max: 2, Diff: 0, Sum: 2, Workers: 1
                                      2 -
    ClassEnv (ms):                 Min: 0.25, Avg: 0.25, Max: 0.25, Diff: 0.00, Sum: 0.25, Workers: 1
                                   0.25 -
      Round trips:                   Min: 1, Avg:  1.0, Max: 1, Diff: 0, Sum: 1, Workers: 1
                                      1 -
  Other (ms):                    Min: 4.00, Avg: 4.00, Max: 4.00, Diff: 0.00, Sum: 4.00, Workers: 1
                                 4.00 -
";
    assert_eq!(report(CONVERSATION, &["--format", "phases", "--detail", "workers"]), expected);
    let second = report(CONVERSATION, &["--format", "phases", "--client", "2"]);
    assert!(second.contains("  Queries (ms):                  skipped\n"), "{second}");
}

#[test]
fn compilations_are_followed_to_their_outcome() {
    let total = read(CONVERSATION).unwrap().total;
    let (compilations, timing) = (total.compilations.unwrap(), total.timing.unwrap());
    let groups = compilations
        .groups()
        .map(|(outcome, level, e)| (outcome, level, e.duration_us.sum, e.round_trips.sum));
    assert_eq!(
        groups.collect::<Vec<_>>(),
        [
            (Outcome::Code, Level::Hot, 5000, 2),
            (Outcome::Failure, Level::Warm, 1000, 0),
            (Outcome::Interruption, Level::Warm, 1000, 1)
        ]
    );
    assert_eq!(compilations.failures, [(FailureReason::LowMemory, 1)].into());
    assert_eq!((timing.first_reply_us.count, timing.first_reply_us.sum), (3, 2500));
    assert_eq!(timing.slowest[0].dominant_query, Some(("VM_getVMInfo".into(), 2000)));
    assert_eq!(timing.queries["VM_getVMInfo"].compilations, 2);
    assert_eq!(
        timing.queries["ClassEnv_iTableOf"].preceded_by,
        [("VM_getVMInfo".into(), 1)].into()
    );
}

#[test]
fn a_cut_leaves_a_compilation_in_flight_and_an_end_loses_it() {
    let cut = report(CONVERSATION, &["--to", "4ms"]);
    assert!(cut.contains("1 requested, 0 ended, 1 in flight (the oldest for 3.75 ms)"), "{cut}");
    let ended = CONVERSATION.split("5000,").next().unwrap();
    assert!(report(ended, &[]).contains("connection lost"));
}

#[test]
fn a_crash_and_its_diagnostic_recompilation_are_two_compilations() {
    let trace = text_of(data("server-crash/trace.tsv.gz"));
    let compilations = read(&trace).unwrap().total.compilations.unwrap();
    assert_eq!(compilations.ended_where(|outcome, _| outcome == Outcome::Crash).count, 1);
    assert_eq!(
        compilations.ended_where(|_, _| true).count,
        trace.matches("compilationRequest").count() as u64
    );
}

/// The sum over connections of last time minus first, straight from the rows.
fn spans_us(trace: &str) -> u64 {
    let mut spans = BTreeMap::new();
    for row in trace.lines().skip(2).map(|row| row.split('\t').collect::<Vec<_>>()) {
        let time_us: u64 = row[0].parse().unwrap();
        spans.entry(row[2]).or_insert((time_us, time_us)).1 = time_us;
    }
    spans.values().map(|(first, last)| last - first).sum()
}

fn assert_phases_add_up(snapshot: &Snapshot, trace: &Path) {
    let timing = snapshot.total.timing.as_ref().unwrap();
    let sum = |phase| timing.phases.of(phase).map_or(0, |spread| spread.sum);
    assert_eq!(
        Phase::ALL.map(sum).iter().sum::<u64>(),
        spans_us(&text_of(trace)),
        "{}",
        trace.display()
    );
    assert_eq!(
        timing.phases.families.values().map(|family| family.wait_us.sum).sum::<u64>(),
        sum(Phase::Queries)
    );
    assert_eq!(timing.round_trips_us().sum, sum(Phase::Queries));
}

#[test]
fn phases_add_up_to_the_spans_over_grpc_too() {
    let (daemon, trace) = (Daemon::start(&[]), data("tiny/trace.tsv.gz"));
    daemon.replay(&trace);
    assert_phases_add_up(&daemon.snapshot(), trace.as_ref());
}

#[test]
#[ignore = "needs ../shared"]
fn phases_add_up_to_the_spans_in_every_recording() {
    for recording in traced_recordings() {
        let trace = recording.join("trace.tsv.gz");
        for input in [&trace, &recording.join("capture.pcap.gz")] {
            let json = run(jitstat().args(["report", "--format", "json"]).arg(input)).success();
            assert_phases_add_up(&serde_json::from_str(&json).unwrap(), &trace);
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn javac_has_the_published_phases_from_its_trace_and_its_capture() {
    let expected = "\
Connections: 22275.37ms
  Server (ms):                   Min: 16453.91, Avg: 16453.91, Max: 16453.91, Diff: 0.00, Sum: 16453.91, Workers: 1
  Queries (ms):                  Min: 4714.64, Avg: 4714.64, Max: 4714.64, Diff: 0.00, Sum: 4714.64, Workers: 1
    Round trips:                   Min: 120427, Avg: 120427.0, Max: 120427, Diff: 0, Sum: 120427, Workers: 1
  Other (ms):                    Min: 1106.82, Avg: 1106.82, Max: 1106.82, Diff: 0.00, Sum: 1106.82, Workers: 1
";
    for input in
        ["trace.tsv.gz", "capture.pcap.gz"].map(|file| shared(&format!("recordings/javac/{file}")))
    {
        assert_eq!(
            run(jitstat().args(["report", "--format", "phases", "--detail", "phases", &input]))
                .success(),
            expected
        );
    }
}

#[test]
fn times_that_begin_inside_a_batch_are_on_the_clock_of_the_next_batch() {
    let sent = |sender: Sender, name, time_us| Message {
        sender: sender.into(),
        connection: 1,
        time_us,
        ..message(name, 64)
    };
    let daemon = Daemon::start(&[]);
    block_on(async {
        let mut stream = Stream::to(&daemon.grpc()).await;
        let request = sent(Sender::Client, "compilationRequest", None);
        stream.send(batch([request, sent(Sender::Server, "ask", Some(100))])).await.unwrap();
        stream.send(batch([sent(Sender::Client, "ask", Some(150))])).await.unwrap();
    });
    assert_eq!(daemon.snapshot().total.timing.unwrap().queries["ask"].wait_us.sum, 50);
}

#[test]
fn the_wait_of_a_slow_compilation_is_called_a_sum() {
    let summary = run(jitstat().args(["report", "--full", &data("tiny/trace.tsv.gz")])).success();
    let (_, slowest) = summary.split_once("Slowest compilations").unwrap();
    assert!(
        slowest.contains("most waited for, in all") && !summary.contains("longest wait"),
        "{slowest}"
    );
}
