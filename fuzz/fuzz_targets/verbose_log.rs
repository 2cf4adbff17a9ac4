//! The file of `--method-names`.
#![no_main]

use jitstat_core::formats::verbose_log::VerboseLog;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = VerboseLog::default().read(input);
});
