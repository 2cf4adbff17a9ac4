//! Who the clients are, and what each cost.

use std::borrow::Cow;
use std::cmp::Reverse;

use anyhow::bail;

use super::grid::{BYTES, MESSAGES, Priority, WAIT};
use super::{Cell, Grid, GridColumn, RowKind, Section, SectionId, Subject, left, right};
use crate::fmt::{count, counted, quoted};
use crate::report::Sort;
use crate::snapshot::{Client, ClientProcess, Incident, Snapshot, Tally, TcpCounts};

/// The columns of [`identity`].
pub const IDENTITY: [GridColumn; 3] = [
    left("#").titled("client"),
    right("UID").priority(Priority::Low),
    left("address").priority(Priority::High),
];
const VERSION: GridColumn = left("version");
const COMPILED: GridColumn = right("compiled").titled("compilations");
const FAILURES: GridColumn = right("failures");
const ROUND_TRIP: GridColumn =
    right("mean trip").titled("mean round trip").priority(Priority::High);
/// Under TLS some gaps are idle time, so their mean would be wrong.
const MEDIAN_TRIP: GridColumn =
    right("median trip").titled("median round trip").priority(Priority::High);
const PID: GridColumn = right("pid").detail().priority(Priority::Low);
const MAIN: GridColumn = left("main").titled("main class or jar").detail().priority(Priority::Low);
const SENT: GridColumn = right("sent").detail();
const RECEIVED: GridColumn = right("received").detail();
const FIRST_SEEN: GridColumn = left("first seen");
const SEEN_FOR: GridColumn = right("for");
/// The live page has no room for these beside its rates.
pub const NOT_BESIDE_RATES: [GridColumn; 5] = [VERSION, SENT, RECEIVED, FIRST_SEEN, SEEN_FOR];

/// Of one client, or of several together.
#[derive(Clone, Copy, Default)]
struct Costs {
    compilations: Option<u64>,
    failures: Option<u64>,
    messages: Option<u64>,
    bytes: Option<u64>,
    wait_us: Option<u64>,
    sent: Option<u64>,
    received: Option<u64>,
    round_trips: Option<u64>,
}

impl Costs {
    fn of(tally: &Tally) -> Self {
        Self {
            compilations: super::compilations_or_requests(tally),
            failures: super::failures(tally),
            messages: Some(tally.messages()),
            bytes: super::all_bytes(tally),
            wait_us: super::wait_us(tally),
            sent: tally.from_client.as_ref().and_then(|table| table.bytes),
            received: tally.from_server.as_ref().and_then(|table| table.bytes),
            round_trips: tally.timing.as_ref().and_then(|it| Some(it.phases.round_trips?.sum)),
        }
    }

    /// Of the messages whose client the input does not tell, if there are any.
    fn of_no_client(snapshot: &Snapshot) -> Option<Self> {
        let tallies = snapshot.clients.iter().map(|client| &client.tally);
        let tallies = tallies.chain(snapshot.folded.iter().map(|folded| &folded.tally));
        let known = tallies.map(Self::of).fold(Self::default(), Self::plus);
        let rest = Self::of(&snapshot.total)
            .combine(known, |all, known| all?.checked_sub(known.unwrap_or(0)));
        (rest.messages > Some(0)).then_some(rest)
    }

    /// A sum is known if any of its terms is.
    fn plus(self, other: Self) -> Self {
        self.combine(other, |a, b| a.into_iter().chain(b).reduce(u64::saturating_add))
    }

    fn combine(self, other: Self, with: fn(Option<u64>, Option<u64>) -> Option<u64>) -> Self {
        Self {
            compilations: with(self.compilations, other.compilations),
            failures: with(self.failures, other.failures),
            messages: with(self.messages, other.messages),
            bytes: with(self.bytes, other.bytes),
            wait_us: with(self.wait_us, other.wait_us),
            sent: with(self.sent, other.sent),
            received: with(self.received, other.received),
            round_trips: with(self.round_trips, other.round_trips),
        }
    }

