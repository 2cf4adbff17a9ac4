//! Why one snapshot cannot be subtracted from another.

use crate::fmt::quoted;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SinceError {
    #[error(
        "they are not of the same daemon run (a restart begins a new one, unless it has --resume); to compare two runs, use jitstat diff"
    )]
    OtherRun,
    #[error(
        "the earlier one lacks the daemon run {}, which may have begun before it; merge that daemon's reading into both, or into neither",
        quoted(.0)
    )]
    RunOnlyInLater(String),
    #[error(
        "the later one lacks the daemon run {}; merge that daemon's last reading into both, or into neither",
        quoted(.0)
    )]
    RunOnlyInEarlier(String),
    #[error(
        "the earlier one is not how the later one begins, in the daemon run {}; give two readings in order, not intervals, and to compare intervals use jitstat diff",
        quoted(.0)
    )]
    OtherStretch(String),
    #[error(
        "one is a server's table and the other a client's; give two tables of the same process"
    )]
    OtherSide,
    #[error(
        "{what} fell from {earlier} to {later}, so they are in the wrong order or not of the same run; to compare two runs, use jitstat diff"
    )]
    Fell { what: String, earlier: u64, later: u64 },
}

/// `later - earlier`, or the refusal that names what fell.
pub fn risen(later: u64, earlier: u64, what: &str, name: Option<&str>) -> Result<u64, SinceError> {
    later.checked_sub(earlier).ok_or_else(|| {
        let what = name.map_or(what.to_owned(), |name| format!("{what} of {}", quoted(name)));
        SinceError::Fell { what, earlier, later }
    })
}
