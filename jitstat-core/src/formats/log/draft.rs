//! One table, as far as it has been read.

use std::collections::BTreeSet;

use super::item::{self, FooterKind, FooterLine, TableForm};
use super::known::{begins_known, is_known};
use super::row::{self, RowStart, SizeColumns};
use crate::catalog::Name;

/// So many names that stop short of OpenJ9's are no chance.
const CUT_NAMES_AS_PROOF: usize = 5;

#[derive(Debug, Default)]
pub struct Draft {
    pub has_title: bool,
    pub has_heading: bool,
    pub form: Option<TableForm>,
    pub rows: Vec<DraftRow>,
    /// The messages of the rows past the limit.
    pub overflow: u64,
    pub footer: Vec<FooterLine>,
    pub has_omission: bool,
    pub has_cut_lines: bool,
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
    pub sizes: Option<SizeColumns>,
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
    pub fn has_room_for(&self, start: &RowStart<'_>) -> bool {
        // Names that were cut can be alike, and their ids still rise.
        let after_sizes = row::sizes(start.rest).map_or(start.rest, |(_, rest)| rest);
        let is_repeated = row::name(after_sizes).is_some_and(|name| {
            self.names.contains(name) && (!begins_known(name) || self.ids.last() > Some(&start.id))
        });
        self.footer.is_empty() && !self.ids.contains(&start.id) && !is_repeated
    }

    pub fn start_row(&mut self, start: &RowStart<'_>, line: u64) {
        self.end_row();
        self.ids.insert(start.id);
        let Some(count) = start.count else { return self.skip(line) };
        let is_bare = row::words(start.rest).all(|word| word.trim_matches('`').is_empty());
        let mut row = DraftRow { id: start.id, count, sizes: None, name: None, line, is_bare };
        let mut rest = start.rest;
        if let Some((sizes, after)) = row::sizes(rest) {
            (row.sizes, rest) = (Some(sizes), after);
        }
        if row::is_cut(rest) {
            self.has_cut_lines = true;
            let are_figures_whole = rest.starts_with(row::is_blank);
            return if are_figures_whole { self.keep(row) } else { self.skip(line) };
        }
        row.name = row::name(rest).filter(|_| !self.lacks_sizes(&row)).map(Name::from);
        self.unfinished = Some(row);
        self.continue_row(rest);
    }

    /// Looks in other text for what the heading or the last row still lacks.
    pub fn take_other(&mut self, text: &str) {
        if self.has_heading && self.form.is_none() && !self.has_rows() {
            self.form = item::has_size_heading(text).then_some(TableForm::Sized);
        }
        self.continue_row(text);
    }

    pub fn add_footer(&mut self, footer: FooterLine) {
        self.end_row();
        if self.footer.iter().all(|line| line.kind != footer.kind) {
            self.footer.push(footer);
        }
    }

    pub fn footer_total(&self, kind: FooterKind) -> Option<u64> {
        self.footer.iter().find(|line| line.kind == kind)?.value
    }

    /// `None` if it was no table after all.
    pub fn finish(mut self) -> Option<Self> {
        self.end_row();
        // A row without a name was cut short, unless the table is one of 0.20, which has none.
        // If a pager left no name at all, the ids are all there is to go by.
        let has_name_column = matches!(self.form, Some(TableForm::Sized | TableForm::Stock));
        if !self.names.is_empty() || has_name_column && !self.has_cut_lines {
            self.skip_where(|row| row.name.is_none());
        }
        self.skip_cut_names();
        (self.has_heading || self.has_cut_lines || !self.rows.is_empty()).then_some(self)
    }

    /// Lines may also have been cut without a mark, and a name cut so may pass for a shorter one.
    fn skip_cut_names(&mut self) {
        let cut = self.names.iter().filter(|name| begins_known(name) && !is_known(name));
        let lengths: Vec<usize> = cut.map(|name| name.len()).collect();
        let Some(&shortest) = lengths.iter().min().filter(|_| lengths.len() >= CUT_NAMES_AS_PROOF)
        else {
            return;
        };
        self.has_cut_lines = true;
        let is_cut = |name: &Name| name.len() >= shortest && begins_known(name);
        self.skip_where(|row| row.name.as_ref().is_some_and(is_cut));
    }

    fn skip_where(&mut self, is_skipped: impl Fn(&DraftRow) -> bool) {
        for row in self.rows.extract_if(.., |row| is_skipped(row)).collect::<Vec<_>>() {
            self.skip(row.line);
        }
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
        self.form == Some(TableForm::Sized) && row.sizes.is_none()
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
