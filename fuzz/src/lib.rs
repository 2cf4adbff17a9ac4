//! What the fuzz targets share.

use std::sync::Arc;

use jitstat_core::catalog::{Naming, Release};
use jitstat_core::formats::trace::TraceReader;
use jitstat_core::recorder::{Limits, Recorder};
use jitstat_core::snapshot::Snapshot;
use jitstat_core::time::Period;

/// So low that short inputs pass them.
pub const LIMITS: Limits = Limits { types: 24, clients: 3, connections: 4, methods: 8 };

/// Comparing all releases takes longer than parsing an input, so most inputs are given one.
pub fn naming(choice: usize) -> Naming {
    match choice % 32 {
        31 => Naming::default(),
        _ => Naming { release: Release::named("0.56").ok(), java: Some(8), types: None },
    }
}

pub fn record(source: impl FnOnce(&Arc<Recorder>)) -> Snapshot {
    let recorder = Recorder::new(LIMITS);
    source(&recorder);
    recorder.snapshot()
}

/// Whether the whole trace was accepted.
pub fn read_trace(input: &[u8], recorder: &Arc<Recorder>) -> bool {
    let reader = TraceReader::new(input);
    reader.and_then(|it| it.record(recorder, &naming(input.len()), Period::default())).is_ok()
}
