use std::num::NonZeroU64;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::catalog::{Protocol, Release};
use crate::formats::in_memory::encode;
use crate::formats::trace::TraceReader;
use crate::observation::{Observation, Sender, Source};
use crate::recorder::{Feed, Origin};

fn trace(traffic: impl FnOnce(&dyn Fn(Arc<Numbering>) -> Feed)) -> String {
    encode(TraceEncoder::default(), |recorder| {
        traffic(&|numbering| {
            recorder.feed(Origin { source: Source::Relay, numbering, address: None })
        });
    })
}

fn stated(naming: &Naming, minor: u16) -> Arc<Numbering> {
    naming.stated(Protocol { major: 1, minor }, Some(8), Some(8))
}

fn message(type_id: u32) -> Observation {
    Observation::new(Sender::Client, type_id, 32)
}

#[test]
fn unknown_cells_are_empty_and_the_first_line_settles_1_53() {
    let naming = Naming { release: Release::named("0.41").ok(), ..Naming::default() };
    let request = Observation {
        connection: NonZeroU64::new(9),
        time: Some(Timestamp(1_798_197_202_000_007)),
        level: Some(Level::Hot),
        ..message(6)
    };
    let failure = Observation { status: Some(52), ..Observation::new(Sender::Server, 1, 48) };
    let expected = format!(
        "# protocol=1.53 java=8 release=0.41.0 start=2026-12-25T11:13:22.000007Z complete=no\n{HEADING}\n\
         0\t0\t1\tclient\tcompilationRequest\t32\thot\t\n\
         \t\t\tserver\tcompilationFailure\t48\t\t52\n# complete=yes\n"
    );
    assert_eq!(trace(|feed| feed(stated(&naming, 53)).record(&[request, failure])), expected);
}

/// So many `clientSessionTerminate` come before the first message that states a version.
fn learning_after(rows: usize) -> String {
    trace(|feed| {
        let pending = Naming::default().unstated(None).pending();
        feed(pending.clone()).record(&vec![message(10); rows]);
        let learnt = stated(&Naming::default(), 89);
        if rows <= MAX_HELD_ROWS {
            pending.settle(&learnt);
        }
        feed(learnt).record(&[message(8)]);
    })
}

#[test]
fn rows_wait_for_the_numbering_up_to_a_limit() {
    let held = learning_after(MAX_HELD_ROWS);
    assert!(held.starts_with("# protocol=1.89 java=8 "));
    assert_eq!(held.matches("clientSessionTerminate").count(), MAX_HELD_ROWS);

    let late = learning_after(2 * MAX_HELD_ROWS);
    assert!(late.starts_with("# numbering=unknown "));
    assert_eq!(late.matches("\t#0010\t").count(), 2 * MAX_HELD_ROWS);
    assert!(late.contains("# protocol=1.89 java=8\n\t\t\tclient\tcompilationRequest\t32\t\t\n"));
}

#[test]
fn an_id_of_another_version_cannot_be_read_as_one_of_the_stated_version() {
    let text = trace(|feed| {
        feed(stated(&Naming::default(), 89)).record(&[message(8), message(999)]);
        feed(stated(&Naming::default(), 400)).record(&[message(100)]);
    });
    let types: Vec<_> = text.lines().skip(2).filter_map(|row| row.split('\t').nth(4)).collect();
    assert_eq!(types, ["compilationRequest", "#0999", "#0100?"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_name_reads_back_as_it_was(name in "[a-c \t\r\n\"\\\\#,\u{1b}\u{a0}\u{202e}é]{1,64}") {
        let text = trace(|feed| {
            let mut feed = feed(Naming::default().declared(&Edition::default()));
            let type_id = feed.type_named(&name);
            feed.record(&[message(type_id)]);
        });
        let mut reader = TraceReader::new(text.as_bytes()).unwrap();
        let row = reader.next_row().unwrap().unwrap();
        prop_assert_eq!((row.type_name, row.observation.bytes), (&*name, 32));
        prop_assert!(reader.next_row().unwrap().is_none());
    }
}
