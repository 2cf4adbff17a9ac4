//! Captures: the recordings as they are, and rewritten to show what other networks and tools do.

mod copies;
mod encrypted;
mod files;
mod finding;
mod formats;
mod habits;
#[cfg(target_os = "linux")]
mod interface;
#[cfg(target_os = "linux")]
pub mod network;
#[cfg(target_os = "linux")]
mod openssl;
#[cfg(target_os = "linux")]
mod outages;
mod packets;
mod programs;
mod reassembly;
mod times;
mod trouble;
mod tunnels;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use jitstat_core::catalog::Naming;
use jitstat_core::recorder::{Limits, Observer, RecordedMessage, Recorder};
use jitstat_core::snapshot::Snapshot;
use jitstatd::capture::{CaptureError, CaptureOptions};
use jitstatd::{capture, unpack};
use packets::Tcp;
use parking_lot::Mutex;

use crate::support::data;

/// A message as a trace has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct SeenRow {
    /// From the first message on.
    time_us: Option<u64>,
    client: u64,
    connection: u64,
    /// Sender, type and bytes.
    message: (String, String, u32),
}

#[derive(Default)]
struct SeenRows(Mutex<Vec<SeenRow>>);

impl Observer for SeenRows {
    fn message(&self, event: &RecordedMessage<'_>) {
        let message = event.observation;
        self.0.lock().push(SeenRow {
            time_us: message.time.map(|time| time.0),
            client: event.client.unwrap_or(0),
            connection: event.connection.unwrap(),
            message: (message.sender.to_string(), event.type_name.to_owned(), message.bytes),
        });
    }
}

#[derive(Debug)]
struct Reading {
    snapshot: Snapshot,
    rows: Vec<SeenRow>,
}

impl Reading {
    fn with(
        capture: &[u8],
        options: &CaptureOptions,
        limits: Limits,
    ) -> Result<Self, CaptureError> {
        Self::by(limits, |recorder| capture::read(capture, recorder, &Naming::default(), options))
    }

    fn by(
        limits: Limits,
        read: impl FnOnce(&Arc<Recorder>) -> Result<(), CaptureError>,
    ) -> Result<Self, CaptureError> {
        let (recorder, tap) = (Recorder::new(limits), Arc::new(SeenRows::default()));
        recorder.attach(tap.clone());
        read(&recorder)?;
        let mut rows = std::mem::take(&mut *tap.0.lock());
        let start_us = rows.iter().find_map(|row| row.time_us).unwrap_or(0);
        rows.iter_mut()
            .flat_map(|row| &mut row.time_us)
            .for_each(|it| *it = it.saturating_sub(start_us));
        Ok(Self { snapshot: recorder.snapshot(), rows })
    }

    fn try_of(capture: &[u8]) -> Result<Self, CaptureError> {
        Self::with(capture, &CaptureOptions::default(), Limits::default())
    }

    fn of(packets: &[Tcp]) -> Self {
        Self::try_of(&files::pcap(packets)).unwrap()
    }

    fn losses(&self) -> Vec<(&str, u64)> {
        self.snapshot.losses.iter().map(|(key, &count)| (key.as_str(), count)).collect()
    }

    fn notes(&self) -> String {
        self.snapshot
            .notes
            .iter()
            .chain(&self.snapshot.missing)
            .map(|note| format!("{note}\n"))
            .collect()
    }

    #[track_caller]
    fn assert_rows(&self, expected: &[SeenRow]) {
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

fn trace(path: impl AsRef<Path>) -> Vec<SeenRow> {
    let row = |line: &str| {
        let cells: Vec<&str> = line.split('\t').collect();
        let [time_us, client, connection] = [0, 1, 2].map(|at| cells[at].parse().unwrap());
        let message = (cells[3].to_owned(), cells[4].to_owned(), cells[5].parse().unwrap());
        SeenRow { time_us: Some(time_us), client, connection, message }
    };
    let text = String::from_utf8(unpacked(path)).unwrap();
    text.lines().filter(|line| !line.starts_with('#')).skip(1).map(row).collect()
}

fn tiny() -> Vec<Tcp> {
    files::parse(&unpacked(data("tiny/capture.pcap.gz")))
}

/// The same bytes, but for the client's UID.
fn from_another_jvm(packets: &[Tcp], number: u8) -> Vec<Tcp> {
    let mut packets = packets.to_vec();
    for packet in packets.iter_mut().filter(|packet| packet.has_uid()) {
        packet.payload[24] ^= number;
    }
    packets
}

fn changed(packets: &[Tcp], change: impl FnMut(&mut Tcp)) -> Vec<Tcp> {
    let mut packets = packets.to_vec();
    packets.iter_mut().for_each(change);
    packets
}

/// In order of time, as `mergecap` gives them.
fn merged(captures: &[&[Tcp]]) -> Vec<Tcp> {
    let mut packets = captures.concat();
    packets.sort_by_key(|packet| packet.time_us);
    packets
}

fn tiny_trace() -> Vec<SeenRow> {
    trace(data("tiny/trace.tsv.gz"))
}

/// The messages in any order, whatever their time and connection.
fn messages(rows: &[SeenRow]) -> Vec<(String, String, u32)> {
    let mut messages: Vec<_> = rows.iter().map(|row| row.message.clone()).collect();
    messages.sort();
    messages
}

fn live_capture() -> (capture::CaptureStream, Arc<Recorder>) {
    let recorder = Recorder::new(Limits::default());
    let options = CaptureOptions::default();
    (capture::CaptureStream::new(&recorder, &Naming::default(), &options), recorder)
}
