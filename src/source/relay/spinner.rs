//! Polls for a while before a worker sleeps, which saves the time that it takes to wake.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use mio::{Events, Poll};

/// A yield that takes this long has lost the core to other work. Then a sleeping worker is the
/// quicker one, since the scheduler favours it when it wakes.
const SLOW_YIELD: Duration = Duration::from_millis(1);
/// After a slow yield it rests this many times as long, which bounds the share of time lost.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_millis(200);

pub struct Spinner {
    duration: Duration,
    rests_until: Instant,
}

impl Spinner {
    pub fn new(duration: Duration) -> Self {
        Self { duration, rests_until: Instant::now() }
    }

    /// Returns whether it found events.
    pub fn spin(&mut self, poll: &mut Poll, events: &mut Events) -> io::Result<bool> {
        if self.duration.is_zero() {
            return Ok(false);
        }
        let mut now = Instant::now();
        let end = now + self.duration;
        while (self.rests_until..end).contains(&now) {
            // First, since the peer that was just written to may be waiting for this core.
            thread::yield_now();
            let before = std::mem::replace(&mut now, Instant::now());
            if now - before > SLOW_YIELD {
                self.rests_until = now + ((now - before) * REST_FACTOR).min(LONGEST_REST);
            }
            poll.poll(events, Some(Duration::ZERO))?;
            if !events.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
