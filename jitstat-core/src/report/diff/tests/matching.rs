//! Inputs that differ in what they know.

use super::*;
use crate::catalog::Edition;
use crate::observation::{Sender, Source};
use crate::report::diff::DiffError;
use crate::snapshot::OVERFLOW_TYPE;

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
fn a_longer_run_of_the_same_work_is_unchanged_but_warned_of() {
    let times = |n| run(n, &[("a", 50 * n, 900 * n)]);
    for (after, warned) in [(120, false), (121, true), (80, false), (79, true), (1000, true)] {
        let json = json(times(100), times(after));
        assert_eq!(json["failed"], false);
        assert_eq!(mentions(&json, "compilation counts differ"), warned, "{after}");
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
            let error = Comparison::new(&[before], &[after], gate("25")).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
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
    assert!(Comparison::new(&with_answers(0), &with_answers(0), gate("25")).is_ok());
    let error = Comparison::new(&with_answers(9), &with_answers(0), gate("25")).unwrap_err();
    assert!(error.to_string().contains("no messages from the server"), "{error}");
}
