//! The page of a running daemon, which its script asks for again and again.

use hashlink::LruCache;
use parking_lot::Mutex;
use serde::Deserialize;

use super::{MAX_ROWS, Page, Pane, Place};
use crate::fmt::{count, counted, duration};
use crate::report::ViewOptions;
use crate::report::rates::{RateHistory, Rates, Throughput, read_at};
use crate::report::view::clients::{NOT_BESIDE_RATES, narrow};
use crate::report::view::{Cell, Finding, Section, SectionId, Tone, View};
use crate::snapshot::{Scope, Snapshot};
use crate::time::{Micros, Timestamp};

/// The overview and the clients whose rates are kept at one time.
const MAX_HISTORIES: usize = 8;
const INTERVALS_DRAWN: usize = 60;
/// As in the script.
const REFRESH: Micros = Micros(1_000_000);
/// Pages that are open together share their readings, so that no interval is a sliver.
const SHORTEST_INTERVAL: Micros = Micros(750_000);
/// The mean of a longer one would not be the rate now.
const LONGEST_INTERVAL: Micros = Micros(60_000_000);

pub struct LivePage {
    options: ViewOptions,
    waiting_for: Vec<String>,
    /// By the number of the client, if they are of one.
    histories: Mutex<LruCache<Option<u64>, RateHistory>>,
}

/// The query of the page's URL.
#[derive(Debug, Default, Deserialize)]
pub struct PageQuery {
    client: Option<u64>,
    #[serde(rename = "type")]
    type_name: Option<String>,
    /// The script passes these two on, since they decide which methods it needs.
    #[serde(default)]
    filter: String,
    /// A column's title, after a `-` for descending.
    #[serde(rename = "sort.methods")]
    method_order: Option<String>,
}

impl PageQuery {
    /// All methods, each second, would be megabytes.
    fn cut_methods(&self, view: &mut View) {
        let methods = view.sections.iter_mut().find(|section| section.id == SectionId::Methods);
        let Some(Section { grid, findings, .. }) = methods else { return };
        if let Some(order) = &self.method_order {
            let title = order.trim_start_matches('-');
            if let Some(column) = grid.columns.iter().position(|column| column.title == title) {
                grid.sort_by_column(column, order.starts_with('-'));
            }
        }
        let all = grid.cut(MAX_ROWS, &self.filter);
        if all > MAX_ROWS {
            let [shown, all] = [MAX_ROWS, all].map(|rows| count(rows as u64));
            let text = format!(
                "{shown} are listed at a time; the order and the filter choose among all {all}"
            );
            findings.push(Finding::plain(text));
        }
    }
}

/// What only a running daemon can say.
pub struct LiveStatus<'a> {
    pub read_at: String,
    pub remarks: Vec<String>,
    /// Empty unless it is idle.
    pub waiting_for: &'a [String],
    pub rates: Vec<RateCard>,
}

pub struct RateCard {
    pub label: &'static str,
    pub now: String,
    pub total: String,
    pub moves: bool,
    /// An SVG path.
    pub history: String,
}

impl LivePage {
    /// `waiting_for` has a phrase for each source: `gRPC calls on 127.0.0.1:38700`.
    pub fn new(options: &ViewOptions, waiting_for: Vec<String>) -> Self {
        let (client, sort) = (options.client.clone(), options.sort);
        let options = ViewOptions { client, sort, ..ViewOptions::default() };
        Self { options, waiting_for, histories: Mutex::new(LruCache::new(MAX_HISTORIES)) }
    }

    pub fn render(
        &self,
        query: &PageQuery,
        snapshot: &Snapshot,
        now: Timestamp,
    ) -> anyhow::Result<String> {
        let client = query.client.filter(|_| self.options.client.is_none());
        let place = Place { client, type_name: query.type_name.clone() };
        let mut live = LiveStatus {
            read_at: Cell::Second(now).text(),
            remarks: vec![format!("{} connected", counted(snapshot.connected_clients, "client"))],
            waiting_for: &[],
            rates: Vec::new(),
        };
        let mut view = match place.view(snapshot, &self.options) {
            Ok(view) if place.type_name.is_some() => view,
            Ok(mut view) => {
                query.cut_methods(&mut view);
                self.add_rates(snapshot, self.shown_client(&place, snapshot), &mut view, &mut live);
                view
            }
            Err(error) => nothing_yet(&error),
        };
        let has_messages = snapshot.total.messages() > 0;
        if !has_messages {
            // A daemon that has seen nothing yet is waiting: it has no figures, and no fault.
            view = View { key_figures: Vec::new(), sections: Vec::new(), ..view };
            if snapshot.losses.is_empty() && self.options.client.is_none() {
                view.alerts.clear();
            }
        }
        let is_busy = snapshot.open_connections > 0 || live.rates.iter().any(|rate| rate.moves);
        if !has_messages || !is_busy {
            live.waiting_for = &self.waiting_for;
        }
        Page::of(&Pane { view: &view, place: &place, source: "", live: Some(live) })?.finish()
    }

