//! Decides which table a line belongs to, and keeps only the table that is wanted.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use super::draft::Draft;
use super::item::{FooterKind, TableLine, recognise};
use super::row::{self, words};

/// Processes that share a log can print their tables at the same time.
const MAX_OPEN_TABLES: usize = 16;
const MAX_WRITER_CHARS: usize = 256;

#[derive(Default)]
pub struct Scanner {
    wanted: Option<NonZeroUsize>,
    max_rows: usize,
    /// In the order in which they began.
    open: VecDeque<OpenTable>,
    kept: Option<Draft>,
    tables: usize,
    rows: u64,
    /// Rows that share their line with another.
    doubled_rows: u64,
    /// Whether rows were marked as removed, and as added, the way `diff` does.
    diff_marks: (bool, bool),
}

struct OpenTable {
    writer: String,
    /// No more lines can belong to it, but it waits for an earlier table to be numbered.
    has_ended: bool,
    draft: Draft,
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
                let awaits_heading = |draft: &Draft| !draft.has_heading && !draft.has_rows();
                let draft = self.find_or_begin(prefix, awaits_heading);
                (draft.has_heading, draft.form) = (true, form);
            }
            TableLine::Row(mut start) if start.is_certain || self.expects_rows_after(prefix) => {
                self.rows += 1;
                self.diff_marks.0 |= ["-", "< "].contains(&prefix);
                self.diff_marks.1 |= ["+", "> "].contains(&prefix);
                if row::find_start(start.rest).is_some_and(|(_, second)| second.is_certain) {
                    // Two writers may also have met by chance, and whose columns follow is unknown.
                    self.doubled_rows += 1;
                    start.count = None;
                }
                self.find_or_begin(prefix, |draft| draft.has_room_for(&start))
                    .start_row(&start, line);
            }
            TableLine::Footer(footer) => {
                let is_first = footer.kind == FooterKind::Messages;
                if let Some(open) = self.find(prefix, |draft| draft.footer.is_empty() == is_first) {
                    open.draft.add_footer(footer);
                }
            }
            TableLine::Fence => {
                let Some(open) = self.find(prefix, Draft::has_rows) else { return };
                open.has_ended = true;
            }
            TableLine::Omission => {
                let Some(open) = self.find(prefix, |draft| draft.footer.is_empty()) else { return };
                open.draft.has_omission |= open.writer == writer(prefix);
            }
            TableLine::Row(_) | TableLine::Other => {
                let unfinished = self.open.iter_mut().rfind(|open| open.draft.footer.is_empty());
                if let Some(open) = unfinished.filter(|open| !open.has_ended) {
                    open.draft.take_other(text);
                }
            }
        }
    }

    /// Whether the text compares tables, whose rows cannot be told apart then.
    pub fn is_comparison(&self) -> bool {
        self.doubled_rows * 4 > self.rows || self.diff_marks == (true, true)
    }

    /// The wanted table, and how many there are.
    pub fn finish(mut self) -> (Option<Draft>, usize) {
        while !self.open.is_empty() {
            self.close_oldest();
        }
        (self.kept, self.tables)
    }

    fn expects_rows_after(&self, prefix: &str) -> bool {
        let writer = writer(prefix);
        writer.is_empty() || self.open.iter().any(|open| open.writer == writer)
    }

    /// The table of the line's writer, or else the newest, if it `fits`.
    fn position(&self, prefix: &str, fits: impl Fn(&Draft) -> bool) -> Option<usize> {
        let writer = writer(prefix);
        let own = self.open.iter().rposition(|open| open.writer == writer);
        let is_usable =
            |&index: &usize| !self.open[index].has_ended && fits(&self.open[index].draft);
        own.into_iter().chain(self.open.len().checked_sub(1)).find(is_usable)
    }

    fn find(&mut self, prefix: &str, fits: impl Fn(&Draft) -> bool) -> Option<&mut OpenTable> {
        self.position(prefix, fits).map(|index| &mut self.open[index])
    }

    fn find_or_begin(&mut self, prefix: &str, fits: impl Fn(&Draft) -> bool) -> &mut Draft {
        match self.position(prefix, fits) {
            Some(index) => &mut self.open[index].draft,
            None => self.begin(prefix),
        }
    }

    fn begin(&mut self, prefix: &str) -> &mut Draft {
        let writer = writer(prefix);
        self.open.iter_mut().for_each(|open| open.has_ended |= open.writer == writer);
        while self.open.len() >= MAX_OPEN_TABLES || self.open.front().is_some_and(|o| o.has_ended) {
            self.close_oldest();
        }
        let draft = Draft::new(self.max_rows);
        &mut self.open.push_back_mut(OpenTable { writer, has_ended: false, draft }).draft
    }

    fn close_oldest(&mut self) {
        let Some(draft) = self.open.pop_front().and_then(|open| open.draft.finish()) else {
            return;
        };
        self.tables += 1;
        if self.wanted.is_none_or(|wanted| wanted.get() == self.tables) {
            self.kept = Some(draft);
        }
    }
}

/// The words of a prefix that name a pod or a process, without its times and quotation marks.
fn writer(prefix: &str) -> String {
    let is_name = |word: &&str| word.trim_start_matches('[').starts_with(char::is_alphabetic);
    words(prefix).filter(is_name).flat_map(str::chars).take(MAX_WRITER_CHARS).collect()
}
