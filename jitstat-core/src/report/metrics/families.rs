//! Every metric. Names and labels are kept for good, and docs/reference/metrics.md lists them.
//!
//! A label with a fixed set of values has all of them from the start, because `increase()` cannot
//! see the event that creates a series. Only counters are split by type: histograms would
//! multiply those series by twenty.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use prometheus_client::metrics::MetricType;
use strum::VariantArray;

use super::Value::{self, Real, Whole};
use super::{BYTES, Family, Histogram, MICROSECONDS};
use crate::catalog::status::shared_status_name;
use crate::catalog::{FailureReason, Outcome};
use crate::observation::{Level, Sender};
use crate::report::view::health::{self, FindingKind};
use crate::report::view::{clients_seen, wait_us};
use crate::snapshot::{
    Compilations, Completeness, Ended, Loss, Measure, Phase, SIZES_MEASURED, Snapshot, Table,
    Tally, Timing, total,
};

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

pub(super) fn all(snapshot: &Snapshot, clients: usize, process: &Process) -> Vec<Family> {
    let Tally { compilations, timing, .. } = &snapshot.total;
    let mut families = Vec::from(messages(&snapshot.total));
    families.extend(compilations.iter().flat_map(of_compilations));
    families.extend(timing.iter().flat_map(times));
    // Decided by the build, since a resumed snapshot may hold histograms that no longer grow.
    if SIZES_MEASURED {
        families.extend(sizes(&snapshot.total));
        if let (Some(timing), Some(compilations)) = (timing, compilations) {
            families.extend(time_histograms(timing, compilations));
        }
        families.extend(encrypted_round_trips(&snapshot.total));
    }
    families.extend([statuses(snapshot), partial(snapshot)]);
    families.extend(of_health(snapshot));
    families.extend(of_daemon(snapshot));
    if clients > 0 {
        families.extend(of_clients(snapshot, clients));
    }
    families.extend(of_process(process));
    families
}

fn messages(tally: &Tally) -> [Family; 2] {
    let mut messages = counter("jitstat_messages", "Messages, by who sent them and their type.");
    let mut bytes =
        counter("jitstat_traffic_bytes", "Bytes in the messages of all types together.");
    for (sender, table) in tables(tally) {
        for (name, row) in &table.types {
            messages.add(&[sender, ("type", name)], Whole(row.count));
        }
        if let Some(all) = table.bytes {
            bytes.add(&[sender], Whole(all));
        }
    }
    [messages, bytes]
}

fn sizes(tally: &Tally) -> [Family; 2] {
    let mut bytes =
        counter("jitstat_message_bytes", "Bytes in messages, by who sent them and their type.");
    let mut sizes =
        histogram("jitstat_message_size_bytes", "The size of a message, as a whole frame.");
    for (sender, table) in tables(tally) {
        for (name, row) in &table.types {
            if let Some(sizes) = &row.sizes {
                bytes.add(&[sender, ("type", name)], Whole(sizes.sum));
            }
        }
        let measures = table.types.values().filter_map(|row| row.sizes.as_ref());
        sizes.add(&[sender], Value::Histogram(Histogram::of(measures, &BYTES)));
    }
    [bytes, sizes]
}

fn of_compilations(all: &Compilations) -> [Family; 5] {
    let or_zero = |count: Option<&u64>| Whole(count.copied().unwrap_or(0));
    let mut requests =
        counter("jitstat_compilation_requests", "Compilations requested, by optimisation level.");
    for level in Level::VARIANTS {
        requests.add(&[("level", level.name())], or_zero(all.requested.get(level)));
    }
    let mut outcomes = counter("jitstat_compilations", "Compilations that have ended, by outcome.");
    add_outcomes(&mut outcomes, &[], all);
    let mut failures =
        counter("jitstat_compilation_failures", "Compilations that the server failed, by reason.");
    for reason in FailureReason::VARIANTS {
        failures.add(&[("reason", reason.key())], or_zero(all.failures.get(reason)));
    }
    let oldest_us = if all.in_flight == 0 { Some(0) } else { all.oldest_in_flight_us };
    [
        requests,
        outcomes,
        failures,
        gauge("jitstat_compilations_in_flight", "Compilations requested and not yet ended.")
            .of(Some(Whole(all.in_flight))),
        gauge("jitstat_oldest_compilation_seconds", "The age of the oldest compilation in flight.")
            .of(oldest_us.map(seconds)),
    ]
}

/// Splits the reason `other_status`. The name is empty where it is in doubt.
fn statuses(snapshot: &Snapshot) -> Family {
    let mut family =
        counter("jitstat_compilation_failure_statuses", "Other failures, by their status.");
    for (&status, &count) in snapshot.total.compilations.iter().flat_map(|all| &all.other_statuses)
    {
        let name = shared_status_name(snapshot.numberings.keys(), status).unwrap_or_default();
        family.add(&[("status", &status.to_string()), ("name", name)], Whole(count));
    }
    family
}

