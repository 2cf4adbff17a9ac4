//! The page of a running daemon.

use std::time::Instant;

use serde_json::json;

use super::browser::Browser;
use crate::support::{Daemon, Process, Signal, client_sim, data, run, shared};
use crate::top::{PACED_RATE, paced_traffic};

const NAMES: &str = "#from-client tbody td:first-child";

fn start(flags: &[&str]) -> (Daemon, String) {
    let daemon = Daemon::start(&[&["--metrics", "127.0.0.1:0"], flags].concat());
    let url = format!("http://{}/", daemon.address("metrics"));
    (daemon, url)
}

/// Plays a trace at its own pace, until it is dropped.
fn play(daemon: &Daemon, trace: &str) -> Process {
    let flags = ["--paced", "--repeat", "1000", "--replay", trace];
    Process::spawn(client_sim().args(["--server", &daemon.grpc()]).args(flags))
}

fn wait_for_more_messages(browser: &mut Browser) {
    let total = "document.querySelector('#from-client tfoot').textContent";
    let before = browser.evaluate(total);
    browser.until(&format!("{total} != {before}"));
}

#[test]
#[ignore = "needs chromium"]
fn an_idle_page_comes_to_life_keeps_the_users_place_and_sees_the_daemon_go() {
    let (daemon, url) = start(&[]);
    let mut browser = Browser::start();
    browser.set_screen(1280, 300, "light");
    browser.visit(&url);
    assert!(browser.texts("#idle li")[0].contains(&daemon.grpc()));
    assert!(browser.texts("#status")[0].contains("0 clients connected"));
    let first_reading = browser.texts("time");
    browser.evaluate("window.isTheSamePage = true; document.querySelector('#filter').focus()");
    browser.press("get");

    let traffic = play(&daemon, &data("tiny/trace.tsv.gz"));
    browser.until("document.querySelectorAll('#from-client tbody tr:not([hidden])').length > 15");
    browser.until("/^[1-9]/.test(document.querySelector('#rates > :nth-child(3) dd').textContent)");
    browser.until_shown("#status", "1 client connected");
    browser.until_shown("#from-client th", "msg/s");
    assert_eq!(browser.texts("#idle").len(), 0);
    assert_ne!(browser.texts("time"), first_reading);
    assert_eq!(browser.evaluate("document.activeElement.value"), "get");

    browser.click("#from-client th button", "type");
    browser.evaluate(&format!(
        "window.table = document.querySelector('#from-client .scroll'); table.scrollTop = 100;
         window.name_cell = document.querySelector({});
         name_cell.querySelector('a').focus({{preventScroll: true}});
         getSelection().selectAllChildren(name_cell)",
        json!("#from-client tbody tr:not([hidden]) td")
    ));
    let selected = browser.evaluate("name_cell.textContent");
    for _ in 0..2 {
        wait_for_more_messages(&mut browser);
    }
    let is_as_chosen = |browser: &mut Browser| {
        let names = Vec::from_iter(browser.texts(NAMES).iter().map(|name| name.to_lowercase()));
        assert!(names.len() > 15 && names.iter().all(|name| name.contains("get")), "{names:?}");
        assert!(names.is_sorted_by_key(|name| name.chars().next()), "{names:?}");
        assert_eq!(browser.texts("#from-client [aria-sort]"), ["type"]);
    };
    is_as_chosen(&mut browser);
    let place = "[isTheSamePage, table.isConnected, table.scrollTop, scrollY > 0, \
        getSelection().toString().trim(), document.activeElement.textContent]";
    assert_eq!(browser.evaluate(place), json!([true, true, 100, true, selected, selected]));
    browser.assert_fits_and_is_quiet();

    browser.evaluate("location.reload()");
    browser.until("!window.isTheSamePage && document.readyState == 'complete'");
    is_as_chosen(&mut browser);

    drop(traffic);
    browser.until_shown("#idle", &daemon.grpc());
    browser.click("#pause", "Pause");
    let paused_at = browser.texts("time");
    drop(daemon);
    browser.click("#pause", "Resume");
    browser.until_shown("#gone", "jitstatd is not answering");
    assert!(browser.texts("#gone")[0].contains(&paused_at[0]));
    is_as_chosen(&mut browser);
}

#[test]
#[ignore = "needs chromium"]
fn a_stopped_daemon_is_soon_missed_and_its_backlog_is_no_spike() {
    let (daemon, url) = start(&[]);
    let _traffic = paced_traffic(&daemon);
    let mut browser = Browser::start();
    browser.visit(&url);
    let rate = "parseFloat(document.querySelector('#rates > :nth-child(3) dd').textContent.replace(',', ''))";
    browser.until(&format!("{rate} > 0"));

    daemon.process.signal(Signal::STOP);
    let stopped = Instant::now();
    browser.until("!gone.hidden");
    assert!(stopped.elapsed().as_secs() < 10, "{:?}", stopped.elapsed());
    browser.evaluate(&format!(
        "window.rates = [];
         new MutationObserver(() => rates.push({rate}))
             .observe(document.querySelector('main'), {{subtree: true, characterData: true}})"
    ));
    daemon.process.signal(Signal::CONT);
    browser.until("gone.hidden && rates.filter(rate => rate > 0).length > 2");
    let highest = browser.evaluate("Math.max(...rates.filter(rate => rate > 0))");
    assert!(highest.as_f64().unwrap() < 2.0 * PACED_RATE, "{highest}");
}

#[test]
fn the_page_obeys_the_client_flag() {
    let (daemon, url) = start(&["--client", "#2"]);
    let get = |query: &str| {
        ureq::get(format!("{url}{query}")).call().unwrap().body_mut().read_to_string().unwrap()
    };
    assert!(get("").contains("Nothing to show yet") && get("").contains(&daemon.grpc()));
    for (seed, count) in [("1", "7"), ("2", "11")] {
        run(client_sim().args(["--server", &daemon.grpc(), "--seed", seed, "--count", count]))
            .success();
    }
    for query in ["", "?client=1"] {
        let page = get(query);
        assert!(page.contains("11 compilations, 1 client") && page.contains("compilationRequest"));
        assert!(!page.contains("client 1<"));
    }
    assert!(get("?type=compilationRequest").contains(r#"<p id="headline">11 messages"#));
}

#[test]
#[ignore = "needs chromium and ../shared"]
fn three_clients_fit_a_desk_and_a_phone() {
    let (daemon, url) = start(&[]);
    let mut browser = Browser::start();
    browser.visit(&url);
    browser.screenshot("live-idle");
    let _traffic = play(&daemon, &shared("recordings/three-clients/trace.tsv.gz"));
    browser.until_shown("#clients a", "client 3");
    browser.until("document.querySelector('#rates path').getAttribute('d').split('M').length > 8");
    let query = "ResolvedMethod_getMultipleResolvedMethods";
    for (name, address) in
        [("live", ""), ("client", "?client=1"), ("type", &format!("?type={query}"))]
    {
        browser.visit(&format!("{url}{address}"));
        for (width, height, scheme) in [(1280, 1400, "light"), (375, 2400, "dark")] {
            browser.set_screen(width, height, scheme);
            browser.screenshot(&format!("{name}-{scheme}"));
            browser.assert_fits_and_is_quiet();
        }
    }
}
