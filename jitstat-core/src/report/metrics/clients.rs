//! Series for each client, which the daemon gives only when asked, and only for so many.

use std::cmp::Reverse;

use strum::VariantArray;

use super::families::{ended, seconds};
use super::family::{MetricFamily, SeriesValue, counter, gauge};
use crate::catalog::Outcome;
use crate::observation::Sender;
use crate::snapshot::{Client, Snapshot, Table, Tally};

/// For the `limit` clients that sent a message last.
pub fn families(snapshot: &Snapshot, limit: usize) -> [MetricFamily; 6] {
    let mut clients: Vec<_> = snapshot.clients.iter().collect();
    clients.sort_by_key(|client| Reverse((client.seen.map(|seen| seen.end), client.number)));
    clients.truncate(limit);
    clients.sort_by_key(|client| client.number);
    let folded = snapshot.folded.as_ref().map_or(0, |folded| folded.clients);
    let omitted = folded.saturating_add((snapshot.clients.len() - clients.len()) as u64);

    let each = |family, series: &dyn Fn(MetricFamily, &Tally) -> MetricFamily| {
        clients.iter().fold(family, |family: MetricFamily, client| {
            series(family.labelled(labels(client)), &client.tally)
        })
    };
    let by_sender = |family: MetricFamily, tally: &Tally, figure: fn(&Table) -> Option<u64>| {
        let series = Sender::BOTH.into_iter().filter_map(|sender| {
            Some(([sender.name()], SeriesValue::Whole(figure(tally.table(Some(sender))?)?)))
        });
        family.by(["sender"], series)
    };
    [
        each(
            counter("jitstat_client_messages", "Messages from and to a client."),
            &|family, tally| by_sender(family, tally, |table| Some(table.messages())),
        ),
        each(
            counter("jitstat_client_traffic_bytes", "Bytes from and to a client."),
            &|family, tally| by_sender(family, tally, |table| table.bytes),
        ),
        each(
            counter("jitstat_client_compilation_requests", "A client's requests."),
            &|family, tally| {
                family.of(tally.compilations.as_ref().map(|all| SeriesValue::Whole(all.requests())))
            },
        ),
        each(
            counter("jitstat_client_compilations", "A client's compilations, by outcome."),
            &outcomes,
        ),
        each(
            counter("jitstat_client_query_wait_seconds", "Time waited for a client."),
            &|family, tally| {
                let waits = tally.timing.as_ref().map(|timing| timing.phases.queries_us);
                family.of(waits.map(|waits| seconds(waits.map_or(0, |spread| spread.sum))))
            },
        ),
        gauge("jitstat_clients_omitted", "Clients that have no series of their own.")
            .of(Some(SeriesValue::Whole(omitted))),
    ]
}

fn labels(client: &Client) -> [(&'static str, String); 3] {
    [
        ("client", client.number.to_string()),
        ("uid", client.uid.map(|uid| uid.to_string()).unwrap_or_default()),
        ("address", client.address.clone().unwrap_or_default()),
    ]
}

fn outcomes(family: MetricFamily, tally: &Tally) -> MetricFamily {
    let series = tally.compilations.iter().flat_map(|all| {
        Outcome::VARIANTS.iter().map(|&outcome| ([outcome.key()], ended(all, outcome)))
    });
    family.by(["outcome"], series)
}