fn partial(snapshot: &Snapshot) -> Family {
    let mut family =
        gauge("jitstat_partial", "1 if messages are or may be missing from the totals.");
    for sender in Sender::BOTH {
        let is_part = snapshot.completeness(Some(sender)).is_none_or(|it| it == Completeness::Part);
        family.add(&[("sender", sender.name())], Whole(is_part.into()));
    }
    family
}

fn times(timing: &Timing) -> [Family; 3] {
    let mut phases =
        counter("jitstat_phase_seconds", "Time between messages, summed over connections.");
    for phase in Phase::ALL {
        let time = timing.phases.of(phase).map_or(0, |spread| spread.sum);
        phases.add(&[("phase", &phase.name().to_lowercase())], seconds(time));
    }
    let mut queries = counter("jitstat_queries", "Timed round trips, by the type of the query.");
    let mut waits =
        counter("jitstat_query_wait_seconds", "Time waited for answers, by the type of the query.");
    for (name, query) in &timing.queries {
        queries.add(&[("type", name)], Whole(query.wait_us.count));
        waits.add(&[("type", name)], seconds(query.wait_us.sum));
    }
    [phases, queries, waits]
}

fn time_histograms(timing: &Timing, compilations: &Compilations) -> [Family; 3] {
    let mut durations =
        histogram("jitstat_compilation_duration_seconds", "From a request to its end, by outcome.");
    for &outcome in Outcome::VARIANTS {
        let measures = ended(compilations, outcome).map(|ended| &ended.duration_us);
        durations.add(&[("outcome", outcome.key())], histogram_of_seconds(measures));
    }
    [
        histogram("jitstat_query_round_trip_seconds", "From a query to the client's answer.")
            .of(Some(histogram_of_seconds(timing.queries.values().map(|query| &query.wait_us)))),
        histogram("jitstat_first_reply_seconds", "From a request to the server's next message.")
            .of(Some(histogram_of_seconds([&timing.first_reply_us]))),
        durations,
    ]
}

fn encrypted_round_trips(tally: &Tally) -> Option<Family> {
    let help = "Under TLS, from the server's message to the client's next. Only the median is a round trip.";
    let times = Some(&tally.encrypted_round_trip_us).filter(|times| !times.is_empty())?;
    Some(
        histogram("jitstat_encrypted_round_trip_seconds", help)
            .of(Some(histogram_of_seconds([times]))),
    )
}

fn of_health(snapshot: &Snapshot) -> [Family; 5] {
    let findings = health::findings(snapshot);
    let mut counts = gauge("jitstat_findings", "Findings of the last 3 minutes, by kind.");
    for &kind in FindingKind::VARIANTS {
        let count = findings.iter().filter(|finding| finding.kind == kind).count();
        counts.add(&[("kind", &kind.to_string())], Whole(count as u64));
    }
    let mut each = gauge("jitstat_finding", "1 for each finding of the last 3 minutes.");
    let subjects = findings.iter().map(|it| (it.kind, it.server.as_deref(), it.address.as_deref()));
    for (kind, server, address) in BTreeSet::from_iter(subjects) {
        let [server, address] = [server, address].map(Option::unwrap_or_default);
        each.add(
            &[("kind", &kind.to_string()), ("server", server), ("address", address)],
            Whole(1),
        );
    }
    let tcp = snapshot.health.as_ref().map(|health| health.tcp).unwrap_or_default();
    [
        counts,
        each,
        counter("jitstat_refused_connections", "Connections that a server's port refused.")
            .of(Some(Whole(tcp.refused_connections))),
        counter("jitstat_connection_resets", "Connections that packets show to end in a reset.")
            .of(Some(Whole(tcp.reset_connections))),
        counter("jitstat_retransmissions", "Packets that TCP sent again.")
            .of(Some(Whole(tcp.retransmissions))),
    ]
}

fn of_daemon(snapshot: &Snapshot) -> [Family; 5] {
    let mut lost = BTreeMap::from_iter(Loss::VARIANTS.iter().map(|loss| (loss.key(), 0)));
    lost.extend(snapshot.losses.iter().map(|(kind, &count)| (kind.as_str(), count)));
    let mut losses = counter("jitstat_losses", "What was not counted, kept or delivered, by kind.");
    for (kind, count) in lost {
        losses.add(&[("kind", kind)], Whole(count));
    }
    let mut build =
        info("jitstat_build", "The version of jitstatd, and whether it measures sizes.");
    let version = ("version", env!("CARGO_PKG_VERSION"));
    build.add(&[version, ("message_size_stats", &SIZES_MEASURED.to_string())], Whole(1));
    [
        gauge("jitstat_open_connections", "Connections between a client and the server.")
            .of(Some(Whole(snapshot.open_connections))),
        gauge("jitstat_connected_clients", "Clients that have a connection open.")
            .of(Some(Whole(snapshot.connected_clients))),
        counter("jitstat_clients_seen", "Clients that have sent a message.")
            .of(Some(Whole(clients_seen(snapshot)))),
        losses,
        build,
    ]
}

