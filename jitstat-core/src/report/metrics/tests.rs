use std::collections::BTreeMap;
use std::num::NonZeroU64;

use prometheus_client::encoding::prometheus_protobuf::prometheus_data_model::MetricFamily;
use proptest::prelude::*;
use prost::Message;
use strum::VariantArray;

use super::Exposition::{OpenMetrics, Protobuf, Text};
use super::*;
use crate::catalog::Naming;
use crate::observation::Sender::{Client, Server};
use crate::observation::{Observation, Sender, Source};
use crate::recorder::{Limits, Origin, Recorder};
use crate::snapshot::{Loss, SIZES_MEASURED};
use crate::time::{Span, Timestamp};

/// One client's messages on one connection: (time in microseconds, sender, type, bytes).
fn recorded(messages: &[(u64, Sender, &str, u32)]) -> Snapshot {
    let recorder = Recorder::new(Limits::default());
    let numbering = Naming::default().unstated(None);
    let mut feed = recorder.feed(Origin { source: Source::Trace, numbering, address: None });
    for &(time_us, sender, name, bytes) in messages {
        let (client, connection) = (NonZeroU64::new(1), NonZeroU64::new(1));
        let message = Observation::new(sender, feed.type_named(name), bytes);
        feed.record(&[Observation {
            client,
            connection,
            time: Some(Timestamp(time_us)),
            ..message
        }]);
    }
    recorder.snapshot()
}

fn compilation() -> Snapshot {
    recorded(&[
        (0, Client, "compilationRequest", 1000),
        (200, Server, "VM_getVMInfo", 32),
        (250, Client, "VM_getVMInfo", 33),
        (2_000, Server, "compilationCode", 20_000_000),
        (3_000, Client, "compilationRequest", 500),
    ])
}

fn text(snapshot: &Snapshot, exposition: Exposition) -> String {
    String::from_utf8(render(snapshot, 0, &Process::default(), exposition).unwrap()).unwrap()
}

fn assert_has(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(text.lines().any(|found| found == *line), "no {line} in\n{text}");
    }
}

#[test]
fn counters_and_gauges_follow_the_messages() {
    for exposition in [Exposition::Text, Exposition::OpenMetrics] {
        let text = text(&compilation(), exposition);
        assert_eq!(text.ends_with("# EOF\n"), exposition == Exposition::OpenMetrics);
        let expected = [
            r#"jitstat_messages_total{sender="client",type="compilationRequest"} 2"#,
            r#"jitstat_traffic_bytes_total{sender="client"} 1533"#,
            r#"jitstat_compilation_requests_total{level="unknown"} 2"#,
            r#"jitstat_compilations_total{outcome="code"} 1"#,
            r#"jitstat_phase_seconds_total{phase="server"} 0.00195"#,
            r#"jitstat_phase_seconds_total{phase="queries"} 0.00005"#,
            r#"jitstat_phase_seconds_total{phase="other"} 0.001"#,
            r#"jitstat_queries_total{type="VM_getVMInfo"} 1"#,
            r#"jitstat_query_wait_seconds_total{type="VM_getVMInfo"} 0.00005"#,
            "jitstat_compilations_in_flight 1",
            "jitstat_open_connections 1",
            "jitstat_connected_clients 1",
            "jitstat_clients_seen_total 1",
        ];
        assert_has(&text, &expected);
    }
}

#[test]
fn sizes_and_histograms_are_absent_without_the_feature() {
    let text = text(&compilation(), Exposition::Text);
    if !SIZES_MEASURED {
        return assert!(
            !text.contains("histogram") && !text.contains("jitstat_message_"),
            "{text}"
        );
    }
    let expected = [
        r#"jitstat_message_bytes_total{sender="client",type="compilationRequest"} 1500"#,
        r#"jitstat_message_size_bytes_bucket{sender="server",le="32"} 1"#,
        r#"jitstat_message_size_bytes_bucket{sender="client",le="32"} 0"#,
        r#"jitstat_message_size_bytes_bucket{sender="server",le="1.6777216e+07"} 1"#,
        r#"jitstat_message_size_bytes_bucket{sender="server",le="+Inf"} 2"#,
        r#"jitstat_query_round_trip_seconds_bucket{le="2.5e-05"} 0"#,
        r#"jitstat_query_round_trip_seconds_bucket{le="5e-05"} 1"#,
        "jitstat_first_reply_seconds_sum 0.0002",
        r#"jitstat_compilation_duration_seconds_sum{outcome="code"} 0.002"#,
    ];
    assert_has(&text, &expected);
}

