use std::num::NonZeroU64;

use super::report;
use super::table::MAX_ROWS;
use crate::catalog::{Edition, Naming};
use crate::observation::{Observation, Sender, Source};
use crate::stats::{Limits, Origin, Recorder, Snapshot};

/// Each name is a query and its answer, inside a compilation of one of `clients`.
fn snapshot(names: &[String], clients: u64) -> Snapshot {
    let recorder = Recorder::new(Limits::default());
    let numbering = Naming::default().declared(&Edition::default());
    let mut feed = recorder.feed(Origin { source: Source::Grpc, numbering, address: None });
    let mut time_us = 0;
    for (name, client) in names.iter().zip((1..=clients).cycle()) {
        let senders = [Sender::Client, Sender::Server].into_iter().cycle();
        for (name, sender) in
            ["compilationRequest", name, name, "compilationCode"].iter().zip(senders)
        {
            time_us += 10;
            let (client, type_id) = (NonZeroU64::new(client), feed.type_named(name));
            let sent = Observation::new(sender, type_id, 64);
            feed.record(&[Observation {
                client,
                connection: client,
                time_us: Some(time_us),
                ..sent
            }]);
        }
    }
    drop(feed);
    recorder.snapshot()
}

#[test]
fn a_snapshot_without_messages_says_so() {
    let html = report(&Snapshot::default()).unwrap();
    assert!(html.contains("No messages were seen") && !html.contains("<table"));
}

#[test]
fn users_text_is_escaped_wherever_it_appears() {
    const HOSTILE: &str = "<i>\"'\x1b_x";
    let mut snapshot = snapshot(&[HOSTILE.to_owned()], 1);
    snapshot.notes.insert(format!("note {HOSTILE}"));
    snapshot.losses.insert(format!("loss {HOSTILE}"), 1);
    snapshot.clients[0].address = Some(format!("address {HOSTILE}"));
    let html = report(&snapshot).unwrap();
    assert!(!html.contains("<i>") && !html.contains('\x1b'));
    for place in ["name\">", "note ", "loss ", "address "] {
        assert!(html.contains(&format!(r"{place}&#60;i&#62;&#34;&#39;\u{{1b}}_x")), "{place}");
    }
}

#[test]
fn rows_past_the_limit_are_left_out_and_counted() {
    // The request and the final have a row each, and every other type two.
    let page = |rows: usize| {
        report(&snapshot(&Vec::from_iter((0..rows / 2 - 1).map(|i| format!("t{i}"))), 1)).unwrap()
    };
    assert!(!page(MAX_ROWS).contains("left out"));
    assert!(page(MAX_ROWS + 2).contains("2 lesser rows left out"));
}

#[test]
fn the_most_that_a_recorder_holds_makes_a_page_of_a_few_megabytes() {
    let names: Vec<_> = (0..5000).map(|i| format!("{i:x<250}_query")).collect();
    let html = report(&snapshot(&names, 300)).unwrap();
    assert!(html.len() < 3 << 20, "{}", html.len());
    assert!(html.contains("(overflow)") && html.contains("more, folded"));
}
