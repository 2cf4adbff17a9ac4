//! Settings from `JITSTATD_*` variables.

use std::process::Command;

use super::{FREE_PORT, get, read_snapshot};
use crate::support::{Daemon, data, expected_table, jitstatd, run};

fn with(variables: &[(&str, &str)]) -> Command {
    let mut command = jitstatd();
    command.env("JITSTATD_LISTEN", FREE_PORT).envs(variables.iter().copied());
    command
}

#[test]
fn every_flag_shows_its_variable_in_the_help() {
    let help = run(jitstatd().arg("--help")).success();
    let lines = help.lines().filter_map(|line| line.strip_prefix("      --"));
    let flags: Vec<_> = lines.filter_map(|line| line.split([' ', '[']).next()).collect();
    assert!(flags.len() > 30, "{help}");
    for flag in flags {
        let variable = format!("JITSTATD_{}]", flag.to_uppercase().replace('-', "_"));
        assert!(help.contains(&variable), "{variable}");
    }
}

#[test]
fn the_short_help_fits_in_50_lines() {
    for columns in ["80", "100", "120"] {
        let help = run(jitstatd().env("COLUMNS", columns).arg("-h")).success();
        assert!(help.lines().count() <= 50 && help.contains("--interface <"), "{help}");
    }
}

#[test]
fn a_flag_wins_over_its_variable() {
    let mut command = with(&[("JITSTATD_METRICS", "no address"), ("JITSTATD_LOG_FORMAT", "json")]);
    let daemon = Daemon::spawn(command.args(["--metrics", FREE_PORT]));
    assert_eq!(get(&daemon, "/healthz").status, 200);
    assert!(daemon.process.stderr().starts_with('{'));
}

#[test]
fn a_switch_takes_the_usual_spellings() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("stats.json");
    let run_id = |resume: &str| {
        let mut command = with(&[("JITSTATD_RESUME", resume)]);
        run(command.env("JITSTATD_SNAPSHOT", &path).args(["--", "true"])).exited(0);
        read_snapshot(&path).runs
    };
    let mut last = run_id("true");
    for on in ["1", "yes", "On", "TRUE"] {
        assert_eq!(run_id(on), last, "{on}");
    }
    for off in ["0", "no", "False", ""] {
        let earlier = std::mem::replace(&mut last, run_id(off));
        assert_ne!(earlier, last, "{off}");
    }
}

#[test]
fn what_is_empty_or_off_requires_nothing() {
    let variables = [("JITSTATD_RESUME", "false"), ("JITSTATD_EVERY", ""), ("JITSTATD_RELAY", "")];
    run(with(&variables).args(["--", "true"])).exited(0);
}

#[test]
fn a_list_takes_commas() {
    let capture = data("tiny/capture.pcap.gz");
    let dump = |ports| {
        let variables = [("JITSTATD_CAPTURE", &*capture), ("JITSTATD_CAPTURE_PORT", ports)];
        run(with(&variables).args(["--format", "openj9"])).stdout
    };
    assert_eq!(dump("1,38400"), expected_table(data("tiny/server.log")));
    assert!(!dump("1,2").contains("compilationRequest"));
}

#[test]
fn the_variables_of_a_kubernetes_service_are_not_settings() {
    let mut command = with(&[("JITSTATD_SNAPHOT", "stats.json")]);
    for service in ["JITSTATD", "JITSTATD_CAPTURE", "JITSTATD_METRICS"] {
        let links = [
            ("PORT", "tcp://127.0.0.1:1"),
            ("PORT_1_TCP", "tcp://127.0.0.1:1"),
            ("PORT_1_TCP_PORT", "1"),
            ("SERVICE_HOST", "127.0.0.1"),
            ("SERVICE_PORT_GRPC", "1"),
        ];
        command.envs(links.map(|(name, value)| (format!("{service}_{name}"), value)));
    }
    let log = run(command.args(["--", "true"])).exited(0).stderr;
    let ignored: Vec<_> = log.lines().filter(|line| line.contains("not a setting")).collect();
    assert!(matches!(ignored[..], [line] if line.contains("JITSTATD_SNAPHOT")), "{log}");
}

#[test]
fn a_bad_value_names_its_variable() {
    run(&mut with(&[("JITSTATD_DRAIN", "soon")])).refused("soon").refused("JITSTATD_DRAIN");
    run(&mut with(&[("JITSTATD_RESUME", "perhaps")])).refused("JITSTATD_RESUME");
    run(&mut with(&[("JITSTATD_EVERY", "1s")])).refused("--snapshot").refused("JITSTATD_EVERY");
}
