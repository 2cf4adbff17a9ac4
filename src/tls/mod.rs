//! TLS settings from the PEM files that users give OpenJ9.

mod ca_flag;
mod explain;
mod identity;
mod pem;
mod verifier;

use std::path::Path;
use std::sync::Arc;

pub use explain::{explain, explain_io, explain_within};
use rustls::crypto::CryptoProvider;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig};
pub use verifier::{ServerVerifier, server_name};

/// With `client_ca`, every client must show a certificate that this file vouches for.
pub fn server_config(
    cert: &Path,
    key: &Path,
    client_ca: Option<&Path>,
) -> anyhow::Result<ServerConfig> {
    let identity = SingleCertAndKey::from(identity::load(cert, key)?);
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = match client_ca {
        Some(roots) => {
            builder.with_client_cert_verifier(Arc::new(verifier::ClientVerifier::load(roots)?))
        }
        None => builder.with_no_client_auth(),
    };
    Ok(builder.with_cert_resolver(Arc::new(identity)))
}

/// Trusts what [`ServerVerifier`] does. `identity` is a certificate file and its key file.
pub fn client_config(
    roots: &Path,
    host_name: Option<&str>,
    identity: Option<(&Path, &Path)>,
) -> anyhow::Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(ServerVerifier::load(roots, host_name)?));
    Ok(match identity {
        Some((cert, key)) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(
            identity::load(cert, key)?,
        ))),
        None => builder.with_no_client_auth(),
    })
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}
