//! Plays small traces into a timeline, and compares it with what they must give.

use std::num::NonZeroU64;
use std::sync::Arc;

use serde_json::{Value, json};

use super::MAX_HELD;
use super::*;
use crate::catalog::Naming;
use crate::formats::in_memory::encode;
use crate::formats::trace::TraceReader;
use crate::observation::{Observation, Sender, Source};
use crate::recorder::{Origin, Recorder};
use crate::time::{Micros, Period, Timestamp, Window};

const HEADING: &str =
    "# protocol=1.89 java=8\ntime_us,client,connection,sender,type,bytes,level,status\n";

fn timeline(
    format: TimelineFormat,
    cut: TimelineCut,
    traffic: impl FnOnce(&Arc<Recorder>),
) -> String {
    encode(TimelineEncoder::new(format, cut), traffic)
}

fn play(rows: &str) -> impl FnOnce(&Arc<Recorder>) + use<> {
    let trace = HEADING.to_owned() + rows;
    move |recorder| {
        let reader = TraceReader::new(trace.as_bytes()).unwrap();
        reader.record(recorder, &Naming::default(), Period::default()).unwrap();
    }
}

fn intervals(cut: TimelineCut, traffic: impl FnOnce(&Arc<Recorder>)) -> Vec<Value> {
    let json: Value =
        serde_json::from_str(&timeline(TimelineFormat::Perfetto, cut, traffic)).unwrap();
    json["traceEvents"].as_array().unwrap().iter().filter(|e| e["ph"] == "X").cloned().collect()
}

/// `name start+duration outcome` of each interval.
fn outline(cut: TimelineCut, traffic: impl FnOnce(&Arc<Recorder>)) -> Vec<String> {
    let describe = |event: &Value| {
        let (name, outcome) = (event["name"].as_str().unwrap(), event["args"]["outcome"].as_str());
        format!("{name} {}+{} {}", event["ts"], event["dur"], outcome.unwrap_or("")).trim().into()
    };
    intervals(cut, traffic).iter().map(describe).collect()
}

const INTERRUPTED: &str = "1000,2,27,client,compilationRequest,100,warm
1010,2,27,server,VM_a,20
1030,2,27,client,VM_a,151
1035,2,27,server,VM_b,20
1050,2,27,client,compilationInterrupted,9
1060,2,27,client,connectionTerminate,16
";

#[test]
fn text_has_the_layout_of_moarvm() {
    let expected = r#"          0 Epoch counter: 1000
          0 Calibration: 1000000.000000 ticks per second
         1b               0 -|-  "connect"
         1b               0 (-   "compilation" (1)
         1b              10 (-   "VM_a" (2)
         ab                 ???  "bytes" (2)
         1b              30  -)  "VM_a" (2)
         1b              35 (-   "VM_b" (3)
         1d                 ???  "bytes" (3)
         1b              50  -)  "VM_b" (3)
         1b              50 -|-  "interrupt"
          2                 ???  "client" (1)
          2                 ???  "level warm" (1)
          0                 ???  "outcome interruption" (1)
          2                 ???  "round_trips" (1)
        12c                 ???  "bytes" (1)
         1b              50  -)  "compilation" (1)
         1b              60 -|-  "disconnect"
          0              60 -|-  "timeline ends: 16 records produced, 16 written, 0 lost"
"#;
    assert_eq!(timeline(TimelineFormat::Text, TimelineCut::default(), play(INTERRUPTED)), expected);
}

#[test]
fn perfetto_puts_a_connection_under_its_client() {
    let args = json!({"client": 2, "level": "warm", "outcome": "interruption", "round_trips": 2, "bytes": 300});
    let expected = json!({
        "name": "compilation", "cat": "compilation", "ph": "X",
        "ts": 0, "dur": 50, "pid": 2, "tid": 27, "args": args,
    });
    assert_eq!(intervals(TimelineCut::default(), play(INTERRUPTED))[2], expected);
}

#[test]
fn every_way_to_end_closes_the_intervals() {
    let rows = "0,1,1,client,compilationRequest,1
10,1,1,server,compilationThreadCrashed,1
15,1,1,client,compilationThreadCrashed,1
20,1,1,client,compilationRequest,1
30,1,1,server,VM_a,1
40,1,1,client,compilationRequest,1
35,1,1,server,compilationFailure,1,,7
50,1,1,client,compilationRequest,1
60,1,1,server,VM_b,1
";
    let expected = [
        "compilation 0+10 crash",
        "compilationThreadCrashed 10+5",
        "VM_a 30+0 unanswered",
        "compilation 20+10 connection_lost",
        "compilation 40+0 failure",
        "VM_b 60+0 unanswered",
        "compilation 50+10 connection_lost",
    ];
    assert_eq!(outline(TimelineCut::default(), play(rows)), expected);
}

