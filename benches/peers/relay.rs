//! The relay beside HAProxy, socat and no relay at all, under `client-sim --wire`.

use std::fmt::Write;
use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use jitstatd::internal::catalog::Role;

use crate::programs::{Server, finish, free_address, joined, ours};
use crate::ratios::{Target, figure, interleave, ratio};
use crate::traffic::Traffic;

const ROUNDS: usize = 9;
const ROUND: &str = "700ms";
const CLIENTS: usize = 125;
const CONNECTIONS_EACH: usize = 8;

/// Of a round trip, in microseconds.
struct Times {
    /// The run's length over its round trips, on all connections together.
    mean: f64,
    p99: f64,
}

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let (mock, scratch) = (free_address()?, tempfile::tempdir()?);
    let trace = traffic.folder.join("trace.tsv.gz");
    let (relay, spinning) = (jitstatd(mock, &[])?, jitstatd(mock, &["--spin", "50"])?);
    let (haproxy, socat) = (haproxy(mock, scratch.path())?, socat(mock)?);

    for connections in [1, 16] {
        let play = |server: SocketAddr| {
            let mut simulator = client_sim(server, mock, &trace, connections);
            times(&finish(simulator.args(["--duration", ROUND, "--repeat", "100"]))?)
        };
        let [ours, spun, theirs, copied, direct] = interleave(
            ROUNDS,
            [
                &mut || play(relay.address),
                &mut || play(spinning.address),
                &mut || play(haproxy.address),
                &mut || play(socat.address),
                &mut || play(mock),
            ],
        )?;
        let compare = |what: &str, times: &[Times], target| {
            let column = |times: &[Times], pick: fn(&Times) -> f64| {
                times.iter().map(pick).collect::<Vec<_>>()
            };
            let title =
                format!("{connections} connection(s), time per round trip, {what} / HAProxy");
            ratio(&title, &column(times, |t| t.mean), &column(&theirs, |t| t.mean), "µs", target);
            ratio(
                "  p99",
                &column(times, |t| t.p99),
                &column(&theirs, |t| t.p99),
                "µs",
                Target::None,
            );
        };
        compare("relay", &ours, Target::AtMost(1.0));
        compare(
            "--spin 50",
            &spun,
            if connections == 1 { Target::AtMost(0.7) } else { Target::None },
        );
        compare("socat", &copied, Target::None);
        compare("no relay", &direct, Target::None);
    }
    figure(
        "CPU of --spin 50 in 2 s with an idle connection",
        idle_cpu_ms(&spinning, mock)?,
        "ms",
        Target::AtMost(1.0),
    );
    figure(
        "peak memory, 1,000 connections from 125 clients",
        crowded_mib(traffic, mock, scratch.path())?,
        "MiB",
        Target::AtMost(48.0),
    );
    Ok(())
}

fn jitstatd(mock: SocketAddr, flags: &[&str]) -> anyhow::Result<Server> {
    let (address, mut command) = (free_address()?, Command::new(ours("jitstatd")));
    command.args([
        "--listen",
        "0",
        "--relay",
        &address.to_string(),
        "--upstream",
        &mock.to_string(),
    ]);
    Server::start(command.args(flags), address)
}

fn haproxy(mock: SocketAddr, folder: &Path) -> anyhow::Result<Server> {
    let (address, path) = (free_address()?, folder.join("haproxy.cfg"));
    let timeouts = "timeout connect 5s\ntimeout client 1m\ntimeout server 1m\nretries 0";
    fs::write(
        &path,
        format!(
            "global\nmaxconn 2000\nlisten relay\nmode tcp\n{timeouts}\nbind {address}\nserver mock {mock}\n"
        ),
    )?;
    Server::start(Command::new("haproxy").args(["-db", "-f"]).arg(path), address)
}

fn socat(mock: SocketAddr) -> anyhow::Result<Server> {
    let address = free_address()?;
    let listen =
        format!("TCP-LISTEN:{},bind=127.0.0.1,reuseaddr,fork,nodelay,backlog=64", address.port());
    Server::start(Command::new("socat").args([listen, format!("TCP:{mock},nodelay")]), address)
}

fn client_sim(server: SocketAddr, mock: SocketAddr, trace: &Path, clients: usize) -> Command {
    let mut command = Command::new(ours("client-sim"));
    command.args(["--wire", "--server", &server.to_string(), "--mock-server", &mock.to_string()]);
    command.args(["--clients", &clients.to_string(), "--replay"]).arg(trace);
    command
}

/// Reads `client-sim`'s closing line.
fn times(line: &str) -> anyhow::Result<Times> {
    let parse = || {
        let rate: f64 =
            line.split_once(" messages/s")?.0.rsplit(' ').next()?.replace(',', "").parse().ok()?;
        let (value, unit) = line.split_once("p99 ")?.1.split(',').next()?.split_once(' ')?;
        let scale = 1e3_f64.powi(["µs", "ms", "s"].iter().position(|known| *known == unit)? as i32);
        Some(Times { mean: 2e6 / rate, p99: value.parse::<f64>().ok()? * scale })
    };
    parse().with_context(|| format!("cannot read {line:?}"))
}

fn idle_cpu_ms(relay: &Server, mock: SocketAddr) -> anyhow::Result<f64> {
    let (_upstream, _idle) = (TcpListener::bind(mock)?, TcpStream::connect(relay.address)?);
    thread::sleep(Duration::from_millis(200));
    let before = relay.cpu_ms()?;
    thread::sleep(Duration::from_secs(2));
    Ok(relay.cpu_ms()? - before)
}

/// Each client deals the recording's first compilations out to its connections, and after a pause
/// uses each once more, so that all are open at once.
fn crowded_mib(traffic: &Traffic, mock: SocketAddr, folder: &Path) -> anyhow::Result<f64> {
    const BEFORE_THE_PAUSE: usize = 160;
    let (mut trace, mut compilation) =
        ("# protocol=1.89 java=8\ntime_us,client,connection,sender,type,bytes\n".to_owned(), 0);
    for message in &traffic.messages {
        compilation += usize::from(traffic.numbering.role(message.type_id) == Role::Request);
        if compilation <= BEFORE_THE_PAUSE + CONNECTIONS_EACH {
            let (time_us, connection) = (
                if compilation > BEFORE_THE_PAUSE { 8_000_000 } else { 0 },
                compilation % CONNECTIONS_EACH + 1,
            );
            writeln!(
                trace,
                "{time_us},1,{connection},{},{},{}",
                message.sender,
                traffic.name(message),
                message.bytes
            )?;
        }
    }
    let (path, relay) = (folder.join("crowd.csv"), jitstatd(mock, &[])?);
    fs::write(&path, trace)?;
    let mut most_files = 0;
    thread::scope(|scope| {
        let playing =
            scope.spawn(|| finish(client_sim(relay.address, mock, &path, CLIENTS).arg("--paced")));
        while !playing.is_finished() {
            most_files = most_files.max(relay.open_files()?);
            thread::sleep(Duration::from_millis(100));
        }
        joined(playing)
    })?;
    ensure!(
        most_files >= 2 * CLIENTS * CONNECTIONS_EACH,
        "only {most_files} files were open at once"
    );
    relay.dump()?;
    thread::sleep(Duration::from_millis(500));
    relay.memory_mib("VmHWM")
}
