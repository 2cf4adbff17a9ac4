//! A file, pipe or device that never holds its writer past a deadline.

use std::fs::{self, File, Metadata};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;

/// How often a writer that waits looks at the deadline.
const GLANCE: Duration = Duration::from_millis(20);
/// A pipe takes this much whole or not at all, so its reader never gets half a record.
const PIPE_CHUNK: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };
const FILE_CHUNK: usize = 256 * 1024;

/// Unset until shutdown.
pub type Deadline = Arc<OnceLock<Instant>>;

pub struct Output {
    path: PathBuf,
    /// `None` for a FIFO that has had no reader yet.
    file: Option<File>,
    regular: bool,
    chunk: usize,
    length: u64,
    deadline: Deadline,
}

impl Output {
    /// Returns at once, even for a FIFO without a reader.
    pub fn create(path: &Path) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(holds_data_in_use) {
            return Err(io::Error::other("it is this run's input or output; choose another name"));
        }
        let regular = existing.as_ref().is_none_or(Metadata::is_file);
        let file = match existing {
            Some(existing) if existing.file_type().is_fifo() => open_fifo(path)?,
            _ => Some(options().create(true).truncate(regular).open(path)?),
        };
        let chunk = if regular { FILE_CHUNK } else { PIPE_CHUNK };
        Ok(Self { path: path.into(), file, regular, chunk, length: 0, deadline: Arc::default() })
    }

    pub fn stdout() -> io::Result<Self> {
        Ok(Self {
            path: "stdout".into(),
            file: Some(io::stdout().as_fd().try_clone_to_owned()?.into()),
            regular: false,
            chunk: FILE_CHUNK,
            length: 0,
            deadline: Arc::default(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_regular(&self) -> bool {
        self.regular
    }

    /// The most that should be written at once.
    pub(super) fn chunk(&self) -> usize {
        self.chunk
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    pub(super) fn deadline(&self) -> &Deadline {
        &self.deadline
    }

    pub(super) fn check_deadline(&self) -> io::Result<()> {
        match self.deadline.get() {
            Some(&deadline) if Instant::now() >= deadline => {
                let cause =
                    if self.file.is_some() { "it did not keep up" } else { "nobody read it" };
                Err(io::Error::new(io::ErrorKind::TimedOut, format!("{cause} within --drain")))
            }
            _ => Ok(()),
        }
    }

    /// A FIFO's reader is blocked until this end is open, so that is not put off to the first write.
    pub(super) fn await_reader(&mut self) -> io::Result<()> {
        while self.file.is_none() {
            self.check_deadline()?;
            thread::sleep(GLANCE);
            self.file = open_fifo(&self.path)?;
        }
        Ok(())
    }

    /// After a failure, a regular file is as it was before.
    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let result = self.write_all(bytes);
        match (&result, &mut self.file) {
            (Ok(()), _) => self.length += bytes.len() as u64,
            (Err(_), Some(file)) if self.regular => {
                let _ = file.set_len(self.length).and(file.seek(SeekFrom::Start(self.length)));
            }
            (Err(_), _) => {}
        }
        result
    }

    fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        let mut file = self.file.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        while !bytes.is_empty() {
            match file.write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(taken) => bytes = &bytes[taken..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.check_deadline()?;
                    let glance = Timespec::try_from(GLANCE).unwrap_or_default();
                    // Whatever made `poll` fail shows again in the next write.
                    let _ = poll(&mut [PollFd::new(file, PollFlags::OUT)], Some(&glance));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Whether two paths lead to one regular file or pipe.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let (Ok(one), Ok(other)) = (fs::metadata(one), fs::metadata(other)) else { return false };
    identity(&one) == identity(&other) && !one.file_type().is_char_device()
}

/// Looking at open descriptors, not at flags, also protects a file that came through stdin.
fn holds_data_in_use(file: &Metadata) -> bool {
    let descriptors = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let mut open = descriptors.filter_map(|descriptor| fs::metadata(descriptor.path()).ok());
    file.is_file() && file.len() > 0 && open.any(|open| identity(&open) == identity(file))
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

fn options() -> fs::OpenOptions {
    let mut options = File::options();
    options.write(true).custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed());
    options
}

fn open_fifo(path: &Path) -> io::Result<Option<File>> {
    match options().open(path) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) => Ok(None),
        opened => opened.map(Some),
    }
}
