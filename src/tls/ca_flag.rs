//! Verifies the chain of a peer whose own certificate is marked as a CA.
//!
//! `openssl req -x509 -CA` makes such certificates and OpenJ9 accepts them, but rustls stops at the
//! mark. So rustls is shown a copy with the mark cleared, and its check of the signature puts the
//! mark back. Every other check (dates, usage, name constraints, revocation) stays rustls's own, and
//! a cleared mark can only take rights away.

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
};
use x509_cert::der::asn1::OctetString;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::BasicConstraints;
use x509_cert::{Certificate, TbsCertificate};

/// The copy to verify, if the certificate is marked as a CA and was issued by another.
pub fn cleared(certificate: &CertificateDer<'_>) -> Option<CertificateDer<'static>> {
    let mut copy = Certificate::from_der(certificate).ok()?;
    let fields = &mut copy.tbs_certificate;
    if fields.issuer == fields.subject {
        return None;
    }
    set_flag(fields, false)?;
    copy.to_der().ok().map(Into::into)
}

/// Its signature algorithms also take what [`cleared`] makes.
pub fn provider() -> Arc<CryptoProvider> {
    static ALGORITHMS: LazyLock<Vec<RestoringFlag>> = LazyLock::new(|| {
        let all = aws_lc_rs::default_provider().signature_verification_algorithms.all;
        all.iter().copied().map(RestoringFlag).collect()
    });
    static ALL: LazyLock<Vec<&dyn SignatureVerificationAlgorithm>> =
        LazyLock::new(|| ALGORITHMS.iter().map(|algorithm| algorithm as _).collect());
    let mut provider = aws_lc_rs::default_provider();
    provider.signature_verification_algorithms.all = &ALL;
    Arc::new(provider)
}

/// `None` unless the flag was spelt out with the other value.
fn set_flag(fields: &mut TbsCertificate, is_ca: bool) -> Option<()> {
    let mut extensions = fields.extensions.iter_mut().flatten();
    let value = &mut extensions.find(|it| it.extn_id == BasicConstraints::OID)?.extn_value;
    let (old, new) = if is_ca { (0, 0xff) } else { (0xff, 0) };
    let mut bytes = value.as_bytes().to_vec();
    // A SEQUENCE that starts with a BOOLEAN.
    let [0x30, _, 1, 1, flag, ..] = &mut bytes[..] else { return None };
    if *flag != old {
        return None;
    }
    *flag = new;
    *value = OctetString::new(bytes).ok()?;
    Some(())
}

#[derive(Debug)]
struct RestoringFlag(&'static dyn SignatureVerificationAlgorithm);

impl SignatureVerificationAlgorithm for RestoringFlag {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        self.0.verify_signature(key, message, signature).or_else(|_| {
            let mut fields = TbsCertificate::from_der(message).map_err(|_| InvalidSignature)?;
            let original = set_flag(&mut fields, true).and_then(|()| fields.to_der().ok());
            self.0.verify_signature(key, &original.ok_or(InvalidSignature)?, signature)
        })
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0.signature_alg_id()
    }
}
