//! `jitstatd --relay`: its flags, its log, its shutdown and its resources.

use std::io::Write;
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use jitstat_core::observation::Sender::Server as Compiler;
use jitstat_core::snapshot::{Loss, Snapshot};

use super::certificates::Identity;
use super::encrypted::{as_jvm, as_server};
use super::rig::*;
use crate::support::{Daemon, Signal, eventually, jitstatd, program_path, run};

/// Its dump is a snapshot, unless the arguments say otherwise.
pub fn relay_to(server: &MockServer, arguments: &[&str]) -> Daemon {
    let upstream = server.address().to_string();
    let format: &[&str] = if arguments.contains(&"--format") { &[] } else { &["--format", "json"] };
    Daemon::start(
        &[&["--relay", "127.0.0.1:0", "--upstream", &upstream], format, arguments].concat(),
    )
}

/// The final dump, and the log.
fn stop(daemon: Daemon) -> (Snapshot, String) {
    let finished = daemon.stop().exited(0);
    (serde_json::from_str(&finished.stdout).unwrap(), finished.stderr)
}

#[test]
fn flags_that_cannot_work_are_refused() {
    let refused = |arguments: &[&str], words| {
        drop(run(jitstatd().args(["--listen", "off"]).args(arguments)).refused(words))
    };
    let (own, identity) = (MockServer::down(), Identity::self_signed());
    let (address, by_name) =
        (own.address().to_string(), format!("localhost:{}", own.address().port()));
    refused(&["--relay", "0"], "--upstream");
    refused(&["--upstream", &address], "--relay");
    refused(&["--relay", "0", "--upstream", "0"], "needs the port");
    refused(&["--relay", &address, "--upstream", &by_name], "the relay's own address");
    let relay = |more: &[&str], words| {
        refused(&[&["--relay", "0", "--upstream", &address], more].concat(), words)
    };
    relay(&["--relay-tls-cert", &identity.cert], "--relay-tls-key");
    relay(&["--upstream-root-certs", &identity.key], "--upstream-root-certs: ");
    relay(&["--upstream-host-name", "jit"], "--upstream-root-certs");
    relay(
        &["--upstream-root-certs", &identity.cert, "--upstream-host-name", "a b"],
        "not a host name",
    );
    relay(&["--spin", "1000001"], "--spin");
}

#[test]
fn probes_count_nothing_and_log_nothing() {
    let identity = Identity::self_signed();
    for arguments in
        [&[][..], &["--relay-tls-cert", &identity.cert, "--relay-tls-key", &identity.key]]
    {
        let server = MockServer::up();
        let daemon = relay_to(&server, arguments);
        for probe in 0..100 {
            let (prober, mut its_server) = server.pair(daemon.address("relay"));
            if probe % 10 == 0 {
                reset(prober)
            } else {
                drop(prober)
            }
            expect_end(&mut its_server);
        }
        let (snapshot, log) = stop(daemon);
        assert_eq!(
            (snapshot.total.messages(), snapshot.clients.len(), snapshot.losses.len()),
            (0, 0, 0)
        );
        assert!(log.lines().count() < 8, "{log}");
    }
}

#[test]
fn a_refused_jvm_and_a_damaged_tls_record_are_logged_with_their_causes() {
    let (server, identity) = (MockServer::up(), Identity::self_signed());
    let tls = ["--relay-tls-cert", &identity.cert, "--relay-tls-key", &identity.key];
    let daemon = relay_to(&server, &[&tls[..], &["--max-connections", "1"]].concat());
    let (jvm, mut its_server) = server.pair(daemon.address("relay"));
    let mut jvm = as_jvm(jvm, &identity).unwrap();
    compile(&mut jvm, &mut its_server, 1);
    expect_end(&mut connect(daemon.address("relay")));
    daemon.process.logged("since 1 connections are open; see --max-connections");
    jvm.sock.write_all(&[[0x17, 3, 3, 0, 32].as_slice(), &[0; 32]].concat()).unwrap();
    daemon.process.logged("the client's side failed: cannot decrypt");
}

#[test]
fn an_unusable_upstream_is_explained_at_a_bounded_rate() {
    let server = MockServer::down();
    let daemon = relay_to(&server, &[]);
    (0..100).for_each(|_| expect_end(&mut connect(daemon.address("relay"))));
    let (snapshot, log) = stop(daemon);
    assert_eq!(snapshot.lost(Loss::UpstreamFailures), 100);
    assert!(
        (1..10).contains(&log.matches("compiles locally: Connection refused").count()),
        "{log}"
    );
}

