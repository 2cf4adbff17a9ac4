//! The file of `--types`.
#![no_main]

use jitstat_core::catalog::{Edition, Naming};
use jitstat_core::formats::type_file;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(types) = type_file::parse(input) {
        let naming = Naming { types: Some(types), ..Naming::default() };
        for numbering in [naming.declared(&Edition::default()), naming.unstated(Some(8))] {
            for name in (0..=numbering.last_id()).filter_map(|id| numbering.name(id)) {
                assert!(numbering.id(name).is_some(), "{name} has no id");
            }
        }
    }
});
