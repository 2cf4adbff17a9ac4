//! Subtracts outcomes, times and distributions.
//!
//! None of these refuses: an open connection's time moves to its client once that is known.

use std::collections::BTreeMap;

use crate::snapshot::{Compilations, Ended, Family, Measure, Phases, Query, Slow, Spread, Timing};

pub fn measure_since(later: &Measure, earlier: &Measure) -> Measure {
    if earlier.is_empty() {
        return later.clone();
    }
    let count = later.count.saturating_sub(earlier.count);
    if count == 0 {
        return Measure::default();
    }
    let sum = later.sum.saturating_sub(earlier.sum);
    let least_squares = u128::from(sum).pow(2) / u128::from(count);
    let squares = later.squares.zip(earlier.squares).and_then(|(a, b)| a.checked_sub(b));
    Measure {
        count,
        sum,
        squares: squares.filter(|&squares| squares >= least_squares),
        min: None,
        max: None,
        histogram: histogram_since(later, earlier).unwrap_or_default(),
    }
}

fn histogram_since(later: &Measure, earlier: &Measure) -> Option<Vec<(u64, u64)>> {
    later.distribution().and(earlier.distribution()).map(drop)?;
    let mut buckets: BTreeMap<u64, u64> = later.histogram.iter().copied().collect();
    for (value, count) in &earlier.histogram {
        let left = buckets.get_mut(value)?;
        *left = left.checked_sub(*count)?;
    }
    Some(buckets.into_iter().filter(|&(_, count)| count > 0).collect())
}

pub fn counts_since<K: Ord + Clone>(
    later: &BTreeMap<K, u64>,
    earlier: &BTreeMap<K, u64>,
) -> BTreeMap<K, u64> {
    entries_since(later, earlier, |a, b| a.checked_sub(*b).filter(|&count| count > 0))
}

pub fn compilations_since(later: &Compilations, earlier: &Compilations) -> Compilations {
    let ended_since = |later: &Ended, earlier: &Ended| {
        (later.count > earlier.count).then(|| Ended {
            count: later.count - earlier.count,
            round_trips: measure_since(&later.round_trips, &earlier.round_trips),
            duration_us: measure_since(&later.duration_us, &earlier.duration_us),
        })
    };
    Compilations {
        requested: counts_since(&later.requested, &earlier.requested),
        ended: entries_since(&later.ended, &earlier.ended, |later, earlier| {
            Some(entries_since(later, earlier, ended_since)).filter(|levels| !levels.is_empty())
        }),
        failures: counts_since(&later.failures, &earlier.failures),
        other_statuses: counts_since(&later.other_statuses, &earlier.other_statuses),
        in_flight: later.in_flight,
        oldest_in_flight_us: later.oldest_in_flight_us,
    }
}

pub fn timing_since(later: &Timing, earlier: &Timing) -> Timing {
    // One that has joined the run's slowest is also among the slowest of the interval.
    let key = |slow: &Slow| (slow.start, slow.duration_us);
    let is_new = |slow: &&Slow| earlier.slowest.iter().all(|old| key(old) != key(slow));
    Timing {
        phases: phases_since(&later.phases, &earlier.phases),
        queries: entries_since(&later.queries, &earlier.queries, |later, earlier| {
            (later.wait_us.count > earlier.wait_us.count).then(|| Query {
                wait_us: measure_since(&later.wait_us, &earlier.wait_us),
                compilations: later.compilations.saturating_sub(earlier.compilations),
                preceded_by: counts_since(&later.preceded_by, &earlier.preceded_by),
            })
        }),
        first_reply_us: measure_since(&later.first_reply_us, &earlier.first_reply_us),
        slowest: later.slowest.iter().filter(is_new).cloned().collect(),
    }
}

fn phases_since(later: &Phases, earlier: &Phases) -> Phases {
    let sum_since = |later: Spread, earlier: Option<Spread>| {
        let sum = later.sum.saturating_sub(earlier.map_or(0, |earlier| earlier.sum));
        Spread { sum, min: None, max: None, workers: None }
    };
    let phase = |of: fn(&Phases) -> Option<Spread>| Some(sum_since(of(later)?, of(earlier)));
    let families = later.families.iter().map(|(name, family)| {
        let before = earlier.families.get(name);
        let wait_us = sum_since(family.wait_us, before.map(|before| before.wait_us));
        let round_trips = sum_since(family.round_trips, before.map(|before| before.round_trips));
        (name.clone(), Family { wait_us, round_trips })
    });
    Phases {
        span_us: phase(|phases| phases.span_us),
        server_us: phase(|phases| phases.server_us),
        queries_us: phase(|phases| phases.queries_us),
        round_trips: phase(|phases| phases.round_trips),
        other_us: phase(|phases| phases.other_us),
        families: families.filter(|(_, family)| family.round_trips.sum > 0).collect(),
        workers: Vec::new(),
    }
}

/// A new entry is taken as it is, and one for which `since` gives nothing is left out.
fn entries_since<K: Ord + Clone, V: Clone>(
    later: &BTreeMap<K, V>,
    earlier: &BTreeMap<K, V>,
    since: impl Fn(&V, &V) -> Option<V>,
) -> BTreeMap<K, V> {
    let entry = |(key, value): (&K, &V)| {
        let value = earlier.get(key).map_or_else(|| Some(value.clone()), |old| since(value, old));
        Some((key.clone(), value?))
    };
    later.iter().filter_map(entry).collect()
}
