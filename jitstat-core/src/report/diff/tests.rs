//! Runs made by hand, and what the comparison's JSON says of them.

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::{ComparedRun, Comparison, DiffError, DiffFormat, DiffOptions, Tolerance};
use crate::catalog::{Edition, Role};
use crate::observation::{Sender, Source};
use crate::snapshot::{Measure, OVERFLOW_TYPE, Row, Snapshot, Table, Tally};

/// A name, a count and a sum of sizes.
type TestRow<'a> = (&'a str, u64, u64);

fn table(rows: &[TestRow]) -> Table {
    let row = |&(name, count, sum): &TestRow| {
        let sizes = Some(Measure { count, sum, ..Measure::default() });
        (name.into(), Row { count, sizes, ..Row::default() })
    };
    Table {
        bytes: Some(rows.iter().map(|(_, _, sum)| sum).sum()),
        sized: true,
        types: rows.iter().filter(|(_, count, _)| *count > 0).map(row).collect(),
        ..Table::default()
    }
}

/// A server's table. Each request has 100 bytes.
fn run(compilations: u64, rows: &[TestRow]) -> ComparedRun {
    let requests = (Role::REQUEST_NAME, compilations, 100 * compilations);
    let total =
        Tally { from_client: Some(table(&[&[requests], rows].concat())), ..Tally::default() };
    ComparedRun::new("run.log".to_owned(), Snapshot { total, ..Snapshot::default() })
}

fn edited(mut run: ComparedRun, edit: impl FnOnce(&mut Table)) -> ComparedRun {
    edit(run.snapshot.total.from_client.as_mut().unwrap());
    run
}

fn gate(percent: &str) -> DiffOptions {
    DiffOptions { fail_over: Some(percent.parse().unwrap()), ..DiffOptions::default() }
}

fn rendered(
    before: &[ComparedRun],
    after: &[ComparedRun],
    options: DiffOptions,
    format: DiffFormat,
) -> String {
    Comparison::new(before, after, options).unwrap().render(format, false).unwrap()
}

fn json_with(before: &[ComparedRun], after: &[ComparedRun], options: DiffOptions) -> Value {
    serde_json::from_str(&rendered(before, after, options, DiffFormat::Json)).unwrap()
}

fn json(before: ComparedRun, after: ComparedRun) -> Value {
    json_with(&[before], &[after], gate("25"))
}

fn ungated(before: ComparedRun, after: ComparedRun) -> Value {
    json_with(&[before], &[after], DiffOptions::default())
}

fn of_type<'a>(json: &'a Value, name: &str) -> &'a Value {
    json["types"].as_array().unwrap().iter().find(|entry| entry["type"] == name).unwrap()
}

fn mentions(json: &Value, words: &str) -> bool {
    format!("{} {}", json["warnings"], json["notes"]).contains(words)
}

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

fn speaking(protocol: &str, mut run: ComparedRun) -> ComparedRun {
    let edition = Edition { protocol: protocol.parse().ok(), ..Edition::default() };
    run.snapshot.numberings.insert(edition, Default::default());
    run
}

fn moved_to(sender: Option<Sender>, mut run: ComparedRun) -> ComparedRun {
    *run.snapshot.total.table_mut(sender) = run.snapshot.total.from_client.take();
    run
}

#[test]
fn a_longer_run_of_the_same_work_is_unchanged_but_warned_of_and_a_far_longer_one_is_not_judged() {
    let times = |n| run(n, &[("a", 50 * n, 900 * n)]);
    for (after, warned) in
        [(120, false), (121, true), (80, false), (79, true), (50, true), (200, true)]
    {
        let json = json(times(100), times(after));
        assert_eq!(json["failed"], false);
        assert_eq!(mentions(&json, "compilation counts differ"), warned, "{after}");
    }
    for after in [49, 201] {
        let json = json(times(100), times(after));
        assert!(json["failed"] == true && json["grown"] == false, "{after}");
    }
}

