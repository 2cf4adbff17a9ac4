//! The flags that bound a recorder.

use clap::value_parser;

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
}

impl LimitOptions {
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
