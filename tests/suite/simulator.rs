//! `client-sim` over gRPC.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use jitstat_core::catalog::Outcome;
use jitstat_core::snapshot::Snapshot;
use socket2::{Domain, Socket, Type};

use crate::caller::{batch, message, record};
use crate::support::{Daemon, Finished, Process, client_sim, data, run};

fn simulate(daemon: &Daemon, flags: &[&str]) -> Finished {
    run(client_sim().args(["--server", &daemon.grpc()]).args(flags))
}

fn snapshot_of(flags: &[&str]) -> Snapshot {
    let daemon = Daemon::start(&[]);
    let finished = simulate(&daemon, &[flags, &["--verify"]].concat()).exited(0);
    assert!(
        finished.stderr.contains("messages/s; acknowledgement latency p50")
            && finished.stdout.is_empty()
    );
    daemon.snapshot()
}

#[test]
fn generated_load_is_whole_compilations_like_those_of_javac() {
    let total = snapshot_of(&[]).total;
    let compilations = total.compilations.unwrap();
    assert_eq!(
        (compilations.requests(), compilations.ended_where(|o, _| o == Outcome::Code).count),
        (1000, 1000)
    );
    // The real run has 52 messages and 29.8 KiB for each compilation.
    let from_client = total.from_client.unwrap();
    assert!((40_000..65_000).contains(&from_client.messages()) && from_client.types.len() > 30);
    assert!((22 << 20..38 << 20).contains(&from_client.bytes.unwrap()));
}

#[test]
fn the_seed_decides_the_load_and_payloads_count_like_declared_sizes() {
    let table =
        |flags: &[&str]| snapshot_of(&[&["--count", "40"], flags].concat()).total.from_client;
    assert_eq!(table(&["--seed", "5"]), table(&["--seed", "5", "--payloads", "--batch", "7"]));
    assert_ne!(table(&["--seed", "5"]), table(&["--seed", "6"]));
}

#[test]
fn each_copy_of_a_trace_is_a_client_of_its_own() {
    let snapshot =
        snapshot_of(&["--replay", &data("tiny/trace.tsv.gz"), "--clients", "5", "--repeat", "2"]);
    assert_eq!(
        snapshot.clients.iter().map(|client| client.tally.messages()).collect::<Vec<_>>(),
        [2 * 3181; 5]
    );
}

#[test]
#[ignore = "measures the pace for 2 s"]
fn a_paced_replay_and_a_duration_take_at_least_their_time() {
    let trace = data("version-mismatch/trace.tsv.gz");
    for (flags, at_least_ms) in
        [(&["--replay", &trace, "--paced"][..], 1351), (&["--duration", "300ms"], 300)]
    {
        let (daemon, start) = (Daemon::start(&[]), Instant::now());
        simulate(&daemon, flags).exited(0);
        assert!(start.elapsed() >= Duration::from_millis(at_least_ms));
    }
}

#[test]
fn verification_fails_on_any_difference() {
    let daemon = Daemon::start(&[]);
    record(&daemon, batch([message("stranger", 16)])).unwrap();
    let finished = simulate(&daemon, &["--count", "3", "--verify"]).exited(1);
    assert!(
        finished.stderr.contains("stranger from the client: count is 1, but 0 was sent"),
        "{}",
        finished.stderr
    );
}

#[test]
fn it_waits_for_a_daemon_that_is_starting_and_says_when_there_is_none() {
    // Bound but not listening: the port refuses connections, and only the daemon can share it.
    let reserved = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    reserved.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    reserved.set_reuse_address(true).unwrap();
    let address = reserved.local_addr().unwrap().as_socket().unwrap().to_string();
    let simulator = |wait| {
        Process::spawn(client_sim().args(["--server", &address, "--wait", wait, "--count", "1"]))
    };
    // The patient one is still waiting when one that started later has given up.
    let mut early = simulator("2m");
    simulator("50ms").wait().refused("no daemon is listening on");
    assert!(early.child.try_wait().unwrap().is_none());
    let _daemon = Daemon::start(&["--listen", &address]);
    early.wait().exited(0);
}
