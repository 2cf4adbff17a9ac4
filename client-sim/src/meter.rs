//! Progress on a terminal, and the rate and latency at the end.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use jitstatd::internal::clock::micros;
use jitstatd::internal::report::units::{bytes, count, counted, duration};

/// Past this many, each copy's latencies are a uniform sample.
const MAX_SAMPLES: usize = 16_384;
/// The bar is shared, so it is told in steps.
const PROGRESS_STEP: u64 = 512;

pub struct Meter {
    start: Instant,
    bar: ProgressBar,
    finished: Mutex<Lap>,
}

/// The figures of one copy or connection.
#[derive(Default)]
pub struct Lap {
    messages: u64,
    bytes: u64,
    shown: u64,
    waits: u64,
    longest_us: u64,
    samples_us: Vec<u64>,
}

impl Meter {
    /// `messages` is the amount of work, if that is known.
    pub fn start(messages: Option<u64>) -> Self {
        let (bar, template) = match messages {
            Some(messages) => (
                ProgressBar::new(messages),
                "{wide_bar} {human_pos}/{human_len} messages, {eta} left",
            ),
            None => (ProgressBar::no_length(), "{spinner} {human_pos} messages in {elapsed}"),
        };
        bar.set_style(
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
        );
        Self { start: Instant::now(), bar, finished: Mutex::default() }
    }

    pub fn delivered(&self, lap: &mut Lap, messages: u64, bytes: u64) {
        lap.messages += messages;
        lap.bytes = lap.bytes.saturating_add(bytes);
        if lap.messages - lap.shown >= PROGRESS_STEP {
            self.bar.inc(lap.messages - std::mem::replace(&mut lap.shown, lap.messages));
        }
    }

    pub fn add(&self, lap: Lap) {
        let mut all = self.finished.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        all.messages += lap.messages;
        all.bytes = all.bytes.saturating_add(lap.bytes);
        all.longest_us = all.longest_us.max(lap.longest_us);
        lap.samples_us.into_iter().for_each(|sample| all.waited_us(sample));
    }

    /// The closing line. `wait` says what the latencies are of.
    pub fn finish(self, wait: &str) -> String {
        self.bar.finish_and_clear();
        let elapsed = self.start.elapsed();
        let mut all = self.finished.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner());
        let rate = count((all.messages as f64 / elapsed.as_secs_f64()) as u64);
        let sent = format!("{} ({})", counted(all.messages, "message"), bytes(all.bytes));
        let mut line = format!("sent {sent} in {}: {rate} messages/s", duration(micros(elapsed)));
        all.samples_us.sort_unstable();
        let percentile = |percent: usize| {
            all.samples_us.get((all.samples_us.len() * percent).div_ceil(100).saturating_sub(1))
        };
        if let (Some(&p50), Some(&p99)) = (percentile(50), percentile(99)) {
            let [p50, p99, max] = [p50, p99, all.longest_us].map(duration);
            line += &format!("; {wait} latency p50 {p50}, p99 {p99}, max {max}");
        }
        line
    }
}

impl Lap {
    pub fn waited(&mut self, wait: Duration) {
        self.waited_us(micros(wait));
    }

    fn waited_us(&mut self, wait_us: u64) {
        self.waits += 1;
        self.longest_us = self.longest_us.max(wait_us);
        if self.samples_us.len() < MAX_SAMPLES {
            self.samples_us.push(wait_us);
        } else if let Some(sample) = self.samples_us.get_mut(fastrand::u64(..self.waits) as usize) {
            *sample = wait_us;
        }
    }
}
