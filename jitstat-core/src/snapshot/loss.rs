//! What was not counted, kept or delivered. Every loss shows in the reports and the metrics.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use strum::{EnumMessage, EnumString, IntoStaticStr, VariantArray};

/// Reports print each variant's comment, to say what is counted.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, EnumMessage, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Loss {
    /// bytes that were not decoded as JITServer messages
    UndecodedBytes,
    /// connections that did not speak JITServer's protocol
    UndecodedConnections,
    /// messages cut off by the end of their connection or capture
    IncompleteMessages,
    /// gaps in the capture
    CaptureGaps,
    /// bytes missing from the capture
    CaptureGapBytes,
    /// packets that were damaged, fragmented or cut too short to read
    UnreadPackets,
    /// messages whose client, level or status was not captured
    UnreadFields,
    /// messages counted in the overflow row (see --max-types)
    OverflowMessages,
    /// clients folded into one row (see --max-clients)
    FoldedClients,
    /// connections refused (see --max-connections)
    RefusedConnections,
    /// idle connections no longer followed (see --max-connections)
    ForgottenConnections,
    /// connections closed because the upstream was unusable
    UpstreamFailures,
    /// failed TLS handshakes
    FailedHandshakes,
    /// gRPC requests refused
    RefusedRequests,
    /// queries left out of the batching figures
    UntrackedQueries,
    /// timeline records not written
    TimelineRecords,
    /// trace rows not written
    TraceRecords,
    /// failed writes of the snapshot file
    SnapshotWrites,
    /// dumps that stdout did not take
    Dumps,
    /// log lines that stderr did not take
    LogLines,
    /// table rows skipped because they lack columns
    SkippedRows,
    /// packets that the kernel dropped
    DroppedPackets,
    /// gaps left out of the times because the clock stepped back
    ClockSteps,
    /// values left out of histograms, whose memory was used up (see --max-types)
    UnbucketedValues,
    /// encrypted messages whose size the packets did not show
    UnsizedMessages,
}

impl Loss {
    /// Its name in snapshots and metrics.
    pub fn key(self) -> &'static str {
        self.into()
    }

    pub fn description(self) -> &'static str {
        self.get_documentation().unwrap_or(self.key())
    }
}

/// The counters of a running recorder.
#[derive(Debug, Default)]
pub struct Losses([AtomicU64; Loss::VARIANTS.len()]);

impl Losses {
    pub fn add(&self, loss: Loss, amount: u64) {
        self.0[loss as usize].fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self, loss: Loss) -> u64 {
        self.0[loss as usize].load(Ordering::Relaxed)
    }

    pub(crate) fn nonzero(&self) -> BTreeMap<String, u64> {
        let counts = Loss::VARIANTS.iter().map(|&loss| (loss.key().to_owned(), self.get(loss)));
        counts.filter(|&(_, count)| count > 0).collect()
    }
}
