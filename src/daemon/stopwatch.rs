//! A scoped tracker, after G1's: it times its own lifetime, and reads no clock when it is off.

use std::time::{Duration, Instant};

pub struct Stopwatch<'a>(Option<(&'a mut Duration, Instant)>);

impl<'a> Stopwatch<'a> {
    pub fn start(slot: Option<&'a mut Duration>) -> Self {
        Self(slot.map(|slot| (slot, Instant::now())))
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        if let Some((slot, start)) = &mut self.0 {
            **slot += start.elapsed();
        }
    }
}
