//! The methods of `jitstat.v1.Statistics`.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::Session;
use super::budget::Budget;
use super::frames::Frames;
use super::proto::statistics_server::Statistics;
use super::proto::{self, GetSnapshotRequest, GetSnapshotResponse, RecordRequest};
use super::record::{Acknowledgements, Recording};
use crate::clock;
use crate::stats::{Losses, Row, Snapshot};

/// What the service serves.
pub trait Backend: Send + Sync + 'static {
    fn open_stream(&self, peer: IpAddr) -> Box<dyn BatchHandler>;

    /// May take milliseconds.
    fn snapshot(&self) -> Snapshot;
}

/// The handler of one `Record` stream.
pub trait BatchHandler: Send {
    /// Takes an encoded `RecordRequest`, and returns its number of messages.
    fn handle(&mut self, request: Bytes) -> Result<usize, Status>;

    /// The memory that it keeps from the first batch on.
    fn held_bytes(&self) -> usize {
        0
    }
}

impl BatchHandler for Session {
    fn handle(&mut self, request: Bytes) -> Result<usize, Status> {
        self.record(&request, clock::now_us())
    }

    fn held_bytes(&self) -> usize {
        self.names_bytes()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RequestLimits {
    pub request_bytes: u64,
    /// For all requests that are being received.
    pub receive_bytes: u64,
}

/// The body of a `Record` call, which the router keeps from tonic. See [`Frames`].
#[derive(Clone)]
pub(super) struct RawBody {
    pub body: Arc<Mutex<Option<Incoming>>>,
    pub peer: IpAddr,
}

pub(super) struct Service {
    pub backend: Arc<dyn Backend>,
    pub request_bytes: u64,
    pub budget: Budget,
    pub losses: Arc<Losses>,
    pub stop: CancellationToken,
}

#[tonic::async_trait]
impl Statistics for Service {
    type RecordStream = Acknowledgements;

    async fn record(
        &self,
        request: Request<Streaming<RecordRequest>>,
    ) -> Result<Response<Acknowledgements>, Status> {
        let raw = request
            .extensions()
            .get::<RawBody>()
            .and_then(|raw| Some((raw.body.lock().take()?, raw.peer)));
        let (body, peer) = raw.ok_or_else(|| Status::internal("the request has no body"))?;
        let recording = Recording {
            frames: Frames::new(body, self.request_bytes, self.budget.clone(), self.stop.clone()),
            handler: self.backend.open_stream(peer),
            budget: self.budget.clone(),
            losses: self.losses.clone(),
        };
        Ok(Response::new(recording.acknowledgements()))
    }

    async fn get_snapshot(
        &self,
        request: Request<GetSnapshotRequest>,
    ) -> Result<Response<GetSnapshotResponse>, Status> {
        /// A caller that hangs up does not stop its blocking task, so the tasks take turns.
        static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let turn = ONE_AT_A_TIME.lock().await;
        let (backend, lossless) = (self.backend.clone(), request.get_ref().lossless);
        let respond = move || {
            let _turn = turn;
            response(&backend.snapshot(), lossless)
        };
        let response = tokio::task::spawn_blocking(respond)
            .await
            .map_err(|error| Status::internal(error.to_string()))?;
        response.map(Response::new).map_err(|error| Status::internal(error.to_string()))
    }
}

fn response(snapshot: &Snapshot, lossless: bool) -> serde_json::Result<GetSnapshotResponse> {
    let types = snapshot.total.tables().flat_map(|(sender, table)| {
        table.types.iter().map(move |(name, row)| proto::TypeStatistics {
            sender: sender.map_or(proto::Sender::Unspecified, proto::Sender::from).into(),
            type_name: name.to_string(),
            count: row.count,
            sizes: sizes(row),
        })
    });
    let snapshot_json = if lossless { serde_json::to_string(snapshot)? } else { String::new() };
    Ok(GetSnapshotResponse { types: types.collect(), snapshot_json })
}

fn sizes(row: &Row) -> Option<proto::Sizes> {
    let sizes = row.sizes()?;
    let [p50, p90, p99] = [50, 90, 99].map(|percent| sizes.percentile(percent));
    let (mean, stddev) = (row.mean(), row.deviation());
    Some(proto::Sizes {
        sum: sizes.sum,
        min: sizes.min,
        max: sizes.max,
        mean,
        stddev,
        p50,
        p90,
        p99,
    })
}
