//! Writes snapshot files.

use std::io::{self, Write};
use std::path::Path;

use jitstat_core::snapshot::Snapshot;

use super::atomic::{self, TemporaryName};

/// Replaces `path` whole and durably, or leaves it as it was. Returns its size.
pub fn write_atomically(path: &Path, snapshot: &Snapshot) -> io::Result<u64> {
    atomic::replace(path, TemporaryName::Random, |file| write_json(file, snapshot))
}

/// The same for a file's only writer, which leaves at most one `.NAME.tmp` if it is killed.
pub(crate) fn write_under_lock(path: &Path, snapshot: &Snapshot) -> io::Result<u64> {
    atomic::replace(path, TemporaryName::Fixed, |file| write_json(file, snapshot))
}

/// Makes no copy in memory.
pub(crate) fn write_json(output: &mut impl Write, snapshot: &Snapshot) -> io::Result<()> {
    serde_json::to_writer(&mut *output, snapshot)?;
    output.write_all(b"\n")
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn to_json(snapshot: &Snapshot) -> String {
        serde_json::to_string(snapshot).unwrap() + "\n"
    }

    #[test]
    fn what_cannot_be_serialised_is_an_error_and_the_last_good_file_stays() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.json");
        write_atomically(&path, &sample()).unwrap();
        let keys_that_json_lacks = std::collections::BTreeMap::from([((1, 2), 3)]);
        let failed = atomic::replace(&path, TemporaryName::Random, |file| {
            Ok(serde_json::to_writer(file, &keys_that_json_lacks)?)
        });
        assert!(failed.unwrap_err().to_string().contains("key must be a string"));
        assert_eq!(fs::read_to_string(&path).unwrap(), to_json(&sample()));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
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
        write_atomically(&path("link"), &Snapshot::default()).unwrap();
        assert_eq!(mode("run.json"), mode("ordinary"));

        fs::set_permissions(path("run.json"), fs::Permissions::from_mode(0o640)).unwrap();
        fs::hard_link(path("run.json"), path("old")).unwrap();
        fs::write(path(".run.json.tmp"), "left by a killed writer").unwrap();
        write_under_lock(&path("link"), &sample()).unwrap();
        assert_eq!(fs::read_to_string(path("run.json")).unwrap(), to_json(&sample()));
        assert_eq!(fs::read_to_string(path("old")).unwrap(), to_json(&Snapshot::default()));
        assert_eq!(mode("run.json"), 0o640);

        // This one fails at the last step, when the temporary file is whole.
        assert!(write_atomically(&path(&"x".repeat(300)), &sample()).is_err());
        assert!(path("link").is_symlink());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
    }
}
