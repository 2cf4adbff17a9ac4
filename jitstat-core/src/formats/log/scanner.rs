//! Decides which table a line belongs to, and keeps only the table that is wanted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroUsize;

use super::line::{
    self, FooterKind, FooterLine, RowStart, SizeColumns, TableForm, TableLine, begins_known,
    is_known, recognise, words,
};
use super::processes::{Process, Processes};
use crate::catalog::Name;

/// Processes that share a log can print their tables at the same time.
const MAX_OPEN_TABLES: usize = 16;
const MAX_WRITER_CHARS: usize = 256;
/// This many names that are only the start of one of OpenJ9's show that the lines were cut.
const CUT_NAMES_AS_PROOF: usize = 5;

#[derive(Default)]
pub struct Scanner {
    wanted: Option<NonZeroUsize>,
    max_rows: usize,
    /// In the order in which they began.
    open: VecDeque<PartialTable>,
    /// The wanted one.
    pub kept: Option<PartialTable>,
    pub tables: usize,
    pub has_several_processes: bool,
    processes: Processes,
    /// The process of the latest table that has ended, and its counts by id.
    previous: Option<(u64, BTreeMap<u16, u64>)>,
    rows: u64,
    /// Rows that share their line with another.
    doubled_rows: u64,
    /// Rows that are marked the way `diff` does.
    has_removed_rows: bool,
    has_added_rows: bool,
}

impl Scanner {
    pub fn new(wanted: Option<NonZeroUsize>, max_rows: usize) -> Self {
        Self { wanted, max_rows, ..Self::default() }
    }

    pub fn scan(&mut self, text: &str, line: u64) {
        let (item, prefix) = recognise(text);
        match item {
            TableLine::Title => self.begin(prefix).has_title = true,
            TableLine::Heading(form) => {
                let awaits_heading = |table: &PartialTable| !table.has_heading && !table.has_rows();
                let table = self.find_or_begin(prefix, awaits_heading);
                table.has_heading = true;
                table.form = form;
            }
            TableLine::Row(mut start) if start.is_certain || self.expects_rows_after(prefix) => {
                self.rows += 1;
                self.has_removed_rows |= ["-", "< "].contains(&prefix);
                self.has_added_rows |= ["+", "> "].contains(&prefix);
                if line::find_start(start.rest).is_some_and(|(_, second)| second.is_certain) {
                    // Two writers may also have met by chance, and whose columns follow is unknown.
                    self.doubled_rows += 1;
                    start.count = None;
                }
                self.find_or_begin(prefix, |table| table.has_room_for(&start))
                    .start_row(&start, line);
            }
            TableLine::Footer(footer) => {
                let is_first = footer.kind == FooterKind::Messages;
                if let Some(table) = self.find(prefix, |table| table.footer.is_empty() == is_first)
                {
                    table.add_footer(footer);
                }
            }
            TableLine::Process(line) => self.processes.take(writer(prefix), line),
            TableLine::Fence => {
                let Some(table) = self.find(prefix, PartialTable::has_rows) else { return };
                table.has_ended = true;
            }
            TableLine::Omission => {
                let Some(table) = self.find(prefix, |table| table.footer.is_empty()) else {
                    return;
                };
                table.has_omission |= table.writer == writer(prefix);
            }
            TableLine::Row(_) | TableLine::Other => {
                let unfinished = self.open.iter_mut().rfind(|table| table.footer.is_empty());
                if let Some(table) = unfinished.filter(|table| !table.has_ended) {
                    table.take_other(text);
                }
            }
        }
    }

    /// Whether the text compares tables, whose rows cannot be told apart then.
    pub fn is_comparison(&self) -> bool {
        self.doubled_rows * 4 > self.rows || self.has_removed_rows && self.has_added_rows
    }

    pub fn finish(&mut self) {
        while !self.open.is_empty() {
            self.close_oldest();
        }
    }

    fn expects_rows_after(&self, prefix: &str) -> bool {
        let writer = writer(prefix);
        writer.is_empty() || self.open.iter().any(|table| table.writer == writer)
    }

    /// The table of the line's writer, or else the newest, if it `fits`.
    fn position(&self, prefix: &str, fits: impl Fn(&PartialTable) -> bool) -> Option<usize> {
        let writer = writer(prefix);
        let own = self.open.iter().rposition(|table| table.writer == writer);
        let is_usable = |&index: &usize| !self.open[index].has_ended && fits(&self.open[index]);
        own.into_iter().chain(self.open.len().checked_sub(1)).find(is_usable)
    }

    fn find(
        &mut self,
        prefix: &str,
        fits: impl Fn(&PartialTable) -> bool,
    ) -> Option<&mut PartialTable> {
        self.position(prefix, fits).map(|index| &mut self.open[index])
    }

    fn find_or_begin(
        &mut self,
        prefix: &str,
        fits: impl Fn(&PartialTable) -> bool,
    ) -> &mut PartialTable {
        match self.position(prefix, fits) {
            Some(index) => &mut self.open[index],
            None => self.begin(prefix),
        }
    }

    fn begin(&mut self, prefix: &str) -> &mut PartialTable {
        let writer = writer(prefix);
        for table in &mut self.open {
            table.has_ended |= table.writer == writer;
        }
        while self.open.len() >= MAX_OPEN_TABLES || self.open.front().is_some_and(|o| o.has_ended) {
            self.close_oldest();
        }
        self.open.push_back_mut(PartialTable {
            process: self.processes.begin_table(writer.clone()),
            writer,
            max_rows: self.max_rows,
            ..Default::default()
        })
    }