#[test]
fn an_untrusted_upstream_is_refused_with_the_reason() {
    let (ca, stranger) = (Identity::self_signed(), Identity::self_signed());
    let misnamed = ca.issue(&["other.example"]);
    for (shown, reason) in [
        (Some(&stranger), "its certificate is not trusted"),
        (Some(&misnamed), "its certificate is not for jit.example"),
        (None, "leave out --upstream-root-certs"),
    ] {
        let server = MockServer::up();
        let daemon = relay_to(
            &server,
            &["--upstream-root-certs", &ca.cert, "--upstream-host-name", "jit.example"],
        );
        let mut jvm = connect(daemon.address("relay"));
        jvm.write_all(&request(1, 2000)).unwrap();
        let socket = server.accept();
        socket.peek(&mut [0]).unwrap();
        assert!(shown.and_then(move |shown| as_server(socket, shown).ok()).is_none());
        expect_end(&mut jvm);
        let (snapshot, log) = stop(daemon);
        assert!(log.contains(reason), "{log}");
        assert_eq!((snapshot.lost(Loss::UpstreamFailures), snapshot.total.messages()), (1, 0));
    }
}

#[test]
fn plain_text_to_a_server_with_tls_is_logged_with_the_flag_that_mends_it() {
    let (server, identity) = (MockServer::up(), Identity::self_signed());
    let tls = ["--relay-tls-cert", &identity.cert, "--relay-tls-key", &identity.key];
    let daemon = relay_to(&server, &tls);
    let (jvm, its_server) = server.pair(daemon.address("relay"));
    let mut jvm = as_jvm(jvm, &identity).unwrap();
    jvm.write_all(&request(1, 400)).unwrap();
    assert!(as_server(its_server, &identity).is_err());
    assert!(daemon.process.logged("give --upstream-root-certs").contains("WARN"));
}

#[test]
fn a_server_that_hangs_or_refuses_is_named() {
    let (hung, dead) = (MockServer::up(), MockServer::down());
    let daemons = [&hung, &dead].map(|server| relay_to(server, &["--metrics", "0"]));
    let (mut jvm, mut its_server) = hung.pair(daemons[0].address("relay"));
    compile(&mut jvm, &mut its_server, 1);
    jvm.write_all(&request(1, 400)).unwrap();
    expect_end(&mut connect(daemons[1].address("relay")));

    for (daemon, server, kind) in [(&daemons[1], dead, "refusing"), (&daemons[0], hung, "stalled")]
    {
        let url = format!("http://{}", daemon.address("metrics"));
        let found = eventually(kind, || {
            thread::sleep(Duration::from_millis(200));
            Some(crate::health::findings(&[&url]).concat()).filter(|it| !it.is_empty())
        });
        assert!(found.starts_with(&format!("{kind}: the server {} ", server.address())), "{found}");
    }
}

#[test]
fn sigterm_closes_idle_connections_and_lets_a_compilation_finish() {
    let server = MockServer::up();
    let daemon = relay_to(&server, &["--drain", "1h"]);
    let [mut silent, mut idle, mut busy] = [(); 3].map(|()| server.pair(daemon.address("relay")));
    compile(&mut idle.0, &mut idle.1, 1);
    pass(&mut busy.0, &mut busy.1, &request(1, 2000));
    daemon.process.signal(Signal::TERM);
    for socket in [&mut silent.0, &mut silent.1, &mut idle.0, &mut idle.1] {
        assert_eq!(next_read(socket), Ok(0));
    }
    pass(&mut busy.1, &mut busy.0, &query(32));
    pass(&mut busy.0, &mut busy.1, &query(68));
    pass(&mut busy.1, &mut busy.0, &code(200_000));
    assert_eq!(next_read(&mut busy.0), Ok(0));
    let snapshot: Snapshot = serde_json::from_str(&daemon.process.wait().success()).unwrap();
    assert_eq!(count(&snapshot, Compiler, "compilationCode"), 2);
}

#[test]
fn a_compilation_that_outlasts_the_drain_is_cut_off_and_stays_in_flight() {
    let server = MockServer::up();
    let daemon = relay_to(&server, &["--drain", "20ms"]);
    let (mut jvm, mut its_server) = server.pair(daemon.address("relay"));
    pass(&mut jvm, &mut its_server, &request(1, 2000));
    let (snapshot, log) = stop(daemon);
    assert!(log.contains("relay: closing 1 connection"), "{log}");
    assert_eq!(snapshot.total.messages(), 1);
    let compilations = snapshot.total.compilations.unwrap();
    assert_eq!((compilations.requests(), compilations.ended_where(|_, _| true).count), (1, 0));
    expect_end(&mut jvm);
}

#[test]
fn a_hundred_dumps_during_traffic_drop_nothing() {
    let server = MockServer::up();
    let daemon = relay_to(&server, &["--format", "csv"]);
    let (mut jvm, mut its_server) = server.pair(daemon.address("relay"));
    for _ in 0..100 {
        daemon.process.signal(Signal::QUIT);
        compile(&mut jvm, &mut its_server, 1);
    }
    let dumps = daemon.stop().success();
    let last = dumps.lines().rfind(|line| line.starts_with("server,compilationCode,")).unwrap();
    assert!(last.starts_with("server,compilationCode,100,"), "{last}");
}

