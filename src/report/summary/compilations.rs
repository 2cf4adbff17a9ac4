//! How compilations ended, and at which levels.

use super::PLAIN;
use super::time::latency_cells;
use crate::catalog::FailureReason;
use crate::observation::Level;
use crate::report::grid::{Grid, Page};
use crate::report::units::{count, duration, or_unknown, rate, share};
use crate::stats::{Compilations, Ended, Tally};

pub fn write(page: &mut Page, tally: &Tally) {
    let Some(compilations) = tally.compilations.as_ref().filter(|&c| *c != Compilations::default())
    else {
        return;
    };
    let ended = compilations.ended_where(|_, _| true).count;
    let mut sentence =
        format!("{} requested, {} ended", count(compilations.requests()), count(ended));
    if compilations.in_flight > 0 {
        sentence += &format!(", {} in flight", count(compilations.in_flight));
        sentence.extend(
            compilations
                .oldest_in_flight_us
                .map(|age| format!(" (the oldest for {})", duration(age))),
        );
    }
    page.section("Compilations", &sentence);

    let mut grid = Grid::new(&[
        "outcome",
        "<level",
        "count",
        "share",
        "round trips",
        "time",
        "p50",
        "p99",
        "max",
    ]);
    for (outcome, level, group) in compilations.groups() {
        let level = if level == Level::Unknown { "-" } else { level.name() };
        let Ended { round_trips, duration_us, .. } = group;
        let cells =
            [outcome.name().into(), level.into(), count(group.count), share(group.count, ended)];
        let trips = or_unknown(round_trips.mean(), rate);
        grid.row(cells.into_iter().chain([trips]).chain(latency_cells(duration_us)));
    }
    page.grid(&grid);

    if compilations.requested.keys().any(|&level| level != Level::Unknown) {
        let levels = compilations
            .requested
            .iter()
            .map(|(level, &n)| format!("{} {}", count(n), level.name()));
        page.sentence(
            PLAIN,
            &format!("Levels requested: {}", levels.collect::<Vec<_>>().join(", ")),
        );
    }
    if !compilations.failures.is_empty() {
        page.sentence(PLAIN, &format!("Failures: {}", failures(compilations)));
    }
}

fn failures(compilations: &Compilations) -> String {
    let statuses = compilations
        .other_statuses
        .iter()
        .map(|(status, &n)| format!("{} × status {status}", count(n)));
    let statuses = statuses.collect::<Vec<_>>().join(", ");
    let reasons = compilations.failures.iter().map(|(&reason, &n)| match reason {
        FailureReason::OtherStatus if !statuses.is_empty() => {
            format!("{} {} ({statuses})", count(n), reason.name())
        }
        _ => format!("{} {}", count(n), reason.name()),
    });
    reasons.collect::<Vec<_>>().join(", ")
}
