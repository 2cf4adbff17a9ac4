//! Trouble that is staged between network namespaces, and watched from the servers' host.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use jitstat_core::observation::Level;
use jitstat_core::wire::{ByteOrder, Frame, Version};

use super::network::Namespace;
use crate::production::get;
use crate::relay::certificates::Identity;
use crate::support::{Daemon, Finished, Process, Signal, eventually, jitstat, run};

/// What an operator is promised.
const NAMED_WITHIN: Duration = Duration::from_secs(15);
/// Each has a JVM's host at `.1`, and the servers' at `.2`.
const NETWORKS: [&str; 2] = ["192.0.2", "198.51.100"];

struct Stage {
    host: Namespace,
    jvm_hosts: [Namespace; 2],
    daemon: Daemon,
    identity: Option<Identity>,
}

impl Stage {
    fn new(has_tls: bool) -> Self {
        let (host, jvm_hosts) = (Namespace::new(), [(); 2].map(|()| Namespace::new()));
        for (n, (jvm_host, network)) in jvm_hosts.iter().zip(NETWORKS).enumerate() {
            jvm_host.link(&host, &format!("wire{n}"), network);
            jvm_host.run(&format!("ip route add default via {network}.2"));
        }
        let daemon = host.watch("any", &["--listen", "0", "--metrics", "38701"]);
        Self { host, jvm_hosts, daemon, identity: has_tls.then(Identity::self_signed) }
    }

    fn peer(&self, side: &str, server: &str, delay: &str, uid: u64) -> Process {
        let version = Version { protocol: "1.89".parse().unwrap(), java: 8 };
        let request = Frame::request(8, 400, uid, Level::Warm).stating(version);
        let hex = |frame: Frame| {
            String::from_iter(frame.encode(ByteOrder::Little).iter().map(|it| format!("{it:02x}")))
        };
        let mut python = Command::new("python3");
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/capture/busy_peer.py"));
        python.args([side, server, delay]);
        python.args([request, Frame::plain(128, 32), Frame::plain(0, 64)].map(hex));
        python.args(self.identity.iter().flat_map(|it| [&it.cert, &it.key]));
        Process::spawn(python.stderr(Stdio::piped()))
    }

    fn server(&self, address: &str) -> Process {
        let server = self.host.within(|| self.peer("server", address, "0", 1));
        server.logged("listening");
        server
    }

    fn jvm(&self, n: usize, server: &str, delay: &str) -> Process {
        self.jvm_hosts[n].within(|| self.peer("client", server, delay, n as u64 + 1))
    }

    fn health(&self) -> Finished {
        self.host.within(|| run(jitstat().args(["health", "http://127.0.0.1:38701"])))
    }

    fn metric(&self, series: &str) -> u64 {
        let metrics = self.host.within(|| get(&self.daemon, "/metrics").text().to_owned());
        let value = metrics.lines().find_map(|line| line.strip_prefix(series));
        value.map_or(0, |value| value.trim().parse().unwrap())
    }

    fn assert_well(&self, jvms: usize) {
        eventually("every JVM's traffic", || {
            let clients = self.host.within(|| self.daemon.snapshot()).clients;
            (clients.iter().filter(|it| it.tally.messages() > 400).count() == jvms).then_some(())
        });
        assert_eq!(self.health().success(), "");
    }

    /// Returns the line of the one finding that `cause` brings about.
    fn names(&self, [kind, server, address]: [&str; 3], cause: impl FnOnce()) -> String {
        let count = format!("jitstat_findings{{kind=\"{kind}\"}}");
        assert_eq!(self.metric(&count), 0);
        let start = Instant::now();
        cause();
        let found = eventually(kind, || {
            std::thread::sleep(Duration::from_millis(200));
            Some(self.health()).filter(|health| !health.status.success())
        });
        assert!(start.elapsed() < NAMED_WITHIN, "it took {:?}", start.elapsed());
        let line = found.exited(1).stdout;
        assert!(line.starts_with(&format!("{kind}: ")) && line.lines().count() == 1, "{line}");
        assert!(line.contains(server) && line.contains(address), "{line}");
        let labels = format!("kind=\"{kind}\",server=\"{server}\",address=\"{address}\"");
        assert_eq!(
            [self.metric(&count), self.metric(&format!("jitstat_finding{{{labels}}}"))],
            [1, 1]
        );
        line
    }
}