    fn close_oldest(&mut self) {
        let Some(table) = self.open.pop_front().and_then(PartialTable::finish) else {
            return;
        };
        self.tables += 1;
        let counts = BTreeMap::from_iter(table.rows.iter().map(|row| (row.id, row.count)));
        if let Some((process, before)) = &self.previous {
            let has_fallen = |(id, count)| before.get(id).is_some_and(|before| count < before);
            self.has_several_processes |=
                *process != table.process.number || counts.iter().any(has_fallen);
        }
        self.previous = Some((table.process.number, counts));
        if self.wanted.is_none_or(|wanted| wanted.get() == self.tables) {
            self.kept = Some(table);
        }
    }
}

/// The words of a prefix that name a pod or a process, without its times and quotation marks.
fn writer(prefix: &str) -> String {
    let is_name = |word: &&str| word.trim_start_matches('[').starts_with(char::is_alphabetic);
    words(prefix).filter(is_name).flat_map(str::chars).take(MAX_WRITER_CHARS).collect()
}

/// One table, as far as it has been read.
#[derive(Debug, Default)]
pub struct PartialTable {
    pub process: Process,
    pub has_title: bool,
    pub has_heading: bool,
    pub form: Option<TableForm>,
    pub rows: Vec<LogRow>,
    /// The messages of the rows past the limit.
    pub overflow: u64,
    pub footer: Vec<FooterLine>,
    pub has_omission: bool,
    pub has_cut_lines: bool,
    pub skipped: u64,
    pub first_skipped_line: Option<u64>,
    /// The pod or process that prints it.
    writer: String,
    /// No more lines can belong to it, but it waits for an earlier table to be numbered.
    has_ended: bool,
    max_rows: usize,
    ids: BTreeSet<u16>,
    names: BTreeSet<Name>,
    /// The last row, while its remaining columns may still come.
    unfinished: Option<LogRow>,
}

#[derive(Debug)]
pub struct LogRow {
    pub id: u16,
    pub count: u64,
    pub sizes: Option<SizeColumns>,
    pub name: Option<Name>,
    line: u64,
    /// Nothing follows its count, as in 0.20.
    is_bare: bool,
}

impl PartialTable {
    pub fn has_rows(&self) -> bool {
        !self.ids.is_empty()
    }

    /// Whether the row can be one of this table, which lists each type once, above its footer.
    fn has_room_for(&self, start: &RowStart<'_>) -> bool {
        // Names that were cut can be alike, and their ids still rise.
        let after_sizes = line::sizes(start.rest).map_or(start.rest, |(_, rest)| rest);
        let is_repeated = line::name(after_sizes).is_some_and(|name| {
            self.names.contains(name) && (!begins_known(name) || self.ids.last() > Some(&start.id))
        });
        self.footer.is_empty() && !self.ids.contains(&start.id) && !is_repeated
    }

    fn start_row(&mut self, start: &RowStart<'_>, line: u64) {
        self.end_row();
        self.ids.insert(start.id);
        let Some(count) = start.count else { return self.skip(line) };
        let is_bare = line::words(start.rest).all(|word| word.trim_matches('`').is_empty());
        let mut row = LogRow { id: start.id, count, sizes: None, name: None, line, is_bare };
        let mut rest = start.rest;
        if let Some((sizes, after)) = line::sizes(rest) {
            row.sizes = Some(sizes);
            rest = after;
        }
        if line::is_cut(rest) {
            self.has_cut_lines = true;
            let are_figures_whole = rest.starts_with(line::is_blank);
            return if are_figures_whole { self.keep(row) } else { self.skip(line) };
        }
        if !self.lacks_sizes(&row) {
            row.name = line::name(rest).map(Name::from);
        }
        self.unfinished = Some(row);
        self.continue_row(rest);
    }

    /// Looks in other text for what the heading or the last row still lacks.
    fn take_other(&mut self, text: &str) {
        if self.has_heading && self.form.is_none() && !self.has_rows() {
            self.form = line::has_size_heading(text).then_some(TableForm::Sized);
        }
        self.continue_row(text);
    }

    fn add_footer(&mut self, footer: FooterLine) {
        self.end_row();
        if self.footer.iter().all(|line| line.kind != footer.kind) {
            self.footer.push(footer);
        }
    }

    pub fn footer_total(&self, kind: FooterKind) -> Option<u64> {
        self.footer.iter().find(|line| line.kind == kind)?.value
    }

    /// `None` if it was no table after all.
    fn finish(mut self) -> Option<Self> {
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
        if lengths.len() < CUT_NAMES_AS_PROOF {
            return;
        }
        let shortest = lengths.into_iter().min().unwrap_or(0);
        self.has_cut_lines = true;
        let is_cut = |name: &Name| name.len() >= shortest && begins_known(name);
        self.skip_where(|row| row.name.as_ref().is_some_and(is_cut));
    }

    fn skip_where(&mut self, is_skipped: impl Fn(&LogRow) -> bool) {
        for row in self.rows.extract_if(.., |row| is_skipped(row)).collect::<Vec<_>>() {
            self.skip(row.line);
        }
    }

    fn continue_row(&mut self, mut text: &str) {
        let Some(mut row) = self.unfinished.take() else { return };
        if row.name.is_none()
            && row.sizes.is_none()
            && let Some((sizes, rest)) = line::find_sizes(text)
        {
            row.sizes = Some(sizes);
            text = rest;
            row.name = line::name(rest).map(Name::from);
        }
        if row.name.is_none() && !self.lacks_sizes(&row) {
            row.name = line::find_name(text).map(Name::from);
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

    fn lacks_sizes(&self, row: &LogRow) -> bool {
        self.form == Some(TableForm::Sized) && row.sizes.is_none()
    }

    fn keep(&mut self, row: LogRow) {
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
