//! The inputs that people bring, from `../shared`, with the results that its README gives.

use super::*;
use crate::support::shared;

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
