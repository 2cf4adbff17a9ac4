//! Cuts a request body into gRPC messages, within limits.
//!
//! tonic's own reader reserves each declared length at once, with no limit across streams.

use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::budget::{Budget, Reservation};
use crate::report::units;

/// A flag for compression, and a big-endian length.
const PREFIX_BYTES: usize = 5;
/// A peer that stops in mid-request must not hold its reservation for ever.
const STALL: Duration = Duration::from_secs(30);
/// At shutdown, a stream that has been quiet for this long is taken to be idle.
const QUIET: Duration = Duration::from_millis(200);

pub struct Frames {
    body: Incoming,
    /// Received, but not yet part of a request.
    unread: Bytes,
    max_bytes: u64,
    budget: Budget,
    stop: CancellationToken,
}

pub struct Frame {
    pub request: Bytes,
    _reservation: Reservation,
}

impl Frames {
    pub fn new(body: Incoming, max_bytes: u64, budget: Budget, stop: CancellationToken) -> Self {
        Self { body, unread: Bytes::new(), max_bytes, budget, stop }
    }

    /// `None` when the client has finished.
    pub async fn next(&mut self) -> Result<Option<Frame>, Status> {
        if !self.await_request().await? {
            return Ok(None);
        }
        let mut prefix = self.take(PREFIX_BYTES).await?;
        let (compressed, length) = (prefix.get_u8() != 0, prefix.get_u32());
        if compressed {
            return Err(Status::unimplemented(
                "compressed requests are not supported; send declared sizes instead",
            ));
        }
        if u64::from(length) > self.max_bytes {
            return Err(Status::resource_exhausted(format!(
                "a request of {length} bytes is over the limit of {} ({} bytes), and was not counted; send smaller batches or declared sizes, or raise --max-request-size",
                units::bytes(self.max_bytes),
                self.max_bytes
            )));
        }
        let reservation = self.budget.reserve(length as usize).await?;
        Ok(Some(Frame { request: self.take(length as usize).await?, _reservation: reservation }))
    }

    async fn await_request(&mut self) -> Result<bool, Status> {
        while self.unread.is_empty() {
            let shutting_down = async {
                self.stop.cancelled().await;
                sleep(QUIET).await;
            };
            let chunk = tokio::select! {
                biased;
                chunk = next_chunk(&mut self.body) => chunk?,
                () = shutting_down => return Err(Status::unavailable("jitstatd is shutting down")),
            };
            let Some(chunk) = chunk else { return Ok(false) };
            self.unread = chunk;
        }
        Ok(true)
    }

    /// Copies only what is split across chunks.
    async fn take(&mut self, length: usize) -> Result<Bytes, Status> {
        if self.unread.len() >= length {
            return Ok(self.unread.split_to(length));
        }
        let mut whole = Vec::with_capacity(length);
        loop {
            whole.extend_from_slice(
                &self.unread.split_to(self.unread.len().min(length - whole.len())),
            );
            if whole.len() == length {
                return Ok(whole.into());
            }
            let stalled = |_| {
                Status::deadline_exceeded(
                    "the rest of a batch did not arrive for 30 s; it was not counted",
                )
            };
            let broken = || {
                Status::invalid_argument(
                    "the stream ended in the middle of a batch, which was not counted",
                )
            };
            self.unread = timeout(STALL, next_chunk(&mut self.body))
                .await
                .map_err(stalled)??
                .ok_or_else(broken)?;
        }
    }
}

async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, Status> {
    match body.frame().await {
        Some(Ok(frame)) => Ok(frame.into_data().ok()),
        Some(Err(error)) => Err(Status::cancelled(format!("the stream broke: {error}"))),
        None => Ok(None),
    }
}
