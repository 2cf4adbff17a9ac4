//! The time of day, for sources that watch live traffic.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use jitstat_core::time::{Micros, Timestamp};

/// The wall clock at the first call, plus the monotonic time since. It never steps, so neither do
/// the latencies that are measured with it.
pub fn now() -> Timestamp {
    static START: LazyLock<(Timestamp, Instant)> =
        LazyLock::new(|| (SystemTime::now().into(), Instant::now()));
    let (date, instant) = *START;
    date + instant.elapsed().into()
}

/// Moves the times of packets, which the kernel takes from the wall clock, to the clock of [`now`].
#[derive(Default)]
pub struct WallClock {
    /// How far it is ahead since its latest step, and how far it was before that.
    leads: [i64; 2],
    checked: Timestamp,
}

impl WallClock {
    /// Notices a step. Call it before each batch of packets.
    pub fn check(&mut self) {
        const SMALLEST_STEP: Micros = Micros(1000);
        let (before, wall, after) = (now(), Timestamp::from(SystemTime::now()), now());
        let expected = moved(wall, self.leads[0]);
        if before.since(expected).max(expected.since(after)) > SMALLEST_STEP {
            self.leads = [wall.0.wrapping_sub(after.0).cast_signed(), self.leads[0]];
        }
        self.checked = after;
    }

    pub fn has_stepped(&self) -> bool {
        self.leads != [0; 2]
    }

    /// A packet may be from before the latest step, and is recent in either case.
    pub fn correct(&self, time: Timestamp) -> Timestamp {
        let [after_step, before_step] = self.leads.map(|lead| moved(time, lead));
        std::cmp::min_by_key(after_step, before_step, |time| time.0.abs_diff(self.checked.0))
    }
}

fn moved(wall: Timestamp, lead: i64) -> Timestamp {
    Timestamp(wall.0.saturating_add_signed(-lead))
}
