//! Progress on a terminal, and the rate and latency at the end.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressStyle};
use jitstat_core::fmt::{bytes, count, counted, duration};
use jitstat_core::time::Micros;

const SIGNIFICANT_DIGITS: u8 = 2;
/// The bar is shared, so it is told in steps.
const PROGRESS_STEP: u64 = 512;

pub struct Meter {
    start: Instant,
    bar: ProgressBar,
    finished: Mutex<Delivered>,
}

/// The figures of one copy or connection.
#[derive(Default)]
pub struct Delivered {
    messages: u64,
    bytes: u64,
    /// How many of the messages the bar has been told of.
    shown: u64,
    longest: Micros,
    /// In microseconds, from the first wait on.
    waits: Option<Histogram<u64>>,
}

impl Meter {
    /// `messages` is the work of each of the `copies`, if that is known.
    pub fn start(messages: Option<u64>, copies: u32) -> Self {
        let (bar, template) = match messages {
            Some(messages) => (
                ProgressBar::new(messages.saturating_mul(copies.into())),
                "{wide_bar} {human_pos}/{human_len} messages, {eta} left",
            ),
            None => (ProgressBar::no_length(), "{spinner} {human_pos} messages in {elapsed}"),
        };
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style);
        }
        Self { start: Instant::now(), bar, finished: Mutex::default() }
    }

    pub fn delivered(&self, delivered: &mut Delivered, messages: u64, bytes: u64) {
        delivered.messages += messages;
        delivered.bytes = delivered.bytes.saturating_add(bytes);
        if delivered.messages - delivered.shown >= PROGRESS_STEP {
            self.bar.inc(delivered.messages - delivered.shown);
            delivered.shown = delivered.messages;
        }
    }

    pub fn add(&self, delivered: Delivered) {
        let mut all = self.finished.lock().unwrap_or_else(PoisonError::into_inner);
        all.messages += delivered.messages;
        all.bytes = all.bytes.saturating_add(delivered.bytes);
        all.longest = all.longest.max(delivered.longest);
        match (&mut all.waits, delivered.waits) {
            // A histogram that grows as it needs to takes any other.
            (Some(all), Some(waits)) => drop(all.add(waits)),
            (Some(_), None) => {}
            (None, waits) => all.waits = waits,
        }
    }

    /// The closing line. `wait` says what the latencies are of.
    pub fn finish(self, wait: &str) -> String {
        self.bar.finish_and_clear();
        let elapsed = self.start.elapsed();
        let all = self.finished.into_inner().unwrap_or_else(PoisonError::into_inner);
        let rate = count((all.messages as f64 / elapsed.as_secs_f64()) as u64);
        let sent = format!("{} ({})", counted(all.messages, "message"), bytes(all.bytes));
        let mut line =
            format!("sent {sent} in {}: {rate} messages/s", duration(Micros::from(elapsed).0));
        if let Some(waits) = &all.waits {
            let [p50, p99] = [0.5, 0.99].map(|q| waits.value_at_quantile(q).min(all.longest.0));
            let [p50, p99, max] = [p50, p99, all.longest.0].map(duration);
            line += &format!("; {wait} latency p50 {p50}, p99 {p99}, max {max}");
        }
        line
    }
}

impl Delivered {
    pub fn waited(&mut self, wait: Duration) {
        let wait = Micros::from(wait);
        self.longest = self.longest.max(wait);
        if self.waits.is_none() {
            self.waits = Histogram::new(SIGNIFICANT_DIGITS).ok();
        }
        if let Some(waits) = &mut self.waits {
            let _ = waits.record(wait.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_weigh_every_wait_alike_whichever_copy_had_it() {
        let meter = Meter::start(None, 2);
        // Half of a percent are slow, all in a copy of their own.
        for (count, micros) in [(199_000, 100), (1000, 50_000)] {
            let mut copy = Delivered::default();
            (0..count).for_each(|_| copy.waited(Duration::from_micros(micros)));
            meter.add(copy);
        }
        let line = meter.finish("its");
        assert!(line.ends_with("its latency p50 100 µs, p99 100 µs, max 50.0 ms"), "{line}");
    }
}