/// One gRPC stream, whose clock reads `own_us` at `received_us`. Its compilation stays in flight.
fn stream(recorder: &Arc<Recorder>, client: u64, own_us: u64, received_us: u64) {
    let numbering = Naming::default().declared(&Default::default());
    let mut feed = recorder.feed(Origin { source: Source::Grpc, numbering, address: None });
    let request = Observation {
        client: NonZeroU64::new(client),
        connection: NonZeroU64::new(1),
        time: Some(Timestamp(own_us)),
        ..Observation::new(Sender::Client, feed.type_named("compilationRequest"), 1)
    };
    feed.record_received(&[request], Timestamp(received_us));
    feed.leave_open();
}

#[test]
fn streams_with_their_own_clocks_share_one_axis_and_stay_in_flight_to_the_end() {
    const NOW_US: u64 = 1_800_000_000_000_000;
    let traffic = |recorder: &Arc<Recorder>| {
        stream(recorder, 1, 77_000, NOW_US);
        stream(recorder, 2, 5, NOW_US + 300);
        stream(recorder, 3, NOW_US + 400, NOW_US + 900);
        stream(recorder, 4, NOW_US - 50, NOW_US + 950);
    };
    let expected = ["0+400", "300+100", "400+0", "0+400"];
    let expected = expected.map(|span| format!("compilation {span} in_flight"));
    assert_eq!(outline(TimelineCut::default(), traffic), expected);
}

const THREE: &str = "0,1,1,client,compilationRequest,1
10,1,1,server,VM_a,1
20,1,1,client,VM_a,1
99,1,1,server,compilationCode,1
100,1,1,client,compilationRequest,1
110,1,1,server,VM_b,1
120,1,1,client,VM_b,1
150,1,1,server,VM_c,1
160,1,1,client,VM_c,1
200,1,1,server,compilationCode,1
300,1,1,client,compilationRequest,1
310,1,1,server,compilationCode,1
";

#[test]
fn a_minimum_duration_keeps_slow_compilations_whole() {
    let cut = TimelineCut { min_duration: Micros(100), ..TimelineCut::default() };
    assert_eq!(
        outline(cut, play(THREE)),
        ["VM_b 110+10", "VM_c 150+10", "compilation 100+100 code"]
    );
}

#[test]
fn a_window_keeps_the_compilations_that_overlap_it() {
    let cut = TimelineCut {
        period: Window { from: Some(Micros(150)), to: Some(Micros(300)) }.into(),
        ..TimelineCut::default()
    };
    assert_eq!(outline(cut, play(THREE)), ["VM_c 150+10", "compilation 100+100 code"]);
}

#[test]
fn what_is_held_back_for_the_minimum_duration_is_bounded() {
    let shown = |queries: usize| {
        let rows = "1,1,1,server,VM_a,1\n1,1,1,client,VM_a,1\n".repeat(queries);
        let rows =
            format!("0,1,1,client,compilationRequest,1\n{rows}2,1,1,server,compilationCode,1");
        let cut = TimelineCut { min_duration: Micros(100), ..TimelineCut::default() };
        timeline(TimelineFormat::Perfetto, cut, play(&rows)).matches(r#""ph":"X""#).count()
    };
    assert_eq!(shown(MAX_HELD / 2 - 1), 0);
    assert_eq!(shown(MAX_HELD), MAX_HELD + 1);
}

#[test]
fn a_hostile_name_stays_text() {
    let rows = "0,1,1,server,\"a\"\"\\\x1b[2J\",1\n";
    assert_eq!(intervals(TimelineCut::default(), play(rows))[0]["name"], r#"a"\\u{1b}[2J"#);
    let text = timeline(TimelineFormat::Text, TimelineCut::default(), play(rows));
    assert!(text.contains(r#"(-   "a\u{22}\\u{1b}[2J" (1)"#), "{text}");
}

#[test]
fn an_empty_timeline_is_complete() {
    assert_eq!(intervals(TimelineCut::default(), |_| {}), [] as [Value; 0]);
    let text = timeline(TimelineFormat::Text, TimelineCut::default(), |recorder| {
        recorder.announce_dump(Timestamp(5))
    });
    let marks: Vec<_> = text.lines().map(|line| line.split_whitespace().nth(1).unwrap()).collect();
    assert_eq!(marks, ["Epoch", "Calibration:", "0", "0"]);
    assert!(text.contains(r#"-|-  "dump""#) && text.contains("1 written"), "{text}");
}
