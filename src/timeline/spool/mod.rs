//! Carries a timeline or a trace from the threads that see traffic to one writer, under a quota.
//!
//! A [`Collector`] turns messages into plain entries on the traffic's thread. Full buffers of them
//! go to the writer, whose [`Layout`] makes text of them. Past the quota, entries are counted and
//! dropped. Only a recording waits for the writer, since it has no traffic to delay.

mod output;
mod queue;
mod sink;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

pub use output::{Output, is_same_file};
use queue::Buffer;
pub use queue::{Counts, Queue, Slot};
pub use sink::Sink;

use crate::clock;
use crate::observation::Source;
use crate::stats::{Event, Loss, Recorder, Tap};

/// The longest that a partly filled buffer waits for an idle writer.
const FLUSH_EVERY: Duration = Duration::from_millis(250);
/// Packets dated further ahead than this are not being captured now.
const CLOCK_SLACK_US: u64 = 60_000_000;

/// Runs under a shard's lock, so it neither formats nor waits.
pub trait Collector: Send + 'static {
    type Entry: Send;
    const LOSS: Loss;

    fn message(&mut self, event: &Event<'_>, queue: &mut Queue<Self::Entry>);

    fn closed(&mut self, connection: u64, queue: &mut Queue<Self::Entry>);

    /// `now_us` is the wall clock, unless the messages are a recording.
    fn dump(&mut self, _now_us: Option<u64>, _queue: &mut Queue<Self::Entry>) {}

    fn finish(&mut self, _now_us: Option<u64>, _queue: &mut Queue<Self::Entry>) {}
}

