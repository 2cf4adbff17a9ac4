//! Cuts a long run down to a window, or to its slow compilations.

use std::mem;

use super::Format;
use super::record::Record;
use super::spool::Queue;
use crate::observation::Window;

/// Records held back on all connections. Past it, a compilation is shown though it may be short.
pub const MAX_HELD: usize = 131_072;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cut {
    /// Keeps the compilations that overlap it, and the queries and points that start in it.
    pub window: Window,
    /// Leaves shorter compilations out, with all that is inside them.
    pub min_duration_us: u64,
}

/// What becomes of the records of a connection's outermost interval.
#[derive(Debug, Default)]
pub enum Gate {
    #[default]
    Open,
    /// Until a record is as late as `until_us`, it is not known whether the interval is wanted.
    Holding {
        until_us: u64,
        held: Vec<Record>,
    },
    Shut,
}

/// Passes wanted records on to the writer.
pub struct Filter {
    cut: Cut,
    format: Format,
    held: usize,
}

impl Filter {
    pub fn new(cut: Cut, format: Format) -> Self {
        Self { cut, format, held: 0 }
    }

    pub fn in_window(&self, time_us: u64) -> bool {
        self.cut.window.contains(time_us)
    }

    /// For an outermost interval that starts now.
    pub fn gate(&self, start_us: u64) -> Gate {
        let Cut { window, min_duration_us } = self.cut;
        let until_us = start_us.saturating_add(min_duration_us).max(window.from_us.unwrap_or(0));
        match until_us > start_us {
            _ if window.ends_before(start_us) => Gate::Shut,
            true => Gate::Holding { until_us, held: Vec::new() },
            false => Gate::Open,
        }
    }

    #[inline]
    pub fn pass(&mut self, gate: &mut Gate, record: Record, queue: &mut Queue<Record>) {
        match gate {
            Gate::Open => self.send(record, queue),
            Gate::Shut => {}
            Gate::Holding { until_us, held } => {
                let wanted = record.time_us >= *until_us
                    || (self.held >= MAX_HELD && self.in_window(record.time_us));
                held.push(record);
                self.held += 1;
                if wanted {
                    self.reset(gate).into_iter().for_each(|record| self.send(record, queue));
                }
            }
        }
    }

    /// Opens the gate, and returns what it held.
    pub fn reset(&mut self, gate: &mut Gate) -> Vec<Record> {
        let Gate::Holding { held, .. } = mem::take(gate) else { return Vec::new() };
        self.held -= held.len();
        held
    }

    #[inline]
    pub fn send(&self, record: Record, queue: &mut Queue<Record>) {
        if let Some(records) = self.format.records(&record) {
            let time_us = record.time_us;
            queue.push(record, records, time_us);
        }
    }
}
