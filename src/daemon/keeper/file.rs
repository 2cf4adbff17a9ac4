//! The snapshot file of a running daemon.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};

use super::claim::Claim;
use crate::files::snapshot;
use crate::stats::{Loss, Losses, Snapshot};
use crate::tracepoints::tracepoint;

pub struct SnapshotFile {
    /// Not a link, so that two names of one file have one lock.
    path: PathBuf,
    losses: Arc<Losses>,
    /// Of the snapshot in the file.
    written: Progress,
    /// Of the last write.
    failure: Option<io::Error>,
    _claim: Claim,
}

/// Orders the snapshots of one run. The clock only breaks ties, since it can step back.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Progress {
    messages: u64,
    time_us: Option<u64>,
}

impl Progress {
    fn of(snapshot: &Snapshot) -> Self {
        Self { messages: snapshot.total.messages(), time_us: snapshot.span.map(|s| s.end_us) }
    }
}

impl SnapshotFile {
    pub fn claim(given: &Path, losses: Arc<Losses>) -> anyhow::Result<Self> {
        let shown = given.display();
        if fs::metadata(given).is_ok_and(|existing| !existing.is_file()) {
            bail!("{shown} is not a regular file; give --snapshot the name of one");
        }
        let path = snapshot::link_target(given);
        let claim = Claim::take(path.with_added_extension("lock"))
            .map_err(|error| unwritable(given, &error))?
            .with_context(|| {
                format!("another jitstatd is writing {shown}; give each its own --snapshot")
            })?;
        Ok(Self { path, losses, written: Progress::default(), failure: None, _claim: claim })
    }

    /// `None` at a first start.
    pub fn read(&self, max_bytes: u64) -> anyhow::Result<Option<Snapshot>> {
        let shown = self.path.display();
        let read = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(Into::into).and_then(|f| snapshot::read(f, max_bytes)),
        };
        let earlier = read.map_err(|error| {
            anyhow!(
                "cannot resume from {shown}: {error}. It is left as it is; without --resume it is \
                 kept as {shown}.old and counting starts afresh"
            )
        })?;
        tracepoint!(snapshot_resumed(shown, earlier.total.messages()));
        Ok(Some(earlier))
    }

    pub fn set_aside(&self) -> anyhow::Result<()> {
        let old = self.path.with_added_extension("old");
        let (shown, old_shown) = (self.path.display(), old.display());
        match fs::rename(&self.path, &old) {
            Ok(()) => tracepoint!(snapshot_set_aside(shown, old_shown)),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => bail!("cannot keep the existing {shown} as {old_shown}: {error}"),
        }
        Ok(())
    }

    /// Proves that the file can be written. A full disk may pass, and is no reason to stay down.
    pub fn write_first(&mut self, snapshot: &Snapshot) -> anyhow::Result<()> {
        use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match self.replace(snapshot) {
            Ok(()) => {}
            Err(error) if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge) => {
                self.failed(error);
            }
            Err(error) => return Err(unwritable(&self.path, &error)),
        }
        Ok(())
    }

    /// A failure is logged and counted, and leaves the file as it was.
    pub fn write(&mut self, snapshot: &Snapshot) {
        if let Err(error) = self.replace(snapshot) {
            self.failed(error);
        }
    }

    /// For a snapshot that another thread took, perhaps before the last one that was written.
    pub fn write_unless_older(&mut self, snapshot: &Snapshot) {
        if Progress::of(snapshot) >= self.written {
            self.write(snapshot);
        }
    }

    pub fn last_result(self) -> anyhow::Result<()> {
        let Some(error) = &self.failure else { return Ok(()) };
        bail!("cannot write {}, so it lacks the latest figures: {error}", self.path.display())
    }

    fn replace(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        let bytes = snapshot::write_under_lock(&self.path, snapshot)?;
        tracepoint!(snapshot_written(self.path.display(), bytes));
        (self.written, self.failure) = (Progress::of(snapshot), None);
        Ok(())
    }

    fn failed(&mut self, error: io::Error) {
        self.losses.add(Loss::SnapshotWrites, 1);
        tracepoint!(write_failed(self.path.display(), error));
        self.failure = Some(error);
    }
}

fn unwritable(path: &Path, error: &io::Error) -> anyhow::Error {
    anyhow!(
        "cannot write {}: {error}; --snapshot needs a folder that exists and that this user can write to",
        path.display()
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::{Row, Span, Table};

    fn counted(count: u64, time_us: u64) -> Snapshot {
        let mut snapshot = Snapshot { span: Some(Span::at(time_us)), ..Snapshot::default() };
        let types = [("query".into(), Row { count, ..Row::default() })].into();
        snapshot.total.from_client = Some(Table { types, ..Table::default() });
        snapshot
    }

    #[test]
    fn a_dump_that_was_overtaken_is_not_written() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = SnapshotFile::claim(&folder.path().join("s.json"), Arc::default()).unwrap();
        file.write(&counted(5, 50));
        file.write_unless_older(&counted(4, 60));
        file.write_unless_older(&counted(5, 40));
        assert_eq!(file.read(snapshot::MAX_BYTES).unwrap(), Some(counted(5, 50)));

        let after_the_clock_stepped_back = counted(6, 10);
        file.write_unless_older(&after_the_clock_stepped_back);
        assert_eq!(file.read(snapshot::MAX_BYTES).unwrap(), Some(after_the_clock_stepped_back));
    }
}