/// A field of `/proc/PID/status`, in KiB.
fn memory(daemon: &Daemon, field: &str) -> u64 {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", daemon.process.child.id())).unwrap();
    status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// Waits for a second in which the daemon uses no CPU, which never comes if it spins.
fn expect_rest(daemon: &Daemon) {
    let ticks = || {
        let stat =
            std::fs::read_to_string(format!("/proc/{}/stat", daemon.process.child.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    eventually("the daemon to rest", || {
        let before = ticks();
        thread::sleep(Duration::from_secs(1));
        (ticks() == before).then_some(())
    });
}

#[test]
#[ignore = "measures CPU use for 1 s, and needs /proc"]
fn spinning_stops_when_the_traffic_does() {
    let server = MockServer::up();
    let daemon = relay_to(&server, &["--spin", "50"]);
    let (mut jvm, mut its_server) = server.pair(daemon.address("relay"));
    compile(&mut jvm, &mut its_server, 1);
    expect_rest(&daemon);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn running_out_of_descriptors_turns_jvms_away_and_passes() {
    run_out_of_descriptors(|_| {});
}

#[test]
#[ignore = "measures CPU use for 4 s, and needs /proc"]
fn running_out_of_descriptors_costs_no_cpu() {
    run_out_of_descriptors(expect_rest);
}

fn open_files(daemon: &Daemon) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", daemon.process.child.id())).unwrap().count()
}

/// `check` is called during the shortage, and after it.
fn run_out_of_descriptors(check: fn(&Daemon)) {
    // A connection takes two, so one of these leaves a descriptor over.
    for limit in [60, 61] {
        let server = MockServer::up();
        let script = format!(
            "ulimit -n {limit} && exec \"$0\" --listen off --format json --relay 0 --upstream {}",
            server.address()
        );
        let mut command = Command::new("sh");
        command
            .args(["-c", &script])
            .arg(program_path("jitstatd"))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let daemon = Daemon::spawn(&mut command);
        let (mut jvm, mut its_server) = server.pair(daemon.address("relay"));
        let files_before = open_files(&daemon);
        let mut flood: Vec<_> = (0..100).map(|_| connect(daemon.address("relay"))).collect();
        daemon.process.logged("ulimit -n");
        check(&daemon);
        expect_end(&mut connect(daemon.address("relay")));
        compile(&mut jvm, &mut its_server, 1);

        flood.clear();
        eventually("the flood's connections to close", || {
            server.drop_waiting();
            (open_files(&daemon) <= files_before).then_some(())
        });
        check(&daemon);
        let (mut jvm, mut its_server) = server.pair(daemon.address("relay"));
        compile(&mut jvm, &mut its_server, 2);
        let (snapshot, _) = stop(daemon);
        assert_eq!(snapshot.total.messages(), 8);
        assert!(snapshot.lost(Loss::RefusedConnections) > 70);
        assert_eq!(snapshot.lost(Loss::UpstreamFailures), 0);
    }
}

#[test]
#[ignore = "needs /proc and 8,192 open files"]
fn two_hundred_jvms_with_16_connections_fit_in_80_mib_and_peers_that_never_read_add_little() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let raised = rustix::process::Rlimit { current: limit.maximum, ..limit };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, raised).unwrap();

    let server = MockServer::up();
    server.shrink_buffers();
    let daemon = relay_to(&server, &["--drain", "1ms"]);
    let address = daemon.address("relay");
    let mut pairs: Vec<(TcpStream, TcpStream)> = (0..3200).map(|_| server.pair(address)).collect();
    for (index, (jvm, its_server)) in (0..).zip(&mut pairs) {
        pass(jvm, its_server, &request(1 + index % 200, 2000));
        // Each client uses a hundred types, on the first of its connections.
        for type_id in (14..114).filter(|_| index < 200) {
            pass(its_server, jvm, &query_of(type_id, 32));
            pass(jvm, its_server, &query_of(type_id, 68));
        }
        pass(its_server, jvm, &code(2000));
    }
    let open = memory(&daemon, "VmHWM:");
    assert!(open <= 80 << 10, "{open} KiB");

    // Only some, since the kernel's buffers take megabytes for each.
    let endless = request(1, 16 << 20);
    for (jvm, _) in &mut pairs[..200] {
        jvm.set_nonblocking(true).unwrap();
        let mut written = 0;
        while let Ok(count @ 1..) = jvm.write(&endless[written..]) {
            written += count;
        }
    }
    expect_rest(&daemon);
    // Unwritten reads may take 8 MiB, and then 4 KiB for each.
    let growth = memory(&daemon, "VmHWM:") - open;
    assert!(growth <= 11 << 10, "{growth} KiB");
    println!("3,200 connections take {open} KiB, and stalling 200 adds {growth} KiB");
    let snapshot = daemon.snapshot();
    assert_eq!((snapshot.open_connections, snapshot.clients.len()), (3200, 200));
}