    /// The number of the one client that is shown, if there is one.
    fn shown_client(&self, place: &Place, snapshot: &Snapshot) -> Option<u64> {
        let Some(who) = &self.options.client else { return place.client };
        Some(narrow(snapshot, Some(who)).ok()?.clients.first()?.number)
    }

    fn add_rates(
        &self,
        snapshot: &Snapshot,
        client: Option<u64>,
        view: &mut View,
        live: &mut LiveStatus,
    ) {
        let who = client.map(|number| format!("#{number}"));
        let snapshot = &snapshot.within(client.map_or(Scope::ClientTotals, Scope::Client));
        let Ok(narrowed) = narrow(snapshot, who.as_deref()) else { return };
        // A client's own span ends with its last message, not with the reading.
        let reading = Snapshot { span: snapshot.span, ..narrowed.into_owned() };
        let totals = Throughput::ALL.map(|counter| counter.of(&reading.total));

        let mut histories = self.histories.lock();
        let mut history = histories.remove(&client).unwrap_or_else(|| RateHistory::new(REFRESH));
        let times = read_at(&reading).zip(read_at(history.latest()));
        match times.and_then(|(now, before)| now.checked_since(before)) {
            Some(interval) if interval < SHORTEST_INTERVAL => {}
            Some(interval) if interval <= LONGEST_INTERVAL => history.add(Some(reading)),
            _ => {
                history.restart(REFRESH);
                history.add(Some(reading));
            }
        }
        if let Some(rates) = history.rates() {
            live.remarks.push(format!("rates are of the last {}", duration(rates.interval().0)));
        }
        add_columns(history.rates(), view, client.is_some());
        let card = |(counter, total): (Throughput, Option<u64>)| RateCard {
            label: counter.label(),
            now: history.cells(counter)[0].text(),
            total: counter.cell(total.map(|total| total as f64)).text(),
            moves: history.of(counter).next().flatten().is_some_and(|rate| rate > 0.0),
            history: columns_path(history.of(counter).take(INTERVALS_DRAWN)),
        };
        live.rates = Throughput::ALL.into_iter().zip(totals).map(card).collect();
        histories.insert(client, history);
    }
}

/// For a client or a type that may still come.
fn nothing_yet(error: &anyhow::Error) -> View {
    let alert = Finding::new(Tone::Caution, format!("{error:#}"));
    View { headline: Finding::plain("Nothing to show yet"), alerts: vec![alert], ..View::default() }
}

/// Rows keep the order of their totals: in that of their rates, they would jump from under a click.
fn add_columns(rates: Option<Rates>, view: &mut View, is_one_client: bool) {
    for section in &mut view.sections {
        if section.id == SectionId::Clients {
            if is_one_client {
                continue;
            }
            // Even while there are no rates, or the table would change its shape when they come.
            for column in NOT_BESIDE_RATES {
                section.grid.hide(column);
            }
        }
        if let Some(rates) = rates {
            rates.add_to(section, None);
        }
    }
}

/// A column for each rate, from the right, in a box of 100 by 20.
fn columns_path(newest_first: impl Iterator<Item = Option<f64>> + Clone) -> String {
    let highest = newest_first.clone().flatten().fold(0.0, f64::max);
    let pitch = 100.0 / INTERVALS_DRAWN as f64;
    let column = |(age, rate): (usize, Option<f64>)| {
        let height = (20.0 * rate.filter(|&rate| rate > 0.0)? / highest).max(0.6);
        Some(format!("M{:.2} 20v-{height:.1}h-{:.2}V20z", 100.0 - age as f64 * pitch, 0.8 * pitch))
    };
    newest_first.enumerate().filter_map(column).collect()
}
