//! `jitstatd --interface`, in network namespaces.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};

use jitstat_core::snapshot::Loss;

use super::network::Namespace;
use super::tunnels::{Tunnel, fragments, over_ipv6};
use super::*;
use crate::support::{
    Daemon, Process, Signal, eventually, expected_table, jitstat, jitstatd, program_path, run,
    shared,
};

const NET_RAW: u64 = 1 << 13;
const SYS_NICE: u64 = 1 << 23;

/// Stops it at once, so that what the ring holds must be read first.
fn assert_table(daemon: Daemon, log: &str) -> String {
    let finished = daemon.stop().exited(0);
    assert_eq!(finished.stdout, expected_table(log), "{}", finished.stderr);
    assert!(!finished.stderr.contains("WARN"), "{}", finished.stderr);
    finished.stderr
}

fn assert_tiny(daemon: Daemon) -> String {
    assert_table(daemon, &data("tiny/server.log"))
}

/// A client at 192.0.2.2 and a server at 198.51.100.2, with a router between them.
fn routed() -> [Namespace; 3] {
    let [client, router, server] = [(); 3].map(|()| Namespace::new());
    router.link(&client, "inside", "192.0.2");
    router.link(&server, "outside", "198.51.100");
    router.run("echo 1 >/proc/sys/net/ipv4/ip_forward");
    client.run("ip route add default via 192.0.2.1");
    server.run("ip route add default via 198.51.100.1");
    [client, router, server]
}