/// Runs on the writer's thread.
pub trait Layout<E>: Send + 'static {
    fn write(&mut self, slot: Slot<E>, sink: &mut Sink);

    /// Writes whatever it has held back.
    fn finish(&mut self, sink: &mut Sink);

    /// Less than 900 bytes that complete the file.
    fn ending(&self, _counts: Counts) -> String {
        String::new()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Quota {
    /// For the entries that wait for the writer.
    pub bytes: u64,
    /// How long a recording waits for a writer that makes no progress.
    pub patience: Duration,
    /// Packets from before this time are a recording. With `None`, every message is.
    pub live_since_us: Option<u64>,
}

impl Quota {
    pub const OFFLINE: Self = Self { bytes: 0, patience: Duration::MAX, live_since_us: None };

    fn is_recording(&self, event: &Event<'_>) -> bool {
        let Some(since_us) = self.live_since_us else { return true };
        let is_live = |time_us| time_us >= since_us && time_us < clock::now_us() + CLOCK_SLACK_US;
        event.source == Source::Capture && !event.observation.time_us.is_some_and(is_live)
    }
}

/// A file that is being written.
pub trait Writer: Send + Sync {
    /// Takes no more records. Those that are not written by `deadline` are lost.
    fn close(&self, deadline: Option<Instant>);

    /// Waits for the file to be complete. At `limit`, a writer that hangs is left behind.
    fn wait(&self, limit: Option<Instant>) -> io::Result<()>;

    /// Whether a failure or the limit on size has ended the writing.
    fn has_stopped(&self) -> bool;

    /// Whether the last message came from a recording rather than from live traffic.
    fn follows_recording(&self) -> bool;
}

struct Spool<C: Collector> {
    state: Mutex<State<C>>,
    quota: Quota,
    deadline: output::Deadline,
    /// A buffer is full, or the queue has closed.
    work: Condvar,
    /// A buffer has come back, or the file is complete.
    progress: Condvar,
}

struct State<C: Collector> {
    collector: C,
    queue: Queue<C::Entry>,
    recording: bool,
    /// The writer has used up a recording's patience.
    stalled: bool,
    stopped: bool,
    result: Option<io::Result<()>>,
}

/// Starts a writer thread for what `recorder` sees from now on.
pub fn start<C: Collector>(
    recorder: &Recorder,
    collector: C,
    layout: impl Layout<C::Entry>,
    sink: Sink,
    quota: Quota,
) -> io::Result<Arc<dyn Writer>> {
    let name = sink.output().path().display().to_string();
    let queue = Queue::new(name, quota.bytes, (recorder.losses().clone(), C::LOSS));
    let spool = Arc::new(Spool {
        state: Mutex::new(State {
            collector,
            queue,
            recording: false,
            stalled: false,
            stopped: false,
            result: None,
        }),
        quota,
        deadline: sink.output().deadline().clone(),
        work: Condvar::new(),
        progress: Condvar::new(),
    });
    let writer = spool.clone();
    thread::Builder::new().name("writer".into()).spawn(move || writer.write(layout, sink))?;
    recorder.attach(spool.clone());
    Ok(spool)
}

impl<C: Collector> Spool<C> {
    fn write(&self, mut layout: impl Layout<C::Entry>, mut sink: Sink) {
        sink.connect();
        while let Some(buffer) = self.next_buffer() {
            if sink.has_stopped() {
                sink.lose(buffer.records);
            } else {
                buffer.slots.into_iter().for_each(|slot| layout.write(slot, &mut sink));
            }
            sink.flush();
            let mut state = self.state.lock();
            state.queue.settle(sink.take_counts());
            state.queue.give_back();
            (state.stalled, state.stopped) = (false, sink.has_stopped());
            self.progress.notify_all();
        }
        layout.finish(&mut sink);
        sink.flush();
        let counts = self.state.lock().queue.settle(sink.take_counts());
        let result = sink.end(layout.ending(counts));
        self.state.lock().result = Some(result);
        self.progress.notify_all();
    }

    /// `None` once the queue is closed and empty.
    fn next_buffer(&self) -> Option<Buffer<C::Entry>> {
        let mut state = self.state.lock();
        loop {
            if !state.queue.has_full_buffer() && !state.queue.closed {
                self.work.wait_for(&mut state, FLUSH_EVERY);
            }
            let buffer = state.queue.take();
            if buffer.is_some() || state.queue.closed {
                return buffer;
            }
        }
    }

    fn wait_for_room(&self, state: &mut MutexGuard<'_, State<C>>) {
        while state.queue.is_behind() && !state.stalled && !state.queue.closed {
            self.work.notify_one();
            state.stalled = self.progress.wait_for(state, self.quota.patience).timed_out();
        }
    }
}

impl<C: Collector> Tap for Spool<C> {
    fn message(&self, event: &Event<'_>) {
        let recording = self.quota.is_recording(event);
        let mut state = self.state.lock();
        if recording {
            self.wait_for_room(&mut state);
        }
        let state = &mut *state;
        (state.recording, state.queue.lossless) = (recording, recording && !state.stalled);
        state.collector.message(event, &mut state.queue);
        if state.queue.has_full_buffer() {
            self.work.notify_one();
        }
    }

    fn closed(&self, connection: u64, _in_flight: bool) {
        let state = &mut *self.state.lock();
        state.collector.closed(connection, &mut state.queue);
    }

    fn dump(&self, now_us: u64) {
        let state = &mut *self.state.lock();
        if !state.queue.closed {
            state.collector.dump((!state.recording).then_some(now_us), &mut state.queue);
        }
    }
}

impl<C: Collector> Writer for Spool<C> {
    fn close(&self, deadline: Option<Instant>) {
        let state = &mut *self.state.lock();
        state.collector.finish((!state.recording).then(clock::now_us), &mut state.queue);
        state.queue.closed = true;
        if let Some(deadline) = deadline {
            self.deadline.get_or_init(|| deadline);
        }
        self.work.notify_one();
        self.progress.notify_all();
    }

    fn wait(&self, limit: Option<Instant>) -> io::Result<()> {
        let mut state = self.state.lock();
        let time = limit.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        self.progress.wait_while_for(&mut state, |state| state.result.is_none(), time);
        state.queue.write_off();
        let hung = || Err(io::Error::new(io::ErrorKind::TimedOut, "a write did not return"));
        state.result.take().unwrap_or_else(hung)
    }

    fn has_stopped(&self) -> bool {
        self.state.lock().stopped
    }

    fn follows_recording(&self) -> bool {
        self.state.lock().recording
    }
}
