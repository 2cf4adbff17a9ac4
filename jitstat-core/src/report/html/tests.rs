use std::num::NonZeroU64;

use super::grid::Axis;
use super::{LivePage, MAX_ROWS, PageQuery, saved};
use crate::catalog::{Edition, Naming};
use crate::observation::{Observation, Sender, Source};
use crate::recorder::{Limits, Origin, Recorder};
use crate::report::ViewOptions;
use crate::report::view::grid::{Cell, Unit};
use crate::snapshot::{Measure, Snapshot};
use crate::time::{Span, Timestamp};

fn report(snapshot: &Snapshot) -> anyhow::Result<String> {
    saved(snapshot, &ViewOptions::default())
}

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
                time: Some(Timestamp(time_us)),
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
    assert!(html.contains("0 messages") && !html.contains("<table"));
}

#[test]
fn users_text_is_escaped_wherever_it_appears() {
    const HOSTILE: &str = "<i>\"'\x1b\n_x";
    let mut snapshot = snapshot(&[HOSTILE.to_owned()], 1);
    snapshot.notes.insert(format!("note {HOSTILE}"));
    snapshot.clients[0].address = Some(format!("address {HOSTILE}"));
    let html = report(&snapshot).unwrap();
    assert!(!html.contains("<i>") && !html.contains('\x1b'));
    for place in [">", "note ", "address "] {
        assert!(html.contains(&format!(r"{place}&#60;i&#62;&#34;&#39;\u{{1b}}\n_x")), "{place}");
    }
}

#[test]
fn rows_past_the_limit_are_folded() {
    // The request or the final has a row too.
    let page = |rows: usize| {
        report(&snapshot(&Vec::from_iter((0..rows - 1).map(|i| format!("t{i}"))), 1)).unwrap()
    };
    assert!(!page(MAX_ROWS).contains("other type"));
    assert!(page(MAX_ROWS + 2).contains("2 other types"));
}

#[test]
fn the_most_that_a_recorder_holds_makes_a_page_of_a_few_megabytes() {
    let names: Vec<_> = (0..5000).map(|i| format!("{i:x<250}_query")).collect();
    let html = report(&snapshot(&names, 300)).unwrap();
    assert!(html.len() < 12 << 20, "{}", html.len());
    assert!(html.contains("lesser types cannot be opened here; --type shows"));
    assert!(html.contains("(overflow)") && html.contains(" folded"));
}

#[test]
fn a_small_histogram_has_values_tells_small_bins_apart_and_reaches_its_largest() {
    let histogram = vec![(16, 20_000), (100, 1), (1000, 10), (70_000, 100)];
    let (min, max) = (Some(16), Some(70_000));
    let sizes = Measure { count: 20_111, min, max, histogram, ..Measure::default() };
    let cell = Cell::distribution(Some(&sizes), Unit::Bytes);
    let axis = Axis::holding([&cell].into_iter()).unwrap();
    assert_eq!(axis.labels(2), ["16 B", "2 KiB", "256 KiB"]);
    let marks = axis.plot(&cell).unwrap().marks;
    assert_eq!(marks[3].title, "64 KiB to under 128 KiB: 100 (0.5%)");
    let heights = Vec::from_iter(marks.iter().map(|it| it.path.split(['-', 'h']).nth(1).unwrap()));
    assert_eq!(heights, ["100", "7", "24", "47"]);
}

/// The page at `second`, when each of two clients has had `compilations`, and what it read.
fn live(page: &LivePage, query: &str, second: u64, compilations: usize) -> String {
    let now = Timestamp(second * 1_000_000);
    let mut reading = snapshot(&vec!["query".to_owned(); 2 * compilations], 2);
    reading.set_run("run", Span { start: Timestamp(0), end: now });
    reading.span = Some(Span { start: Timestamp(0), end: now });
    let query: PageQuery = serde_json::from_str(query).unwrap();
    page.render(&query, &reading, now).unwrap()
}

#[test]
fn a_live_page_suggests_a_type_for_a_misspelt_one() {
    let page = LivePage::new(&ViewOptions::default(), Vec::new());
    assert!(live(&page, r#"{"type": "qeury"}"#, 1, 1).contains("the nearest are query"));
}

#[test]
fn rates_are_of_what_is_shown_and_of_a_recent_interval() {
    let page = LivePage::new(&ViewOptions::default(), Vec::new());
    let compilation_rate = |query, second, compilations| {
        let html = live(&page, query, second, compilations);
        html.split(r#"class="figure">"#).nth(1).unwrap().split('<').next().unwrap().to_owned()
    };
    let readings = [(1, 10), (3, 50), (3, 51), (5, 50), (500, 90)];
    for (query, expected) in
        [("{}", ["-", "40", "40", "0", "-"]), (r#"{"client": 2}"#, ["-", "20", "20", "0", "-"])]
    {
        assert_eq!(
            readings.map(|(second, count)| compilation_rate(query, second, count)),
            expected
        );
    }
}
