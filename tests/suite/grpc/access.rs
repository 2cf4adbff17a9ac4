//! TLS and mutual TLS.

use crate::relay::certificates::Identity;
use crate::support::{Daemon, Finished, client_sim, jitstat, run};

/// What `client-sim` and `jitstat` make of the daemon with these TLS flags.
fn record_and_read(daemon: &Daemon, flags: &[&str]) -> [Finished; 2] {
    [
        run(client_sim().args(["--server", &daemon.grpc(), "--count", "1"]).args(flags)),
        run(jitstat().args(["report", &format!("grpc://{}", daemon.grpc())]).args(flags)),
    ]
}

#[test]
fn with_mutual_tls_only_a_valid_certificate_records_or_reads() {
    let (ca, other_ca) = (Identity::self_signed(), Identity::self_signed());
    let (server, member, stranger) =
        (ca.issue(&["127.0.0.1"]), ca.issue(&["jvm"]), other_ca.issue(&["jvm"]));
    let daemon = Daemon::start(&[
        "--grpc-tls-cert",
        &server.cert,
        "--grpc-tls-key",
        &server.key,
        "--grpc-client-ca",
        &ca.cert,
    ]);

    for flags in [
        &[][..],
        &["--tls-ca", &ca.cert],
        &["--tls-ca", &ca.cert, "--tls-cert", &stranger.cert, "--tls-key", &stranger.key],
    ] {
        for finished in record_and_read(&daemon, flags) {
            assert_eq!(finished.refused("--tls-").stdout, "");
        }
    }
    let [recorded, read] = record_and_read(
        &daemon,
        &["--tls-ca", &ca.cert, "--tls-cert", &member.cert, "--tls-key", &member.key],
    );
    recorded.exited(0);
    let summary = read.success();
    assert!(
        summary.contains(", 1 compilation,") && summary.contains("failed TLS handshakes: 6"),
        "{summary}"
    );
}

#[test]
fn a_client_checks_the_daemons_certificate_and_name() {
    let (ca, other_ca) = (Identity::self_signed(), Identity::self_signed());
    let server = ca.issue(&["jitstat.example"]);
    let daemon = Daemon::start(&["--grpc-tls-cert", &server.cert, "--grpc-tls-key", &server.key]);
    for flags in [
        &["--tls-ca", &ca.cert][..],
        &["--tls-ca", &other_ca.cert, "--tls-name", "jitstat.example"],
    ] {
        for finished in record_and_read(&daemon, flags) {
            finished.refused("TLS with");
        }
    }
    for finished in
        record_and_read(&daemon, &["--tls-ca", &ca.cert, "--tls-name", "jitstat.example"])
    {
        finished.exited(0);
    }
}

#[test]
fn listening_beyond_loopback_without_tls_is_warned_of() {
    let warning = "reachable beyond loopback without TLS";
    assert!(Daemon::start(&["--listen", "0.0.0.0:0"]).stop().stderr.contains(warning));
    assert!(!Daemon::start(&[]).stop().stderr.contains(warning));
}
