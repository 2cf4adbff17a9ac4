//! What each format does with untrusted names and with extreme sizes.

use unicode_width::UnicodeWidthStr;

use super::*;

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
