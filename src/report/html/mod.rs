//! Reports and comparisons as one page that needs no other file and no network.

mod axis;
mod comparison;
mod compilations;
mod messages;
mod page;
mod table;
#[cfg(test)]
mod tests;
mod time;

pub(super) use comparison::diff;
use page::{Card, Page, Section, Tone};

use super::findings;
use super::units::{UNKNOWN, bytes, count, duration, moment, or_unknown, rate, share};
use crate::observation::is_wall_clock;
use crate::stats::{Snapshot, Table, Tally};

/// The figures of `snapshot.total`, and a line for each client.
pub fn report(snapshot: &Snapshot) -> anyhow::Result<String> {
    let tally = &snapshot.total;
    let warnings = findings::warnings(snapshot).into_iter().map(|warning| (Tone::Bad, warning));
    let losses = findings::losses(snapshot).map(|loss| (Tone::Caution, format!("Lost: {loss}")));
    let notes = snapshot.notes.iter().map(String::as_str).chain(findings::unknowns(tally));
    let page = Page {
        title: "JITServer messages".into(),
        tone: Tone::Plain,
        taglines: vec![tagline(snapshot).into()],
        notices: warnings.chain(losses).map(|(tone, text)| (tone, text.into())).collect(),
        cards: cards(tally),
        sections: vec![
            messages::leaders(tally),
            messages::types(tally),
            time::section(tally),
            compilations::outcomes(tally),
            compilations::clients(snapshot),
            Section::notes(notes),
        ],
    };
    page.into_html()
}

fn tagline(snapshot: &Snapshot) -> String {
    let provenance = Some(findings::provenance(snapshot)).filter(|text| !text.is_empty());
    let start = snapshot.span.map(|span| span.start_us).filter(|&start| is_wall_clock(start));
    let parts = [
        provenance.map(|provenance| format!("From {provenance}")),
        snapshot.span.map(|span| duration(span.duration_us())),
        start.map(|start| format!("since {}", moment(start))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

fn cards(tally: &Tally) -> Vec<Card> {
    let compilations = tally.tables().find_map(|(sender, _)| tally.compilation_count(sender));
    let requests = tally.compilations.as_ref().map(|compilations| compilations.requests());
    let ended = tally.compilations.as_ref().map(|all| all.ended_where(|_, _| true));
    let mean_us = ended.and_then(|ended| table::rounded(ended.duration_us.mean()));
    let volume = tally.tables().try_fold(0, |sum: u64, (_, t)| Some(sum.saturating_add(t.bytes?)));
    // Each direction has its own divisor, since a merge may cover more of one than of the other.
    let each = |amount: fn(&Table) -> Option<u64>, show: fn(f64) -> String| {
        let rates = tally.tables().map(|(sender, table)| {
            Some(amount(table)? as f64 / tally.compilation_count(sender)? as f64)
        });
        let sum = rates.sum::<Option<f64>>().filter(|_| compilations.is_some());
        sum.map(|sum| format!("{} per compilation", show(sum))).unwrap_or_default()
    };
    let suffix = match (&tally.from_client, &tally.from_server) {
        (Some(_), Some(_)) => ", both ways",
        (Some(_), None) => " from clients",
        (None, Some(_)) => " from the server",
        (None, None) => "",
    };
    vec![
        Card::new(
            "Compilations",
            or_unknown(compilations.or(requests), count),
            mean_us.map(|mean| format!("{} each, on average", duration(mean))).unwrap_or_default(),
        ),
        Card::new(
            format!("Messages{suffix}"),
            count(tally.messages()),
            each(|table| Some(table.messages()), rate),
        ),
        Card::new(
            format!("Bytes{suffix}"),
            or_unknown(volume, bytes),
            each(|table| table.bytes, |mean| bytes(mean.round() as u64)),
        ),
        waiting(tally).unwrap_or_else(|| Card::new("Waiting for queries", UNKNOWN, "")),
    ]
}

fn waiting(tally: &Tally) -> Option<Card> {
    let phases = &tally.timing.as_ref()?.phases;
    let (queries, server) = (phases.queries_us?.sum, phases.server_us?.sum);
    let detail = "of compilation time";
    Some(Card::new("Waiting for queries", share(queries, queries.saturating_add(server)), detail))
}
