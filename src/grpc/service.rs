//! The methods of `jitstat.v1.Statistics`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{BoxStream, StreamExt};
use jitstat_core::catalog::Naming;
use jitstat_core::fmt;
use jitstat_core::recorder::Recorder;
use jitstat_core::snapshot::{Row, Scope, Snapshot};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use tonic::codec::CompressionEncoding;
use tonic::{Code, Request, Response, Status, Streaming};

use super::acknowledgements::{Acknowledgements, MAX_WAITING_STREAMS};
use super::batch::{Batch, BatchCodec, MAX_DECODED_BYTES, RecordSession};
use super::header::HeaderCache;
use super::limits::{LimitedBody, OpenCall, ReplyPermits, cut_short};
use super::proto::{self, GetSnapshotRequest, GetSnapshotResponse, RecordResponse};
use crate::clock;

include!(concat!(env!("OUT_DIR"), "/server/jitstat.v1.rs"));

/// tonic's own buffer for requests.
const BUFFER_BYTES: usize = 8 << 10;
/// A request that unpacks to no more than this never waits for memory.
const SMALL_BYTES: usize = 32 << 10;
/// Nor does one that is this small when compressed, as it is unpacked and counted in one go.
const SMALL_GZIP_BYTES: usize = 250;
/// The most that DEFLATE shrinks anything.
const MAX_GZIP_RATIO: usize = 1032;
/// The most that a batch grows as it is decoded.
const MAX_DECODING_RATIO: usize = 16;
/// A stream whose requests never run out lets other tasks run after this many.
const BATCHES_IN_A_ROW: u64 = 512;
/// A larger batch takes long enough to hold up the other tasks of its thread.
const QUICK_BATCH_BYTES: usize = 256 << 10;
/// At shutdown, a stream that has been quiet for this long is taken to be idle.
const QUIET: Duration = Duration::from_millis(200);
/// Snapshots that are being taken or sent at once.
const MAX_SNAPSHOTS: usize = 2;

/// What the gRPC port serves, and within which limits.
pub struct GrpcConfig {
    pub recorder: Arc<Recorder>,
    pub naming: Arc<Naming>,
    /// A snapshot that is no older than the instant. May block.
    pub read: Arc<dyn Fn(Instant) -> Arc<Snapshot> + Send + Sync>,
    pub request_bytes: usize,
    /// For all requests that are being received, unpacked or decoded, and large snapshots being sent.
    pub receive_bytes: usize,
    /// A connection holds one permit.
    pub descriptors: Arc<Semaphore>,
    /// Take no new work.
    pub stop: CancellationToken,
    /// Close everything.
    pub deadline: CancellationToken,
}

pub(super) struct StatisticsService {
    config: Arc<GrpcConfig>,
    headers: Arc<HeaderCache>,
    /// A permit is a KiB of `receive_bytes`.
    memory: Arc<Semaphore>,
    waiting_streams: Semaphore,
    snapshots: Arc<Semaphore>,
}

impl StatisticsService {
    pub fn server(config: Arc<GrpcConfig>) -> statistics_server::StatisticsServer<Self> {
        statistics_server::StatisticsServer::new(Self {
            headers: Arc::new(HeaderCache::new(config.naming.clone(), config.receive_bytes / 4)),
            memory: Arc::new(Semaphore::new(kib(config.receive_bytes) as usize)),
            waiting_streams: Semaphore::new(MAX_WAITING_STREAMS),
            snapshots: Arc::new(Semaphore::new(MAX_SNAPSHOTS)),
            config,
        })
    }

    /// Counts a stream's batches until its client has finished.
    async fn count(
        &self,
        requests: &mut RecordRequests,
        session: &mut RecordSession,
        acknowledgements: &Acknowledgements,
    ) -> Result<(), Status> {
        loop {
            let quiet_at_shutdown = async {
                self.config.stop.cancelled().await;
                tokio::time::sleep(QUIET).await;
            };
            tokio::select! {
                biased;
                more = requests.body.holds(1) => if !more? { return Ok(()) },
                () = quiet_at_shutdown => return Err(Status::unavailable("jitstatd is shutting down")),
            }
            acknowledgements.room(&self.waiting_streams).await?;
            let (_memory, batch) = self.receive(requests).await?;
            let mut record = || session.record(&batch, clock::now());
            acknowledgements.push(match batch.0.len() {
                ..=QUICK_BATCH_BYTES => record()?,
                _ => tokio::task::block_in_place(record)?,
            } as u32);
            requests.counted += 1;
            if requests.counted.is_multiple_of(BATCHES_IN_A_ROW) {
                tokio::task::yield_now().await;
            }
        }
    }

