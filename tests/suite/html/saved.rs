//! `--format html`.

use std::fs;

use jitstat_core::snapshot::SIZES_MEASURED;
use serde_json::json;
use tempfile::TempDir;

use super::browser::Browser;
use crate::support::{data, expected_table, jitstat, run, shared};

const TYPE_NAMES: &str = ":is(#from-client, #types) tbody td:first-child";

fn page(command: &str, inputs: &[&str]) -> String {
    run(jitstat().args([command, "--format", "html"]).args(inputs)).success()
}

fn tiny() -> String {
    page("report", &[&data("tiny/trace.tsv.gz")])
}

/// From the first `start` to the next `end`.
fn between<'a>(html: &'a str, start: &str, end: &str) -> &'a str {
    html.split_once(start).expect(start).1.split_once(end).expect(end).0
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
    let pages = [tiny(), page("report", &[&data("tiny/server.log")])];
    let [of_trace, of_log] = pages.each_ref().map(|html| between(html, "<main>", "</main>"));
    for (_, name) in printed_rows() {
        assert!(of_trace.contains(&name) && of_log.contains(&name), "{name}");
    }
    for title in ["Phases across", "first reply", "Worth batching", "Slowest", "Clients", "legend"]
    {
        assert!(of_trace.contains(title) && !of_log.contains(title), "{title}");
    }
    let mentions = |words| [of_trace, of_log].map(|html| html.matches(words).count());
    assert_eq!(mentions("time was not measured"), [0, 1]);
    assert_eq!(mentions("sizes by type were not measured"), [usize::from(!SIZES_MEASURED), 0]);
    assert_eq!(mentions("sizes, on log scales"), [2 * usize::from(SIZES_MEASURED), 1]);
}

