//! `Record` beside a tonic handler that only acknowledges, and the gRPC load of other sections.

use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use jitstat_core::recorder::{Limits, Recorder};
use jitstatd::grpc::proto::message::{Size, Type};
use jitstatd::grpc::proto::{RecordRequest, RecordResponse, header};
use jitstatd::grpc::{self, GrpcConfig, proto};
use prost::Message;
use tokio::net::TcpListener;
use tokio::runtime::Builder;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::server::Grpc;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::ServiceExt;

use crate::ratios::{Target, interleave, ratio};
use crate::traffic::Traffic;

const ROUNDS: usize = 31;
const ROUND: Duration = Duration::from_millis(200);

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let recording = runtime.block_on(serve_ours())?;
    let acknowledging = runtime.block_on(serve_peer())?;
    for (batch, target) in [(1, Target::None), (256, Target::AtLeast(0.8))] {
        let load = Load::encode(traffic, batch);
        let rate = |address| load.send(address, 1, ROUND);
        let [ours, peer] =
            interleave(ROUNDS, [&mut || rate(recording), &mut || rate(acknowledging)])?;
        let what = format!("throughput, batches of {batch} / a handler that acknowledges");
        ratio(&what, &ours, &peer, "k/s", target);
    }
    Ok(())
}

async fn serve_ours() -> anyhow::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let config = GrpcConfig {
        recorder: Recorder::new(Limits::default()),
        naming: Arc::default(),
        read: Box::new(|_| Arc::default()),
        max_request_bytes: 64 << 20,
        max_connections: 100,
        timeouts: Default::default(),
        stop: Default::default(),
        deadline: Default::default(),
    };
    tokio::spawn(grpc::serve(listener, None, config));
    Ok(address)
}

/// tonic with prost's codec, and with its defaults but for one.
async fn serve_peer() -> anyhow::Result<SocketAddr> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?.with_nodelay(Some(true));
    let address = incoming.local_addr()?;
    let record = async |request: axum::extract::Request| {
        let mut grpc = Grpc::new(ProstCodec::default()).accept_compressed(Gzip);
        grpc.streaming(tower::service_fn(acknowledge), request).await
    };
    let routes = Routes::from(axum::Router::new().fallback(record));
    // With tonic's connection window, h2 drops a connection on which many small frames wait.
    let mut server = Server::builder().initial_connection_window_size(1 << 30);
    tokio::spawn(server.add_routes(routes).serve_with_incoming(incoming));
    Ok(address)
}

async fn acknowledge(
    request: Request<Streaming<RecordRequest>>,
) -> Result<Response<BoxStream<'static, Result<RecordResponse, Status>>>, Status> {
    let mut counted = RecordResponse::default();
    let count = move |batch: RecordRequest| {
        counted.batches += 1;
        counted.messages += batch.messages.len() as u64;
        counted
    };
    Ok(Response::new(request.into_inner().map_ok(count).boxed()))
}

/// Sends batches of 210,000 messages over 300 clients and 700 types, at least one. Returns the
/// thousands of messages that were acknowledged each second.
pub fn send_heavy_load(address: SocketAddr, duration: Duration) -> anyhow::Result<f64> {
    let messages = (0..210_000).map(|index: u64| proto::Message {
        client: index % 300 + 1,
        ..named(proto::Sender::Client, format!("type{}", index / 300), 100)
    });
    Load::of([messages.collect()]).send(address, 2, duration)
}

