//! Reads and writes snapshot files.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use bytesize::ByteSize;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::lines::decoded;
use crate::catalog::MAX_NAME_BYTES;
use crate::fmt::quoted;
use crate::observation::Source;
use crate::snapshot::{FORMAT_VERSION, Loss, Measure, Snapshot, Table, Tally, total};
use crate::time::Span;

/// The default limit on a snapshot's unpacked size.
pub const MAX_BYTES: u64 = 256 << 20;

const VERSION_KEY: &str = "jitstat_snapshot";
/// A tool may have sorted the keys, but one of these is always in the first few KiB.
const EARLY_KEYS: [&str; 6] =
    ["tally", "from_client", "from_server", "from_unknown", "numberings", "edition"];
/// Those of a [`GrpcResponse`].
const RESPONSE_KEYS: [&str; 4] = ["typeName", "type_name", "snapshotJson", "snapshot_json"];
/// No snapshot that a daemon wrote takes more than this, once parsed.
const MEMORY_PER_BYTE: u64 = 5;
/// A table may have one type for each so many bytes of the limit.
const BYTES_PER_TYPE: u64 = 1024;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error(
        "the snapshot has format version {0}, and this release reads version {FORMAT_VERSION}; use a newer jitstat"
    )]
    Newer(u64),
    #[error(
        "the snapshot holds {}, which this release does not know; use a newer jitstat",
        quoted(.0)
    )]
    UnknownWord(String),
    #[error("the snapshot is damaged: {0}")]
    Damaged(String),
    #[error("it is not a snapshot, which is JSON with the key `{VERSION_KEY}`")]
    NotSnapshot,
    #[error(
        "more follows the snapshot; if the file holds one dump on each line, pick one with `tail -n 1`"
    )]
    Several,
    #[error(
        "the snapshot is larger than {} when unpacked; raise the limit with --max-snapshot-size",
        ByteSize(*.0)
    )]
    TooLarge(u64),
    #[error(
        "the snapshot has far more types or clients than a daemon keeps; if there is memory for them, raise --max-snapshot-size"
    )]
    TooManyEntries,
    #[error(
        "this answer to GetSnapshot holds no snapshot; ask with -d '{{\"lossless\": true}}', or give grpc://ADDR as the input"
    )]
    NotLossless,
    #[error(transparent)]
    Unreadable(#[from] io::Error),
}

/// Compact, with a final newline.
pub fn to_json(snapshot: &Snapshot) -> String {
    // Every key of a snapshot is text or a number, so this cannot fail.
    serde_json::to_string(snapshot).unwrap_or_default() + "\n"
}

/// Whether the first few KiB of an input are those of a snapshot, even of a damaged one.
pub fn is_snapshot(head: &[u8]) -> bool {
    let mut text = Vec::new();
    if decoded(head).read_to_end(&mut text).is_err() || !text.trim_ascii_start().starts_with(b"{") {
        return false;
    }
    // A container's log is JSON too, and its first record may be longer than the head.
    let has = |key: &&str| occurrences(&text, &format!("\"{key}\"")) > 0;
    match first_value::<BTreeMap<String, IgnoredAny>>(&text) {
        Ok(keys) if keys.contains_key(VERSION_KEY) => true,
        Ok(_) => RESPONSE_KEYS.iter().any(has) && first_value::<GrpcResponse>(&text).is_ok(),
        Err(_) => mentions_version(&text) || EARLY_KEYS.iter().chain(&RESPONSE_KEYS).any(has),
    }
}

/// Reads at most `limit` bytes of unpacked input.
pub fn read(input: impl Read, limit: u64) -> Result<Snapshot, SnapshotError> {
    let mut text = Vec::new();
    decoded(input).take(limit.saturating_add(1)).read_to_end(&mut text)?;
    if text.len() as u64 > limit {
        return Err(SnapshotError::TooLarge(limit));
    }
    parse(text, limit.max(MAX_BYTES))
}

