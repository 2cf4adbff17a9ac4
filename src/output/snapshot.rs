//! Replaces a snapshot file so that a reader, or a power cut, finds either the old one or the new.

use std::ffi::OsString;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use jitstat_core::snapshot::Snapshot;
use tempfile::Builder;

use super::{folder_of, link_target};

/// Reading and writing, for anyone.
const KEPT_MODE_BITS: u32 = 0o666;

/// Replaces `path` whole and durably, or leaves it as it was. Returns its size.
pub fn write(path: &Path, snapshot: &Snapshot) -> io::Result<u64> {
    // A pipe or a device like /dev/stdout is written to, never replaced.
    if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
        return fill(&File::create(path)?, snapshot);
    }
    replace(&link_target(path), Builder::new().prefix(".jitstat-"), snapshot)
}

fn replace(path: &Path, temporary: &Builder<'_, '_>, snapshot: &Snapshot) -> io::Result<u64> {
    // Opened here, it has ordinary permissions, and an error does not speak of its name.
    let temporary = temporary.make_in(folder_of(path), |path| File::create_new(path))?;
    if let Ok(existing) = fs::metadata(path) {
        let mode = existing.permissions().mode() & KEPT_MODE_BITS;
        // Some file systems have no permissions.
        let _ = temporary.as_file().set_permissions(Permissions::from_mode(mode));
    }
    let bytes = fill(temporary.as_file(), snapshot)?;
    temporary.as_file().sync_all()?;
    temporary.persist(path)?;
    // The file has been replaced, even where a folder cannot be opened or synced.
    let _ = File::open(folder_of(path)).and_then(|folder| folder.sync_all());
    Ok(bytes)
}

fn fill(file: &File, snapshot: &Snapshot) -> io::Result<u64> {
    let mut buffered = BufWriter::new(file);
    serde_json::to_writer(&mut buffered, snapshot)?;
    buffered.write_all(b"\n")?;
    buffered.flush()?;
    Ok(file.metadata()?.len())
}

/// A snapshot file of which this process is the only writer.
///
/// Every write replaces the file, so the lock is on `FILE.lock`. The kernel releases it with the
/// process, so one that `kill -9` has left stops nobody. Dropping this leaves the folder as it was.
pub struct LockedFile {
    /// Not a link, so that two names of one file have one lock.
    pub path: PathBuf,
    /// Its last writer did not end cleanly.
    pub lock_was_left: bool,
    _lock: File,
}

impl LockedFile {
    /// `None` if another process holds it.
    pub fn take(path: &Path) -> io::Result<Option<Self>> {
        let path = link_target(path);
        let lock_path = path.with_added_extension("lock");
        loop {
            let lock_was_left = lock_path.exists();
            let lock = File::options().append(true).create(true).open(&lock_path)?;
            match lock.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error),
            }
            // Otherwise its last holder removed it after we had opened it, and it locks nothing.
            if lock.metadata()?.nlink() > 0 {
                return Ok(Some(Self { path, lock_was_left, _lock: lock }));
            }
        }
    }

    /// Like [`write`], but always through `.FILE.tmp`, so that killed writers leave only one.
    pub fn write(&self, snapshot: &Snapshot) -> io::Result<u64> {
        let name = self.path.file_name().unwrap_or_default();
        let temporary = OsString::from_iter([".".as_ref(), name, ".tmp".as_ref()]);
        let _ = fs::remove_file(self.path.with_file_name(&temporary));
        replace(&self.path, Builder::new().prefix(&temporary).rand_bytes(0), snapshot)
    }

    /// Ends cleanly, whatever the last writer did.
    pub fn release(mut self) {
        self.lock_was_left = false;
    }
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        if !self.lock_was_left {
            let _ = fs::remove_file(self.path.with_added_extension("lock"));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn to_json(snapshot: &Snapshot) -> String {
        serde_json::to_string(snapshot).unwrap() + "\n"
    }

    fn sample() -> Snapshot {
        Snapshot { open_connections: 3, ..Snapshot::default() }
    }

    #[test]
    fn writing_keeps_links_and_permissions_and_leaves_no_litter() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let mode = |name| fs::metadata(path(name)).unwrap().permissions().mode() & 0o777;
        fs::write(path("ordinary"), "").unwrap();
        symlink("run.json", path("link")).unwrap();
        write(&path("link"), &Snapshot::default()).unwrap();
        assert_eq!(mode("run.json"), mode("ordinary"));

        fs::set_permissions(path("run.json"), fs::Permissions::from_mode(0o640)).unwrap();
        fs::hard_link(path("run.json"), path("old")).unwrap();
        fs::write(path(".run.json.tmp"), "left by a killed writer").unwrap();
        LockedFile::take(&path("link")).unwrap().unwrap().write(&sample()).unwrap();
        assert_eq!(fs::read_to_string(path("run.json")).unwrap(), to_json(&sample()));
        assert_eq!(fs::read_to_string(path("old")).unwrap(), to_json(&Snapshot::default()));
        assert_eq!(mode("run.json"), 0o640);

        // This one fails at the last step, when the temporary file is whole.
        assert!(write(&path(&"x".repeat(300)), &sample()).is_err());
        assert!(path("link").is_symlink());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
    }
}
