//! Every metric. Names and labels are kept for good, and docs/reference.md lists them.
//!
//! A label with a fixed set of values has all of them from the start, because `increase()` cannot
//! see the event that creates a series. Only counters are split by type: histograms would
//! multiply those series by twenty.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use strum::VariantArray;

use super::{
    BYTES, MICROSECONDS, MetricFamily, MetricHistogram, SeriesValue, counter, gauge, histogram,
    info,
};
use crate::catalog::status::shared_status_name;
use crate::catalog::{FailureReason, Outcome};
use crate::observation::{Level, Sender};
use crate::snapshot::{
    Client, Compilations, Completeness, Loss, Measure, Phase, SIZES_MEASURED, Snapshot, Table,
    Tally, Timing, total,
};

pub fn all(snapshot: &Snapshot) -> Vec<MetricFamily> {
    let tally = &snapshot.total;
    let tables: Vec<_> =
        Sender::BOTH.iter().filter_map(|&s| Some((s.name(), tally.table(Some(s))?))).collect();
    let mut families = Vec::from(messages(&tables));
    families.extend(tally.compilations.iter().flat_map(compilations));
    families.extend(tally.timing.iter().flat_map(times));
    // Decided by the build, since a resumed snapshot may hold histograms that no longer grow.
    if SIZES_MEASURED {
        families.extend(sizes(&tables));
        let timed = tally.timing.iter().zip(&tally.compilations);
        families.extend(timed.flat_map(|(timing, ended)| time_histograms(timing, ended)));
    }
    families.push(statuses(snapshot));
    families.push(partial(snapshot));
    families.extend(daemon(snapshot));
    families
}

fn messages(tables: &[(&str, &Table)]) -> [MetricFamily; 2] {
    let counts = tables.iter().flat_map(|&(sender, table)| {
        table
            .types
            .iter()
            .map(move |(name, row)| ([sender, &**name], SeriesValue::Whole(row.count)))
    });
    let bytes = tables
        .iter()
        .filter_map(|&(sender, table)| Some(([sender], SeriesValue::Whole(table.bytes?))));
    [
        counter("jitstat_messages", "Messages, by who sent them and their type.")
            .by(["sender", "type"], counts),
        counter("jitstat_traffic_bytes", "Bytes in the messages of all types together.")
            .by(["sender"], bytes),
    ]
}

fn sizes(tables: &[(&str, &Table)]) -> [MetricFamily; 2] {
    let bytes = tables.iter().flat_map(|&(sender, table)| {
        table.types.iter().filter_map(move |(name, row)| {
            Some(([sender, &**name], SeriesValue::Whole(row.sizes.as_ref()?.sum)))
        })
    });
    let distributions = tables.iter().map(|&(sender, table)| {
        let measures = table.types.values().filter_map(|row| row.sizes.as_ref());
        ([sender], SeriesValue::Histogram(MetricHistogram::of(measures, &BYTES)))
    });
    [
        counter("jitstat_message_bytes", "Bytes in messages, by who sent them and their type.")
            .by(["sender", "type"], bytes),
        histogram("jitstat_message_size_bytes", "The size of a message, as a whole frame.")
            .by(["sender"], distributions),
    ]
}

fn compilations(all: &Compilations) -> [MetricFamily; 5] {
    let whole = |count: Option<&u64>| SeriesValue::Whole(count.copied().unwrap_or(0));
    let requests =
        Level::VARIANTS.iter().map(|&level| ([level.name()], whole(all.requested.get(&level))));
    let outcomes = Outcome::VARIANTS.iter().map(|&outcome| ([outcome.key()], ended(all, outcome)));
    let failures =
        FailureReason::VARIANTS.iter().map(|&why| ([why.key()], whole(all.failures.get(&why))));
    let oldest_us = if all.in_flight == 0 { Some(0) } else { all.oldest_in_flight_us };
    [
        counter("jitstat_compilation_requests", "Compilations requested, by optimisation level.")
            .by(["level"], requests),
        counter("jitstat_compilations", "Compilations that have ended, by outcome.")
            .by(["outcome"], outcomes),
        counter("jitstat_compilation_failures", "Compilations that the server failed, by reason.")
            .by(["reason"], failures),
        gauge("jitstat_compilations_in_flight", "Compilations requested and not yet ended.")
            .of(Some(SeriesValue::Whole(all.in_flight))),
        gauge("jitstat_oldest_compilation_seconds", "The age of the oldest compilation in flight.")
            .of(oldest_us.map(seconds)),
    ]
}

/// Splits the reason `other_status`. The name is empty where it is in doubt.
fn statuses(snapshot: &Snapshot) -> MetricFamily {
    let family =
        counter("jitstat_compilation_failure_statuses", "Other failures, by their status.");
    let counts = snapshot.total.compilations.iter().flat_map(|all| &all.other_statuses);
    counts.fold(family, |family, (&status, &count)| {
        let name = shared_status_name(snapshot.numberings.keys(), status).unwrap_or_default();
        family.by(["status", "name"], [([&*status.to_string(), name], SeriesValue::Whole(count))])
    })
}

fn partial(snapshot: &Snapshot) -> MetricFamily {
    let series = Sender::BOTH.map(|sender| {
        let is_part = snapshot.completeness(Some(sender)).is_none_or(|it| it == Completeness::Part);
        ([sender.name()], SeriesValue::Whole(is_part.into()))
    });
    gauge("jitstat_partial", "1 if messages are or may be missing from the totals.")
        .by(["sender"], series)
}

