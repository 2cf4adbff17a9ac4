//! The layer in front of tonic's services, which limits calls and their requests.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures_util::{FutureExt, stream};
use http::{Request, Response, StatusCode};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use jitstat_core::snapshot::{Loss, Losses};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::log::tracepoint;

const RECORD: &str = "/jitstat.v1.Statistics/Record";
const GET_SNAPSHOT: &str = "/jitstat.v1.Statistics/GetSnapshot";
/// How many calls may be open at once, by the start of their path. Shutdown waits for the first two.
const MAX_CALLS: [(&str, u32, &str); 4] = [
    (RECORD, 1024, "Record streams"),
    (GET_SNAPSHOT, 256, "GetSnapshot calls"),
    ("/grpc.health.v1.Health/Watch", 256, "health Watch streams"),
    ("", 256, "health Check and reflection calls"),
];

/// Before each request: whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;
/// A peer that only announces a request, and does not send this much of it, gets no memory.
const START_BYTES: usize = 4 << 10;
/// A smaller HTTP/2 frame takes more memory for its bookkeeping than for its data.
const SMALL_FRAME_BYTES: usize = 1 << 10;
const REPLY_PIECE_BYTES: usize = 32 << 10;

const GRACE_SECONDS: u64 = 30;
const MIN_BYTES_PER_SECOND: u64 = 32 << 10;
const TOO_SLOW: &str = "fell 30 s behind a rate of 32 KiB/s";

/// Awaits `work`, unless the bytes that `progress` counts come [too slowly](TOO_SLOW).
///
/// It counts its own ticks, so that a peer is not blamed for a time when this process was stopped.
pub(super) async fn unless_slow<T>(
    progress: impl Fn() -> u64,
    work: impl Future<Output = T>,
) -> Option<T> {
    let too_slow = async {
        let grace = GRACE_SECONDS * MIN_BYTES_PER_SECOND;
        let (mut credit, mut seen) = (grace, progress());
        while credit > 0 {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let before = std::mem::replace(&mut seen, progress());
            credit = (credit + (seen - before)).saturating_sub(MIN_BYTES_PER_SECOND).min(grace);
        }
    };
    tokio::select! {
        biased;
        result = work => Some(result),
        () = too_slow => None,
    }
}

/// What a connection and its calls share.
pub(super) struct GrpcPeer {
    pub address: SocketAddr,
    /// The open calls, and when the last one ended.
    pub calls: Mutex<(usize, Instant)>,
    pub sends_large_frames: AtomicBool,
    /// Cancelling it closes the connection, and closing the connection cancels it.
    pub closed: CancellationToken,
}

/// Among a large reply's extensions: what to hold until it has been sent.
pub(super) type ReplyPermits = Arc<[OwnedSemaphorePermit]>;

/// A call counts against its limit for as long as this lives.
pub(super) struct OpenCall {
    pub peer: Arc<GrpcPeer>,
    path: String,
    losses: Arc<Losses>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl OpenCall {
    /// Logs how it ended, if that was a refusal. A client that left, or a shutdown, is none.
    pub fn log(&self, status: &Status) {
        let cause = match (status.code(), status.message()) {
            (Code::Ok | Code::Cancelled | Code::Unavailable, _) => return,
            (code, "") => code.description(),
            (_, message) => message,
        };
        if self.path == RECORD || status.code() == Code::ResourceExhausted {
            self.losses.add(Loss::RefusedRequests, 1);
        }
        let (path, peer) = (&self.path, self.peer.address);
        tracepoint!(request_refused(format_args!("{cause} ({path} from {peer})")));
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let mut calls = self.peer.calls.lock();
        *calls = (calls.0 - 1, Instant::now());
    }
}

#[derive(Clone)]
pub(super) struct CallLimits {
    /// One for each of [`MAX_CALLS`].
    permits: [Arc<Semaphore>; MAX_CALLS.len()],
    losses: Arc<Losses>,
    stop: CancellationToken,
}

impl CallLimits {
    pub fn new(losses: Arc<Losses>, stop: CancellationToken) -> Self {
        let permits = MAX_CALLS.map(|(_, limit, _)| Arc::new(Semaphore::new(limit as usize)));
        Self { permits, losses, stop }
    }

