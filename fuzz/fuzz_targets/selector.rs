//! The language of `--tracepoints`.
#![no_main]

use jitstatd::log::Selection;

libfuzzer_sys::fuzz_target!(|spec: &str| {
    if spec.parse::<Selection>().is_ok() {
        assert_eq!(format!("{spec},all").parse::<Selection>(), "all".parse(), "the last one wins");
    }
});
