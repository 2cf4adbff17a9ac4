//! Makes one process the only writer of a file.
//!
//! Every write replaces that file, so the lock is on another beside it. The kernel releases the
//! lock with the process, so one left by `kill -9` stops nobody.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// Dropping it leaves the folder as it was found.
pub(crate) struct LockFile {
    path: PathBuf,
    _locked: File,
    /// Its last holder did not end cleanly.
    pub left_behind: bool,
}

impl LockFile {
    /// `None` if another process holds it.
    pub fn take(path: PathBuf) -> io::Result<Option<Self>> {
        loop {
            let left_behind = path.exists();
            let file = File::options().append(true).create(true).open(&path)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error),
            }
            // Otherwise its last holder removed it after we had opened it, and it locks nothing.
            if file.metadata()?.nlink() > 0 {
                return Ok(Some(Self { path, _locked: file, left_behind }));
            }
        }
    }

    pub fn remove(mut self) {
        self.left_behind = false;
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        if !self.left_behind {
            let _ = fs::remove_file(&self.path);
        }
    }
}
