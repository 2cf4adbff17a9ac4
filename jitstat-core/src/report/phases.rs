//! Time by phase across workers, in the line form of HotSpot's G1.

use std::cmp::Reverse;

use super::Detail;
use crate::fmt::{UNKNOWN, counted, or_unknown, printable};
use crate::snapshot::{Phases, Spread, Timing, Worker};

const TITLE_WIDTH: usize = 30;

#[derive(Clone, Copy)]
enum Unit {
    Millis,
    Count,
}

struct PhaseLines<'a> {
    text: String,
    /// Empty unless each worker's value is wanted.
    workers: Vec<&'a Worker>,
}

pub fn render(timing: Option<&Timing>, detail: Detail) -> String {
    let unmeasured = Phases::default();
    let phases = timing.map_or(&unmeasured, |timing| &timing.phases);
    let mut lines = PhaseLines {
        text: match phases.span_us {
            Some(span) => format!("Connections: {:.2}ms\n", span.sum as f64 / 1e3),
            None => "Connections: not measured (no messages with a connection and a time)\n".into(),
        },
        workers: Vec::new(),
    };
    if detail >= Detail::Workers {
        lines.workers.extend(&phases.workers);
        lines.workers.sort();
    }

    lines.row(1, "Server (ms):", Unit::Millis, phases.server_us, |worker| worker.server_us);
    lines.row(1, "Queries (ms):", Unit::Millis, phases.queries_us, Worker::queries_us);
    if phases.round_trips.is_some() {
        lines.row(2, "Round trips:", Unit::Count, phases.round_trips, Worker::round_trips);
    }
    if detail >= Detail::Families {
        let mut families = Vec::from_iter(&phases.families);
        families.sort_by_key(|(_, family)| Reverse(family.wait_us.sum));
        for (name, family) in families {
            let wait_us = |worker: &Worker| Some(worker.families.get(name)?.wait_us);
            let round_trips = |worker: &Worker| Some(worker.families.get(name)?.round_trips);
            let title = format!("{} (ms):", printable(name));
            lines.row(2, &title, Unit::Millis, Some(family.wait_us), wait_us);
            lines.row(3, "Round trips:", Unit::Count, Some(family.round_trips), round_trips);
        }
    }
    lines.row(1, "Other (ms):", Unit::Millis, phases.other_us, |worker| worker.other_us);

    let (shown, all) = (lines.workers.len() as u64, phases.span_us.and_then(|span| span.workers));
    if let Some(all) = all.filter(|&all| shown > 0 && all > shown) {
        lines.text +=
            &format!("Values are shown for the {shown} longest of {}.\n", counted(all, "worker"));
    }
    lines.text
}

impl PhaseLines<'_> {
    fn row(
        &mut self,
        depth: usize,
        title: &str,
        unit: Unit,
        spread: Option<Spread>,
        own: impl Fn(&Worker) -> Option<u64>,
    ) {
        let indent = "  ".repeat(depth);
        let figures = spread.map_or_else(|| "skipped".to_owned(), |spread| unit.figures(spread));
        self.text += &format!("{indent}{title:TITLE_WIDTH$} {figures}\n");
        if spread.is_some() && !self.workers.is_empty() {
            let value = |worker: &&Worker| match (own(worker), unit) {
                (None, _) => format!(" {UNKNOWN}"),
                (Some(value), Unit::Millis) => format!(" {}", unit.show(value)),
                (Some(value), Unit::Count) => format!("  {value}"),
            };
            let values: String = self.workers.iter().map(value).collect();
            self.text += &format!("{indent}{:TITLE_WIDTH$}{values}\n", "");
        }
    }
}

impl Unit {
    fn show(self, value: u64) -> String {
        match self {
            Self::Millis => format!("{:4.2}", value as f64 / 1e3),
            Self::Count => value.to_string(),
        }
    }

    fn figures(self, Spread { sum, min, max, workers }: Spread) -> String {
        let show = |value| or_unknown(value, |value| self.show(value));
        let mean =
            workers.filter(|&workers| workers > 0).map(|workers| sum as f64 / workers as f64);
        let average = or_unknown(mean, |mean| match self {
            Self::Millis => format!("{:4.2}", mean / 1e3),
            Self::Count => format!("{mean:4.1}"),
        });
        let difference = min.zip(max).map(|(min, max)| max.saturating_sub(min));
        format!(
            "Min: {}, Avg: {average}, Max: {}, Diff: {}, Sum: {}, Workers: {}",
            show(min),
            show(max),
            show(difference),
            self.show(sum),
            or_unknown(workers, |workers| workers.to_string()),
        )
    }
}
