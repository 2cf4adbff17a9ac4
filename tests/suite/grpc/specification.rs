//! What gRPC and protobuf require of any server.

use std::io::Write;
use std::net::TcpStream;

use jitstatd::grpc::proto::GetSnapshotRequest;
use prost::Message as _;
use tonic::Code;
use tonic::codec::CompressionEncoding::Gzip;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use super::raw::{self, assert_status, channel, framed, gzipped};
use super::{by_id, openj9};
use crate::caller::{Stream, batch, block_on, connect, message, row};
use crate::support::Daemon;

#[test]
fn every_service_takes_gzip() {
    let daemon = Daemon::start(&[]);
    block_on(async {
        let mut client = connect(&daemon.grpc()).await.send_compressed(Gzip);
        let mut stream = Stream::open(&client).await.unwrap();
        for count in [1, 5000, 2] {
            stream.send(batch((0..count).map(|size| message("ping", size)))).await.unwrap();
        }
        let figures = client.get_snapshot(GetSnapshotRequest::default()).await.unwrap();
        assert_eq!(figures.get_ref().types[0].count, 5003);
        let mut health = HealthClient::new(channel(&daemon).await).send_compressed(Gzip);
        health.check(HealthCheckRequest::default()).await.unwrap();
    });
}

#[test]
fn the_size_limit_applies_to_the_unpacked_request() {
    let of_length = |name: usize| batch([message(&"x".repeat(name), 1)]).encode_to_vec();
    let daemon = Daemon::start(&["--max-request-size", &of_length(200).len().to_string()]);
    assert_eq!(raw::send(&daemon, gzipped(&of_length(200))).code(), Code::Ok);
    let status = raw::send(&daemon, gzipped(&of_length(201)));
    assert_status(&status, Code::ResourceExhausted, "--max-request-size");
    assert_eq!(daemon.snapshot().total.messages(), 1);
    daemon.process.logged("unpacked, it is over the limit");
}

#[test]
fn a_header_in_two_parts_is_merged_and_unknown_fields_are_skipped() {
    let daemon = Daemon::start(&[]);
    // Id 6 is the request in 1.38 on Java 11 only.
    let parts = [by_id(openj9("1.38", "", 0), &[6]), by_id(openj9("", "", 11), &[])];
    // Field 15 as a group that holds a number, and field 14 as a fixed32.
    let unknown = [0x7b, 0x08, 0x01, 0x7c, 0x75, 1, 2, 3, 4];
    let request = [&parts[0].encode_to_vec(), &unknown[..], &parts[1].encode_to_vec()].concat();
    assert_eq!(raw::send(&daemon, framed(&request)).code(), Code::Ok);

    let snapshot = daemon.snapshot();
    assert_eq!(row(&snapshot, "compilationRequest").count, 1);
    let edition = snapshot.numberings.keys().next().unwrap();
    assert_eq!((edition.protocol.unwrap().minor, edition.java), (38, Some(11)));
}

#[test]
fn a_peer_that_does_not_speak_http2_is_logged() {
    let daemon = Daemon::start(&[]);
    TcpStream::connect(daemon.grpc()).unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    daemon.process.logged("it does not speak plain HTTP/2");
}
