//! The capture reader as a part of the daemon.

use super::{Context, Service};

#[derive(Clone, Debug, clap::Args)]
pub struct CaptureOptions {}

/// Checked and bound, but not yet at work.
pub struct Prepared {}

pub fn prepare(_options: &CaptureOptions) -> anyhow::Result<Option<Prepared>> {
    Ok(None)
}

impl Prepared {
    pub fn start(self, _context: &Context) -> anyhow::Result<Box<dyn Service>> {
        anyhow::bail!("not built yet")
    }
}
