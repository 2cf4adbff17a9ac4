//! Reads and writes snapshot files.

mod atomic;
mod consistency;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use atomic::Writers;
pub use atomic::link_target;
use bytesize::ByteSize;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::lines::decoded;
use crate::stats::{FORMAT_VERSION, Snapshot};

/// The default limit on a snapshot's unpacked size.
pub const MAX_BYTES: u64 = 256 << 20;

const VERSION_KEY: &str = "jitstat_snapshot";

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error(
        "the snapshot has format version {0}, and this release reads version {FORMAT_VERSION}; use a newer jitstat"
    )]
    Newer(u64),
    #[error("the snapshot is damaged: {0}")]
    Damaged(String),
    #[error("it is not a snapshot, which is JSON with the key `{VERSION_KEY}`")]
    NotSnapshot,
    #[error(
        "more follows the snapshot; if the file holds one dump on each line, pick one with `tail -n 1`"
    )]
    Several,
    #[error(
        "the snapshot is larger than {} when unpacked; raise the limit with --max-snapshot-size",
        ByteSize(*.0)
    )]
    TooLarge(u64),
    #[error(transparent)]
    Unreadable(#[from] io::Error),
}

/// Compact, with a final newline.
pub fn to_json(snapshot: &Snapshot) -> String {
    // Every key of a snapshot is text or a number, so this cannot fail.
    serde_json::to_string(snapshot).unwrap_or_default() + "\n"
}

/// Whether the first few KiB of an input are those of a snapshot, even of a damaged one.
pub fn is_snapshot(head: &[u8]) -> bool {
    let mut text = Vec::new();
    if decoded(head).read_to_end(&mut text).is_err() || !text.trim_ascii_start().starts_with(b"{") {
        return false;
    }
    // A container's log is JSON too, but its first record is short. Sorted keys put ours late.
    match first_value::<BTreeMap<String, IgnoredAny>>(&text).0 {
        Ok(keys) => keys.contains_key(VERSION_KEY),
        Err(error) => error.is_eof() || mentions_version(&text),
    }
}

/// Reads at most `limit` bytes of unpacked input.
pub fn read(input: impl Read, limit: u64) -> Result<Snapshot, SnapshotError> {
    let mut text = Vec::new();
    decoded(input).take(limit.saturating_add(1)).read_to_end(&mut text)?;
    if text.len() as u64 > limit {
        return Err(SnapshotError::TooLarge(limit));
    }
    let (snapshot, rest) = first_value::<Snapshot>(&text);
    let snapshot = snapshot.map_err(|error| refusal(&text, &error))?;
    if snapshot.jitstat_snapshot > FORMAT_VERSION {
        return Err(SnapshotError::Newer(snapshot.jitstat_snapshot.into()));
    }
    match rest.trim_ascii_start().first() {
        None => {}
        Some(b'{') => return Err(SnapshotError::Several),
        Some(_) => return Err(SnapshotError::Damaged("other text follows its end".to_owned())),
    }
    consistency::check(&snapshot).map_err(SnapshotError::Damaged)?;
    Ok(snapshot)
}

/// Replaces `path` whole and durably, or leaves it as it was.
pub fn write_atomically(path: &Path, snapshot: &Snapshot) -> io::Result<()> {
    atomic::replace(path, to_json(snapshot).as_bytes(), Writers::Any)
}

/// The same for a file's only writer, which leaves at most one `.NAME.tmp` if it is killed.
/// Returns the number of bytes.
pub fn write_under_lock(path: &Path, snapshot: &Snapshot) -> io::Result<usize> {
    let json = to_json(snapshot);
    atomic::replace(path, json.as_bytes(), Writers::One).map(|()| json.len())
}

/// A newer format need not parse as this one, so its version is looked for on its own.
fn refusal(text: &[u8], error: &serde_json::Error) -> SnapshotError {
    #[derive(Deserialize)]
    struct Version {
        jitstat_snapshot: u64,
    }

    match first_value::<Version>(text).0.map(|version| version.jitstat_snapshot) {
        Ok(version) if version > FORMAT_VERSION.into() => SnapshotError::Newer(version),
        _ if text.is_empty() => SnapshotError::Damaged("it is empty".to_owned()),
        _ if error.is_eof() => SnapshotError::Damaged("it is cut short".to_owned()),
        _ if !mentions_version(text) => SnapshotError::NotSnapshot,
        _ => SnapshotError::Damaged(shortened(error)),
    }
}

/// The error repeats a wrong value, however long.
fn shortened(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.char_indices().nth(200) {
        Some((end, _)) => {
            format!("{}… at line {} column {}", &message[..end], error.line(), error.column())
        }
        None => message,
    }
}

pub fn mentions_version(text: &[u8]) -> bool {
    memchr::memmem::find(text, VERSION_KEY.as_bytes()).is_some()
}

/// The first JSON value, and what follows it.
fn first_value<'a, T: Deserialize<'a>>(text: &'a [u8]) -> (serde_json::Result<T>, &'a [u8]) {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(text));
    (value, text.get(values.byte_offset()..).unwrap_or_default())
}
