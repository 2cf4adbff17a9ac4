//! Keeps the snapshot file, on a thread of its own, so that a slow disk delays nothing else.

mod claim;
mod file;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow};
use parking_lot::{Condvar, Mutex};

use self::file::SnapshotFile;
use super::{Context, Service, Statistics};
use crate::cli::values;
use crate::stats::Snapshot;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Snapshot file")]
pub struct KeeperOptions {
    /// Keep the statistics in this file: at start-up, each --every, at every dump and at shutdown
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,

    /// How often to write the snapshot, and so the most that a crash can lose
    #[arg(long, value_name = "DURATION", requires = "snapshot", default_value = "1m", value_parser = interval)]
    every: Duration,

    /// Carry on from the snapshot if it exists, instead of keeping it as FILE.old
    #[arg(long, requires = "snapshot")]
    resume: bool,
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = values::duration(text)?;
    let long_enough = interval >= Duration::from_millis(1);
    long_enough.then_some(interval).ok_or_else(|| "expected at least 1ms".to_owned())
}

pub fn start(
    options: &KeeperOptions,
    max_bytes: u64,
    context: &Context,
) -> anyhow::Result<Option<Box<dyn Service>>> {
    let Some(path) = &options.snapshot else { return Ok(None) };
    let mut file = SnapshotFile::claim(path, context.recorder.losses().clone())?;
    if !options.resume {
        file.set_aside()?;
    } else if let Some(earlier) = file.read(max_bytes)? {
        context.statistics.resume(earlier);
    }
    file.write_first(&context.statistics.snapshot())?;

    let (inbox, statistics, every) =
        (Arc::<Inbox>::default(), context.statistics.clone(), options.every);
    let (done, result) = mpsc::sync_channel(1);
    let keeper = Keeper { path: path.clone(), inbox: inbox.clone(), result };
    let work = move || done.send(keep(file, &inbox, &statistics, every));
    thread::Builder::new().name("snapshot".into()).spawn(work).context("cannot start a thread")?;
    Ok(Some(Box::new(keeper)))
}

struct Keeper {
    path: PathBuf,
    inbox: Arc<Inbox>,
    /// Of the last write.
    result: mpsc::Receiver<anyhow::Result<()>>,
}

impl Service for Keeper {
    fn dumped(&self, snapshot: &Arc<Snapshot>) {
        self.inbox.post(|mail| mail.dump = Some(snapshot.clone()));
    }

    fn drain(self: Box<Self>, deadline: Instant) -> anyhow::Result<()> {
        self.inbox.post(|mail| mail.closed = true);
        let result = self.result.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        result
            .map_err(|_| anyhow!("the last write of {} did not end in time", self.path.display()))?
    }
}

/// Returns how the last write went. The file is free for another daemon by then.
fn keep(
    mut file: SnapshotFile,
    inbox: &Inbox,
    statistics: &Statistics,
    every: Duration,
) -> anyhow::Result<()> {
    let mut due = Instant::now() + every;
    loop {
        let Mail { dump, closed } = inbox.take(due);
        if let Some(dump) = dump {
            file.write_unless_older(&dump);
        }
        if closed {
            return file.last_result();
        }
        let now = Instant::now();
        if now >= due {
            due = now + every;
            file.write(&statistics.snapshot());
        }
    }
}

#[derive(Default)]
struct Inbox {
    mail: Mutex<Mail>,
    posted: Condvar,
}

#[derive(Default)]
struct Mail {
    /// Only the latest is worth writing.
    dump: Option<Arc<Snapshot>>,
    closed: bool,
}

impl Inbox {
    fn post(&self, change: impl FnOnce(&mut Mail)) {
        change(&mut self.mail.lock());
        self.posted.notify_one();
    }

    /// Empty if nothing has come by the deadline.
    fn take(&self, deadline: Instant) -> Mail {
        let mut mail = self.mail.lock();
        self.posted.wait_while_until(
            &mut mail,
            |mail| mail.dump.is_none() && !mail.closed,
            deadline,
        );
        std::mem::take(&mut *mail)
    }
}
