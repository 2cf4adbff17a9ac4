//! Reads certificates and keys from PEM files, and says what is wrong with one that will not do.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use jitstat_core::fmt::{printable, quoted};
use rustls::CertificateError;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, PrivateKeyDer, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use x509_cert::der::{Decode, Encode};
use x509_cert::time::Time;

use super::{date, provider};

/// A system's whole bundle of roots is about 200 KiB.
const LARGEST_FILE: u64 = 16 << 20;

pub struct PemFile {
    /// The path, fit for a message.
    pub name: String,
    text: String,
}

impl PemFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let name = printable(&path.to_string_lossy()).into_owned();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        if bytes.len() as u64 > LARGEST_FILE {
            bail!("{name} is over {} MiB, too large for a PEM file", LARGEST_FILE >> 20);
        }
        Ok(Self { name, text: tidy(bytes) })
    }

    /// At least one.
    pub fn certificates(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let certificates = self.sections()?;
        if certificates.is_empty() {
            bail!("{} holds no certificate{}", self.name, self.hint());
        }
        Ok(certificates)
    }

    pub fn revocation_lists(&self) -> anyhow::Result<Vec<CertificateRevocationListDer<'static>>> {
        self.sections()
    }

    fn private_key(&self) -> anyhow::Result<PrivateKeyDer<'static>> {
        let name = &self.name;
        if self.text.contains("BEGIN ENCRYPTED PRIVATE KEY")
            || self.text.contains("Proc-Type: 4,ENCRYPTED")
        {
            bail!(
                "the key in {name} is encrypted; make a plain copy with `openssl pkey -in {name} -out plain.pem`"
            );
        }
        let first = self.sections()?.into_iter().next();
        first.ok_or_else(|| anyhow!("{name} holds no private key{}", self.hint()))
    }

    fn sections<T: PemObject>(&self) -> anyhow::Result<Vec<T>> {
        T::pem_slice_iter(self.text.as_bytes()).collect::<Result<_, _>>().map_err(|error| {
            let problem = match error {
                pem::Error::MissingSectionEnd { .. } => {
                    "a BEGIN line has no END line, so it may be cut short"
                }
                pem::Error::IllegalSectionStart { .. } => {
                    "a BEGIN line does not end in five dashes"
                }
                _ => "the text between BEGIN and END is not base64",
            };
            anyhow!("{} is damaged: {problem}", self.name)
        })
    }

    /// What the file holds instead of what was wanted.
    fn hint(&self) -> String {
        let label = self
            .text
            .lines()
            .find_map(|line| line.strip_prefix("-----BEGIN ")?.strip_suffix("-----"));
        match label {
            Some(label) => {
                format!(", only {}; is it the right file?", quoted(label))
            }
            None if self.text.trim().is_empty() => ": it is empty".to_owned(),
            None => {
                ": it is not PEM, which has -----BEGIN lines; openssl converts DER and PKCS #12"
                    .to_owned()
            }
        }
    }
}

/// Undoes what editors and YAML do to text: UTF-16, byte order marks, line endings, indentation.
fn tidy(mut bytes: Vec<u8>) -> String {
    // PEM is ASCII, so nothing else carries meaning in any of these encodings.
    bytes.retain(|&byte| byte.is_ascii() && byte != 0);
    String::from_utf8_lossy(&bytes)
        .split(['\n', '\r'])
        .flat_map(|line| [line.trim(), "\n"])
        .collect()
}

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

/// A certificate and its key, checked before anyone connects.
pub fn load_identity(cert: &Path, key: &Path) -> anyhow::Result<Arc<SingleCertAndKey>> {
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
    let Ok(signer) = provider().key_provider.load_private_key(key.private_key()?) else {
        bail!(
            "the key in {} is damaged or of an unsupported kind; use RSA of 2048 bits or more, \
             ECDSA (P-256, P-384, P-521) or Ed25519",
            key.name
        );
    };
    if signer.public_key().is_some_and(|public_key| public_key != leaf.public_key) {
        bail!("the key in {} does not match the first certificate in {}", key.name, cert.name);
    }
    Ok(Arc::new(CertifiedKey::new(chain, signer).into()))
}