    /// The request that has begun, once there is memory for the most that it could take.
    async fn receive(
        &self,
        RecordRequests { body, small, encoding, .. }: &mut RecordRequests,
    ) -> Result<(Option<SemaphorePermit<'_>>, Batch), Status> {
        let limit = self.config.request_bytes;
        let too_large = |what: &str| {
            Status::resource_exhausted(format!(
                "{what} is over the limit of {} ({limit} bytes); send smaller batches or declared sizes, or raise --max-request-size",
                fmt::bytes(limit as u64)
            ))
        };
        let (compressed, length) = body.in_time(body.next_request(limit)).await??;
        if length > limit {
            return Err(too_large(&format!("a request of {length} bytes")));
        }
        let mut memory = None;
        if length > if compressed { SMALL_GZIP_BYTES } else { SMALL_BYTES } {
            let ratio = if compressed { MAX_GZIP_RATIO } else { 1 };
            let unpacked = length.saturating_mul(ratio).min(limit);
            // This covers the compressed bytes too, which are freed before decoding begins.
            let decoded = unpacked.saturating_mul(MAX_DECODING_RATIO).min(MAX_DECODED_BYTES);
            let bytes = unpacked.saturating_add(decoded).min(self.config.receive_bytes);
            memory = self.memory.acquire_many(kib(bytes)).await.ok();
        }

        // tonic never shrinks its buffers, so a request that would grow them gets its own.
        let mut large = (compressed || length > BUFFER_BYTES).then(|| {
            let codec = BatchCodec::<(), Batch>::default();
            Streaming::new_request(codec, body.clone(), *encoding, Some(limit))
        });
        match body.in_time(large.as_mut().unwrap_or(small).message()).await? {
            Ok(Some(batch)) => Ok((memory, batch)),
            Ok(None) => Err(Status::cancelled("the stream broke")),
            Err(status) if status.code() == Code::ResourceExhausted => {
                Err(too_large("unpacked, it"))
            }
            Err(_) if body.has_ended() => Err(cut_short()),
            Err(status) => Err(status),
        }
    }
}

/// The requests of one `Record` stream.
struct RecordRequests {
    body: LimitedBody,
    small: Streaming<Batch>,
    encoding: Option<CompressionEncoding>,
    counted: u64,
}

#[tonic::async_trait]
impl statistics_server::Statistics for StatisticsService {
    type RecordStream = BoxStream<'static, Result<RecordResponse, Status>>;

    async fn record(
        self: Arc<Self>,
        request: Request<Streaming<Batch>>,
    ) -> Result<Response<Self::RecordStream>, Status> {
        let (metadata, mut extensions, small) = request.into_parts();
        let (call, body): (Arc<OpenCall>, LimitedBody) =
            extensions.remove().ok_or_else(|| internal("the call has no limits"))?;
        let gzip = metadata.get("grpc-encoding").is_some_and(|encoding| encoding == "gzip");
        let encoding = gzip.then_some(CompressionEncoding::Gzip);
        let mut requests = RecordRequests { body, small, encoding, counted: 0 };
        let acknowledgements = Acknowledgements::default();
        let responses = acknowledgements.clone().into_stream().boxed();

        tokio::spawn(async move {
            let GrpcConfig { recorder, stop, .. } = &*self.config;
            let address = call.peer.address.ip().to_canonical().to_string();
            let mut session =
                RecordSession::new(recorder.clone(), self.headers.clone(), Some(address));
            let counting = self.count(&mut requests, &mut session, &acknowledgements);
            let result = tokio::select! {
                biased;
                () = call.peer.closed.cancelled() => Err(Status::cancelled("the connection closed")),
                result = counting => result,
            };
            // A compiler's connections do not end because this daemon does.
            session.end(result.is_err() && stop.is_cancelled());
            let refusal = |status: Status| {
                let (batch, cause) = (requests.counted + 1, status.message());
                Status::new(status.code(), format!("batch {batch} was not counted: {cause}"))
            };
            acknowledgements.end(result.map_err(refusal).inspect_err(|status| call.log(status)));
        });
        Ok(Response::new(responses))
    }

    async fn get_snapshot(
        self: Arc<Self>,
        request: Request<GetSnapshotRequest>,
    ) -> Result<Response<GetSnapshotResponse>, Status> {
        let (read, request) = (self.config.read.clone(), request.into_inner());
        let asked = Instant::now();
        let permits = vec![self.snapshots.clone().acquire_owned().await.map_err(internal)?];
        let respond = move || {
            let snapshot = match request.needs() {
                Scope::All => read(asked),
                scope => Arc::new(read(asked).within(scope)),
            };
            let mut response = Response::new(figures(&snapshot, request.lossless)?);
            // The layer keeps these until the reply has been sent.
            response.extensions_mut().insert(ReplyPermits::from(permits));
            Ok(response)
        };
        spawn_blocking(respond).await.map_err(internal)?
    }
}

fn kib(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX)
}

fn figures(snapshot: &Snapshot, lossless: bool) -> Result<GetSnapshotResponse, Status> {
    let types = snapshot.total.tables().flat_map(|(sender, table)| {
        table.types.iter().map(move |(name, row)| proto::TypeStatistics {
            sender: sender.map_or(proto::Sender::Unspecified, proto::Sender::from).into(),
            type_name: name.to_string(),
            count: row.count,
            sizes: sizes(row),
        })
    });
    let json = lossless.then(|| serde_json::to_string(snapshot)).transpose().map_err(internal)?;
    Ok(GetSnapshotResponse { types: types.collect(), snapshot_json: json.unwrap_or_default() })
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
