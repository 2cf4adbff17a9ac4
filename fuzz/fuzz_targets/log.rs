//! The tables in OpenJ9's logs.
#![no_main]

use jitstatd::internal::catalog::Naming;
use jitstatd::internal::files::log;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(log) = log::read(input, None, &Naming::default(), jitstatd_fuzz::LIMITS.types) {
        jitstatd_fuzz::assert_reads_back(&log.snapshot);
        jitstatd_fuzz::use_in_every_way(&log.snapshot, &log.snapshot);
    }
});
