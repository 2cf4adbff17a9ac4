use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use super::*;
use crate::catalog::Naming;
use crate::files::trace::TraceReader;
use crate::observation::Window;
use crate::stats::{Limits, Recorder};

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
fn layout_order_encoding_and_new_keys_make_no_difference() {
    let compact = to_json(&sample());
    let sorted = serde_json::to_string_pretty(&serde_json::to_value(sample()).unwrap()).unwrap();
    let utf16 = format!("\u{feff}{sorted}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let with_new_key = compact.replacen('{', r#"{"added_later":[1],"#, 1);
    let texts = [format!("\u{feff}\n{}", sorted.replace('\n', "\r\n")), with_new_key, compact];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert!(is_snapshot(&bytes) && is_snapshot(&bytes[..100]));
        assert_eq!(read(&bytes[..], MAX_BYTES).unwrap(), sample());
    }
    assert!(!is_snapshot(b"{\"log\":\"ready\\n\"}\n{\"log\":\"#00"));
    assert!(!is_snapshot(b"{main} started"));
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

#[test]
fn writing_keeps_links_and_permissions_and_leaves_no_litter() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let mode = |name| fs::metadata(path(name)).unwrap().permissions().mode() & 0o777;
    fs::write(path("ordinary"), "").unwrap();
    symlink("run.json", path("link")).unwrap();
    write_atomically(&path("link"), &Snapshot::default()).unwrap();
    assert_eq!(mode("run.json"), mode("ordinary"));

    fs::set_permissions(path("run.json"), fs::Permissions::from_mode(0o640)).unwrap();
    fs::hard_link(path("run.json"), path("old")).unwrap();
    fs::write(path(".run.json.tmp"), "left by a killed writer").unwrap();
    write_under_lock(&path("link"), &sample()).unwrap();
    assert_eq!(fs::read_to_string(path("run.json")).unwrap(), to_json(&sample()));
    assert_eq!(fs::read_to_string(path("old")).unwrap(), to_json(&Snapshot::default()));
    assert_eq!(mode("run.json"), 0o640);

    // This one fails at the last step, when the temporary file is whole.
    assert!(write_atomically(&path(&"x".repeat(300)), &sample()).is_err());
    assert!(path("link").is_symlink());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
}
