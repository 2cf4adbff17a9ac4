//! The time of day, for sources that watch live traffic.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use jitstat_core::time::{Micros, Timestamp};

static START: LazyLock<(Timestamp, Instant)> = LazyLock::new(read_both_clocks);

/// The wall clock at the first call, plus the monotonic time since. It never steps, so neither do
/// the latencies that are measured with it.
pub fn now() -> Timestamp {
    let (date, start) = *START;
    date + start.elapsed().into()
}

/// The quickest of three readings, since losing the CPU between the two clocks looks like a step.
fn read_both_clocks() -> (Timestamp, Instant) {
    let read = || {
        let (instant, wall) = (Instant::now(), SystemTime::now());
        (instant.elapsed(), wall, instant)
    };
    let (_, wall, instant) = read().min(read()).min(read());
    (wall.into(), instant)
}

/// Moves the times of packets, which the kernel takes from the wall clock, to the clock of [`now`].
#[derive(Default)]
pub struct WallClock {
    /// How far it is ahead since its latest step, and how far it was before that.
    leads: [i64; 2],
    /// When that step was noticed.
    stepped: Timestamp,
    checked: Timestamp,
}

impl WallClock {
    /// Notices a step. Call it before each batch of packets.
    pub fn check(&mut self) {
        let (date, start) = *START;
        let (wall, instant) = read_both_clocks();
        self.compare(wall, date + instant.duration_since(start).into());
    }

    fn compare(&mut self, wall: Timestamp, now: Timestamp) {
        const SMALLEST_STEP: Micros = Micros(1000);
        let lead = wall.0.wrapping_sub(now.0).cast_signed();
        if Micros(lead.abs_diff(self.leads[0])) > SMALLEST_STEP {
            (self.leads, self.stepped) = ([lead, self.leads[0]], now);
        }
        self.checked = now;
    }

    pub fn has_stepped(&self) -> bool {
        self.leads != [0; 2]
    }

    /// A packet may be from before the latest step, and is recent in either case.
    pub fn correct(&self, time: Timestamp) -> Timestamp {
        let [after_step, before_step] = self.leads.map(|lead| moved(time, lead));
        if before_step > self.stepped {
            return after_step;
        }
        std::cmp::min_by_key(after_step, before_step, |time| time.0.abs_diff(self.checked.0))
    }
}

fn moved(wall: Timestamp, lead: i64) -> Timestamp {
    Timestamp(wall.0.saturating_add_signed(-lead))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_that_waited_keep_their_times_on_both_sides_of_a_step() {
        let at = |seconds: u64| Timestamp((1_800_000_000 + seconds) * 1_000_000);
        let mut clock = WallClock::default();
        clock.compare(at(0), at(0));
        clock.compare(at(15), at(10));
        assert_eq!([at(9), at(15)].map(|wall| clock.correct(wall)), [at(9), at(10)]);
        clock.compare(at(65), at(60));
        assert_eq!([at(61), at(64)].map(|wall| clock.correct(wall)), [at(56), at(59)]);
    }
}