#[test]
fn a_report_names_its_input_and_the_directions_that_it_adds() {
    for (input, sum) in [("trace.tsv.gz", "in both directions"), ("server.log", "from clients")] {
        let input = data(&format!("tiny/{input}"));
        let html = page("report", &[&input]);
        assert!(between(&html, "<header", "</header>").contains(&input));
        assert!(between(&html, r#"id="most-messages""#, "</h3>").contains(sum));
    }
}

#[test]
fn trouble_is_flagged_above_every_figure() {
    let directory = TempDir::new().unwrap();
    let cut = directory.path().join("cut.pcap").display().to_string();
    let whole = fs::File::open(data("tiny/capture.pcap.gz")).unwrap();
    let mut half = std::io::Read::take(flate2::read::GzDecoder::new(whole), 300_001);
    std::io::copy(&mut half, &mut fs::File::create(&cut).unwrap()).unwrap();
    for (input, words) in [
        (data("version-mismatch/capture.pcap.gz"), "version mismatch"),
        (data("version-mismatch/trace.tsv.gz"), "no compilation succeeded"),
        (data("server-crash/capture.pcap.gz"), "crashed: the server"),
        (cut, "lower bounds"),
    ] {
        let html = page("report", &[&input]);
        let top = between(&html, "</header>", r#"<dl id="figures""#);
        assert!(top.contains(" bad\">") && top.contains(words), "{words}: {top}");
    }
    assert!(!between(&tiny(), "<main>", "</main>").contains("notice"));
}

#[test]
fn a_diffs_cards_give_their_basis_and_the_type_responsible() {
    let directory = TempDir::new().unwrap();
    let [before, after] = [100, 300].map(|answers| {
        let path = directory.path().join(format!("{answers}.tsv")).display().to_string();
        let rest = "client\tVM_isInstanceOf\t32\n".repeat(100);
        let grown = "client\tVM_getSuperClass\t32\n".repeat(answers);
        let trace = format!("sender\ttype\tbytes\nclient\tcompilationRequest\t64\n{rest}{grown}");
        fs::write(&path, trace).unwrap();
        path
    });
    let html = page("diff", &[&before, &after]);
    let card = between(&html, r#"<dl id="figures""#, "</div>");
    for words in ["201 → 401 per compilation", "VM_getSuperClass"] {
        assert!(card.contains(words), "{card}");
    }
}

#[test]
fn a_diffs_card_accounts_for_a_type_that_grew_by_more_than_the_total() {
    let html = page("diff", &[&data("javac/before.log"), &data("javac/after.log")]);
    let card = between(&html, r#"<dl id="figures""#, "</div>");
    for words in ["+79.3%", "+87.0% from IProfiler_profilingSample and -7.8% from the other types"]
    {
        assert!(card.contains(words), "{card}");
    }
}

#[test]
fn a_log_has_no_histogram_to_draw() {
    assert!(!page("report", &[&data("tiny/server.log")]).contains("<figure>"));
    assert_eq!(tiny().contains("<figure>"), SIZES_MEASURED);
}

#[test]
fn a_page_without_methods_says_how_to_get_them() {
    let html = page("report", &[&data("tiny/capture.pcap.gz")]);
    assert!(between(&html, r#"<section id="methods""#, "</section>").contains("--inspect"));
}

#[test]
#[ignore = "needs chromium"]
fn the_keyboard_sorts_and_filters_and_the_address_keeps_both() {
    let mut browser = Browser::start();
    browser.set_screen(1280, 500, "light");
    browser.open(&page("report", &[&data("tiny/server.log")]));
    let tab_to = |browser: &mut Browser, label: &str| {
        let focused = "document.activeElement.placeholder ?? document.activeElement.textContent";
        let reached = (0..40).any(|_| {
            browser.press("\t");
            browser.evaluate(focused) == label
        });
        assert!(reached, "{label} cannot be reached");
    };
    let mut rows = printed_rows();
    assert_eq!(browser.texts(TYPE_NAMES).len(), rows.len());
    assert_eq!(browser.texts("#from-client [aria-sort=descending]"), ["count"]);

    tab_to(&mut browser, "Filter");
    browser.press("resolvedmethod GET");
    let all = rows.len();
    rows.retain(|(_, name)| {
        ["resolvedmethod", "get"].iter().all(|w| name.to_lowercase().contains(w))
    });
    let matching = format!("{} of {all} rows match the filter", rows.len());
    assert_eq!(browser.texts("#from-client output"), [matching]);

    tab_to(&mut browser, "type");
    browser.press("\r");
    rows.sort_by_key(|(_, name)| name.to_lowercase());
    assert_eq!(browser.texts(TYPE_NAMES), Vec::from_iter(rows.iter().map(|(_, name)| &**name)));

    tab_to(&mut browser, "count");
    rows.sort();
    let ascending = Vec::from_iter(rows.iter().map(|&(count, _)| count));
    browser.press(" ");
    assert!(browser.numbers("from-client", "count").iter().eq(ascending.iter().rev()));
    browser.press("\r");
    let is_as_chosen = |browser: &mut Browser| {
        browser.until("document.querySelector('#filter').value == 'resolvedmethod GET'");
        assert_eq!(browser.numbers("from-client", "count"), ascending);
        assert_eq!(browser.texts("#from-client [aria-sort=ascending]"), ["count"]);
    };
    is_as_chosen(&mut browser);

    // Back from a type's pane, Back from another page, and a link.
    let link = browser.evaluate("location.href");
    browser.click("#from-client a", &rows[0].1);
    browser.until_shown("h1", &rows[0].1);
    browser.evaluate("history.back()");
    is_as_chosen(&mut browser);
    browser.call("Page.navigate", json!({"url": "about:blank"}));
    browser.until("location.href == 'about:blank'");
    browser.evaluate("history.back()");
    is_as_chosen(&mut browser);
    browser.visit(link.as_str().unwrap());
    is_as_chosen(&mut browser);

    browser.visit(link.as_str().unwrap().split('#').next().unwrap());
    let position = "document.querySelector('#from-client .scroll').scrollTop";
    assert_eq!(browser.evaluate(&format!("{position} = 300; {position}")), 300);
    browser.evaluate("document.querySelector('#from-client th button').click()");
    assert_eq!(browser.evaluate(position), 0, "a new order starts at its top");

    browser.call("Emulation.setScriptExecutionDisabled", json!({"value": true}));
    browser.open(&page("report", &[&data("tiny/server.log")]));
    assert_eq!(browser.texts(TYPE_NAMES).len(), all, "every row shows without scripts");
    assert_eq!(browser.texts("input, button, td a[href]").len(), 0, "and no dead control does");
}

#[test]
#[ignore = "needs chromium"]
fn hostile_names_stay_text_and_the_policy_stops_any_other_script() {
    let long = "W".repeat(250);
    let names = [
        "<img src=x onerror=alert(1)>",
        "</template></script><script>alert(1)</script>",
        "a'\"><b>&client=1 +%20#",
        &long,
    ];
    let rows = names.map(|name| format!("client\t{name}\t64\n")).concat();
    let directory = TempDir::new().unwrap();
    let trace = directory.path().join("<b>.tsv").display().to_string();
    fs::write(&trace, format!("sender\ttype\tbytes\n{rows}")).unwrap();

    let mut browser = Browser::start();
    browser.set_screen(375, 700, "light");
    let is_only_text = |browser: &mut Browser| {
        assert_eq!(browser.evaluate("document.querySelectorAll('img, b, script').length"), 1);
        browser.assert_fits_and_is_quiet();
    };
    for html in [page("diff", &[&data("tiny/server.log"), &trace]), page("report", &[&trace])] {
        browser.open(&html);
        let shown = browser.texts(TYPE_NAMES);
        assert!(names.iter().all(|name| shown.contains(&name.to_string())), "{shown:?}");
        is_only_text(&mut browser);
    }
    for name in names {
        browser.click("#from-client a", name);
        browser.until_shown("h1", name);
        is_only_text(&mut browser);
        browser.click("header a", "← Overview");
        browser.until_shown("h1", "4 messages");
    }
    for (html, runs) in [(tiny(), false), ("<main>".to_owned(), true)] {
        browser.open(&html.replace("<main>", "<main><script>window.ran = true</script>"));
        assert_eq!(browser.evaluate("'ran' in window"), runs);
    }
}

#[test]
#[ignore = "needs chromium and ../shared"]
fn every_column_shows_on_a_desk_on_a_phone_and_on_paper() {
    let trace = |name: &str| shared(&format!("recordings/{name}/trace.tsv.gz"));
    let [a, b, x, y] = ["base-1", "base-2", "no-profile-cache-1", "no-profile-cache-2"]
        .map(|name| shared(&format!("tables/runs/{name}.server.log")));
    let pages = [
        ("aot-cache", page("report", &[&shared("recordings/aot-cache/capture.pcap.gz")])),
        ("log", page("report", &[&a])),
        ("diff-logs", page("diff", &["--before", &a, &b, "--after", &x, &y])),
        ("diff-traces", page("diff", &[&trace("small"), &trace("aot-cache")])),
    ];
    let mut browser = Browser::start();
    for (name, html) in pages {
        browser.open(&html);
        let [desk, phone] = [(1280, "light"), (375, "dark")].map(|(width, scheme)| {
            browser.set_screen(width, 2400, scheme);
            browser.screenshot(&format!("{name}-{scheme}"));
            browser.assert_fits_and_is_quiet();
            (browser.texts("th"), browser.evaluate("getComputedStyle(document.body).color"))
        });
        assert_eq!(desk.0, phone.0);
        assert_ne!(desk.1, phone.1);

        // The width of A4 within its margins.
        browser.set_screen(718, 1000, "light");
        browser.call("Emulation.setEmulatedMedia", json!({"media": "print"}));
        browser.screenshot(&format!("{name}-print"));
        browser.assert_fits_and_is_quiet();
        assert_eq!(browser.texts("th"), desk.0);
        let cut =
            "[...document.querySelectorAll('.scroll')].some(e => e.scrollHeight > e.offsetHeight)";
        assert_eq!(browser.evaluate(cut), false);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_javac_report_shows_where_the_time_went() {
    let html = page("report", &[&shared("recordings/javac/trace.tsv.gz")]);
    let time = between(&html, r#"<section id="time""#, "</main>");
    for figure in ["16.5 s", "4.71 s", "1.11 s", "120,427", "22.3%", "Each added millisecond"] {
        assert!(time.contains(figure), "{figure}");
    }
    assert!(!html.contains("cannot be opened"));
}