#[test]
#[ignore = "needs root, iproute2 and ../shared"]
fn a_recording_played_between_namespaces_gives_its_table_on_every_interface() {
    let [client, router, server] = routed();
    let daemons = [client.watch("inside", &[]), router.watch("any", &[]), server.watch("any", &[])];
    let packets = files::parse(&unpacked(shared("recordings/small/capture.pcap.gz")));
    client.play(&packets, "198.51.100.2:38400", &server.listen(38400));
    for daemon in daemons {
        let log = assert_table(daemon, &shared("recordings/small/server.log"));
        assert!(log.contains("found a JITServer at 198.51.100.2:38400"), "{log}");
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_router_with_nat_gives_the_table_once() {
    let rules = [
        ("postrouting", "masquerade random", "198.51.100.2:38400", 38400),
        ("prerouting", "dnat to 198.51.100.2", "203.0.113.7:38400", 38400),
        ("prerouting", "tcp dport 38400 dnat to 198.51.100.2:31000", "203.0.113.7:38400", 31000),
    ];
    for (hook, rule, address, port) in rules {
        let [client, router, server] = routed();
        router.run(&format!(
            "nft 'table ip nat {{ chain nat {{ type nat hook {hook} priority 0; {rule}; }}; }}'"
        ));
        let daemon = router.watch("any", &[]);
        client.play(&tiny(), address, &server.listen(port));
        assert_tiny(daemon);
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_vxlan_overlay_gives_the_table_outside_inside_and_on_both() {
    // The second is fragmented, since the overlay claims the whole of the link's MTU.
    for (port, mtu) in [(4789, 1450), (8472, 1500)] {
        let [client, router, server] = routed();
        for (namespace, host, remote) in [(&client, 1, "198.51.100.2"), (&server, 2, "192.0.2.2")] {
            namespace.run(&format!(
                "ip link add overlay mtu {mtu} gso_max_segs 1 type vxlan id 42 remote {remote} dstport {port}
                ip addr add 203.0.113.{host}/24 dev overlay; ip link set overlay up"
            ));
        }
        let daemons =
            [router.watch("outside", &[]), server.watch("overlay", &[]), server.watch("any", &[])];
        client.play(&tiny(), "203.0.113.2:38400", &server.listen(38400));
        for daemon in daemons {
            assert_tiny(daemon);
        }
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn the_kernels_filter_looks_into_every_tunnel_and_fragment() {
    let pieces: Vec<_> = tiny().iter().flat_map(|packet| packet.split(8000)).collect();
    for (index, tunnel) in Tunnel::ALL.into_iter().enumerate() {
        let namespace = Namespace::new();
        let daemon = namespace.watch("lo", &["--capture-port", "38400"]);
        let packets = if index % 2 == 0 { &pieces } else { &over_ipv6(&pieces) };
        namespace.inject((1..).zip(packets).flat_map(|(id, packet)| {
            let inner = fragments(&packet.ip(), 4000, id).into_iter().zip(id << 2..);
            inner.flat_map(|(ip, id)| fragments(&tunnel.wrap(&ip, id), 1480, id))
        }));
        assert_tiny(daemon);
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_server_on_another_port_is_found_unless_a_port_is_given() {
    let [client, _router, server] = routed();
    let (finding, bound) =
        (server.watch("any", &[]), server.watch("any", &["--capture-port", "1"]));
    client.play(&tiny(), "198.51.100.2:9999", &server.listen(9999));
    assert!(assert_tiny(finding).contains("found a JITServer at 198.51.100.2:9999"));
    bound.process.logged("no JITServer message on any yet: nothing on port 1;");
    bound.stop().exited(0);
}

#[test]
#[ignore = "needs root and iproute2"]
fn sigquit_reads_the_ring_first_and_the_capability_is_gone_from_every_thread() {
    let namespace = Namespace::new();
    let daemon = namespace.watch("lo", &["--metrics", "0"]);
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.process.child.id())).unwrap();
    let statuses =
        threads.flat_map(|thread| fs::read_to_string(thread.unwrap().path().join("status")));
    let statuses: Vec<_> = statuses.collect();
    assert!(statuses.len() > 2);
    for line in statuses.iter().flat_map(|status| status.lines()) {
        if let Some(("CapEff" | "CapPrm" | "CapInh" | "CapAmb", set)) = line.split_once(":\t") {
            assert_eq!(u64::from_str_radix(set, 16).unwrap() & (NET_RAW | SYS_NICE), 0, "{line}");
        }
    }
    namespace.play(&tiny(), "127.0.0.1:38400", &namespace.listen(38400));
    assert_eq!(daemon.dump_until("Average number"), expected_table(data("tiny/server.log")));
}

#[test]
#[ignore = "needs root, iproute2 and setpriv"]
fn only_the_thread_that_reads_packets_gets_a_higher_priority() {
    let namespace = Namespace::new();
    // That of the thread, and those of the other threads and of the command.
    let niceness = |launcher: &str| {
        let mut command = Command::new("env");
        command.args(launcher.split_whitespace()).arg(program_path("jitstatd"));
        command.args([
            "--interface",
            "lo",
            "--",
            "sh",
            "-c",
            "echo nice=$(nice) >&2; exec sleep 600",
        ]);
        let daemon = namespace
            .within(|| Daemon::spawn(command.stderr(Stdio::piped()).stdout(Stdio::null())));
        let of_command = daemon.process.logged("nice=").split_off("nice=".len()).parse().unwrap();
        let (mut reading, mut others) = (None, BTreeSet::from([of_command]));
        let process = procfs::process::Process::new(daemon.process.child.id() as i32).unwrap();
        for thread in process.tasks().unwrap().flatten().flat_map(|thread| thread.stat()) {
            match &*thread.comm {
                "interface" => reading = Some(thread.nice),
                _ => _ = others.insert(thread.nice),
            }
        }
        daemon.stop();
        (reading.unwrap(), Vec::from_iter(others))
    };
    assert_eq!(niceness(""), (-10, vec![0]));
    assert_eq!(niceness("SUDO_UID=65534 SUDO_GID=65534"), (-10, vec![0]));
    assert_eq!(niceness("nice -n 5"), (5, vec![5]));
    assert_eq!(niceness("setpriv --bounding-set -sys_nice"), (0, vec![0]));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_command_is_watched_from_its_first_packet_with_the_other_flags() {
    let (namespace, folder) = (Namespace::new(), tempfile::tempdir().unwrap());
    let [record, snapshot] = ["trace.tsv", "snapshot.json"].map(|it| folder.path().join(it));
    let mut command = jitstatd();
    command.args(["--interface", "any", "--format", "openj9", "--record"]).arg(&record);
    command.arg("--snapshot").arg(&snapshot).arg("--").arg(program_path("client-sim"));
    command.args(["--wire", "--server", "38400", "--mock-server", "38400", "--replay"]);
    let table = namespace.within(|| run(command.arg(data("tiny/trace.tsv.gz"))).success());
    assert_eq!(table, expected_table(data("tiny/server.log")));
    assert!(messages(&trace(record)) == messages(&tiny_trace()));
    let snapshot: Snapshot = serde_json::from_slice(&fs::read(snapshot).unwrap()).unwrap();
    assert_eq!((snapshot.total.messages(), snapshot.losses), (3181, [].into()));
}

#[test]
#[ignore = "needs root and iproute2"]
fn an_interface_that_goes_and_comes_back_or_appears_later_is_followed() {
    let [client, server] = [(); 2].map(|()| Namespace::new());
    let (any, listener) = (server.watch("any", &[]), server.listen(38400));
    server.link(&client, "wire", "192.0.2");
    let named = server.watch("wire", &[]);
    let packets = tiny();
    let starts = packets.iter().enumerate().filter(|(_, packet)| packet.flags == packets::SYN);
    let starts: Vec<_> = starts.map(|(at, _)| at).collect();
    let play = |packets| client.play(packets, "192.0.2.1:38400", &listener);
    let came_up = |times| {
        let count = || named.process.stderr().matches("the interface wire is up").count();
        eventually("the interface", || (count() == times).then_some(()));
    };

    play(&packets[..starts[1]]);
    server.run("ip link set wire down");
    named.process.logged("the interface wire is down");
    server.run("ip link set wire up");
    came_up(1);
    play(&packets[starts[1]..starts[2]]);
    server.run("ip link delete wire");
    named.process.logged("the interface wire is gone");
    server.link(&client, "wire", "192.0.2");
    came_up(2);
    play(&packets[starts[2]..]);
    assert_tiny(any);
    assert_tiny(named);
}

#[test]
#[ignore = "needs root and iproute2"]
fn only_our_packets_fill_the_ring_and_those_that_do_not_fit_are_a_loss() {
    const SENT: usize = 60_000;
    let namespace = Namespace::new();
    let request = tiny()[3].split(1000).remove(0);
    let mut foreign = Tcp { payload: vec![b'x'; 1000], ..request.clone() };
    foreign.to.set_port(80);
    for (packet, overflows) in [(foreign, false), (request, true)] {
        let mut command = jitstatd();
        let trace = tempfile::NamedTempFile::new().unwrap();
        command.args(["--interface", "lo", "--format", "json", "--record"]).arg(trace.path());
        let daemon = namespace.within(|| Daemon::spawn(&mut command));
        daemon.process.signal(Signal::STOP);
        namespace.inject(std::iter::repeat_n(Tunnel::IpInIp.wrap(&packet.ip(), 1), SENT));
        daemon.process.signal(Signal::CONT);
        let finished = daemon.stop().exited(0);
        let snapshot: Snapshot = serde_json::from_str(&finished.stdout).unwrap();
        let dropped = snapshot.lost(Loss::DroppedPackets) as usize;
        assert!(dropped < SENT && (dropped > 0) == overflows, "{dropped}");
        assert_eq!(finished.stderr.contains("the kernel dropped"), overflows);
        // One packet over and over leaves no gap in TCP.
        let summary = run(jitstat().arg("report").arg(trace.path())).success();
        assert_eq!(summary.contains("lower bounds"), overflows, "{summary}");
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn it_says_when_it_sees_nothing_or_only_tls() {
    let namespace = Namespace::new();
    let daemon = namespace.watch("lo", &[]);
    daemon.process.logged("no JITServer message on lo yet: nothing on port 38400");
    let hello = b"\x16\x03\x01\x00\x18\x01\x00\x00\x10\x03\x03 some random bytes".to_vec();
    let hello = Tcp { payload: hello, ..tiny()[3].clone() };
    namespace.play(&[hello], "127.0.0.1:38400", &namespace.listen(38400));
    daemon.process.logged("no JITServer message on lo yet: only TLS on port 38400");
}

#[test]
#[ignore = "needs root and setpriv"]
fn without_the_capability_the_error_says_how_to_grant_it() {
    let mut command = Command::new("setpriv");
    command.args(["--bounding-set", "-net_raw"]).arg(program_path("jitstatd"));
    let finished = run(command.args(["--interface", "lo"]).stderr(Stdio::piped()));
    finished.refused("CAP_NET_RAW").refused("setcap cap_net_raw,cap_sys_nice=ep");
}

#[test]
fn an_unknown_interface_gets_the_list_of_those_that_exist() {
    run(jitstatd().args(["--interface", "absent0"])).refused("no interface").refused("lo, ");
    run(jitstatd().args(["--interface", "lo", "--capture", "-"])).refused("cannot be used with");
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_relay_is_refused_beside_packets_that_would_show_its_traffic_again() {
    let namespace = Namespace::new();
    let start = |packets: &[&str]| {
        let mut command = jitstatd();
        command.args(["--relay", "38401", "--upstream", "38400"]).args(packets);
        namespace.within(|| run(command.args(["--", "true"])))
    };
    start(&["--interface", "any"]).refused("count twice");
    start(&["--capture", "-"]).refused("count twice");
    for port in ["38400", "39000,38401"] {
        start(&["--interface", "lo", "--capture-port", port]).refused("count twice");
    }
    start(&["--interface", "any", "--capture-port", "39000"]).success();
    start(&["--capture", &data("tiny/capture.pcap.gz")]).success();
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_reading_straight_after_traffic_has_all_of_it() {
    let namespace = Namespace::new();
    let daemon = namespace.watch("lo", &["--metrics", "38701", "--listen", "38700"]);
    let listener = namespace.listen(38400);
    for round in 1..=3 {
        namespace.play(&from_another_jvm(&tiny(), round), "127.0.0.1:38400", &listener);
        let snapshot = namespace.within(|| match round {
            1 => daemon.snapshot(),
            _ => {
                let mut reply = ureq::get("http://127.0.0.1:38701/snapshot")
                    .config()
                    .proxy(None)
                    .build()
                    .call()
                    .unwrap();
                serde_json::from_reader(reply.body_mut().as_reader()).unwrap()
            }
        });
        assert_eq!(snapshot.total.messages(), 3181 * u64::from(round));
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn metrics_beyond_loopback_get_a_warning_and_answer_to_any_name() {
    Namespace::new().within(|| {
        let daemon = Daemon::start(&["--metrics", "0.0.0.0:38701"]);
        let request =
            ureq::get("http://127.0.0.1:38701/metrics").header("Host", "jitserver.example");
        assert_eq!(request.config().proxy(None).build().call().unwrap().status(), 200);
        let log = daemon.stop().exited(0).stderr;
        assert!(
            log.contains("WARN") && log.contains("0.0.0.0:38701 is reachable beyond loopback"),
            "{log}"
        );
    });
}

#[test]
#[ignore = "needs root and iproute2"]
fn under_sudo_the_daemon_its_files_and_its_command_are_the_callers() {
    const NOBODY: u32 = 65534;
    let (namespace, folder) = (Namespace::new(), tempfile::tempdir().unwrap());
    chown(&folder, Some(NOBODY), None).unwrap();
    let mut command = jitstatd();
    command.env("SUDO_UID", NOBODY.to_string()).env("SUDO_GID", NOBODY.to_string());
    command.current_dir(&folder).args([
        "--interface",
        "lo",
        "--snapshot",
        "s.json",
        "--record",
        "t.tsv",
    ]);
    let script =
        "cat /proc/$PPID/task/*/status /proc/self/status >&2; echo $USER $HOME >&2; exec sleep 600";
    let daemon = namespace
        .within(|| Daemon::spawn(command.args(["--format", "openj9", "--", "sh", "-c", script])));
    daemon.process.logged("nobody /nonexistent");
    namespace.play(&tiny(), "127.0.0.1:38400", &namespace.listen(38400));
    let finished = daemon.stop();
    assert_eq!(finished.stdout, expected_table(data("tiny/server.log")));

    let is_id = |line: &&str| ["Uid:", "Gid:", "Groups:"].iter().any(|key| line.starts_with(key));
    let ids =
        finished.stderr.lines().filter(is_id).flat_map(|line| line.split_whitespace().skip(1));
    assert_eq!(BTreeSet::from_iter(ids), ["65534"].into());
    for file in ["s.json", "t.tsv"] {
        assert_eq!(fs::metadata(folder.path().join(file)).unwrap().uid(), NOBODY);
    }
}

#[test]
#[ignore = "needs root, iproute2 and socat"]
fn packets_that_leave_with_a_vlan_tag_in_them_are_read() {
    let ([near, far], folder) = ([(); 2].map(|()| Namespace::new()), tempfile::tempdir().unwrap());
    near.link(&far, "trunk", "192.0.2");
    let (daemon, path) = (near.watch("trunk", &["--listen", "0"]), folder.path().join("frames"));
    let mut socat = Command::new("socat");
    socat.args(["-u", &format!("UNIX-RECV:{}", path.display()), "INTERFACE:trunk"]);
    let _socat = near.within(|| Process::spawn(&mut socat));
    let frames = UnixDatagram::unbound().unwrap();
    eventually("socat", || frames.connect(&path).ok());
    for packet in tiny().iter().flat_map(|packet| packet.split(1400)) {
        frames.send(&[&[2; 12][..], &[0x81, 0, 0, 7, 0x08, 0], &packet.ip()].concat()).unwrap();
    }
    // Frames keep their order, and the socket holds fewer than this.
    for _ in 0..1000 {
        frames.send(&[2; 64]).unwrap();
    }
    assert_tiny(daemon);
}

#[test]
#[ignore = "needs root, iproute2, and Linux 6.8, where optmem_max is a namespace's own"]
fn a_filter_is_replaced_where_the_kernel_has_room_for_only_one() {
    let namespace = Namespace::new();
    namespace.run("echo 14000 >/proc/sys/net/core/optmem_max");
    let mut command = jitstatd();
    command.args(["--interface", "lo", "--by", "method", "--format", "csv"]);
    let (daemon, listener) =
        (namespace.within(|| Daemon::spawn(&mut command)), namespace.listen(9999));
    namespace.play(&tiny()[..10], "127.0.0.1:9999", &listener);
    daemon.process.logged("found a JITServer");
    let packets = files::parse(&unpacked(data("methods/capture.pcap.gz")));
    namespace.play(&packets, "127.0.0.1:9999", &listener);
    let methods = daemon.stop().success();
    let named = methods.lines().filter(|row| row.starts_with("2,") && !row.starts_with("2,0x"));
    assert_eq!(named.count(), 224);

    namespace.run("echo 2000 >/proc/sys/net/core/optmem_max");
    namespace.within(|| run(&mut command)).refused("optmem_max");
}
