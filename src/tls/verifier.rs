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
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, VerifierBuilderError, WebPkiClientVerifier};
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

/// The certificates of a roots file, and a verifier of chains that end at them.
#[derive(Debug)]
struct Roots<V> {
    certificates: Vec<CertificateDer<'static>>,
    chains: V,
    algorithms: WebPkiSupportedAlgorithms,
}

impl<V> Roots<V> {
    fn load(
        path: &Path,
        build: impl FnOnce(
            Arc<RootCertStore>,
            Vec<CertificateRevocationListDer<'static>>,
        ) -> Result<V, VerifierBuilderError>,
    ) -> anyhow::Result<Self> {
        let file = PemFile::read(path)?;
        let certificates = file.certificates()?;
        let mut store = RootCertStore::empty();
        for (number, certificate) in (1..).zip(&certificates) {
            if store.add(certificate.clone()).is_err() {
                bail!("certificate {number} in {} is damaged", file.name);
            }
        }
        let chains = build(Arc::new(store), file.revocation_lists()?).map_err(|error| {
            anyhow!("a revocation list in {} cannot be used ({error}); reissue it as version 2, or remove it", file.name)
        })?;
        Ok(Self {
            certificates,
            chains,
            algorithms: super::provider().signature_verification_algorithms,
        })
    }

    /// The verdict on a certificate, given the verdict on its chain.
    fn judge(
        &self,
        certificate: &CertificateDer<'_>,
        now: UnixTime,
        chain: Result<(), Error>,
    ) -> Result<(), Error> {
        let is_revoked = chain == Err(CertificateError::Revoked.into());
        if !is_revoked && self.certificates.iter().any(|root| root == certificate) {
            return Ok(Leaf::parse(certificate)?.check_dates(now)?);
        }
        chain
    }

    /// Takes the key out of the certificate itself, since rustls cannot read one of version 1.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match Leaf::parse(certificate) {
            Ok(leaf) if leaf.is_version_1 => crypto::verify_tls13_signature_with_raw_key(
                message,
                &leaf.public_key,
                signed,
                &self.algorithms,
            ),
            _ => crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms),
        }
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
            crypto::verify_tls12_signature(message, certificate, signed, &self.roots.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.roots.verify_tls13_signature(message, certificate, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.roots.algorithms.supported_schemes()
        }
    };
}

#[derive(Debug)]
pub struct ServerVerifier {
    roots: Roots<Arc<WebPkiServerVerifier>>,
    host_name: Option<ServerName<'static>>,
}

impl ServerVerifier {
    pub fn load(roots: &Path, host_name: Option<&str>) -> anyhow::Result<Self> {
        let roots = Roots::load(roots, |store, revoked| {
            let builder = WebPkiServerVerifier::builder_with_provider(store, ca_flag::provider());
            builder.with_crls(revoked).allow_unknown_revocation_status().build()
        })?;
        Ok(Self { roots, host_name: host_name.map(server_name).transpose()? })
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let cleared = ca_flag::cleared(certificate);
        let chain = match self.roots.chains.verify_server_cert(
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
        self.roots.judge(certificate, now, chain)?;
        if let Some(name) = &self.host_name {
            rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

#[derive(Debug)]
pub struct ClientVerifier {
    roots: Roots<Arc<dyn ClientCertVerifier>>,
}

impl ClientVerifier {
    pub fn load(roots: &Path) -> anyhow::Result<Self> {
        let roots = Roots::load(roots, |store, revoked| {
            let builder = WebPkiClientVerifier::builder_with_provider(store, ca_flag::provider());
            builder.with_crls(revoked).allow_unknown_revocation_status().build()
        })?;
        Ok(Self { roots })
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.roots.chains.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let cleared = ca_flag::cleared(certificate);
        let shown = cleared.as_ref().unwrap_or(certificate);
        let chain = self.roots.chains.verify_client_cert(shown, intermediates, now);
        self.roots.judge(certificate, now, chain.map(drop))?;
        Ok(ClientCertVerified::assertion())
    }

    verify_signatures!();
}
