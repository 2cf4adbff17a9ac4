//! Reads and writes snapshot files.

mod consistency;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{self, Read};

use bytesize::ByteSize;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::lines::decoded;
use crate::fmt::quoted;
use crate::snapshot::{FORMAT_VERSION, Loss, Snapshot};

/// The default limit on a snapshot's unpacked size.
pub const MAX_BYTES: u64 = 256 << 20;

const VERSION_KEY: &str = "jitstat_snapshot";
/// One of these comes early however the keys are ordered.
const EARLY_KEYS: [&str; 6] =
    ["tally", "from_client", "from_server", "from_unknown", "numberings", "edition"];
const RESPONSE_KEYS: [&str; 4] = ["typeName", "type_name", "snapshotJson", "snapshot_json"];
/// No snapshot that a daemon wrote takes more than this, once parsed.
const MEMORY_PER_BYTE: u64 = 5;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error(
        "the snapshot has format version {0}, and this release reads version {FORMAT_VERSION}; use a newer jitstat"
    )]
    Newer(u64),
    #[error(
        "the snapshot holds {}, which this release does not know; use a newer jitstat",
        quoted(.0)
    )]
    UnknownWord(String),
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
    #[error(
        "the snapshot has far more types or clients than a daemon keeps; if there is memory for them, raise --max-snapshot-size"
    )]
    TooManyEntries,
    #[error(
        "this answer to GetSnapshot holds no snapshot; ask with -d '{{\"lossless\": true}}', or give grpc://ADDR as the input"
    )]
    NotLossless,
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
    // A container's log is JSON too, and its first record may be longer than the head.
    let has = |key: &&str| occurrences(&text, &format!("\"{key}\"")) > 0;
    match first_value::<BTreeMap<String, IgnoredAny>>(&text) {
        Ok(keys) if keys.contains_key(VERSION_KEY) => true,
        Ok(_) => RESPONSE_KEYS.iter().any(has) && first_value::<GrpcResponse>(&text).is_ok(),
        Err(_) => mentions_version(&text) || EARLY_KEYS.iter().chain(&RESPONSE_KEYS).any(has),
    }
}

/// Reads at most `limit` bytes of unpacked input.
pub fn read(input: impl Read, limit: u64) -> Result<Snapshot, SnapshotError> {
    let mut text = Vec::new();
    decoded(input).take(limit.saturating_add(1)).read_to_end(&mut text)?;
    if text.len() as u64 > limit {
        return Err(SnapshotError::TooLarge(limit));
    }
    if estimated_memory(&text) > limit.max(MAX_BYTES).saturating_mul(MEMORY_PER_BYTE) {
        return Err(SnapshotError::TooManyEntries);
    }
    let mut values = serde_json::Deserializer::from_slice(&text).into_iter::<Snapshot>();
    let snapshot = match values.next().ok_or(SnapshotError::Damaged("it is empty".to_owned()))? {
        Ok(snapshot) => snapshot,
        Err(error) => {
            return match first_value::<GrpcResponse>(&text) {
                Ok(GrpcResponse { snapshot_json, .. }) if !snapshot_json.is_empty() => {
                    drop(text);
                    read(snapshot_json.as_bytes(), limit)
                }
                Ok(GrpcResponse { types, .. }) if !types.is_empty() => {
                    Err(SnapshotError::NotLossless)
                }
                _ => Err(refusal(&text, &error)),
            };
        }
    };
    if snapshot.jitstat_snapshot > FORMAT_VERSION {
        return Err(SnapshotError::Newer(snapshot.jitstat_snapshot.into()));
    }
    if let Some(key) = snapshot.losses.keys().find(|key| key.parse::<Loss>().is_err()) {
        return Err(SnapshotError::UnknownWord(key.clone()));
    }
    match text[values.byte_offset()..].trim_ascii_start().first() {
        None => {}
        Some(b'{') => return Err(SnapshotError::Several),
        Some(_) => return Err(SnapshotError::Damaged("other text follows its end".to_owned())),
    }
    if snapshot
        .total
        .tables()
        .any(|(_, table)| table.types.len() as u64 > limit.max(MAX_BYTES) >> 10)
    {
        return Err(SnapshotError::TooManyEntries);
    }
    consistency::check(&snapshot).map_err(SnapshotError::Damaged)?;
    Ok(snapshot)
}

/// What grpcurl prints for `GetSnapshot`.
#[derive(Deserialize)]
struct GrpcResponse {
    #[serde(default)]
    types: Vec<IgnoredAny>,
    #[serde(default, alias = "snapshotJson")]
    snapshot_json: String,
}

/// A bare row or client takes a few bytes in a file, and hundreds once it is parsed.
fn estimated_memory(text: &[u8]) -> u64 {
    let count = |pattern| occurrences(text, pattern);
    let rows = count("\"count\"").saturating_sub(count("\"sum\""));
    300 * rows + 2000 * count("\"tally\"") + 40 * count("\",") + 20 * count("\"")
}

fn occurrences(text: &[u8], pattern: &str) -> u64 {
    memchr::memmem::find_iter(text, pattern).count() as u64
}

/// A newer format need not parse as this one, so its version is looked for on its own.
fn refusal(text: &[u8], error: &serde_json::Error) -> SnapshotError {
    #[derive(Deserialize)]
    struct FormatVersion {
        jitstat_snapshot: u64,
    }

    match first_value::<FormatVersion>(text).map(|version| version.jitstat_snapshot) {
        Ok(version) if version > FORMAT_VERSION.into() => SnapshotError::Newer(version),
        _ if error.is_eof() => SnapshotError::Damaged("it is cut short".to_owned()),
        _ if !mentions_version(text) => SnapshotError::NotSnapshot,
        _ => match unknown_word(error) {
            Some(word) => SnapshotError::UnknownWord(word),
            None => SnapshotError::Damaged(shortened(error)),
        },
    }
}

/// serde names an unknown key or value only in its message, as in "unknown field `x`, expected …".
fn unknown_word(error: &serde_json::Error) -> Option<String> {
    Some(error.to_string().strip_prefix("unknown ")?.split('`').nth(1)?.to_owned())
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
    occurrences(text, VERSION_KEY) > 0
}

/// Whatever follows it.
fn first_value<'a, T: Deserialize<'a>>(text: &'a [u8]) -> serde_json::Result<T> {
    T::deserialize(&mut serde_json::Deserializer::from_slice(text))
}