/// For the `limit` clients that sent a message last.
fn of_clients(snapshot: &Snapshot, limit: usize) -> [Family; 6] {
    let mut clients: Vec<_> = snapshot.clients.iter().collect();
    clients.sort_by_key(|client| Reverse((client.seen.map(|seen| seen.end), client.number)));
    clients.truncate(limit);
    clients.sort_by_key(|client| client.number);

    let mut messages = counter("jitstat_client_messages", "Messages from and to a client.");
    let mut bytes = counter("jitstat_client_traffic_bytes", "Bytes from and to a client.");
    let mut requests = counter("jitstat_client_compilation_requests", "A client's requests.");
    let mut outcomes =
        counter("jitstat_client_compilations", "A client's compilations, by outcome.");
    let mut waits = counter("jitstat_client_query_wait_seconds", "Time waited for a client.");
    for client in &clients {
        let number = client.number.to_string();
        let uid = client.uid.map(|uid| uid.to_string()).unwrap_or_default();
        let address = client.address.as_deref().unwrap_or_default();
        let identity = [("client", &*number), ("uid", &uid), ("address", address)];
        for (sender, table) in tables(&client.tally) {
            let labels = [&identity[..], &[sender]].concat();
            messages.add(&labels, Whole(table.messages()));
            if let Some(all) = table.bytes {
                bytes.add(&labels, Whole(all));
            }
        }
        if let Some(all) = &client.tally.compilations {
            requests.add(&identity, Whole(all.requests()));
            add_outcomes(&mut outcomes, &identity, all);
        }
        if let Some(wait) = wait_us(&client.tally) {
            waits.add(&identity, seconds(wait));
        }
    }
    let omitted = gauge("jitstat_clients_omitted", "Clients that have no series of their own.")
        .of(Some(Whole(clients_seen(snapshot) - clients.len() as u64)));
    [messages, bytes, requests, outcomes, waits, omitted]
}

fn of_process(process: &Process) -> [Family; 7] {
    [
        gauge("process_start_time_seconds", "When the process started, in Unix time.")
            .of(process.start_time_seconds.map(Real)),
        counter("process_cpu_seconds", "User and system CPU time.")
            .of(process.cpu_seconds.map(Real)),
        gauge("process_resident_memory_bytes", "Resident memory.")
            .of(process.resident_bytes.map(Whole)),
        gauge("process_virtual_memory_bytes", "Virtual memory.")
            .of(process.virtual_bytes.map(Whole)),
        gauge("process_open_fds", "Open file descriptors.").of(process.open_files.map(Whole)),
        gauge("process_max_fds", "The limit on open file descriptors.")
            .of(process.max_files.map(Whole)),
        gauge("process_threads", "Threads.").of(process.threads.map(Whole)),
    ]
}

fn counter(name: &'static str, help: &'static str) -> Family {
    Family { kind: MetricType::Counter, name, help, series: Vec::new() }
}

fn gauge(name: &'static str, help: &'static str) -> Family {
    Family { kind: MetricType::Gauge, ..counter(name, help) }
}

fn histogram(name: &'static str, help: &'static str) -> Family {
    Family { kind: MetricType::Histogram, ..counter(name, help) }
}

fn info(name: &'static str, help: &'static str) -> Family {
    Family { kind: MetricType::Info, ..counter(name, help) }
}

/// The table of each known sender, with its label.
fn tables(tally: &Tally) -> impl Iterator<Item = ((&'static str, &'static str), &Table)> {
    tally.tables().filter_map(|(sender, table)| Some((("sender", sender?.name()), table)))
}

fn add_outcomes(family: &mut Family, labels: &[(&'static str, &str)], all: &Compilations) {
    for &outcome in Outcome::VARIANTS {
        let count = total(ended(all, outcome).map(|ended| ended.count));
        family.add(&[labels, &[("outcome", outcome.key())]].concat(), Whole(count));
    }
}

/// One for each level.
fn ended(all: &Compilations, outcome: Outcome) -> impl Iterator<Item = &Ended> {
    all.ended.get(&outcome).into_iter().flat_map(BTreeMap::values)
}

fn seconds(microseconds: u64) -> Value {
    Real(MICROSECONDS.in_base_unit(microseconds))
}

fn histogram_of_seconds<'a>(microseconds: impl IntoIterator<Item = &'a Measure>) -> Value {
    Value::Histogram(Histogram::of(microseconds, &MICROSECONDS))
}
