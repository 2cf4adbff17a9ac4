//! The recorder's lock, and the two ways through it: waiting for it, or leaving work in a queue.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};

use super::connections::{ConnectionKey, FeedId};
use super::counting::{FeedState, LiveStatistics, Origin};
use super::observer::Observer;
use super::reading;
use crate::catalog::{self, Numbering, Role};
use crate::health::{Monitor, ServerHealth};
use crate::observation::{Observation, Sender, Source};
use crate::snapshot::{ClientProcess, Limits, Losses, Snapshot};
use crate::time::{Span, Timestamp};

/// Twelve seconds of a busy JVM, while the lock is held for at most a batch or a snapshot. Past it
/// a source waits after all, since the counts must stay exact.
const MAX_QUEUED: usize = 131_072;
/// The queries of a compilation are counted together, which costs half as much as one by one.
const BATCH: usize = 128;
const MAX_NOTES: usize = 64;

/// Counts messages exactly, from any number of threads.
pub struct Recorder {
    state: Mutex<State>,
    /// Whoever takes the lock on the state works this off first.
    queue: Mutex<JobQueue>,
    limits: Limits,
    inspects: AtomicBool,
    losses: Arc<Losses>,
    monitor: Monitor,
    notes: Mutex<BTreeSet<String>>,
    missing: Mutex<BTreeSet<String>>,
    /// The same as in the state, so that a feed can open without that lock.
    observers: Mutex<Vec<Arc<dyn Observer>>>,
    feeds: AtomicU64,
}

struct State {
    statistics: LiveStatistics,
    feeds: HashMap<FeedId, FeedState>,
}

#[derive(Default)]
struct JobQueue {
    jobs: Vec<(FeedId, Job)>,
    messages: Vec<Observation>,
}

enum Job {
    Open(Origin, Arc<ServerHealth>),
    MoveTo(Arc<ServerHealth>),
    Renumber(Arc<Numbering>),
    /// So many of the queue's messages.
    Record(usize),
    Miss(Sender),
    Lose(Option<Timestamp>),
    Close,
    Forget(NonZeroU64),
    LeaveOpen,
}

/// Records messages of one numbering, on any number of connections. Dropping it closes them.
pub struct Feed {
    recorder: Arc<Recorder>,
    id: FeedId,
    source: Source,
    numbering: Arc<Numbering>,
    observers: Vec<Arc<dyn Observer>>,
}

impl Recorder {
    pub fn new(limits: Limits) -> Arc<Self> {
        let losses = Arc::<Losses>::default();
        let statistics = LiveStatistics::new(limits, losses.clone());
        Arc::new(Self {
            state: Mutex::new(State { statistics, feeds: HashMap::default() }),
            queue: Mutex::default(),
            limits,
            inspects: AtomicBool::new(false),
            losses,
            monitor: Monitor::default(),
            notes: Mutex::default(),
            missing: Mutex::default(),
            observers: Mutex::default(),
            feeds: AtomicU64::new(0),
        })
    }

    /// For a source that does not know its server's address.
    pub fn feed(self: &Arc<Self>, origin: Origin) -> Feed {
        let server = self.monitor.server(None, origin.source);
        self.feed_of_server(origin, server)
    }

    pub fn feed_of_server(self: &Arc<Self>, origin: Origin, server: Arc<ServerHealth>) -> Feed {
        let feed = Feed {
            recorder: self.clone(),
            id: FeedId(self.feeds.fetch_add(1, Ordering::Relaxed)),
            source: origin.source,
            numbering: origin.numbering.clone(),
            observers: self.observers.lock().clone(),
        };
        self.submit(feed.id, Job::Open(origin, server));
        feed
    }

    /// Attach it before the first feed is opened.
    pub fn attach(&self, observer: Arc<dyn Observer>) {
        self.observers.lock().push(observer.clone());
        self.lock().statistics.totals.observers.push(observer);
    }

    pub fn announce_dump(&self, now: Timestamp) {
        self.lock().statistics.totals.observers.iter().for_each(|observer| observer.dump(now));
    }

    /// Messages from this time on may come after later ones, as when they wait behind a gap.
    pub fn announce_held_back(&self, time: Timestamp) {
        self.lock().statistics.totals.observers.iter().for_each(|it| it.held_back(time));
    }

    /// Tells `observer` no more, after it has been told what is still under way.
    pub fn detach(&self, observer: &Arc<dyn Observer>) {
        self.lock().statistics.detach(observer);
    }