/// Two servers that have a JVM each, and the first gets the signal.
fn one_of_two_servers_gets(signal: Signal, has_tls: bool, kind: &str) -> Stage {
    let stage = Stage::new(has_tls);
    let addresses = NETWORKS.map(|network| format!("{network}.2"));
    let servers = addresses.each_ref().map(|address| stage.server(address));
    let _jvms = [0, 1].map(|n| stage.jvm(n, &addresses[n], "0"));
    stage.assert_well(2);
    stage.names([kind, "192.0.2.2:38400", ""], || servers[0].signal(signal));
    stage
}

#[test]
#[ignore = "needs root, iproute2 and python3"]
fn a_hung_server_is_named_beside_a_healthy_one() {
    for has_tls in [false, true] {
        one_of_two_servers_gets(Signal::STOP, has_tls, "stalled");
    }
}

#[test]
#[ignore = "needs root, iproute2 and python3"]
fn a_dead_server_is_named_beside_a_healthy_one() {
    for has_tls in [false, true] {
        let stage = one_of_two_servers_gets(Signal::KILL, has_tls, "refusing");
        assert!(stage.metric("jitstat_refused_connections_total") > 0);
    }
}

#[test]
#[ignore = "needs root, iproute2 and python3"]
fn a_jvm_that_takes_two_milliseconds_longer_is_named() {
    for has_tls in [false, true] {
        let stage = Stage::new(has_tls);
        let _server = stage.server("192.0.2.2");
        let mut jvms = vec![stage.jvm(0, "192.0.2.2", "0")];
        stage.assert_well(1);
        let slow = ["slow-client", "192.0.2.2:38400", "198.51.100.1"];
        let line = stage.names(slow, || jvms.push(stage.jvm(1, "192.0.2.2", "0.002")));
        let who = format!("client 2 (198.51.100.1, pid {}, python", jvms[1].child.id());
        assert!(line.contains(&who), "{line}");
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables and python3"]
fn a_path_that_loses_one_packet_in_a_hundred_is_named_and_counted_as_by_the_kernel() {
    let stage = Stage::new(false);
    let _server = stage.server("192.0.2.2");
    let jvms = [stage.jvm(0, "192.0.2.2", "0"), stage.jvm(1, "192.0.2.2", "0")];
    stage.assert_well(2);
    let lose = "nft 'table ip loss { chain in { type filter hook input priority 0; numgen inc mod 100 0 drop; }; }'";
    let lossy = ["retransmitting", "192.0.2.2:38400", "198.51.100.1"];
    stage.names(lossy, || stage.jvm_hosts[1].run(lose));

    stage.jvm_hosts[1].run("nft delete table ip loss");
    jvms.iter().for_each(|jvm| jvm.signal(Signal::STOP));
    // `ss` gives each socket's as `retrans:NOW/TOTAL`.
    let by_kernel = |namespace: &Namespace| -> u64 {
        let mut ss = Command::new("ss");
        ss.args(["-tni", "sport = 38400 or dport = 38400"]).stdout(Stdio::piped());
        let sockets = namespace.within(|| run(&mut ss)).success();
        let counts = sockets.split_whitespace().filter_map(|word| word.strip_prefix("retrans:"));
        counts.map(|it| it.split_once('/').unwrap().1.parse::<u64>().unwrap()).sum()
    };
    let expected = || stage.jvm_hosts.iter().chain([&stage.host]).map(by_kernel).sum::<u64>();
    let (counted, expected) = eventually("the last retransmission", || {
        let (before, counted) = (expected(), stage.metric("jitstat_retransmissions_total"));
        (before == expected()).then_some((counted, before))
    });
    assert_eq!(counted, expected);
}