fn times(timing: &Timing) -> [MetricFamily; 3] {
    let phases = [(Phase::Server, "server"), (Phase::Queries, "queries"), (Phase::Other, "other")];
    let phases = phases.map(|(phase, label)| {
        ([label], seconds(timing.phases.of(phase).map_or(0, |spread| spread.sum)))
    });
    let waits = || timing.queries.iter().map(|(name, query)| ([&**name], &query.wait_us));
    [
        counter("jitstat_phase_seconds", "Time between messages, summed over connections.")
            .by(["phase"], phases),
        counter("jitstat_queries", "Timed round trips, by the type of the query.")
            .by(["type"], waits().map(|(name, wait)| (name, SeriesValue::Whole(wait.count)))),
        counter("jitstat_query_wait_seconds", "Time waited for answers, by the type of the query.")
            .by(["type"], waits().map(|(name, wait)| (name, seconds(wait.sum)))),
    ]
}

fn time_histograms(timing: &Timing, compilations: &Compilations) -> [MetricFamily; 3] {
    let durations = Outcome::VARIANTS.iter().map(|&outcome| {
        let levels = compilations.ended.get(&outcome).into_iter().flat_map(BTreeMap::values);
        ([outcome.key()], spread_in_seconds(levels.map(|ended| &ended.duration_us)))
    });
    [
        histogram("jitstat_query_round_trip_seconds", "From a query to the client's answer.")
            .of(Some(spread_in_seconds(timing.queries.values().map(|query| &query.wait_us)))),
        histogram("jitstat_first_reply_seconds", "From a request to the server's next message.")
            .of(Some(spread_in_seconds([&timing.first_reply_us]))),
        histogram("jitstat_compilation_duration_seconds", "From a request to its end, by outcome.")
            .by(["outcome"], durations),
    ]
}

fn daemon(snapshot: &Snapshot) -> [MetricFamily; 5] {
    let mut losses: BTreeMap<&str, u64> =
        Loss::VARIANTS.iter().map(|loss| (loss.key(), 0)).collect();
    losses.extend(snapshot.losses.iter().map(|(kind, &count)| (kind.as_str(), count)));
    let losses = losses.into_iter().map(|(kind, count)| ([kind], SeriesValue::Whole(count)));
    let folded = snapshot.folded.as_ref().map_or(0, |folded| folded.clients);
    let build = [env!("CARGO_PKG_VERSION"), if SIZES_MEASURED { "true" } else { "false" }];
    [
        gauge("jitstat_open_connections", "Connections between a client and the server.")
            .of(Some(SeriesValue::Whole(snapshot.open_connections))),
        gauge("jitstat_connected_clients", "Clients that have a connection open.")
            .of(Some(SeriesValue::Whole(snapshot.connected_clients))),
        counter("jitstat_clients_seen", "Clients that have sent a message.")
            .of(Some(SeriesValue::Whole(total([snapshot.clients.len() as u64, folded])))),
        counter("jitstat_losses", "What was not counted, kept or delivered, by kind.")
            .by(["kind"], losses),
        info("jitstat_build", "The version of jitstatd, and whether it measures sizes.")
            .by(["version", "message_size_stats"], [(build, SeriesValue::Whole(1))]),
    ]
}

pub fn ended(all: &Compilations, outcome: Outcome) -> SeriesValue {
    let levels = all.ended.get(&outcome).into_iter().flat_map(BTreeMap::values);
    SeriesValue::Whole(total(levels.map(|ended| ended.count)))
}

pub fn seconds(microseconds: u64) -> SeriesValue {
    SeriesValue::Real(MICROSECONDS.in_base_unit(microseconds))
}

fn spread_in_seconds<'a>(microseconds: impl IntoIterator<Item = &'a Measure>) -> SeriesValue {
    SeriesValue::Histogram(MetricHistogram::of(microseconds, &MICROSECONDS))
}

/// For the `limit` clients that sent a message last.
pub fn clients(snapshot: &Snapshot, limit: usize) -> [MetricFamily; 6] {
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

/// The daemon's own use of its host. What the host does not tell is `None`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Process {
    pub start_time_seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub resident_bytes: Option<u64>,
    pub virtual_bytes: Option<u64>,
    pub open_files: Option<u64>,
    pub max_files: Option<u64>,
    pub threads: Option<u64>,
}

pub fn process(process: &Process) -> [MetricFamily; 7] {
    [
        gauge("process_start_time_seconds", "When the process started, in Unix time.")
            .of(process.start_time_seconds.map(SeriesValue::Real)),
        counter("process_cpu_seconds", "User and system CPU time.")
            .of(process.cpu_seconds.map(SeriesValue::Real)),
        gauge("process_resident_memory_bytes", "Resident memory.")
            .of(process.resident_bytes.map(SeriesValue::Whole)),
        gauge("process_virtual_memory_bytes", "Virtual memory.")
            .of(process.virtual_bytes.map(SeriesValue::Whole)),
        gauge("process_open_fds", "Open file descriptors.")
            .of(process.open_files.map(SeriesValue::Whole)),
        gauge("process_max_fds", "The limit on open file descriptors.")
            .of(process.max_files.map(SeriesValue::Whole)),
        gauge("process_threads", "Threads.").of(process.threads.map(SeriesValue::Whole)),
    ]
}
