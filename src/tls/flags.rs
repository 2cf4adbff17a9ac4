//! The flags of every command that connects to a daemon.

use std::path::PathBuf;

use rustls::ClientConfig;

use super::client_config;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "TLS")]
#[group(skip)]
pub struct TlsFlags {
    /// Use TLS, and trust the server if this file holds its certificate or its CA's
    #[arg(long, value_name = "PEM")]
    tls_ca: Option<PathBuf>,

    /// The name in the server's certificate [default: the host of its address]
    #[arg(long, value_name = "NAME", requires = "tls_ca", hide_short_help = true)]
    pub tls_name: Option<String>,

    /// This client's certificate, for mutual TLS
    #[arg(long, value_name = "PEM", requires_all = ["tls_ca", "tls_key"], hide_short_help = true)]
    tls_cert: Option<PathBuf>,

    /// The private key of --tls-cert
    #[arg(long, value_name = "PEM", requires = "tls_cert", hide_short_help = true)]
    tls_key: Option<PathBuf>,
}

impl TlsFlags {
    /// `None` without TLS. The server's certificate must be for `host_name`, if one is given.
    pub fn config(&self, host_name: Option<&str>) -> anyhow::Result<Option<ClientConfig>> {
        let identity = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        let config = |roots| client_config(roots, host_name, identity);
        self.tls_ca.as_deref().map(config).transpose()
    }
}
