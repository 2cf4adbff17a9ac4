//! Decides whether a peer's certificate is trusted.
//!
//! OpenJ9's manual has users make one self-signed certificate, marked as a CA and named for no real
//! host, which rustls alone refuses. So a certificate that is itself in the roots file is trusted
//! within its dates, and any other needs a chain. Either way the peer must prove that it has the key.

use std::path::Path;
use std::sync::Arc;

use anyhow::{anyhow, bail};
use jitstat_core::fmt::quoted;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};

use super::ca_flag;
use super::pem::{Leaf, PemFile};

/// A host name or an IP address, as a certificate would give it.
pub fn server_name(host: &str) -> anyhow::Result<ServerName<'static>> {
    let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    ServerName::try_from(bare.to_owned())
        .map_err(|_| anyhow!("{} is not a host name or an IP address", quoted(host)))
}

/// Checks servers and clients against a roots file.
#[derive(Debug)]
pub struct Verifier {
    roots: Vec<CertificateDer<'static>>,
    server_chains: Arc<WebPkiServerVerifier>,
    client_chains: Arc<dyn ClientCertVerifier>,
    algorithms: WebPkiSupportedAlgorithms,
    /// The name that a server's certificate must have.
    host_name: Option<ServerName<'static>>,
}

impl Verifier {
    pub fn load(roots: &Path, host_name: Option<&str>) -> anyhow::Result<Arc<Self>> {
        let file = PemFile::read(roots)?;
        let roots = file.certificates()?;
        let mut store = RootCertStore::empty();
        for (number, certificate) in (1..).zip(&roots) {
            if store.add(certificate.clone()).is_err() {
                bail!("certificate {number} in {} is damaged", file.name);
            }
        }
        let store = Arc::new(store);
        let revoked = file.revocation_lists()?;
        let unusable = |error| {
            anyhow!(
                "a revocation list in {} cannot be used ({error}); reissue it as version 2, or remove it",
                file.name
            )
        };
        let servers =
            WebPkiServerVerifier::builder_with_provider(store.clone(), ca_flag::provider());
        let servers = servers.with_crls(revoked.clone()).allow_unknown_revocation_status();
        let clients = WebPkiClientVerifier::builder_with_provider(store, ca_flag::provider());
        let clients = clients.with_crls(revoked).allow_unknown_revocation_status();
        Ok(Arc::new(Self {
            roots,
            server_chains: servers.build().map_err(unusable)?,
            client_chains: clients.build().map_err(unusable)?,
            algorithms: super::provider().signature_verification_algorithms,
            host_name: host_name.map(server_name).transpose()?,
        }))
    }

    /// The verdict on a certificate, given the verdict on its chain.
    fn judge(
        &self,
        certificate: &CertificateDer<'_>,
        now: UnixTime,
        chain: Result<(), Error>,
    ) -> Result<(), Error> {
        let is_revoked = chain == Err(CertificateError::Revoked.into());
        if !is_revoked && self.roots.iter().any(|root| root == certificate) {
            return Ok(Leaf::parse(certificate)?.check_dates(now)?);
        }
        chain
    }
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            match Leaf::parse(certificate) {
                // rustls cannot read a certificate of version 1, so it is given only the key.
                Ok(Leaf { is_version_1: true, public_key: key, .. }) => {
                    verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
                }
                _ => crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms),
            }
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let cleared = ca_flag::cleared(certificate);
        let chain = match self.server_chains.verify_server_cert(
            cleared.as_ref().unwrap_or(certificate),
            intermediates,
            dialled,
            ocsp_response,
            now,
        ) {
            // The name is checked last, so this error means that all else has passed.
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(()),
            verdict => verdict.map(drop),
        };
        self.judge(certificate, now, chain)?;
        if let Some(name) = &self.host_name {
            rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.client_chains.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let cleared = ca_flag::cleared(certificate);
        let shown = cleared.as_ref().unwrap_or(certificate);
        let chain = self.client_chains.verify_client_cert(shown, intermediates, now);
        self.judge(certificate, now, chain.map(drop))?;
        Ok(ClientCertVerified::assertion())
    }

    verify_signatures!();
}
