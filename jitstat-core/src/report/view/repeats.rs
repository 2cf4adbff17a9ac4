//! The queries that were asked before, and what caching their answers would save.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::methods::not_inspected;
use super::{
    Cell, Finding, Grid, GridColumn, Section, SectionId, arguments, left, right, sum_label,
};
use crate::catalog::Trust;
use crate::fmt::{bytes, count, counted, duration, share};
use crate::observation::{Method, UnnamedCause};
use crate::report::Sort;
use crate::snapshot::{Repeats, RoundTrips, Snapshot};

const CSV_HEADINGS: &str = "type,queries,repeats,in_compilation,answer_changed,repeat_bytes,\
    repeat_wait_us,in_compilation_bytes,in_compilation_wait_us,lower_bound,trust,\
    saved_for_client,saved_for_client_bytes,saved_for_client_wait_us,\
    saved_for_compilation,saved_for_compilation_bytes,saved_for_compilation_wait_us";
const UNREAD_CAUSES: &str =
    "their bodies were zeroed, cut or malformed, or their reporter stated no key";
const REPEATS: GridColumn = right("repeats").titled("repeats in a client");
const THEIR_BYTES: GridColumn = right("bytes").titled("bytes of repeats");
const THEIR_WAIT: GridColumn = right("wait").titled("wait for repeats");
pub(super) const COLUMNS: [GridColumn; 8] = [
    right("queries"),
    REPEATS,
    THEIR_BYTES,
    THEIR_WAIT,
    right("within").titled("repeats within a compilation"),
    right("bytes").titled("bytes within"),
    right("wait").titled("wait within"),
    right("changed").titled("answers changed"),
];
const CANDIDATES: usize = 3;
/// A cache is worth naming if it saves one in so many queries, and more than a handful.
const LEAST_SHARE: u64 = 100;
const FEWEST_SAVED: u64 = 5;
/// It is not if more than one in so many of its answers would have been out of date.
const MOST_CHANGED_SHARE: u64 = 4;

/// The best candidates for a cache, if there are any.
pub fn advice(snapshot: &Snapshot) -> Option<Section> {
    let types = types(snapshot);
    let queries = sum(&types).queries;
    let mut candidates: Vec<_> =
        types.iter().filter_map(|&(name, it)| Cache::of(name, it)).collect();
    candidates.retain(|cache| cache.saved.count >= FEWEST_SAVED.max(queries / LEAST_SHARE));
    candidates.sort_by_key(|cache| Reverse(cache.saved.count));
    candidates.first()?;
    let mut section = Section::new(SectionId::Cache, "What to cache");
    section.findings.extend(candidates.iter().take(CANDIDATES).map(|cache| cache.advice(queries)));
    Some(section.lead("estimates, from repeated queries"))
}

/// A cache that the server could keep for the answers of one type.
struct Cache<'a> {
    name: &'a str,
    /// For each client, or for each compilation.
    scope: &'static str,
    saved: RoundTrips,
    /// All the repeats in that scope.
    repeated: RoundTrips,
}

impl<'a> Cache<'a> {
    /// In the scope that saves more, of those in which the answers mostly held.
    fn of(name: &'a str, repeats: &Repeats) -> Option<Self> {
        let saved = repeats.saved?;
        let caches = [
            Self { name, scope: "client", saved: saved.for_client, repeated: repeats.of_client },
            Self {
                name,
                scope: "compilation",
                saved: saved.for_compilation,
                repeated: repeats.in_compilation,
            },
        ];
        let holds = |Self { repeated, .. }: &Self| {
            Trust::of(name).tolerates_change()
                || repeated.changed <= repeated.compared / MOST_CHANGED_SHARE
        };
        caches.into_iter().filter(holds).max_by_key(|cache| cache.saved.count)
    }