/// `budget` is the size of file whose parsed form may be held in memory.
fn parse(text: Vec<u8>, budget: u64) -> Result<Snapshot, SnapshotError> {
    if estimated_memory(&text) > budget.saturating_mul(MEMORY_PER_BYTE) {
        return Err(SnapshotError::TooManyEntries);
    }
    let mut values = serde_json::Deserializer::from_slice(&text).into_iter::<Snapshot>();
    let snapshot = match values.next().ok_or(SnapshotError::Damaged("it is empty".to_owned()))? {
        Ok(snapshot) => snapshot,
        Err(error) => {
            return match first_value::<GrpcResponse>(&text) {
                Ok(GrpcResponse { snapshot_json, .. }) if !snapshot_json.is_empty() => {
                    drop(text);
                    read(snapshot_json.as_bytes(), budget)
                }
                Ok(GrpcResponse { types, .. }) if !types.is_empty() => {
                    Err(SnapshotError::NotLossless)
                }
                _ => Err(refusal(&text, &error)),
            };
        }
    };
    if snapshot.jitstat_snapshot > FORMAT_VERSION {
        return Err(SnapshotError::Newer(snapshot.jitstat_snapshot.into()));
    }
    if let Some(key) = snapshot.losses.keys().find(|key| key.parse::<Loss>().is_err()) {
        return Err(SnapshotError::UnknownWord(key.clone()));
    }
    match text[values.byte_offset()..].trim_ascii_start().first() {
        None => {}
        Some(b'{') => return Err(SnapshotError::Several),
        Some(_) => return Err(SnapshotError::Damaged("other text follows its end".to_owned())),
    }
    if snapshot.total.tables().any(|(_, table)| table.types.len() as u64 > budget / BYTES_PER_TYPE)
    {
        return Err(SnapshotError::TooManyEntries);
    }
    check_consistency(&snapshot).map_err(SnapshotError::Damaged)?;
    Ok(snapshot)
}

/// What grpcurl prints for `GetSnapshot`.
#[derive(Deserialize)]
struct GrpcResponse {
    #[serde(default)]
    types: Vec<IgnoredAny>,
    #[serde(default, alias = "snapshotJson")]
    snapshot_json: String,
}

/// A bare row or client takes a few bytes in a file, and hundreds once it is parsed.
fn estimated_memory(text: &[u8]) -> u64 {
    let count = |pattern| occurrences(text, pattern);
    let rows = count("\"count\"").saturating_sub(count("\"sum\""));
    300 * rows + 2000 * count("\"tally\"") + 40 * count("\",") + 20 * count("\"")
}

fn occurrences(text: &[u8], pattern: &str) -> u64 {
    memchr::memmem::find_iter(text, pattern).count() as u64
}

/// A newer format need not parse as this one, so its version is looked for on its own.
fn refusal(text: &[u8], error: &serde_json::Error) -> SnapshotError {
    #[derive(Deserialize)]
    struct FormatVersion {
        jitstat_snapshot: u64,
    }

    match first_value::<FormatVersion>(text).map(|version| version.jitstat_snapshot) {
        Ok(version) if version > FORMAT_VERSION.into() => SnapshotError::Newer(version),
        _ if error.is_eof() => SnapshotError::Damaged("it is cut short".to_owned()),
        _ if !mentions_version(text) => SnapshotError::NotSnapshot,
        _ => match unknown_word(error) {
            Some(word) => SnapshotError::UnknownWord(word),
            None => SnapshotError::Damaged(shortened(error)),
        },
    }
}

/// serde names an unknown key or value only in its message, as in "unknown field `x`, expected …".
fn unknown_word(error: &serde_json::Error) -> Option<String> {
    Some(error.to_string().strip_prefix("unknown ")?.split('`').nth(1)?.to_owned())
}

/// The error repeats a wrong value, however long.
fn shortened(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.char_indices().nth(200) {
        Some((end, _)) => {
            format!("{}… at line {} column {}", &message[..end], error.line(), error.column())
        }
        None => message,
    }
}

pub fn mentions_version(text: &[u8]) -> bool {
    occurrences(text, VERSION_KEY) > 0
}

/// Ignores whatever follows it.
fn first_value<'a, T: Deserialize<'a>>(text: &'a [u8]) -> serde_json::Result<T> {
    T::deserialize(&mut serde_json::Deserializer::from_slice(text))
}

/// Finds the damage that leaves a snapshot valid JSON: figures that contradict each other.
fn check_consistency(snapshot: &Snapshot) -> Result<(), String> {
    require(snapshot.jitstat_snapshot > 0, "there is no format version 0")?;
    // OpenJ9 loses updates, so what comes from its logs need not add up.
    let exact = !snapshot.observed_by.contains(&Source::Log);
    check_tally(&snapshot.total, exact)?;
    snapshot.client_tallies().try_for_each(|tally| check_tally(tally, exact))?;
    let is_in_order = |spans: &Vec<Span>| {
        !spans.is_empty() && spans.iter().flat_map(|span| [span.start, span.end]).is_sorted()
    };
    require(snapshot.intervals.values().all(is_in_order), "a run's `stretches` are out of order")?;
    check_clients(snapshot)
}

