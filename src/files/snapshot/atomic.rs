//! Replaces a file so that a reader, or a power cut, finds either the old one or the new.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Reading and writing, for anyone.
const KEPT_MODE_BITS: u32 = 0o666;
const MAX_LINKS: usize = 40;

pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    // A pipe or a device like /dev/stdout is written to, never replaced.
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return fs::write(path, contents);
    }
    let path = link_target(path);
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));

    // Opened by hand, so that an error does not speak of a temporary file's name.
    let create = |path: &Path| File::create_new(path);
    let mut temporary = tempfile::Builder::new().prefix(".jitstat-").make_in(folder, create)?;
    if let Some(existing) = existing {
        let mode = existing.permissions().mode() & KEPT_MODE_BITS;
        // Some file systems have no permissions.
        let _ = temporary.as_file().set_permissions(Permissions::from_mode(mode));
    }
    temporary.as_file_mut().write_all(contents)?;
    temporary.as_file().sync_all()?;
    temporary.persist(&path).map_err(|failed| failed.error)?;
    // The file has been replaced, even where a folder cannot be opened or synced.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

/// A symbolic link stays one, even if its target does not exist yet.
fn link_target(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path.pop();
        path.push(target);
    }
    path
}
