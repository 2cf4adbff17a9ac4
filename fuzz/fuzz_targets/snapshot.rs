//! One snapshot, or two with a zero byte between them.
#![no_main]

use jitstatd::internal::files::snapshot;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut read = input.split(|&byte| byte == 0).map(|json| snapshot::read(json, u64::MAX).ok());
    if let Some(first) = read.next().flatten() {
        jitstatd_fuzz::assert_reads_back(&first);
        jitstatd_fuzz::use_in_every_way(&first, read.next().flatten().as_ref().unwrap_or(&first));
    }
});
