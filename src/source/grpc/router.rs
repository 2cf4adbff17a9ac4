//! Serves a connection, and admits each of its calls to a service.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::ServiceExt;

use super::budget::Budget;
use super::proto::statistics_server::{SERVICE_NAME, StatisticsServer};
use super::record::refuse;
use super::service::{RawBody, Service};
use super::{Backend, RequestLimits, proto};
use crate::stats::Losses;

const RECORD: &str = "/jitstat.v1.Statistics/Record";
const GET_SNAPSHOT: &str = "/jitstat.v1.Statistics/GetSnapshot";

const MAX_RECORD_STREAMS: u32 = 1024;
const MAX_SNAPSHOT_CALLS: u32 = 2;
const MAX_OTHER_CALLS: u32 = 256;
/// Above the sum of those, because a client waits silently at HTTP/2's limit but fails at ours.
const HTTP2_STREAMS: u32 = 4096;
/// For every request but `Record`'s.
const SMALL_REQUEST_BYTES: usize = 16 * 1024;
/// What a stream may have unread.
const STREAM_WINDOW: u32 = 256 * 1024;
/// Holds every stream's window, so that streams which wait for memory do not starve the others.
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * HTTP2_STREAMS;
const PATIENCE: Duration = Duration::from_secs(30);
const PING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Router {
    routes: Routes,
    health: HealthReporter,
    record_streams: Arc<Semaphore>,
    snapshot_calls: Arc<Semaphore>,
    other_calls: Arc<Semaphore>,
    losses: Arc<Losses>,
    stop: CancellationToken,
}

impl Router {
    pub async fn new(
        backend: Arc<dyn Backend>,
        limits: RequestLimits,
        losses: Arc<Losses>,
        stop: CancellationToken,
    ) -> anyhow::Result<Self> {
        let service = Service {
            backend,
            request_bytes: limits.request_bytes,
            budget: Budget::new(limits.receive_bytes.max(limits.request_bytes)),
            losses: losses.clone(),
            stop: stop.clone(),
        };
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_service_status(SERVICE_NAME, ServingStatus::Serving).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let routes = Routes::new(
            StatisticsServer::new(service).max_decoding_message_size(SMALL_REQUEST_BYTES),
        )
        .add_service(health_service.max_decoding_message_size(SMALL_REQUEST_BYTES))
        .add_service(reflection().build_v1()?.max_decoding_message_size(SMALL_REQUEST_BYTES))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(SMALL_REQUEST_BYTES))
        .prepare();
        let [record_streams, snapshot_calls, other_calls] =
            [MAX_RECORD_STREAMS, MAX_SNAPSHOT_CALLS, MAX_OTHER_CALLS]
                .map(|n| Arc::new(Semaphore::new(n as usize)));
        Ok(Self { routes, health, record_streams, snapshot_calls, other_calls, losses, stop })
    }

    pub async fn serve(
        self,
        io: impl AsyncRead + AsyncWrite + Unpin,
        peer: IpAddr,
    ) -> hyper::Result<()> {
        let stop = self.stop.clone();
        let service = hyper::service::service_fn(move |request| self.clone().call(request, peer));
        let mut builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .max_concurrent_streams(HTTP2_STREAMS)
            .max_pending_accept_reset_streams(HTTP2_STREAMS as usize)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buf_size(SMALL_REQUEST_BYTES)
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(io), service));
        if let Some(ended) = stop.run_until_cancelled(connection.as_mut()).await {
            return ended;
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    }

    /// Tells health checks that the daemon is leaving, and waits for the calls that matter.
    pub async fn drained(&self) {
        for service in ["", SERVICE_NAME] {
            self.health.set_service_status(service, ServingStatus::NotServing).await;
        }
        let _ = self.record_streams.acquire_many(MAX_RECORD_STREAMS).await;
        let _ = self.snapshot_calls.acquire_many(MAX_SNAPSHOT_CALLS).await;
    }

    async fn call(
        self,
        request: http::Request<Incoming>,
        peer: IpAddr,
    ) -> Result<http::Response<Body>, Infallible> {
        let (is_record, is_snapshot) =
            (request.uri().path() == RECORD, request.uri().path() == GET_SNAPSHOT);
        let permit = match self.admit(request.uri().path()).await {
            Ok(permit) => permit,
            Err(status) => return Ok(refuse(status, &self.losses).into_http()),
        };
        let (mut head, body) = request.into_parts();
        let body = if is_record {
            head.extensions.insert(RawBody { body: Arc::new(Mutex::new(Some(body))), peer });
            Body::empty()
        } else {
            Body::new(body)
        };
        let Ok(response) =
            timeout(PATIENCE, self.routes.oneshot(http::Request::from_parts(head, body))).await
        else {
            return Ok(
                Status::deadline_exceeded("the request did not arrive within 30 s").into_http()
            );
        };
        Ok(response?.map(|body| match body {
            _ if http_body::Body::is_end_stream(&body) => body,
            _ if is_snapshot => handed_out(body, permit),
            _ => Body::new(body.map_frame(move |frame| {
                let _held_until_the_call_ends = &permit;
                frame
            })),
        }))
    }

    async fn admit(&self, path: &str) -> Result<OwnedSemaphorePermit, Status> {
        let now = |calls: &Arc<Semaphore>| calls.clone().try_acquire_owned().ok();
        let (permit, limit, what) = match path {
            RECORD if self.stop.is_cancelled() => {
                return Err(Status::unavailable("jitstatd is shutting down"));
            }
            RECORD => (now(&self.record_streams), MAX_RECORD_STREAMS, "Record streams"),
            GET_SNAPSHOT => {
                let waiting = now(&self.other_calls);
                let turn = timeout(PATIENCE, self.snapshot_calls.clone().acquire_owned());
                let permit =
                    if waiting.is_some() { turn.await.ok().and_then(Result::ok) } else { None };
                (permit, MAX_SNAPSHOT_CALLS, "GetSnapshot calls")
            }
            _ => (now(&self.other_calls), MAX_OTHER_CALLS, "health and reflection calls"),
        };
        permit.ok_or_else(|| {
            Status::resource_exhausted(format!(
                "the limit of {limit} {what} at once is reached; retry, or use fewer"
            ))
        })
    }
}

/// Passes a large reply on in small copies, so that a client that stops reading holds neither the
/// reply nor its permit for long.
fn handed_out(mut body: Body, permit: OwnedSemaphorePermit) -> Body {
    let (sender, mut receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let _permit = permit;
        while let Some(frame) = body.frame().await {
            match frame.map(Frame::into_data) {
                Ok(Ok(data)) => {
                    for piece in data.chunks(STREAM_WINDOW as usize / 4) {
                        sender
                            .send_timeout(Ok(Frame::data(Bytes::copy_from_slice(piece))), PATIENCE)
                            .await
                            .ok()?;
                    }
                }
                Ok(Err(trailers)) => sender.send_timeout(Ok(trailers), PATIENCE).await.ok()?,
                Err(status) => sender.send_timeout(Err(status), PATIENCE).await.ok()?,
            }
        }
        Some(())
    });
    Body::new(StreamBody::new(futures_util::stream::poll_fn(move |context| {
        receiver.poll_recv(context)
    })))
}
