//! The flags of a command that connects to a daemon over TLS.

use std::path::PathBuf;

use crate::grpc::client::TlsOptions;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "TLS")]
#[group(skip)]
pub struct TlsFlags {
    /// Use TLS, and trust the server if this file holds its certificate or its CA's
    #[arg(long, value_name = "PEM")]
    tls_ca: Option<PathBuf>,

    /// The name in the server's certificate [default: the host of its address]
    #[arg(long, value_name = "NAME", requires = "tls_ca", hide_short_help = true)]
    tls_name: Option<String>,

    /// This client's certificate, for mutual TLS
    #[arg(long, value_name = "PEM", requires_all = ["tls_ca", "tls_key"], hide_short_help = true)]
    tls_cert: Option<PathBuf>,

    /// The private key of --tls-cert
    #[arg(long, value_name = "PEM", requires = "tls_cert", hide_short_help = true)]
    tls_key: Option<PathBuf>,
}

impl TlsFlags {
    pub fn options(&self) -> TlsOptions {
        let Self { tls_ca, tls_name, tls_cert, tls_key } = self.clone();
        TlsOptions { roots: tls_ca, name: tls_name, identity: tls_cert.zip(tls_key) }
    }
}