#[test]
fn a_stock_table_is_compared_with_a_sized_one_by_count() {
    let stock = edited(run(10, &[("a", 100, 100)]), |table| {
        (table.sized, table.bytes) = (false, None);
        table.types.values_mut().for_each(|row| row.sizes = None);
    });
    let json = json(stock, run(10, &[("a", 100, 90_000), ("b", 1, 90_000)]));
    assert_eq!(of_type(&json, "a")["messages"]["verdict"], "unchanged");
    assert_eq!(of_type(&json, "a")["bytes"]["verdict"], "unknown");
    assert!(json["totals"][0]["bytes"]["before"].is_null());
    assert!(json["failed"] == false && mentions(&json, "by count only"));
}

#[test]
fn a_type_that_a_fragment_lacks_is_unknown_and_outside_the_totals() {
    let fragment = edited(run(0, &[("a", 110, 110)]), |table| table.partial = true);
    let json = ungated(run(10, &[("a", 100, 100), ("b", 900, 900)]), fragment);
    assert_eq!(of_type(&json, "b")["verdict"], "unknown");
    assert!(of_type(&json, "b")["presence"].is_null());
    assert_eq!(json["totals"][0]["messages"]["change_percent"], 10.0);
    assert!(mentions(&json, "rows may be missing"));
}

#[test]
fn one_run_without_compilations_makes_every_figure_raw() {
    let after = [run(20, &[("a", 100, 100)]), run(0, &[("a", 300, 300)])];
    let json = json_with(&[run(10, &[("a", 50, 50)])], &after, gate("25"));
    let expected = serde_json::json!({"median": 200.0, "min": 100.0, "max": 300.0});
    assert_eq!(of_type(&json, "a")["messages"]["after"], expected);
    assert!(json["per_compilation"] == false && mentions(&json, "raw counts"));
}

#[test]
fn runs_without_traffic_can_be_compared() {
    assert_eq!(ungated(run(0, &[]), run(0, &[]))["totals"][0]["verdict"], "unchanged");
    let json = ungated(run(0, &[]), run(1, &[("z", 5, 5)]));
    assert!(json["grown"] == true && json["totals"][0]["messages"]["change_percent"].is_null());
    assert_eq!(json["types"][0]["type"], "z");
}

#[test]
fn only_the_directions_that_every_run_has_are_compared() {
    let mut both = run(10, &[("a", 10, 10)]);
    both.snapshot.total.from_server = Some(table(&[("a", 999, 999)]));
    let totals = json(run(10, &[("a", 10, 10)]), both.clone())["totals"].clone();
    assert!(totals[0]["sender"] == "client" && totals[1].is_null());

    let only = DiffOptions { sender: Some(Sender::Server), ..DiffOptions::default() };
    let totals = json_with(&[both.clone()], &[both], only)["totals"].clone();
    assert!(totals[0]["sender"] == "server" && totals[1].is_null());
}

#[test]
fn inputs_with_nothing_in_common_are_refused() {
    let error = |a, b, options| Comparison::new(&[a], &[b], options).unwrap_err();
    let (server_log, any) = (|| run(1, &[]), DiffOptions::default());
    let client_log = moved_to(Some(Sender::Server), server_log());
    assert!(matches!(error(server_log(), client_log, any), DiffError::NoCommonDirection(_)));
    let paste = moved_to(None, server_log());
    assert!(matches!(error(server_log(), paste, any), DiffError::UnknownSide(_)));
    let only = DiffOptions { sender: Some(Sender::Server), ..any };
    assert!(matches!(error(server_log(), server_log(), only), DiffError::MissingSide { .. }));
    let fragment = |name| edited(run(0, &[(name, 1, 1)]), |table| table.partial = true);
    assert_eq!(error(fragment("a"), fragment("b"), any), DiffError::NoCommonType);
}

#[test]
fn two_tables_of_an_unknown_side_are_taken_to_be_of_the_same() {
    let paste = |count| moved_to(None, run(0, &[("a", count, count)]));
    let json = json(paste(10), paste(20));
    assert!(json["failed"] == true && mentions(&json, "--side"));
}

#[test]
fn an_id_stands_for_a_type_only_within_one_numbering() {
    let with = |protocol, name, count| {
        speaking(protocol, run(10, &[("rest", 9000, 9000), (name, count, count)]))
    };
    let same = json(with("1.90", "#0123", 100), with("1.90", "#0123", 900));
    assert_eq!(of_type(&same, "#0123")["verdict"], "grown");

    let moved = json(with("1.90", "#0123", 100), with("1.91", "#0123", 900));
    assert_eq!(of_type(&moved, "#0123")["verdict"], "unknown");
    assert!(moved["failed"] == false && mentions(&moved, "--types"));

    let named = json(with("1.90", "#0123", 900), with("1.89", "a", 900));
    assert!(named["failed"] == false && of_type(&named, "a")["presence"].is_null());
}

