//! What each Java method cost, and how much is unnamed.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::grid::{BYTES, MESSAGES, Priority, WAIT};
use super::{
    Cell, Finding, Grid, RowKind, Section, SectionId, Subject, View, left, right, sum_label,
};
use crate::fmt::{count, counted, share};
use crate::observation::{Level, Method, UnnamedCause};
use crate::report::Sort;
use crate::snapshot::{Compilations, Inspection, MethodCost, Snapshot, Tally, total};

const CSV_HEADINGS: &str =
    "client,method,compilations,failures,messages,bytes,wait_us,lower_bound,unnamed";

struct MethodRow {
    /// `None` for folded clients, and for messages of no known client.
    client: Option<u64>,
    /// `None` for the compilations that came without a method. Only their number is known.
    method: Option<Method>,
    cost: Arc<MethodCost>,
}

/// Why there are neither methods nor repeats, though there are messages.
pub fn not_inspected(tally: &Tally) -> Option<&'static str> {
    let reason = "unknown, since no message bodies were read; give --inspect to jitstatd, or to jitstat with a capture, or have gRPC reporters state methods and keys";
    let reason =
        if tally.is_encrypted() { "unknown, since the messages are encrypted" } else { reason };
    (tally.inspection.is_none() && tally.messages() > 0).then_some(reason)
}

impl View {
    /// For a screen that would otherwise leave methods out in silence.
    pub fn without_methods(tally: &Tally) -> Option<Section> {
        Some(Section::new(SectionId::Methods, "Methods").lead(not_inspected(tally)?))
    }
}

/// The `top` costliest, by the measure of `sort`. With a `focus`, only that type's messages count.
pub fn section(snapshot: &Snapshot, focus: Option<&str>, sort: Sort, top: usize) -> Section {
    let section = Section::new(SectionId::Methods, "Methods");
    let Some(inspection) = &snapshot.total.inspection else {
        return section.lead(not_inspected(&snapshot.total).unwrap_or("none yet"));
    };
    let mut rows = rows(snapshot, focus);
    rows.retain(|row| row.method.is_some());
    let all = MethodCost::sum(rows.iter().map(|row| &*row.cost));
    rows.retain(|row| row.method != Some(Method::Others));
    let (order, measure): (_, fn(&MethodCost) -> u64) = match sort {
        Sort::Count => (MESSAGES, |cost| cost.messages),
        Sort::Bytes => (BYTES, |cost| cost.bytes),
        Sort::Time => (WAIT, |cost| cost.wait_us.unwrap_or_default().0),
    };
    rows.sort_by_key(|row| Reverse((measure(&row.cost), row.cost.rank())));

    let mut grid = Grid::new([
        left("method"),
        right("client").priority(Priority::Low),
        right("compiled").titled("compilations"),
        right("failed").titled("failures"),
        MESSAGES,
        BYTES,
        WAIT,
        left("").titled("bound"),
        left("levels"),
        left("asked most"),
    ])
    .in_order_of(order);
    let has_several_clients = rows.iter().any(|row| row.client != rows[0].client);
    let shown = &rows[..top.min(rows.len())];
    let mut rest = all.clone();
    for MethodRow { client, method, cost } in shown {
        let levels = cost.levels.keys().filter(|&&level| level != Level::Unknown);
        let levels = Vec::from_iter(levels.map(|level| level.name())).join(", ");
        let labels = [
            Cell::known(method.as_ref(), |method| Cell::Name(method.to_string())),
            if has_several_clients { Cell::known(*client, Cell::Id) } else { Cell::Blank },
        ];
        let traits = [
            if cost.partial { Cell::words("or more") } else { Cell::Blank },
            if levels.is_empty() { Cell::Unknown } else { Cell::Words(levels) },
            Cell::known(cost.asked.first(), |(name, _)| Cell::name(name)),
        ];
        grid.push(labels.into_iter().chain(figures(cost)).chain(traits)).subject =
            client.map(Subject::Client);
        rest = rest.since(cost);
    }
    let mut push_sum = |label: String, cost, kind| {
        grid.push([Cell::Words(label), Cell::Blank].into_iter().chain(figures(cost))).kind = kind;
    };
    match (rows.len() - shown.len()) as u64 {
        _ if inspection.has_folded() => push_sum("other methods".into(), &rest, RowKind::Folded),
        0 => {}
        hidden => push_sum(counted(hidden, "other method"), &rest, RowKind::Folded),
    }
    if rows.len() > 1 {
        push_sum(sum_label(snapshot).into(), &all, RowKind::Total);
    }
    let (methods, order) = (count(rows.len() as u64), order.heading);
    let lead = match focus {
        Some(name) => format!("{methods}, by {order}; only {name}, in both directions"),
        None => format!("{methods}, by {order}; from request to end, in both directions"),
    };
    let mut section = section.grid(grid).lead(lead);
    section.findings.extend(caveats(&snapshot.total, focus).into_iter().map(Finding::caution));
    section
}

/// Every method, by client and name.
pub fn export(snapshot: &Snapshot, focus: Option<&str>) -> Grid {
    let mut grid = Grid::for_export(CSV_HEADINGS);
    for MethodRow { client, method, cost } in rows(snapshot, focus) {
        let client = Cell::known(client, Cell::Id);
        let Some(method) = method else {
            grid.push([client, Cell::words("(not stated)"), Cell::Count(cost.compilations)]);
            continue;
        };
        let cause = match method {
            Method::Unnamed(unnamed) => Cell::words(explain(unnamed.cause).0),
            _ => Cell::Blank,
        };
        let cells = [client, Cell::Name(method.to_string())].into_iter().chain(figures(&cost));
        grid.push(cells.chain([Cell::Words(cost.partial.to_string()), cause]));
    }
    grid
}

