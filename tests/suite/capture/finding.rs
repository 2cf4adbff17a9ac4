//! Telling JITServer's traffic from the rest.

use jitstat_core::catalog::Protocol;
use jitstat_core::observation::Level;
use jitstat_core::wire::{ByteOrder, Frame, Version};

use super::packets::{ACK, SYN};
use super::*;
use crate::support::{expected_table, jitstat, run};

const TLS_HELLO: &[u8] = b"\x16\x03\x01\x00\x18\x01\x00\x00\x10\x03\x03 some random bytes";
const HTTP_GET: &[u8] = b"GET /metrics HTTP/1.1\r\n\r\n";

/// A connection on which the ends take turns, the client first.
pub fn connection(client_port: u16, server_port: u16, turns: &[&[u8]]) -> Vec<Tcp> {
    let ends = [client_port, server_port].map(|port| ([10, 0, 0, 1], port).into());
    let (mut next, mut packets) = ([1000, 9000], Vec::new());
    let handshake = [(SYN, &[][..]), (SYN | ACK, &[][..])];
    let data = turns.iter().map(|&payload| (ACK, payload));
    for (index, (flags, payload)) in handshake.into_iter().chain(data).enumerate() {
        let (ours, theirs) = (index % 2, 1 - index % 2);
        let (from, to, sequence, ack) = (ends[ours], ends[theirs], next[ours], next[theirs]);
        let (time_us, clock, ip_id, payload) = (0, None, 0, payload.to_vec());
        next[ours] += payload.len() as u32 + u32::from(flags & SYN != 0);
        packets.push(Tcp { time_us, from, to, sequence, ack, flags, clock, ip_id, payload });
    }
    packets
}

fn request(minor: u16, id: u16, order: ByteOrder) -> Vec<u8> {
    let version = Version { protocol: Protocol { major: 1, minor }, java: 8 };
    Frame::request(id, 400, minor.into(), Level::Warm).stating(version).encode(order)
}

fn tiny_on(port: u16) -> Vec<Tcp> {
    let mut packets = tiny();
    for packet in &mut packets {
        packet.change_ends(|end| end.set_port(if end.port() == 38400 { port } else { end.port() }));
    }
    packets
}

fn on_ports(packets: &[Tcp], ports: &[u16]) -> Result<Reading, CaptureError> {
    let options = CaptureOptions { ports: ports.to_vec(), ..CaptureOptions::default() };
    Reading::with(&files::pcap(packets), &options, Limits::default())
}

fn client_types(reading: &Reading) -> Vec<(&str, u64)> {
    let table = reading.snapshot.total.from_client.as_ref().unwrap();
    table.types.iter().map(|(name, row)| (&**name, row.count)).collect()
}

#[test]
fn a_server_on_any_port_is_recognised_among_other_traffic() {
    let others = [
        connection(50_001, 443, &[TLS_HELLO, TLS_HELLO]),
        connection(38400, 80, &[HTTP_GET, HTTP_GET]),
        connection(50_002, 5432, &[&Frame::plain(8, 400).encode(ByteOrder::Little)]),
    ];
    Reading::of(&[others.concat(), tiny_on(9999), others.concat()].concat()).assert_is_tiny();
}

#[test]
fn a_first_request_is_recognised_in_any_pieces() {
    let packets = connection(50_000, 9999, &[&request(89, 8, ByteOrder::Big)]);
    for size in [1, 3, 15, 16] {
        let mut pieces: Vec<_> = packets.iter().flat_map(|packet| packet.split(size)).collect();
        pieces.swap(20, 21);
        assert_eq!(client_types(&Reading::of(&pieces)), [("compilationRequest", 1)], "{size}");
    }
}

#[test]
fn what_came_before_a_servers_first_request_is_counted_and_named() {
    let map_request = Frame::plain(233, 40).encode(ByteOrder::Little);
    for port in [38400, 9999] {
        let early = connection(50_000, port, &[&map_request]);
        let late = connection(50_001, port, &[&request(89, 8, ByteOrder::Little)]);
        let reading = Reading::of(&[early, late].concat());
        assert_eq!(client_types(&reading), [("AOTCacheMap_request", 1), ("compilationRequest", 1)]);
        assert_eq!(reading.notes(), "");
    }
}

