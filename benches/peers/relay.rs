//! The relay beside HAProxy, socat and no relay at all, under `client-sim --wire`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Context;
use jitstat_core::catalog::Protocol;
use jitstat_core::observation::Level;
use jitstat_core::wire::{ByteOrder, Frame, Version};

use crate::grpc::send_heavy_load;
use crate::programs::{Server, finish, free_address, joined, ours};
use crate::ratios::{Target, figure, interleave, ratio};
use crate::traffic::Traffic;

/// Many short rounds, since the speed of a shared machine drifts.
const ROUNDS: usize = 31;
pub const ROUND: Duration = Duration::from_millis(300);
const HEAVY_LOAD: Duration = Duration::from_secs(10);

/// In microseconds.
pub struct RoundTrips {
    /// The run's length over its round trips, on all connections together.
    pub mean: f64,
    pub p99: f64,
}

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let (mock, scratch) = (free_address()?, tempfile::tempdir()?);
    let (relay, spinning) = (jitstatd(mock, &[])?, jitstatd(mock, &["--spin", "50"])?);
    let (haproxy, socat) = (haproxy(mock, scratch.path())?, socat(mock)?);

    for connections in [1, 16] {
        let play = |server| round_trips(traffic, server, mock, connections);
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
        let compare = |what: &str, times: &[RoundTrips], target| {
            let column = |times: &[RoundTrips], pick: fn(&RoundTrips) -> f64| {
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
        compare("relay", &ours, Target::AtMost(0.9));
        compare(
            "--spin 50",
            &spun,
            if connections == 1 { Target::AtMost(0.75) } else { Target::None },
        );
        compare("socat", &copied, Target::None);
        compare("no relay", &direct, Target::None);
    }
    figure(
        "longest round trip beside gRPC batches of 210,000",
        longest_beside_grpc_ms()?,
        "ms",
        Target::AtMost(100.0),
    );
    figure(
        "CPU of --spin 50 in 2 s with an idle connection",
        idle_cpu_ms(&spinning, mock)?,
        "ms",
        Target::AtMost(1.0),
    );
    Ok(())
}

/// Plays the javac traffic for one round, from JVMs that connect to `server` to a mock JITServer at
/// `mock`. With both the same there is no relay.
pub fn round_trips(
    traffic: &Traffic,
    server: SocketAddr,
    mock: SocketAddr,
    connections: usize,
) -> anyhow::Result<RoundTrips> {
    let mut simulator = client_sim(server, mock, &traffic.folder.join("trace.tsv.gz"), connections);
    times(&finish(simulator.args([
        "--duration",
        &format!("{}ms", ROUND.as_millis()),
        "--repeat",
        "100",
    ]))?)
}

/// A relay in front of `mock`.
pub fn jitstatd(mock: SocketAddr, flags: &[&str]) -> anyhow::Result<Server> {
    let (address, mut command) = (free_address()?, Command::new(ours("jitstatd")));
    if !flags.contains(&"--listen") {
        command.args(["--listen", "0"]);
    }
    command.args(["--relay", &address.to_string(), "--upstream", &mock.to_string()]);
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
fn times(line: &str) -> anyhow::Result<RoundTrips> {
    let parse = || {
        let rate: f64 =
            line.split_once(" messages/s")?.0.rsplit(' ').next()?.replace(',', "").parse().ok()?;
        let (value, unit) = line.split_once("p99 ")?.1.split(',').next()?.split_once(' ')?;
        let scale = 1e3_f64.powi(["µs", "ms", "s"].iter().position(|known| *known == unit)? as i32);
        Some(RoundTrips { mean: 2e6 / rate, p99: value.parse::<f64>().ok()? * scale })
    };
    parse().with_context(|| format!("cannot read {line:?}"))
}

/// This thread is both the JVM and the server, so that it sees every round trip.
fn longest_beside_grpc_ms() -> anyhow::Result<f64> {
    let (upstream, grpc) = (TcpListener::bind("127.0.0.1:0")?, free_address()?);
    let relay = jitstatd(upstream.local_addr()?, &["--listen", &grpc.to_string()])?;
    // The connection that found the relay ready.
    drop(upstream.accept()?);
    let (jvm, server) = (TcpStream::connect(relay.address)?, upstream.accept()?.0);
    for socket in [&jvm, &server] {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
    }
    let pass = |mut from: &TcpStream, mut to: &TcpStream, frame: Frame| {
        let mut bytes = vec![0; frame.length as usize];
        frame.encode_over(ByteOrder::Little, &mut bytes);
        from.write_all(&bytes).and_then(|()| to.read_exact(&mut bytes))
    };
    // The ids are those of OpenJ9 0.56.
    let version = Version { protocol: Protocol { major: 1, minor: 89 }, java: 8 };
    pass(&jvm, &server, Frame::request(8, 2000, 1, Level::Warm).stating(version))?;
    thread::scope(|scope| {
        let (loading, mut longest) =
            (scope.spawn(|| send_heavy_load(grpc, HEAVY_LOAD)), Duration::ZERO);
        while !loading.is_finished() {
            let start = Instant::now();
            pass(&server, &jvm, Frame::plain(14, 32))?;
            pass(&jvm, &server, Frame::plain(14, 68))?;
            longest = longest.max(start.elapsed());
        }
        joined(loading).map(|_| longest.as_secs_f64() * 1e3)
    })
}

fn idle_cpu_ms(relay: &Server, mock: SocketAddr) -> anyhow::Result<f64> {
    let (_upstream, _idle) = (TcpListener::bind(mock)?, TcpStream::connect(relay.address)?);
    thread::sleep(Duration::from_millis(200));
    let before = relay.cpu_ms()?;
    thread::sleep(Duration::from_secs(2));
    Ok(relay.cpu_ms()? - before)
}
