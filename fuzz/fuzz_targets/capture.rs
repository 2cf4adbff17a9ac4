//! pcap and pcapng, packet headers, tunnels, fragments, copies and TCP reassembly.
#![no_main]

use jitstatd::capture::{self, CaptureOptions};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if !capture::is_capture(input) {
        capture::misread(input);
        return;
    }
    let options = CaptureOptions { reassembly_bytes: 4096, ..CaptureOptions::default() };
    jitstatd_fuzz::record(|recorder| {
        let _ = capture::read(input, recorder, &jitstatd_fuzz::naming(input.len()), &options);
    });
});