fn check_clients(snapshot: &Snapshot) -> Result<(), String> {
    let (mut numbers, mut uids) = (BTreeSet::new(), BTreeSet::new());
    for client in &snapshot.clients {
        let is_new = numbers.insert(client.number) && client.uid.is_none_or(|uid| uids.insert(uid));
        require(is_new, "a client is listed twice")?;
    }
    let mut counts = BTreeMap::new();
    for (sender, table) in snapshot.client_tallies().flat_map(Tally::tables) {
        for (name, row) in &table.types {
            let count: &mut u64 = counts.entry((sender, name)).or_default();
            *count = count.saturating_add(row.count);
            let whole = snapshot.total.table(sender).map_or(0, |table| table.count_of(name));
            require(*count <= whole, "the clients have more than the total")
                .map_err(about(name))?;
        }
    }
    Ok(())
}

fn check_tally(tally: &Tally, exact: bool) -> Result<(), String> {
    tally.tables().try_for_each(|(_, table)| check_table(table, exact))?;
    for (outcome, _, ended) in tally.compilations.iter().flat_map(|all| all.groups()) {
        for measure in [&ended.round_trips, &ended.duration_us] {
            check_measure(measure, ended.count, true).map_err(about(outcome.name()))?;
        }
    }
    check_measure(&tally.encrypted_round_trip_us, u64::MAX, true)
        .map_err(about("encrypted_round_trip_us"))?;
    let Some(timing) = &tally.timing else { return Ok(()) };
    for (name, query) in &timing.queries {
        check_measure(&query.wait_us, u64::MAX, true).map_err(about(name))?;
    }
    check_measure(&timing.first_reply_us, u64::MAX, true).map_err(about("first_reply_us"))
}

fn check_table(table: &Table, exact: bool) -> Result<(), String> {
    for (name, row) in &table.types {
        require(name.len() <= MAX_NAME_BYTES, "the name is too long").map_err(about(name))?;
        if let Some(sizes) = &row.sizes {
            check_measure(sizes, row.count, exact).map_err(about(name))?;
            let covered = !exact || !table.sized || sizes.count == row.count;
            require(covered, "there are fewer sizes than messages").map_err(about(name))?;
        }
    }
    let sums: Option<Vec<u64>> = table.types.values().map(|row| row.bytes()).collect();
    let adds_up = table.bytes.zip(sums).is_none_or(|(bytes, sums)| bytes == total(sums));
    require(adds_up || !exact, "a table's bytes are not the sum of its rows")
}

fn check_measure(measure: &Measure, most_values: u64, exact: bool) -> Result<(), String> {
    let Measure { count, sum, squares, min, max, ref histogram } = *measure;
    require(count <= most_values, "more values were measured than counted")?;
    require(histogram.is_sorted_by(|a, b| a.0 < b.0), "the histogram is out of order")?;
    let in_buckets = total(histogram.iter().map(|&(_, count)| count));
    require(in_buckets <= count, "the histogram holds more values than were counted")?;
    if !exact || sum == u64::MAX || count == u64::MAX {
        return Ok(());
    }
    // A JSON tool may have rounded the squares to a double.
    let least_squares = (sum as f64).powi(2) / count.max(1) as f64 * (1.0 - 1e-9);
    require(
        squares.is_none_or(|squares| squares as f64 >= least_squares),
        "the squares are too small for the sum",
    )?;
    let times_count = |value: u64| u128::from(value) * u128::from(count);
    let possible = times_count(min.unwrap_or(0))..=times_count(max.unwrap_or(u64::MAX));
    require(possible.contains(&sum.into()), "the mean is not between the minimum and the maximum")
}

fn require(holds: bool, contradiction: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(contradiction.to_owned()) }
}

fn about(name: &str) -> impl FnOnce(String) -> String {
    move |contradiction| format!("for {}, {contradiction}", quoted(name))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::catalog::Naming;
    use crate::formats::trace::TraceReader;
    use crate::recorder::{Limits, Recorder};
    use crate::time::Period;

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
        trace.record(&recorder, &Naming::default(), Period::default()).unwrap();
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
        let sorted =
            serde_json::to_string_pretty(&serde_json::to_value(sample()).unwrap()).unwrap();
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
            assert!(
                refusal.contains("\"later\"") && refusal.contains("a newer jitstat"),
                "{refusal}"
            );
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
            assert!(
                refusal.contains("damaged") && refusal.contains(expected),
                "{pointer}: {refusal}"
            );
        }
    }

    #[test]
    fn the_limit_is_exact_and_ends_an_endless_input() {
        let text = to_json(&sample());
        let length = text.len() as u64;
        assert!(read(text.as_bytes(), length).is_ok());
        assert!(matches!(read(text.as_bytes(), length - 1), Err(SnapshotError::TooLarge(_))));
        assert!(
            read(io::repeat(b' '), 1 << 20)
                .unwrap_err()
                .to_string()
                .contains("--max-snapshot-size")
        );
    }
}
