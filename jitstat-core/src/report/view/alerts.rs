//! The sentences around the figures: where they came from, what is missing, and what went wrong.

use super::{Finding, Tone, compilation_count};
use crate::catalog::Edition;
use crate::fmt::{count, counted, listed, moment};
use crate::observation::{Sender, Source};
use crate::snapshot::{Completeness, Snapshot, Tally};

/// Starts a snapshot's note that is a reason to doubt its figures.
const DOUBT_MARK: &str = "warning: ";

/// What must be read before any figure, the worst first.
pub fn all(snapshot: &Snapshot) -> Vec<Finding> {
    let warning = |text| Finding::new(Tone::Bad, format!("Warning: {text}"));
    let incomplete = |text| Finding::new(Tone::Bad, format!("Incomplete: {text}"));
    let caution = |kind, text| Finding::new(Tone::Caution, format!("{kind}: {text}"));
    let mut alerts = Vec::from_iter(part(snapshot).map(incomplete));
    alerts.extend(empty(snapshot).map(|text| caution("Empty", text)));
    alerts.extend(encrypted(&snapshot.total).map(|text| caution("Encrypted", text)));
    alerts.extend(crashed_jvms(snapshot).map(warning));
    alerts.extend(doubts(snapshot).map(warning));
    alerts.extend(losses(snapshot).map(|text| caution("Lost", text)));
    alerts
}

/// Whose messages a table holds.
pub fn sent_by(sender: Option<Sender>) -> &'static str {
    match sender {
        Some(Sender::Client) => "clients",
        Some(Sender::Server) => "the server",
        None => "an unknown side",
    }
}

pub fn part(snapshot: &Snapshot) -> Option<String> {
    let senders = senders_that_are(snapshot, Completeness::Part, " and ")?;
    let causes = snapshot.why_partial().join("; ");
    Some(format!("some messages from {senders} were missed, so totals are lower bounds: {causes}"))
}

pub fn empty(snapshot: &Snapshot) -> Option<String> {
    let senders = senders_that_are(snapshot, Completeness::Empty, " or ")?;
    Some(match snapshot.total.messages() {
        0 => "there are no messages".to_owned(),
        _ => format!("there are no messages from {senders}"),
    })
}

pub fn encrypted(tally: &Tally) -> Option<String> {
    let whose = match tally.encrypted_messages() {
        0 => return None,
        _ if tally.is_encrypted() => String::new(),
        some => format!(" of {} of the {} messages", count(some), count(tally.messages())),
    };
    Some(format!(
        "TLS hides the types, compilations and total waits{whose}; to see them, use the relay with the server's key (jitstatd --relay, --relay-tls-key)"
    ))
}

pub fn losses(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    snapshot.described_losses().map(|(amount, what)| format!("{what}: {}", count(amount)))
}

/// What shows that the run itself went wrong.
pub fn breakdowns(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    super::health::breakdowns(snapshot).chain(crashed_jvms(snapshot))
}

/// A client's log tells. It is no finding, since the server may be well.
pub fn crashed_jvms(snapshot: &Snapshot) -> Option<String> {
    let table = snapshot.total.from_server.as_ref().filter(|table| table.crashes > 0)?;
    Some(format!("{} crashed", counted(table.crashes, "JVM")))
}

fn senders_that_are(snapshot: &Snapshot, wanted: Completeness, joint: &str) -> Option<String> {
    let senders = snapshot.total.tables().map(|(sender, _)| sender);
    let senders = senders.filter(|&sender| snapshot.completeness(sender) == Some(wanted));
    Some(senders.map(sent_by).collect::<Vec<_>>().join(joint)).filter(|text| !text.is_empty())
}

/// The snapshot's own notes, and then why cells are unknown.
pub fn notes(snapshot: &Snapshot) -> Vec<String> {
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
    let has_none = under_way == 0 && compilation_count(tally).is_none();
    let note = "nothing is per compilation, since no type is known to request one; say which types request, end and fail a compilation, with `roles` in the gRPC header";
    (has_none && tally.messages() > tally.encrypted_messages() && is_other_compiler(snapshot))
        .then(|| note.to_owned())
}

/// Why cells are unknown, once each.
pub fn unknowns(tally: &Tally) -> Vec<String> {
    let rows = || tally.tables().flat_map(|(_, table)| table.types.values());
    let waits = tally.timing.iter().flat_map(|it| it.queries.values().map(|query| &query.wait_us));
    let mut times = waits.chain(Some(&tally.encrypted_round_trip_us).filter(|it| !it.is_empty()));
    let mut reasons = Vec::new();
    if rows().any(|row| row.sizes().is_none()) {
        reasons.push("sizes by type were not measured: a stock OpenJ9 table and a build without message-size-stats have none");
    }
    if rows().filter_map(|row| row.sizes()).any(|sizes| sizes.distribution().is_none()) {
        reasons.push("percentiles of size need histograms, which OpenJ9's tables and single clients do not have");
    }
    if times.any(|times| times.distribution().is_none()) {
        reasons.push("percentiles of time need histograms, which single clients and a build without message-size-stats do not have");
    }
    if tally
        .tables()
        .any(|(sender, table)| table.partial && tally.compilation_count(sender).is_none())
    {
        reasons.push("the number of compilations is unknown, since the table is a fragment");
    }
    if tally.timing.is_none() && rows().next().is_some() && !tally.is_encrypted() {
        reasons.push("time was not measured: it needs messages with a connection and a time");
    }
    reasons.into_iter().map(str::to_owned).collect()
}

/// How and since when the figures were observed: `From relay; OpenJ9 0.56 (protocol 1.89), Java 8`.
pub fn origin(snapshot: &Snapshot) -> Option<String> {
    const EDITIONS_SHOWN: usize = 3;
    let sources: Vec<_> = snapshot.observed_by.iter().map(|source| source.name()).collect();
    let mut parts = vec![sources.join(" and ")];
    // A log states no release: its edition is only the newest that fits its ids.
    if !snapshot.observed_by.contains(&Source::Log) {
        parts.extend(snapshot.numberings.keys().rev().take(EDITIONS_SHOWN).map(Edition::describe));
    }
    parts.retain(|part| !part.is_empty());
    let start = snapshot.span.map(|span| span.start).filter(|start| start.is_wall_clock());
    let since = start.map(|start| format!("; since {}", moment(start))).unwrap_or_default();
    (!parts.is_empty()).then(|| format!("From {}{since}", parts.join("; ")))
}

/// `Type names from /opt/jdk/lib/default/libj9jit29.so`
pub fn names_from(snapshot: &Snapshot) -> Option<String> {
    const SOURCES_SHOWN: usize = 3;
    let sources = Vec::from_iter(snapshot.names_from.iter().cloned());
    (!sources.is_empty()).then(|| format!("Type names from {}", listed(&sources, SOURCES_SHOWN)))
}
