//! The snapshot file. It is written in the background, so that a slow disk delays nothing else.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use bytesize::ByteSize;
use jitstat_core::formats::snapshot;
use jitstat_core::recorder::Limits;
use jitstat_core::snapshot::{Loss, Losses, Snapshot};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep_until, timeout};

use super::flags::SnapshotFileFlags;
use super::start::Context;
use crate::clock;
use crate::log::tracepoint;
use crate::output::{self, LockedFile, folder_of};

const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct SnapshotFile {
    file: LockedFile,
    every: Duration,
    resume: bool,
    has_resumed: bool,
    max_bytes: u64,
    losses: Arc<Losses>,
    /// Of the last write.
    failure: Option<io::Error>,
}

/// Writes the file until it is finished.
pub struct SnapshotWriter {
    wanted: Arc<Notify>,
    writing: JoinHandle<anyhow::Result<SnapshotFile>>,
}

/// Locks the file, and leaves it as it is. `max_bytes` is the most that is read back.
pub fn prepare(
    flags: &SnapshotFileFlags,
    max_bytes: u64,
    losses: Arc<Losses>,
) -> anyhow::Result<Option<SnapshotFile>> {
    let &SnapshotFileFlags { snapshot: Some(ref given), every, resume } = flags else {
        return Ok(None);
    };
    let shown = given.display();
    ensure!(
        output::is_regular(given),
        "{shown} is not a regular file; give --snapshot the name of one"
    );
    let file = LockedFile::take(given)
        .map_err(|error| anyhow!("cannot write {shown} for --snapshot: {error}"))?;
    // A lock that was left behind opens even in a folder that has become read-only.
    tempfile::tempfile_in(folder_of(&file.path))
        .map(drop)
        .or_else(unless_full)
        .map_err(|error| unwritable(given, &error))?;
    Ok(Some(SnapshotFile {
        file,
        every,
        resume,
        has_resumed: false,
        max_bytes,
        losses,
        failure: None,
    }))
}

impl SnapshotFile {
    /// What `--resume` carries on from. `None` at a first start, and if the file cannot be read but
    /// the daemon `must_start`.
    pub fn earlier(
        &mut self,
        limits: Limits,
        must_start: bool,
    ) -> anyhow::Result<Option<Snapshot>> {
        if !self.resume {
            return Ok(None);
        }
        let shown = self.file.path.display();
        let read = match File::open(&self.file.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(Into::into).and_then(|f| snapshot::read(f, self.max_bytes)),
        };
        let earlier = match read {
            Ok(earlier) => earlier,
            Err(error) if must_start => {
                tracepoint!(resume_failed(shown, error));
                return Ok(None);
            }
            Err(error) => bail!(
                "cannot resume from {shown}: {error}. It is left as it is; without --resume it is \
                 kept as {shown}.old and counting starts afresh"
            ),
        };
        tracepoint!(snapshot_resumed(shown, earlier.total.messages()));
        self.has_resumed = true;
        Ok(Some(earlier.resumable(limits, !self.file.is_unfinished, clock::now())))
    }

    pub fn start(mut self, context: &Context) -> anyhow::Result<SnapshotWriter> {
        if !self.has_resumed {
            self.set_aside()?;
        }
        self.write(&context.statistics.read());
        if let Some(error) = self.failure.as_ref().filter(|error| !is_full(error)) {
            return Err(unwritable(&self.file.path, error));
        }
        self.file.is_unfinished = true;
        let wanted = Arc::new(Notify::new());
        let writing = tokio::spawn(self.keep_writing(context.clone(), wanted.clone()));
        Ok(SnapshotWriter { wanted, writing })
    }

    fn set_aside(&self) -> anyhow::Result<()> {
        let shown = self.file.path.display();
        let kept = self.file.keep_earlier_as_old();
        match kept.with_context(|| format!("cannot keep the existing {shown} as {shown}.old"))? {
            Some(old) if self.resume => tracepoint!(file_set_aside(shown, old.display())),
            Some(old) => tracepoint!(snapshot_set_aside(shown, old.display())),
            None => {}
        }
        Ok(())
    }

    async fn keep_writing(mut self, context: Context, wanted: Arc<Notify>) -> anyhow::Result<Self> {
        let mut due = Instant::now() + self.every;
        loop {
            tokio::select! {
                biased;
                () = context.drained.cancelled() => return Ok(self),
                () = wanted.notified() => {}
                () = sleep_until(due) => {}
            }
            due = Instant::now() + self.every;
            let statistics = context.statistics.clone();
            self = spawn_blocking(move || {
                self.write(&statistics.read());
                self
            })
            .await?;
        }
    }

    /// A failure is logged and counted, and leaves the file as it was.
    fn write(&mut self, snapshot: &Snapshot) {
        let (written, shown) =
            (output::snapshot::replace(&self.file, snapshot), self.file.path.display());
        match &written {
            &Ok(bytes) if bytes > self.max_bytes => {
                tracepoint!(snapshot_too_large(shown, ByteSize(bytes), ByteSize(self.max_bytes)));
            }
            Ok(bytes) => tracepoint!(snapshot_written(shown, bytes)),
            Err(error) => {
                self.losses.add(Loss::SnapshotWrites, 1);
                tracepoint!(write_failed(shown, error));
            }
        }
        self.failure = written.err();
    }

    fn close(mut self, last: &Snapshot) -> anyhow::Result<()> {
        self.write(last);
        let shown = self.file.path.display().to_string();
        self.file.is_unfinished = self.failure.is_some();
        let Some(error) = self.failure else { return Ok(()) };
        bail!("cannot write {shown}, so it lacks the latest figures: {error}")
    }
}

impl SnapshotWriter {
    pub fn write_soon(&self) {
        self.wanted.notify_one();
    }

    /// The file is free for another daemon afterwards.
    pub async fn finish(self, last: Arc<Snapshot>) -> anyhow::Result<()> {
        let closed = async {
            let file = self.writing.await??;
            spawn_blocking(move || file.close(&last)).await?
        };
        let in_time = timeout(LAST_WRITE_TIMEOUT, closed).await;
        in_time.map_err(|_| anyhow!("the last write of --snapshot did not end in time"))?
    }
}

/// A full disk may pass, and is no reason to stay down.
fn is_full(error: &io::Error) -> bool {
    use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

fn unless_full(error: io::Error) -> io::Result<()> {
    if is_full(&error) { Ok(()) } else { Err(error) }
}

fn unwritable(path: &Path, error: &io::Error) -> anyhow::Error {
    anyhow!(
        "cannot write {}: {error}; --snapshot needs a folder that exists and that this user can write to",
        path.display()
    )
}
