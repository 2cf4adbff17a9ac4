//! The renderers, and adding and subtracting snapshots. Any of them may refuse, but none may panic.
//!
//! Two bytes choose what is done and how it is printed. One or two inputs follow, with a zero byte
//! between them: each a snapshot, a trace or a log.
#![no_main]

use jitstat_core::catalog::Naming;
use jitstat_core::formats::{log, snapshot, trace};
use jitstat_core::report::diff::{ComparedRun, Comparison, DiffFormat, DiffOptions};
use jitstat_core::report::metrics::{self, Exposition, Process};
use jitstat_core::report::{Format, Grouping, RenderOptions, ViewOptions};
use jitstat_core::snapshot::Snapshot;
use jitstatd_fuzz::{LIMITS, read_trace, record};

fn read(input: &[u8]) -> Option<Snapshot> {
    if input.starts_with(b"{") {
        snapshot::read(input, u64::MAX).ok()
    } else if trace::is_trace(input) {
        Some(record(|recorder| _ = read_trace(input, recorder)))
    } else {
        Some(log::read(input, None, &Naming::default(), LIMITS.types).ok()?.snapshot)
    }
}

fn pick<T: Copy>(choices: &[T], byte: u8) -> T {
    choices[usize::from(byte) % choices.len()]
}

fn report(snapshot: &Snapshot, previous: &Snapshot, how: u8) {
    use Format::*;
    let mut view = ViewOptions::default();
    match how >> 5 {
        0 => view.by = Grouping::Client,
        1 => view.by = Grouping::Method,
        2 => view.repeats = true,
        3 => view.type_name = Some("compilationRequest".into()),
        4 => view.client = Some("1".into()),
        _ => {}
    }
    let format = pick(&[Openj9, Summary, Phases, Csv, Json, Html], how & 31);
    let options = RenderOptions { formats: vec![format], view, ..RenderOptions::default() };
    if let (Ok(rendered), Json) = (options.render(snapshot, Some(previous)), format) {
        snapshot::read(rendered.text.as_bytes(), u64::MAX).unwrap();
    }
}

fn compare(before: Snapshot, after: Snapshot, how: u8) {
    use DiffFormat::*;
    let [before, after] = [before, after].map(|run| [ComparedRun::new("run".into(), run)]);
    if let Ok(comparison) = Comparison::new(&before, &after, DiffOptions::default()) {
        let _ = comparison.render(pick(&[Text, Markdown, Csv, Json, Html], how), false);
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [what, how, inputs @ ..] = input else { return };
    let mut inputs = inputs.split(|&byte| byte == 0).map(read);
    let Some(first) = inputs.next().flatten() else { return };
    let second = inputs.next().flatten().unwrap_or_else(|| first.clone());
    let resumed = || first.followed_by(second.clone(), LIMITS);
    let snapshot = match what % 8 {
        0 => return compare(first, second, *how),
        1 => {
            let exposition =
                pick(&[Exposition::Text, Exposition::OpenMetrics, Exposition::Protobuf], *how);
            metrics::render(&first, 2, &Process::default(), exposition).unwrap();
            return;
        }
        2 => Snapshot::merge([first.clone(), second]).ok(),
        3 => Some(resumed()),
        4 => resumed().since(&first).ok(),
        5 => second.since(&first).ok(),
        _ => Some(second),
    };
    if let Some(snapshot) = snapshot {
        report(&snapshot, &first, *how);
    }
});