#[test]
fn each_server_has_its_own_release_and_can_be_chosen() {
    let session = |port, minor, [request_id, terminate_id]: [u16; 2], order| {
        let code = Frame::plain(0, 64).encode(order);
        let terminate = Frame::plain(terminate_id, 16).encode(order);
        let first = connection(50_000, port, &[&request(minor, request_id, order), &code]);
        [first, connection(50_001, port, &[&terminate])]
    };
    let [old, old_end] = session(7000, 30, [5, 8], ByteOrder::Big);
    let [new, new_end] = session(38400, 89, [8, 11], ByteOrder::Little);
    let packets = [old, new, old_end, new_end].concat();
    let both = Reading::of(&packets);
    assert_eq!(client_types(&both), [("compilationRequest", 2), ("connectionTerminate", 2)]);
    assert!(both.notes().contains("several servers (10.0.0.1:7000, 10.0.0.1:38400)"));
    let chosen = on_ports(&packets, &[7000]).unwrap();
    assert_eq!(client_types(&chosen), [("compilationRequest", 1), ("connectionTerminate", 1)]);
}

#[test]
fn a_connection_that_began_earlier_is_followed_without_a_version() {
    let port = tiny()[0].client_port();
    let mut packets = tiny().split_off(10);
    packets.retain(|packet| packet.client_port() == port);
    let reading = Reading::of(&packets);
    let is_later_request =
        |row: &&SeenRow| row.connection == 1 && row.message.1 == "compilationRequest";
    let requests = tiny_trace()[1..].iter().filter(is_later_request).count() as u64;
    assert!(requests > 0);
    assert_eq!(reading.snapshot.total.compilations.as_ref().unwrap().requests(), requests);
    assert_eq!(reading.snapshot.clients[0].uid, Reading::of(&tiny()).snapshot.clients[0].uid);
    assert!(reading.notes().contains("--openj9"));
}

#[test]
fn finding_nothing_says_what_was_there_instead() {
    let tls = connection(50_000, 38400, &[TLS_HELLO, TLS_HELLO]);
    let midway = &tiny_on(9999)[10..40];
    let cases: [(&[Tcp], &[u16], &str); 6] = [
        (&[], &[], "it has no packets"),
        (&tls, &[], "port 38400 (58 B of TLS); its TLS has no records of the sizes"),
        (&connection(50_000, 8080, &[HTTP_GET]), &[], "port 8080 (25 B of HTTP)"),
        (&connection(50_000, 38400, &[]), &[], "port 38400 (no data)"),
        (midway, &[], "port is not 38400, give it with --capture-port"),
        (&tiny(), &[1234], "with TCP on port 38400"),
    ];
    for (packets, ports, words) in cases {
        let error = on_ports(packets, ports).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert!(!on_ports(midway, &[9999]).unwrap().rows.is_empty());
    Reading::of(&[tls, tiny()].concat()).assert_is_tiny();
}

#[test]
fn a_capture_that_starts_midway_gives_each_type_one_row_under_its_true_id() {
    let (packets, folder) = (tiny(), tempfile::tempdir().unwrap());
    let rows = |table: &str| -> Vec<(String, String)> {
        let rows = table.lines().filter(|line| line.starts_with('#'));
        rows.map(|row| (row[..5].into(), row.rsplit('\t').next().unwrap().into())).collect()
    };
    let true_rows = rows(&expected_table(data("tiny/server.log")));
    for skipped in 5..30 {
        let mut late = packets[skipped..].to_vec();
        late.retain(|packet| packet.client_port() == packets[0].client_port());
        let path = folder.path().join("late.pcap");
        std::fs::write(&path, files::pcap(&late)).unwrap();
        for (id, name) in
            rows(&run(jitstat().args(["report", "--format", "openj9"]).arg(&path)).success())
        {
            let is_true = |row: &(String, String)| row.0 == id && (row.1 == name || name == id);
            assert!(true_rows.iter().any(is_true), "{id} {name}, without {skipped} packets");
        }
    }
}
