//! TLS between network namespaces, with OpenSSL at both ends.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use super::encrypted::{totals, totals_of};
use super::network::Namespace;
use super::*;
use crate::production::get;
use crate::relay::certificates::Identity;
use crate::support::{Daemon, Process, eventually, expected_table};

/// A client at 192.0.2.1 and a server at 192.0.2.2.
fn linked() -> [Namespace; 2] {
    let [client, server] = [(); 2].map(|()| Namespace::new());
    client.link(&server, "wire", "192.0.2");
    [client, server]
}

/// Those of `tiny`, and then sizes around the multiples of a full record.
fn rows() -> Vec<SeenRow> {
    let edges = [16_380, 16_384, 16_388, 32_768, 16, 49_152, 1 << 20, 36, 52, 232, 65_540, 16_384];
    let edges =
        ["client", "server"].into_iter().cycle().zip(edges).map(|(sender, bytes)| SeenRow {
            time_us: None,
            client: 1,
            connection: 99,
            message: (sender.to_owned(), String::new(), bytes),
        });
    tiny_trace().into_iter().chain(edges).collect()
}

fn play([client, server]: &[Namespace; 2], rows: &[SeenRow], cipher: &str) {
    let (identity, file) = (Identity::self_signed(), tempfile::NamedTempFile::new().unwrap());
    let line = |row: &SeenRow| format!("{} {} {}\n", row.connection, row.message.0, row.message.2);
    fs::write(&file, String::from_iter(rows.iter().map(line))).unwrap();
    let peer = |side| {
        let mut python = Command::new("python3");
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/capture/tls_peer.py"));
        python.args([side, "192.0.2.2", &identity.cert, &identity.key, cipher]);
        Process::spawn(python.stdin(File::open(&file).unwrap()).stderr(Stdio::piped()))
    };
    let serving = server.within(|| peer("server"));
    serving.logged("listening");
    client.within(|| peer("client")).wait().exited(0);
    serving.wait().exited(0);
}

fn watch(namespace: &Namespace) -> Daemon {
    namespace.watch("any", &["--listen", "0", "--metrics", "38701"])
}

#[test]
#[ignore = "needs root, iproute2 and python3"]
fn tls_gives_exact_totals_at_both_ends_straight_away() {
    let ciphers = ["default", "ECDHE-ECDSA-AES256-GCM-SHA384", "ECDHE-ECDSA-CHACHA20-POLY1305"];
    for (cipher, offloads) in ciphers.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let ends = linked();
        for end in ends.iter().filter(|_| !offloads) {
            end.run("ip link set wire gso_max_segs 1");
        }
        let daemons = ends.each_ref().map(watch);
        play(&ends, &rows(), cipher);
        for (namespace, daemon) in ends.iter().zip(daemons) {
            let snapshot = namespace.within(|| daemon.snapshot());
            assert_eq!(totals(&snapshot), totals_of(&rows()), "{cipher}, {offloads}");
            assert_eq!(snapshot.losses, [].into());
            assert_eq!(snapshot.clients[0].address.as_deref(), Some("192.0.2.1"));
            let metrics = namespace.within(|| get(&daemon, "/metrics").text().to_owned());
            let count = totals(&snapshot)[0].0;
            assert!(metrics.contains(&format!("type=\"(encrypted)\"}} {count}\n")), "{metrics}");
            assert!(metrics.contains("jitstat_encrypted_round_trip_seconds_bucket"));
            assert!(!metrics.contains("jitstat_compilation"), "{metrics}");
            let log = daemon.stop().exited(0).stderr;
            assert!(
                log.contains("a JITServer at 192.0.2.2:38400") && !log.contains("WARN"),
                "{log}"
            );
        }
    }
}

#[test]
#[ignore = "needs root, iproute2 and python3"]
fn a_cipher_that_pads_gives_no_sizes_and_says_so() {
    let ends = linked();
    let daemon = watch(&ends[1]);
    play(&ends, &tiny_trace()[..200], "ECDHE-ECDSA-AES128-SHA");
    let snapshot = ends[1].within(|| daemon.snapshot());
    assert_eq!(snapshot.total.messages(), 0);
    assert_eq!(snapshot.losses, [("undecoded_connections".to_owned(), 1)].into());
    daemon.process.logged("a CBC cipher");
}

#[test]
#[ignore = "needs root, iproute2 and socat"]
fn sidecars_that_add_tls_leave_the_table_as_it_is() {
    let ([client, server], identity) = (linked(), Identity::self_signed());
    let sidecar = |namespace: &Namespace, listen: &str, connect: &str| {
        let mut socat = Command::new("socat");
        socat.args(["-d", "-d", &format!("{listen},fork,nodelay"), &format!("{connect},nodelay")]);
        let process = namespace.within(|| Process::spawn(socat.stderr(Stdio::piped())));
        process.logged("listening on");
        process
    };
    let Identity { cert, key, .. } = &identity;
    let accept = format!("OPENSSL-LISTEN:38400,cert={cert},key={key},verify=0");
    let _sidecars = [
        sidecar(&client, "TCP-LISTEN:38400", "OPENSSL:192.0.2.2:38400,verify=0"),
        sidecar(&server, &accept, "TCP:127.0.0.1:39000"),
    ];
    let daemons = [(&client, watch(&client)), (&server, watch(&server))];
    client.play(&tiny(), "127.0.0.1:38400", &server.listen(39000));
    for (namespace, daemon) in daemons {
        eventually("the closes", || {
            (namespace.within(|| daemon.snapshot()).open_connections == 0).then_some(())
        });
        let finished = daemon.stop().exited(0);
        assert_eq!(finished.stdout, expected_table(data("tiny/server.log")), "{}", finished.stderr);
        assert!(!finished.stderr.contains("WARN"), "{}", finished.stderr);
    }
}
