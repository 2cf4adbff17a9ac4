//! Makes one daemon the only writer of a snapshot file.
//!
//! Every write replaces the snapshot, so the lock is on a file beside it. The kernel releases the
//! lock with the process, so one left by `kill -9` stops nobody.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

pub struct Claim {
    path: PathBuf,
    _locked: File,
}

impl Claim {
    /// `None` if another process holds it.
    pub fn take(path: PathBuf) -> io::Result<Option<Self>> {
        loop {
            let file = File::options().append(true).create(true).open(&path)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error),
            }
            // Otherwise its last holder removed it after we had opened it, and it locks nothing.
            if file.metadata()?.nlink() > 0 {
                return Ok(Some(Self { path, _locked: file }));
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
