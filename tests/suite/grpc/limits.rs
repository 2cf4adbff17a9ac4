//! The limits on requests, streams and connections, just under and far over.

use std::io::Read;
use std::net::TcpStream;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use jitstatd::internal::source::grpc::proto::message::Size;
use jitstatd::internal::source::grpc::proto::{Message, RecordRequest};
use jitstatd::internal::stats::Loss;
use prost::Message as _;
use tonic::body::Body;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::caller::{Stream, batch, block_on, connect, message, record};
use crate::support::Daemon;

const MIB: usize = 1 << 20;

pub async fn channel(daemon: &Daemon) -> Channel {
    Endpoint::from_shared(format!("http://{}", daemon.grpc())).unwrap().connect().await.unwrap()
}

fn payload(bytes: usize) -> RecordRequest {
    batch([Message { size: Some(Size::Payload(vec![0; bytes].into())), ..message("big", 0) }])
}

fn framed(length: usize, request: &[u8]) -> Vec<u8> {
    [&[0], &(length as u32).to_be_bytes()[..], request].concat()
}

/// Calls `Record` with these bytes as its body, and returns the status that ends the call.
async fn raw_call(channel: Channel, bytes: Vec<u8>, stay_open: bool) -> Status {
    let data = stream::iter([Ok::<_, Status>(Frame::data(Bytes::from(bytes)))]);
    let body = Body::new(StreamBody::new(data.chain(stream::pending().take(stay_open.into()))));
    let request = http::Request::post("/jitstat.v1.Statistics/Record")
        .header("content-type", "application/grpc");
    let response = channel.oneshot(request.body(body).unwrap()).await.unwrap();
    let ending = response.into_body().collect().await.unwrap();
    Status::from_header_map(ending.trailers().unwrap()).unwrap()
}

#[test]
fn a_request_is_counted_up_to_its_limit_and_refused_past_it() {
    let daemon = Daemon::start(&[]);
    let overhead = payload(60 * MIB).encoded_len() - 60 * MIB;
    record(&daemon, payload(6_900_000)).unwrap();
    record(&daemon, payload(64 * MIB - overhead)).unwrap();

    let just_over = record(&daemon, payload(64 * MIB - overhead + 1)).unwrap_err();
    let far_over = block_on(async {
        raw_call(channel(&daemon).await, framed(u32::MAX as usize, b""), true).await
    });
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
    let whole = framed(request.len(), &request);
    for (tail, expected) in [
        (whole[..3].to_vec(), "in the middle of a batch"),
        (whole[..whole.len() - 1].to_vec(), "in the middle of a batch"),
        (framed(request.len() - 1, &request[..request.len() - 1]), "not valid protobuf"),
    ] {
        let status = block_on(async {
            raw_call(channel(&daemon).await, [&whole[..], &tail].concat(), false).await
        });
        assert!(
            status.code() == Code::InvalidArgument && status.message().contains(expected),
            "{status}"
        );
    }
    assert_eq!(daemon.snapshot().total.messages(), 9);
}

#[test]
fn requests_that_outgrow_the_receive_memory_wait_and_are_then_refused() {
    let daemon = Daemon::start(&[]);
    let refusals = block_on(async {
        let channel = channel(&daemon).await;
        let stalled =
            (0..40).map(|_| raw_call(channel.clone(), framed(64 * MIB, &[0; 1000]), true));
        let mut stalled: stream::FuturesUnordered<_> = stalled.collect();
        // Four fit into 256 MiB and stay; a small request does not queue behind them.
        let refusals: Vec<_> = stalled.by_ref().take(36).collect().await;
        Stream::to(&daemon.grpc()).await.send(batch([message("ping", 16)])).await.unwrap();
        refusals
    });
    for status in refusals {
        assert!(
            status.code() == Code::ResourceExhausted
                && status.message().contains("--max-receive-memory"),
            "{status}"
        );
    }
    record(&daemon, payload(MIB)).unwrap();
    assert_eq!(daemon.snapshot().lost(Loss::RefusedRequests), 36);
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
    let call = |count: usize| {
        let body = framed(one.len() * count, &one.repeat(count));
        block_on(async { raw_call(channel(&daemon).await, body, false).await })
    };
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