#[test]
fn rare_events_start_from_zero_and_unmeasured_things_are_absent() {
    let text = text(&recorded(&[]), Exposition::Text);
    for loss in Loss::VARIANTS {
        assert_has(&text, &[&format!("jitstat_losses_total{{kind=\"{}\"}} 0", loss.key())]);
    }
    let expected = [
        r#"jitstat_compilations_total{outcome="crash"} 0"#,
        r#"jitstat_compilation_failures_total{reason="version_mismatch"} 0"#,
    ];
    assert_has(&text, &expected);
    assert!(!text.contains("jitstat_phase") && !text.contains("process_"), "{text}");
}

#[test]
fn a_failure_status_is_named_by_the_release_of_the_traffic() {
    let mut snapshot = compilation();
    snapshot.total.compilations.as_mut().unwrap().other_statuses.insert(24, 3);
    for (edition, name) in [("protocol=1.89", "compilationILGenFailure"), ("", "")] {
        snapshot.numberings = [(edition.to_owned().try_into().unwrap(), [].into())].into();
        let line =
            format!(r#"jitstat_compilation_failure_statuses_total{{status="24",name="{name}"}} 3"#);
        assert_has(&text(&snapshot, Exposition::Text), &[&line]);
    }
}

#[test]
fn totals_that_lack_messages_are_marked() {
    let mut snapshot = compilation();
    assert_has(&text(&snapshot, Exposition::Text), &[r#"jitstat_partial{sender="client"} 0"#]);
    snapshot.observed_by.insert(Source::Capture);
    snapshot.losses.insert(Loss::DroppedPackets.key().to_owned(), 7);
    let expected = [
        r#"jitstat_partial{sender="client"} 1"#,
        r#"jitstat_partial{sender="server"} 1"#,
        r#"jitstat_losses_total{kind="dropped_packets"} 7"#,
    ];
    assert_has(&text(&snapshot, Exposition::Text), &expected);
}

#[test]
fn only_the_clients_seen_last_have_series_and_only_when_asked() {
    let mut snapshot = compilation();
    assert!(!text(&snapshot, Exposition::Text).contains("jitstat_client_"));
    let first = snapshot.clients.remove(0);
    for (number, last_seen) in [(1, 30), (2, 10), (3, 20)] {
        let mut client = first.clone();
        (client.number, client.uid) = (number, Some(70 + number));
        (client.address, client.seen) =
            (Some("a\"b".to_owned()), Some(Span::at(Timestamp(last_seen))));
        snapshot.clients.push(client);
    }
    let body = render(&snapshot, 2, &Process::default(), Exposition::Text).unwrap();
    let text = String::from_utf8(body).unwrap();
    let expected = [
        r#"jitstat_client_messages_total{client="1",uid="71",address="a\"b",sender="client"} 3"#,
        r#"jitstat_client_traffic_bytes_total{client="3",uid="73",address="a\"b",sender="client"} 1533"#,
        r#"jitstat_client_compilation_requests_total{client="3",uid="73",address="a\"b"} 2"#,
        r#"jitstat_client_compilations_total{client="3",uid="73",address="a\"b",outcome="code"} 1"#,
        r#"jitstat_client_query_wait_seconds_total{client="3",uid="73",address="a\"b"} 0.00005"#,
        "jitstat_clients_omitted 1",
    ];
    assert_has(&text, &expected);
    assert_eq!(text.lines().filter(|line| line.starts_with("jitstat_client_")).count(), 2 * 13);
}

#[test]
fn a_name_stays_text_and_keeps_its_own_series() {
    let snapshot = recorded(&[(0, Client, "a\"} 9\n\x1b", 1), (0, Client, "a\"} 9\\n\x1b", 1)]);
    let expected = [
        r#"jitstat_messages_total{sender="client",type="a\"} 9\\n\\u{1b}"} 1"#,
        r#"jitstat_messages_total{sender="client",type="a\"} 9\\\\n\\u{1b}"} 1"#,
    ];
    assert_has(&text(&snapshot, Exposition::Text), &expected);
}

#[test]
fn the_largest_counts_of_a_resumed_file_do_not_overflow() {
    let mut snapshot = compilation();
    let first_reply = &mut snapshot.total.timing.as_mut().unwrap().first_reply_us;
    first_reply.histogram = vec![(0, u64::MAX), (1, u64::MAX), (u64::MAX, u64::MAX)];
    assert!(!text(&snapshot, Exposition::Text).contains("NaN"));
    render(&snapshot, 0, &Process::default(), Exposition::Protobuf).unwrap();
}

#[test]
fn the_manual_lists_every_metric() {
    let process = Process {
        start_time_seconds: Some(1.0),
        cpu_seconds: Some(1.0),
        resident_bytes: Some(1),
        virtual_bytes: Some(1),
        open_files: Some(1),
        max_files: Some(1),
        threads: Some(1),
    };
    let mut snapshot = compilation();
    snapshot.total.compilations.as_mut().unwrap().other_statuses.insert(12, 1);
    let text = String::from_utf8(render(&snapshot, 1, &process, Exposition::Text).unwrap());
    let manual = include_str!("../../../../docs/reference/metrics.md");
    for line in text.unwrap().lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let (name, _) = line.split_once(' ').unwrap();
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}

/// The count in each native bucket of the first series of a family, by index.
fn native_buckets(snapshot: &Snapshot, name: &str) -> Option<BTreeMap<i32, i64>> {
    let body = render(snapshot, 0, &Process::default(), Exposition::Protobuf).unwrap();
    let mut rest = &body[..];
    let mut families = std::iter::from_fn(|| MetricFamily::decode_length_delimited(&mut rest).ok());
    let histogram = families.find(|f| f.name == name)?.metric.swap_remove(0).histogram?;
    assert_eq!(histogram.schema, 3);
    let (mut index, mut count, mut deltas) = (0, 0, histogram.positive_delta.iter());
    let mut buckets = BTreeMap::new();
    for span in histogram.positive_span {
        index += span.offset;
        for delta in deltas.by_ref().take(span.length as usize) {
            count += delta;
            buckets.insert(index, count);
            index += 1;
        }
    }
    Some(buckets)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: prop::test_runner::RngSeed::Fixed(6), ..ProptestConfig::default() })]

    /// Sizes below 256 are kept exactly, and bucket `i` ends at the 8th root of 2^i.
    #[test]
    fn a_size_is_in_the_native_bucket_that_holds_it(sizes in prop::collection::vec(1..256u32, 0..60)) {
        let mut expected = BTreeMap::new();
        for &size in &sizes {
            let index = (0..).find(|&index| u128::from(size).pow(8) <= 1 << index).unwrap();
            *expected.entry(index).or_default() += 1;
        }
        let messages: Vec<_> = sizes.iter().map(|&size| (0, Client, "answer", size)).collect();
        let buckets = native_buckets(&recorded(&messages), "jitstat_message_size_bytes");
        prop_assert_eq!(buckets, SIZES_MEASURED.then_some(expected));
    }
}

