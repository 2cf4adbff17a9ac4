//! Recording allocates nothing once its types have been seen. This is a program of its own because
//! it replaces the allocator.

use std::path::Path;

use jitstatd::internal::catalog::{Naming, Role};
use jitstatd::internal::files::trace::TraceReader;
use jitstatd::internal::files::unpack;
use jitstatd::internal::observation::{Observation, Source};
use jitstatd::internal::stats::{Limits, Origin, Recorder};

#[test]
fn recording_real_traffic_again_allocates_nothing() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/tiny/trace.tsv.gz");
    let mut trace = TraceReader::new(unpack::open(&path).unwrap()).unwrap();
    let numbering = Naming::default().declared(&trace.header().edition);
    let recorder = Recorder::new(Limits::default());
    let mut feed = recorder.feed(Origin { source: Source::Grpc, numbering, address: None });
    let mut messages = Vec::new();
    while let Some(row) = trace.next_row().unwrap() {
        // Closing a connection does allocate, to keep its phases.
        if ![Role::ConnectionTerminate, Role::SessionTerminate].contains(&Role::of(row.type_name)) {
            messages
                .push(Observation { type_id: feed.type_named(row.type_name), ..row.observation });
        }
    }

    let mut replay = || {
        messages.chunks(256).for_each(|batch| feed.record(batch));
        messages
            .iter_mut()
            .for_each(|message| message.time_us = message.time_us.map(|us| us + 4_000_000));
    };
    assert!(allocation_counter::measure(&mut replay).count_total > 0);
    assert_eq!(allocation_counter::measure(|| (0..20).for_each(|_| replay())).count_total, 0);
    assert_eq!(recorder.snapshot().total.messages(), 21 * messages.len() as u64);
}
