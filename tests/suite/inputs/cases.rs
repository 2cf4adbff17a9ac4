//! The inputs that people bring, from `../shared`, with the results that its README gives.

use jitstat_core::observation::Method;
use jitstat_core::snapshot::Tally;

use super::*;
use crate::support::{data, expected_table, shared};

fn case(name: &str) -> String {
    shared(&format!("cases/{name}"))
}

fn recording(name: &str) -> String {
    shared(&format!("recordings/{name}"))
}

#[test]
#[ignore = "needs ../shared"]
fn two_jvms_with_one_uid_both_count() {
    assert_eq!(snapshot(&[&case("one-uid-two-hosts.pcap.gz")]).total.messages(), 6_362);
}

#[test]
#[ignore = "needs ../shared"]
fn the_captures_of_two_tcpdumps_are_not_added() {
    let [one, other] =
        ["capture", "capture-sll1"].map(|it| recording(&format!("any-interface/{it}.pcap.gz")));
    merge(&[&one, &other], "-").refused("count twice");
}

#[test]
#[ignore = "needs ../shared"]
fn unrelated_recordings_are_not_subtracted() {
    for file in ["capture.pcap.gz", "trace.tsv.gz"] {
        let [killed, javac] =
            ["client-killed", "javac"].map(|it| recording(&format!("{it}/{file}")));
        report(&["--since", &killed, &javac]).refused("same run");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_tap_that_delays_one_direction_gives_the_table_and_the_outcomes() {
    let exact = snapshot(&[&data("tiny/capture.pcap.gz")]).total;
    for (name, has_true_times) in [("one-direction-late", false), ("directions-in-batches", true)] {
        let capture = case(&format!("{name}.pcap.gz"));
        assert_eq!(openj9(&[&capture]), expected_table(data("tiny/server.log")));
        let total = snapshot(&[&capture]).total;
        let ended = |tally: &Tally| {
            Vec::from_iter(
                tally
                    .compilations
                    .as_ref()
                    .unwrap()
                    .groups()
                    .map(|(outcome, level, ended)| (outcome, level, ended.count)),
            )
        };
        assert_eq!(ended(&total), ended(&exact), "{name}");
        assert_eq!(total.timing == exact.timing, has_true_times, "{name}");
        assert_eq!(
            report(&[&capture]).success().contains("Warning: times are unknown"),
            !has_true_times
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn a_mirror_and_a_load_balancer_give_the_table() {
    for capture in ["erspan.pcap.gz", "proxy-protocol.pcap.gz"] {
        let printed = report(&[&case(capture), "--format", "openj9"]).exited(0);
        assert_eq!(
            (printed.stdout, &*printed.stderr),
            (expected_table(data("tiny/server.log")), "")
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn either_verbose_log_names_all_of_a_late_capture() {
    for log in ["late.docker.vlog.gz", "late.restored.vlog.gz"] {
        let flags = ["--openj9", "0.56", "--java", "8", "--method-names"];
        let total = snapshot(&[&flags[..], &[&case(log), &case("late.pcap.gz")]].concat()).total;
        let methods = total.inspection.unwrap().methods;
        let named = methods.iter().filter(|(method, _)| matches!(method, Method::Named(_)));
        assert_eq!(named.map(|(_, cost)| cost.compilations).sum::<u64>(), 42, "{log}");
    }
}
