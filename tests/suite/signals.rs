//! Signals, commands, and readers that misbehave.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::thread;

use jitstat_core::snapshot::Loss;
use jitstatd::grpc::proto::Message;
use rustix::process::{Pid, kill_process};

use crate::caller::{Stream, batch, block_on, message, record};
use crate::support::{
    Daemon, Finished, Process, Signal, client_sim, data, eventually, jitstatd, program_path, run,
    tables,
};

const ONE_MESSAGE: &str = "Total number of messages: 1\n";

fn ping(daemon: &Daemon) {
    record(daemon, batch([message("ping", 16)])).unwrap();
}

fn with_command(script: &str) -> Command {
    let mut command = jitstatd();
    command.args(["--listen", "0", "--", "sh", "-c", script]);
    command
}

#[test]
fn each_stopping_signal_prints_a_dump_and_exits_0() {
    for signal in [Signal::TERM, Signal::INT] {
        let daemon = Daemon::start(&[]);
        ping(&daemon);
        daemon.process.signal(signal);
        assert_eq!(daemon.process.wait().success().matches(ONE_MESSAGE).count(), 1);
    }
}

#[test]
fn sigquit_dumps_even_when_it_was_inherited_as_ignored() {
    let mut shell = Command::new("sh");
    shell.args(["-c", "\"$0\" --listen 0 & wait $!"]).arg(program_path("jitstatd"));
    let daemon = Daemon::spawn(shell.stdout(Stdio::piped()).stderr(Stdio::piped()));
    let ready = daemon.process.logged("kill -3 ");
    let pid = ready.split_once("kill -3 ").unwrap().1.split('`').next().unwrap();
    let pid = Pid::from_raw(pid.parse().unwrap()).unwrap();

    kill_process(pid, Signal::QUIT).unwrap();
    eventually("a dump", || daemon.process.stdout().contains("Summary").then_some(()));
    kill_process(pid, Signal::INT).unwrap();
    assert_eq!(tables(&daemon.process.wait().success()).len(), 2);
}

#[test]
fn sigterm_and_then_a_burst_of_sigquit_ends_with_a_final_dump() {
    let daemon = Daemon::start(&["--format", "openj9"]);
    ping(&daemon);
    daemon.process.signal(Signal::TERM);
    (0..2000).for_each(|_| daemon.process.signal(Signal::QUIT));
    assert!(tables(&daemon.process.wait().success()).pop().unwrap().contains(ONE_MESSAGE));
}

#[test]
fn a_hundred_dumps_during_traffic_drop_nothing() {
    let daemon = Daemon::start(&["--format", "openj9"]);
    let mut load = client_sim();
    load.args([
        "--server",
        &daemon.grpc(),
        "--clients",
        "3",
        "--count",
        "300",
        "--batch",
        "16",
        "--verify",
    ]);
    let load = Process::spawn(&mut load);
    daemon.snapshot_when(|snapshot| snapshot.total.messages() > 0);
    (0..100).for_each(|_| drop(daemon.dump_until("Average")));
    assert!(load.wait().exited(0).stderr.contains("verified"));
    assert_eq!(tables(&daemon.stop().success()).len(), 101);
}

#[test]
fn from_the_second_dump_on_the_summary_shows_what_is_new() {
    let daemon = Daemon::start(&["--format", "summary"]);
    record(&daemon, batch(vec![message("early", 16); 5])).unwrap();
    assert!(!daemon.dump_until("Notes").contains("Since the previous dump"));
    record(&daemon, batch(vec![message("late", 100); 2])).unwrap();
    let dump = daemon.dump_until("Notes");
    let since = dump.split_once("Since the previous dump: 2 messages, 200 B in ").expect(&dump).1;
    assert!(since.contains("late") && !since.contains("early"), "{since}");
}

#[test]
fn an_idle_stream_and_a_silent_connection_do_not_hold_up_shutdown() {
    // With this drain time, waiting for them would outlast the test's deadline.
    let daemon = Daemon::start(&["--drain", "1h"]);
    let _silent = TcpStream::connect(daemon.grpc()).unwrap();
    let finished = block_on(async {
        let mut idle = Stream::to(&daemon.grpc()).await;
        idle.send(batch([message("ping", 16)])).await.unwrap();
        // This blocks the runtime, so the client does not even answer the daemon's goodbye.
        daemon.stop()
    });
    assert!(finished.success().contains(ONE_MESSAGE));
}

#[test]
fn a_stream_that_never_pauses_is_cut_at_the_deadline_and_keeps_what_was_acknowledged() {
    let daemon = Daemon::start(&["--drain", "300ms", "--format", "json"]);
    let address = daemon.grpc();
    let sending = thread::spawn(move || {
        block_on(async {
            let (mut stream, mut acknowledged) = (Stream::to(&address).await, 0);
            while let Ok(response) = stream.send(batch([message("ping", 16)])).await {
                acknowledged = response.messages;
            }
            acknowledged
        })
    });
    daemon.snapshot_when(|snapshot| snapshot.total.messages() > 0);
    let dump: jitstat_core::snapshot::Snapshot =
        serde_json::from_str(&daemon.stop().success()).unwrap();
    let acknowledged = sending.join().unwrap();
    assert!((acknowledged..=acknowledged + 1).contains(&dump.total.messages()));
}