    fn cells(self) -> [Cell; 8] {
        let mean = |(wait, trips): (u64, u64)| wait.saturating_add(trips / 2).checked_div(trips);
        [
            Cell::known(self.compilations, Cell::Count),
            Cell::known(self.failures, Cell::Count),
            Cell::known(self.messages, Cell::Count),
            Cell::known(self.bytes, Cell::Bytes),
            Cell::time(self.wait_us),
            Cell::time(self.wait_us.zip(self.round_trips).and_then(mean)),
            Cell::known(self.sent, Cell::Bytes),
            Cell::known(self.received, Cell::Bytes),
        ]
    }
}

/// For the summary: who the busiest `top` clients are, in order of their numbers.
pub fn briefly(snapshot: &Snapshot, top: usize) -> Option<Section> {
    snapshot.clients.first()?;
    let mut section = section(snapshot, Sort::Count, top, &[FAILURES, WAIT]);
    section.grid.sort_by_column(0, false);
    Some(section)
}

/// Leaves out what the usual summary has no room for.
pub(super) fn shorten(mut section: Section) -> Section {
    for column in &mut section.grid.columns {
        column.detail |= [VERSION, FIRST_SEEN, SEEN_FOR].contains(column);
    }
    section
}

/// A printed table has no room for a main class, so each process gets a line below it.
pub fn name_processes(section: &mut Section, snapshot: &Snapshot) {
    let has_row = |client: &&Client| {
        section.grid.rows.iter().any(|row| row.subject == Some(Subject::Client(client.number)))
    };
    let lines = snapshot.clients.iter().filter(has_row).filter_map(|client| {
        let ClientProcess { pid, main } = client.process.as_ref()?;
        Some(format!("Client {} is pid {pid}, {main}", client.number))
    });
    section.remarks.extend(lines);
}

/// For `--by client`: what each cost, with rows that add up to the whole.
pub fn in_full(snapshot: &Snapshot, sort: Sort, top: usize) -> Section {
    let mut section = section(snapshot, sort, top, &[VERSION, FIRST_SEEN, SEEN_FOR]);
    if let Some(costs) = Costs::of_no_client(snapshot) {
        push_sum(&mut section.grid, "unknown", costs, RowKind::Folded);
        let remark = "The row unknown holds the messages whose client the input does not tell";
        section.remarks.push(remark.to_owned());
    }
    if section.grid.rows.len() > 1 {
        let label = super::sum_label(snapshot);
        push_sum(&mut section.grid, label, Costs::of(&snapshot.total), RowKind::Total);
    }
    section
}

/// The `top` costliest clients. The summary has no room for the columns in `details`.
fn section(snapshot: &Snapshot, sort: Sort, top: usize, details: &[GridColumn]) -> Section {
    let (order, measure): (_, fn(&Costs) -> Option<u64>) = match sort {
        Sort::Count => (MESSAGES, |costs| costs.messages),
        Sort::Bytes => (BYTES, |costs| costs.bytes),
        Sort::Time => (WAIT, |costs| costs.wait_us),
    };
    let mut clients = Vec::from_iter(snapshot.clients.iter().map(|c| (c, Costs::of(&c.tally))));
    clients.sort_by_key(|(_, costs)| Reverse(measure(costs)));
    let hidden = clients.split_off(top.min(clients.len()));

    let costs = [COMPILED, FAILURES, MESSAGES, BYTES, WAIT, ROUND_TRIP, SENT, RECEIVED];
    let own = [MEDIAN_TRIP, FIRST_SEEN, SEEN_FOR, PID, MAIN];
    let columns = [&IDENTITY[..], &[VERSION], &costs, &own].concat();
    let mut grid = Grid::new(columns).in_order_of(order);
    for column in &mut grid.columns {
        column.detail |= details.contains(column);
    }
    for (client, costs) in clients {
        let version = client.edition.protocol.map(|protocol| match client.edition.java {
            Some(java) => format!("{protocol} Java {java}"),
            None => protocol.to_string(),
        });
        let labels = identity(client).into_iter().chain([Cell::known(version, Cell::Words)]);
        let process = client.process.as_ref();
        let own = [
            Cell::time(client.tally.encrypted_round_trip_us.percentile(50)),
            Cell::known(client.seen, |seen| Cell::Second(seen.start)),
            Cell::known(client.seen, |seen| Cell::Time(seen.duration())),
            Cell::known(process, |process| Cell::Id(process.pid.into())),
            Cell::known(process, |process| Cell::name(&process.main)),
        ];
        let row = grid.push(labels.chain(costs.cells()).chain(own));
        row.subject = Some(Subject::Client(client.number));
    }
    let mut lead = count(snapshot.clients.len() as u64);
    if let Some(costs) = hidden.iter().map(|&(_, costs)| costs).reduce(Costs::plus) {
        push_sum(&mut grid, &format!("{} more", hidden.len()), costs, RowKind::Folded);
    }
    if let Some(folded) = &snapshot.folded {
        push_sum(&mut grid, "folded", Costs::of(&folded.tally), RowKind::Folded);
        lead += &format!(" kept apart, {} folded", count(folded.clients));
    }
    if snapshot.open_connections > 0 {
        lead += &format!("; {}", counted(snapshot.open_connections, "open connection"));
    }
    Section::new(SectionId::Clients, "Clients").lead(lead).grid(grid)
}

