//! The methods of `jitstat.v1.Statistics`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream, StreamExt};
use jitstat_core::catalog::Naming;
use jitstat_core::fmt;
use jitstat_core::recorder::Recorder;
use jitstat_core::snapshot::{Loss, Row, Scope, Snapshot};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Request, Response, Status, Streaming};

use super::batch::Reporter;
use super::proto::statistics_server::Statistics;
use super::proto::{self, GetSnapshotRequest, GetSnapshotResponse, RecordRequest, RecordResponse};
use crate::clock;
use crate::log::tracepoint;

/// The port's name in the log.
pub(super) const SERVICE: &str = "gRPC";
const MAX_STREAMS: u32 = 1024;
/// Of one stream, beyond what HTTP/2 has taken.
const MAX_UNREAD_ACKNOWLEDGEMENTS: usize = 4096;
/// After so many, which take a few milliseconds, a busy stream lets other tasks run.
const MESSAGES_IN_A_TURN: usize = 32_768;
/// At shutdown, a stream that brings no batch for this long is taken to be idle.
const QUIET: Duration = Duration::from_millis(200);

/// What the gRPC port serves, and within which limits.
pub struct GrpcConfig {
    pub recorder: Arc<Recorder>,
    pub naming: Arc<Naming>,
    /// Gives a snapshot that is no older than the instant. It may block.
    pub read: Box<dyn Fn(Instant) -> Arc<Snapshot> + Send + Sync>,
    pub max_request_bytes: usize,
    pub max_connections: usize,
    pub timeouts: GrpcTimeouts,
    /// Take no new work.
    pub stop: CancellationToken,
    /// End what is left.
    pub deadline: CancellationToken,
}

#[derive(Clone, Copy)]
pub struct GrpcTimeouts {
    /// For a reporter to read an acknowledgement, once no more fit.
    pub unread: Duration,
    /// For a peer to greet, before a quiet one is pinged, and for it to answer.
    pub silence: Duration,
}

impl Default for GrpcTimeouts {
    fn default() -> Self {
        Self { unread: Duration::from_secs(10), silence: Duration::from_secs(30) }
    }
}

pub(super) struct StatisticsService {
    config: Arc<GrpcConfig>,
    streams: Arc<Semaphore>,
    /// Snapshots are encoded one at a time, so that they take no more than one core.
    replying: Arc<Mutex<()>>,
}

type Acknowledgement = Result<RecordResponse, Status>;

#[tonic::async_trait]
impl Statistics for StatisticsService {
    type RecordStream = BoxStream<'static, Acknowledgement>;

    async fn record(
        self: Arc<Self>,
        request: Request<Streaming<RecordRequest>>,
    ) -> Result<Response<Self::RecordStream>, Status> {
        let peer = request.remote_addr().ok_or_else(|| internal("the call has no peer"))?;
        if self.config.stop.is_cancelled() {
            return Err(shutting_down());
        }
        let Ok(place) = self.streams.clone().try_acquire_owned() else {
            let refusal = Status::resource_exhausted(format!(
                "the limit of {MAX_STREAMS} Record streams at once is reached; retry, or use fewer"
            ));
            self.log(peer, &refusal);
            return Err(refusal);
        };

        let (acknowledgements, responses) = mpsc::channel(MAX_UNREAD_ACKNOWLEDGEMENTS);
        tokio::spawn(async move {
            let mut requests = request.into_inner();
            let counted = self.count_stream(peer, &mut requests, &acknowledgements).await;
            drop(place);
            if let Err(status) = counted {
                self.log(peer, &status);
                tokio::select! {
                    _ = acknowledgements.send(Err(status)) => {}
                    () = discard(requests) => {}
                }
            }
        });
        Ok(Response::new(in_bulk(responses)))
    }

    async fn get_snapshot(
        self: Arc<Self>,
        request: Request<GetSnapshotRequest>,
    ) -> Result<Response<GetSnapshotResponse>, Status> {
        let (request, asked) = (request.into_inner(), Instant::now());
        let turn = self.replying.clone().lock_owned().await;
        let reply = spawn_blocking(move || {
            // A caller that hangs up does not stop this work, so the turn ends only with it.
            let _turn = turn;
            reply(&(self.config.read)(asked), request)
        });
        reply.await.map_err(internal)?.map(Response::new)
    }
}

impl StatisticsService {
    pub fn new(config: Arc<GrpcConfig>) -> Self {
        let streams = Arc::new(Semaphore::new(MAX_STREAMS as usize));
        Self { config, streams, replying: Arc::default() }
    }

    /// Waits until nothing is being counted or read.
    pub async fn idle(&self) {
        let _ = self.streams.acquire_many(MAX_STREAMS).await;
        let _ = self.replying.lock().await;
    }

