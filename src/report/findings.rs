//! Figures and sentences that more than one format draws from a snapshot.

use super::units::{count, counted, duration, rate, share};
use crate::catalog::{Edition, FailureReason};
use crate::observation::Source;
use crate::stats::{Measure, Snapshot, Tally};

/// What needs an operator's attention.
pub fn warnings(snapshot: &Snapshot) -> Vec<String> {
    let refusals = |tally: &Tally| {
        let failures = tally.compilations.as_ref().map(|compilations| &compilations.failures);
        failures
            .and_then(|failures| failures.get(&FailureReason::VersionMismatch))
            .copied()
            .unwrap_or(0)
    };
    let requests = refusals(&snapshot.total);
    if requests == 0 {
        return Vec::new();
    }
    let refused: Vec<_> =
        snapshot.clients.iter().filter(|client| refusals(&client.tally) > 0).collect();
    let from = match refused[..] {
        [] => String::new(),
        [client] => format!(" from client {} ({})", client.number, client.edition.describe()),
        _ => format!(" from {}", counted(refused.len() as u64, "client")),
    };
    vec![format!(
        "version mismatch: the server refused {}{from}. A refused JVM compiles locally; run the same OpenJ9 release, Java version and compressed-references mode on both ends",
        counted(requests, "request")
    )]
}

pub fn losses(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    snapshot.described_losses().map(|(amount, what)| format!("{what}: {}", count(amount)))
}

/// Why cells are unknown, once each.
pub fn unknowns(tally: &Tally) -> Vec<&'static str> {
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
    reasons.into_iter().filter_map(|(applies, reason)| applies.then_some(reason)).collect()
}

/// How and from what the figures came: `relay; OpenJ9 0.56 (protocol 1.89), Java 8`.
pub fn provenance(snapshot: &Snapshot) -> String {
    const EDITIONS_SHOWN: usize = 3;
    let sources: Vec<_> = snapshot.observed_by.iter().map(|source| source.name()).collect();
    // A log states no release: its edition is only the newest that fits its ids.
    let stated =
        snapshot.numberings.keys().rev().filter(|_| !snapshot.observed_by.contains(&Source::Log));
    let editions = stated.map(Edition::describe).take(EDITIONS_SHOWN);
    let parts: Vec<_> =
        [sources.join(" and ")].into_iter().chain(editions).filter(|p| !p.is_empty()).collect();
    parts.join("; ")
}

/// What each added millisecond of network round trip would cost. A compilation crosses the network
/// once for its request and final, and once for each query.
pub fn added_latency(tally: &Tally) -> Option<String> {
    let ended = tally.compilations.as_ref()?.ended_where(|_, _| true);
    let per_compilation_ms = ended.round_trips.mean()? + 1.0;
    let mean_us = ended.duration_us.mean().filter(|&mean| mean > 0.0)?;
    Some(format!(
        "Each added millisecond of network round trip makes a compilation {} ms longer: +{:.0}% on a mean of {}",
        rate(per_compilation_ms),
        100.0 * per_compilation_ms * 1e3 / mean_us,
        duration(mean_us.round() as u64),
    ))
}

/// `Queries take 22.3% of compilation time`, which is Server and Queries together.
pub fn query_share(tally: &Tally) -> Option<String> {
    let phases = &tally.timing.as_ref()?.phases;
    let (queries, server) = (phases.queries_us?.sum, phases.server_us?.sum);
    Some(format!(
        "Queries take {} of compilation time",
        share(queries, queries.saturating_add(server))
    ))
}

/// Counts on a log axis. Bin `n` starts at `2^(first_power + n)`; the end bins take what is beyond.
pub fn power_of_two_bins(measure: &Measure, first_power: u32, bins: usize) -> Option<Vec<u64>> {
    let mut counts = vec![0_u64; bins];
    for (value, count) in measure.distribution()? {
        let bin = value.checked_ilog2().unwrap_or(0).saturating_sub(first_power) as usize;
        let bin = counts.get_mut(bin.min(bins.saturating_sub(1)))?;
        *bin = bin.saturating_add(count);
    }
    Some(counts)
}