fn push_sum(grid: &mut Grid, label: &str, costs: Costs, kind: RowKind) {
    let labels = [Cell::words(label), Cell::Blank, Cell::Blank, Cell::Blank];
    grid.push(labels.into_iter().chain(costs.cells())).kind = kind;
}

pub fn identity(client: &Client) -> [Cell; 3] {
    let address = Cell::known(client.address.as_ref(), Cell::words);
    [Cell::Id(client.number), Cell::known(client.uid, Cell::Id), address]
}

/// For a sentence: `client 2 (10.0.0.7, pid 4711, app.jar)`.
pub(super) fn describe(client: &Client) -> String {
    let process = client.process.as_ref().map(|it| format!("pid {}, {}", it.pid, it.main));
    let uid = client.uid.filter(|_| client.address.is_none()).map(|uid| format!("UID {uid}"));
    match Vec::from_iter([client.address.clone(), uid, process].into_iter().flatten()).join(", ") {
        known if known.is_empty() => format!("client {}", client.number),
        known => format!("client {} ({known})", client.number),
    }
}

/// Every client, in order of their numbers.
pub fn export(snapshot: &Snapshot) -> Grid {
    let mut grid =
        Grid::for_export("client,uid,address,compilations,failures,messages,bytes,wait_us");
    for client in &snapshot.clients {
        grid.push(identity(client).into_iter().chain(Costs::of(&client.tally).cells()));
    }
    if let Some(folded) = &snapshot.folded {
        let labels = [Cell::words("(folded)"), Cell::Blank, Cell::Blank];
        grid.push(labels.into_iter().chain(Costs::of(&folded.tally).cells()));
    }
    grid
}

/// Why the rows of [`export`] add up to less than the whole.
pub fn left_out_of_export(snapshot: &Snapshot) -> Option<String> {
    let messages = counted(Costs::of_no_client(snapshot)?.messages?, "message");
    Some(format!("the rows leave out {messages} whose client the input does not tell"))
}

/// The snapshot of the client that `--client` names. Without `who`, the snapshot as it is.
pub fn narrow<'a>(snapshot: &'a Snapshot, who: Option<&str>) -> anyhow::Result<Cow<'a, Snapshot>> {
    let Some(who) = who else { return Ok(Cow::Borrowed(snapshot)) };
    let client = find(snapshot, who)?;
    let mut narrowed = Snapshot {
        span: client.seen,
        open_connections: 0,
        connected_clients: 0,
        total: client.tally.clone(),
        clients: vec![client.clone()],
        ..snapshot.without_clients()
    };
    if narrowed.numberings.contains_key(&client.edition) {
        narrowed.numberings.retain(|edition, _| *edition == client.edition);
    }
    if let Some(health) = &mut narrowed.health {
        let is_of_server = |it: &Incident| it.client.is_none() && it.address.is_none();
        health.incidents.retain(|incident| is_of_server(incident) || incident.is_about(client));
        health.tcp = TcpCounts::default();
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
                let numbers =
                    Vec::from_iter(several.iter().map(|c| c.number.to_string())).join(", ");
                bail!(
                    "clients {numbers} all have the address {who}; give --client a number or a UID"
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
