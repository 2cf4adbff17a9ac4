//! The flags that name message types.

use std::path::PathBuf;

use crate::catalog::{Naming, Release};
use crate::files::type_file;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Names")]
#[group(skip)]
pub struct NameOptions {
    /// The OpenJ9 release, like 0.56, for traffic that states no version or protocol 1.53
    #[arg(long, value_name = "RELEASE", value_parser = Release::named)]
    openj9: Option<&'static Release>,

    /// The Java version, like 17, for traffic that states none
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(8..4096))]
    java: Option<u16>,

    /// Name types from your own MessageTypes.hpp, or from a file with one name per line
    #[arg(long, value_name = "FILE")]
    types: Option<PathBuf>,
}

impl NameOptions {
    pub fn naming(&self) -> anyhow::Result<Naming> {
        let types = self.types.as_deref().map(type_file::read).transpose()?;
        Ok(Naming { release: self.openj9, java: self.java, types })
    }
}
