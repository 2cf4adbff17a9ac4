use serde_json::{Value, json};

use super::*;
use crate::catalog::Naming;
use crate::formats::trace::TraceReader;
use crate::recorder::{Limits, Recorder};
use crate::time::Window;

const TRACE: &str = "time_us\tclient\tconnection\tsender\ttype\tbytes
0\t1\t1\tclient\tcompilationRequest\t4000
50\t1\t1\tserver\tVM_isStable\t44
90\t1\t1\tclient\tVM_isStable\t28
400\t1\t1\tserver\tcompilationCode\t900
500\t2\t2\tclient\tcompilationRequest\t6000
";

fn sample() -> Snapshot {
    let recorder = Recorder::new(Limits::default());
    let trace = TraceReader::new(TRACE.as_bytes()).unwrap();
    trace.record(&recorder, &Naming::default(), Window::default()).unwrap();
    recorder.snapshot()
}

fn refusal_of(text: &str) -> String {
    read(text.as_bytes(), MAX_BYTES).unwrap_err().to_string()
}

fn changed(pointer: &str, value: Value) -> String {
    let mut tree = serde_json::to_value(sample()).unwrap();
    *tree.pointer_mut(pointer).unwrap() = value;
    tree.to_string()
}

#[test]
fn layout_order_and_encoding_make_no_difference() {
    let compact = to_json(&sample());
    let sorted = serde_json::to_string_pretty(&serde_json::to_value(sample()).unwrap()).unwrap();
    let utf16 = format!("\u{feff}{sorted}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [format!("\u{feff}\n{}", sorted.replace('\n', "\r\n")), compact];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert!(is_snapshot(&bytes) && is_snapshot(&bytes[..400]));
        assert_eq!(read(&bytes[..], MAX_BYTES).unwrap(), sample());
    }
    assert!(!is_snapshot(b"{\"log\":\"ready\\n\"}\n{\"log\":\"#00"));
    assert!(!is_snapshot(b"{main} started"));
    assert!(!is_snapshot(format!("{{\"log\":\"{}", "x".repeat(70_000)).as_bytes()));
}

#[test]
fn what_a_later_release_added_is_refused_by_name() {
    let text = to_json(&sample());
    for (known, later) in [
        ("{", r#"{"later":[1],"#),
        (r#""dominant_query""#, r#""later":3,"dominant_query""#),
        (r#"["trace"]"#, r#"["later","trace"]"#),
        (r#""requested":{"#, r#""requested":{"later":5,"#),
        (r#""failures":{"#, r#""failures":{"later":2"#),
        (r#""losses":{"#, r#""losses":{"later":2"#),
        ("connection_lost", "later"),
    ] {
        let refusal = refusal_of(&text.replacen(known, later, 1));
        assert!(refusal.contains("\"later\"") && refusal.contains("a newer jitstat"), "{refusal}");
    }
}

#[test]
fn grpcurl_s_answer_opens_if_it_is_lossless() {
    let types = vec![json!({"sender": "SENDER_CLIENT", "typeName": "a", "count": "1"}); 2000];
    let lossless = json!({"types": types, "snapshotJson": to_json(&sample())}).to_string();
    let lossy = format!("{:#}", json!({"types": types}));
    assert!(is_snapshot(lossless.as_bytes()) && is_snapshot(&lossy.as_bytes()[..65_536]));
    assert_eq!(read(lossless.as_bytes(), MAX_BYTES).unwrap(), sample());
    assert!(refusal_of(&lossy).contains("\"lossless\": true"));
}

#[test]
fn what_would_not_fit_in_memory_is_refused_before_it_is_parsed() {
    let clients = r#"{"tally":{}},"#.repeat(700_000);
    let refusal = refusal_of(&format!(r#"{{"jitstat_snapshot":1,"clients":[{clients}"#));
    assert!(refusal.contains("far more types or clients"), "{refusal}");
}

#[test]
fn a_newer_version_is_refused_whatever_else_has_changed() {
    for text in
        [changed("/jitstat_snapshot", json!(2)), r#"{"total":7,"jitstat_snapshot":2}"#.into()]
    {
        assert!(refusal_of(&text).contains("format version 2"), "{text}");
    }
}

#[test]
fn a_snapshot_cut_anywhere_or_followed_by_more_is_refused() {
    let text = to_json(&sample());
    for end in (1..text.len() - 1).step_by(7) {
        assert_eq!(refusal_of(&text[..end]), "the snapshot is damaged: it is cut short");
    }
    assert!(refusal_of(&text.repeat(2)).contains("tail -n 1"));
    assert!(refusal_of(&(text + "\0\0")).contains("other text follows"));
    assert!(refusal_of(r#"{"name":"x"}"#).contains("not a snapshot"));
    assert!(refusal_of(&changed("/open_connections", json!("x".repeat(9999)))).len() < 300);
}

#[test]
fn contradictions_are_refused() {
    let request = "/total/from_client/types/compilationRequest";
    let waits = "/total/timing/queries/VM_isStable/wait_us";
    for (pointer, value, expected) in [
        ("/jitstat_snapshot", json!(0), "version 0"),
        (waits, json!({"count": 1, "sum": 40, "squares": 160}), "squares are too small"),
        ("/clients/1/number", json!(1), "listed twice"),
        (request, json!({"count": 1}), "more than the total"),
        (request, json!({"count": 2, "sizes": {"count": 3, "sum": 10000}}), "more values"),
        (waits, json!({"count": 1, "sum": 40, "min": 41, "max": 41}), "mean is not between"),
        (waits, json!({"count": 1, "sum": 40, "histogram": [[40, 2]]}), "histogram holds more"),
        (waits, json!({"count": 2, "sum": 9, "histogram": [[5, 1], [4, 1]]}), "out of order"),
        ("/total/from_server/types", json!({}), "not the sum of its rows"),
    ] {
        let refusal = refusal_of(&changed(pointer, value));
        assert!(refusal.contains("damaged") && refusal.contains(expected), "{pointer}: {refusal}");
    }
}

#[test]
fn the_limit_is_exact_and_ends_an_endless_input() {
    let text = to_json(&sample());
    let length = text.len() as u64;
    assert!(read(text.as_bytes(), length).is_ok());
    assert!(matches!(read(text.as_bytes(), length - 1), Err(SnapshotError::TooLarge(_))));
    assert!(
        read(io::repeat(b' '), 1 << 20).unwrap_err().to_string().contains("--max-snapshot-size")
    );
}
