//! Writes a trace or a timeline.
//!
//! Records are encoded where they are counted. Past the queue's quota they are dropped and counted,
//! and the file marks the gap. Only the reader of a recording waits for room, since it has no
//! traffic to delay.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use jitstat_core::conversation::Event;
use jitstat_core::fmt;
use jitstat_core::formats::encoder::{Encoder, FileMark, RecordSink};
use jitstat_core::observation::Source;
use jitstat_core::recorder::{Observer, RecordedConnection, RecordedMessage, Recorder, TypeTable};
use jitstat_core::snapshot::Loss;
use jitstat_core::time::{Micros, Timestamp};
use parking_lot::{Condvar, Mutex};

use super::{Destination, OutputQueue};
use crate::clock;
use crate::log::tracepoint;

/// The longest that a partly filled chunk waits for an idle writer.
const FLUSH_EVERY: Duration = Duration::from_millis(250);
/// Packets dated further ahead than this are not being captured now.
const CLOCK_SLACK: Micros = Micros(60_000_000);
/// Enough to keep the writer busy while the reader of a recording waits.
const BACKLOG_BYTES: usize = 256 * 1024;
/// Kept free below the limit on size, for a file's ending.
const RESERVE: u64 = 1024;

#[derive(Clone, Copy, Debug)]
pub struct WriterLimits {
    /// For the text that waits to be written.
    pub quota: u64,
    pub file_size: u64,
    /// How long the reader of a recording waits for a writer that makes no progress.
    pub stall_timeout: Duration,
    /// Packets from before this time are a recording. With `None`, every message is.
    pub live_since: Option<Timestamp>,
}

pub struct RecordWriter {
    state: Mutex<WriterState>,
    /// The thread has ended.
    ended: Condvar,
    queue: Arc<OutputQueue>,
    recorder: Arc<Recorder>,
    limits: WriterLimits,
    name: String,
}

struct WriterState {
    encoder: Box<dyn Encoder>,
    sink: Sink,
    has_stopped: bool,
    result: Option<io::Result<()>>,
}

/// Lets records into the queue while it has room.
struct Sink {
    queue: Arc<OutputQueue>,
    /// What has been lost since the quota ran out.
    gap: Option<u64>,
    /// The last message came from a recording rather than from live traffic.
    follows_recording: bool,
    /// Its reader has given up waiting for room.
    is_stalled: bool,
}

impl Sink {
    /// The source waits for room, so the quota does not apply.
    fn is_lossless(&self) -> bool {
        self.follows_recording && !self.is_stalled
    }

    /// A recording has no present.
    fn present(&self, now: Timestamp) -> Option<Timestamp> {
        (!self.follows_recording).then_some(now)
    }
}

impl RecordSink for Sink {
    fn records(&mut self, count: u64, text: &str) -> bool {
        let is_taken = self.gap.is_none() && (self.is_lossless() || self.queue.has_room());
        if is_taken {
            self.queue.push(text, count);
        } else {
            *self.gap.get_or_insert(0) += count;
            self.queue.drop_records(count);
        }
        is_taken
    }

    fn heading(&mut self, text: &str) {
        self.queue.push_with_heading(text, 0, text);
    }
}

impl RecordWriter {
    /// Writes what `recorder` sees from now on, and counts what it cannot as `loss`.
    pub fn start(
        recorder: &Arc<Recorder>,
        encoder: Box<dyn Encoder>,
        loss: Loss,
        destination: Destination,
        limits: WriterLimits,
    ) -> io::Result<Arc<Self>> {
        let size = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
        // Writing stops at a whole chunk, so a small file needs small ones.
        let chunk_bytes = destination.chunk_bytes.min(size(limits.file_size / 16));
        let quota = size(limits.quota).max(2 * chunk_bytes);
        let queue =
            OutputQueue::new(&destination, chunk_bytes, quota, recorder.losses().clone(), loss);
        let sink =
            Sink { queue: queue.clone(), gap: None, follows_recording: false, is_stalled: false };
        let writer = Arc::new(Self {
            state: Mutex::new(WriterState { encoder, sink, has_stopped: false, result: None }),
            ended: Condvar::new(),
            queue,
            recorder: recorder.clone(),
            limits,
            name: destination.name(),
        });
        let writing = writer.clone();
        thread::Builder::new().name("writer".into()).spawn(move || writing.write(destination))?;
        recorder.attach(writer.clone());
        Ok(writer)
    }

    /// Takes no more records, and ends the file once those in the queue are written.
    pub fn close(self: &Arc<Self>) {
        self.recorder.catch_up();
        self.encode(|encoder, sink| encoder.stop(sink.present(clock::now()), sink));
        self.recorder.detach(&(self.clone() as Arc<dyn Observer>));
        if !self.recorder.snapshot().why_partial().is_empty() {
            self.encode(|encoder, sink| sink.heading(&encoder.mark(FileMark::Missed)));
        }
        self.queue.close();
    }

