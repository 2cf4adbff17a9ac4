//! The flags that say where packets come from, and how to read them.

use jitstat_core::time::Period;

use super::values;
use crate::capture::CaptureOptions;

/// Those of every command that reads packets.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct PacketFlags {
    /// Read only the packets of the JITServer on this port; may be repeated [default: any port
    /// that gets a first request, and 38400]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    capture_port: Vec<u16>,

    /// Memory for captured packets that wait for an earlier one; past it, the oldest gap is given
    /// up [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size, hide_short_help = true)]
    max_reassembly: Option<u64>,
}

impl PacketFlags {
    pub fn options(&self, period: impl Into<Period>) -> CaptureOptions {
        let usual = CaptureOptions::default().reassembly_bytes;
        let reassembly_bytes = self.max_reassembly.unwrap_or(usual);
        CaptureOptions { ports: self.capture_port.clone(), reassembly_bytes, period: period.into() }
    }
}
