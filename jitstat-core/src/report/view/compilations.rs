//! How compilations ended, and at which levels.

use super::cell::Cell;
use super::grid::{Grid, left, right};
use super::model::Section;
use super::time::{LATENCY_COLUMNS, latency_cells};
use crate::catalog::FailureReason;
use crate::catalog::status::shared_status_name;
use crate::fmt::{count, duration};
use crate::observation::Level;
use crate::snapshot::{Compilations, Snapshot};

pub fn section(snapshot: &Snapshot) -> Option<Section> {
    let compilations =
        snapshot.total.compilations.as_ref().filter(|&c| *c != Compilations::default())?;
    let ended = compilations.ended_where(|_, _| true).count;
    let mut lead = format!("{} requested, {} ended", count(compilations.requests()), count(ended));
    if compilations.in_flight > 0 {
        lead += &format!(", {} in flight", count(compilations.in_flight));
        let oldest = compilations.oldest_in_flight_us;
        lead.extend(oldest.map(|age| format!(" (the oldest for {})", duration(age))));
    }

    let trips = right("round trips").titled("round trips each");
    let columns = [left("outcome"), left("level"), right("count"), right("share"), trips];
    let mut grid = Grid::new(columns.into_iter().chain([right("time")]).chain(LATENCY_COLUMNS));
    for (outcome, level, group) in compilations.groups() {
        let cells = [
            Cell::words(outcome.name()),
            Cell::level(level),
            Cell::Count(group.count),
            Cell::share(group.count, ended),
            Cell::known(group.round_trips.mean(), Cell::Rate),
        ];
        grid.push(cells.into_iter().chain(latency_cells(&group.duration_us)));
    }

    let mut section = Section::new("compilations", "Compilations").lead(lead).grid(grid);
    if compilations.requested.keys().any(|&level| level != Level::Unknown) {
        let levels = compilations.requested.iter();
        let levels = levels.map(|(level, &n)| format!("{} {}", count(n), level.name()));
        section = section.remark(format!("Levels requested: {}", joined(levels)));
    }
    if !compilations.failures.is_empty() {
        section = section.remark(format!("Failures: {}", failures(snapshot, compilations)));
    }
    Some(section)
}

fn failures(snapshot: &Snapshot, compilations: &Compilations) -> String {
    let statuses = compilations.other_statuses.iter();
    let statuses = joined(statuses.map(|(status, &n)| {
        match shared_status_name(snapshot.numberings.keys(), *status) {
            Some(name) => format!("{} × status {status} {name}", count(n)),
            None => format!("{} × status {status}", count(n)),
        }
    }));
    joined(compilations.failures.iter().map(|(&reason, &n)| match reason {
        FailureReason::OtherStatus if !statuses.is_empty() => {
            format!("{} {} ({statuses})", count(n), reason.name())
        }
        _ => format!("{} {}", count(n), reason.name()),
    }))
}

fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}