    /// Counts what sources have left in the queue, so that observers see it.
    pub fn catch_up(&self) {
        drop(self.lock());
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Whether sources should read method names and repeated queries from message bodies.
    pub fn inspects(&self) -> bool {
        self.inspects.load(Ordering::Relaxed)
    }

    /// Call it before any source starts.
    pub fn set_inspects(&self, inspects: bool) {
        self.inspects.store(inspects, Ordering::Relaxed);
    }

    /// Also counts one type for each method, and its queries by their arguments. That stays in
    /// memory, and is not written with a snapshot. Call it before any source starts.
    pub fn set_focus(&self, type_name: &str) {
        self.lock().statistics.totals.inspections.focus = Some(type_name.into());
    }

    pub fn has_focus(&self) -> bool {
        self.lock().statistics.totals.inspections.focus.is_some()
    }

    pub fn losses(&self) -> &Arc<Losses> {
        &self.losses
    }

    /// `client` is as its messages gave it, and has sent one.
    pub fn set_process(&self, client: NonZeroU64, process: ClientProcess) {
        self.lock().statistics.clients.set_process(client, process);
    }

    /// Of a trace's clients, by number.
    pub(crate) fn set_uids(&self, uids: &BTreeMap<u64, u64>) {
        self.lock().statistics.clients.set_uids(uids);
    }

    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Tells every reader of the figures, once.
    pub fn note(&self, note: impl Into<String>) {
        insert_bounded(&mut self.notes.lock(), note.into());
    }

    /// Tells every reader why the figures are only a part.
    pub fn note_missing(&self, cause: impl Into<String>) {
        insert_bounded(&mut self.missing.lock(), cause.into());
    }

    /// The source cannot see this sender, so its side is unknown until a message of it comes.
    pub fn unobserved(&self, sender: Sender) {
        self.lock().statistics.unobserved = Some(sender);
    }

    /// The figures of an input, spanning its messages.
    pub fn snapshot(&self) -> Snapshot {
        self.read(None)
    }

    /// `watched` is the span for which a daemon has been running.
    pub fn read(&self, watched: Option<Span>) -> Snapshot {
        let mut snapshot = reading::snapshot(&self.lock().statistics, watched);
        snapshot.health = Some(self.monitor.read(watched.map(|watched| watched.end)));
        snapshot.notes.extend(self.notes.lock().iter().cloned());
        snapshot.missing.clone_from(&self.missing.lock());
        snapshot
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        self.work_off_queue(&mut state);
        state
    }

    fn submit(&self, feed: FeedId, job: Job) {
        let mut queue = self.queue.lock();
        queue.jobs.push((feed, job));
        self.count_unless_busy(queue);
    }

    fn count_unless_busy(&self, queue: MutexGuard<'_, JobQueue>) {
        let is_full = queue.jobs.len().max(queue.messages.len()) >= MAX_QUEUED;
        drop(queue);
        let state = if is_full { Some(self.state.lock()) } else { self.state.try_lock() };
        if let Some(mut state) = state {
            self.work_off_queue(&mut state);
        }
    }

    fn work_off_queue(&self, state: &mut State) {
        let JobQueue { jobs, messages } = match &mut *self.queue.lock() {
            queue if queue.jobs.is_empty() => return,
            queue => std::mem::replace(queue, JobQueue::for_a_batch()),
        };
        let mut messages = &messages[..];
        for (feed, job) in jobs {
            match job {
                Job::Open(origin, server) => {
                    state.feeds.insert(feed, FeedState::new(feed, origin, server));
                }
                Job::MoveTo(server) => {
                    state.feeds.entry(feed).and_modify(|feed| feed.server = server);
                }
                Job::Renumber(numbering) => {
                    state.feeds.entry(feed).and_modify(|feed| feed.renumber(numbering));
                }
                Job::Record(count) => {
                    state.record(feed, messages.split_off(..count).unwrap_or_default(), None);
                }
                Job::Miss(sender) => state.statistics.miss_messages(feed, sender),
                Job::Lose(time) => state.statistics.lose_compilations(feed, time),
                Job::Forget(id) => state.statistics.forget(ConnectionKey { feed, id }),
                Job::LeaveOpen => {
                    state.feeds.remove(&feed);
                }
                Job::Close => {
                    if state.feeds.remove(&feed).is_some() {
                        state.statistics.close_feed(feed);
                    }
                }
            }
        }
    }
}

impl State {
    fn record(&mut self, feed: FeedId, batch: &[Observation], received: Option<Timestamp>) {
        if let Some(feed) = self.feeds.get_mut(&feed) {
            self.statistics.record(feed, batch, received);
        }
    }
}

fn insert_bounded(notes: &mut BTreeSet<String>, note: String) {
    if notes.len() < MAX_NOTES {
        notes.insert(note);
    }
}

impl JobQueue {
    fn for_a_batch() -> Self {
        Self { jobs: Vec::new(), messages: Vec::with_capacity(BATCH) }
    }