pub fn named(sender: proto::Sender, name: String, bytes: u64) -> proto::Message {
    let (r#type, size) = (Some(Type::TypeName(name)), Some(Size::DeclaredSize(bytes)));
    proto::Message { sender: sender.into(), r#type, size, ..Default::default() }
}

pub fn framed(compressed: bool, request: &[u8]) -> Bytes {
    [&[compressed.into()], &(request.len() as u32).to_be_bytes()[..], request].concat().into()
}

pub fn encoded(messages: Vec<proto::Message>) -> Vec<u8> {
    RecordRequest { header: None, messages }.encode_to_vec()
}

pub fn endpoint(address: SocketAddr) -> anyhow::Result<Endpoint> {
    Ok(Endpoint::from_shared(format!("http://{address}"))?)
}

/// Starts a `Record` call on a connection of its own. Returns its acknowledgements, unread.
pub async fn call(
    endpoint: &Endpoint,
    requests: impl Stream<Item = Bytes> + Send + 'static,
) -> anyhow::Result<Body> {
    let frames = requests.map(|bytes| Ok::<_, Status>(Frame::data(bytes)));
    let request = http::Request::post("/jitstat.v1.Statistics/Record")
        .header("content-type", "application/grpc")
        .header("grpc-encoding", "gzip")
        .body(Body::new(StreamBody::new(frames)))?;
    let response = endpoint.connect().await?.oneshot(request).await?;
    let refusal = Status::from_header_map(response.headers());
    ensure!(refusal.is_none(), "the call was refused: {refusal:?}");
    Ok(response.into_body())
}

/// Reads a call's acknowledgements, and returns its status.
pub async fn ending(mut acknowledgements: Body) -> anyhow::Result<Status> {
    loop {
        let frame = acknowledgements.frame().await.context("the call has no status")??;
        if let Some(status) = frame.trailers_ref().and_then(Status::from_header_map) {
            return Ok(status);
        }
    }
}

/// Requests encoded beforehand, so that the server sets the pace.
pub struct Load {
    header: Bytes,
    batches: Arc<[Bytes]>,
    batch: usize,
}

impl Load {
    /// From batches of equal length.
    pub fn of(batches: impl IntoIterator<Item = Vec<proto::Message>>) -> Self {
        let mut batch = 0;
        let batches = batches.into_iter().inspect(|messages| batch = messages.len());
        let batches = batches.map(|messages| framed(false, &encoded(messages))).collect();
        Self { header: framed(false, &[]), batches, batch }
    }

    /// With client, connection and time.
    pub fn encode(traffic: &Traffic, batch: usize) -> Self {
        let openj9 = proto::OpenJ9 { release: "0.56".into(), java: 8, ..Default::default() };
        let numbering = Some(header::Numbering::Openj9(openj9));
        let header = Some(proto::Header { numbering, ..Default::default() });
        let batches = traffic.messages.chunks_exact(batch).map(|batch| {
            let messages = batch.iter().map(|message| proto::Message {
                sender: proto::Sender::from(message.sender).into(),
                r#type: Some(Type::TypeId(message.type_id)),
                size: Some(Size::DeclaredSize(message.bytes.into())),
                client: message.client.map_or(0, NonZeroU64::get),
                connection: message.connection.map_or(0, NonZeroU64::get),
                time_us: message.time.map(|time| time.0),
                ..Default::default()
            });
            messages.collect()
        });
        let header = RecordRequest { header, messages: Vec::new() }.encode_to_vec();
        Self { header: framed(false, &header), ..Self::of(batches) }
    }

    /// The header, and `count` batches from that of the number `first` on.
    pub fn requests(&self, first: usize, count: usize) -> Vec<Bytes> {
        let batches = self.batches.iter().cycle().skip(first).take(count);
        [&self.header].into_iter().chain(batches).cloned().collect()
    }

    /// Thousands of messages acknowledged each second.
    pub fn send(
        &self,
        address: SocketAddr,
        streams: usize,
        duration: Duration,
    ) -> anyhow::Result<f64> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let start = Instant::now();
        let batches = runtime
            .block_on(try_join_all((0..streams).map(|_| self.stream(address, start + duration))))?;
        let messages = batches.iter().sum::<usize>() * self.batch;
        Ok(messages as f64 / start.elapsed().as_secs_f64() / 1e3)
    }

    async fn stream(&self, address: SocketAddr, end: Instant) -> anyhow::Result<usize> {
        let (batches, (report, sent)) = (self.batches.clone(), std::sync::mpsc::channel());
        let batches = (0..).map_while(move |index: usize| {
            let more = index == 0 || Instant::now() < end || report.send(index).is_err();
            more.then(|| batches[index % batches.len()].clone())
        });
        let requests = stream::iter([self.header.clone()].into_iter().chain(batches));
        let status = ending(call(&endpoint(address)?, requests).await?).await?;
        ensure!(status.code() == Code::Ok, "the stream failed: {status}");
        sent.try_recv().context("the stream ended early")
    }
}
