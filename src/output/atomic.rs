//! Replaces a file so that a reader, or a power cut, finds either the old one or the new.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Reading and writing, for anyone.
const KEPT_MODE_BITS: u32 = 0o666;
const BUFFER_BYTES: usize = 64 << 10;
const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TemporaryName {
    /// For a file's only writer: what a killed one left is cleared by the next.
    Fixed,
    Random,
}

/// Returns the file's new size.
pub fn replace(
    path: &Path,
    name: TemporaryName,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<u64> {
    let fill = |file: &File| {
        let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, file);
        write(&mut buffered)?;
        buffered.flush()?;
        Ok(file.metadata()?.len())
    };
    let existing = fs::metadata(path).ok();
    // A pipe or a device like /dev/stdout is written to, never replaced.
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return fill(&File::create(path)?);
    }
    let path = link_target(path);
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));

    let mut builder = tempfile::Builder::new();
    let fixed_name = [".".as_ref(), path.file_name().unwrap_or_default(), ".tmp".as_ref()];
    let fixed_name = OsString::from_iter(fixed_name);
    match name {
        TemporaryName::Fixed => {
            let _ = fs::remove_file(folder.join(&fixed_name));
            builder.prefix(&fixed_name).rand_bytes(0)
        }
        TemporaryName::Random => builder.prefix(".jitstat-"),
    };
    // Opened here, it has ordinary permissions, and an error does not speak of its name.
    let temporary = builder.make_in(folder, |path| File::create_new(path))?;
    if let Some(existing) = existing {
        let mode = existing.permissions().mode() & KEPT_MODE_BITS;
        // Some file systems have no permissions.
        let _ = temporary.as_file().set_permissions(Permissions::from_mode(mode));
    }
    let bytes = fill(temporary.as_file())?;
    temporary.as_file().sync_all()?;
    temporary.persist(&path).map_err(|failed| failed.error)?;
    // The file has been replaced, even where a folder cannot be opened or synced.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(bytes)
}

/// A symbolic link stays one, even if its target does not exist yet.
pub fn link_target(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path.pop();
        path.push(target);
    }
    path
}
