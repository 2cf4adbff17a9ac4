//! `Record` beside the same server with a handler that only acknowledges.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use jitstatd::internal::source::grpc::proto::message::{Size, Type};
use jitstatd::internal::source::grpc::proto::{self, RecordRequest, header};
use jitstatd::internal::source::grpc::{Backend, BatchHandler, RequestLimits, Router, Session};
use jitstatd::internal::stats::{Limits, Recorder, Snapshot};
use prost::Message;
use tokio::runtime::{Builder, Runtime};
use tonic::transport::Endpoint;
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::ratios::{Target, interleave, ratio};
use crate::traffic::Traffic;

const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(500);

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let recording = serve(&runtime, Handler::Records(Recorder::new(Limits::default())))?;
    let (decoding, discarding) =
        (serve(&runtime, Handler::Decodes)?, serve(&runtime, Handler::Discards)?);
    for batch in [1, 256] {
        let load = Load::encode(traffic, batch);
        let rate = |address| load.send(address, 1, ROUND);
        let [ours, decodes, discards] = interleave(
            ROUNDS,
            [&mut || rate(recording), &mut || rate(decoding), &mut || rate(discarding)],
        )?;
        ratio(
            &format!("throughput, batches of {batch} / a handler that acknowledges"),
            &ours,
            &decodes,
            "k/s",
            Target::AtLeast(0.85),
        );
        ratio("  / one that does not even decode", &ours, &discards, "k/s", Target::None);
    }
    Ok(())
}

#[derive(Clone)]
enum Handler {
    Records(Arc<Recorder>),
    /// As any tonic handler, it gets its request decoded.
    Decodes,
    Discards,
}

impl Backend for Handler {
    fn open_stream(&self, _: IpAddr) -> Box<dyn BatchHandler> {
        match self {
            Self::Records(recorder) => {
                Box::new(Session::new(recorder.clone(), Arc::default(), None))
            }
            _ => Box::new(self.clone()),
        }
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot::default()
    }
}

impl BatchHandler for Handler {
    fn handle(&mut self, request: Bytes) -> Result<usize, Status> {
        match self {
            Self::Decodes => RecordRequest::decode(request)
                .map(|r| r.messages.len())
                .map_err(|e| Status::from_error(e.into())),
            _ => Ok(0),
        }
    }
}

fn serve(runtime: &Runtime, handler: Handler) -> anyhow::Result<SocketAddr> {
    runtime.block_on(async {
        let limits = RequestLimits { request_bytes: 64 << 20, receive_bytes: 256 << 20 };
        let router =
            Router::new(Arc::new(handler), limits, Arc::default(), Default::default()).await?;
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        tokio::spawn(async move {
            while let Ok((stream, peer)) = listener.accept().await {
                let _ = stream.set_nodelay(true);
                tokio::spawn(router.clone().serve(stream, peer.ip()));
            }
        });
        Ok(address)
    })
}

/// Requests encoded beforehand, with client, connection and time, so that the server sets the pace.
pub struct Load {
    header: Bytes,
    batches: Arc<[Bytes]>,
    batch: usize,
}

fn framed(request: RecordRequest) -> Bytes {
    [&[0], &(request.encoded_len() as u32).to_be_bytes()[..], &request.encode_to_vec()]
        .concat()
        .into()
}

impl Load {
    /// One message in each request, with a real payload.
    pub fn payloads(bytes: usize) -> Self {
        let message = proto::Message {
            sender: proto::Sender::Client.into(),
            r#type: Some(Type::TypeId(0)),
            size: Some(Size::Payload(vec![1; bytes].into())),
            ..Default::default()
        };
        let request = framed(RecordRequest { header: None, messages: vec![message] });
        Self { header: framed(RecordRequest::default()), batches: [request].into(), batch: 1 }
    }

    pub fn encode(traffic: &Traffic, batch: usize) -> Self {
        let numbering = header::Numbering::Openj9(proto::OpenJ9 {
            release: "0.56".into(),
            java: 8,
            ..Default::default()
        });
        let header = Some(proto::Header { numbering: Some(numbering) });
        let batches = traffic.messages.chunks_exact(batch).map(|batch| {
            let messages = batch.iter().map(|message| proto::Message {
                sender: proto::Sender::from(message.sender).into(),
                r#type: Some(Type::TypeId(message.type_id)),
                size: Some(Size::DeclaredSize(message.bytes.into())),
                client: message.client.map_or(0, NonZeroU64::get),
                connection: message.connection.map_or(0, NonZeroU64::get),
                time_us: message.time_us,
                ..Default::default()
            });
            framed(RecordRequest { header: None, messages: messages.collect() })
        });
        Self {
            header: framed(RecordRequest { header, messages: Vec::new() }),
            batches: batches.collect(),
            batch,
        }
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
        Ok((batches.iter().sum::<usize>() * self.batch) as f64
            / start.elapsed().as_secs_f64()
            / 1e3)
    }

    async fn stream(&self, address: SocketAddr, end: Instant) -> anyhow::Result<usize> {
        let channel = Endpoint::from_shared(format!("http://{address}"))?.connect().await?;
        let (batches, (report, sent)) = (self.batches.clone(), std::sync::mpsc::channel());
        let batches = (0..).map_while(move |index: usize| {
            let more = index == 0 || Instant::now() < end || report.send(index).is_err();
            more.then(|| batches[index % batches.len()].clone())
        });
        let frames = [self.header.clone()]
            .into_iter()
            .chain(batches)
            .map(|bytes| Ok::<_, Status>(Frame::data(bytes)));
        let request = http::Request::post("/jitstat.v1.Statistics/Record")
            .header("content-type", "application/grpc");
        let response = channel
            .oneshot(request.body(tonic::body::Body::new(StreamBody::new(stream::iter(frames))))?)
            .await?;
        let mut body = response.into_body();
        while let Some(frame) = body.frame().await {
            let status = frame?.trailers_ref().and_then(Status::from_header_map);
            ensure!(
                status.as_ref().is_none_or(|status| status.code() == Code::Ok),
                "the stream failed: {status:?}"
            );
        }
        sent.try_recv().context("the stream ended early")
    }
}
