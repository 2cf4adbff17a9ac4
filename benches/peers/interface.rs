//! `jitstatd --interface` on loopback, beside tcpdump and no watcher at all. Needs root.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jitstat_core::snapshot::{Loss, Snapshot};
use rustix::process::{Pid, Signal, kill_process};

use crate::capture::tcpdump;
use crate::programs::{free_address, ours};
use crate::ratios::{Target, figure, interleave, ratio};
use crate::relay::{ROUND, round_trips};
use crate::traffic::Traffic;

/// A watcher costs a few percent, and one round differs from the next by more.
const ROUNDS: usize = 41;
const BUSY_ROUNDS: usize = 12;
/// Lets a watcher finish starting, and read what it has been sent.
const SETTLE: Duration = Duration::from_millis(100);
const IDLE: Duration = Duration::from_secs(5);

/// In microseconds, for each round trip.
struct WatchCost {
    time: f64,
    cpu: f64,
}

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let server = free_address()?;
    let play = |watchers: anyhow::Result<Vec<Sniffer>>| {
        let watchers = watchers?;
        let cpu_ms = || watchers.iter().map(Sniffer::cpu_ms).sum::<anyhow::Result<f64>>();
        thread::sleep(SETTLE);
        // Finding a new client's process is paid once, and would outweigh so short a round.
        round_trips(traffic, server, server, 1)?;
        thread::sleep(SETTLE);
        let before = cpu_ms()?;
        let time = round_trips(traffic, server, server, 1)?.mean;
        thread::sleep(SETTLE);
        // Rounds are equally long, so a faster one has more round trips.
        let count = ROUND.as_secs_f64() * 1e6 / time;
        Ok(WatchCost { time, cpu: (cpu_ms()? - before) * 1e3 / count })
    };
    let [on_any, on_loopback, piped, discarded, unwatched] = interleave(
        ROUNDS,
        [
            &mut || play(daemon("any", server).map(|it| vec![it])),
            &mut || play(daemon("lo", server).map(|it| vec![it])),
            &mut || play(pipeline(server)),
            &mut || play(tcpdump_alone(server).map(|it| vec![it])),
            &mut || play(Ok(Vec::new())),
        ],
    )?;
    let time = |costs: &[WatchCost]| Vec::from_iter(costs.iter().map(|cost| cost.time));
    for (what, ours, theirs, target) in [
        ("--interface any / the tcpdump pipeline", &on_any, &piped, Target::AtMost(1.0)),
        ("--interface any / tcpdump -w /dev/null", &on_any, &discarded, Target::AtMost(1.0)),
        ("--interface any / unwatched", &on_any, &unwatched, Target::AtMost(1.1)),
        ("--interface lo / unwatched", &on_loopback, &unwatched, Target::AtMost(1.1)),
        ("tcpdump -w /dev/null / unwatched", &discarded, &unwatched, Target::None),
    ] {
        ratio(&format!("round trip, {what}"), &time(ours), &time(theirs), "µs", target);
    }
    let cpu = |costs: &[WatchCost]| Vec::from_iter(costs.iter().map(|cost| cost.cpu * 1e3));
    for (peer, theirs, bound) in
        [("the tcpdump pipeline", &piped, 0.5), ("tcpdump -w /dev/null", &discarded, 1.5)]
    {
        let title = format!("CPU per round trip, --interface / {peer}");
        ratio(&title, &cpu(&on_any), &cpu(theirs), "ns", Target::AtMost(bound));
    }
    busy_and_idle(traffic, server)
}

fn busy_and_idle(traffic: &Traffic, server: SocketAddr) -> anyhow::Result<()> {
    let daemon = daemon("any", server)?;
    for _ in 0..BUSY_ROUNDS {
        round_trips(traffic, server, server, 16)?;
    }
    thread::sleep(SETTLE);
    let before = daemon.cpu_ms()?;
    thread::sleep(IDLE);
    let share = (daemon.cpu_ms()? - before) / (IDLE.as_secs_f64() * 1e3);
    figure("CPU when idle", share * 100.0, "% of a core", Target::AtMost(0.1));
    figure("peak memory, ring included", daemon.peak_mib()?, "MiB", Target::AtMost(48.0));
    let snapshot = daemon.final_snapshot()?;
    ensure!(snapshot.total.messages() > 0, "--interface saw no message");
    let dropped = snapshot.lost(Loss::DroppedPackets) as f64;
    figure("dropped with 16 connections at full speed", dropped, "packets", Target::AtMost(0.0));
    Ok(())
}

pub fn jitstatd(server: SocketAddr) -> Command {
    let mut command = Command::new(ours("jitstatd"));
    command.args(["--format", "json", "--capture-port", &server.port().to_string()]);
    command
}

fn daemon(interface: &str, server: SocketAddr) -> anyhow::Result<Sniffer> {
    Sniffer::start(jitstatd(server).args(["--interface", interface]), "is ready")
}

/// tcpdump passes each packet on at once, as a dump must hold all that came before it.
fn pipeline(server: SocketAddr) -> anyhow::Result<Vec<Sniffer>> {
    let flags = ["-i", "any", "-U", "--immediate-mode", "-s", "256", "-B", "32768", "-w", "-"];
    let mut tcpdump = Sniffer::start(tcpdump().args(flags).arg(filter(server)), "listening on")?;
    let packets = tcpdump.0.stdout.take().context("no pipe")?;
    let daemon =
        Sniffer::start(jitstatd(server).args(["--capture", "-"]).stdin(packets), "is ready")?;
    Ok(vec![tcpdump, daemon])
}

/// At its cheapest: in blocks, and with short packets.
fn tcpdump_alone(server: SocketAddr) -> anyhow::Result<Sniffer> {
    let flags = ["-i", "any", "-s", "256", "-w", "/dev/null"];
    Sniffer::start(tcpdump().args(flags).arg(filter(server)), "listening on")
}

fn filter(server: SocketAddr) -> String {
    format!("tcp port {}", server.port())
}

/// Killed when dropped.
pub struct Sniffer(Child);

impl Sniffer {
    pub fn start(command: &mut Command, ready: &str) -> anyhow::Result<Self> {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut sniffer = Self(child.with_context(|| format!("cannot run {command:?}"))?);
        let (mut log, mut stderr) =
            (String::new(), BufReader::new(sniffer.0.stderr.as_mut().context("no pipe")?));
        while !log.contains(ready) {
            if stderr.read_line(&mut log)? == 0 {
                bail!("{command:?} failed: {log}");
            }
        }
        Ok(sniffer)
    }

    /// Of all its threads.
    fn cpu_ms(&self) -> anyhow::Result<f64> {
        let process = procfs::process::Process::new(self.0.id() as i32)?;
        let times = process.tasks()?.flatten().flat_map(|thread| thread.schedstat());
        Ok(times.map(|time| time.sum_exec_runtime as f64 / 1e6).sum())
    }

    fn peak_mib(&self) -> anyhow::Result<f64> {
        let status = procfs::process::Process::new(self.0.id() as i32)?.status()?;
        Ok(status.vmhwm.context("no VmHWM")? as f64 / 1024.0)
    }

    pub fn final_snapshot(mut self) -> anyhow::Result<Snapshot> {
        kill_process(Pid::from_child(&self.0), Signal::TERM)?;
        let mut json = Vec::new();
        self.0.stdout.take().context("no pipe")?.read_to_end(&mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }
}

impl Drop for Sniffer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