#[test]
fn the_daemon_outlives_the_reader_of_its_stdout() {
    let (reader, writer) = std::io::pipe().unwrap();
    let daemon = Daemon::spawn(jitstatd().args(["--listen", "0"]).stdout(writer));
    drop(reader);
    eventually("a dump to fail", || {
        daemon.process.signal(Signal::QUIT);
        (daemon.snapshot().lost(Loss::Dumps) > 0).then_some(())
    });
    ping(&daemon);
    daemon.stop().exited(0);
}

/// A daemon whose stdout is a full pipe, and the end of it that nobody reads.
fn dropping_dumps() -> (Daemon, std::io::PipeReader) {
    let (reader, writer) = std::io::pipe().unwrap();
    let daemon =
        Daemon::spawn(jitstatd().args(["--listen", "0", "--format", "openj9"]).stdout(writer));
    record(&daemon, batch((0..4000).map(|index| message(&format!("{index:0>250}"), 16)))).unwrap();
    eventually("the queue of dumps to fill", || {
        daemon.process.signal(Signal::QUIT);
        (daemon.snapshot().lost(Loss::Dumps) > 0).then_some(())
    });
    (daemon, reader)
}

#[test]
fn the_daemon_serves_while_nobody_reads_its_stdout() {
    let (daemon, mut reader) = dropping_dumps();
    ping(&daemon);
    daemon.process.logged("not keeping up");
    assert!(reader.read(&mut [0; 100]).unwrap() > 0);
}

#[test]
#[ignore = "waits out the 2 s that stdout may stall at shutdown"]
fn the_daemon_stops_while_nobody_reads_its_stdout() {
    let (daemon, _reader) = dropping_dumps();
    assert!(daemon.stop().exited(0).stderr.contains("has stopped reading"));
}

#[test]
#[ignore = "waits out the time that stderr may stall at shutdown"]
fn the_daemon_serves_and_stops_while_nobody_reads_its_stderr() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let process =
        Process::spawn(jitstatd().args(["--listen", "0", "--tracepoints", "all"]).stderr(writer));
    let mut log = String::new();
    while !log.contains("is ready") {
        let mut byte = [0];
        reader.read_exact(&mut byte).unwrap();
        log.push(byte[0].into());
    }
    let address = log.split_once("listening on ").unwrap().1.lines().next().unwrap();
    // Each is the largest so far, which is logged.
    let growing = (40_000..44_000).map(|size| Message { connection: 1, ..message("big", size) });
    block_on(async { Stream::to(address).await.send(batch(growing)).await.unwrap() });
    process.signal(Signal::TERM);
    assert!(process.wait().success().contains("Total number of messages: 4000\n"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_final_dump_that_cannot_be_written_is_an_error() {
    let full = std::fs::File::create("/dev/full").unwrap();
    Daemon::spawn(jitstatd().args(["--listen", "0"]).stdout(full)).stop().refused("No space left");
}

#[test]
fn a_port_in_use_is_one_clear_line() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let Finished { stdout, stderr, .. } = run(jitstatd().args(["--listen", &address]))
        .refused(&format!("{address} is already in use"));
    assert_eq!((stdout.len(), stderr.lines().count()), (0, 1), "{stderr}");
}

#[test]
fn a_command_decides_the_exit_status() {
    assert_eq!(tables(&run(&mut with_command("exit 7")).exited(7).stdout).len(), 1);
    run(&mut with_command("kill -9 $$")).exited(128 + 9);
    let missing = run(jitstatd().args(["--listen", "0", "--", "no-such-program"])).exited(127);
    assert!(missing.stderr.contains("cannot run \"no-such-program\"") && missing.stdout.is_empty());
    run(jitstatd().args(["--listen", "0", "--", &data("tiny/server.log")])).exited(126);
}

#[test]
fn signals_other_than_sigquit_go_to_the_command() {
    let script = "trap 'echo got QUIT >&2' QUIT; trap 'echo got USR1 >&2' USR1; trap 'exit 42' TERM; \
        echo trapping >&2; n=0; while [ $((n += 1)) -lt 3600 ]; do sleep 0.05; done";
    let daemon = Daemon::spawn(&mut with_command(script));
    daemon.process.logged("trapping");
    daemon.dump_until("Summary");
    daemon.process.signal(Signal::USR1);
    daemon.process.logged("got USR1");
    let finished = daemon.stop().exited(42);
    assert!(tables(&finished.stdout).len() == 2 && !finished.stderr.contains("got QUIT"));
}

#[test]
fn during_the_drain_sigquit_dumps_and_a_second_ctrl_c_ends_it() {
    // A capture is read until its pipe is closed, which this one never is.
    let mut command = jitstatd();
    command.args(["--listen", "0", "--capture", "-", "--drain", "1h", "--format", "openj9"]);
    let daemon = Daemon::spawn(command.stdin(Stdio::piped()));
    ping(&daemon);
    daemon.process.signal(Signal::INT);
    daemon.process.logged("stopping: SIGINT");
    daemon.dump_until(ONE_MESSAGE);
    daemon.process.signal(Signal::INT);
    assert_eq!(daemon.process.wait().success().matches(ONE_MESSAGE).count(), 2);
}
