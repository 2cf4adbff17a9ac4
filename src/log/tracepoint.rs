//! One diagnostic event: how `--tracepoints` selects it, and how often it may warn.

use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jitstat_core::fmt::quoted;
use parking_lot::Mutex;

use super::points;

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
    enabled: AtomicBool,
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

    fn is_on_by_default(&self) -> bool {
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

/// The tracepoints that are on once selectors have been applied, left to right, to the defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    enabled: Vec<bool>,
}

impl Selection {
    pub fn apply(&self) {
        for (point, &enabled) in points::ALL.iter().zip(&self.enabled) {
            point.enabled.store(enabled, Ordering::Relaxed);
        }
    }
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(spec: &str) -> Result<Self, String> {
        let mut enabled: Vec<bool> = points::ALL.iter().map(|p| p.is_on_by_default()).collect();
        for selector in spec.split(',').map(str::trim) {
            let (wanted, term) =
                selector.strip_prefix('!').map_or((true, selector), |t| (false, t));
            let mut matched = false;
            for (point, enabled) in points::ALL.iter().zip(&mut enabled) {
                if selects(bare(term), point) {
                    (*enabled, matched) = (wanted, true);
                }
            }
            if !matched {
                return Err(format!(
                    "{} matches no tracepoint; use all, an id, a range like 10-20, a group, a name or level3 (`jitstat tracepoints` lists them)",
                    quoted(selector)
                ));
            }
        }
        Ok(Self { enabled })
    }
}

/// Strips OpenJ9's spellings: `all{level3}`, `jitstatd{resize}`, `jitstatd.20-30`.
fn bare(term: &str) -> &str {
    let braced = term.strip_suffix('}').and_then(|term| term.split_once('{'));
    let term = match braced {
        Some(("all" | "jitstatd" | "tpnid" | "", inside)) => inside,
        _ => term,
    };
    term.strip_prefix("jitstatd.").unwrap_or(term)
}

fn selects(term: &str, point: &Tracepoint) -> bool {
    let term = term.to_ascii_lowercase();
    let level = term.strip_prefix("level").or(term.strip_prefix('l'));
    if let Some(level) = level.and_then(|level| level.parse::<u8>().ok()) {
        return level <= 9 && point.level <= level;
    }
    let (first, last) = term.split_once('-').unwrap_or((&term, &term));
    if let (Ok(first), Ok(last)) = (first.parse::<u16>(), last.parse()) {
        return (first..=last).contains(&point.id);
    }
    ["all", "jitstatd", point.name].contains(&&*term) || point.groups.contains(&&*term)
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

    fn ids(spec: &str) -> Vec<u16> {
        let Selection { enabled } = spec.parse().unwrap();
        points::ALL.iter().zip(enabled).filter(|(_, on)| *on).map(|(point, _)| point.id).collect()
    }

    #[test]
    fn selectors_apply_from_left_to_right() {
        assert_eq!(ids("!all,3-6,!5,ready"), [1, 3, 4, 6]);
        assert_eq!(ids("!all,resize"), [37, 38]);
        assert_eq!(ids("!jitstatd,jitstatd{resize},!jitstatd.37"), [38]);
        assert_eq!(ids("all,!level3"), [37, 38]);
        assert_eq!(ids("all{L4}"), ids("all"));
    }

    #[test]
    fn a_group_that_starts_like_a_level_is_a_group() {
        assert_eq!(ids("!all,limits"), [36]);
    }

    #[test]
    fn a_selector_that_matches_nothing_is_an_error() {
        for spec in ["", "resize,nope", "999", "9-3", "level10", "!", "other{resize}"] {
            assert!(
                spec.parse::<Selection>().unwrap_err().contains("matches no tracepoint"),
                "{spec}"
            );
        }
    }
}