    #[inline]
    fn push_message(&mut self, feed: FeedId, message: &Observation) {
        self.messages.push(message.clone());
        match self.jobs.last_mut() {
            Some((last, Job::Record(count))) if *last == feed => *count += 1,
            _ => self.jobs.push((feed, Job::Record(1))),
        }
    }
}

impl Feed {
    pub fn numbering(&self) -> &Arc<Numbering> {
        &self.numbering
    }

    /// Reads later messages by another numbering. A pending one that settles is followed anyway.
    pub fn renumber(&mut self, numbering: Arc<Numbering>) {
        self.numbering = numbering.clone();
        self.recorder.submit(self.id, Job::Renumber(numbering));
    }

    /// Its messages have turned out to be of this server, beyond NAT or a proxy.
    pub fn move_to(&mut self, server: Arc<ServerHealth>) {
        self.recorder.submit(self.id, Job::MoveTo(server));
    }

    /// The `type_id` that stands for a name in this feed. `#0123` stands for that id.
    pub fn type_named(&mut self, name: &str) -> u32 {
        self.type_namer()(name)
    }

    /// The same for many names. It keeps the lock once it has needed it, or a batch would wait
    /// for one reader after another.
    pub fn type_namer(&mut self) -> impl FnMut(&str) -> u32 {
        let numbering = self.numbering.settled().unwrap_or(&self.numbering);
        let recorder = &self.recorder;
        let mut locked = None;
        move |name| {
            let id = numbering.certain_id(name).or_else(|| catalog::unnamed_id(name));
            id.unwrap_or_else(|| {
                let state = locked.get_or_insert_with(|| recorder.lock());
                state.statistics.totals.types.id_for_name(numbering, name)
            })
        }
    }

    /// Counts a batch. A snapshot has all of it or none.
    pub fn record(&mut self, batch: &[Observation]) {
        self.recorder.lock().record(self.id, batch, None);
        self.wait_for_observers();
    }

    /// For a live source whose own times may be absent or start anywhere.
    pub fn record_received(&mut self, batch: &[Observation], received: Timestamp) {
        self.recorder.lock().record(self.id, batch, Some(received));
    }

    /// Counts a message without waiting for another source. It is in every later snapshot.
    #[inline]
    pub fn hand_over(&mut self, message: &Observation) {
        let can_wait =
            matches!(self.numbering.role(message.type_id), Role::Query | Role::Encrypted);
        let mut queue = self.recorder.queue.lock();
        queue.push_message(self.id, message);
        if !can_wait || queue.messages.len() >= BATCH {
            self.recorder.count_unless_busy(queue);
            self.wait_for_observers();
        }
    }

    /// Messages of `sender` are missing here, on each of its connections.
    pub fn miss_messages(&mut self, sender: Sender) {
        self.recorder.submit(self.id, Job::Miss(sender));
    }

    /// Its connections can end no compilation any more, though messages may still come.
    pub fn lose_compilations(&mut self, time: Option<Timestamp>) {
        self.recorder.submit(self.id, Job::Lose(time));
    }

    /// Follows a connection no longer, and gives its compilation no outcome.
    pub fn forget(&mut self, connection: NonZeroU64) {
        self.recorder.submit(self.id, Job::Forget(connection));
    }

    /// Whether any of its connections has a compilation in flight.
    pub fn is_compiling(&self) -> bool {
        self.recorder.lock().statistics.connections.is_compiling(self.id)
    }

    /// Stops feeding without closing, for an input that ends before its connections do.
    pub fn leave_open(self) {
        self.recorder.submit(self.id, Job::LeaveOpen);
    }

    /// Only a file can be read more slowly without delaying any traffic.
    fn wait_for_observers(&self) {
        if matches!(self.source, Source::Capture | Source::Trace) {
            self.observers.iter().for_each(|observer| observer.wait_for_room());
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.recorder.submit(self.id, Job::Close);
    }
}
