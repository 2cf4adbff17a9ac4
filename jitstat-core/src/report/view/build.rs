//! Puts the sections of a report together.

use super::model::{Finding, Section, View};
use super::one_client::narrow;
use super::{
    alerts, clients, compilations, key_figures, messages, methods, notes, one_type, repeats, time,
};
use crate::fmt::{bytes, counted, duration};
use crate::report::options::{Grouping, ViewOptions};
use crate::snapshot::Snapshot;

/// The interval since the previous dump is a glance, not a second report.
const ROWS_SINCE_PREVIOUS: usize = 3;

impl View {
    /// `previous` is the dump before this one. Fails if the options name what the snapshot lacks.
    pub fn of(
        snapshot: &Snapshot,
        previous: Option<&Snapshot>,
        options: &ViewOptions,
    ) -> anyhow::Result<Self> {
        let client = options.client.as_deref();
        let name =
            options.type_name.as_ref().map(|name| one_type::find_type(&snapshot.total, name));
        let name = name.transpose()?;
        let snapshot = &*narrow(snapshot, client)?;
        let previous = previous.and_then(|previous| narrow(previous, client).ok());
        let (sort, top) = (options.sort, options.rows());

        let is_overview = options.drill_downs() == 0;
        let inspects = is_overview && snapshot.total.inspection.is_some();
        let mut sections = Vec::new();
        if is_overview || options.repeats {
            sections.extend(repeats::advice(snapshot));
        }
        if is_overview {
            sections.extend(messages::leaders(&snapshot.total));
            sections.extend(messages::sent(snapshot, sort, top));
            sections.extend(compilations::section(snapshot));
            sections.extend(time::sections(snapshot, top));
            sections.extend(clients::briefly(snapshot, top));
            sections.extend(previous.and_then(|previous| interval(snapshot, &previous, options)));
        }
        if options.by == Grouping::Client {
            sections.push(clients::in_full(snapshot, sort, top, key_figures::sum_label(snapshot)));
        }
        if inspects || options.by == Grouping::Method {
            sections.push(methods::section(snapshot, sort, top));
        }
        if inspects || options.repeats {
            sections.push(repeats::section(snapshot, sort, top));
        }
        sections.extend(name.into_iter().flat_map(|name| one_type::sections(snapshot, name, top)));
        Ok(Self {
            headline: Finding::plain(headline(snapshot)),
            input: options.input.clone(),
            origin: notes::origin(snapshot).into_iter().collect(),
            coverage: Some(alerts::coverage(snapshot)),
            alerts: alerts::all(snapshot),
            key_figures: key_figures::of(snapshot),
            sections,
            notes: notes::all(snapshot),
        })
    }
}

fn interval(snapshot: &Snapshot, previous: &Snapshot, options: &ViewOptions) -> Option<Section> {
    let interval = snapshot.since(previous).ok()?;
    let top = options.rows().min(ROWS_SINCE_PREVIOUS);
    let section = Section::new("interval", "Since the previous dump");
    let section = section.lead(amounts(&interval) + &length(&interval));
    Some(section.grid(messages::briefly(&interval.total, options.sort, top)))
}

fn headline(snapshot: &Snapshot) -> String {
    let folded = snapshot.folded.as_ref().map_or(0, |folded| folded.clients);
    let clients = match folded.saturating_add(snapshot.clients.len() as u64) {
        0 => String::new(),
        clients => format!(", {}", counted(clients, "client")),
    };
    amounts(snapshot) + &clients + &length(snapshot)
}

fn length(snapshot: &Snapshot) -> String {
    snapshot.span.map(|span| format!(" in {}", duration(span.duration().0))).unwrap_or_default()
}

fn amounts(snapshot: &Snapshot) -> String {
    let tally = &snapshot.total;
    let bound = if key_figures::is_part(snapshot) { "a part, at least " } else { "" };
    let parts = [
        Some(format!("{bound}{}", counted(tally.messages(), "message"))),
        key_figures::volume(tally).map(bytes),
        key_figures::compilations(tally).map(|count| counted(count, "compilation")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
