//! The trace and timeline files.

use super::{Context, Service};

#[derive(Clone, Debug, clap::Args)]
pub struct WriterOptions {}

pub fn start(
    _options: &WriterOptions,
    _context: &Context,
) -> anyhow::Result<Option<Box<dyn Service>>> {
    Ok(None)
}
