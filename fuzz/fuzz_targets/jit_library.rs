//! A JDK's JIT library.
#![no_main]

use std::io::Cursor;

use jitstat_core::formats::jit_library;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(types) = jit_library::parse(Cursor::new(input)) {
        let names = types.names(17);
        assert_eq!(names[0].as_deref(), Some("compilationCode"));
        assert!(names.iter().all(Option::is_some));
    }
});
