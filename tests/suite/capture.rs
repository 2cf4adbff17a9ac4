//! Captures: the recordings as they are, and rewritten to show what other networks and tools do.

mod files;
mod finding;
mod formats;
mod packets;
mod programs;
mod reassembly;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use jitstatd::internal::catalog::Naming;
use jitstatd::internal::files::unpack;
use jitstatd::internal::source::capture::{self, CaptureError, Options};
use jitstatd::internal::stats::{Event, Limits, Recorder, Snapshot, Tap};
use parking_lot::Mutex;

use crate::support::data;
use packets::Tcp;

/// A message as a trace has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    time_us: u64,
    client: u64,
    connection: u64,
    /// Sender, type and bytes.
    message: (String, String, u32),
}

#[derive(Default)]
struct Rows(Mutex<Vec<Row>>);

impl Tap for Rows {
    fn message(&self, event: &Event<'_>) {
        let message = event.observation;
        self.0.lock().push(Row {
            time_us: message.time_us.unwrap(),
            client: event.client.unwrap_or(0),
            connection: event.connection.unwrap(),
            message: (message.sender.to_string(), event.type_name.to_owned(), message.bytes),
        });
    }
}

#[derive(Debug)]
struct Reading {
    snapshot: Snapshot,
    rows: Vec<Row>,
}

impl Reading {
    fn with(capture: &[u8], options: &Options, limits: Limits) -> Result<Self, CaptureError> {
        let (recorder, tap) = (Recorder::new(limits), Arc::new(Rows::default()));
        recorder.attach(tap.clone());
        capture::read(capture, &recorder, &Naming::default(), options)?;
        let mut rows = std::mem::take(&mut *tap.0.lock());
        let start_us = rows.first().map_or(0, |row| row.time_us);
        rows.iter_mut().for_each(|row| row.time_us = row.time_us.saturating_sub(start_us));
        Ok(Self { snapshot: recorder.snapshot(), rows })
    }

    fn try_of(capture: &[u8]) -> Result<Self, CaptureError> {
        Self::with(capture, &Options::default(), Limits::default())
    }

    fn of(packets: &[Tcp]) -> Self {
        Self::try_of(&files::pcap(packets)).unwrap()
    }

    fn losses(&self) -> Vec<(&str, u64)> {
        self.snapshot.losses.iter().map(|(key, &count)| (key.as_str(), count)).collect()
    }

    fn notes(&self) -> String {
        self.snapshot.notes.iter().map(|note| format!("{note}\n")).collect()
    }

    #[track_caller]
    fn assert_rows(&self, expected: &[Row]) {
        assert_eq!(self.rows.iter().zip(expected).find(|(ours, theirs)| ours != theirs), None);
        assert_eq!(self.rows.len(), expected.len());
    }

    /// Asserts that it gives the trace of [`tiny`], row for row, and lost nothing.
    #[track_caller]
    fn assert_is_tiny(&self) {
        self.assert_rows(&tiny_trace());
        assert_eq!(self.losses(), []);
    }
}

fn unpacked(path: impl AsRef<Path>) -> Vec<u8> {
    let mut bytes = Vec::new();
    unpack::open(path.as_ref()).unwrap().read_to_end(&mut bytes).unwrap();
    bytes
}

fn trace(path: impl AsRef<Path>) -> Vec<Row> {
    let row = |line: &str| {
        let cells: Vec<&str> = line.split('\t').collect();
        let [time_us, client, connection] = [0, 1, 2].map(|at| cells[at].parse().unwrap());
        let message = (cells[3].to_owned(), cells[4].to_owned(), cells[5].parse().unwrap());
        Row { time_us, client, connection, message }
    };
    let text = String::from_utf8(unpacked(path)).unwrap();
    text.lines().filter(|line| !line.starts_with('#')).skip(1).map(row).collect()
}

fn tiny() -> Vec<Tcp> {
    files::parse(&unpacked(data("tiny/capture.pcap.gz")))
}

fn tiny_trace() -> Vec<Row> {
    trace(data("tiny/trace.tsv.gz"))
}

/// The messages in any order, whatever their time and connection.
fn messages(rows: &[Row]) -> Vec<(String, String, u32)> {
    let mut messages: Vec<_> = rows.iter().map(|row| row.message.clone()).collect();
    messages.sort();
    messages
}
