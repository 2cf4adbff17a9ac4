//! The time of day, for sources that watch live traffic.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use jitstat_core::time::Timestamp;

/// The wall clock at the first call, plus the monotonic time since. It never steps, so neither do
/// the latencies that are measured with it.
pub fn now() -> Timestamp {
    static START: LazyLock<(Timestamp, Instant)> =
        LazyLock::new(|| (SystemTime::now().into(), Instant::now()));
    let (date, instant) = *START;
    date + instant.elapsed().into()
}
