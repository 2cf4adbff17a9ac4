//! Writes a trace: one row for each message.

#[cfg(test)]
mod tests;

use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};
use std::{io, mem};

use crate::catalog::{self, Edition, MAX_NAME_BYTES, Name, Naming, Numbering};
use crate::observation::{Level, Sender, is_wall_clock};
use crate::printable::printable;
use crate::stats::{Event, Loss, Recorder};
use crate::timeline::clock::Clock;
use crate::timeline::spellings::Spellings;
use crate::timeline::spool::{self, Collector, Layout, Queue, Quota, Sink, Slot, Writer};

const HEADING: &str = "time_us\tclient\tconnection\tsender\ttype\tbytes\tlevel\tstatus";
/// Rows held back while the traffic has not stated its version.
const MAX_HELD_ROWS: usize = 65_536;

/// Writes the trace of what `recorder` sees from now on.
pub fn start(recorder: &Recorder, sink: Sink, quota: Quota) -> io::Result<Arc<dyn Writer>> {
    let rows =
        Rows { clock: Clock::default(), names: Spellings::new(cell), begun: false, stated: false };
    spool::start(recorder, rows, Table::default(), sink, quota)
}

enum Entry {
    /// Comes before the first row: that row's time, by its source's clock.
    Start(Option<u64>),
    /// Comes before the first row whose traffic states a version.
    Stated(Edition),
    Row(Row),
}

struct Row {
    time_us: Option<u64>,
    /// 0 where there is none.
    client: u64,
    connection: u64,
    sender: Sender,
    name: Name,
    type_id: u32,
    /// A numbering that may yet learn the name.
    pending: Option<Arc<Numbering>>,
    bytes: u32,
    level: Option<Level>,
    status: Option<u32>,
}

struct Rows {
    clock: Clock,
    names: Spellings,
    begun: bool,
    stated: bool,
}

impl Collector for Rows {
    type Entry = Entry;
    const LOSS: Loss = Loss::TraceRecords;

    fn message(&mut self, event: &Event<'_>, queue: &mut Queue<Entry>) {
        let (message, time_us) = (event.observation, self.clock.place(event));
        if !mem::replace(&mut self.begun, true) {
            queue.push(Entry::Start(self.clock.origin_us()), 0, 0);
        }
        if !self.stated && states_version(event.numbering) {
            self.stated = true;
            queue.push(Entry::Stated(event.numbering.edition().clone()), 0, 0);
        }
        let numbering = event.numbering;
        let row = Row {
            time_us,
            client: event.client.unwrap_or(0),
            connection: event.connection.unwrap_or(0),
            sender: message.sender,
            name: self.names.of(event.type_name),
            type_id: message.type_id,
            pending: (numbering.is_pending() || numbering.settled().is_some())
                .then(|| numbering.clone()),
            bytes: message.bytes,
            level: message.level,
            status: message.status,
        };
        queue.push(Entry::Row(row), 1, time_us.unwrap_or(0));
    }

    fn closed(&mut self, connection: u64, _queue: &mut Queue<Entry>) {
        self.clock.forget(connection);
    }
}

fn states_version(numbering: &Numbering) -> bool {
    numbering.edition().protocol.is_some() || numbering.edition().release.is_some()
}

#[derive(Default)]
struct Table {
    start_us: Option<u64>,
    /// Until the first line has been written.
    held: Vec<Slot<Entry>>,
    headed: bool,
    /// The version that the file states, and what a reader will make of it.
    stated: Option<(Edition, Arc<Numbering>)>,
}

impl Layout<Entry> for Table {
    fn write(&mut self, slot: Slot<Entry>, sink: &mut Sink) {
        match slot {
            Slot::Entry(Entry::Start(start_us)) => self.start_us = start_us,
            Slot::Entry(Entry::Stated(edition)) => {
                if self.headed {
                    sink.append(0, |text| writeln!(text, "# {edition}"));
                }
                self.stated = Some((edition.clone(), Naming::default().declared(&edition)));
            }
            slot if self.headed => self.put(slot, sink),
            slot => {
                let may_learn = !matches!(slot, Slot::Entry(Entry::Row(Row { pending: None, .. })));
                self.held.push(slot);
                if self.stated.is_some() || !may_learn || self.held.len() > MAX_HELD_ROWS {
                    self.finish(sink);
                }
            }
        }
    }

    fn finish(&mut self, sink: &mut Sink) {
        if !mem::replace(&mut self.headed, true) {
            sink.append(0, |text| self.head(text));
            mem::take(&mut self.held).into_iter().for_each(|slot| self.put(slot, sink));
        }
    }
}

impl Table {
    fn head(&self, text: &mut String) -> fmt::Result {
        let edition = self.stated.as_ref().map(|(edition, _)| edition.to_string());
        write!(text, "# {}", edition.as_deref().unwrap_or("numbering=unknown"))?;
        if let Some(start_us) = self.start_us.filter(|&start_us| is_wall_clock(start_us)) {
            let start = UNIX_EPOCH + Duration::from_micros(start_us);
            write!(text, " start={}", humantime::format_rfc3339_micros(start))?;
        }
        writeln!(text, "\n{HEADING}")
    }

    fn put(&self, slot: Slot<Entry>, sink: &mut Sink) {
        match slot {
            Slot::Entry(Entry::Row(row)) => sink.append(1, |text| self.row(text, &row)),
            Slot::Restored { lost, .. } => sink.append(0, |text| writeln!(text, "# lost={lost}")),
            Slot::Entry(_) | Slot::Exhausted { .. } => {}
        }
    }

    fn row(&self, text: &mut String, row: &Row) -> fmt::Result {
        let connection = (row.connection > 0).then_some(row.connection);
        let client = (row.client > 0 || connection.is_some()).then_some(row.client);
        let (time_us, client, connection) = (Cell(row.time_us), Cell(client), Cell(connection));
        write!(text, "{time_us}\t{client}\t{connection}\t{}\t", row.sender)?;
        self.type_name(text, row);
        writeln!(
            text,
            "\t{}\t{}\t{}",
            row.bytes,
            Cell(row.level.map(Level::name)),
            Cell(row.status)
        )
    }

    fn type_name(&self, text: &mut String, row: &Row) {
        if catalog::unnamed_id(&row.name) != Some(row.type_id) {
            return text.push_str(&row.name);
        }
        let settled = row.pending.as_ref().and_then(|pending| pending.settled());
        if let Some(learnt) = settled.and_then(|settled| settled.name(row.type_id)) {
            return text.push_str(&cell(learnt));
        }
        text.push_str(&row.name);
        // A reader would give this id of another version the name that it has in the stated one.
        let named_by_file =
            self.stated.iter().any(|(_, stated)| stated.name(row.type_id).is_some());
        if named_by_file && (row.pending.is_none() || settled.is_some()) {
            text.push('?');
        }
    }
}

/// Empty where the value is unknown.
struct Cell<T>(Option<T>);

impl<T: fmt::Display> fmt::Display for Cell<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |value| value.fmt(f))
    }
}

/// A name that keeps to its cell and that a reader takes: it trims cells, and limits their length.
fn cell(name: &str) -> String {
    let mut cell = printable(name).into_owned();
    cell.truncate(cell.floor_char_boundary(MAX_NAME_BYTES));
    if cell.trim() != cell {
        cell = cell.replace(char::is_whitespace, "␣");
        cell.truncate(cell.floor_char_boundary(MAX_NAME_BYTES));
    }
    if cell.contains('"') { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell }
}
