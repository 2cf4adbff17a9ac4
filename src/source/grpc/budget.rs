//! The memory that all streams together may hold.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use crate::report::units;

/// Every stream may hold this much, so small requests never queue behind large ones.
const EXEMPT_BYTES: usize = 64 * 1024;
const PATIENCE: Duration = Duration::from_secs(5);

/// Returns its memory to the budget when dropped.
pub type Reservation = Option<OwnedSemaphorePermit>;

#[derive(Clone)]
pub struct Budget {
    /// One permit is a KiB.
    permits: Arc<Semaphore>,
    bytes: u64,
}

impl Budget {
    pub fn new(bytes: u64) -> Self {
        Self { permits: Arc::new(Semaphore::new(kib(bytes) as usize)), bytes }
    }

    pub async fn reserve(&self, bytes: usize) -> Result<Reservation, Status> {
        if bytes <= EXEMPT_BYTES {
            return Ok(None);
        }
        let wanted = self.permits.clone().acquire_many_owned(kib(bytes as u64));
        match tokio::time::timeout(PATIENCE, wanted).await {
            Ok(Ok(permit)) => Ok(Some(permit)),
            _ => Err(Status::resource_exhausted(format!(
                "the {} for requests being received stayed in use for {} s; retry, send smaller batches, or raise --max-receive-memory",
                units::bytes(self.bytes),
                PATIENCE.as_secs()
            ))),
        }
    }
}

fn kib(bytes: u64) -> u32 {
    u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX)
}
