//! `--format html`, read as text and in a browser.

mod browser;

use std::fs;
use std::path::Path;

use browser::Browser;
use jitstatd::internal::stats::SIZES_MEASURED;
use serde_json::json;
use tempfile::TempDir;

use crate::support::{data, expected_table, jitstat, run, shared};

const TYPE_NAMES: &str = "#types tbody td:first-child";

fn page(command: &str, inputs: &[&str]) -> String {
    run(jitstat().args([command, "--format", "html"]).args(inputs)).success()
}

fn tiny() -> String {
    page("report", &[&data("tiny/trace.tsv.gz")])
}

/// The count and name of each row that OpenJ9 printed.
fn printed_rows() -> Vec<(u64, String)> {
    let row = |line: &str| {
        let words: Vec<_> = line.strip_prefix('#')?.split_whitespace().collect();
        Some((words[1].parse().unwrap(), words[words.len() - 1].to_owned()))
    };
    expected_table(data("tiny/server.log")).lines().filter_map(row).collect()
}

#[test]
fn a_report_shows_what_was_measured_and_says_once_what_was_not() {
    let (of_trace, of_log) = (tiny(), page("report", &[&data("tiny/server.log")]));
    for (_, name) in printed_rows() {
        assert!(of_trace.contains(&name) && of_log.contains(&name), "{name}");
    }
    for title in ["Where the time went", "first reply", "Worth batching", "slowest", "Clients"] {
        assert!(of_trace.contains(title) && !of_log.contains(title), "{title}");
    }
    let mentions = |words| [&of_trace, &of_log].map(|html| html.matches(words).count());
    assert_eq!(mentions("time was not measured"), [0, 1]);
    assert_eq!(mentions("sizes by type were not measured"), [usize::from(!SIZES_MEASURED), 0]);
    assert_eq!(mentions("Sizes, on a log axis"), [usize::from(SIZES_MEASURED), 1]);
}

