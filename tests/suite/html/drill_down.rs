//! A click opens a client or a type, with the figures of the CSV.

use std::collections::BTreeMap;

use jitstat_core::snapshot::SIZES_MEASURED;

use super::browser::Browser;
use crate::support::{Daemon, client_sim, jitstat, run};

type Record = BTreeMap<String, String>;

#[test]
#[ignore = "needs chromium"]
fn a_client_and_a_type_open_with_the_figures_of_the_csv_live_and_saved() {
    let daemon = Daemon::start(&["--metrics", "127.0.0.1:0"]);
    run(client_sim().args(["--server", &daemon.grpc(), "--clients", "3", "--count", "30"]))
        .success();
    let input = format!("grpc://{}", daemon.grpc());
    let report = |flags: &[&str]| run(jitstat().args(["report", &input]).args(flags)).success();
    let csv = |flags: &[&str]| -> Vec<Record> {
        let text = report(&[&["--format", "csv"], flags].concat());
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
    };
    let (clients, of_client) = (csv(&["--by", "client"]), csv(&["--client", "#2"]));
    let name = "compilationRequest";
    let query = csv(&[]).into_iter().filter(|row| row["sender"] == "server");
    let query = query.max_by_key(|row| number(row, "count")).unwrap().remove("type").unwrap();
    let saved = report(&["--format", "html"]);

    let mut browser = Browser::start();
    for is_live in [true, false] {
        if is_live {
            browser.visit(&format!("http://{}/", daemon.address("metrics")));
        } else {
            browser.open(&saved);
        }
        let expected = clients
            .iter()
            .map(|row| (format!("client {}", row["client"]), number(row, "messages")));
        let shown = browser
            .column("clients", "client")
            .into_iter()
            .zip(browser.numbers("clients", "messages"));
        assert_eq!(BTreeMap::from_iter(shown), BTreeMap::from_iter(expected));

        browser.click("#clients a", "client 2");
        wait_for(&mut browser, "Client 2");
        for sender in ["client", "server"] {
            let rows = of_client.iter().filter(|row| row["sender"] == sender);
            let expected =
                BTreeMap::from_iter(rows.map(|row| (row["type"].clone(), number(row, "count"))));
            let section = format!("from-{sender}");
            let shown = browser
                .column(&section, "type")
                .into_iter()
                .zip(browser.numbers(&section, "count"));
            assert!(expected.len() > 10);
            assert_eq!(BTreeMap::from_iter(shown), expected);
        }

        for (name, section, sender, measure) in [
            (name, "sizes-from-client", "client", "bytes"),
            (&query, "round-trips", "server", "wait_us"),
        ] {
            browser.click("header a", "← Overview");
            wait_for(&mut browser, "3 clients");
            browser.click("#from-client a", name);
            wait_for(&mut browser, name);
            assert_eq!(browser.column("type-senders", "client").len(), 3);
            if SIZES_MEASURED {
                let mut buckets = csv(&["--type", name]);
                buckets.retain(|row| row["sender"] == sender && row["measure"] == measure);
                assert_same_histogram(&mut browser, section, &buckets);
            }
        }
        let link = browser.evaluate("location.href");
        browser.visit(link.as_str().unwrap());
        assert_eq!(browser.texts("h1"), [&*query]);
    }
}

fn wait_for(browser: &mut Browser, title: &str) {
    browser.until_shown("h1", title);
    browser.until("document.readyState == 'complete'");
}

fn number(row: &Record, column: &str) -> u64 {
    row[column].parse().unwrap()
}

/// The page may merge neighbouring buckets.
fn assert_same_histogram(browser: &mut Browser, section: &str, buckets: &[Record]) {
    let [from, to, counts] = ["from", "to", "count"].map(|title| browser.numbers(section, title));
    let sum = |from: u64, to: u64| -> u64 {
        let within =
            buckets.iter().filter(|it| from <= number(it, "from") && number(it, "to") <= to);
        within.map(|bucket| number(bucket, "count")).sum()
    };
    assert!(counts.len() > 5, "{counts:?}");
    assert_eq!(counts, Vec::from_iter(from.into_iter().zip(to).map(|(from, to)| sum(from, to))));
    assert_eq!(counts.iter().sum::<u64>(), sum(0, u64::MAX));
    assert_eq!(browser.column(section, "cumulative").last().unwrap(), "100.0%");
    assert_eq!(browser.texts(&format!("#{section} figure path")).len(), counts.len());
}
