//! The tables in OpenJ9's logs.
#![no_main]

use jitstat_core::formats::log;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ =
        log::read(input, None, &jitstatd_fuzz::naming(input.len()), jitstatd_fuzz::LIMITS.types);
});
