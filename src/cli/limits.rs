//! The flags that bound a recorder and the snapshots that are read.

use std::path::Path;

use bytesize::ByteSize;
use clap::value_parser;
use jitstat_core::formats::snapshot;
use jitstat_core::recorder::Limits;

use super::{tell, values};

#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
#[group(skip)]
pub struct LimitFlags {
    /// Distinct message types; further ones are counted in one row
    #[arg(long, value_name = "N", default_value_t = Limits::default().types, value_parser = value_parser!(u16).range(1..), hide_short_help = true)]
    max_types: u16,

    /// Clients kept apart; past it, the longest-idle ones fold into one row
    #[arg(long, value_name = "N", default_value_t = Limits::default().clients, value_parser = at_least_one, hide_short_help = true)]
    max_clients: usize,

    /// Connections followed at once; in the daemon also those that each port takes
    #[arg(long, value_name = "N", default_value_t = Limits::default().connections, value_parser = at_least_one, hide_short_help = true)]
    max_connections: usize,

    /// Methods kept apart; past it, the cheapest fold into one row
    #[arg(long, value_name = "N", default_value_t = Limits::default().methods, value_parser = at_least_one, hide_short_help = true)]
    max_methods: usize,

    /// The largest snapshot that is read, once unpacked [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size, hide_short_help = true)]
    max_snapshot_size: Option<u64>,
}

impl LimitFlags {
    pub fn max_snapshot_bytes(self) -> u64 {
        self.max_snapshot_size.unwrap_or(snapshot::MAX_BYTES)
    }

    /// Tells of a snapshot that was written, and that these limits would not let be read.
    pub fn warn_if_unreadable(self, path: &Path, bytes: u64) {
        if bytes > self.max_snapshot_bytes() {
            let (path, size) = (path.display(), ByteSize(bytes));
            tell(&format!(
                "jitstat: {path} has {size}, so reading it needs a larger --max-snapshot-size"
            ));
        }
    }

    pub fn limits(self) -> Limits {
        Limits {
            types: self.max_types,
            clients: self.max_clients,
            connections: self.max_connections,
            methods: self.max_methods,
        }
    }
}

pub fn at_least_one(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&limit| limit > 0).ok_or("expected a whole number from 1")
}