const PROTOBUF: &str =
    "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited";
const PROMETHEUS_2: &str = "application/openmetrics-text;version=1.0.0,\
        application/openmetrics-text;version=0.0.1;q=0.75,text/plain;version=0.0.4;q=0.5,*/*;q=0.1";
const PROMETHEUS_3: &str = "application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.5,\
        application/openmetrics-text;version=0.0.1;q=0.4,\
        text/plain;version=1.0.0;escaping=allow-utf-8;q=0.3,text/plain;version=0.0.4;q=0.2,*/*;q=0.1";

#[test]
fn the_heaviest_format_that_is_known_wins() {
    for (accept, expected) in [
        ("", Text),
        ("*/*", Text),
        ("application/json", Text),
        ("text/html,application/xml;q=0.9,*/*;q=0.8", Text),
        (PROMETHEUS_2, OpenMetrics),
        (PROMETHEUS_3, OpenMetrics),
        (&format!("{PROTOBUF},{PROMETHEUS_2}"), Protobuf),
        (&format!("{PROMETHEUS_3},{PROTOBUF};q=0.6"), Protobuf),
        (&format!("{PROTOBUF};q=0.1, text/plain;q=0.2"), Text),
        (&format!("{PROTOBUF};q=0"), Text),
        (&format!("{PROTOBUF};q=NaN"), Text),
        (&PROTOBUF.replace("delimited", "text"), Text),
        ("application/openmetrics-text;version=2.0.0", Text),
        ("Application/OpenMetrics-Text ; Version=\"1.0.0\" ; Q=0.5", OpenMetrics),
        (";;,=,;q=", Text),
    ] {
        assert_eq!(Exposition::accepted(accept), expected, "{accept}");
    }
}