    /// Waits until no `Record` or `GetSnapshot` call is open.
    pub async fn drained(&self) {
        for (permits, (_, limit, _)) in self.permits.iter().zip(MAX_CALLS).take(2) {
            let _ = permits.acquire_many(limit).await;
        }
    }

    /// Passes a call on, with its [`OpenCall`] and its [`LimitedBody`] among the extensions.
    pub async fn call(
        self,
        request: Request<Body>,
        routes: Routes,
    ) -> Result<Response<Body>, Infallible> {
        let (mut head, body) = request.into_parts();
        let Some(peer) = head.extensions.remove::<Arc<GrpcPeer>>() else {
            return Ok(Status::internal("the call has no connection").into_http());
        };
        let path = format!("{:.80}", head.uri.path());
        let (permit, refusal) = match self.admit(&path, &head.headers) {
            Ok(permit) => (Some(permit), None),
            Err(refusal) => (None, Some(*refusal)),
        };
        peer.calls.lock().0 += 1;
        let body = LimitedBody::new(body, peer.clone());
        let call = Arc::new(OpenCall { peer, path, losses: self.losses, _permit: permit });
        head.extensions.insert((call.clone(), body.clone()));

        let mut response = match refusal {
            Some(refusal) => refusal,
            None => {
                let response = routes.oneshot(Request::from_parts(head, body.clone()));
                body.in_time(response).await.unwrap_or_else(|status| Ok(status.into_http()))?
            }
        };
        if let Some(status) = Status::from_header_map(response.headers()) {
            call.log(&status);
            return Ok(response);
        }
        let turn = response.extensions_mut().remove::<ReplyPermits>();
        Ok(response.map(|body| match turn {
            Some(turn) => in_pieces(body, call, turn),
            None => Body::new(body.map_frame(move |frame| {
                // `Record` logs for itself, since its status may wait behind unread replies.
                let trailers = frame.trailers_ref().filter(|_| call.path != RECORD);
                trailers.and_then(Status::from_header_map).inspect(|status| call.log(status));
                frame
            })),
        }))
    }

