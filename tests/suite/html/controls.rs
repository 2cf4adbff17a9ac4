//! Sorting, filtering and moving about, live and saved.

use serde_json::{Value, json};

use super::browser::Browser;
use super::busy::{BusyRun, CHEAP_METHODS, DEAR_METHODS, LARGEST_METHOD, QUERIES};
use crate::support::{data, jitstat, run};

const METHODS: &str = "#methods tbody td:first-child";

/// Presses each heading twice. Gives the heading that is then marked, and the cells under it.
const SORT_BY_EVERY_COLUMN: &str = "
    [...document.querySelectorAll('th:has(button)')].flatMap(heading => [1, 2].map(() => {
        heading.querySelector('button').click();
        const table = heading.closest('table');
        return {
            name: `${table.closest('section').id}: ${heading.textContent}`,
            marked: [...table.querySelectorAll('[aria-sort]')].map(it => it == heading),
            order: heading.ariaSort,
            cells: [...table.querySelectorAll('tbody tr:not([hidden])')]
                .map(row => row.cells[heading.cellIndex].textContent),
        };
    }))";

/// What a reader takes a cell for: a number in its smallest unit, or else words.
#[derive(Debug, PartialEq, PartialOrd)]
enum Reading {
    Number(f64),
    /// Runs of letters, each with the number that follows it.
    Words(Vec<(String, u64)>),
}

impl Reading {
    fn of(text: &str) -> Self {
        let plain = text.replace([',', '<', '>', '%'], "");
        let end = plain.find(|c: char| !"+-.0123456789".contains(c)).unwrap_or(plain.len());
        let unit = match plain[end..].split_whitespace().next().unwrap_or_default() {
            "" | "B" | "µs" => Some(1.0),
            "K" | "KiB" => Some(1024.0),
            "M" | "MiB" => Some(1024.0 * 1024.0),
            "ms" => Some(1e3),
            "s" => Some(1e6),
            _ => None,
        };
        match plain[..end].parse::<f64>().ok().zip(unit) {
            Some((number, unit)) => Self::Number(number * unit),
            None => Self::words(&text.to_lowercase()),
        }
    }

    fn words(mut text: &str) -> Self {
        let mut parts = Vec::new();
        while !text.is_empty() {
            let digits = text.trim_start_matches(|c: char| !c.is_ascii_digit());
            let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
            let number = digits[..digits.len() - rest.len()].parse().unwrap_or(0);
            parts.push((text[..text.len() - digits.len()].to_owned(), number));
            text = rest;
        }
        Self::Words(parts)
    }
}

/// Returns the name of each column.
fn assert_every_column_sorts(browser: &mut Browser) -> Vec<String> {
    let sortings = browser.evaluate(SORT_BY_EVERY_COLUMN);
    let mut names = Vec::new();
    for pair in sortings.as_array().unwrap().chunks(2) {
        let name = pair[0]["name"].as_str().unwrap().to_owned();
        assert!(!names.contains(&name), "two columns are called {name}");
        assert_ne!(pair[0]["order"], pair[1]["order"], "{name}");
        for sorting in pair {
            assert_eq!(sorting["marked"], json!([true]), "{name}");
            let cells = sorting["cells"].as_array().unwrap().iter();
            let mut cells = Vec::from_iter(cells.map(|cell| cell.as_str().unwrap().trim()));
            while cells.pop_if(|cell| ["", "-"].contains(cell)).is_some() {}
            assert!(!cells.contains(&"-") && !cells.contains(&""), "{name}: {cells:?}");
            if sorting["order"] == "descending" {
                cells.reverse();
            }
            let is_sorted = cells.iter().map(|cell| Reading::of(cell)).is_sorted();
            assert!(is_sorted, "{name}, {}: {cells:?}", sorting["order"]);
        }
        names.push(name);
    }
    let sortable =
        "[...document.querySelectorAll('table:has(tbody tr + tr) th:not(.plot)')].length";
    assert_eq!(browser.evaluate(sortable), names.len());
    names
}

