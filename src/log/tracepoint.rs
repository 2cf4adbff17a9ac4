//! One diagnostic event: whether it is on, and how often it may warn.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
/// Tracepoints up to this level are on unless the user says otherwise.
const DEFAULT_LEVEL: u8 = 1;

/// A peer can cause a warning at will, so each may appear only this often in each period.
const WARNINGS_PER_PERIOD: u64 = 3;
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Tracepoint {
    pub id: u16,
    pub name: &'static str,
    /// From 0, rare and serious, to 9.
    pub level: u8,
    pub groups: &'static [&'static str],
    pub template: &'static str,
    pub(super) enabled: AtomicBool,
    recent: Mutex<Recent>,
}

#[derive(Debug)]
struct Recent {
    since: Option<Instant>,
    count: u64,
}

impl Tracepoint {
    pub(super) const fn new(
        id: u16,
        name: &'static str,
        level: u8,
        groups: &'static [&'static str],
        template: &'static str,
    ) -> Self {
        let enabled = AtomicBool::new(level <= DEFAULT_LEVEL);
        let recent = Mutex::new(Recent { since: None, count: 0 });
        Self { id, name, level, groups, template, enabled, recent }
    }

    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.enabled.load(Ordering::Relaxed)
    }

    pub fn is_on_by_default(&self) -> bool {
        self.level <= DEFAULT_LEVEL
    }

    /// `None` if this warning is one too many; else how many were held back before it.
    pub(super) fn admit_warning(&self, now: Instant) -> Option<u64> {
        let mut recent = self.recent.lock();
        if recent.since.is_some_and(|since| now.duration_since(since) < PERIOD) {
            recent.count += 1;
            return (recent.count <= WARNINGS_PER_PERIOD).then_some(0);
        }
        let suppressed = recent.count.saturating_sub(WARNINGS_PER_PERIOD);
        *recent = Recent { since: Some(now), count: 1 };
        Some(suppressed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_are_limited_and_the_rest_are_counted() {
        let point = Tracepoint::new(0, "test", 0, &[], "");
        let start = Instant::now();
        assert_eq!((0..100).filter_map(|_| point.admit_warning(start)).count(), 3);
        assert_eq!(point.admit_warning(start + PERIOD), Some(97));
    }
}
