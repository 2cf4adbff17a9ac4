//! The acknowledgements that a `Record` stream owes.
//!
//! A stream reads on while its client is not taking them, since unread requests cost far more.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tonic::Status;

use super::proto::RecordResponse;

const MAX_RUNS: usize = 4096;
/// The streams that may wait for their clients at once, each with a window of unread requests.
pub(super) const MAX_WAITING_STREAMS: usize = 64;
/// A stream waits 30 s, in steps that a stopped process does not take.
const WAIT: (u32, Duration) = (3000, Duration::from_millis(10));

#[derive(Clone, Default)]
pub(super) struct Acknowledgements(Arc<Mutex<Owed>>);

#[derive(Default)]
struct Owed {
    /// The number of messages in a batch, and how many batches in a row had it.
    runs: VecDeque<(u32, u32)>,
    end: Option<Result<(), Status>>,
    reader: Option<Waker>,
}

impl Acknowledgements {
    /// Waits until one more fits.
    pub async fn room(&self, waiting: &Semaphore) -> Result<(), Status> {
        let has_room = || self.0.lock().runs.len() < MAX_RUNS;
        if has_room() {
            return Ok(());
        }
        if let Ok(_permit) = waiting.try_acquire() {
            for _ in 0..WAIT.0 {
                tokio::time::sleep(WAIT.1).await;
                if has_room() {
                    return Ok(());
                }
            }
        }
        Err(Status::resource_exhausted(format!(
            "over {MAX_RUNS} acknowledgements are unread; read them while you send"
        )))
    }

    pub fn push(&self, messages: u32) {
        let mut owed = self.0.lock();
        match owed.runs.back_mut() {
            Some((same, batches)) if *same == messages && *batches < u32::MAX => *batches += 1,
            _ => owed.runs.push_back((messages, 1)),
        }
        owed.reader.take().into_iter().for_each(Waker::wake);
    }

    pub fn end(&self, result: Result<(), Status>) {
        let mut owed = self.0.lock();
        owed.end = Some(result);
        owed.reader.take().into_iter().for_each(Waker::wake);
    }

    /// One for each batch, in order, and then the status.
    pub fn into_stream(self) -> impl Stream<Item = Result<RecordResponse, Status>> {
        let mut counted = RecordResponse::default();
        stream::poll_fn(move |context| {
            let owed = &mut *self.0.lock();
            let Some((messages, batches)) = owed.runs.front_mut() else {
                owed.reader = Some(context.waker().clone());
                return owed
                    .end
                    .take()
                    .map_or(Poll::Pending, |end| Poll::Ready(end.err().map(Err)));
            };
            counted.batches += 1;
            counted.messages += u64::from(*messages);
            *batches -= 1;
            owed.runs.pop_front_if(|(_, batches)| *batches == 0);
            Poll::Ready(Some(Ok(counted)))
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, StreamExt};

    use super::*;

    #[test]
    fn equal_batches_take_no_room_and_unequal_ones_run_out_of_it() {
        let (acknowledgements, no_waiting) = (Acknowledgements::default(), Semaphore::new(0));
        let room = || acknowledgements.room(&no_waiting).now_or_never().unwrap();
        let sizes = [vec![1; 10_000], (2..=4096).collect()].concat();
        for &messages in &sizes {
            room().unwrap();
            acknowledgements.push(messages);
        }
        acknowledgements.end(room());

        let mut sent: Vec<_> =
            acknowledgements.into_stream().take(14_096).collect().now_or_never().unwrap();
        assert_eq!(sent.pop().unwrap().unwrap_err().code(), tonic::Code::ResourceExhausted);
        let mut messages = 0;
        for ((size, sent), batches) in sizes.into_iter().zip(sent).zip(1..) {
            messages += u64::from(size);
            assert_eq!(sent.unwrap(), RecordResponse { batches, messages });
        }
    }
}
