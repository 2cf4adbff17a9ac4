//! Which PEM files are taken, and which peers are trusted. The handshakes run in memory.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jitstatd::tls;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection,
    SupportedProtocolVersion,
};

use super::certificates::Identity;

fn handshake(client: ClientConfig, server: ServerConfig) -> Result<(), String> {
    let name = tls::server_name("127.0.0.1").unwrap();
    let mut from = Connection::from(ClientConnection::new(Arc::new(client), name).unwrap());
    let mut to = Connection::from(ServerConnection::new(Arc::new(server)).unwrap());
    while from.is_handshaking() || to.is_handshaking() {
        let mut flight = Vec::new();
        while from.wants_write() {
            from.write_tls(&mut flight).unwrap();
        }
        let mut rest = flight.as_slice();
        while !rest.is_empty() {
            to.read_tls(&mut rest).unwrap();
            to.process_new_packets().map_err(|error| tls::explain(&error))?;
        }
        std::mem::swap(&mut from, &mut to);
    }
    Ok(())
}

/// A server that shows any certificate and signs with any key.
fn unchecked_server(
    cert: &str,
    key: &str,
    version: &'static SupportedProtocolVersion,
) -> ServerConfig {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let key =
        provider.key_provider.load_private_key(PrivateKeyDer::from_pem_file(key).unwrap()).unwrap();
    let identity = CertifiedKey::new(vec![CertificateDer::from_pem_file(cert).unwrap()], key);
    let builder =
        ServerConfig::builder_with_provider(provider).with_protocol_versions(&[version]).unwrap();
    builder.with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
}

/// The verdict on a server, which must be the same under both versions of TLS.
fn verdict(roots: &str, host_name: Option<&str>, cert: &str, key: &str) -> Result<(), String> {
    let [old, new] = [&rustls::version::TLS12, &rustls::version::TLS13].map(|version| {
        handshake(
            tls::client_config(Path::new(roots), host_name, None).unwrap(),
            unchecked_server(cert, key, version),
        )
    });
    assert_eq!(old, new);
    new
}

#[track_caller]
fn assert_refused(verdict: Result<(), String>, reason: &str) {
    let error = verdict.unwrap_err();
    assert!(error.contains(reason), "{error}");
}

fn load(cert: &str, key: &str) -> Result<(), String> {
    tls::server_config(Path::new(cert), Path::new(key), None)
        .map(drop)
        .map_err(|error| format!("{error:#}"))
}

#[test]
fn a_certificate_in_the_roots_file_is_trusted_within_its_dates_and_with_its_key() {
    let own = |identity: &Identity| verdict(&identity.cert, None, &identity.cert, &identity.key);
    let (server, stranger) = (Identity::self_signed(), Identity::self_signed());
    assert_eq!(own(&server), Ok(()));
    assert_refused(
        own(&Identity::self_signed_during(2000, 2001)),
        "expired at 2001-12-31T00:00:00Z",
    );
    assert_refused(own(&Identity::self_signed_during(2998, 2999)), "not valid until 2998-01-01");
    assert_refused(
        verdict(&server.cert, None, &server.cert, &stranger.key),
        "a signature is wrong",
    );
    assert_refused(
        verdict(&server.cert, None, &stranger.cert, &stranger.key),
        "not itself in the roots file",
    );
}

#[test]
fn a_chain_is_verified_and_a_name_only_if_one_is_given() {
    let (ca, other) = (Identity::self_signed(), Identity::self_signed());
    let server = ca.issue(&["jit.example"]);
    let judge = |roots: &Identity, name| verdict(&roots.cert, name, &server.cert, &server.key);
    for roots in [&ca, &server] {
        assert_eq!(judge(roots, None), Ok(()));
        assert_eq!(judge(roots, Some("jit.example")), Ok(()));
        assert_refused(judge(roots, Some("other.example")), "is not for other.example");
    }
    assert_refused(judge(&other, None), "neither it nor a CA that signed it");
}

#[test]
fn a_certificate_marked_as_a_ca_gets_every_check_of_an_ordinary_one() {
    let (ca, other) = (Identity::self_signed(), Identity::self_signed());
    let [good, revoked, expired] =
        [2999, 2999, 2001].map(|it| ca.issue_as_ca(&["jit.example"], it));
    fs::write(&ca.cert, ca.revoke(&revoked) + &fs::read_to_string(&ca.cert).unwrap()).unwrap();
    let judge = |shown: &Identity, name| verdict(&ca.cert, name, &shown.cert, &shown.key);
    assert_eq!(judge(&good, None), Ok(()));
    assert_eq!(judge(&good, Some("jit.example")), Ok(()));
    assert_refused(judge(&good, Some("other.example")), "is not for other.example");
    assert_refused(judge(&revoked, None), "revoked");
    assert_refused(judge(&expired, None), "expired at 2001");
    assert_refused(judge(&other.issue_as_ca(&[], 2999), None), "neither it nor a CA");
    assert_refused(verdict(&ca.cert, None, &good.cert, &other.key), "a signature is wrong");

    let mut altered = CertificateDer::from_pem_file(&good.cert).unwrap().to_vec();
    let name = altered.windows(3).position(|it| it == b"jit").unwrap();
    altered[name] = b'k';
    let pem = BASE64_STANDARD.encode(altered);
    fs::write(
        &good.cert,
        format!("-----BEGIN CERTIFICATE-----\n{pem}\n-----END CERTIFICATE-----\n"),
    )
    .unwrap();
    assert_refused(judge(&good, None), "a signature is wrong");
}

