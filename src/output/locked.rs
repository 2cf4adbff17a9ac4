//! The one rule for every file that is written: no file that holds data is destroyed.
//!
//! The writer locks the file first. It then keeps an earlier one under another name, and the new
//! one gets that one's mode and owner.

use std::fs::{self, File, Metadata, Permissions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use jitstat_core::formats::{snapshot, timeline, trace};

use super::link_target;
use crate::unpack;

/// Reading and writing, for anyone.
const KEPT_MODE_BITS: u32 = 0o666;
/// A longer file is taken to hold data, without a look.
const HEAD_BYTES: usize = 64 << 10;

/// A regular file of which this process is the only writer.
///
/// The file itself gets renamed and replaced, so the lock is on `FILE.lock`. The kernel releases it
/// with the process, so one that `kill -9` has left stops nobody.
pub struct LockedFile {
    /// Not a link, so that two names of one file have one lock.
    pub path: PathBuf,
    /// While this is set, `FILE.lock` outlasts the process, and tells the next writer that the file
    /// was not finished. At first it says so of the last writer.
    pub is_unfinished: bool,
    /// Of the file that was there when it was locked.
    earlier: Option<Metadata>,
    lock: File,
}

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("another jitstatd, or a merge, is writing it; give each a file of its own")]
    Taken,
    #[error("it is a capture, which jitstat only reads; check the flag, or choose another name")]
    IsCapture,
    #[error("{0}; it needs a folder that exists and that this user can write to")]
    Io(io::Error),
}

/// Whether it is or will be a regular file. A pipe or a device is written to as it is.
pub fn is_regular(path: &Path) -> bool {
    fs::metadata(path).map_or(true, |existing| existing.is_file())
}

impl LockedFile {
    /// Leaves the file as it is. Dropping the result leaves the folder as it was.
    pub fn take(path: &Path) -> Result<Self, LockError> {
        let path = link_target(path);
        if head(&path).is_ok_and(|head| crate::capture::is_capture(&head)) {
            return Err(LockError::IsCapture);
        }
        let lock_path = path.with_added_extension("lock");
        loop {
            let is_unfinished = lock_path.exists();
            let lock = File::options()
                .append(true)
                .create(true)
                .open(&lock_path)
                .map_err(LockError::Io)?;
            match lock.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Err(LockError::Taken),
                Err(TryLockError::Error(error)) => return Err(LockError::Io(error)),
            }
            // Otherwise its last holder removed it after we had opened it, and it locks nothing.
            if lock.metadata().map_err(LockError::Io)?.nlink() > 0 {
                return Ok(Self { earlier: fs::metadata(&path).ok(), path, is_unfinished, lock });
            }
        }
    }

    /// Renames the file to `FILE.1`, or to the next free number, and returns that name. `None` if
    /// there is nothing to keep.
    pub fn keep_earlier(&self) -> io::Result<Option<PathBuf>> {
        keep_numbered(&self.path)
    }

    /// The same, but the latest is always `FILE.old`, and it is those before it that are numbered.
    pub fn keep_earlier_as_old(&self) -> io::Result<Option<PathBuf>> {
        if !holds_data(&self.path) {
            return Ok(None);
        }
        let old = self.path.with_added_extension("old");
        keep_numbered(&old)?;
        fs::rename(&self.path, &old)?;
        Ok(Some(old))
    }

    /// Creates the file that will stand for this one, with its mode and owner.
    pub fn create(&self, path: &Path) -> io::Result<File> {
        let model = fs::metadata(&self.path).ok().or_else(|| self.earlier.clone());
        let Some(model) = model else { return File::create_new(path) };
        let mode = model.mode() & KEPT_MODE_BITS;
        let file = File::options().write(true).create_new(true).mode(mode).open(path)?;
        // Only root may give a file away, and some file systems have neither owners nor modes.
        let _ = fchown(&file, None, Some(model.gid()));
        let _ = fchown(&file, Some(model.uid()), None);
        let _ = file.set_permissions(Permissions::from_mode(mode));
        Ok(file)
    }
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        // Ours are empty, so another is somebody's file that happens to have the name.
        if !self.is_unfinished && self.lock.metadata().is_ok_and(|lock| lock.len() == 0) {
            let _ = fs::remove_file(self.path.with_added_extension("lock"));
        }
    }
}

fn keep_numbered(path: &Path) -> io::Result<Option<PathBuf>> {
    if !holds_data(path) {
        return Ok(None);
    }
    let mut names = (1..u32::MAX).map(|number| path.with_added_extension(number.to_string()));
    let free = names.find(|name| name.symlink_metadata().is_err());
    let free = free.ok_or(io::ErrorKind::AlreadyExists)?;
    fs::rename(path, &free)?;
    Ok(Some(free))
}

/// False only if it is missing, empty, or what a run without any message leaves.
fn holds_data(path: &Path) -> bool {
    let head = match head(path) {
        Ok(head) if head.len() < HEAD_BYTES => head,
        Ok(_) => return true,
        Err(error) => return error.kind() != io::ErrorKind::NotFound,
    };
    let snapshot = snapshot::read(&head[..], snapshot::MAX_BYTES);
    let is_blank = head.is_empty()
        || snapshot.is_ok_and(|snapshot| snapshot.total.messages() == 0)
        || trace::is_blank(&head)
        || timeline::is_blank(&head);
    !is_blank
}

fn head(path: &Path) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    unpack::unpacked(File::open(path)?)?.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok(head)
}
