//! What was not counted, kept or delivered. Every loss shows in the reports and the metrics.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

macro_rules! losses {
    ($($variant:ident $key:literal $description:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Loss {
            $(#[doc = $description] $variant,)*
        }

        impl Loss {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in snapshots and metrics.
            pub fn key(self) -> &'static str {
                match self {
                    $(Self::$variant => $key,)*
                }
            }

            /// What is counted, to follow the number.
            pub fn description(self) -> &'static str {
                match self {
                    $(Self::$variant => $description,)*
                }
            }
        }
    };
}

losses! {
    UndecodedBytes "undecoded_bytes" "bytes that were not decoded as JITServer messages";
    UndecodedConnections "undecoded_connections" "connections that did not speak JITServer's protocol";
    IncompleteMessages "incomplete_messages" "messages cut off by the end of their connection or capture";
    CaptureGaps "capture_gaps" "gaps in the capture";
    CaptureGapBytes "capture_gap_bytes" "bytes missing from the capture";
    UnreadPackets "unread_packets" "packets that were damaged, fragmented or cut too short to read";
    UnreadFields "unread_fields" "messages whose client, level or status was not captured";
    OverflowMessages "overflow_messages" "messages counted in the overflow row (see --max-types)";
    FoldedClients "folded_clients" "clients folded into one row (see --max-clients)";
    RefusedConnections "refused_connections" "connections refused (see --max-connections)";
    ForgottenConnections "forgotten_connections" "idle connections no longer followed (see --max-connections)";
    UpstreamFailures "upstream_failures" "connections closed because the upstream was unusable";
    FailedHandshakes "failed_handshakes" "failed TLS handshakes";
    RefusedRequests "refused_requests" "gRPC requests refused";
    UntrackedQueries "untracked_queries" "queries left out of the batching figures";
    TimelineRecords "timeline_records" "timeline records not written";
    TraceRecords "trace_records" "trace rows not written";
    SnapshotWrites "snapshot_writes" "failed writes of the snapshot file";
    Dumps "dumps" "dumps that stdout did not take";
    LogLines "log_lines" "log lines that stderr did not take";
    SkippedRows "skipped_rows" "table rows skipped because they lack columns";
    DroppedPackets "dropped_packets" "packets that the kernel dropped";
    ClockSteps "clock_steps" "gaps left out of the times because the clock stepped back";
    UnbucketedValues "unbucketed_values" "values left out of histograms, whose memory was used up (see --max-types)";
}

impl Loss {
    pub(crate) fn with_key(key: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|loss| loss.key() == key)
    }
}

/// The counters of a running recorder.
#[derive(Debug, Default)]
pub struct Losses([AtomicU64; Loss::ALL.len()]);

impl Losses {
    pub fn add(&self, loss: Loss, amount: u64) {
        self.0[loss as usize].fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self, loss: Loss) -> u64 {
        self.0[loss as usize].load(Ordering::Relaxed)
    }

    pub(crate) fn nonzero(&self) -> BTreeMap<String, u64> {
        let counts = Loss::ALL.iter().map(|&loss| (loss.key().to_owned(), self.get(loss)));
        counts.filter(|&(_, count)| count > 0).collect()
    }
}