/// How many compilations lack a name or a row of their own, and why.
pub fn caveats(tally: &Tally, focus: Option<&str>) -> Vec<String> {
    let Some(inspection) = &tally.inspection else { return Vec::new() };
    let all = inspection.sum();
    let mut unnamed = BTreeMap::<_, MethodCost>::new();
    for (method, cost) in &inspection.methods {
        if let Method::Unnamed(method) = method {
            unnamed.entry(method.cause).or_default().add(cost);
        }
    }
    let amount = |cost: &MethodCost| {
        let (part, whole) = (count(cost.compilations), counted(all.compilations, "compilation"));
        format!("{part} of {whole} ({} of their messages)", share(cost.messages, all.messages))
    };
    let unnamed = unnamed.iter().map(|(&cause, cost)| {
        let bound = if inspection.has_folded() { "at least " } else { "" };
        format!("unnamed, and shown by address: {bound}{}, as {}", amount(cost), explain(cause).1)
    });
    let mut caveats: Vec<_> = unnamed.collect();
    if let Some(last) = caveats.last_mut() {
        *last += "; --method-names FILE takes names from the client's verbose log";
    }
    caveats.extend(inspection.methods.get(&Method::Others).map(|others| {
        format!(
            "the cheapest methods are folded into one row: {}. Totals are exact, but a method that may have had a part there has lower bounds; a snapshot keeps up to --max-methods",
            amount(others)
        )
    }));
    if let unstated @ 1.. = requests(tally).saturating_sub(all.compilations) {
        let unstated = counted(unstated, "compilation");
        caveats.push(format!("the methods leave out {unstated} whose source stated none"));
    }
    if let Some(name) = focus {
        let sent = total(tally.tables().map(|(_, table)| table.count_of(name)));
        if let outside @ 1.. = sent.saturating_sub(all.of_type(name).messages) {
            let outside = counted(outside, "message");
            caveats.push(format!("the methods leave out {outside} of this type, outside the compilations that were followed"));
        }
    }
    caveats
}

/// With a `focus`, only those that have messages of that type.
fn rows(snapshot: &Snapshot, focus: Option<&str>) -> Vec<MethodRow> {
    let Some(total) = &snapshot.total.inspection else { return Vec::new() };
    let mut rows = Vec::new();
    let mut of_clients = Inspection::default();
    let mut requested = 0_u64;
    for client in &snapshot.clients {
        let own = client.tally.inspection.as_ref();
        rows.extend(rows_of(Some(client.number), own, requests(&client.tally)));
        if let Some(own) = own {
            of_clients.add(own);
        }
        requested = requested.saturating_add(requests(&client.tally));
    }
    let rest = requests(&snapshot.total).saturating_sub(requested);
    rows.extend(rows_of(None, Some(&total.since(&of_clients)), rest));
    if let Some(name) = focus {
        rows.iter_mut().for_each(|row| row.cost = row.cost.of_type(name).into());
        rows.retain(|row| row.cost.messages > 0);
    }
    rows
}

/// The unnamed compilations at one address share a row.
fn rows_of(client: Option<u64>, inspection: Option<&Inspection>, requests: u64) -> Vec<MethodRow> {
    let (mut rows, mut unstated) = (Vec::<MethodRow>::new(), requests);
    for (method, cost) in inspection.iter().flat_map(|inspection| &inspection.methods) {
        unstated = unstated.saturating_sub(cost.compilations);
        match (rows.last_mut(), method) {
            (
                Some(MethodRow { method: Some(Method::Unnamed(last)), cost: sum, .. }),
                Method::Unnamed(next),
            ) if last.address == next.address => Arc::make_mut(sum).add(cost),
            _ => rows.push(MethodRow { client, method: Some(method.clone()), cost: cost.clone() }),
        }
    }
    if inspection.is_some_and(Inspection::has_folded) {
        for row in rows.iter_mut().filter(|row| matches!(row.method, Some(Method::Unnamed(_)))) {
            Arc::make_mut(&mut row.cost).partial = true;
        }
    }
    if unstated > 0 {
        let cost = MethodCost { compilations: unstated, ..MethodCost::default() }.into();
        rows.push(MethodRow { client, method: None, cost });
    }
    rows
}

fn requests(tally: &Tally) -> u64 {
    tally.compilations.as_ref().map_or(0, Compilations::requests)
}

fn figures(cost: &MethodCost) -> [Cell; 5] {
    [
        Cell::Count(cost.compilations),
        Cell::Count(cost.failures),
        Cell::Count(cost.messages),
        Cell::Bytes(cost.bytes),
        Cell::known(cost.wait_us, Cell::Time),
    ]
}

/// Its name in CSV, and a clause for people.
fn explain(cause: UnnamedCause) -> (&'static str, &'static str) {
    match cause {
        UnnamedCause::ClassNotSeen => (
            "class_not_seen",
            "their classes were sent before the traffic was observed, or in packets that are missing",
        ),
        UnnamedCause::MayBeUnloaded => (
            "may_be_unloaded",
            "their classes may have been unloaded and replaced in packets that are missing",
        ),
        UnnamedCause::NotCaptured => {
            ("not_captured", "a part of their requests was not captured (capture with -s 0)")
        }
        UnnamedCause::Zeroed => ("zeroed", "the bodies of their messages were zeroed"),
        UnnamedCause::Malformed => ("malformed", "their requests or classes are malformed"),
        UnnamedCause::UnknownLayout => (
            "unknown_layout",
            "their requests have another layout than those of OpenJ9 0.32 and later",
        ),
        UnnamedCause::Limit => (
            "limit",
            "their classes were not seen, or there was no room for their names (see --max-methods)",
        ),
    }
}
