//! The language of `--tracepoints`.

use std::str::FromStr;
use std::sync::atomic::Ordering;

use jitstat_core::fmt::quoted;

use super::points;
use super::tracepoint::Tracepoint;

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