    fn advice(&self, all_queries: u64) -> Finding {
        let Self { name, scope, saved, repeated } = self;
        let wait = saved.wait_us.map(|wait| format!(" and {} of waiting", duration(wait.0)));
        let mut text = format!(
            "{name}, cached for each {scope}, would save an estimated {} ({} of all queries), {}{}; ",
            counted(saved.count, "round trip"),
            share(saved.count, all_queries),
            bytes(saved.bytes),
            wait.unwrap_or_default(),
        );
        text += &match repeated.changed {
            0 => "its answers never changed".to_owned(),
            changed => format!("{} of its answers had changed", count(changed)),
        };
        let trust = Trust::of(name);
        if matches!(trust, Trust::Profile | Trust::ClassByName | Trust::JunkInAnswers) {
            text += &format!("; {}", trust.meaning());
        }
        Finding::plain(text)
    }
}

/// The `top` types with the most repeats, by the measure of `sort`.
pub fn section(snapshot: &Snapshot, sort: Sort, top: usize) -> Section {
    let section = Section::new(SectionId::Repeats, "Repeated queries");
    if snapshot.total.inspection.is_none() {
        return section.lead(not_inspected(&snapshot.total).unwrap_or("none yet"));
    }
    let mut types = types(snapshot);
    let all = sum(&types);
    if all.unread == all.queries {
        let queries = count(all.queries);
        return section.lead(format!("unknown, for all {queries} queries, as {UNREAD_CAUSES}"));
    }
    let order = sort_rows(&mut types, sort);

    let mut grid = Grid::new([left("type")].into_iter().chain(COLUMNS).chain([
        right("for client").titled("saved by a cache for each client"),
        right("for comp").titled("saved by one for each compilation"),
        left("trust"),
    ]))
    .in_order_of(order);
    grid.push_types(&types, top, sum_label(snapshot), |types| {
        let repeats = sum(types);
        let mut cells = cells(&repeats);
        cells.extend(savings(&repeats).map(|[count, ..]| count));
        if let [(name, _)] = types {
            cells.push(Cell::Words(Trust::of(name).to_string()));
        }
        cells
    });
    let mut section = section.grid(grid).lead(format!(
        "{} of {} queries had been asked before, {} within the same compilation",
        share(all.of_client.count, all.queries),
        count(all.queries),
        share(all.in_compilation.count, all.queries),
    ));
    section.findings.extend(caveats(snapshot, None).into_iter().map(Finding::caution));
    let shown: BTreeSet<_> = types.iter().take(top).map(|(name, _)| Trust::of(name)).collect();

    let estimate = "The columns for client and for comp are the round trips that a cache for each client, or for each compilation, would have answered rightly. How long an answer holds:";
    section.remarks.push(estimate.to_owned());
    section.remarks.extend(shown.into_iter().map(|trust| format!("{trust}: {}", trust.meaning())));
    section
}

/// Puts those with the most repeats first, and returns the column that shows the order.
pub(super) fn sort_rows(rows: &mut [(&str, &Repeats)], sort: Sort) -> GridColumn {
    let (order, measure): (_, fn(&RoundTrips) -> u64) = match sort {
        Sort::Count => (REPEATS, |repeated| repeated.count),
        Sort::Bytes => (THEIR_BYTES, |repeated| repeated.bytes),
        Sort::Time => (THEIR_WAIT, |repeated| repeated.wait_us.unwrap_or_default().0),
    };
    rows.sort_by_key(|(_, repeats)| Reverse((measure(&repeats.of_client), repeats.queries)));
    order
}

/// One for each of [`COLUMNS`].
pub(super) fn cells(repeats: &Repeats) -> Vec<Cell> {
    let mut cells = vec![Cell::Count(repeats.queries)];
    for repeated in [repeats.of_client, repeats.in_compilation] {
        cells.extend(figures(repeats, repeated, Cell::Size));
    }
    cells.push(changed(repeats));
    cells
}

/// From `queries` to `in_compilation_wait_us` in CSV.
pub(super) fn exported_cells(repeats: &Repeats) -> [Cell; 8] {
    let [[count, bytes, wait], [within, bytes_within, wait_within]] =
        [repeats.of_client, repeats.in_compilation].map(|it| figures(repeats, it, Cell::Bytes));
    let queries = Cell::Count(repeats.queries);
    [queries, count, within, changed(repeats), bytes, wait, bytes_within, wait_within]
}

