//! The groups of flags that several programs share.

pub(crate) mod report;
pub mod values;

use std::path::PathBuf;
use std::sync::Arc;

use clap::value_parser;
use jitstat_core::catalog::{Naming, Release};
use jitstat_core::formats::snapshot;
use jitstat_core::recorder::Limits;
use jitstat_core::time::Period;

use crate::capture::CaptureOptions;
use crate::jdk::{self, RunningJdks};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Names")]
#[group(skip)]
pub struct NameFlags {
    /// The OpenJ9 release, like 0.56, for when types show as ids like #0123
    #[arg(long, value_name = "RELEASE", value_parser = Release::named)]
    openj9: Option<&'static Release>,

    /// The Java version, like 17, for traffic that states none
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(8..4096), hide_short_help = true)]
    java: Option<u16>,

    /// Name the message types from this JDK's folder
    ///
    /// Its libj9jit29.so, a MessageTypes.hpp or a list of names will do too. It outranks the
    /// built-in names, and those of the JDKs that run on this host. A library is only read, never
    /// loaded. The header's `#if defined(J9VM_OPT_METHOD_HANDLE)` block counts on Java 8 and 11;
    /// run a header with other conditions through `cpp -P` first. A list has one name on each line,
    /// is numbered from 0, and its blank lines and # comments do not count.
    #[arg(long, value_name = "JDK|FILE")]
    types: Option<PathBuf>,
}

impl NameFlags {
    pub fn naming(&self) -> anyhow::Result<Naming> {
        let types = self.types.as_deref().map(jdk::read_types).transpose()?;
        Ok(Naming { release: self.openj9, java: self.java, types })
    }

    /// Looks at this host's processes, unless `--types` outranks them.
    pub(crate) fn running_jdks(&self) -> Option<Arc<RunningJdks>> {
        self.types.is_none().then(RunningJdks::look)
    }
}

/// Those of every command that reads packets.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub(crate) struct PacketFlags {
    /// Read only the packets of the JITServer on this port; may be repeated [default: any port
    /// that gets a request, and 38400]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub capture_port: Vec<u16>,

    /// Memory for captured packets that wait for an earlier one; past it, the oldest gap is given
    /// up [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size, hide_short_help = true)]
    max_reassembly: Option<u64>,
}

impl PacketFlags {
    pub fn options(&self, period: Period) -> CaptureOptions {
        let usual = CaptureOptions::default().reassembly_bytes;
        let reassembly_bytes = self.max_reassembly.unwrap_or(usual);
        CaptureOptions { ports: self.capture_port.clone(), reassembly_bytes, period, jdks: None }
    }
}

#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
#[group(skip)]
pub(crate) struct LimitFlags {
    /// Distinct message types; further ones are counted in one row
    #[arg(long, value_name = "N", default_value_t = Limits::default().types, value_parser = value_parser!(u16).range(1..), hide_short_help = true)]
    max_types: u16,

    /// Clients kept apart; past it, the longest-idle ones fold into one row
    #[arg(long, value_name = "N", default_value_t = Limits::default().clients, value_parser = values::at_least_one, hide_short_help = true)]
    max_clients: usize,

    /// Connections followed at once; in the daemon also those that each port takes
    #[arg(long, value_name = "N", default_value_t = Limits::default().connections, value_parser = values::at_least_one, hide_short_help = true)]
    max_connections: usize,

    /// Methods kept apart; past it, the cheapest fold into one row
    #[arg(long, value_name = "N", default_value_t = Limits::default().methods, value_parser = values::at_least_one, hide_short_help = true)]
    max_methods: usize,

    /// The largest snapshot that is read, once unpacked [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size, hide_short_help = true)]
    max_snapshot_size: Option<u64>,
}

impl LimitFlags {
    pub fn max_snapshot_bytes(self) -> u64 {
        self.max_snapshot_size.unwrap_or(snapshot::MAX_BYTES)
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
