//! The page of a running daemon, which its script asks for again and again.

use std::borrow::Cow;

use askama::Template;
use hashlink::LruCache;
use parking_lot::Mutex;
use serde::Deserialize;

use super::{Page, Pane, view_of};
use crate::fmt::{counted, duration};
use crate::report::ViewOptions;
use crate::report::rates::{RateHistory, Rates, Throughput, read_at};
use crate::report::view::clients::{NOT_BESIDE_RATES, narrow};
use crate::report::view::{Cell, Finding, SectionId, Subject, Tone, View};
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
        whole: &Snapshot,
        now: Timestamp,
    ) -> anyhow::Result<String> {
        let subject = match (&query.type_name, query.client) {
            (Some(name), _) => Some(Subject::Type(name.clone())),
            (None, Some(number)) if self.options.client.is_none() => Some(Subject::Client(number)),
            _ => None,
        };
        let client = self.shown_client(subject.as_ref(), whole);
        let snapshot = match (&subject, client) {
            (Some(Subject::Type(_)), None) => Cow::Borrowed(whole),
            _ => Cow::Owned(whole.within(client.map_or(Scope::ClientTotals, Scope::Client))),
        };

        let mut live = LiveStatus {
            read_at: Cell::Second(now).text(),
            remarks: vec![format!("{} connected", counted(snapshot.connected_clients, "client"))],
            waiting_for: &[],
            rates: Vec::new(),
        };
        let mut view = match view_of(&snapshot, &self.options, subject.as_ref()) {
            Ok(view) if matches!(subject, Some(Subject::Type(_))) => view,
            Ok(mut view) => {
                self.add_rates(&snapshot, client, &mut view, &mut live);
                view
            }
            Err(error) => nothing_yet(&error),
        };
        let has_messages = snapshot.total.messages() > 0;
        if !has_messages {
            // A daemon that has seen nothing yet is waiting: it has no figures, and no fault.
            view = View { coverage: None, key_figures: Vec::new(), sections: Vec::new(), ..view };
            if snapshot.losses.is_empty() && self.options.client.is_none() {
                view.alerts.clear();
            }
        }
        let is_busy = snapshot.open_connections > 0 || live.rates.iter().any(|rate| rate.moves);
        if !has_messages || !is_busy {
            live.waiting_for = &self.waiting_for;
        }
        let main = Pane { view: &view, subject: subject.as_ref(), live: Some(live) }.render()?;
        Page { main, is_live: true, ..Page::default() }.finish()
    }

    /// The number of the one client that is shown, if there is one.
    fn shown_client(&self, subject: Option<&Subject>, snapshot: &Snapshot) -> Option<u64> {
        match (&self.options.client, subject) {
            (Some(who), _) => Some(narrow(snapshot, Some(who)).ok()?.clients.first()?.number),
            (None, Some(Subject::Client(number))) => Some(*number),
            (None, _) => None,
        }
    }

    fn add_rates(
        &self,
        snapshot: &Snapshot,
        client: Option<u64>,
        view: &mut View,
        live: &mut LiveStatus,
    ) {
        let who = client.map(|number| format!("#{number}"));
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
            add_columns(rates, view, client.is_some());
        }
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
fn add_columns(rates: Rates, view: &mut View, is_one_client: bool) {
    for section in &mut view.sections {
        if section.id != SectionId::Clients {
            rates.add_to(section, None);
        } else if !is_one_client {
            rates.add_to(section, None);
            for column in NOT_BESIDE_RATES {
                section.grid.hide(column);
            }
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