fn type_filter(browser: &mut Browser, text: &str) {
    browser.evaluate("filter.focus({preventScroll: true}); filter.select()");
    browser.press(text);
}

fn open(browser: &mut Browser, links: &str, link: &str, title: &str) {
    browser.click(links, link);
    browser.until_shown("h1", title);
    browser.until("document.readyState == 'complete'");
}

#[test]
#[ignore = "needs chromium"]
fn every_column_of_every_table_sorts() {
    BusyRun::start().live_and_saved(|browser| {
        let columns = assert_every_column_sorts(browser);
        for section in ["clients", "from-client", "waits", "slowest", "methods", "repeats"] {
            assert!(columns.iter().any(|name| name.starts_with(section)), "{section}");
        }
        open(browser, "#clients a", "client 1", "Client 1");
        assert!(assert_every_column_sorts(browser).len() > 30);
        open(browser, "header a", "← Overview", "21 clients");
        open(browser, "#from-client a", "compilationRequest", "compilationRequest");
        assert!(assert_every_column_sorts(browser).len() > 3);
    });

    let mut browser = Browser::start();
    let runs = ["tiny/trace.tsv.gz", "server-crash/trace.tsv.gz"].map(data);
    browser.open(&run(jitstat().args(["diff", "--all", "--format", "html"]).args(runs)).success());
    assert!(assert_every_column_sorts(&mut browser).len() > 15);
}

#[test]
#[ignore = "needs chromium"]
fn methods_are_cut_only_after_the_order_the_filter_and_the_client() {
    let until_first = |browser: &mut Browser, name: &str| {
        let first = "document.querySelector('#methods tbody tr:not([hidden]) td')?.textContent";
        browser.until(&format!("{first} == {}", json!(name)));
    };
    BusyRun::start().live_and_saved(|browser| {
        assert_eq!(browser.texts(METHODS).len(), 1000);
        browser.click("#methods th button", "bytes");
        until_first(browser, LARGEST_METHOD);
        browser.click("#methods th button", "messages");
        browser.until("!document.querySelector('#methods').innerText.includes('TreeMap')");

        type_filter(browser, "java.util.TreeMap");
        until_first(browser, LARGEST_METHOD);
        assert_eq!(browser.texts(METHODS).len(), 1);

        type_filter(browser, "client 2");
        assert_eq!(browser.column("clients", "client"), ["client 2"]);
        let shown = "document.querySelectorAll('#methods tbody tr:not([hidden])').length";
        browser.until(&format!("{shown} == {CHEAP_METHODS}"));

        open(browser, "#clients a", "client 2", "Client 2");
        assert_eq!(browser.texts(METHODS).len() as u64, CHEAP_METHODS);
        open(browser, "header a", "← Overview", "21 clients");
        type_filter(browser, "\x08");
        open(browser, "#clients a", "client 1", "Client 1");
        browser.click("#methods th button", "method");
        browser.click("#methods th button", "method");
        until_first(browser, &format!("a/Dear.m{}()V", DEAR_METHODS - 1));
    });
}

#[test]
#[ignore = "needs chromium"]
fn typing_in_the_filter_shows_what_matches_and_moves_nothing() {
    BusyRun::start().live_and_saved(|browser| {
        type_filter(browser, "iTableNext");
        assert_eq!(browser.evaluate("scrollY"), 0);
        let rows = browser.texts("table.named tbody tr").len();
        assert_eq!(browser.texts("#toolbar #matches"), [format!("{rows} rows match ↓")]);
        browser.press("\r");
        assert_eq!(browser.evaluate("document.activeElement.id"), "from-client");

        // The tables above shrink and grow, and near the end the page itself becomes too short.
        for (section, title) in [("waits", "Waits for queries"), ("methods", "Methods")] {
            browser.evaluate("filter.value = ''; filter.dispatchEvent(new Event('input'))");
            browser.click("nav a", title);
            let top = format!(
                "Math.round(document.getElementById('{section}').getBoundingClientRect().top)"
            );
            let before = browser.evaluate(&top).as_i64().unwrap();
            assert!((0..100).contains(&before) && browser.evaluate("scrollY > 1000") == true);
            browser.evaluate("filter.focus({preventScroll: true})");
            for key in ["V", "M", "_", "x", "\x08", "\x08", "\x08", "\x08"] {
                browser.press(key);
                let now = browser.evaluate(&top).as_i64().unwrap();
                assert!(
                    (now - before).abs() <= 1,
                    "{section} moved from {before} to {now} at {key:?}"
                );
            }
            assert_eq!(browser.evaluate("filter.value"), "");
        }
    });
}

