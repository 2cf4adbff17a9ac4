//! Keeps the snapshot file.

use super::{Context, Service};

#[derive(Clone, Debug, clap::Args)]
pub struct KeeperOptions {}

pub fn start(
    _options: &KeeperOptions,
    _context: &Context,
) -> anyhow::Result<Option<Box<dyn Service>>> {
    Ok(None)
}
