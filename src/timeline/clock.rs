//! Puts the times of every source on one axis, which starts at the first message.

use foldhash::HashMap;

use crate::observation::is_wall_clock;
use crate::stats::Event;

/// Nothing tells when a stream ends. Forgetting one only shifts the connections that it opens later.
const MAX_STREAMS: usize = 16_384;

#[derive(Debug, Default)]
pub struct Clock {
    origin_us: Option<u64>,
    /// What turns the times of a gRPC stream into the wall clock.
    streams: HashMap<usize, i128>,
    /// A connection keeps its shift, so that its gaps stay as they were reported.
    connections: HashMap<u64, i128>,
}

impl Clock {
    /// The time of the first message, on the wall clock if the source has one.
    pub fn origin_us(&self) -> Option<u64> {
        self.origin_us
    }

    /// Microseconds since the first message, if this one has a time.
    #[inline]
    pub fn place(&mut self, event: &Event<'_>) -> Option<u64> {
        let own_us = event.observation.time_us;
        let first_us = own_us.filter(|&us| is_wall_clock(us)).or(event.received_us).or(own_us)?;
        let origin_us = *self.origin_us.get_or_insert(first_us);
        let Some(received_us) = event.received_us else {
            return Some(own_us?.saturating_sub(origin_us));
        };
        let since_origin = i128::from(own_us?) - i128::from(origin_us);
        let known = event.connection.and_then(|connection| self.connections.get(&connection));
        let shift = known.copied().unwrap_or_else(|| {
            // A late batch may begin before the origin, where no time can be written.
            let shift = self.stream_shift(event, received_us).max(-since_origin);
            self.connections.extend(event.connection.map(|connection| (connection, shift)));
            shift
        });
        Some(u64::try_from((since_origin + shift).max(0)).unwrap_or(u64::MAX))
    }

    pub fn forget(&mut self, connection: u64) {
        self.connections.remove(&connection);
    }

    fn stream_shift(&mut self, event: &Event<'_>, received_us: u64) -> i128 {
        let Some(own_us) = event.observation.time_us.filter(|&us| !is_wall_clock(us)) else {
            return 0;
        };
        if self.streams.len() == MAX_STREAMS {
            self.streams.clear();
        }
        *self.streams.entry(event.feed).or_insert(i128::from(received_us) - i128::from(own_us))
    }
}
