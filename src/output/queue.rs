//! Text that waits for the thread that writes it, and the count of what became of it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{io, thread};

use jitstat_core::formats::encoder::RecordCounts;
use jitstat_core::snapshot::{Loss, Losses};
use parking_lot::{Condvar, Mutex};

use super::destination::{Destination, POLL_INTERVAL, Progress};

/// Whole records, to be written at once.
#[derive(Default)]
pub(super) struct Chunk {
    pub text: String,
    pub records: u64,
    /// The part of `text` that a file needs again after it has been emptied.
    pub heading: String,
}

pub struct OutputQueue {
    state: Mutex<QueueState>,
    /// A chunk is full, or no more will come.
    work: Condvar,
    /// A chunk has left the queue.
    settled: Condvar,
    /// Records are gathered into chunks of up to this.
    chunk_bytes: usize,
    quota: usize,
    progress: Arc<Progress>,
    losses: Arc<Losses>,
    loss: Loss,
}

#[derive(Default)]
struct QueueState {
    chunks: VecDeque<Chunk>,
    /// Queued, or being written.
    bytes: usize,
    counts: RecordCounts,
    is_closed: bool,
}

impl OutputQueue {
    pub(super) fn new(
        destination: &Destination,
        chunk_bytes: usize,
        quota: usize,
        losses: Arc<Losses>,
        loss: Loss,
    ) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            work: Condvar::new(),
            settled: Condvar::new(),
            chunk_bytes,
            quota,
            progress: destination.progress.clone(),
            losses,
            loss,
        })
    }

    /// For stdout or stderr: writes each record at once, tells `written` how that went, and goes on
    /// after a failure.
    pub fn for_stream(
        mut stream: Destination,
        quota: usize,
        losses: Arc<Losses>,
        loss: Loss,
        mut written: impl FnMut(io::Result<()>) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let queue = Self::new(&stream, 0, quota, losses, loss);
        let writing = queue.clone();
        thread::Builder::new().name(stream.name()).spawn(move || {
            while let Some(chunk) = writing.take(Duration::MAX) {
                let result = stream.append(&chunk, u64::MAX);
                let was_written = result.is_ok();
                written(result);
                writing.settle(&chunk, was_written);
            }
        })?;
        Ok(queue)
    }

    pub fn has_room(&self) -> bool {
        self.state.lock().bytes <= self.quota
    }

    pub(super) fn is_half_free(&self) -> bool {
        self.state.lock().bytes <= self.quota / 2
    }

    /// Queues text that stands for so many records, even past the quota.
    pub fn push(&self, text: &str, records: u64) {
        self.push_with_heading(text, records, "");
    }

    pub(super) fn push_with_heading(&self, text: &str, records: u64, heading: &str) {
        let state = &mut *self.state.lock();
        state.bytes += text.len();
        state.counts.produced += records;
        let fits = |last: &mut Chunk| last.text.len() + text.len() <= self.chunk_bytes;
        let mut chunk = state.chunks.pop_back_if(fits).unwrap_or_else(|| Chunk {
            text: String::with_capacity(self.chunk_bytes),
            ..Chunk::default()
        });
        chunk.text += text;
        chunk.heading += heading;
        chunk.records += records;
        state.chunks.push_back(chunk);
        if self.has_full_chunk(state) {
            self.work.notify_one();
        }
    }

    /// Counts records that were never queued as lost.
    pub fn drop_records(&self, records: u64) {
        let counts = &mut self.state.lock().counts;
        counts.produced += records;
        self.lose(counts, records);
    }

    /// Waits until at most `bytes` are queued, and returns true, or until `give_up` agrees, given
    /// how long nothing has been written.
    pub fn wait_until(&self, bytes: usize, give_up: impl Fn(Duration) -> bool) -> bool {
        let mut state = self.state.lock();
        let (mut written, mut since) = (None, Instant::now());
        while state.bytes > bytes {
            let now = Some((state.bytes, self.progress.bytes.load(Ordering::Relaxed)));
            if now != written {
                (written, since) = (now, Instant::now());
            }
            if give_up(since.elapsed()) {
                return false;
            }
            self.settled.wait_for(&mut state, POLL_INTERVAL);
        }
        true
    }

    /// Whatever is queued is now due, and then the thread ends.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.work.notify_one();
    }

    /// Makes the thread lose what it cannot write without waiting.
    pub(super) fn abandon(&self) {
        self.progress.is_abandoned.store(true, Ordering::Relaxed);
    }

    /// The next chunk, once it is full or after `linger`, when it may be empty. `None` once the
    /// queue is closed and empty.
    pub(super) fn take(&self, linger: Duration) -> Option<Chunk> {
        let mut state = self.state.lock();
        let is_early = |state: &mut QueueState| !self.has_full_chunk(state) && !state.is_closed;
        self.work.wait_while_for(&mut state, is_early, linger);
        state.chunks.pop_front().or_else(|| (!state.is_closed).then(Chunk::default))
    }

    /// Gives a chunk's room back.
    pub(super) fn settle(&self, chunk: &Chunk, was_written: bool) {
        let state = &mut *self.state.lock();
        state.bytes -= chunk.text.len();
        // A chunk whose write was given up on has been written off already.
        let records = chunk.records.min(state.counts.unsettled());
        if was_written {
            state.counts.written += records;
        } else {
            self.lose(&mut state.counts, records);
        }
        self.settled.notify_all();
    }

    /// Counts all that has not been written as lost.
    pub(super) fn write_off(&self) -> RecordCounts {
        let counts = &mut self.state.lock().counts;
        self.lose(counts, counts.unsettled());
        *counts
    }

    fn has_full_chunk(&self, state: &QueueState) -> bool {
        let is_full = |chunk: &Chunk| chunk.text.len() >= self.chunk_bytes;
        state.chunks.len() > 1 || state.chunks.front().is_some_and(is_full)
    }

    fn lose(&self, counts: &mut RecordCounts, records: u64) {
        counts.lost += records;
        self.losses.add(self.loss, records);
    }
}
