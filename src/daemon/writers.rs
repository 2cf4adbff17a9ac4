//! The trace and timeline files as a part of the daemon.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use jitstat_core::formats::encoder::Encoder;
use jitstat_core::formats::timeline::{TimelineCut, TimelineEncoder, TimelineFormat};
use jitstat_core::formats::trace::TraceEncoder;
use jitstat_core::snapshot::Loss;
use jitstat_core::time::{Micros, Window};
use rustix::fs::{Access, access};

use super::flags::WriterFlags;
use super::start::{Context, Task};
use crate::clock;
use crate::log::tracepoint;
use crate::output::{
    self, Destination, LockedFile, RecordWriter, WriterLimits, folder_of, link_target,
};

/// The quota, and how long the reading of a capture file waits for an output that takes nothing. A
/// disk stalls for a moment and then catches up. A pipe's reader tends to stay away.
const FILE_LIMITS: (u64, Duration) = (32 << 20, Duration::from_secs(30));
const PIPE_LIMITS: (u64, Duration) = (1 << 20, Duration::from_secs(2));
/// The sources may have used up the drain time, and a file should still get its ending.
const LAST_WRITE: Duration = Duration::from_millis(250);

/// Checked and locked, and not yet touched.
pub struct WriterFiles {
    files: Vec<(WriterFile, Box<dyn Encoder>, Loss)>,
    max_file_size: u64,
    quota: Option<u64>,
}

struct WriterFile {
    path: PathBuf,
    /// `None` for a pipe or a device.
    locked: Option<LockedFile>,
}

pub fn prepare(flags: &WriterFlags, snapshot: Option<&Path>) -> anyhow::Result<WriterFiles> {
    let cut = timeline_cut(flags)?;
    let named = [
        ("--record", flags.record.as_deref()),
        ("--timeline", flags.timeline.as_deref()),
        ("--snapshot", snapshot),
    ];
    let named: Vec<_> = named.into_iter().filter_map(|(flag, path)| Some((flag, path?))).collect();
    for (index, (flag, path)) in named.iter().enumerate() {
        if let Some((other, _)) = named[index + 1..].iter().find(|(_, it)| is_same_file(path, it)) {
            bail!("{flag} and {other} both name {}; give each its own", path.display());
        }
    }
    let mut files = Vec::<(_, Box<dyn Encoder>, _)>::new();
    if let Some(path) = &flags.record {
        let file = WriterFile::take("--record", path)?;
        files.push((file, Box::<TraceEncoder>::default(), Loss::TraceRecords));
    }
    if let Some(path) = &flags.timeline {
        let file = WriterFile::take("--timeline", path)?;
        let format = flags.timeline_format.unwrap_or_else(|| format_for(path));
        let encoder = Box::new(TimelineEncoder::new(format, cut));
        files.push((file, encoder, Loss::TimelineRecords));
    }
    Ok(WriterFiles { files, max_file_size: flags.max_file_size, quota: flags.write_quota })
}

fn timeline_cut(flags: &WriterFlags) -> anyhow::Result<TimelineCut> {
    let window = Window {
        from: flags.timeline_from.map(Micros::from),
        to: flags.timeline_to.map(Micros::from),
    };
    ensure!(
        !window.ends_before(window.from.unwrap_or_default()),
        "--timeline-to must be later than --timeline-from"
    );
    let min_duration = flags.timeline_min_duration.unwrap_or_default().into();
    Ok(TimelineCut { period: window.into(), min_duration })
}

fn format_for(path: &Path) -> TimelineFormat {
    let name = path.to_string_lossy().to_ascii_lowercase();
    if name.trim_end_matches(".gz").ends_with(".json") {
        TimelineFormat::Perfetto
    } else {
        TimelineFormat::Text
    }
}

impl WriterFiles {
    pub fn start(self, context: &Context) -> anyhow::Result<Task> {
        let mut writers = Vec::new();
        for (mut file, encoder, loss) in self.files {
            let start = || {
                let destination = file.create()?;
                let (quota, stall_timeout) =
                    if destination.is_regular { FILE_LIMITS } else { PIPE_LIMITS };
                let limits = WriterLimits {
                    quota: self.quota.unwrap_or(quota),
                    file_size: self.max_file_size,
                    stall_timeout,
                    live_since: Some(clock::now()),
                };
                RecordWriter::start(&context.recorder, encoder, loss, destination, limits)
            };
            let writer =
                start().with_context(|| format!("cannot write {}", file.path.display()))?;
            writers.push(finish(file, writer, context.clone()));
        }
        Ok(Box::pin(async { futures_util::future::join_all(writers).await.into_iter().collect() }))
    }
}

/// A file that could not be written fails the daemon. A pipe's reader is free to leave.
async fn finish(
    file: WriterFile,
    writer: Arc<RecordWriter>,
    context: Context,
) -> anyhow::Result<()> {
    context.drained.cancelled().await;
    let wait = move || {
        writer.close();
        // None of a recording may be lost to a short --drain.
        let is_converting = writer.follows_recording() && file.locked.is_some();
        while !writer.wait(Duration::from_millis(20)) && !context.deadline.is_cancelled() {}
        writer.wait(if is_converting { FILE_LIMITS.1 } else { LAST_WRITE });
        writer.abandon();
        writer.wait(LAST_WRITE);
        let Err(error) = writer.result() else { return Ok(()) };
        let reader_left =
            matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::TimedOut);
        if reader_left && file.locked.is_none() {
            return Ok(());
        }
        Err(error).context(format!("{} is incomplete", file.path.display()))
    };
    tokio::task::spawn_blocking(wait).await?
}

impl WriterFile {
    fn take(flag: &str, path: &Path) -> anyhow::Result<Self> {
        ensure!(
            path != Path::new("-"),
            "stdout is for the reports, so {flag} needs a file or a named pipe"
        );
        let lock = || -> anyhow::Result<_> {
            if let Ok(existing) = fs::metadata(path) {
                ensure!(!existing.is_dir(), "it is a folder");
                ensure!(
                    !holds_data_in_use(&existing),
                    "it is this run's input or output; choose another name"
                );
                access(path, Access::WRITE_OK)?;
            }
            Ok(output::is_regular(path).then(|| LockedFile::take(path)).transpose()?)
        };
        let locked = lock()
            .map_err(|error| anyhow!("cannot write {} for {flag}: {error}", path.display()))?;
        Ok(Self { path: path.to_owned(), locked })
    }

    fn create(&mut self) -> io::Result<Destination> {
        if let Some(file) = &mut self.locked {
            // Traces and timelines say themselves whether they were finished.
            file.is_unfinished = false;
            if let Some(kept) = file.keep_earlier()? {
                tracepoint!(file_set_aside(self.path.display(), kept.display()));
                file.create(&file.path)?;
            }
        }
        Destination::create(&self.path)
    }
}

/// Looking at open descriptors, not at flags, also protects a file that came through stdin.
fn holds_data_in_use(file: &Metadata) -> bool {
    let descriptors = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let mut open = descriptors.filter_map(|descriptor| fs::metadata(descriptor.path()).ok());
    file.is_file()
        && file.len() > 0
        && open.any(|open| (open.dev(), open.ino()) == (file.dev(), file.ino()))
}

/// Whether or not it exists yet. /dev/null may be named twice.
fn is_same_file(one: &Path, other: &Path) -> bool {
    let place = |path: &Path| {
        let path = link_target(path);
        Some(folder_of(&path).canonicalize().ok()?.join(path.file_name()?))
    };
    place(one).is_some_and(|one| one != Path::new("/dev/null") && Some(one) == place(other))
}
