//! `jitstat health`, on files and on a running daemon.

use std::fs;

use jitstat_core::report::view::health;
use jitstat_core::snapshot::{RECENT, Snapshot};
use jitstat_core::time::Micros;
use tempfile::TempDir;

use crate::support::{Daemon, client_sim, data, jitstat, jitstatd, run, shared};

/// Its lines, after checking that the exit status agrees with them.
#[track_caller]
pub fn findings(arguments: &[&str]) -> Vec<String> {
    let finished = run(jitstat().arg("health").args(arguments));
    let lines = Vec::from_iter(finished.stdout.lines().map(str::to_owned));
    finished.exited((!lines.is_empty()).into());
    lines
}

#[track_caller]
pub fn kinds(arguments: &[&str]) -> Vec<String> {
    findings(arguments).iter().map(|line| line.split_once(": ").unwrap().0.to_owned()).collect()
}

fn crash() -> Snapshot {
    let capture = data("server-crash/capture.pcap.gz");
    let json = run(jitstat().args(["report", "--format", "json", &capture])).success();
    serde_json::from_str(&json).unwrap()
}

#[test]
fn a_crash_and_a_refused_version_are_found_in_every_kind_of_input() {
    // Its port then refuses three connections, which only packets show.
    assert_eq!(kinds(&[&data("server-crash/capture.pcap.gz")]), ["refusing", "crashed"]);
    for input in ["trace.tsv.gz", "server.log", "client.log"] {
        assert_eq!(kinds(&[&data(&format!("server-crash/{input}"))]), ["crashed"], "{input}");
    }
    for input in ["capture.pcap.gz", "trace.tsv.gz", "client.log"] {
        assert_eq!(kinds(&[&data(&format!("version-mismatch/{input}"))]), ["failing"], "{input}");
        assert_eq!(kinds(&[&data(&format!("tiny/{input}"))]), [""; 0], "{input}");
    }
    let refusal = findings(&[&data("version-mismatch/capture.pcap.gz")]).concat();
    assert!(refusal.contains("version mismatch with client 1") && refusal.contains("1.90"));
    run(jitstat().args(["health", "no-such-file"])).refused("no-such-file");
}

#[test]
#[ignore = "needs ../shared"]
fn every_recording_gives_its_findings_and_no_others() {
    let mut checked = 0;
    for folder in ["recordings", "recordings-0.60"].map(shared) {
        let recordings = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        for recording in recordings.filter(|path| path.is_dir()) {
            let expected: &[&str] = match recording.file_name().unwrap().to_str().unwrap() {
                "server-stall" => &["stalled"],
                "server-restart" => &["refusing"],
                "server-crash" => &["refusing", "crashed"],
                "version-mismatch" => &["failing"],
                _ => &[],
            };
            let capture = recording.join("capture.pcap.gz").display().to_string();
            assert_eq!(kinds(&[&capture]), expected, "{capture}");
            checked += 1;
        }
    }
    assert!(checked >= 21, "recordings are missing");
}

#[test]
#[ignore = "needs ../shared"]
fn the_outages_have_the_figures_of_their_packets_and_a_trace_keeps_the_stall() {
    let [stall, restart] = ["stall", "restart"]
        .map(|it| shared(&format!("recordings-0.60/server-{it}/capture.pcap.gz")));
    let stalled = "127.0.0.1:38400 sent nothing for 40.0 s while clients waited, from 2026-12-30T05:41:12Z to 05:41:52Z";
    assert!(findings(&[&stall]).concat().contains(stalled));
    assert!(findings(&[&restart]).concat().contains("refused 3 connections"));
    assert_eq!(kinds(&[&stall, "--from", "46s"]), [""; 0]);
    assert_eq!(kinds(&[&restart, "--to", "4s"]), [""; 0]);

    let folder = TempDir::new().unwrap();
    for (name, capture, expected) in [("a", stall, &["stalled"][..]), ("b", restart, &[])] {
        let trace = folder.path().join(name).display().to_string();
        run(jitstatd().args(["--capture", &capture, "--record", &trace])).success();
        assert_eq!(kinds(&[&trace]), expected);
    }
}

#[test]
fn a_running_daemons_findings_clear_and_a_files_do_not() {
    let read_after = |quiet: Micros, is_live| {
        let mut snapshot = crash();
        let incidents = &snapshot.health.as_ref().unwrap().incidents;
        let last = incidents.iter().map(|it| it.span.unwrap().end).max().unwrap();
        snapshot.span.as_mut().unwrap().end = last + quiet;
        snapshot.set_live(is_live);
        (health::findings(&snapshot).len(), health::all_clear(&snapshot))
    };
    assert_eq!(read_after(Micros(0), true).0, 2);
    assert_eq!(read_after(RECENT, true).0, 1);
    let (left, all_clear) = read_after(Micros(RECENT.0 + 1), true);
    assert_eq!(left, 0);
    assert!(all_clear.contains("the last was refusing, at 2026-12-25T11:52:37Z"), "{all_clear}");
    assert_eq!(read_after(Micros(100 * RECENT.0), false).0, 2);
}

#[test]
fn findings_survive_a_snapshot_and_a_merge_and_leave_an_interval_after_them() {
    let (folder, capture) = (TempDir::new().unwrap(), data("server-crash/capture.pcap.gz"));
    let sum = folder.path().join("sum").display().to_string();
    let mismatch = data("version-mismatch/capture.pcap.gz");
    run(jitstat().args(["merge", "-o", &sum, &capture, &data("tiny/capture.pcap.gz"), &mismatch]))
        .success();
    // A merge numbers its clients afresh, and `tiny`'s came first.
    let refusal = findings(&[&mismatch]).concat().replace("client 1 ", "client 2 ");
    assert_eq!(findings(&[&sum]), [findings(&[&capture]), vec![refusal]].concat());

    assert!(health::findings(&crash().since(&crash()).unwrap()).is_empty());
    let of_release = Snapshot { health: None, ..crash() };
    assert!(health::findings(&of_release)[0].to_string().starts_with("crashed: "));
}

#[test]
fn each_kind_has_a_paragraph_an_alert_and_a_panel() {
    for kind in <health::FindingKind as strum::VariantArray>::VARIANTS {
        assert!(
            include_str!("../../docs/health.md").contains(&format!("\n### {kind}\n")),
            "{kind}"
        );
        let rules = include_str!("../../deploy/prometheus/rules.yml");
        assert!(rules.contains(&format!("health.md#{kind}")), "{kind}");
        let dashboard = include_str!("../../deploy/grafana/jitserver.json");
        assert!(dashboard.contains(&format!("kind=\\\"{kind}\\\"")), "{kind}");
    }
}

#[test]
fn the_log_names_a_client_once_though_it_is_folded_again_and_again() {
    let daemon = Daemon::start(&["--max-clients", "1"]);
    let load = ["--server", &daemon.grpc(), "--clients", "3", "--count", "20", "--batch", "8"];
    run(client_sim().args(load)).success();
    assert!(daemon.snapshot().folded.unwrap().clients > 3);
    assert_eq!(daemon.stop().exited(0).stderr.matches(" is at 127.0.0.1, with UID ").count(), 3);
}