#[test]
#[ignore = "needs chromium"]
fn a_type_leads_with_its_own_figures_and_keeps_its_client() {
    let (query, title) = (QUERIES[0], |browser: &mut Browser| browser.evaluate("document.title"));
    BusyRun::start().live_and_saved(|browser| {
        let mut titles: Vec<Value> = vec![title(browser)];
        // Client 1 asks it once in half of its compilations, and twice in the others.
        let of_all = 2 * (DEAR_METHODS * 3 / 2 + CHEAP_METHODS);
        open(browser, "#from-client a", query, query);
        assert_eq!(browser.texts(".figure")[0].replace(',', ""), of_all.to_string());
        assert!(browser.texts("#headline")[0].starts_with("3,488 messages"));
        titles.push(title(browser));

        open(browser, "#type-senders a", "client 2", "Client 2");
        titles.push(title(browser));
        open(browser, "#from-client a", query, query);
        assert_eq!(browser.texts(".figure")[0], (2 * CHEAP_METHODS).to_string());
        assert!(browser.texts("h1")[0].contains("client 2"));
        assert_eq!(browser.texts("figure").len(), 0, "a client has no histograms");
        titles.push(title(browser));
        open(browser, "header a", "← Client 2", "Client 2");

        for (index, title) in titles.iter().enumerate() {
            assert!(!titles[..index].contains(title), "{titles:?}");
        }
    });
}

#[test]
#[ignore = "needs chromium"]
fn links_move_the_focus_and_the_way_back_keeps_the_filter_and_the_order() {
    BusyRun::start().live_and_saved(|browser| {
        browser.click("nav a", "Methods");
        browser.press("\t");
        assert_eq!(browser.evaluate("document.activeElement.closest('section')?.id"), "methods");

        browser.click("#from-client th button", "type");
        type_filter(browser, "VM_");
        open(browser, "#from-client a", QUERIES[0], QUERIES[0]);
        assert_eq!(browser.evaluate("filter.value"), "");
        open(browser, "header a", "← Overview", "21 clients");
        assert_eq!(browser.evaluate("filter.value"), "VM_");
        assert_eq!(browser.column("from-client", "type"), [QUERIES[1], QUERIES[0]]);
    });
}

#[test]
#[ignore = "needs chromium"]
fn at_any_width_words_stay_whole_and_each_figure_has_its_label() {
    let broken_words = r"[...document.querySelectorAll('th, tbody tr:nth-child(-n+3) .n')].flatMap(cell => {
        const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), broken = [];
        while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/\S+/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (range.getClientRects().length > 1) broken.push(word[0]);
        }
        return broken;
    })";
    let unlabelled = r"[...document.querySelectorAll(
        'tbody tr:nth-child(-n+3) .n:not(:first-child, :empty, :has(a))')].filter(cell => {
        const heading = cell.closest('table').rows[0].cells[cell.cellIndex];
        const row = [...cell.parentElement.cells].map(it => it.getBoundingClientRect());
        const isUnder = row.every(it => it.top == row[0].top)
            && row[cell.cellIndex].right == heading.getBoundingClientRect().right;
        return !isUnder && !getComputedStyle(cell, '::before').content.includes(heading.dataset.title);
    }).map(cell => cell.textContent)";
    BusyRun::start().live_and_saved(|browser| {
        for width in [390, 1024, 1440] {
            browser.set_screen(width, 800, "light");
            assert_eq!(browser.evaluate(broken_words), json!([]), "{width}");
            assert_eq!(browser.evaluate(unlabelled), json!([]), "{width}");
            browser.assert_fits_and_is_quiet();
        }
    });
}
