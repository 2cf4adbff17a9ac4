//! The flags that bound a recorder and the snapshots that are read.

use clap::value_parser;

use super::values;
use crate::files::snapshot;
use crate::stats::Limits;

#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
#[group(skip)]
pub struct LimitOptions {
    /// Distinct message types; further ones are counted in one row
    #[arg(long, value_name = "N", default_value_t = Limits::default().types, value_parser = value_parser!(u16).range(1..))]
    max_types: u16,

    /// Clients kept apart; past it, the longest-idle ones fold into one row
    #[arg(long, value_name = "N", default_value_t = Limits::default().clients, value_parser = at_least_one)]
    max_clients: usize,

    /// Connections open at once
    #[arg(long, value_name = "N", default_value_t = Limits::default().connections, value_parser = at_least_one)]
    max_connections: usize,

    /// The size of a snapshot that is read, unpacked [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    max_snapshot_size: Option<u64>,
}

impl LimitOptions {
    pub fn max_snapshot_bytes(self) -> u64 {
        self.max_snapshot_size.unwrap_or(snapshot::MAX_BYTES)
    }

    pub fn limits(self) -> Limits {
        Limits {
            types: self.max_types,
            clients: self.max_clients,
            connections: self.max_connections,
        }
    }
}

fn at_least_one(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&limit| limit > 0).ok_or("expected a whole number from 1")
}
