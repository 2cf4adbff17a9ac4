//! What the validators of `deploy/` cannot see.

use std::process::{Command, Stdio};

use crate::support::{program_path, run};

/// Before Kubernetes 1.33, a port's name is not looked for among native sidecars.
#[test]
fn the_service_reaches_the_relay_by_number() {
    let manifest = include_str!("../../../deploy/kubernetes/relay.yaml");
    let value = |key| manifest.split_once(key).unwrap().1.lines().next().unwrap();
    assert_eq!(value("targetPort: "), value("--relay=0.0.0.0:"));
}

#[test]
fn the_probe_for_an_older_openj9_reaches_the_server() {
    let relay = include_str!("../../../deploy/kubernetes/relay.yaml");
    let capture = include_str!("../../../deploy/kubernetes/capture.yaml");
    for manifest in [relay, capture] {
        let stated = manifest.split_once("-XX:JITServerPort=");
        let port = stated.map_or("38400", |(_, rest)| rest.lines().next().unwrap());
        assert!(manifest.contains(&format!("from 0.44 on. For an older one, probe {port}.")));
    }
}

/// `%d`, the folder of credentials, came with systemd 251.
#[test]
fn the_units_have_no_specifier_that_an_older_systemd_lacks() {
    assert!(!include_str!("../../../deploy/systemd/jitstatd.service").contains("%d"));
    assert!(!include_str!("../../../deploy/systemd/jitstatd-capture.service").contains("%d"));
}

#[test]
#[ignore = "needs root, unshare and setpriv"]
fn the_capturing_unit_starts_a_daemon_that_has_only_its_capability() {
    let folder = tempfile::tempdir().unwrap();
    let unit = include_str!("../../../deploy/systemd/jitstatd-capture.service")
        .replace("%S/jitstatd-capture", folder.path().to_str().unwrap());
    let words =
        |key| unit.lines().filter_map(move |it| it.strip_prefix(key)).flat_map(|it| it.split(' '));
    assert!(words("AmbientCapabilities=").eq(["CAP_NET_RAW"]));
    assert!(words("CapabilityBoundingSet=").eq(["CAP_NET_RAW"]));

    let start = |capabilities: &str| {
        let mut command = Command::new("unshare");
        command.args(["--net", "setpriv", "--securebits=+noroot", "--no-new-privs"]);
        command.args(["inh-caps", "ambient-caps"].map(|set| format!("--{set}={capabilities}")));
        command.arg(program_path("jitstatd")).args(words("ExecStart=").skip(1));
        // The new namespace has no loopback address.
        command.args(["--metrics", "0.0.0.0:0", "--", "true"]);
        command.envs(words("Environment=").filter_map(|pair| pair.split_once('=')));
        run(command.stdout(Stdio::piped()).stderr(Stdio::piped()))
    };
    start("-all").refused("CAP_NET_RAW");
    let log = start("-all,+net_raw").exited(0).stderr;
    assert!(!log.contains("not a setting") && !log.contains("gRPC"), "{log}");
    assert!(folder.path().join("snapshot.json").exists());
}
