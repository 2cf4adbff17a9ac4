//! What the validators of `deploy/` cannot see.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use crate::support::{program_path, run};

const RELAY: &str = include_str!("../../../deploy/kubernetes/relay.yaml");
const CAPTURE: &str = include_str!("../../../deploy/kubernetes/capture.yaml");
const DAEMON_SET: &str = include_str!("../../../deploy/kubernetes/daemonset.yaml");

/// Before Kubernetes 1.33, a port's name is not looked for among native sidecars.
#[test]
fn the_service_reaches_the_relay_by_number() {
    let value = |key| RELAY.split_once(key).unwrap().1.lines().next().unwrap();
    assert_eq!(value("targetPort: "), value("--relay=0.0.0.0:"));
}

#[test]
fn the_probe_for_an_older_openj9_reaches_the_server() {
    for manifest in [RELAY, CAPTURE] {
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
fn no_manifest_opens_its_metrics_to_everyone() {
    for sidecar in [RELAY, CAPTURE] {
        assert!(sidecar.contains("kind: NetworkPolicy"));
    }
    // No NetworkPolicy holds on the host's network.
    assert!(DAEMON_SET.contains(r#"JITSTATD_METRICS, value: "127.0.0.1:38701""#));
}

/// Like a container runtime, `setpriv` still has the capability when it starts the program, so
/// taking it from the file is no escalation.
#[test]
#[ignore = "needs root, unshare, setcap and setpriv"]
fn the_capturing_manifests_start_a_daemon_that_cannot_escalate() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    let program = folder.path().join("jitstatd");
    fs::copy(program_path("jitstatd"), &program).unwrap();
    let start = |manifest: &str| {
        let manifest = manifest.replace("/var/lib/jitstatd", folder.path().to_str().unwrap());
        let settings = manifest.lines().filter_map(|line| {
            let (name, value) = line.split_once("{ name: ")?.1.split_once(", value: ")?;
            Some((name, value.trim_matches([' ', '"', '}'])))
        });
        let mut command = Command::new("unshare");
        command.args(["--net", "setpriv", "--reuid=65532", "--regid=65532", "--clear-groups"]);
        command.args(["--no-new-privs", "--bounding-set=-all,+net_raw"]).arg(&program);
        // The new namespace has no loopback address.
        command.args(["--metrics", "0.0.0.0:0", "--", "true"]).envs(settings);
        run(command.stdout(Stdio::piped()).stderr(Stdio::piped()))
    };
    start(CAPTURE).refused("CAP_NET_RAW");

    // As the Containerfile does.
    assert!(Command::new("setcap").arg("cap_net_raw=ep").arg(&program).status().unwrap().success());
    for manifest in [CAPTURE, DAEMON_SET] {
        assert!(!manifest.contains("allowPrivilegeEscalation: true"));
        let log = start(manifest).exited(0).stderr;
        assert!(log.contains("reading packets") && !log.contains("not a setting"), "{log}");
    }
}
