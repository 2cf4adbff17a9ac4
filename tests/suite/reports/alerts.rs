//! What a report says before any figure.

use std::fs;

use jitstat_core::report::view::{SectionId, View};
use jitstat_core::report::{Format, RenderOptions, ViewOptions};
use jitstat_core::snapshot::{Loss, Snapshot};
use strum::VariantArray;
use tempfile::TempDir;

use crate::caller::{batch, message, record};
use crate::support::{Daemon, Finished, data, expected_table, jitstat, run};

fn report(arguments: &[&str]) -> Finished {
    run(jitstat().arg("report").args(arguments)).exited(0)
}

fn snapshot(arguments: &[&str]) -> Snapshot {
    serde_json::from_str(&report(&[&["--format", "json"], arguments].concat()).stdout).unwrap()
}

/// The summary's first paragraph, on one line.
fn top(summary: &str) -> String {
    summary.split("\n\n").next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn view(snapshot: &Snapshot) -> View {
    View::of(snapshot, None, &ViewOptions::default()).unwrap()
}

#[test]
fn half_a_table_is_marked_as_a_part_in_every_format() {
    let directory = TempDir::new().unwrap();
    let half = directory.path().join("half").display().to_string();
    let table = expected_table(data("tiny/server.log"));
    fs::write(&half, String::from_iter(table.split_inclusive('\n').take(20))).unwrap();

    let summary = report(&[&half]).stdout;
    assert!(summary.starts_with("Summary: at least "), "{summary}");
    assert!(top(&summary).contains("Incomplete: some messages from clients were missed"));
    assert!(summary.contains("\n  all seen ") && !summary.contains("\n  all  "));
    assert!(report(&["--format", "html", &half]).stdout.contains("lower bounds"));
    for format in ["openj9", "csv", "json", "phases", "openj9,summary"] {
        assert!(report(&["--format", format, &half]).stderr.contains("lower bounds"), "{format}");
        assert_eq!(report(&["--format", format, &data("tiny/server.log")]).stderr, "");
    }
    assert!(report(&["--format", "csv", &half]).stdout.starts_with("sender,type,"));
}

#[test]
fn only_a_direction_that_is_incomplete_or_empty_is_mentioned() {
    let alerts =
        |snapshot: &Snapshot| Vec::from_iter(view(snapshot).alerts.into_iter().map(|it| it.text));
    let mut log = snapshot(&[&data("tiny/server.log")]);
    assert_eq!(alerts(&log), [""; 0]);
    log.total.from_client.as_mut().unwrap().partial = true;
    log.total.from_server = Some(Default::default());
    let [incomplete, empty] = &alerts(&log)[..] else { panic!("{:?}", alerts(&log)) };
    assert!(incomplete.starts_with("Incomplete: some messages from clients were missed"));
    assert_eq!(empty, "Empty: there are no messages from the server");

    let empty = data("no-traffic.server.log");
    assert!(top(&report(&[&empty]).stdout).contains("Empty: there are no messages"));
    assert!(report(&["--format", "csv", &empty]).stderr.contains("no messages"));
}

#[test]
fn every_loss_and_what_is_missing_come_first_also_for_one_client() {
    let mut lossy = snapshot(&[&data("tiny/trace.tsv.gz")]);
    lossy.losses.extend(Loss::VARIANTS.iter().map(|loss| (loss.key().to_owned(), 7)));
    lossy.missing.insert("the capture was cut".to_owned());
    lossy.notes.insert("warning: some may count twice".to_owned());
    for client in [None, Some("1".to_owned())] {
        let render = |format| {
            let view = ViewOptions { client: client.clone(), ..ViewOptions::default() };
            let options = RenderOptions { formats: vec![format], view, ..Default::default() };
            options.render(&lossy, None).unwrap()
        };
        let first = [top(&render(Format::Summary).text), render(Format::Csv).warnings.concat()];
        for text in first {
            assert!(text.contains("the capture was cut") && text.contains("count twice"), "{text}");
            assert!(Loss::VARIANTS.iter().all(|loss| text.contains(loss.description())), "{text}");
        }
    }
}

#[test]
fn a_crash_and_a_run_of_failures_are_flagged() {
    let top = |input: &str| top(&report(&[&data(input)]).stdout);
    for input in ["capture.pcap.gz", "trace.tsv.gz", "client.log"] {
        let crash = top(&format!("server-crash/{input}"));
        assert!(crash.contains(" crashed in 1 compilation"), "{crash}");
        assert!(!crash.contains("no compilation succeeded"));
        assert!(top(&format!("tiny/{input}")).contains("Health: no "));
    }
    assert!(top("version-mismatch/trace.tsv.gz").contains("no compilation succeeded: 1 of 1"));
}

#[test]
fn a_failure_status_has_its_name_only_where_a_release_is_stated() {
    let mut crash = snapshot(&[&data("server-crash/capture.pcap.gz")]);
    let remarks = |snapshot: &Snapshot| {
        view(snapshot).section(SectionId::Compilations).unwrap().remarks.concat()
    };
    assert!(remarks(&crash).contains("(1 × status 1 compilationFailure)"));
    crash.numberings.clear();
    assert!(remarks(&crash).contains("(1 × status 1)"));
}

#[test]
fn the_page_names_its_input() {
    assert!(report(&["--format", "html", &data("tiny/server.log")]).stdout.contains("server.log"));
}

#[test]
fn no_share_of_an_interval_exceeds_the_whole() {
    // Three compilations that began before the interval each ask once; one more begins within it.
    let row =
        |time, connection, sender, name| format!("{time}\t1\t{connection}\t{sender}\t{name}\t64\n");
    let request = |connection| row(connection, connection, "client", "compilationRequest");
    let asked = |connection| {
        let steps = [("server", "ask"), ("client", "ask"), ("server", "compilationCode")];
        steps.map(|(sender, name)| row(10 * connection, connection, sender, name)).concat()
    };
    let heading = "time_us\tclient\tconnection\tsender\ttype\tbytes\n".to_owned();
    let begun = heading + &[1, 2, 3].map(request).concat();
    let directory = TempDir::new().unwrap();
    let read = |text: String| {
        let path = directory.path().join("trace");
        fs::write(&path, text).unwrap();
        snapshot(&[path.to_str().unwrap()])
    };
    let earlier = read(begun.clone());
    let ended = row(5, 4, "server", "compilationCode");
    let later = read(begun + &request(4) + &ended + &[1, 2, 3].map(asked).concat());
    let view = view(&later.since(&earlier).unwrap());
    let asked_by =
        view.section(SectionId::Batching).unwrap().grid.rows[0].cells[2].number().unwrap();
    assert!((75.0..=100.0).contains(&asked_by), "{asked_by}");
}

#[test]
fn another_compiler_is_told_how_to_declare_its_roles() {
    let daemon = Daemon::start(&[]);
    record(&daemon, batch([message("CompileRequest", 64)])).unwrap();
    let address = format!("grpc://{}", daemon.grpc());
    assert!(report(&[&address]).stdout.contains("nothing is per compilation"));
    assert!(report(&["--format", "csv", &address]).stderr.contains("`roles`"));
    let directory = TempDir::new().unwrap();
    let saved = directory.path().join("saved").display().to_string();
    fs::write(&saved, report(&["--format", "json", &address]).stdout).unwrap();
    let diff = run(jitstat().args(["diff", &saved, &saved])).success();
    assert!(diff.contains("nothing is per compilation") && !diff.contains("JITServer"), "{diff}");

    record(&daemon, batch([message("compilationRequest", 64)])).unwrap();
    assert!(!report(&[&address]).stdout.contains("nothing is per compilation"));
}
