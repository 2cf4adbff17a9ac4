//! How compilations ended, and who asked for them.

use std::cmp::Reverse;

use super::axis::{Axis, Quantity};
use super::page::{Block, Section};
use super::table::{Cell, Table};
use super::time::latency_cells;
use crate::catalog::{FailureReason, Outcome};
use crate::observation::{Level, Sender};
use crate::report::units::{count, counted, duration};
use crate::stats::{Client, Compilations, Snapshot, Tally, total};

const NO_LEVELS: &str = "A level is unknown where the source did not give it with the request";

pub fn outcomes(tally: &Tally) -> Section {
    let blocks = tally.compilations.as_ref().map(|compilations| {
        let lacks_levels = compilations.groups().any(|(_, level, _)| level == Level::Unknown);
        vec![
            Block::sentences(in_flight(compilations)),
            Block::Table(ended(compilations)),
            Block::sentences(lacks_levels.then_some(NO_LEVELS)),
            Block::Table(failures(compilations)),
        ]
    });
    Section { id: "outcomes", title: "Outcomes", blocks: blocks.unwrap_or_default() }
}

fn in_flight(compilations: &Compilations) -> Option<String> {
    let oldest = compilations.oldest_in_flight_us;
    let oldest =
        oldest.map(|age| format!(", the oldest for {}", duration(age))).unwrap_or_default();
    let in_flight = compilations.in_flight;
    (in_flight > 0).then(|| format!("{} in flight{oldest}", counted(in_flight, "compilation")))
}

fn ended(compilations: &Compilations) -> Table {
    let mut groups = Vec::from_iter(compilations.groups());
    groups.sort_by_key(|(_, _, ended)| Reverse(ended.count));
    let whole = total(groups.iter().map(|(_, _, ended)| ended.count));
    let axis = Axis::holding(Quantity::Micros, groups.iter().map(|(.., ended)| &ended.duration_us));
    let rows = groups.iter().map(|&(outcome, level, ended)| {
        let cells = [
            Cell::words(outcome.name()),
            Cell::level(level),
            Cell::count(ended.count),
            Cell::share(ended.count, whole),
            Cell::rate(ended.round_trips.mean()),
        ];
        cells.into_iter().chain(latency_cells(&ended.duration_us, axis)).collect()
    });
    let headings =
        ["Outcome", "Level", "Count", "Share", "Round trips each", "Mean", "p50", "p99", "Max"];
    Table::new("Compilations and their durations, by outcome and level", &headings, rows)
        .plotted("Durations", axis)
}

fn failures(compilations: &Compilations) -> Table {
    let statuses = &compilations.other_statuses;
    let reasons = compilations.failures.iter();
    let reasons = reasons.filter(|&(&r, _)| r != FailureReason::OtherStatus || statuses.is_empty());
    let reasons = reasons.map(|(reason, &times)| (reason.name().to_owned(), times));
    let statuses = statuses.iter().map(|(status, &times)| (format!("status {status}"), times));
    let rows =
        reasons.chain(statuses).map(|(why, times)| vec![Cell::words(why), Cell::count(times)]);
    Table::new("Failures by reason", &["Reason", "Count"], rows)
}

pub fn clients(snapshot: &Snapshot) -> Section {
    let mut clients = Vec::from_iter(&snapshot.clients);
    clients.sort_by_key(|client| Reverse(client.tally.messages()));
    let folded = snapshot.folded.iter().map(|folded| {
        let name = Cell::words(format!("{} more, folded", count(folded.clients)));
        let rest = [Cell::words(""), Cell::moment(None)];
        [name].into_iter().chain(traffic(&folded.tally)).chain(rest).collect()
    });
    let headings = [
        "Client",
        "Compilations",
        "Failed",
        "Messages",
        "Sent",
        "Received",
        "Waited for",
        "Address and version",
        "First seen",
    ];
    let rows = folded.chain(clients.into_iter().map(client));
    let table = Table::new("The busiest first", &headings, rows);
    Section { id: "clients", title: "Clients", blocks: vec![Block::Table(table)] }
}

fn client(client: &Client) -> Vec<Cell> {
    let uid = client.uid.map(|uid| format!("UID {uid}")).unwrap_or_default();
    let name = Cell::words(client.number.to_string()).above(uid);
    let stay = client.seen.map(|seen| format!("for {}", duration(seen.duration_us())));
    let rest = [
        Cell::words_or_unknown(client.address.as_ref()).above(client.edition.describe()),
        Cell::moment(client.seen.map(|seen| seen.start_us)).above(stay.unwrap_or_default()),
    ];
    [name].into_iter().chain(traffic(&client.tally)).chain(rest).collect()
}

fn traffic(tally: &Tally) -> [Cell; 6] {
    let compilations = tally.compilations.as_ref();
    let failed = compilations.map(|all| all.ended_where(|outcome, _| outcome == Outcome::Failure));
    let bytes = |sender| Cell::bytes(tally.table(Some(sender)).and_then(|table| table.bytes));
    let waited = tally.timing.as_ref().and_then(|timing| timing.phases.queries_us);
    [
        Cell::count(compilations.map(Compilations::requests)),
        Cell::count(failed.map(|failed| failed.count)),
        Cell::count(tally.messages()),
        bytes(Sender::Client),
        bytes(Sender::Server),
        Cell::duration(waited.map(|waited| waited.sum)),
    ]
}
