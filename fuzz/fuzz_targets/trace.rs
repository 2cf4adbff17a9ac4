//! Traces, as `--record` and spreadsheets write them.
#![no_main]

use jitstat_core::formats::trace;
use jitstat_core::recorder::Recorder;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if trace::is_trace(input) {
        jitstatd_fuzz::read_trace(input, &Recorder::new(jitstatd_fuzz::LIMITS));
    }
});
