//! The batches of one `Record` stream, with 0xfe between them. Each counts whole or not at all.
#![no_main]

use std::sync::Arc;

use jitstat_core::time::Timestamp;
use jitstatd::grpc::{Batch, HeaderCache, RecordSession};

const NOW: Timestamp = Timestamp(1_800_000_000_000_000);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let batches = input.split(|&byte| byte == 0xfe).map(|bytes| Batch(bytes.to_vec().into()));
    let mut accepted = 0;
    let snapshot = jitstatd_fuzz::record(|recorder| {
        let headers = Arc::new(HeaderCache::new(Arc::default(), 1 << 20));
        let mut session = RecordSession::new(recorder.clone(), headers, None);
        accepted = batches.filter_map(|batch| session.record(&batch, NOW).ok()).sum();
    });
    assert_eq!(snapshot.total.messages(), accepted as u64);
});
