//! Joins an encoder, a queue and the thread that writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};
use std::{io, thread};

use jitstat_core::conversation::Event;
use jitstat_core::fmt;
use jitstat_core::formats::encoder::{Encoder, FileMark};
use jitstat_core::observation::Source;
use jitstat_core::recorder::{Observer, RecordedConnection, RecordedMessage, Recorder, TypeTable};
use jitstat_core::snapshot::Loss;
use jitstat_core::time::{Micros, Timestamp};
use parking_lot::{Condvar, Mutex};

use super::destination::Destination;
use super::queue::{Chunk, RecordQueue};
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
    recorder: Arc<Recorder>,
    limits: WriterLimits,
    name: String,
    abandoned: Arc<AtomicBool>,
    /// A chunk is full, or no more will come.
    work: Condvar,
    /// A chunk has been written, or the file is complete.
    progress: Condvar,
}

struct WriterState {
    encoder: Box<dyn Encoder>,
    queue: RecordQueue,
    follows_recording: bool,
    is_stalled: bool,
    is_closed: bool,
    has_stopped: bool,
    result: Option<io::Result<()>>,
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
        let chunk_bytes = destination.chunk_bytes().min(size(limits.file_size / 16));
        let queue = RecordQueue::new(
            chunk_bytes,
            size(limits.quota).max(2 * chunk_bytes),
            (recorder.losses().clone(), loss),
        );
        let (follows_recording, is_stalled, is_closed, has_stopped) = Default::default();
        let writer = Arc::new(Self {
            state: Mutex::new(WriterState {
                encoder,
                queue,
                follows_recording,
                is_stalled,
                is_closed,
                has_stopped,
                result: None,
            }),
            recorder: recorder.clone(),
            limits,
            name: destination.path().display().to_string(),
            abandoned: destination.abandoned().clone(),
            work: Condvar::new(),
            progress: Condvar::new(),
        });
        let writing = writer.clone();
        thread::Builder::new().name("writer".into()).spawn(move || writing.write(destination))?;
        recorder.attach(writer.clone());
        Ok(writer)
    }

    /// Takes no more records, and ends the file once those in the queue are written.
    pub fn close(self: &Arc<Self>) {
        self.recorder.catch_up();
        self.encode(|state| {
            state.encoder.stop((!state.follows_recording).then(clock::now), &mut state.queue)
        });
        self.recorder.detach(&(self.clone() as Arc<dyn Observer>));
        self.state.lock().is_closed = true;
        self.work.notify_one();
        self.progress.notify_all();
    }

    /// Loses what has not been written yet.
    pub fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }

    /// Returns whether the file was complete within `timeout`.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        self.progress.wait_while_for(&mut state, |state| state.result.is_none(), timeout);
        state.result.is_some()
    }

    /// How writing ended. A writer that has not ended is left behind.
    pub fn result(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        state.queue.write_off();
        state.result.take().unwrap_or_else(|| {
            Err(io::Error::new(io::ErrorKind::TimedOut, "a write did not return"))
        })
    }

    /// Whether a failure or the limit on size has ended the writing.
    pub fn has_stopped(&self) -> bool {
        self.state.lock().has_stopped
    }

    /// Whether the last message came from a recording rather than from live traffic.
    pub fn follows_recording(&self) -> bool {
        self.state.lock().follows_recording
    }

    fn encode(&self, work: impl FnOnce(&mut WriterState)) {
        let state = &mut *self.state.lock();
        let had_gap = state.queue.gap.is_some();
        work(state);
        if state.queue.gap.is_some() && !had_gap {
            state.queue.push(&state.encoder.mark(FileMark::GapBegins), 0);
            tracepoint!(quota_exhausted(self.name));
        }
        if state.queue.has_full_chunk() {
            self.work.notify_one();
        }
    }

    fn write(&self, mut destination: Destination) {
        // A FIFO's reader is blocked until this end is open, so that is not put off to the first write.
        let mut stop =
            destination.await_reader().err().map(|error| self.stop(error, &mut destination));
        while let Some(chunk) = self.next_chunk() {
            let room = self.limits.file_size - RESERVE;
            let written = match stop {
                None => destination.append(&chunk.text, &chunk.heading, room),
                Some(_) => Ok(()),
            };
            stop = stop.or_else(|| written.err().map(|error| self.stop(error, &mut destination)));

            let state = &mut *self.state.lock();
            if let Some(lost) = state.queue.settle(&chunk, stop.is_none()) {
                state.queue.push(&state.encoder.mark(FileMark::GapEnds { lost }), 0);
                tracepoint!(quota_restored(self.name, lost));
            }
            (state.is_stalled, state.has_stopped) = (false, stop.is_some());
            self.progress.notify_all();
        }
        let counts = self.state.lock().queue.counts;
        let ending = self.state.lock().encoder.mark(FileMark::End(counts));
        let ended = destination.append_mark(&ending);
        self.state.lock().result = Some(stop.unwrap_or(Ok(())).and(ended));
        self.progress.notify_all();
    }

    /// Says why no more is written, in the log and in the file. Reaching the limit is no failure.
    fn stop(&self, error: io::Error, destination: &mut Destination) -> io::Result<()> {
        let is_limit = Destination::is_limit(&error);
        let mark = self.state.lock().encoder.mark(FileMark::Cut(if is_limit {
            "max-file-size"
        } else {
            "write-error"
        }));
        let _ = destination.append_mark(&mark);
        if is_limit {
            tracepoint!(file_limit_reached(self.name, fmt::bytes(self.limits.file_size)));
            return Ok(());
        }
        tracepoint!(write_failed(
            self.name,
            format_args!("{error}; the remaining records are counted as lost")
        ));
        Err(error)
    }

    /// `None` once the queue is closed and empty.
    fn next_chunk(&self) -> Option<Chunk> {
        loop {
            let mut state = self.state.lock();
            if !state.queue.has_full_chunk() && !state.is_closed {
                self.work.wait_for(&mut state, FLUSH_EVERY);
            }
            let chunk = state.queue.pop();
            if chunk.is_some() || state.is_closed {
                return chunk;
            }
            drop(state);
            self.recorder.catch_up();
        }
    }

    fn is_recording(&self, message: &RecordedMessage<'_>) -> bool {
        let Some(since) = self.limits.live_since else { return true };
        let is_live =
            |time| (since..Timestamp::from(SystemTime::now()) + CLOCK_SLACK).contains(&time);
        message.source == Source::Capture && !message.time.is_some_and(is_live)
    }
}

impl Observer for RecordWriter {
    fn message(&self, message: &RecordedMessage<'_>) {
        self.encode(|state| {
            state.follows_recording = self.is_recording(message);
            state.queue.is_lossless = state.follows_recording && !state.is_stalled;
            state.encoder.message(message, &mut state.queue);
        });
    }

    fn event(
        &self,
        on: &RecordedConnection,
        event: Event<'_>,
        time: Option<Timestamp>,
        types: &TypeTable,
    ) {
        self.encode(|state| state.encoder.event(on, event, time, types, &mut state.queue));
    }

    fn dump(&self, now: Timestamp) {
        self.encode(|state| {
            state.encoder.dump((!state.follows_recording).then_some(now), &mut state.queue)
        });
    }

    fn wait_for_room(&self) {
        let mut state = self.state.lock();
        while state.queue.is_lossless
            && state.queue.bytes > BACKLOG_BYTES
            && !state.is_stalled
            && !state.is_closed
        {
            state.is_stalled =
                self.progress.wait_for(&mut state, self.limits.stall_timeout).timed_out();
        }
    }
}
