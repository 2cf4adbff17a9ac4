//! The flags that name message types.

use std::path::{Path, PathBuf};

use anyhow::Context;
use jitstat_core::catalog::{Naming, Release};
use jitstat_core::formats::type_file;

use crate::unpack;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Names")]
#[group(skip)]
pub struct NameFlags {
    /// The OpenJ9 release, like 0.56, for when types show as ids like #0123
    #[arg(long, value_name = "RELEASE", value_parser = Release::named)]
    openj9: Option<&'static Release>,

    /// The Java version, like 17, for traffic that states none
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(8..4096), hide_short_help = true)]
    java: Option<u16>,

    /// Name types from your own MessageTypes.hpp, or from a file with one name per line
    ///
    /// It outranks the built-in names. The header's `#if defined(J9VM_OPT_METHOD_HANDLE)` block counts
    /// on Java 8 and 11; run a header with other conditions through `cpp -P` first. A list is
    /// numbered from 0, and its blank lines and # comments do not count.
    #[arg(long, value_name = "FILE")]
    types: Option<PathBuf>,
}

impl NameFlags {
    pub fn naming(&self) -> anyhow::Result<Naming> {
        let read = |path: &Path| {
            let types = unpack::open(path).map_err(Into::into).and_then(type_file::parse);
            types.with_context(|| format!("cannot read the types in {}", path.display()))
        };
        let types = self.types.as_deref().map(read).transpose()?;
        Ok(Naming { release: self.openj9, java: self.java, types })
    }
}