    fn admit(
        &self,
        path: &str,
        headers: &http::HeaderMap,
    ) -> Result<OwnedSemaphorePermit, Box<Response<Body>>> {
        let content_type = headers.get("content-type").and_then(|value| value.to_str().ok());
        let media_type = content_type.and_then(|value| value.split(';').next()).map(str::trim);
        if !matches!(media_type, Some("application/grpc" | "application/grpc+proto")) {
            let status = Status::invalid_argument("its content-type is not application/grpc");
            let mut response = status.into_http();
            *response.status_mut() = StatusCode::UNSUPPORTED_MEDIA_TYPE;
            return Err(response.into());
        }
        if path == RECORD && self.stop.is_cancelled() {
            return Err(Status::unavailable("jitstatd is shutting down").into_http().into());
        }
        let kind = MAX_CALLS.iter().take_while(|(start, ..)| !path.starts_with(start)).count();
        let (_, limit, what) = MAX_CALLS[kind];
        self.permits[kind].clone().try_acquire_owned().map_err(|_| {
            let cause =
                format!("the limit of {limit} {what} at once is reached; retry, or use fewer");
            Status::resource_exhausted(cause).into_http().into()
        })
    }
}

/// Passes a large reply on in small copies, so that a client that stops reading holds neither the
/// reply nor its turn for long.
fn in_pieces(mut reply: Body, call: Arc<OpenCall>, turn: ReplyPermits) -> Body {
    let (pieces, mut receiver) = mpsc::channel(1);
    let kept = call.clone();
    tokio::spawn(async move {
        let (_turn, sent) = (turn, AtomicU64::new(0));
        let send = async {
            while let Some(frame) = reply.frame().await {
                let Some(data) = frame.as_ref().ok().and_then(Frame::data_ref) else {
                    return pieces.send(frame).await.ok();
                };
                for piece in data.chunks(REPLY_PIECE_BYTES) {
                    pieces.send(Ok(Frame::data(Bytes::copy_from_slice(piece)))).await.ok()?;
                    sent.fetch_add(piece.len() as u64, Relaxed);
                }
            }
            None
        };
        if unless_slow(|| sent.load(Relaxed), send).await.is_none() {
            call.log(&Status::deadline_exceeded(format!("the reader {TOO_SLOW}")));
        }
    });
    Body::new(StreamBody::new(stream::poll_fn(move |context| {
        let _until_the_reply_ends = &kept;
        receiver.poll_recv(context)
    })))
}

/// The body of a call, which `Record` lets tonic read one request at a time. Clones share it.
#[derive(Clone)]
pub(super) struct LimitedBody(Arc<Mutex<BodyState>>);

struct BodyState {
    body: Body,
    peer: Arc<GrpcPeer>,
    unread: Bytes,
    received: u64,
    /// How much more tonic may read.
    allowed: usize,
    ended: bool,
}

impl LimitedBody {
    fn new(body: Body, peer: Arc<GrpcPeer>) -> Self {
        let (unread, allowed) = (Bytes::new(), usize::MAX);
        let state = BodyState { body, peer, unread, received: 0, allowed, ended: false };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Awaits `work` for as long as the body keeps coming, or has come.
    pub async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, Status> {
        let mut work = std::pin::pin!(work);
        // Most requests have come already, and need no timer.
        if let Some(result) = work.as_mut().now_or_never() {
            return Ok(result);
        }
        match unless_slow(|| self.0.lock().received, &mut work).await {
            Some(result) => Ok(result),
            None if self.has_ended() => Ok(work.await),
            None => Err(Status::deadline_exceeded(format!("the request {TOO_SLOW}"))),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.0.lock().ended
    }

    /// Waits until so many bytes are unread. False if the body ends first.
    pub async fn holds(&self, bytes: usize) -> Result<bool, Status> {
        poll_fn(|context| self.0.lock().poll_holds(bytes, context)).await
    }

    /// Whether the request that has begun is compressed, and its length. tonic may then read that
    /// request, and nothing after it.
    pub async fn next_request(&self, max_length: usize) -> Result<(bool, usize), Status> {
        if !self.holds(PREFIX_BYTES).await? {
            return Err(cut_short());
        }
        let (compressed, length) = {
            let mut state = self.0.lock();
            let mut prefix = &state.unread[..];
            let (compressed, length) = (prefix.get_u8() != 0, prefix.get_u32() as usize);
            state.allowed = length.saturating_add(PREFIX_BYTES);
            (compressed, length)
        };
        if (START_BYTES..=max_length).contains(&length) && !self.holds(START_BYTES).await? {
            return Err(cut_short());
        }
        Ok((compressed, length))
    }
}

pub(super) fn cut_short() -> Status {
    Status::invalid_argument("the stream ended in the middle of a batch")
}

impl BodyState {
    fn poll_holds(
        &mut self,
        bytes: usize,
        context: &mut Context<'_>,
    ) -> Poll<Result<bool, Status>> {
        while self.unread.len() < bytes && !self.ended {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(context)).transpose();
            match frame.map_err(|_| Status::cancelled("the stream broke"))?.map(Frame::into_data) {
                Some(Ok(data)) => {
                    self.received += data.len() as u64;
                    self.peer.sends_large_frames.store(data.len() >= SMALL_FRAME_BYTES, Relaxed);
                    self.unread = match &self.unread[..] {
                        [] => data,
                        unread => [unread, &data].concat().into(),
                    };
                }
                _ => self.ended = true,
            }
        }
        Poll::Ready(Ok(self.unread.len() >= bytes))
    }
}

impl http_body::Body for LimitedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let mut state = self.0.lock();
        if !ready!(state.poll_holds(1, context))? {
            return Poll::Ready(None);
        }
        let length = state.unread.len().min(state.allowed);
        state.allowed -= length;
        Poll::Ready(Some(Ok(Frame::data(state.unread.split_to(length)))))
    }
}
