//! What to read packets from, and how.

use std::path::PathBuf;

use jitstat_core::time::Period;

#[derive(Clone, Debug)]
pub struct CaptureOptions {
    /// The servers' ports. Without any, servers are recognised by their first request.
    pub ports: Vec<u16>,
    /// The most that packets behind gaps may take up.
    pub reassembly_bytes: u64,
    pub period: Period,
}

impl Default for CaptureOptions {
    fn default() -> Self {
        Self { ports: Vec::new(), reassembly_bytes: 64 << 20, period: Period::default() }
    }
}

/// Where the daemon's packets come from.
#[derive(Clone, Debug)]
pub enum PacketSource {
    /// Or a FIFO, or `-`.
    File(PathBuf),
    Interface(String),
}

#[derive(Clone, Debug)]
pub struct CaptureRequest {
    pub source: PacketSource,
    pub options: CaptureOptions,
}
