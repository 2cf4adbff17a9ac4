//! Who the clients are, and what each cost.

use std::borrow::Cow;
use std::cmp::Reverse;

use anyhow::bail;

use super::grid::{Cell, Grid, GridColumn, RowKind, Subject, left, right};
use super::{Section, volume};
use crate::catalog::Outcome;
use crate::fmt::{count, counted, quoted};
use crate::observation::Sender;
use crate::report::Sort;
use crate::snapshot::{Client, Snapshot, Tally, total};

const EXPORTED: &str = "client,uid,address,compilations,failures,messages,bytes,wait_us";
const COLUMNS: [GridColumn; 13] = [
    left("#").titled("client"),
    right("UID"),
    left("address"),
    left("version"),
    right("compiled").titled("compilations"),
    right("failures"),
    right("messages"),
    right("bytes"),
    right("wait"),
    right("sent").detail(),
    right("received").detail(),
    left("first seen"),
    right("for"),
];
const COST_CELLS: [fn(u64) -> Cell; 7] =
    [Cell::Count, Cell::Count, Cell::Count, Cell::Bytes, Cell::time, Cell::Bytes, Cell::Bytes];
const MESSAGES: usize = 2;
const BYTES: usize = 3;
const WAIT: usize = 4;

/// An amount for each of the columns from `compiled` to `received`.
type Costs = [Option<u64>; 7];

/// For the summary: who the busiest `top` clients are, in order of their numbers.
pub fn briefly(snapshot: &Snapshot, top: usize) -> Option<Section> {
    snapshot.clients.first()?;
    let mut section = section(snapshot, MESSAGES, top, &["failures", "wait"]);
    section.grid.sort_by_column(0, false);
    Some(section)
}

/// For `--by client`: what each cost, with rows that add up to the whole.
pub fn in_full(snapshot: &Snapshot, sort: Sort, top: usize, total_label: &str) -> Section {
    let (order, heading) = match sort {
        Sort::Count => (MESSAGES, "messages"),
        Sort::Bytes => (BYTES, "bytes"),
        Sort::Time => (WAIT, "wait"),
    };
    let mut section = section(snapshot, order, top, &["version", "first seen", "for"]);
    let mut grid = section.grid.in_order_of(heading);
    if let Some(costs) = of_no_client(snapshot) {
        push_sum(&mut grid, "unknown", costs, RowKind::Folded);
        let remark = "The row unknown holds the messages whose client the input does not tell";
        section.remarks.push(remark.to_owned());
    }
    if grid.rows.len() > 1 {
        push_sum(&mut grid, total_label, costs(&snapshot.total), RowKind::Total);
    }
    Section { grid, ..section }
}

/// Every client, in order of their numbers.
pub fn export(snapshot: &Snapshot) -> Grid {
    let mut grid = Grid::new(EXPORTED.split(',').map(left));
    for client in &snapshot.clients {
        grid.push(identity(client).into_iter().chain(cells(costs(&client.tally))));
    }
    if let Some(folded) = &snapshot.folded {
        let labels = [Cell::words("(folded)"), Cell::Blank, Cell::Blank];
        grid.push(labels.into_iter().chain(cells(costs(&folded.tally))));
    }
    grid
}

/// Why the rows of [`export`] add up to less than the whole.
pub fn left_out_of_export(snapshot: &Snapshot) -> Option<String> {
    let messages = counted(of_no_client(snapshot)?[MESSAGES]?, "message");
    Some(format!("the rows leave out {messages} whose client the input does not tell"))
}

/// The `top` clients by the cost at `order`. A terminal has no room for the columns in `details`.
fn section(snapshot: &Snapshot, order: usize, top: usize, details: &[&str]) -> Section {
    let mut clients = Vec::from_iter(snapshot.clients.iter().map(|c| (c, costs(&c.tally))));
    clients.sort_by_key(|(_, costs)| Reverse(costs[order]));
    let hidden = clients.split_off(top.min(clients.len()));

    let mut grid =
        Grid::new(COLUMNS.map(|c| if details.contains(&c.heading) { c.detail() } else { c }));
    for (client, costs) in clients {
        let version = client.edition.protocol.map(|protocol| match client.edition.java {
            Some(java) => format!("{protocol} Java {java}"),
            None => protocol.to_string(),
        });
        let labels = identity(client).into_iter().chain([Cell::known(version, Cell::Words)]);
        let seen = [
            Cell::known(client.seen, |seen| Cell::Second(seen.start)),
            Cell::known(client.seen, |seen| Cell::Time(seen.duration())),
        ];
        let row = grid.push(labels.chain(cells(costs)).chain(seen));
        row.subject = Some(Subject::Client(client.number));
    }
    let mut lead = count(snapshot.clients.len() as u64);
    if !hidden.is_empty() {
        let costs = sum(hidden.iter().map(|&(_, costs)| costs));
        push_sum(&mut grid, &format!("{} more", hidden.len()), costs, RowKind::Folded);
    }
    if let Some(folded) = &snapshot.folded {
        push_sum(&mut grid, "folded", costs(&folded.tally), RowKind::Folded);
        lead += &format!(" kept apart, {} folded", count(folded.clients));
    }
    if snapshot.open_connections > 0 {
        lead += &format!("; {}", counted(snapshot.open_connections, "open connection"));
    }
    Section::new("clients", "Clients").lead(lead).grid(grid)
}

