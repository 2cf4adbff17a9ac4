//! Time by phase across workers, in the line form of HotSpot's G1.

use super::Detail;
use crate::fmt::{UNKNOWN, counted, or_unknown, printable};
use crate::snapshot::{Phases, Spread, Timing, Worker};

const TITLE_WIDTH: usize = 30;

#[derive(Clone, Copy)]
enum PhaseUnit {
    Milliseconds,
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
    let mut printer = PhaseLines {
        text: match phases.span_us {
            Some(span) => format!("Connections: {:.2}ms\n", span.sum as f64 / 1e3),
            None => "Connections: not measured (no messages with a connection and a time)\n".into(),
        },
        workers: phases.workers.iter().filter(|_| detail >= Detail::Workers).collect(),
    };
    printer.workers.sort();

    printer.row(1, "Server (ms):", PhaseUnit::Milliseconds, phases.server_us, |worker| {
        worker.server_us
    });
    printer.row(1, "Queries (ms):", PhaseUnit::Milliseconds, phases.queries_us, Worker::queries_us);
    if phases.round_trips.is_some() {
        printer.row(2, "Round trips:", PhaseUnit::Count, phases.round_trips, Worker::round_trips);
    }
    let mut families: Vec<_> =
        phases.families.iter().filter(|_| detail >= Detail::Families).collect();
    families.sort_by_key(|(_, family)| std::cmp::Reverse(family.wait_us.sum));
    for (name, family) in families {
        let own = |worker: &Worker| worker.families.get(name).copied();
        let title = format!("{} (ms):", printable(name));
        printer.row(2, &title, PhaseUnit::Milliseconds, Some(family.wait_us), |w| {
            Some(own(w)?.wait_us)
        });
        printer.row(3, "Round trips:", PhaseUnit::Count, Some(family.round_trips), |w| {
            Some(own(w)?.round_trips)
        });
    }
    printer
        .row(1, "Other (ms):", PhaseUnit::Milliseconds, phases.other_us, |worker| worker.other_us);

    let (shown, all) = (printer.workers.len() as u64, phases.span_us.and_then(|span| span.workers));
    if let Some(all) = all.filter(|&all| shown > 0 && all > shown) {
        printer.text +=
            &format!("Values are shown for the {shown} longest of {}.\n", counted(all, "worker"));
    }
    printer.text
}

impl PhaseLines<'_> {
    fn row(
        &mut self,
        depth: usize,
        title: &str,
        unit: PhaseUnit,
        spread: Option<Spread>,
        own: impl Fn(&Worker) -> Option<u64>,
    ) {
        let indent = "  ".repeat(depth);
        let figures = spread.map_or_else(|| "skipped".to_owned(), |spread| unit.figures(spread));
        self.text += &format!("{indent}{title:TITLE_WIDTH$} {figures}\n");
        if spread.is_some() && !self.workers.is_empty() {
            let value = |worker: &&Worker| match (own(worker), unit) {
                (None, _) => format!(" {UNKNOWN}"),
                (Some(value), PhaseUnit::Milliseconds) => format!(" {}", unit.show(value)),
                (Some(value), PhaseUnit::Count) => format!("  {value}"),
            };
            let values: String = self.workers.iter().map(value).collect();
            self.text += &format!("{indent}{:TITLE_WIDTH$}{values}\n", "");
        }
    }
}

impl PhaseUnit {
    fn show(self, value: u64) -> String {
        match self {
            Self::Milliseconds => format!("{:4.2}", value as f64 / 1e3),
            Self::Count => value.to_string(),
        }
    }

    fn figures(self, Spread { sum, min, max, workers }: Spread) -> String {
        let show = |value| or_unknown(value, |value| self.show(value));
        let mean =
            workers.filter(|&workers| workers > 0).map(|workers| sum as f64 / workers as f64);
        let average = or_unknown(mean, |mean| match self {
            Self::Milliseconds => format!("{:4.2}", mean / 1e3),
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
