//! The daemon's diagnostic events, after OpenJ9's `-Xtrace`. [`points`] declares them all.

pub mod points;
mod selection;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use selection::Selection;

/// Tracepoints up to this level are on unless the user says otherwise.
const DEFAULT_LEVEL: u8 = 1;

/// A peer can cause a warning at will, so each may appear only this often in each period.
const WARNINGS_PER_PERIOD: u64 = 3;
const PERIOD: Duration = Duration::from_secs(60);

/// Emits an event of [`points`]. When it is off, this tests one flag and evaluates no argument.
macro_rules! tracepoint {
    ($name:ident($($argument:expr),* $(,)?)) => {
        if $crate::tracepoints::points::$name::POINT.is_enabled() {
            $crate::tracepoints::points::$name::emit($(&$argument),*);
        }
    };
}
pub(crate) use tracepoint;

#[derive(Debug)]
pub struct Tracepoint {
    pub id: u16,
    pub name: &'static str,
    /// From 0, rare and serious, to 9.
    pub level: u8,
    pub groups: &'static [&'static str],
    pub template: &'static str,
    enabled: AtomicBool,
    recent: Mutex<Recent>,
}

#[derive(Debug)]
struct Recent {
    since: Option<Instant>,
    count: u64,
}

impl Tracepoint {
    const fn new(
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
    fn admit_warning(&self, now: Instant) -> Option<u64> {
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

/// The table that `jitstat tracepoints` prints.
pub fn listing() -> String {
    let row = |id: &str, level: &str, groups: &str, name: &str, template: &str| {
        format!("{id:>3}  {level:>5}  {groups:<18}  {name:<24}  {template}\n")
    };
    let live = points::ALL.iter().map(|point| {
        let (id, level) = (point.id.to_string(), point.level.to_string());
        (point.id, row(&id, &level, &point.groups.join(","), point.name, point.template))
    });
    let retired = points::OBSOLETE.iter();
    let retired = retired.map(|&(id, name)| (id, row(&id.to_string(), "-", "-", name, "obsolete")));
    let mut rows: Vec<_> = live.chain(retired).collect();
    rows.sort();
    let heading = row("id", "level", "groups", "name", "template");
    rows.into_iter().fold(heading, |text, (_, row)| text + &row)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disabled_tracepoint_does_not_evaluate_its_arguments() {
        let evaluated = std::cell::Cell::new(0);
        let argument = || evaluated.replace(evaluated.get() + 1);
        tracepoint!(resized(argument(), 1, 2));
        assert_eq!(evaluated.get(), 0);
        tracepoint!(listening(argument(), 1));
        assert_eq!(evaluated.get(), 1);
    }

    #[test]
    fn warnings_are_limited_and_the_rest_are_counted() {
        let point = Tracepoint::new(0, "test", 0, &[], "");
        let start = Instant::now();
        assert_eq!((0..100).filter_map(|_| point.admit_warning(start)).count(), 3);
        assert_eq!(point.admit_warning(start + PERIOD), Some(97));
    }
}