fn push_sum(grid: &mut Grid, label: &str, costs: Costs, kind: RowKind) {
    let labels = [Cell::words(label), Cell::Blank, Cell::Blank, Cell::Blank];
    grid.push(labels.into_iter().chain(cells(costs))).kind = kind;
}

fn identity(client: &Client) -> [Cell; 3] {
    let address = Cell::known(client.address.as_ref(), Cell::words);
    [Cell::Id(client.number), Cell::known(client.uid, Cell::Id), address]
}

fn cells(costs: Costs) -> impl Iterator<Item = Cell> {
    costs.into_iter().zip(COST_CELLS).map(|(amount, cell)| Cell::known(amount, cell))
}

fn costs(tally: &Tally) -> Costs {
    let compilations = tally.compilations.as_ref();
    let requests = compilations.map(|all| all.requests());
    let sent = |sender| tally.table(Some(sender))?.bytes;
    [
        tally.tables().find_map(|(sender, _)| tally.compilation_count(sender)).or(requests),
        compilations.map(|all| all.ended_where(|outcome, _| outcome == Outcome::Failure).count),
        Some(tally.messages()),
        volume(tally),
        tally.timing.as_ref().map(|timing| timing.phases.queries_us.map_or(0, |wait| wait.sum)),
        sent(Sender::Client),
        sent(Sender::Server),
    ]
}

fn sum(all: impl Iterator<Item = Costs> + Clone) -> Costs {
    std::array::from_fn(|at| all.clone().filter_map(|costs| costs[at]).reduce(|a, b| total([a, b])))
}

fn of_no_client(snapshot: &Snapshot) -> Option<Costs> {
    let tallies = snapshot.clients.iter().map(|client| &client.tally);
    let tallies = tallies.chain(snapshot.folded.iter().map(|folded| &folded.tally));
    let (whole, known) = (costs(&snapshot.total), sum(tallies.map(costs)));
    let rest: Costs = std::array::from_fn(|at| whole[at]?.checked_sub(known[at].unwrap_or(0)));
    (rest[MESSAGES] > Some(0)).then_some(rest)
}

/// Without `who`, the snapshot as it is.
pub fn narrow<'a>(snapshot: &'a Snapshot, who: Option<&str>) -> anyhow::Result<Cow<'a, Snapshot>> {
    let Some(who) = who else { return Ok(Cow::Borrowed(snapshot)) };
    let client = find(snapshot, who)?;
    let mut narrowed = Snapshot {
        span: client.seen,
        runs: snapshot.runs.clone(),
        stretches: snapshot.stretches.clone(),
        unobserved: snapshot.unobserved.clone(),
        missing: snapshot.missing.clone(),
        observed_by: snapshot.observed_by.clone(),
        numberings: snapshot.numberings.clone(),
        notes: snapshot.notes.clone(),
        losses: snapshot.losses.clone(),
        total: client.tally.clone(),
        clients: vec![client.clone()],
        ..Snapshot::default()
    };
    if narrowed.numberings.contains_key(&client.edition) {
        narrowed.numberings.retain(|edition, _| *edition == client.edition);
    }
    narrowed.notes.insert(format!("this is client {} alone", client.number));
    Ok(Cow::Owned(narrowed))
}

/// A decimal is a UID if a client has it, else a number. `0x1f` is always a UID, `#2` a number.
fn find<'a>(snapshot: &'a Snapshot, who: &str) -> anyhow::Result<&'a Client> {
    let uid =
        who.strip_prefix("0x").map_or(who.parse(), |digits| u64::from_str_radix(digits, 16)).ok();
    let number = who.strip_prefix('#').unwrap_or(who).parse().ok();
    let address = who.trim_matches(['[', ']']);
    let tests: [&dyn Fn(&Client) -> bool; 3] = [
        &|client| uid.is_some() && client.uid == uid,
        &|client| Some(client.number) == number,
        &|client| client.address.as_deref() == Some(address),
    ];
    for test in tests {
        match snapshot.clients.iter().filter(|client| test(client)).collect::<Vec<_>>()[..] {
            [] => {}
            [client] => return Ok(client),
            ref several => {
                let numbers: Vec<_> =
                    several.iter().map(|client| client.number.to_string()).collect();
                bail!(
                    "clients {} all have the address {who}; give --client a number or a UID",
                    numbers.join(", ")
                );
            }
        }
    }
    match snapshot.clients.len() {
        0 => bail!("--client {} matches nothing: no clients are known", quoted(who)),
        known => bail!(
            "--client {} matches no UID, number or address of the {}; `--format summary --top 0` lists them",
            quoted(who),
            counted(known as u64, "client")
        ),
    }
}
