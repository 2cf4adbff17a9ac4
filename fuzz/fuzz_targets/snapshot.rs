//! Snapshots. One that is accepted must survive being written and read again.
#![no_main]

use jitstat_core::formats::snapshot;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    snapshot::is_snapshot(input);
    if let Ok(accepted) = snapshot::read(input, u64::MAX) {
        let json = snapshot::to_json(&accepted);
        assert_eq!(snapshot::to_json(&snapshot::read(json.as_bytes(), u64::MAX).unwrap()), json);
    }
});
