//! The batches of one `Record` stream, with 0xfe between them. Each counts whole or not at all.
#![no_main]

use std::sync::Arc;

use jitstat_core::time::Timestamp;
use jitstatd::grpc::Reporter;
use jitstatd::grpc::proto::RecordRequest;
use prost::Message;

const NOW: Timestamp = Timestamp(1_800_000_000_000_000);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let batches = input.split(|&byte| byte == 0xfe).flat_map(RecordRequest::decode);
    let mut accepted = 0;
    let snapshot = jitstatd_fuzz::record(|recorder| {
        let mut reporter = Reporter::new(recorder.clone(), Arc::default(), None);
        let counted = batches.filter(|batch| reporter.record(batch, NOW).is_ok());
        accepted = counted.map(|batch| batch.messages.len()).sum();
    });
    assert_eq!(snapshot.total.messages(), accepted as u64);
});
