//! Hands on a log's lines oldest first. Log stores export them newest first.

use std::mem;

use super::envelope::Envelopes;
use super::item::{self, FooterKind, TableLine};
use super::row;

/// Holds the lines of some thousands of tables.
const MAX_HELD_BYTES: usize = 64 << 20;
const BYTES_PER_LINE: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error(
    "its newest line comes first, and it has too many tables to turn round; pipe it through tac"
)]
pub struct TooLongToReverse;

/// Holds back the lines that may be a table's, until two of them show the order.
#[derive(Default)]
pub struct Chronology {
    is_newest_first: Option<bool>,
    held: Vec<(u64, String)>,
    held_bytes: usize,
    envelopes: Envelopes,
    previous: Option<Landmark>,
}

/// The lines whose order no paste changes, as it may that of rows.
#[derive(Clone, Copy)]
enum Landmark {
    Title,
    Heading,
    Row,
    FirstFooter,
    LaterFooter,
}

impl Chronology {
    pub fn push(
        &mut self,
        line: &str,
        number: u64,
        mut each: impl FnMut(&str, u64),
    ) -> Result<(), TooLongToReverse> {
        if self.is_newest_first == Some(false) {
            each(line, number);
            return Ok(());
        }
        if self.inspect(line) {
            self.held_bytes += line.len() + BYTES_PER_LINE;
            self.held.push((number, line.to_owned()));
        }
        if self.held_bytes > MAX_HELD_BYTES && *self.is_newest_first.get_or_insert(false) {
            return Err(TooLongToReverse);
        }
        if self.is_newest_first == Some(false) {
            self.flush(each);
        }
        Ok(())
    }

    pub fn flush(&mut self, mut each: impl FnMut(&str, u64)) {
        if self.is_newest_first == Some(true) {
            self.held.reverse();
        }
        mem::take(&mut self.held).iter().for_each(|(number, line)| each(line, *number));
    }

    /// Whether the line may matter.
    fn inspect(&mut self, line: &str) -> bool {
        let mut matters = self.envelopes.has_pieces();
        self.envelopes.open(line, |text| {
            let landmark = match item::recognise(text).0 {
                TableLine::Title => Landmark::Title,
                TableLine::Heading(_) => Landmark::Heading,
                TableLine::Row(_) => Landmark::Row,
                TableLine::Footer(line) if line.kind == FooterKind::Messages => {
                    Landmark::FirstFooter
                }
                TableLine::Footer(_) => Landmark::LaterFooter,
                TableLine::Other => {
                    matters |= item::has_size_heading(text)
                        || row::find_sizes(text).is_some()
                        || row::find_name(text).is_some();
                    return;
                }
                TableLine::Fence | TableLine::Omission => return matters = true,
            };
            matters = true;
            let is_reversed = match (self.previous.replace(landmark), landmark) {
                (Some(Landmark::Title), Landmark::Heading) => false,
                (Some(Landmark::FirstFooter), Landmark::LaterFooter) => false,
                (Some(Landmark::Heading), Landmark::Title) => true,
                (Some(Landmark::LaterFooter), Landmark::FirstFooter) => true,
                _ => return,
            };
            self.is_newest_first.get_or_insert(is_reversed);
        });
        matters || self.envelopes.has_pieces()
    }
}
