//! The batches of one `Record` stream, with 0xfe between them. Each counts whole or not at all.
#![no_main]

use std::sync::Arc;

use jitstatd::internal::source::grpc::Session;

const NOW_US: u64 = 1_800_000_000_000_000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let batches = input.split(|&byte| byte == 0xfe);
    let mut accepted = 0;
    let snapshot = jitstatd_fuzz::record(|recorder| {
        let mut session = Session::new(recorder.clone(), Arc::default(), None);
        accepted = batches.filter_map(|batch| session.record(batch, NOW_US).ok()).sum();
    });
    assert_eq!(snapshot.total.messages(), accepted as u64);
});
