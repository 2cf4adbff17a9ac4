//! The edges of the rule.

use super::*;
use crate::report::diff::Tolerance;

#[test]
fn a_total_must_pass_its_limit_not_only_reach_it() {
    // Thirds and sevenths are not exact in floating point.
    for compilations in [1, 3, 7, 49] {
        let with = |messages: u64| run(compilations, &[("a", messages - compilations, 0)]);
        let verdict = |a, b| json(with(a), with(b))["totals"][0]["messages"]["verdict"].clone();
        assert_eq!(verdict(400, 500), "unchanged");
        assert_eq!(verdict(400, 501), "grown");
        assert_eq!(verdict(500, 400), "unchanged");
        assert_eq!(verdict(501, 400), "shrunk");
    }
}

#[test]
fn a_type_must_pass_three_times_the_limit_and_reach_a_hundredth_of_the_total() {
    let with = |count: u64| run(3, &[("a", count, 0), ("rest", 9997 - count, 0)]);
    let verdict = |a, b| of_type(&json(with(a), with(b)), "a")["verdict"].clone();
    assert_eq!([verdict(400, 700), verdict(400, 701)], ["unchanged", "grown"]);
    assert_eq!([verdict(10, 109), verdict(10, 110)], ["unchanged", "grown"]);
    assert_eq!([verdict(109, 10), verdict(110, 10)], ["unchanged", "shrunk"]);
}

#[test]
fn a_new_type_fails_the_gate_only_if_it_is_large() {
    let with = |count| run(10, &[("rest", 990, 0), ("a", count, 0)]);
    for (count, fails) in [(9, false), (10, true)] {
        let json = json(with(0), with(count));
        assert_eq!(of_type(&json, "a")["presence"], "new");
        assert_eq!(json["failed"], fails);
    }
}

#[test]
fn growth_fails_only_a_gate() {
    let json = json_with(&[run(1, &[])], &[run(1, &[("a", 9, 9)])], DiffOptions::default());
    assert_eq!([&json["grown"], &json["failed"]], [true, false]);
}

#[test]
fn types_are_ordered_by_their_larger_move_of_either_total() {
    let before = run(10, &[("many", 500, 500), ("big", 10, 5000), ("less", 480, 3500)]);
    let after = run(10, &[("many", 800, 800), ("big", 10, 9000), ("less", 130, 3400)]);
    let json = json(before, after);
    let order = json["types"].as_array().unwrap().iter().map(|entry| &entry["type"]);
    assert_eq!(Vec::from_iter(order), ["big", "less", "many", "compilationRequest"]);
}

#[test]
fn a_total_that_grows_through_many_types_is_explained() {
    let with = |a, b| run(1, &[("a", a, 0), ("b", b, 0)]);
    let spread = json(with(100, 100), with(130, 160));
    assert!(
        spread["failed"] == true && mentions(&spread, "moves are of b from the client, a from")
    );
    assert!(!mentions(&json(with(100, 100), with(130, 190)), "largest moves"));
}

#[test]
fn a_tolerance_is_a_finite_percentage() {
    for good in ["0", "25", "2.5", "25%", "1e3"] {
        assert!(good.parse::<Tolerance>().is_ok(), "{good}");
    }
    for bad in ["-1", "NaN", "inf", "1e999", "", "%", "ten"] {
        assert!(bad.parse::<Tolerance>().is_err(), "{bad}");
    }
}

/// An amount and its divisor.
type Fraction = (i128, i128);

fn median(values: &[Fraction]) -> Fraction {
    let mut values = values.to_vec();
    values.sort_by(|x, y| (x.0 * y.1).cmp(&(y.0 * x.1)));
    let (x, y) = (values[(values.len() - 1) / 2], values[values.len() / 2]);
    (x.0 * y.1 + y.0 * x.1, 2 * x.1 * y.1)
}

/// The rule in whole numbers, for every pair of runs.
fn has_grown(from: &[Fraction], to: &[Fraction], percent: i128, floor: Fraction) -> bool {
    from.iter().all(|&(a, b)| {
        to.iter().all(|&(c, d)| {
            100 * c * b > (100 + percent) * a * d
                && 100 * (c * b - a * d) * floor.1 >= floor.0 * b * d
        })
    })
}

#[test]
fn verdicts_agree_with_exact_arithmetic() {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    let mut random = fastrand::Rng::with_seed(4);
    let mut seen = std::collections::BTreeSet::new();
    for _ in 0..1500 {
        let percent = random.choice([0, 10, 25, 50]).unwrap();
        // Small numbers often land exactly on a limit.
        let mut side = || -> Vec<(u64, [u64; 3])> {
            let runs = 0..random.usize(1..=4);
            let mut one = || (random.u64(1..4), [3, 12, 400].map(|most| random.u64(0..most)));
            runs.map(|_| one()).collect()
        };
        let sides = [side(), side()];
        let [before, after] = sides.clone().map(|side| {
            let rows = |counts: [u64; 3]| [0, 1, 2].map(|i| (NAMES[i], counts[i], 8 * counts[i]));
            Vec::from_iter(side.into_iter().map(|(n, counts)| run(n, &rows(counts))))
        });
        let json = json_with(&before, &after, gate(&percent.to_string()));

        let rates = |amount: &dyn Fn(u64, [u64; 3]) -> u64| {
            let rate = |&(n, counts): &(u64, [u64; 3])| (amount(n, counts).into(), n.into());
            sides.each_ref().map(|side| side.iter().map(rate).collect::<Vec<Fraction>>())
        };
        let verdict = |[from, to]: &[Vec<Fraction>; 2], percent, floors: [Fraction; 2]| match (
            has_grown(from, to, percent, floors[0]),
            has_grown(to, from, percent, floors[1]),
        ) {
            (true, _) => "grown",
            (_, true) => "shrunk",
            _ => "unchanged",
        };
        for (metric, request, size) in [("messages", 1, 1), ("bytes", 100, 8)] {
            let totals = rates(&|n, counts| request * n + size * counts.iter().sum::<u64>());
            assert_eq!(
                json["totals"][0][metric]["verdict"],
                verdict(&totals, percent, [(0, 1); 2])
            );
            let floors = totals.each_ref().map(|side| median(side));
            for (index, name) in NAMES.into_iter().enumerate() {
                let own = rates(&|_, counts| size * counts[index]);
                let sent = |side: usize| own[side].iter().filter(|rate| rate.0 > 0).count();
                let presence = match (sent(0), sent(1)) {
                    (0, 0) => continue,
                    (0, runs) if runs == after.len() => Some("new"),
                    (runs, 0) if runs == before.len() => Some("gone"),
                    _ => None,
                };
                let (entry, expected) = (of_type(&json, name), verdict(&own, 3 * percent, floors));
                assert_eq!(entry[metric]["verdict"], expected, "{name} in {sides:?} at {percent}");
                assert_eq!(entry["presence"].as_str(), presence);
                seen.insert((expected, presence));
            }
        }
    }
    assert_eq!(seen.len(), 7, "every possible result should have come up: {seen:?}");
}