#[test]
fn an_overflow_row_counts_in_the_total_and_may_hide_any_type() {
    let json = json(run(10, &[("a", 90, 90)]), run(10, &[(OVERFLOW_TYPE, 190, 190)]));
    assert_eq!(json["totals"][0]["messages"]["change_percent"], 100.0);
    assert_eq!(of_type(&json, "a")["verdict"], "unknown");
    assert_eq!(of_type(&json, OVERFLOW_TYPE)["verdict"], "unknown");
}

#[test]
fn how_a_run_was_observed_and_what_it_lost_are_warned_of() {
    let by = |source| {
        let mut run = run(1, &[]);
        run.snapshot.observed_by.insert(source);
        run
    };
    assert!(mentions(&json(by(Source::Capture), by(Source::Relay)), "a relayed run"));
    assert_eq!(json(by(Source::Relay), by(Source::Relay))["warnings"], serde_json::json!([]));

    let mut lossy = by(Source::Capture);
    lossy.snapshot.losses.insert("capture_gaps".to_owned(), 3);
    assert!(mentions(&ungated(by(Source::Capture), lossy), "run.log: gaps in the capture: 3"));
}

#[test]
fn noise_is_unknown_until_both_sides_have_several_runs() {
    for (before, after, unknown) in [(1, 1, true), (2, 1, true), (1, 2, true), (2, 2, false)] {
        let json = json_with(&vec![run(1, &[]); before], &vec![run(1, &[]); after], gate("25"));
        assert_eq!(mentions(&json, "noise is unknown"), unknown);
    }
}

#[test]
fn a_gate_refuses_a_side_that_is_empty_or_a_part() {
    let whole = || run(10, &[("a", 100, 100)]);
    let mut cut = whole();
    cut.snapshot.missing.insert("the trace was cut".to_owned());
    let fragment = edited(whole(), |table| table.partial = true);
    for (side, cause) in [(run(0, &[]), "is empty"), (cut, "was cut"), (fragment, "lacks rows")] {
        for [before, after] in [[whole(), side.clone()], [side.clone(), whole()]] {
            let obstacles = Comparison::new(&[before], &[after], gate("25")).unwrap().obstacles();
            assert!(obstacles.concat().contains(cause), "{obstacles:?}");
        }
        for format in [DiffFormat::Text, DiffFormat::Markdown] {
            let text =
                rendered(&[whole()], std::slice::from_ref(&side), DiffOptions::default(), format);
            let (top, _) = text.split_once("Totals").unwrap();
            assert!(top.contains(cause) && text.contains("not whole"), "{text}");
        }
    }
}

#[test]
fn a_gate_misses_a_direction_only_if_another_run_has_it() {
    let with_answers = |answers| {
        let mut run = run(10, &[("a", 10, 10)]);
        run.snapshot.total.from_server = Some(table(&[("a", answers, answers)]));
        [run]
    };
    let obstacles = |before| {
        Comparison::new(&with_answers(before), &with_answers(0), gate("25")).unwrap().obstacles()
    };
    assert_eq!(obstacles(0), [""; 0]);
    assert!(obstacles(9).concat().contains("no messages from the server"));
}

const HOSTILE: [&str; 7] = [
    "<img src=x onerror=alert(1)>",
    "a|b\\|c`d``e",
    "[x](javascript:alert(1)) @team #12 **b**",
    "=1+1",
    "\t@SUM(A1)",
    "\x1b[2J\r\n\u{9b}\u{202e}",
    "</code></details>&amp;",
];

/// Every name is new and has grown, and the label and a note are hostile too.
fn hostile(format: DiffFormat) -> String {
    let mut after = run(1, &HOSTILE.map(|name| (name, 100, 100)));
    after.label = HOSTILE.join(" ");
    after.snapshot.notes.insert(HOSTILE.concat());
    after.snapshot.losses.insert(HOSTILE.concat(), 1);
    rendered(&[run(1, &[])], &[after], gate("25"), format)
}

