//! Files and streams that the programs write.
//!
//! Dumps, log lines, traces and timelines wait in an [`OutputQueue`] for a thread that writes them
//! to their [`Destination`], so that a reader who stalls cannot stall the daemon.

mod destination;
mod locked;
mod queue;
pub mod snapshot;
#[cfg(test)]
mod tests;
mod writer;

pub use destination::Destination;
pub use locked::{LockedFile, is_regular};
pub use queue::OutputQueue;
pub use writer::{RecordWriter, WriterLimits};

use std::fs;
use std::path::{Path, PathBuf};

const MAX_LINKS: usize = 40;

/// The file that `path` leads to, even if that does not exist yet.
pub fn link_target(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path.pop();
        path.push(target);
    }
    path
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}
