//! How to read a capture.

use crate::cli::values;
use crate::observation::Window;

const REASSEMBLY_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub struct Options {
    /// The servers' ports. Without any, servers are recognised by their first request.
    pub ports: Vec<u16>,
    /// The most that packets behind gaps may take up.
    pub reassembly_bytes: u64,
    pub window: Window,
}

impl Default for Options {
    fn default() -> Self {
        Self { ports: Vec::new(), reassembly_bytes: REASSEMBLY_BYTES, window: Window::default() }
    }
}

/// The flags of every command that reads captures.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct PacketOptions {
    /// In a capture, read only the JITServer on this port; may be repeated [default: any port
    /// that gets a first request, and 38400]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    capture_port: Vec<u16>,

    /// Memory for captured packets that wait for an earlier one; past it, the oldest gap is given
    /// up [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    max_reassembly: Option<u64>,
}

impl PacketOptions {
    pub fn options(&self, window: Window) -> Options {
        let reassembly_bytes = self.max_reassembly.unwrap_or(REASSEMBLY_BYTES);
        Options { ports: self.capture_port.clone(), reassembly_bytes, window }
    }
}
