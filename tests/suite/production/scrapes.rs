//! The metrics port.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use jitstat_core::formats::snapshot;
use jitstat_core::snapshot::SIZES_MEASURED;
use prometheus_client::encoding::prometheus_protobuf::prometheus_data_model::MetricFamily;
use prost::Message;

use super::{
    FREE_PORT, TINY_MESSAGES, connect, get, jitstatd_under, read_snapshot, replay_tiny, request,
};
use crate::support::{Daemon, client_sim, data, eventually, expected_table, jitstatd, run};

/// An eighth of the open files that `daemon` may have.
const MAX_CONNECTIONS: usize = 128;

fn daemon() -> Daemon {
    let mut command = jitstatd_under(&["sh", "-c", r#"ulimit -n 1024 && exec "$@""#, "sh"]);
    Daemon::spawn(command.args(["--metrics", FREE_PORT, "--tracepoints", "http"]))
}

/// Its scrape is far larger than a socket's buffers, since each backslash becomes four.
fn daemon_with_long_names() -> Daemon {
    let (daemon, trace) = (daemon(), tempfile::NamedTempFile::new().unwrap());
    let name = "\\".repeat(250);
    let rows = (0..4000).map(|n| format!("client\t{n}{name}\t8\nserver\t{n}{name}\t8\n"));
    std::fs::write(&trace, format!("sender\ttype\tbytes\n{}", String::from_iter(rows))).unwrap();
    daemon.replay(&trace);
    daemon
}

#[test]
fn the_counters_equal_the_table_that_openj9_printed() {
    let daemon = daemon();
    replay_tiny(&daemon);
    let reply = get(&daemon, "/metrics");
    for (sender, log) in [("client", "tiny/server.log"), ("server", "tiny/client.log")] {
        for row in expected_table(data(log)).lines().filter(|line| line.starts_with('#')) {
            let cells: Vec<_> = row.split_whitespace().collect();
            let labels = format!("{{sender=\"{sender}\",type=\"{}\"}}", cells.last().unwrap());
            let is = |name: &str, cell: &str| {
                assert_eq!(reply.sum(&format!("{name}{labels}")), cell.parse::<f64>().unwrap());
            };
            is("jitstat_messages_total", cells[1]);
            if SIZES_MEASURED {
                is("jitstat_message_bytes_total", cells[6]);
            }
        }
    }
    assert_eq!(reply.sum("jitstat_messages_total"), TINY_MESSAGES as f64);
    assert_eq!(reply.text().contains("jitstat_message_size_bytes"), SIZES_MEASURED);
    if cfg!(target_os = "linux") {
        assert!(reply.sum("process_resident_memory_bytes") > 1e6);
    }
}

#[test]
fn the_content_type_matches_the_body() {
    let daemon = daemon();
    let scrape = |accept: &str| request(daemon.address("metrics"), "GET", "/metrics", accept);

    let text = scrape("");
    assert_eq!(text.header("content-type"), Some("text/plain; version=0.0.4; charset=utf-8"));
    assert!(text.text().contains("# TYPE jitstat_losses_total counter\n"));
    assert!(!text.text().contains("# EOF"));

    let prometheus_3 = "Accept: application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.5,\
        application/openmetrics-text;version=0.0.1;q=0.4,text/plain;version=1.0.0;escaping=allow-utf-8;q=0.3,\
        text/plain;version=0.0.4;q=0.2,*/*;q=0.1\r\n";
    let open = scrape(prometheus_3);
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    assert_eq!(open.header("content-type"), Some(content_type));
    assert!(open.text().contains("# TYPE jitstat_losses counter\n"));
    assert!(open.text().ends_with("# EOF\n"));

    let content_type = "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited";
    let protobuf = scrape(&format!("{prometheus_3}Accept: {content_type};q=0.6\r\n"));
    assert_eq!(protobuf.header("content-type"), Some(content_type));
    let (mut rest, mut names) = (&protobuf.body[..], Vec::new());
    while !rest.is_empty() {
        names.push(MetricFamily::decode_length_delimited(&mut rest).unwrap().name);
    }
    assert!(names.contains(&"jitstat_losses_total".to_owned()), "{names:?}");
}

#[test]
fn each_path_and_method_has_its_answer() {
    let daemon = daemon();
    replay_tiny(&daemon);
    assert_eq!(get(&daemon, "/healthz").text(), "ok\n");
    assert_eq!(get(&daemon, "/metrics?job=x").status, 200);
    assert_eq!(get(&daemon, "/metrics/").status, 404);

    let download = get(&daemon, "/snapshot");
    assert_eq!(download.header("content-type"), Some("application/json"));
    let snapshot = snapshot::read(&download.body[..], u64::MAX).unwrap();
    assert_eq!((snapshot.total.messages(), snapshot.clients.len()), (TINY_MESSAGES, 1));

    let page = get(&daemon, "/");
    assert_eq!(page.header("content-type"), Some("text/html; charset=utf-8"));
    assert!(page.text().contains("compilationRequest"));

    let head = request(daemon.address("metrics"), "HEAD", "/healthz", "");
    assert_eq!((head.status, head.header("content-length"), head.text()), (200, Some("3"), ""));
    let post = request(daemon.address("metrics"), "POST", "/metrics", "Content-Length: 0\r\n");
    assert_eq!((post.status, post.header("allow")), (405, Some("GET, HEAD")));
}

#[test]
fn scrapes_at_once_all_get_current_figures() {
    let daemon = daemon();
    assert!(!get(&daemon, "/metrics").text().contains("jitstat_messages_total"));
    replay_tiny(&daemon);
    let scrape = || get(&daemon, "/metrics").sum("jitstat_messages_total");
    thread::scope(|scope| {
        for scraper in [(); 32].map(|()| scope.spawn(scrape)) {
            assert_eq!(scraper.join().unwrap(), TINY_MESSAGES as f64);
        }
    });
}

#[test]
fn idle_peers_delay_nothing_and_give_way() {
    let daemon = daemon();
    let idle = |count| Vec::from_iter((0..count).map(|_| connect(daemon.address("metrics"))));
    let mut peers = idle(MAX_CONNECTIONS - 1);
    assert_eq!(get(&daemon, "/healthz").status, 200);
    daemon.process.logged("/healthz");
    assert!(!daemon.process.stderr().contains("gave way"));

    peers.extend(idle(2 * MAX_CONNECTIONS));
    peers.last_mut().unwrap().write_all(b"GET /metrics HTTP/1.1\r\nHost: slo").unwrap();
    replay_tiny(&daemon);
    assert_eq!(get(&daemon, "/metrics").sum("jitstat_messages_total"), TINY_MESSAGES as f64);
    daemon.process.logged("gave way");
    peers[0].read_to_end(&mut Vec::new()).unwrap();
    daemon.stop().exited(0);
}

#[test]
fn a_scrape_does_not_give_way_to_newer_connections() {
    let daemon = daemon_with_long_names();
    let mut scrape = connect(daemon.address("metrics"));
    scrape
        .write_all(b"GET /metrics HTTP/1.0\r\nAccept: application/openmetrics-text\r\n\r\n")
        .unwrap();
    scrape.read_exact(&mut [0]).unwrap();

    let _peers = Vec::from_iter((0..MAX_CONNECTIONS).map(|_| connect(daemon.address("metrics"))));
    daemon.process.logged("gave way");
    let mut rest = String::new();
    scrape.read_to_string(&mut rest).unwrap();
    assert!(rest.ends_with("# EOF\n"), "it was cut after {} bytes", rest.len());
}

#[test]
#[ignore = "waits out the 5 s that a request may take"]
fn a_peer_that_does_not_finish_its_request_is_closed() {
    let daemon = daemon();
    let mut peers = [(); 2].map(|()| connect(daemon.address("metrics")));
    peers[0].write_all(b"GET /metrics HTTP/1.1\r\nHost: slo").unwrap();
    for mut peer in peers {
        peer.read_to_end(&mut Vec::new()).unwrap();
    }
    daemon.process.logged("timeout");
}

#[test]
fn long_headers_are_read_and_endless_ones_are_not() {
    let daemon = daemon();
    let header = |length| format!("Cookie: {}\r\n", "c".repeat(length));
    assert_eq!(request(daemon.address("metrics"), "GET", "/healthz", &header(31_000)).status, 200);
    let endless = format!("GET /healthz HTTP/1.1\r\n{}", header(1 << 20));
    // The daemon may close before all of it is sent.
    let mut peer = connect(daemon.address("metrics"));
    let _ = peer.write_all(endless.as_bytes());
    daemon.process.logged("too large");
}

#[test]
#[ignore = "needs 30 s"]
fn a_scraper_that_does_not_read_is_closed() {
    let daemon = daemon_with_long_names();
    let mut stalled = connect(daemon.address("metrics"));
    stalled.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(get(&daemon, "/metrics").sum("jitstat_messages_total"), 8000.0);
    daemon.process.logged("did not take its reply in time");
}

#[test]
fn a_port_in_use_names_its_flag() {
    let taken = TcpListener::bind(FREE_PORT).unwrap();
    let address = taken.local_addr().unwrap().to_string();
    run(jitstatd().args(["--listen", FREE_PORT, "--metrics", &address])).refused("--metrics");
}

#[test]
fn on_loopback_it_answers_only_to_names_that_no_web_page_can_have() {
    let daemon = Daemon::start(&["--metrics", FREE_PORT]);
    let address = daemon.address("metrics");
    let status =
        |path, host: &str| request(address, "GET", path, &format!("Host: {host}\r\n")).status;
    for path in ["/", "/metrics", "/snapshot"] {
        for host in ["other.example", "localhost.other.example:80", "127.0.0.1.other.example"] {
            assert_eq!(status(path, host), 403, "{host}");
        }
        for host in [&address.to_string(), "localhost", "LOCALHOST:9999", "[::1]:9999", "192.0.2.1"]
        {
            assert_eq!(status(path, host), 200, "{host}");
        }
    }
    assert!(!daemon.stop().exited(0).stderr.contains("WARN"));
}

#[test]
fn metrics_count_from_the_start_of_the_process_whatever_was_resumed() {
    let folder = tempfile::tempdir().unwrap();
    let path = format!("{}/s.json", folder.path().display());
    let start = || {
        Daemon::start(&[
            "--metrics",
            FREE_PORT,
            "--metrics-clients",
            "9",
            "--snapshot",
            &path,
            "--resume",
            "--every",
            "10ms",
        ])
    };
    let killed = start();
    replay_tiny(&killed);
    eventually("a write", || (read_snapshot(&path).total.messages() > 0).then_some(()));
    drop(killed);

    let daemon = start();
    run(client_sim().args(["--server", &daemon.grpc(), "--count", "1", "--seed", "7"])).success();
    let (metrics, whole) = (get(&daemon, "/metrics"), daemon.snapshot());
    let own = &whole.clients[1];
    assert!(whole.total.messages() > own.tally.messages() && !whole.why_partial().is_empty());
    assert_eq!(metrics.sum("jitstat_messages_total"), own.tally.messages() as f64);
    assert_eq!(
        metrics.sum("jitstat_client_messages_total{client=\"2\""),
        own.tally.messages() as f64
    );
    assert_eq!(metrics.sum("jitstat_partial"), 0.0);
}
