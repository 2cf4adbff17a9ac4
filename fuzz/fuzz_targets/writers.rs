//! The trace and timeline writers, fed from a trace. What they write must be readable.
#![no_main]

#[path = "../../jitstat-core/src/formats/in_memory.rs"]
mod in_memory;

use jitstat_core::formats::encoder;
use jitstat_core::formats::timeline::{TimelineCut, TimelineEncoder, TimelineFormat};
use jitstat_core::formats::trace::TraceEncoder;
use jitstat_core::{conversation, recorder, time};
use jitstatd_fuzz::{read_trace, record};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut messages = 0;
    let mut play = |recorder: &_| {
        read_trace(input, recorder);
        messages = recorder.snapshot().total.messages();
    };
    let timeline = |format| TimelineEncoder::new(format, TimelineCut::default());
    match input.len() % 3 {
        0 => drop(in_memory::encode(timeline(TimelineFormat::Text), play)),
        1 => drop(in_memory::encode(timeline(TimelineFormat::Perfetto), play)),
        _ => {
            let trace = in_memory::encode(TraceEncoder::default(), &mut play);
            let read =
                record(|recorder| assert!(read_trace(trace.as_bytes(), recorder), "{trace}"));
            assert_eq!(read.total.messages(), messages);
        }
    }
});
