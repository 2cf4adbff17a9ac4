//! What the daemon gives each of its parts, and what it asks of them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use jitstat_core::catalog::Naming;
use jitstat_core::recorder::Recorder;
use tokio_util::sync::CancellationToken;

use super::statistics::Statistics;

/// The whole life of a part. An error stops the daemon, as does the end of a source's input.
pub type Task = BoxFuture<'static, anyhow::Result<()>>;

#[derive(Clone)]
pub struct Context {
    pub recorder: Arc<Recorder>,
    pub naming: Arc<Naming>,
    pub statistics: Arc<Statistics>,
    /// Shutdown has begun: take no new work, and finish what is in flight.
    pub stop: CancellationToken,
    /// The time to finish is over: close everything.
    pub deadline: CancellationToken,
    /// The sources have ended, so files can be closed.
    pub drained: CancellationToken,
}