    /// Counts batches until the reporter has finished, one is refused, or the daemon stops.
    async fn count_stream(
        &self,
        peer: SocketAddr,
        requests: &mut Streaming<RecordRequest>,
        acknowledgements: &mpsc::Sender<Acknowledgement>,
    ) -> Result<(), Status> {
        let GrpcConfig { recorder, naming, stop, deadline, .. } = &*self.config;
        let address = peer.ip().to_canonical().to_string();
        let mut reporter = Reporter::new(recorder.clone(), naming.clone(), Some(address));
        let mut counted = RecordResponse::default();

        // Whether a batch has come since `idle_at_shutdown` last looked.
        let is_busy = AtomicBool::new(true);
        let counting = async {
            let mut in_this_turn = 0;
            while let Some(batch) = requests.message().await.map_err(|it| self.explain(it))? {
                is_busy.store(true, Ordering::Relaxed);
                let room = self.room_in(acknowledgements).await?;
                reporter.record(&batch, clock::now()).map_err(Status::invalid_argument)?;
                counted.batches += 1;
                counted.messages += batch.messages.len() as u64;
                room.send(Ok(counted));

                in_this_turn += batch.messages.len().max(1);
                if in_this_turn >= MESSAGES_IN_A_TURN {
                    in_this_turn = 0;
                    yield_now().await;
                }
            }
            Ok(())
        };
        let idle_at_shutdown = async {
            stop.cancelled().await;
            while is_busy.swap(false, Ordering::Relaxed) {
                sleep(QUIET).await;
            }
        };
        let ended = tokio::select! {
            biased;
            ended = counting => ended,
            () = idle_at_shutdown => Err(shutting_down()),
            () = deadline.cancelled() => {
                let cause = "it was still sending at the end of --drain";
                tracepoint!(connection_dropped(SERVICE, peer, cause));
                Err(shutting_down())
            }
        };
        let Err(status) = ended else { return Ok(()) };

        // A compiler's connections do not end because this daemon does.
        if stop.is_cancelled() {
            reporter.leave_open();
        }
        let cause = format!("batch {} was not counted: {}", counted.batches + 1, status.message());
        Err(Status::new(status.code(), cause))
    }

    async fn room_in<'a>(
        &self,
        acknowledgements: &'a mpsc::Sender<Acknowledgement>,
    ) -> Result<mpsc::Permit<'a, Acknowledgement>, Status> {
        // A timer costs as much as counting a message, so it is set only to wait.
        if let Ok(room) = acknowledgements.try_reserve() {
            return Ok(room);
        }
        match timeout(self.config.timeouts.unread, acknowledgements.reserve()).await {
            Ok(room) => room.map_err(|_| Status::cancelled("the reporter has gone")),
            Err(_) => Err(Status::resource_exhausted(format!(
                "over {MAX_UNREAD_ACKNOWLEDGEMENTS} acknowledgements are unread; read them while you send"
            ))),
        }
    }

    /// Gives tonic's errors the statuses that the `.proto` file promises, and names the fix.
    fn explain(&self, status: Status) -> Status {
        let too_large = |what: &str| {
            let limit = self.config.max_request_bytes;
            Status::resource_exhausted(format!(
                "{what} is over the limit of {} ({limit} bytes); send smaller batches or declared sizes, or raise --max-request-size",
                fmt::bytes(limit as u64)
            ))
        };
        match (status.code(), status.message()) {
            // Only the transport's errors have a source.
            _ if std::error::Error::source(&status).is_some() => {
                Status::cancelled("the reporter has gone, or did not answer a ping")
            }
            (Code::OutOfRange, _) => too_large("it"),
            (Code::ResourceExhausted, cause) if cause.contains("decompress") => {
                too_large("unpacked, it")
            }
            (Code::Internal, cause) => {
                Status::invalid_argument(format!("it is damaged or cut short ({cause})"))
            }
            _ => status,
        }
    }

    /// Logs why a stream ended early, and counts it if the daemon refused it.
    fn log(&self, peer: SocketAddr, status: &Status) {
        match status.code() {
            Code::Unavailable => {}
            Code::Cancelled => tracepoint!(connection_dropped(SERVICE, peer, status.message())),
            _ => {
                self.config.recorder.losses().add(Loss::RefusedRequests, 1);
                tracepoint!(request_refused(format_args!("{} (from {peer})", status.message())));
            }
        }
    }
}

/// Takes many acknowledgements at a time, so that they leave in few frames.
fn in_bulk(receiver: mpsc::Receiver<Acknowledgement>) -> BoxStream<'static, Acknowledgement> {
    let next = async |mut receiver: mpsc::Receiver<_>| {
        let mut waiting = Vec::new();
        let taken = receiver.recv_many(&mut waiting, MAX_UNREAD_ACKNOWLEDGEMENTS / 4).await;
        (taken > 0).then(|| (stream::iter(waiting), receiver))
    };
    stream::unfold(receiver, next).flatten().boxed()
}

/// Reads on, for ever: a reporter that sends all before it reads would else never get to its status.
async fn discard(mut requests: Streaming<RecordRequest>) {
    while let Ok(Some(_)) = requests.message().await {}
    std::future::pending().await
}

fn reply(snapshot: &Snapshot, request: GetSnapshotRequest) -> Result<GetSnapshotResponse, Status> {
    let types = snapshot.total.tables().flat_map(|(sender, table)| {
        table.types.iter().map(move |(name, row)| proto::TypeStatistics {
            sender: sender.map_or(proto::Sender::Unspecified, proto::Sender::from).into(),
            type_name: name.to_string(),
            count: row.count,
            sizes: sizes(row),
        })
    });
    let json = match request.json_scope() {
        None => Ok(String::new()),
        Some(Scope::All) => serde_json::to_string(snapshot),
        Some(scope) => serde_json::to_string(&snapshot.within(scope)),
    };
    Ok(GetSnapshotResponse { types: types.collect(), snapshot_json: json.map_err(internal)? })
}

fn sizes(row: &Row) -> Option<proto::Sizes> {
    let sizes = row.sizes()?;
    let [p50, p90, p99] = [50, 90, 99].map(|percent| sizes.percentile(percent));
    let (sum, min, max) = (sizes.sum, sizes.min, sizes.max);
    Some(proto::Sizes { sum, min, max, mean: row.mean(), stddev: row.deviation(), p50, p90, p99 })
}

fn internal(error: impl ToString) -> Status {
    Status::internal(error.to_string())
}

fn shutting_down() -> Status {
    Status::unavailable("jitstatd is shutting down")
}