#[test]
fn no_format_lets_a_control_code_through() {
    for format in [
        DiffFormat::Text,
        DiffFormat::Markdown,
        DiffFormat::Csv,
        DiffFormat::Json,
        DiffFormat::Html,
    ] {
        let is_obeyed = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
        assert!(!hostile(format).contains(is_obeyed), "{format:?}");
    }
}

#[test]
fn json_keeps_names_exactly() {
    let json: Value = serde_json::from_str(&hostile(DiffFormat::Json)).unwrap();
    assert!(HOSTILE.iter().all(|name| of_type(&json, name)["presence"] == "new"));
}

#[test]
fn no_name_in_csv_starts_a_formula() {
    let text = hostile(DiffFormat::Csv);
    let records = ::csv::Reader::from_reader(text.as_bytes()).into_records();
    let names: Vec<_> = records.map(|record| record.unwrap()[2].to_owned()).collect();
    assert!(names.contains(&"'=1+1".to_owned()));
    assert!(!names.iter().any(|name| name.trim_start().starts_with(['=', '+', '-', '@'])));
}

#[test]
fn markdown_keeps_its_shape() {
    let text = hostile(DiffFormat::Markdown);
    for markup in ["<img", "](", "@team", "**b**", "</details>", "&amp;", "``"] {
        assert!(!text.contains(markup), "{markup} in {text}");
    }
    let types = text.split("\n\n").find(|block| block.starts_with("| Type")).unwrap();
    assert_eq!(types.lines().count(), 2 + 2 * HOSTILE.len());
    assert!(types.lines().all(|line| line.matches('|').count() == 8), "{types}");
    assert!(types.contains("<code>&#61;1&#43;1</code>"));
}

#[test]
fn the_largest_comparison_fits_a_terminal_a_comment_and_a_browser() {
    let names: Vec<_> = (0..4096).map(|i| format!("{i:'<256}")).collect();
    let side = |names: &[String]| {
        [1, u64::MAX >> 13].map(|count| {
            let mut run = run(0, &Vec::from_iter(names.iter().map(|name| (&**name, count, count))));
            run.snapshot.total.from_server = run.snapshot.total.from_client.clone();
            run
        })
    };
    let (before, after) = (side(&names[..3000]), side(&names[1000..]));
    let comparison =
        Comparison::new(&before, &after, DiffOptions { all: true, ..gate("0") }).unwrap();
    let render = |format| comparison.render(format, false).unwrap();

    assert!(render(DiffFormat::Text).lines().all(|line| line.width() <= 120));
    let markdown = render(DiffFormat::Markdown);
    assert!(markdown.len() < 65_536 && markdown.contains("more lines left out"));
    let html = render(DiffFormat::Html);
    assert!(html.len() < 4 << 20 && html.contains("lesser rows left out"), "{}", html.len());
}

#[test]
fn unchanged_types_are_folded_unless_all_are_asked_for() {
    let runs = [run(1, &[("steady", 5, 5)])];
    for format in [DiffFormat::Text, DiffFormat::Markdown] {
        let text =
            |all| rendered(&runs, &runs, DiffOptions { all, ..DiffOptions::default() }, format);
        assert!(!text(false).contains("steady") && text(false).contains("Unchanged: 2 types"));
        assert!(text(true).contains("steady"));
    }
}

#[test]
fn the_headline_does_not_blame_the_total_for_a_type() {
    let with = |a, b| [run(1, &[("a", a, 0), ("b", b, 0)])];
    let text = rendered(&with(10, 900), &with(90, 100), gate("25"), DiffFormat::Markdown);
    assert!(text.starts_with("### JITServer traffic of some types has grown, and fails the gate"));
}

#[test]
fn several_runs_show_their_median_and_range() {
    let before = [10, 12, 20].map(|count| run(1, &[("a", count, 0)]));
    let text = rendered(&before, &[run(1, &[("a", 90, 0)])], gate("25"), DiffFormat::Markdown);
    assert!(
        text.contains("| `a` | messages | 12.0 (10.0–20.0) | 90.0 | +650% | +600% | **grown** |")
    );
}
