//! What a pane is about: its address, its view, and the places that it opens.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use askama::filters::urlencode_strict;

use super::MAX_ROWS;
use super::grid::{Chart, SIZES};
use crate::report::view::clients::narrow;
use crate::report::view::{SectionId, Subject, View, methods, one_type};
use crate::report::{Grouping, ViewOptions};
use crate::snapshot::Snapshot;

/// As many as a chart can tell apart. Neighbours are merged to fit.
const BUCKETS: usize = 64;

/// With neither a client nor a type, it is the overview.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub client: Option<u64>,
    pub type_name: Option<String>,
}

impl Place {
    /// A type that is opened from a client is of that client.
    pub fn open(&self, subject: &Subject) -> Self {
        match subject {
            Subject::Client(number) => Self { client: Some(*number), type_name: None },
            Subject::Type(name) => Self { client: self.client, type_name: Some(name.clone()) },
        }
    }

    /// The links that lead out of it, each with its label.
    pub fn ways_out(&self) -> Vec<(String, Self)> {
        let mut ways = Vec::new();
        if *self != Self::default() {
            ways.push(("← Overview".to_owned(), Self::default()));
        }
        if let (Some(number), Some(_)) = (self.client, &self.type_name) {
            ways.push((format!("← Client {number}"), self.open(&Subject::Client(number))));
            ways.push((
                "This type for all clients".to_owned(),
                Self { client: None, ..self.clone() },
            ));
        }
        ways
    }

    /// As in a URL's query.
    pub fn address(&self) -> String {
        let client = self.client.map(|number| format!("client={number}"));
        let name = self.type_name.as_ref().map(|name| {
            let Ok(name) = urlencode_strict(name);
            format!("type={name}")
        });
        Vec::from_iter(client.into_iter().chain(name)).join("&")
    }

    /// `options` are those of the overview.
    pub fn view(&self, snapshot: &Snapshot, options: &ViewOptions) -> anyhow::Result<View> {
        let options = self.options(options);
        let mut view = View::of(snapshot, None, &options)?;
        let type_name = one_type::find(&snapshot.total, &options)?;
        let snapshot = narrow(snapshot, options.client.as_deref())?;

        if let Some(name) = type_name.filter(|_| options.focus().is_none()) {
            one_type::lead_with(&mut view, &snapshot, name);
            // Without a histogram they would only repeat the minimum and the maximum.
            view.sections.retain(|it| !SIZES.contains(&it.id) || Chart::of(it).is_some());
            if self.type_name.is_none() {
                view.headline.text.insert_str(0, &format!("{name}: "));
            }
        }
        match view.sections.iter_mut().find(|section| section.id == SectionId::Methods) {
            // Which methods are shown depends on the order and the filter that the user will choose.
            Some(section) if section.grid.rows.len() > MAX_ROWS => {
                *section = methods::section(&snapshot, type_name, options.sort, usize::MAX);
            }
            None if options.drill_downs() == 0 => {
                view.sections.extend(View::without_methods(&snapshot.total));
            }
            _ => {}
        }
        Ok(view)
    }

    fn options(&self, of_overview: &ViewOptions) -> ViewOptions {
        let options = ViewOptions { top: MAX_ROWS, ..of_overview.clone() };
        if *self == Self::default() {
            return options;
        }
        ViewOptions {
            client: self.client.map(|number| format!("#{number}")).or(options.client),
            type_name: self.type_name.clone(),
            top: if self.type_name.is_some() { BUCKETS } else { MAX_ROWS },
            by: Grouping::Type,
            repeats: false,
            ..options
        }
    }
}

/// The clients and the types that the rows of the `overview` open, with the most messages first.
pub fn opened_from(overview: &View, snapshot: &Snapshot) -> (Vec<Place>, Vec<Place>) {
    let rows = overview.sections.iter().flat_map(|section| &section.grid.rows);
    let mut seen = HashSet::new();
    let mut subjects: Vec<_> = rows.filter_map(|row| row.subject.as_ref()).collect();
    subjects.retain(|&subject| seen.insert(subject));
    subjects.sort_by_cached_key(|subject| {
        Reverse(match subject {
            Subject::Client(number) => {
                let client = snapshot.clients.iter().find(|client| client.number == *number);
                client.map(|client| client.tally.messages())
            }
            Subject::Type(name) => snapshot.total.tables().map(|(_, t)| t.count_of(name)).max(),
        })
    });
    let places = subjects.into_iter().map(|subject| Place::default().open(subject));
    places.partition(|place| place.client.is_some())
}

/// Each type of each of `clients`, with the most messages first.
pub fn types_of(clients: &[Place], snapshot: &Snapshot) -> Vec<Place> {
    let numbers = HashSet::<u64>::from_iter(clients.iter().filter_map(|place| place.client));
    let mut counts = BTreeMap::new();
    for client in snapshot.clients.iter().filter(|client| numbers.contains(&client.number)) {
        for (name, row) in client.tally.tables().flat_map(|(_, table)| &table.types) {
            counts.entry((client.number, name)).or_insert(row.count);
        }
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    let types = counts.into_iter().map(|((number, name), _)| Place {
        client: Some(number),
        type_name: Some(name.to_string()),
    });
    types.collect()
}
