//! Replaces a snapshot file so that a reader, or a power cut, finds either the old one or the new.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};

use jitstat_core::snapshot::Snapshot;
use tempfile::Builder;

use super::{LockedFile, folder_of};

/// Replaces `file` whole and durably, or leaves it as it was. Returns its size.
pub fn replace(file: &LockedFile, snapshot: &Snapshot) -> io::Result<u64> {
    let folder = folder_of(&file.path);
    // Always `.FILE.tmp`, so that killed writers leave only one.
    let name = file.path.file_name().unwrap_or_default();
    let name = OsString::from_iter([".".as_ref(), name, ".tmp".as_ref()]);
    let _ = fs::remove_file(folder.join(&name));
    let temporary =
        Builder::new().prefix(&name).rand_bytes(0).make_in(folder, |path| file.create(path))?;
    let bytes = write(temporary.as_file(), snapshot)?;
    temporary.as_file().sync_all()?;
    temporary.persist(&file.path)?;
    // The file has been replaced, even where a folder cannot be opened or synced.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(bytes)
}

/// Returns the file's size.
pub fn write(file: &File, snapshot: &Snapshot) -> io::Result<u64> {
    let mut buffered = BufWriter::new(file);
    serde_json::to_writer(&mut buffered, snapshot)?;
    buffered.write_all(b"\n")?;
    buffered.flush()?;
    Ok(file.metadata()?.len())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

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
        replace(&LockedFile::take(&path("link")).unwrap(), &Snapshot::default()).unwrap();
        assert_eq!(mode("run.json"), mode("ordinary"));

        fs::set_permissions(path("run.json"), fs::Permissions::from_mode(0o640)).unwrap();
        fs::hard_link(path("run.json"), path("old")).unwrap();
        fs::write(path(".run.json.tmp"), "left by a killed writer").unwrap();
        replace(&LockedFile::take(&path("link")).unwrap(), &sample()).unwrap();
        assert_eq!(fs::read_to_string(path("run.json")).unwrap(), to_json(&sample()));
        assert_eq!(fs::read_to_string(path("old")).unwrap(), to_json(&Snapshot::default()));
        assert_eq!(mode("run.json"), 0o640);

        // This one fails at the last step, when the temporary file is whole.
        let blocked = LockedFile::take(&path("folder")).unwrap();
        fs::create_dir(path("folder")).unwrap();
        assert!(replace(&blocked, &sample()).is_err());
        drop(blocked);
        assert!(path("link").is_symlink());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 5);
    }
}
