//! One table, as far as it has been read.

use std::collections::BTreeSet;

use super::item::{self, Footer, FooterLine, Form};
use super::row::{self, Sizes, Start};
use crate::catalog::Name;

#[derive(Debug, Default)]
pub struct Draft {
    pub has_title: bool,
    pub has_heading: bool,
    pub form: Option<Form>,
    pub rows: Vec<DraftRow>,
    /// The messages of the rows past the limit.
    pub overflow: u64,
    pub footer: Vec<FooterLine>,
    pub has_omission: bool,
    pub skipped: u64,
    pub first_skipped_line: Option<u64>,
    max_rows: usize,
    ids: BTreeSet<u16>,
    names: BTreeSet<Name>,
    /// The last row, while its remaining columns may still come.
    unfinished: Option<DraftRow>,
}

#[derive(Debug)]
pub struct DraftRow {
    pub id: u16,
    pub count: u64,
    pub sizes: Option<Sizes>,
    pub name: Option<Name>,
    line: u64,
    /// Nothing follows its count, as in 0.20.
    is_bare: bool,
}

impl Draft {
    pub fn new(max_rows: usize) -> Self {
        Self { max_rows, ..Self::default() }
    }

    pub fn has_rows(&self) -> bool {
        !self.ids.is_empty()
    }

    /// Whether the row can be one of this table, which lists each type once, above its footer.
    pub fn has_room_for(&self, start: &Start<'_>) -> bool {
        let after_sizes = row::sizes(start.rest).map_or(start.rest, |(_, rest)| rest);
        let is_repeated = row::name(after_sizes).is_some_and(|name| self.names.contains(name));
        self.footer.is_empty() && !self.ids.contains(&start.id) && !is_repeated
    }

    pub fn start_row(&mut self, start: &Start<'_>, line: u64) {
        self.end_row();
        self.ids.insert(start.id);
        let Some(count) = start.count else { return self.skip(line) };
        let is_bare = row::words(start.rest).all(|word| word.trim_matches('`').is_empty());
        let mut row = DraftRow { id: start.id, count, sizes: None, name: None, line, is_bare };
        let mut rest = start.rest;
        if let Some((sizes, after)) = row::sizes(rest) {
            (row.sizes, rest) = (Some(sizes), after);
        }
        row.name = row::name(rest).filter(|_| !self.lacks_sizes(&row)).map(Name::from);
        self.unfinished = Some(row);
        self.continue_row(rest);
    }

    /// Looks in other text for what the heading or the last row still lacks.
    pub fn take_other(&mut self, text: &str) {
        if self.has_heading && self.form.is_none() && !self.has_rows() {
            self.form = item::has_size_heading(text).then_some(Form::Sized);
        }
        self.continue_row(text);
    }

    pub fn add_footer(&mut self, footer: FooterLine) {
        self.end_row();
        if self.footer.iter().all(|line| line.kind != footer.kind) {
            self.footer.push(footer);
        }
    }

    pub fn footer_total(&self, kind: Footer) -> Option<u64> {
        self.footer.iter().find(|line| line.kind == kind)?.value
    }

    /// `None` if it was no table after all.
    pub fn finish(mut self) -> Option<Self> {
        self.end_row();
        // A row without a name was cut short, unless the table is one of 0.20, which has none.
        if !self.names.is_empty() || matches!(self.form, Some(Form::Sized | Form::Stock)) {
            for row in self.rows.extract_if(.., |row| row.name.is_none()).collect::<Vec<_>>() {
                self.skip(row.line);
            }
        }
        (self.has_heading || !self.rows.is_empty()).then_some(self)
    }

    fn continue_row(&mut self, mut text: &str) {
        let Some(mut row) = self.unfinished.take() else { return };
        if row.name.is_none()
            && row.sizes.is_none()
            && let Some((sizes, rest)) = row::find_sizes(text)
        {
            (row.sizes, text) = (Some(sizes), rest);
            row.name = row::name(rest).map(Name::from);
        }
        if row.name.is_none() && !self.lacks_sizes(&row) {
            row.name = row::find_name(text).map(Name::from);
        }
        match row.name {
            Some(_) => self.keep(row),
            None => self.unfinished = Some(row),
        }
    }

    fn end_row(&mut self) {
        match self.unfinished.take() {
            Some(row) if row.is_bare && row.sizes.is_none() => self.keep(row),
            Some(row) => self.skip(row.line),
            None => {}
        }
    }

    fn lacks_sizes(&self, row: &DraftRow) -> bool {
        self.form == Some(Form::Sized) && row.sizes.is_none()
    }

    fn keep(&mut self, row: DraftRow) {
        if self.rows.len() >= self.max_rows {
            self.overflow = self.overflow.saturating_add(row.count);
        } else if row.name.as_ref().is_none_or(|name| self.names.insert(name.clone())) {
            self.rows.push(row);
        } else {
            self.skip(row.line);
        }
    }

    fn skip(&mut self, line: u64) {
        self.skipped += 1;
        self.first_skipped_line = Some(self.first_skipped_line.unwrap_or(line).min(line));
    }
}
