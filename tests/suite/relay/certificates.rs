//! Certificates made on the spot.

use std::fs;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, SerialNumber, date_time_ymd,
};
use tempfile::TempDir;

/// A certificate and its key, in PEM files that last as long as it does.
pub struct Identity {
    /// The path of the certificate.
    pub cert: String,
    /// The path of the key.
    pub key: String,
    params: CertificateParams,
    pair: KeyPair,
    _directory: TempDir,
}

impl Identity {
    /// What OpenJ9's manual has users make: marked as a CA, and named for no real host. It can
    /// also [`issue`](Self::issue) others.
    pub fn self_signed() -> Self {
        Self::self_signed_during(2000, 2999)
    }

    pub fn self_signed_during(first_year: i32, last_year: i32) -> Self {
        let mut params = params(&[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_before = date_time_ymd(first_year, 1, 1);
        params.not_after = date_time_ymd(last_year, 12, 31);
        Self::new(params, None)
    }

    /// A certificate for these host names or addresses, good for a server or a client.
    pub fn issue(&self, names: &[&str]) -> Self {
        Self::new(params(names), Some(self))
    }

    /// Like [`issue`](Self::issue), but marked as a CA, as `openssl req -x509 -CA` does.
    pub fn issue_as_ca(&self, names: &[&str], last_year: i32) -> Self {
        let mut params = params(names);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(1));
        params.not_after = date_time_ymd(last_year, 12, 31);
        Self::new(params, Some(self))
    }

    /// A revocation list, as PEM.
    pub fn revoke(&self, issued: &Self) -> String {
        let (past, future) = (date_time_ymd(2001, 1, 1), date_time_ymd(2999, 1, 1));
        let list = rcgen::CertificateRevocationListParams {
            this_update: past,
            next_update: future,
            crl_number: SerialNumber::from(1),
            issuing_distribution_point: None,
            revoked_certs: vec![rcgen::RevokedCertParams {
                serial_number: issued.params.serial_number.clone().unwrap(),
                revocation_time: past,
                reason_code: None,
                invalidity_date: None,
            }],
            key_identifier_method: rcgen::KeyIdMethod::Sha256,
        };
        list.signed_by(&self.issuer()).unwrap().pem().unwrap()
    }

    fn issuer(&self) -> Issuer<'_, &KeyPair> {
        Issuer::from_params(&self.params, &self.pair)
    }

    fn new(params: CertificateParams, issuer: Option<&Self>) -> Self {
        let pair = KeyPair::generate().unwrap();
        let certificate = match issuer {
            Some(issuer) => params.signed_by(&pair, &issuer.issuer()),
            None => params.self_signed(&pair),
        };
        let directory = TempDir::new().unwrap();
        let [cert, key] =
            ["cert.pem", "key.pem"].map(|name| directory.path().join(name).display().to_string());
        fs::write(&cert, certificate.unwrap().pem()).unwrap();
        fs::write(&key, pair.serialize_pem()).unwrap();
        Self { cert, key, params, pair, _directory: directory }
    }
}

fn params(names: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(names.iter().map(|&name| name.to_owned()).collect::<Vec<_>>())
            .unwrap();
    let serial = fastrand::u64(1..);
    params.serial_number = Some(serial.into());
    params.distinguished_name.push(DnType::CommonName, format!("test {serial}"));
    params
}
