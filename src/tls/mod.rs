//! TLS settings from the PEM files that users give OpenJ9, and why a connection failed.

mod ca_flag;
mod flags;
mod pem;
mod verifier;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

pub use flags::TlsFlags;
use jitstat_core::fmt::printable;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::UnixTime;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, Error, InvalidMessage, ServerConfig,
};
use verifier::Verifier;
pub use verifier::server_name;

/// With `client_ca`, every client must show a certificate that this file vouches for.
pub fn server_config(
    cert: &Path,
    key: &Path,
    client_ca: Option<&Path>,
) -> anyhow::Result<ServerConfig> {
    let identity = pem::load_identity(cert, key)?;
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = match client_ca {
        Some(roots) => builder.with_client_cert_verifier(Verifier::load(roots, None)?),
        None => builder.with_no_client_auth(),
    };
    Ok(builder.with_cert_resolver(identity))
}

/// Trusts what `roots` vouches for. Without `host_name` no name is checked, as in OpenJ9's client.
/// `identity` is a certificate file and its key file.
pub fn client_config(
    roots: &Path,
    host_name: Option<&str>,
    identity: Option<(&Path, &Path)>,
) -> anyhow::Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Verifier::load(roots, host_name)?);
    Ok(match identity {
        Some((cert, key)) => builder.with_client_cert_resolver(pem::load_identity(cert, key)?),
        None => builder.with_no_client_auth(),
    })
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// A clause about the peer, which it calls "it".
pub fn explain(error: &Error) -> String {
    use AlertDescription::{
        BadCertificate, CertificateRequired, CertificateUnknown, DecryptError, UnknownCA,
    };
    match error {
        Error::InvalidCertificate(problem) => {
            format!("its certificate {}", certificate_problem(problem))
        }
        Error::NoCertificatesPresented => "it showed no certificate".to_owned(),
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => "it does not speak TLS".to_owned(),
        Error::AlertReceived(CertificateRequired) => "it requires a client certificate".to_owned(),
        Error::AlertReceived(
            alert @ (UnknownCA | BadCertificate | CertificateUnknown | DecryptError),
        ) => {
            format!(
                "it does not trust our certificate ({alert:?}); add that, or its CA, to the peer's roots file"
            )
        }
        Error::AlertReceived(alert) => {
            format!("it refused the connection with the alert {alert:?}")
        }
        Error::PeerIncompatible(detail) => {
            format!("it offers no TLS 1.2 or 1.3 settings that we support ({detail:?})")
        }
        other => other.to_string(),
    }
}

/// An I/O error's own text, unless TLS is its cause.
pub fn explain_io(error: &io::Error) -> String {
    explain_within(error).unwrap_or_else(|| error.to_string())
}

/// Explains the TLS error among an error's causes, if there is one.
pub fn explain_within(error: &(dyn std::error::Error + 'static)) -> Option<String> {
    if let Some(error) = error.downcast_ref::<Error>() {
        return Some(explain(error));
    }
    // The source of an I/O error skips the error that it wraps.
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => explain_within(wrapped),
        None => explain_within(error.source()?),
    }
}

fn certificate_problem(problem: &CertificateError) -> String {
    const UNTRUSTED: &str =
        "is not trusted: neither it nor a CA that signed it is in the roots file";
    match problem {
        CertificateError::UnknownIssuer => UNTRUSTED.to_owned(),
        CertificateError::BadSignature => {
            "is not trusted: a signature is wrong, so the roots file may hold an older certificate of the same name"
                .to_owned()
        }
        CertificateError::ExpiredContext { not_after, .. } => format!("expired at {}", date(*not_after)),
        CertificateError::NotValidYetContext { not_before, .. } => {
            format!("is not valid until {}; check the clocks", date(*not_before))
        }
        CertificateError::Revoked => "is revoked by a list in the roots file".to_owned(),
        CertificateError::NotValidForNameContext { expected, presented } => {
            let names = if presented.is_empty() { "none".to_owned() } else { presented.join(", ") };
            format!("is not for {}; its alternative names: {}", expected.to_str(), printable(&names))
        }
        // rustls passes these on without a type of its own.
        CertificateError::Other(other) => match other.to_string().as_str() {
            "CaUsedAsEndEntity" => {
                "is not trusted: it is self-signed, and is not itself in the roots file".to_owned()
            }
            "UnsupportedCertVersion" => "is of X.509 version 1, which is trusted only if it is itself in the roots \
                 file, under TLS 1.3 and with no host name to check; add it there, or reissue it as version 3"
                .to_owned(),
            other => format!("cannot be verified: {other}"),
        },
        other => format!("cannot be verified: {other}"),
    }
}

fn date(time: UnixTime) -> String {
    /// The end of the year 9999, the last that can be printed.
    const LAST: u64 = 253_402_300_799;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs().min(LAST)))
        .to_string()
}