/// Every type, by name.
pub fn export(snapshot: &Snapshot) -> Grid {
    let mut grid = Grid::for_export(CSV_HEADINGS);
    let missed_some = missed_queries(snapshot).is_some();
    for (name, repeats) in types(snapshot) {
        let is_lower_bound = missed_some || repeats.unread > 0 || repeats.uncertain > 0;
        let remarks = [is_lower_bound.to_string(), Trust::of(name).to_string()];
        let cells = [Cell::name(name)]
            .into_iter()
            .chain(exported_cells(repeats))
            .chain(remarks.map(Cell::Words));
        grid.push(cells.chain(savings(repeats).into_iter().flatten()));
    }
    grid
}

/// Why there may have been more repeats, of the type in `focus` or of any.
pub fn caveats(snapshot: &Snapshot, focus: Option<&str>) -> Vec<String> {
    let mut types = types(snapshot);
    types.retain(|&(name, _)| focus.is_none_or(|focus| name == focus));
    let all = sum(&types);
    let of_all = |part| format!("{} of {} queries", count(part), count(all.queries));
    let mut causes = Vec::new();
    if all.unread > 0 {
        causes.push(format!("{} are unknown, as {UNREAD_CAUSES}", of_all(all.unread)));
    }
    if all.uncertain > 0 {
        let uncertain = of_all(all.uncertain);
        causes.push(format!("{uncertain} may have been asked before, longer ago than there is room to remember, or in a compilation that was not followed"));
    }
    if let Some(name) = focus {
        let listed = sum(&arguments::rows(snapshot, name)).queries;
        if let unlisted @ 1.. = all.queries.saturating_sub(all.unread).saturating_sub(listed) {
            let unlisted = of_all(unlisted);
            causes.push(format!("the arguments of {unlisted} found no room; see --max-methods"));
        }
    }
    causes.extend(missed_queries(snapshot).map(str::to_owned));
    causes.iter().map(|cause| format!("repeats are a lower bound: {cause}")).collect()
}

fn missed_queries(snapshot: &Snapshot) -> Option<&'static str> {
    let mut clients = snapshot.clients.iter().filter_map(|client| client.tally.inspection.as_ref());
    let mut methods = snapshot.total.inspection.iter().flat_map(|it| it.methods.keys());
    let began_late = methods.any(
        |method| matches!(method, Method::Unnamed(it) if it.cause == UnnamedCause::ClassNotSeen),
    );
    if clients.any(|inspection| inspection.recorders > 1) {
        Some("what a client was asked before a restart, or in another input, is not remembered")
    } else if began_late || !snapshot.why_partial().is_empty() {
        Some("some of the traffic was not observed, and first queries with it")
    } else {
        None
    }
}

fn types(snapshot: &Snapshot) -> Vec<(&str, &Repeats)> {
    let types = snapshot.total.inspection.iter().flat_map(|inspection| &inspection.repeats);
    types.map(|(name, repeats)| (&**name, repeats)).collect()
}

pub(super) fn sum(types: &[(&str, &Repeats)]) -> Repeats {
    let mut sum = Repeats::default();
    for (_, repeats) in types {
        sum.add(repeats);
    }
    sum
}

/// Count, bytes and wait. They are unknown, and not 0, where no query was read.
fn figures(all: &Repeats, repeated: RoundTrips, bytes: fn(u64) -> Cell) -> [Cell; 3] {
    let wait = repeated.wait_us.or((repeated.count == 0).then(Default::default));
    let cells = [Cell::Count(repeated.count), bytes(repeated.bytes), Cell::known(wait, Cell::Time)];
    if all.unread < all.queries { cells } else { [Cell::Unknown, Cell::Unknown, Cell::Unknown] }
}

/// The [`figures`] of a cache for each client, and of one for each compilation.
fn savings(all: &Repeats) -> [[Cell; 3]; 2] {
    match all.saved {
        Some(saved) => {
            [saved.for_client, saved.for_compilation].map(|it| figures(all, it, Cell::Bytes))
        }
        None => [(); 2].map(|()| [Cell::Unknown, Cell::Unknown, Cell::Unknown]),
    }
}

fn changed(all: &Repeats) -> Cell {
    let RoundTrips { count, compared, changed, .. } = all.of_client;
    let is_known = all.unread < all.queries && (compared > 0 || count == 0);
    Cell::known(is_known.then_some(changed), Cell::Count)
}
