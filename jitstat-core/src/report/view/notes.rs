//! Where the figures came from, and why some are unknown.

use super::key_figures;
use crate::catalog::Edition;
use crate::fmt::moment;
use crate::observation::Source;
use crate::snapshot::{Snapshot, Tally};

const DOUBT_MARK: &str = "warning: ";

/// The snapshot's own notes, and then why cells are unknown.
pub fn all(snapshot: &Snapshot) -> Vec<String> {
    let notes = plain_notes(snapshot).cloned().chain(missing_roles(snapshot));
    notes.chain(unknowns(&snapshot.total)).collect()
}

/// The notes that their source marked as reasons to doubt the figures.
pub fn doubts(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    snapshot.notes.iter().filter_map(|note| note.strip_prefix(DOUBT_MARK)).map(str::to_owned)
}

pub fn plain_notes(snapshot: &Snapshot) -> impl Iterator<Item = &String> {
    snapshot.notes.iter().filter(|note| !note.starts_with(DOUBT_MARK))
}

/// Whether nothing says that the messages are OpenJ9's.
pub fn is_other_compiler(snapshot: &Snapshot) -> bool {
    let is_reported =
        |source: &Source| matches!(source, Source::Grpc | Source::Library | Source::Trace);
    snapshot.observed_by.iter().any(is_reported)
        && snapshot.observed_by.iter().all(is_reported)
        && snapshot.numberings.keys().all(|edition| *edition == Edition::default())
}

pub fn missing_roles(snapshot: &Snapshot) -> Option<String> {
    let tally = &snapshot.total;
    let under_way = tally.compilations.as_ref().map_or(0, |all| all.under_way());
    let has_none = under_way == 0 && key_figures::compilations(tally).is_none();
    let note = "nothing is per compilation, since no type is known to request one; say which types request, end and fail a compilation, with `roles` in the gRPC header";
    (has_none && tally.messages() > 0 && is_other_compiler(snapshot)).then(|| note.to_owned())
}

/// Why cells are unknown, once each.
pub fn unknowns(tally: &Tally) -> Vec<String> {
    let rows = || tally.tables().flat_map(|(_, table)| table.types.values());
    let reasons = [
        (
            rows().any(|row| row.sizes().is_none()),
            "sizes by type were not measured: a stock OpenJ9 table and a build without message-size-stats have none",
        ),
        (
            rows().filter_map(|row| row.sizes()).any(|sizes| sizes.distribution().is_none()),
            "percentiles of size need histograms, which OpenJ9's tables and single clients do not have",
        ),
        (
            tally
                .timing
                .iter()
                .flat_map(|timing| timing.queries.values())
                .any(|query| query.wait_us.distribution().is_none()),
            "percentiles of time need histograms, which single clients and a build without message-size-stats do not have",
        ),
        (
            tally
                .tables()
                .any(|(sender, table)| table.partial && tally.compilation_count(sender).is_none()),
            "the number of compilations is unknown, since the table is a fragment",
        ),
        (
            tally.timing.is_none() && rows().next().is_some(),
            "time was not measured: it needs messages with a connection and a time",
        ),
    ];
    reasons
        .into_iter()
        .filter(|&(applies, _)| applies)
        .map(|(_, reason)| reason.to_owned())
        .collect()
}

/// How and since when the figures were observed: `From relay; OpenJ9 0.56 (protocol 1.89), Java 8`.
pub fn origin(snapshot: &Snapshot) -> Option<String> {
    const EDITIONS_SHOWN: usize = 3;
    let sources: Vec<_> = snapshot.observed_by.iter().map(|source| source.name()).collect();
    // A log states no release: its edition is only the newest that fits its ids.
    let stated =
        snapshot.numberings.keys().rev().filter(|_| !snapshot.observed_by.contains(&Source::Log));
    let editions = stated.map(Edition::describe).take(EDITIONS_SHOWN);
    let parts: Vec<_> =
        [sources.join(" and ")].into_iter().chain(editions).filter(|p| !p.is_empty()).collect();
    let start = snapshot.span.map(|span| span.start).filter(|start| start.is_wall_clock());
    let since = start.map(|start| format!("; since {}", moment(start))).unwrap_or_default();
    (!parts.is_empty()).then(|| format!("From {}{since}", parts.join("; ")))
}
