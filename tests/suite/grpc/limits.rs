//! The limits on requests, streams and connections, just under and far over.

use std::io::Read;
use std::net::TcpStream;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use jitstat_core::snapshot::Loss;
use jitstatd::grpc::proto::header::Numbering;
use jitstatd::grpc::proto::message::Size;
use jitstatd::grpc::proto::{Message, RecordRequest, TypeNames};
use prost::Message as _;
use tonic::Code;
use tower::ServiceExt;

use super::by_id;
use super::raw::{self, MIB, announced, assert_status, channel, framed, gzipped};
use crate::caller::{Stream, batch, block_on, connect, message, record};
use crate::support::{Daemon, eventually};

fn peak_mib(daemon: &Daemon) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.process.child.id()));
    let line = status.unwrap().lines().find(|line| line.starts_with("VmHWM")).unwrap().to_owned();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() / 1024
}

fn payload(bytes: usize) -> RecordRequest {
    batch([Message { size: Some(Size::Payload(vec![0; bytes].into())), ..message("big", 0) }])
}

#[test]
fn a_request_is_counted_up_to_its_limit_and_refused_past_it() {
    let daemon = Daemon::start(&[]);
    let overhead = payload(60 * MIB).encoded_len() - 60 * MIB;
    record(&daemon, payload(6_900_000)).unwrap();
    record(&daemon, payload(64 * MIB - overhead)).unwrap();

    let just_over = record(&daemon, payload(64 * MIB - overhead + 1)).unwrap_err();
    let far_over = raw::send(&daemon, announced(u32::MAX as usize));
    for status in [just_over, far_over] {
        assert_eq!(status.code(), Code::ResourceExhausted);
        assert!(
            status.message().contains("64.0 MiB")
                && status.message().contains("--max-request-size"),
            "{status}"
        );
    }
    let counted = daemon.snapshot().total.from_client.unwrap().bytes;
    assert_eq!(counted, Some((6_900_000 + 64 * MIB - overhead) as u64));
}

#[test]
fn a_stream_that_breaks_in_mid_batch_keeps_its_whole_batches() {
    let daemon = Daemon::start(&[]);
    let request = batch(vec![message("ping", 16); 3]).encode_to_vec();
    let whole = framed(&request);
    for (tail, expected) in [
        (whole[..3].to_vec(), "cut short"),
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        (framed(&request[..request.len() - 1]), "not valid protobuf"),
    ] {
        let status = raw::send(&daemon, [&whole[..], &tail].concat());
        assert!(
            status.code() == Code::InvalidArgument && status.message().contains(expected),
            "{status}"
        );
    }
    assert_eq!(daemon.snapshot().total.messages(), 9);
}

#[test]
fn a_request_that_is_only_announced_keeps_no_other_waiting() {
    let daemon = Daemon::start(&[]);
    block_on(async {
        let channel = channel(&daemon).await;
        let stalled = || raw::request(stream::iter([announced(64 * MIB)]).chain(stream::pending()));
        let _calls = join_all((0..40).map(|_| channel.clone().oneshot(stalled()))).await;
        Stream::to(&daemon.grpc()).await.send(payload(MIB)).await.unwrap();
    });
    assert_eq!(daemon.snapshot().lost(Loss::RefusedRequests), 0);
}

#[test]
fn a_request_that_is_huge_only_once_unpacked_or_decoded_is_refused_in_little_memory() {
    let daemon = Daemon::start(&[]);
    let empty_messages = [0x12, 0].repeat(30 * MIB);
    // Parts of a header, each with a thousand empty names.
    let part = by_id(Numbering::TypeNames(TypeNames { names: vec![String::new(); 1000] }), &[]);
    let status = raw::send(&daemon, gzipped(&empty_messages));
    assert_status(&status, Code::ResourceExhausted, "more than 1048576 messages");
    let status = raw::send(&daemon, gzipped(&vec![0; 200 * MIB]));
    assert_status(&status, Code::ResourceExhausted, "--max-request-size");
    let status = raw::send(&daemon, gzipped(&part.encode_to_vec().repeat(30_000)));
    assert_status(&status, Code::ResourceExhausted, "its header is over the limit");
    assert!(peak_mib(&daemon) < 150, "{} MiB", peak_mib(&daemon));
}

#[test]
fn more_streams_on_one_channel_than_allowed_fail_visibly() {
    let daemon = Daemon::start(&[]);
    block_on(async {
        let client = connect(&daemon.grpc()).await;
        let opened = join_all((0..5000).map(|_| Stream::open(&client))).await;
        let (mut streams, refused): (Vec<_>, Vec<_>) = opened.into_iter().partition(Result::is_ok);
        assert_eq!((streams.len(), refused.len()), (1024, 3976));
        for status in refused.into_iter().filter_map(Result::err) {
            assert!(
                status.code() == Code::ResourceExhausted && status.message().contains("1024"),
                "{status}"
            );
        }
        for sent in join_all(
            streams.iter_mut().flatten().map(|stream| stream.send(batch([message("ping", 16)]))),
        )
        .await
        {
            sent.unwrap();
        }
    });
    assert_eq!(daemon.snapshot().total.messages(), 1024);
}

#[test]
fn a_batch_of_too_many_messages_is_refused() {
    let daemon = Daemon::start(&[]);
    let one = batch([message("m", 0)]).encode_to_vec();
    let call = |count: usize| raw::send(&daemon, framed(&one.repeat(count)));
    let status = call(MIB + 1);
    assert!(
        status.code() == Code::ResourceExhausted && status.message().contains("1048576"),
        "{status}"
    );
    assert_eq!(call(MIB).code(), Code::Ok);
    assert_eq!(daemon.snapshot().total.messages(), MIB as u64);
}

#[test]
fn connections_past_the_limit_are_refused_counted_and_logged_sparingly() {
    let daemon = Daemon::start(&["--max-connections", "3", "--format", "json"]);
    let _held = [(); 3].map(|()| TcpStream::connect(daemon.grpc()).unwrap());
    for _ in 0..50 {
        assert_eq!(TcpStream::connect(daemon.grpc()).unwrap().read(&mut [0]).unwrap_or(0), 0);
    }
    let finished = daemon.stop().exited(0);
    assert!(finished.stdout.contains(r#""refused_connections":50"#), "{}", finished.stdout);
    assert_eq!(finished.stderr.matches("connections are open").count(), 3);
}

#[test]
fn a_connection_that_ends_gives_its_place_back() {
    let daemon = Daemon::start(&["--max-connections", "1", "--tracepoints", "connection"]);
    for served in 1..=3 {
        record(&daemon, batch([message("ping", 16)])).unwrap();
        let closed = || daemon.process.stderr().matches("ended: closed").count();
        eventually("the connection to end", || (closed() == served).then_some(()));
    }
}
