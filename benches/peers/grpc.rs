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
use jitstatd::grpc::proto::statistics_server::{Statistics, StatisticsServer};
use jitstatd::grpc::proto::{
    GetSnapshotRequest, GetSnapshotResponse, RecordRequest, RecordResponse, header,
};
use jitstatd::grpc::{self, GrpcConfig, proto};
use prost::Message;
use tokio::net::TcpListener;
use tokio::runtime::Builder;
use tokio::sync::Semaphore;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic::{Code, Request, Response, Status, Streaming};
use tower::ServiceExt;

use crate::ratios::{Target, interleave, ratio};
use crate::traffic::Traffic;

const ROUNDS: usize = 31;
const ROUND: Duration = Duration::from_millis(200);

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let recording = runtime.block_on(serve_ours())?;
    let same_settings = runtime.block_on(serve_peer(grpc::http2_server()))?;
    // With tonic's connection window, h2 drops a connection on which many small frames wait.
    let defaults = Server::builder().initial_connection_window_size(1 << 30);
    let defaults = runtime.block_on(serve_peer(defaults))?;
    for batch in [1, 256] {
        let load = Load::encode(traffic, batch);
        let rate = |address| load.send(address, 1, ROUND);
        let [ours, peer, unbounded] = interleave(
            ROUNDS,
            [&mut || rate(recording), &mut || rate(same_settings), &mut || rate(defaults)],
        )?;
        let what = format!("throughput, batches of {batch} / a handler that acknowledges");
        ratio(&what, &ours, &peer, "k/s", Target::AtLeast(0.8));
        ratio(
            "  / the same with tonic's 1 MiB window and no pings",
            &ours,
            &unbounded,
            "k/s",
            Target::None,
        );
    }
    Ok(())
}

async fn serve_ours() -> anyhow::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let config = GrpcConfig {
        recorder: Recorder::new(Limits::default()),
        naming: Arc::default(),
        read: Arc::new(|_| Arc::default()),
        request_bytes: 64 << 20,
        receive_bytes: 128 << 20,
        descriptors: Arc::new(Semaphore::new(100)),
        stop: Default::default(),
        deadline: Default::default(),
    };
    tokio::spawn(grpc::serve(listener, None, config));
    Ok(address)
}

async fn serve_peer(mut server: Server) -> anyhow::Result<SocketAddr> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?.with_nodelay(Some(true));
    let address = incoming.local_addr()?;
    let service = StatisticsServer::new(OnlyAcknowledges).accept_compressed(Gzip);
    tokio::spawn(server.add_service(service).serve_with_incoming(incoming));
    Ok(address)
}

struct OnlyAcknowledges;

#[tonic::async_trait]
impl Statistics for OnlyAcknowledges {
    type RecordStream = BoxStream<'static, Result<RecordResponse, Status>>;

    async fn record(
        &self,
        request: Request<Streaming<RecordRequest>>,
    ) -> Result<Response<Self::RecordStream>, Status> {
        let mut counted = RecordResponse::default();
        let acknowledge = move |batch: RecordRequest| {
            counted.batches += 1;
            counted.messages += batch.messages.len() as u64;
            counted
        };
        Ok(Response::new(request.into_inner().map_ok(acknowledge).boxed()))
    }

    async fn get_snapshot(
        &self,
        _: Request<GetSnapshotRequest>,
    ) -> Result<Response<GetSnapshotResponse>, Status> {
        Err(Status::unimplemented("it keeps nothing"))
    }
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
