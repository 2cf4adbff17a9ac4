//! The file, pipe or device that text goes to.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::queue::Chunk;

/// How often a writer that waits asks whether it has been abandoned.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A pipe takes this much whole or not at all, so its reader never gets half a record.
const PIPE_CHUNK: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };
const FILE_CHUNK: usize = 64 * 1024;

#[derive(Default)]
pub struct Destination {
    path: PathBuf,
    /// `None` for a FIFO that has had no reader yet.
    file: Option<File>,
    pub is_regular: bool,
    /// The most that is written at once.
    pub(super) chunk_bytes: usize,
    length: u64,
    /// What the file has had to begin with. The recorder's limit on types bounds it.
    heading: String,
    pub(super) progress: Arc<Progress>,
}

/// What the thread that writes shares with those that wait for it.
#[derive(Default)]
pub(super) struct Progress {
    /// Written so far, which tells a slow reader from one that has stopped.
    pub bytes: AtomicUsize,
    /// Setting it ends every wait.
    pub is_abandoned: AtomicBool,
}

#[derive(Debug, thiserror::Error)]
#[error("the limit on its size is reached")]
struct SizeLimitReached;

impl Destination {
    /// Empties a file that exists. Returns at once, even for a FIFO without a reader.
    pub fn create(path: &Path) -> io::Result<Self> {
        let kind = fs::metadata(path).ok().map(|existing| existing.file_type());
        let is_regular = kind.is_none_or(|kind| kind.is_file());
        let (file, chunk_bytes) = match kind {
            Some(kind) if kind.is_fifo() => (open_fifo(path)?, PIPE_CHUNK),
            _ => (Some(open_options().create(true).open(path)?), FILE_CHUNK),
        };
        if is_regular && let Some(file) = &file {
            file.set_len(0)?;
        }
        Ok(Self { path: path.into(), file, is_regular, chunk_bytes, ..Self::default() })
    }

    /// Through a descriptor of its own, since a blocked write would hold the standard library's lock
    /// at exit.
    pub fn stream(stream: impl AsFd, name: &str) -> io::Result<Self> {
        let file = Some(stream.as_fd().try_clone_to_owned()?.into());
        Ok(Self { path: name.into(), file, chunk_bytes: PIPE_CHUNK, ..Self::default() })
    }

    pub(super) fn name(&self) -> String {
        self.path.display().to_string()
    }

    pub(super) fn is_limit(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<SizeLimitReached>())
    }

    pub(super) fn await_reader(&mut self) -> io::Result<()> {
        while self.file.is_none() {
            self.check_abandoned()?;
            thread::sleep(POLL_INTERVAL);
            self.file = open_fifo(&self.path)?;
        }
        Ok(())
    }

    /// Writes all of a chunk, unless the file would pass `limit`.
    pub(super) fn append(&mut self, chunk: &Chunk, limit: u64) -> io::Result<()> {
        self.check_abandoned()?;
        self.write(&chunk.text, limit)?;
        self.heading += &chunk.heading;
        Ok(())
    }

    /// Adds a few last bytes to a file that has begun.
    pub(super) fn append_mark(&mut self, text: &str) -> io::Result<()> {
        if self.length == 0 || text.is_empty() { Ok(()) } else { self.write(text, u64::MAX) }
    }

    /// After a failure, a regular file is as it was before.
    fn write(&mut self, text: &str, limit: u64) -> io::Result<()> {
        let file = self.file.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let mut text = Cow::Borrowed(text);
        // logrotate's `copytruncate` has emptied it.
        if self.is_regular && self.length > 0 && file.metadata()?.len() == 0 {
            self.length = 0;
            text = Cow::Owned(self.heading.clone() + &text);
        }
        let bytes = self.packed(&text)?;
        if self.length + bytes.len() as u64 > limit {
            return Err(io::Error::other(SizeLimitReached));
        }
        if let Err(error) = self.write_all(file, &bytes) {
            if self.is_regular {
                let _ = file.set_len(self.length);
            }
            return Err(error);
        }
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Each write is a gzip member of its own, so the file is always complete.
    fn packed<'a>(&self, text: &'a str) -> io::Result<Cow<'a, [u8]>> {
        if !self.path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gz")) {
            return Ok(text.as_bytes().into());
        }
        let mut member = GzEncoder::new(Vec::new(), Compression::new(2));
        member.write_all(text.as_bytes())?;
        Ok(member.finish()?.into())
    }

    fn write_all(&self, mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match file.write(&bytes[..bytes.len().min(self.chunk_bytes)]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(taken) => {
                    self.progress.bytes.fetch_add(taken, Ordering::Relaxed);
                    bytes = &bytes[taken..];
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.check_abandoned()?;
                    let timeout = Timespec::try_from(POLL_INTERVAL).unwrap_or_default();
                    // Whatever made `poll` fail shows again in the next write.
                    let _ = poll(&mut [PollFd::new(file, PollFlags::OUT)], Some(&timeout));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn check_abandoned(&self) -> io::Result<()> {
        if !self.progress.is_abandoned.load(Ordering::Relaxed) {
            return Ok(());
        }
        let cause = if self.file.is_some() { "it did not keep up" } else { "nobody read it" };
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("{cause} within --drain")))
    }
}

/// Appending leaves no hole in a file that has been emptied meanwhile.
fn open_options() -> fs::OpenOptions {
    let mut options = File::options();
    options.append(true).custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed());
    options
}

fn open_fifo(path: &Path) -> io::Result<Option<File>> {
    match open_options().open(path) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) => Ok(None),
        opened => opened.map(Some),
    }
}
