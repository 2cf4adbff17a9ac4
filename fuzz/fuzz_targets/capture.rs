//! pcap and pcapng, packet headers, and TCP reassembly.
#![no_main]

use jitstatd::internal::catalog::Naming;
use jitstatd::internal::source::capture::{self, Options};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let options = Options { reassembly_bytes: 4096, ..Options::default() };
    jitstatd_fuzz::record(|recorder| {
        let _ = capture::read(input, recorder, &Naming::default(), &options);
    });
});
