//! Traces, as `--record` and spreadsheets write them.
#![no_main]

use jitstatd::internal::catalog::Naming;
use jitstatd::internal::files::trace::{self, TraceReader};
use jitstatd::internal::observation::Window;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let (true, Ok(reader)) = (trace::is_trace(input), TraceReader::new(input)) {
        let snapshot = jitstatd_fuzz::record(|recorder| {
            let _ = reader.record(recorder, &Naming::default(), Window::default());
        });
        jitstatd_fuzz::use_in_every_way(&snapshot, &snapshot);
    }
});
