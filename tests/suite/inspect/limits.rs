//! Past the limits, and between two readings.

use std::num::NonZeroU64;
use std::sync::Arc;

use jitstat_core::catalog::{Edition, Naming};
use jitstat_core::observation::{Method, Observation, Sender, Source};
use jitstat_core::recorder::{Feed, Limits, Origin, Recorder};
use jitstat_core::report::{Format, ViewOptions};
use jitstatd::tap::Tap;

use super::recording::{methods, render, repeats, sum, words};
use super::requests::{BodyItem, BodyWriter, CODE_ID, JavaClass, REQUEST_ID};

const QUERY_ID: u16 = 34;

fn recorder(limits: Limits) -> (Arc<Recorder>, Feed) {
    let edition = Edition::try_from("protocol=1.89 java=8".to_owned()).unwrap();
    let (recorder, numbering) = (Recorder::new(limits), Naming::default().declared(&edition));
    let feed = recorder.feed(Origin { source: Source::Grpc, numbering, address: None });
    (recorder, feed)
}

/// Of 10 bytes, on a connection of the client's own.
fn sent(client: u64, sender: Sender, type_id: u16) -> Observation {
    let client = NonZeroU64::new(client);
    Observation { client, connection: client, ..Observation::new(sender, type_id.into(), 10) }
}

fn request(client: u64, method: &str) -> Observation {
    let method = Some(Method::named(method).into());
    Observation { method, ..sent(client, Sender::Client, REQUEST_ID) }
}

fn query(client: u64, key: u64) -> Observation {
    Observation { digest: NonZeroU64::new(key), ..sent(client, Sender::Server, QUERY_ID) }
}

fn compile(feed: &mut Feed, client: u64, method: &str, queries: u64) {
    feed.record(&[request(client, method)]);
    for key in 1..=queries {
        feed.record(&[query(client, key), sent(client, Sender::Client, QUERY_ID)]);
    }
    feed.record(&[sent(client, Sender::Server, CODE_ID)]);
}

#[test]
fn the_costliest_methods_stay_and_totals_stay_exact() {
    let (recorder, mut feed) = recorder(Limits { methods: 40, clients: 2, ..Limits::default() });
    compile(&mut feed, 1, "early", 50);
    compile(&mut feed, 1, "returning", 0);
    let earlier = recorder.snapshot();
    for index in 0..1000 {
        compile(&mut feed, 1 + index % 2, &format!("cheap{index}"), 1 + index % 3);
    }
    compile(&mut feed, 1, "returning", 30);
    compile(&mut feed, 3, "last", 20);

    let snapshot = recorder.snapshot();
    let table = methods(&snapshot);
    assert!((30..=44).contains(&table.len()), "{table:?}");
    let row = |name: &str| table.iter().find(|row| row[1] == name).unwrap().join(" ");
    assert_eq!(row("early"), "1 early 1 0 102 1020  false ");
    assert_eq!(row("returning"), "1 returning 1 0 62 620  true ");
    assert_eq!(row("last"), "3 last 1 0 42 420  false ");
    for (snapshot, compilations) in [(&snapshot, 1004), (&snapshot.since(&earlier).unwrap(), 1002)]
    {
        let table = methods(snapshot);
        assert_eq!(sum(&table, "compilations"), compilations);
        assert_eq!(sum(&table, "messages"), snapshot.total.messages());
    }
    let summary = words(&render(&snapshot, Format::Summary, ViewOptions::default()));
    assert!(summary.contains("62 620 B or more") && summary.contains("--max-methods"), "{summary}");
}

#[test]
fn repeats_become_a_lower_bound_once_queries_are_forgotten() {
    let (recorder, mut feed) = recorder(Limits::default());
    let mut ask = |keys: std::ops::Range<u64>| {
        let alone = |key| Observation { connection: None, ..query(1, key) };
        feed.record(&Vec::from_iter(keys.map(alone)));
        let snapshot = recorder.snapshot();
        let counted = *snapshot.total.inspection.as_ref().unwrap().repeats.values().next().unwrap();
        (counted.of_client.count, counted.uncertain, snapshot)
    };
    assert_eq!(ask(1..300_000).1, 0);
    assert_eq!(ask(1..2).0, 1);
    ask(300_000..500_000);
    // The first was asked lately, and the second long ago.
    let (count, uncertain, snapshot) = ask(1..3);
    assert!(count == 2 && uncertain > 2, "{count} {uncertain}");
    assert_eq!(repeats(&snapshot)[1][1], "500002");
    let summary = words(&render(&snapshot, Format::Summary, ViewOptions::default()));
    assert!(summary.contains("repeats are a lower bound"), "{summary}");
}

#[test]
fn compilations_side_by_side_each_know_their_own_queries() {
    let (recorder, mut feed) = recorder(Limits::default());
    let on =
        |connection, message| Observation { connection: NonZeroU64::new(connection), ..message };
    feed.record(&[on(1, request(1, "a")), on(2, request(1, "b")), on(3, request(2, "c"))]);
    feed.record(&[1, 2, 1, 2].map(|connection| on(connection, query(1, 5))));
    feed.record(&[on(3, query(2, 5))]);
    assert_eq!(repeats(&recorder.snapshot())[1][1..4], ["5", "3", "2"]);
}

#[test]
fn a_compilation_counts_from_its_request_on_even_if_it_never_ends() {
    let recorder = Recorder::new(Limits::default());
    recorder.set_inspects(true);
    let tap = Tap::new(&recorder, &Naming::default(), Source::Relay);
    let (writer, mut connection) = (BodyWriter::default(), tap.open(([127, 0, 0, 1], 1).into()));
    let frames = [
        writer.request(&JavaClass::new(64, "a/B", &["c"]).request(1)),
        writer.frame(QUERY_ID, &[BodyItem::Pointer(64)]),
    ];
    connection.bytes(Sender::Client, &frames[0], None);
    connection.bytes(Sender::Server, &frames[1], None);
    let expected = format!("1 a/B.c()V 1 0 2 {}", frames.concat().len());
    assert_eq!(methods(&recorder.snapshot())[1][..6].join(" "), expected);
    drop(connection);
    let failed = expected.replace("V 1 0", "V 1 1");
    assert_eq!(methods(&recorder.snapshot())[1][..6].join(" "), failed);
}
