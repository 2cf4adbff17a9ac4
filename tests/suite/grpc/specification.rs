//! What gRPC and protobuf require of any server.

use std::io::Write;
use std::net::TcpStream;

use futures_util::stream;
use jitstatd::grpc::proto::GetSnapshotRequest;
use prost::Message as _;
use tonic::Code;
use tonic::codec::CompressionEncoding::Gzip;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::ServiceExt;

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
fn another_content_type_gets_415() {
    let daemon = Daemon::start(&[]);
    for (content_type, expected) in [
        ("application/json", 415),
        ("application/grpc-web", 415),
        ("application/grpc+json", 415),
        ("application/grpc+proto", 200),
    ] {
        let mut request = raw::request(stream::empty());
        request.headers_mut().insert("content-type", content_type.parse().unwrap());
        let response = block_on(async { channel(&daemon).await.oneshot(request).await.unwrap() });
        assert_eq!(response.status(), expected, "{content_type}");
    }
    daemon.process.logged("its content-type is not application/grpc");
}

#[test]
fn what_tonic_or_http2_refuses_is_logged_too_and_sparingly() {
    let daemon = Daemon::start(&[]);
    for _ in 0..20 {
        let mut request = raw::request(stream::empty());
        request.headers_mut().insert("grpc-encoding", "snappy".parse().unwrap());
        let status = block_on(async { raw::status(channel(&daemon).await, request).await });
        assert_eq!(status.code(), Code::Unimplemented);
    }
    TcpStream::connect(daemon.grpc()).unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    daemon.process.logged("it does not speak plain HTTP/2");

    // A Record call, and then a PING on a stream, which HTTP/2 forbids.
    let mut headers = b"\x83\x86\x04\x1d/jitstat.v1.Statistics/Record\x0f\x10\x10".to_vec();
    headers.extend(b"application/grpc");
    let mut socket = TcpStream::connect(daemon.grpc()).unwrap();
    socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").unwrap();
    socket
        .write_all(&[&[0, 0, headers.len() as u8, 1, 4, 0, 0, 0, 1], &headers[..]].concat())
        .unwrap();
    loop {
        let mut head = [0; 9];
        std::io::Read::read_exact(&mut socket, &mut head).unwrap();
        std::io::Read::read_exact(&mut socket, &mut vec![0; head[2].into()]).unwrap();
        if head[3] == 1 {
            break;
        }
    }
    socket.write_all(b"\0\0\x08\x06\0\0\0\0\x0112345678").unwrap();
    daemon.process.logged("it broke HTTP/2's rules");
    assert_eq!(daemon.stop().stderr.matches("compressed with `snappy`").count(), 3);
}
