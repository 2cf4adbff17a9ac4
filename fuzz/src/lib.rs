//! What the fuzz targets do with whatever a parser accepts.

use std::path::Path;
use std::sync::Arc;

use clap::ValueEnum;
use jitstatd::internal::files::{snapshot, trace_writer};
use jitstatd::internal::report::diff::{self, Comparison, Run};
use jitstatd::internal::report::metrics::{self, Exposition, Process};
use jitstatd::internal::report::{self, Format, ReportOptions, Setting};
use jitstatd::internal::stats::{Limits, Loss, Recorder, Snapshot};
use jitstatd::internal::timeline::spool::{Output, Quota, Sink};
use jitstatd::internal::timeline::{self, Cut};

/// So low that short inputs pass them.
pub const LIMITS: Limits = Limits { types: 24, clients: 3, connections: 4 };

/// Counts what `source` feeds, with a trace and a timeline attached. They may lose nothing, and
/// the snapshot must survive its own file format.
pub fn record(source: impl FnOnce(&Arc<Recorder>)) -> Snapshot {
    let recorder = Recorder::new(LIMITS);
    let sink = || Sink::new(Output::create(Path::new("/dev/null")).unwrap(), u64::MAX);
    let writers = [
        trace_writer::start(&recorder, sink(), Quota::OFFLINE),
        timeline::start(
            &recorder,
            timeline::Format::Perfetto,
            Cut::default(),
            sink(),
            Quota::OFFLINE,
        ),
    ];
    source(&recorder);
    for writer in writers.map(Result::unwrap) {
        writer.close(None);
        writer.wait(None).unwrap();
    }
    let losses = [Loss::TraceRecords, Loss::TimelineRecords];
    assert_eq!(losses.map(|loss| recorder.losses().get(loss)), [0, 0]);
    let recorded = recorder.snapshot();
    assert_reads_back(&recorded);
    recorded
}

pub fn assert_reads_back(written: &Snapshot) {
    let json = snapshot::to_json(written);
    assert_eq!(snapshot::to_json(&snapshot::read(json.as_bytes(), u64::MAX).unwrap()), json);
}

/// Merges, subtracts, compares and renders. Any of them may refuse, but none may panic.
pub fn use_in_every_way(first: &Snapshot, second: &Snapshot) {
    let merged = Snapshot::merge([first.clone(), second.clone()]).ok();
    let resumed = Snapshot::resumed(first, second.clone(), LIMITS.clients);
    let interval = resumed.since(first).ok().or(second.since(first).ok());
    for snapshot in [first, &resumed].into_iter().chain(&merged).chain(&interval) {
        render(snapshot, second);
    }
    let run = |snapshot: &Snapshot| Run { label: "run".into(), snapshot: snapshot.clone() };
    let (before, after) = ([run(first)], [run(second), run(&resumed)]);
    if let Ok(comparison) = Comparison::new(&before, &after, diff::Options::default()) {
        for &format in diff::Format::value_variants() {
            let _ = comparison.render(format, false);
        }
    }
}

fn render(snapshot: &Snapshot, previous: &Snapshot) {
    for (format, client) in
        Format::value_variants().chunks(1).flat_map(|f| [(f, None), (f, Some("1"))])
    {
        let options = ReportOptions { client: client.map(Into::into), ..ReportOptions::default() };
        let setting = Setting { default_formats: format, color: false, previous: Some(previous) };
        let _ = report::render(snapshot, &options, setting);
    }
    for exposition in [Exposition::Text, Exposition::OpenMetrics, Exposition::Protobuf] {
        metrics::render(snapshot, &Process::default(), exposition).unwrap();
    }
}
