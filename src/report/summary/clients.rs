//! Who the clients are.

use std::cmp::Reverse;

use super::{FOLDED, split_at_top};
use crate::observation::{Sender, is_wall_clock};
use crate::report::grid::{Grid, Page};
use crate::report::units::{bytes, count, counted, duration, moment, or_unknown};
use crate::stats::{Client, Snapshot, Tally, total};

const HEADINGS: [&str; 9] =
    ["#", "UID", "<address", "<version", "compiled", "messages", "bytes", "<first seen", "for"];

pub fn write(page: &mut Page, snapshot: &Snapshot, top: usize) {
    let mut clients: Vec<_> = snapshot.clients.iter().collect();
    if clients.is_empty() {
        return;
    }
    clients.sort_by_cached_key(|client| Reverse(client.tally.messages()));
    let (shown, hidden) = split_at_top(&clients, top);
    let mut shown = shown.to_vec();
    shown.sort_by_key(|client| client.number);

    let mut sentence = count(clients.len() as u64);
    if let Some(folded) = &snapshot.folded {
        sentence += &format!(" kept apart, {} folded", count(folded.clients));
    }
    if snapshot.open_connections > 0 {
        sentence += &format!("; {}", counted(snapshot.open_connections, "open connection"));
    }
    page.section("Clients", &sentence);

    let mut grid = Grid::new(&HEADINGS);
    shown.into_iter().for_each(|client| grid.row(cells(client)));
    let mut rest = |label: String, tallies: Vec<&Tally>| {
        let blank = String::new;
        grid.styled_row(
            FOLDED,
            [label, blank(), blank(), blank()].into_iter().chain(amounts(&tallies)),
        );
    };
    if !hidden.is_empty() {
        rest(format!("{} more", hidden.len()), hidden.iter().map(|client| &client.tally).collect());
    }
    if let Some(folded) = &snapshot.folded {
        rest("folded".to_owned(), vec![&folded.tally]);
    }
    page.grid(&grid);
}

fn cells(client: &Client) -> impl Iterator<Item = String> {
    let version = client.edition.protocol.map(|protocol| match client.edition.java {
        Some(java) => format!("{protocol} Java {java}"),
        None => protocol.to_string(),
    });
    let identity = [
        client.number.to_string(),
        or_unknown(client.uid, |uid| uid.to_string()),
        or_unknown(client.address.clone(), |address| address),
        or_unknown(version, |version| version),
    ];
    // Whole seconds leave room for the other columns.
    let first_seen = |time_us: u64| match moment(time_us).split_once('.') {
        Some((seconds, _)) if is_wall_clock(time_us) => format!("{seconds}Z"),
        _ => moment(time_us),
    };
    let seen = [
        or_unknown(client.seen, |seen| first_seen(seen.start_us)),
        or_unknown(client.seen, |seen| duration(seen.duration_us())),
    ];
    identity.into_iter().chain(amounts(&[&client.tally])).chain(seen)
}

fn amounts(tallies: &[&Tally]) -> [String; 3] {
    let compilations =
        tallies.iter().filter_map(|tally| tally.compilation_count(Some(Sender::Client)));
    let volumes =
        tallies.iter().flat_map(|tally| tally.tables()).filter_map(|(_, table)| table.bytes);
    [
        count(total(compilations)),
        count(total(tallies.iter().map(|tally| tally.messages()))),
        bytes(total(volumes)),
    ]
}
