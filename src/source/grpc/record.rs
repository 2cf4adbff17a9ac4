//! One `Record` stream: a batch in, an acknowledgement out.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Code, Status};

use super::budget::{Budget, Reservation};
use super::frames::Frames;
use super::proto::RecordResponse;
use super::service::BatchHandler;
use crate::stats::{Loss, Losses};
use crate::tracepoints::tracepoint;

pub type Acknowledgements = BoxStream<'static, Result<RecordResponse, Status>>;

pub struct Recording {
    pub frames: Frames,
    pub handler: Box<dyn BatchHandler>,
    pub budget: Budget,
    pub losses: Arc<Losses>,
}

impl Recording {
    /// Batches are read only as fast as the client takes their acknowledgements.
    pub fn acknowledgements(self) -> Acknowledgements {
        let start = Box::new((self, RecordResponse::default(), Reservation::None));
        stream::try_unfold(start, |mut state| async move {
            let (recording, counted, held) = &mut *state;
            match recording.count_next(counted, held).await {
                Ok(more) => Ok(more.then_some(*counted).map(|counted| (counted, state))),
                Err(status) => Err(refuse(status, &recording.losses)),
            }
        })
        .boxed()
    }

    async fn count_next(
        &mut self,
        counted: &mut RecordResponse,
        held: &mut Reservation,
    ) -> Result<bool, Status> {
        // The first batch's type names stay for as long as the stream does.
        if counted.batches == 1 {
            *held = self.budget.reserve(self.handler.held_bytes()).await?;
        }
        let Some(frame) = self.frames.next().await? else { return Ok(false) };
        counted.messages += self.handler.handle(frame.request)? as u64;
        counted.batches += 1;
        Ok(true)
    }
}

/// Counts and logs a refusal. A client that left, or a shutdown, is none.
pub fn refuse(status: Status, losses: &Losses) -> Status {
    if !matches!(status.code(), Code::Cancelled | Code::Unavailable) {
        losses.add(Loss::RefusedRequests, 1);
        tracepoint!(request_refused(status.message()));
    }
    status
}