#[test]
fn revocation_lists_in_the_roots_file_are_obeyed() {
    let ca = Identity::self_signed();
    let (good, revoked) = (ca.issue(&[]), ca.issue(&[]));
    fs::write(&ca.cert, ca.revoke(&revoked) + &fs::read_to_string(&ca.cert).unwrap()).unwrap();
    assert_eq!(verdict(&ca.cert, None, &good.cert, &good.key), Ok(()));
    assert_refused(verdict(&ca.cert, None, &revoked.cert, &revoked.key), "revoked");
}

#[test]
fn mutual_tls_takes_only_clients_that_the_file_vouches_for() {
    let (server, ca) = (Identity::self_signed(), Identity::self_signed());
    let connect = |client: Option<&Identity>| {
        let identity = client.map(|client| (Path::new(&client.cert), Path::new(&client.key)));
        handshake(
            tls::client_config(Path::new(&server.cert), None, identity).unwrap(),
            tls::server_config(
                Path::new(&server.cert),
                Path::new(&server.key),
                Some(Path::new(&ca.cert)),
            )
            .unwrap(),
        )
    };
    assert_eq!(connect(Some(&ca.issue(&[]))), Ok(()));
    assert_eq!(connect(Some(&ca)), Ok(()));
    assert_eq!(connect(Some(&ca.issue_as_ca(&[], 2999))), Ok(()));
    assert_refused(connect(Some(&server.issue(&[]))), "not trusted");
    assert_refused(connect(None), "no certificate");
}

#[test]
fn pem_survives_editors() {
    let server = Identity::self_signed();
    let both =
        fs::read_to_string(&server.key).unwrap() + &fs::read_to_string(&server.cert).unwrap();
    let variants = [
        format!("\u{feff}{}", both.replace('\n', "\r\n")).into_bytes(),
        format!("Bag Attributes: é\n  {}", both.replace('\n', " \n  ")).into_bytes(),
        both.trim_end().replace('\n', "\r").into_bytes(),
        format!("\u{feff}{both}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for variant in variants {
        fs::write(&server.cert, variant).unwrap();
        assert_eq!(load(&server.cert, &server.cert), Ok(()));
    }
}

#[test]
fn a_wrong_file_is_named_with_its_fault() {
    let (server, other) = (Identity::self_signed(), Identity::self_signed_during(2000, 2001));
    assert_refused(
        load(&server.key, &server.cert),
        "key.pem holds no certificate, only \"PRIVATE KEY\"",
    );
    assert_refused(
        load(&server.cert, &server.cert),
        "cert.pem holds no private key, only \"CERTIFICATE\"",
    );
    assert_refused(load(&server.cert, &other.key), "does not match");
    assert_refused(load(&other.cert, &other.key), "expired at 2001");
    assert_refused(load(&format!("{}.missing", server.cert), &server.key), "cannot read");
    let key = fs::read_to_string(&server.key).unwrap();
    let padded = |size: usize| key.clone() + &" ".repeat(size - key.len());
    for (text, fault) in [
        (key.replace("PRIVATE", "ENCRYPTED PRIVATE"), "is encrypted"),
        (key[..100].to_owned(), "cut short"),
        (String::new(), "it is empty"),
        ("0\u{82}".to_owned(), "not PEM"),
        (padded(64 << 20), "over 16 MiB"),
    ] {
        fs::write(&server.key, text).unwrap();
        assert_refused(load(&server.cert, &server.key), fault);
    }
    fs::write(&server.key, padded(16 << 20)).unwrap();
    assert_eq!(load(&server.cert, &server.key), Ok(()));
}

#[test]
#[ignore = "needs openssl"]
fn files_made_by_openssl_work() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name).display().to_string();
    let openssl = |arguments: &str| {
        let output = Command::new("openssl")
            .args(arguments.split(' '))
            .current_dir(&directory)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    openssl("genrsa -traditional -out key.pem 2048");
    openssl("req -new -x509 -sha256 -key key.pem -out cert.pem -days 365 -subj /CN=nowhere");
    let (cert, key) = (path("cert.pem"), path("key.pem"));
    assert_eq!(load(&cert, &key), Ok(()));
    assert_eq!(verdict(&cert, None, &cert, &key), Ok(()));

    openssl(
        "req -new -x509 -key key.pem -CA cert.pem -CAkey key.pem -out marked.pem -subj /CN=jit",
    );
    assert_eq!(verdict(&cert, None, &path("marked.pem"), &key), Ok(()));

    // Before OpenSSL 3.2, signing a request without extensions makes a version 1 certificate.
    openssl("req -new -key key.pem -out request.pem -subj /CN=old");
    openssl("x509 -req -in request.pem -CA cert.pem -CAkey key.pem -set_serial 1 -out old.pem");
    let old = path("old.pem");
    let connect = |roots: &str| {
        let server = tls::server_config(Path::new(&old), Path::new(&key), None).unwrap();
        handshake(tls::client_config(Path::new(roots), None, None).unwrap(), server)
    };
    assert_eq!(connect(&old), Ok(()));
    if let Err(error) = connect(&cert) {
        assert!(error.contains("version 1"), "{error}");
    }

    openssl("rsa -traditional -in key.pem -aes128 -passout pass:secret -out locked.pem");
    assert_refused(load(&cert, &path("locked.pem")), "is encrypted");
}
