//! Calls made byte by byte, as no generated client would make them.

use std::io::Write;

use bytes::Bytes;
use flate2::write::GzEncoder;
use futures_util::{Stream, StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tonic::Status;
use tonic::body::Body;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;

use crate::caller::block_on;
use crate::support::Daemon;

pub const MIB: usize = 1 << 20;

pub fn endpoint(daemon: &Daemon) -> Endpoint {
    Endpoint::from_shared(format!("http://{}", daemon.grpc())).unwrap()
}

pub async fn channel(daemon: &Daemon) -> Channel {
    endpoint(daemon).connect().await.unwrap()
}

pub fn announced(length: usize) -> Vec<u8> {
    [&[0], &(length as u32).to_be_bytes()[..]].concat()
}

pub fn framed(request: &[u8]) -> Vec<u8> {
    [&announced(request.len()), request].concat()
}

pub fn gzipped(request: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(request).unwrap();
    let mut frame = framed(&encoder.finish().unwrap());
    frame[0] = 1;
    frame
}

/// A `Record` call that may use gzip, with one HTTP/2 frame or more for each piece.
pub fn request(pieces: impl Stream<Item = Vec<u8>> + Send + 'static) -> http::Request<Body> {
    let frames = pieces.map(|piece| Ok::<_, Status>(Frame::data(Bytes::from(piece))));
    let request = http::Request::post("/jitstat.v1.Statistics/Record")
        .header("content-type", "application/grpc")
        .header("grpc-encoding", "gzip");
    request.body(Body::new(StreamBody::new(frames))).unwrap()
}

/// The status that ends a call.
pub async fn status(channel: Channel, request: http::Request<Body>) -> Status {
    let (head, body) = channel.oneshot(request).await.unwrap().into_parts();
    let ending = body.collect().await.unwrap();
    Status::from_header_map(ending.trailers().unwrap_or(&head.headers)).unwrap()
}

/// Calls `Record` with these bytes as its whole body.
pub fn send(daemon: &Daemon, bytes: Vec<u8>) -> Status {
    block_on(async { status(channel(daemon).await, request(stream::iter([bytes]))).await })
}

#[track_caller]
pub fn assert_status(status: &Status, code: tonic::Code, words: &str) {
    assert!(status.code() == code && status.message().contains(words), "{status}");
}
