//! A certificate and its key, checked before anyone connects.

use std::path::Path;

use anyhow::{anyhow, bail};
use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer, UnixTime};
use rustls::sign::CertifiedKey;
use x509_cert::der::{Decode, Encode};
use x509_cert::time::Time;

use super::explain::date;
use super::pem::PemFile;

/// What is needed of a certificate that rustls will not look into: a CA's, or one of version 1.
pub struct Leaf {
    not_before: UnixTime,
    not_after: UnixTime,
    pub public_key: SubjectPublicKeyInfoDer<'static>,
    pub is_version_1: bool,
}

impl Leaf {
    pub fn parse(certificate: &CertificateDer<'_>) -> Result<Self, CertificateError> {
        let parse = || {
            let fields = x509_cert::Certificate::from_der(certificate)?.tbs_certificate;
            let unix = |time: Time| UnixTime::since_unix_epoch(time.to_unix_duration());
            Ok(Self {
                not_before: unix(fields.validity.not_before),
                not_after: unix(fields.validity.not_after),
                public_key: fields.subject_public_key_info.to_der()?.into(),
                is_version_1: fields.version == x509_cert::Version::V1,
            })
        };
        parse().map_err(|_: x509_cert::der::Error| CertificateError::BadEncoding)
    }

    pub fn check_dates(&self, time: UnixTime) -> Result<(), CertificateError> {
        if time < self.not_before {
            return Err(CertificateError::NotValidYetContext { time, not_before: self.not_before });
        }
        if time > self.not_after {
            return Err(CertificateError::ExpiredContext { time, not_after: self.not_after });
        }
        Ok(())
    }
}

pub fn load(cert: &Path, key: &Path) -> anyhow::Result<CertifiedKey> {
    let (cert, key) = (PemFile::read(cert)?, PemFile::read(key)?);
    let chain = cert.certificates()?;
    let leaf = chain.first().and_then(|first| Leaf::parse(first).ok());
    let leaf = leaf.ok_or_else(|| anyhow!("the first certificate in {} is damaged", cert.name))?;
    if UnixTime::now() > leaf.not_after {
        bail!(
            "the certificate in {} expired at {}, so peers would refuse it; renew it",
            cert.name,
            date(leaf.not_after)
        );
    }
    let signer = rustls::crypto::aws_lc_rs::default_provider()
        .key_provider
        .load_private_key(key.private_key()?)
        .map_err(|_| {
            anyhow!(
                "the key in {} is damaged or of an unsupported kind; use RSA of 2048 bits or more, \
             ECDSA (P-256, P-384, P-521) or Ed25519",
                key.name
            )
        })?;
    if signer.public_key().is_some_and(|public_key| public_key != leaf.public_key) {
        bail!("the key in {} does not match the first certificate in {}", key.name, cert.name);
    }
    Ok(CertifiedKey::new(chain, signer))
}