    /// Loses what has not been written yet.
    pub fn abandon(&self) {
        self.queue.abandon();
    }

    /// Returns whether the file was complete within `timeout`.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        self.ended.wait_while_for(&mut state, |state| state.result.is_none(), timeout);
        state.result.is_some()
    }

    /// How writing ended. A writer that has not ended is left behind.
    pub fn result(&self) -> io::Result<()> {
        self.queue.write_off();
        self.state.lock().result.take().unwrap_or_else(|| {
            Err(io::Error::new(io::ErrorKind::TimedOut, "a write did not return"))
        })
    }

    /// Whether a failure or the limit on size has ended the writing.
    pub fn has_stopped(&self) -> bool {
        self.state.lock().has_stopped
    }

    /// Whether the last message came from a recording rather than from live traffic.
    pub fn follows_recording(&self) -> bool {
        self.state.lock().sink.follows_recording
    }

    fn encode(&self, work: impl FnOnce(&mut dyn Encoder, &mut Sink)) {
        let WriterState { encoder, sink, .. } = &mut *self.state.lock();
        let had_gap = sink.gap.is_some();
        work(&mut **encoder, sink);
        if sink.gap.is_some() && !had_gap {
            self.queue.push(&encoder.mark(FileMark::GapBegins), 0);
            tracepoint!(quota_exhausted(self.name));
        }
    }

    /// The life of the thread. Once writing has stopped, it counts the remaining records as lost.
    fn write(&self, mut destination: Destination) {
        // A FIFO's reader is blocked until this end is open, so that is not put off to the first write.
        let mut stopped =
            destination.await_reader().err().map(|error| self.stop(error, &mut destination));
        while let Some(chunk) = self.queue.take(FLUSH_EVERY) {
            if chunk.text.is_empty() {
                self.recorder.catch_up();
                continue;
            }
            if stopped.is_none()
                && let Err(error) = destination.append(&chunk, self.limits.file_size - RESERVE)
            {
                stopped = Some(self.stop(error, &mut destination));
            }
            self.queue.settle(&chunk, stopped.is_none());
            self.carry_on();
        }
        let ending = self.state.lock().encoder.mark(FileMark::End(self.queue.write_off()));
        let ended = destination.append_mark(&ending);
        self.state.lock().result = Some(stopped.unwrap_or(Ok(())).and(ended));
        self.ended.notify_all();
    }

    /// A chunk has gone. A gap ends only once half the quota is free, so that gaps are few and long.
    fn carry_on(&self) {
        let WriterState { encoder, sink, .. } = &mut *self.state.lock();
        sink.is_stalled = false;
        if let Some(lost) = sink.gap.take_if(|_| self.queue.is_half_free()) {
            self.queue.push(&encoder.mark(FileMark::GapEnds { lost }), 0);
            tracepoint!(quota_restored(self.name, lost));
        }
    }

    /// Says why no more is written, in the log and in the file. Reaching the limit is no failure.
    fn stop(&self, error: io::Error, destination: &mut Destination) -> io::Result<()> {
        let is_limit = Destination::is_limit(&error);
        let reason = if is_limit { "max-file-size" } else { "write-error" };
        let mark = self.state.lock().encoder.mark(FileMark::Cut(reason));
        let _ = destination.append_mark(&mark);
        self.state.lock().has_stopped = true;
        if is_limit {
            tracepoint!(file_limit_reached(self.name, fmt::bytes(self.limits.file_size)));
            return Ok(());
        }
        let cause = format!("{error}; the remaining records are counted as lost");
        tracepoint!(write_failed(self.name, cause));
        Err(error)
    }

    fn is_recording(&self, message: &RecordedMessage<'_>) -> bool {
        let Some(since) = self.limits.live_since else { return true };
        let is_live = |time| (since..clock::now() + CLOCK_SLACK).contains(&time);
        message.source == Source::Capture && !message.time.is_some_and(is_live)
    }
}

impl Observer for RecordWriter {
    fn message(&self, message: &RecordedMessage<'_>) {
        self.encode(|encoder, sink| {
            sink.follows_recording = self.is_recording(message);
            encoder.message(message, sink);
        });
    }

    fn event(
        &self,
        on: &RecordedConnection,
        event: Event<'_>,
        time: Option<Timestamp>,
        types: &TypeTable,
    ) {
        self.encode(|encoder, sink| encoder.event(on, event, time, types, sink));
    }

    fn held_back(&self, time: Timestamp) {
        self.state.lock().encoder.held_back(time);
    }

    fn dump(&self, now: Timestamp) {
        self.encode(|encoder, sink| encoder.dump(sink.present(now), sink));
    }

    fn wait_for_room(&self) {
        let is_lossless = self.state.lock().sink.is_lossless();
        let give_up = |stalled| stalled > self.limits.stall_timeout;
        if is_lossless && !self.queue.wait_until(BACKLOG_BYTES, give_up) {
            self.state.lock().sink.is_stalled = true;
        }
    }
}