#[test]
fn a_refused_client_is_pointed_out() {
    let html = page("report", &[&data("version-mismatch/capture.pcap.gz")]);
    assert!(html.contains(r#"<p class="notice bad">version mismatch"#));
}

#[test]
#[ignore = "needs chromium"]
fn the_keyboard_sorts_and_filters() {
    let mut browser = Browser::start();
    browser.open(&page("report", &[&data("tiny/server.log")]));
    let tab_to = |browser: &mut Browser, label: &str| {
        let focused = "document.activeElement.placeholder ?? document.activeElement.textContent";
        let reached = (0..40).any(|_| {
            browser.press("\t");
            browser.evaluate(focused) == label
        });
        assert!(reached, "{label} cannot be reached");
    };
    let counts = |browser: &mut Browser| -> Vec<u64> {
        let cells = browser.texts("#types tbody td:nth-child(3)");
        cells.iter().map(|cell| cell.replace(',', "").parse().unwrap()).collect()
    };
    let mut rows = printed_rows();
    assert_eq!(browser.texts(TYPE_NAMES).len(), rows.len());

    tab_to(&mut browser, "Filter");
    browser.press("resolvedmethod GET");
    let all = rows.len();
    rows.retain(|(_, name)| {
        ["resolvedmethod", "get"].iter().all(|w| name.to_lowercase().contains(w))
    });
    assert_eq!(browser.texts("#types output"), [format!("{} of {all} rows", rows.len())]);

    tab_to(&mut browser, "Type");
    browser.press("\r");
    rows.sort_by_key(|(_, name)| name.to_lowercase());
    assert_eq!(browser.texts(TYPE_NAMES), Vec::from_iter(rows.iter().map(|(_, name)| &**name)));

    tab_to(&mut browser, "Count");
    rows.sort();
    browser.press(" ");
    assert_eq!(counts(&mut browser), Vec::from_iter(rows.iter().rev().map(|&(count, _)| count)));
    browser.press("\r");
    assert_eq!(counts(&mut browser), Vec::from_iter(rows.iter().map(|&(count, _)| count)));
    assert_eq!(browser.texts("[aria-sort=ascending]"), ["Count"]);
}

#[test]
#[ignore = "needs chromium"]
fn without_scripts_every_row_shows_and_no_dead_control_does() {
    let mut browser = Browser::start();
    browser.call("Emulation.setScriptExecutionDisabled", json!({"value": true}));
    browser.open(&page("report", &[&data("tiny/server.log")]));
    assert_eq!(browser.texts(TYPE_NAMES).len(), printed_rows().len());
    assert_eq!(browser.texts("input, button").len(), 0);
}

#[test]
#[ignore = "needs chromium"]
fn hostile_names_stay_text_and_the_policy_stops_any_other_script() {
    let long = "W".repeat(250);
    let names =
        ["<img src=x onerror=alert(1)>", "</script><script>alert(1)</script>", "a'><b>", &long];
    let rows = names.map(|name| format!("client\t{name}\t64\n")).concat();
    let directory = TempDir::new().unwrap();
    let trace = directory.path().join("<b>.tsv").display().to_string();
    fs::write(&trace, format!("sender\ttype\tbytes\n{rows}")).unwrap();

    let mut browser = Browser::start();
    browser.set_screen(375, 700, "light");
    for html in [page("report", &[&trace]), page("diff", &[&data("tiny/server.log"), &trace])] {
        browser.open(&html);
        let shown = browser.texts(TYPE_NAMES);
        assert!(names.iter().all(|name| shown.contains(&name.to_string())), "{shown:?}");
        assert_eq!(browser.evaluate("document.querySelectorAll('img, b, script').length"), 1);
        assert_fits_and_is_quiet(&mut browser);
    }
    for (html, title) in [(tiny(), "JITServer messages"), ("<main>".to_owned(), "ran")] {
        browser.open(&html.replace("<main>", "<main><script>document.title = 'ran'</script>"));
        assert_eq!(browser.evaluate("document.title"), title);
    }
}

#[test]
#[ignore = "needs chromium and ../shared"]
fn pages_fit_a_phone_and_a_desk_in_light_and_dark() {
    let trace = |name: &str| shared(&format!("recordings/{name}/trace.tsv.gz"));
    let [a, b, x, y] = ["base-1", "base-2", "no-profile-cache-1", "no-profile-cache-2"]
        .map(|name| shared(&format!("tables/runs/{name}.server.log")));
    let pages = [
        ("javac", page("report", &[&trace("javac")])),
        ("aot-cache", page("report", &[&shared("recordings/aot-cache/capture.pcap.gz")])),
        ("log", page("report", &[&a])),
        ("diff-logs", page("diff", &["--before", &a, &b, "--after", &x, &y])),
        ("diff-traces", page("diff", &[&trace("small"), &trace("aot-cache")])),
    ];
    let screenshots = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
    fs::create_dir_all(&screenshots).unwrap();

    let mut browser = Browser::start();
    for (name, html) in pages {
        let backgrounds = [(1280, "light"), (375, "dark")].map(|(width, scheme)| {
            browser.set_screen(width, 800, scheme);
            browser.open(&html);
            assert_fits_and_is_quiet(&mut browser);
            fs::write(screenshots.join(format!("{name}-{scheme}.png")), browser.screenshot())
                .unwrap();
            browser.evaluate("getComputedStyle(document.body).backgroundColor")
        });
        assert_ne!(backgrounds[0], backgrounds[1]);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_javac_report_shows_where_the_time_went() {
    let html = page("report", &[&shared("recordings/javac/trace.tsv.gz")]);
    let (_, time) = html.split_once(r#"<section id="time">"#).unwrap();
    for figure in ["16.5 s", "4.71 s", "1.11 s", "120,427", "22.3%", "Each added millisecond"] {
        assert!(time.contains(figure), "{figure}");
    }
}

/// The page is no wider than the screen, asked for nothing but itself, and caused no complaint.
#[track_caller]
fn assert_fits_and_is_quiet(browser: &mut Browser) {
    let excess = "document.documentElement.scrollWidth - document.documentElement.clientWidth";
    assert_eq!(browser.evaluate(excess), 0);
    assert_eq!(browser.events("Network.requestWillBeSent").len(), 1);
    for complaint in ["Log.entryAdded", "Runtime.exceptionThrown"] {
        assert!(browser.events(complaint).is_empty(), "{:?}", browser.events(complaint));
    }
}
