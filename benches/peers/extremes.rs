//! The daemon's peak memory with a large fleet, with many reporters, and through each accident.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::{BoxFuture, join_all, try_join_all};
use futures_util::{FutureExt, StreamExt, stream};
use jitstat_core::catalog::Role;
use jitstat_core::observation::Observation;
use jitstat_core::snapshot::Scope;
use jitstatd::grpc::client::SnapshotClient;
use jitstatd::grpc::proto::message::Size;
use jitstatd::grpc::proto::statistics_client::StatisticsClient;
use jitstatd::grpc::proto::{Message, Sender};
use jitstatd::tls::TlsFlags;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tonic::Code;
use tonic::body::Body;

use crate::grpc::{Load, call, encoded, ending, endpoint, framed, named};
use crate::load::{daemon, scrape};
use crate::programs::{Server, finish, free_address, joined, ours};
use crate::ratios::{Target, figure, seconds};
use crate::traffic::Traffic;

const CAP_MIB: f64 = 512.0;
const FLEET_CAP_MIB: f64 = 128.0;
const JVMS: usize = 200;
const JVM_CONNECTIONS: u64 = 16;
const STREAMS_CAP_MIB: f64 = 256.0;
const STREAMS: u64 = 1000;
/// Past the limit of 10,000.
const IDLE_CONNECTIONS: usize = 10_100;

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let scratch = tempfile::tempdir()?;
    reporters(scratch.path(), traffic)?;

    for (what, start, filler) in [
        ("snapshot", r#"{"jitstat_snapshot":1,"#, b' '),
        ("trace", "sender,type,bytes\n", b'x'),
        ("log", "", b'x'),
    ] {
        let (elapsed, mib) = unpack_bomb(&scratch.path().join("bomb.gz"), start, filler)?;
        figure(
            &format!("a {what} that unpacks to 4 GiB: refused in {elapsed:.1} s"),
            mib,
            "MiB",
            Target::None,
        );
    }
    Ok(())
}

/// The peak memory of a daemon that takes `load` while it is dumped, scraped, saved and read.
fn while_read(
    scratch: &Path,
    flags: &[&str],
    load: impl FnOnce(&Server) -> anyhow::Result<()>,
) -> anyhow::Result<f64> {
    let metrics = free_address()?;
    let (port, file) = (metrics.to_string(), scratch.join("snapshot.json").display().to_string());
    let own = ["--metrics", &port, "--snapshot", &file, "--every", "1s"];
    let server = daemon("jitstatd", &[&own, flags].concat())?;
    // It connects at once, so that it has a place when connections run out.
    let mut client =
        SnapshotClient::new(&server.address.to_string(), &TlsFlags::default(), u64::MAX)?;
    client.fetch_json(Scope::All)?;
    let client = Mutex::new(client);
    let readers: [&(dyn Fn() -> anyhow::Result<()> + Sync); 4] =
        [&|| server.dump(), &|| scrape(metrics), &|| scrape(metrics), &|| {
            client.lock().fetch_json(Scope::All).map(drop)
        }];
    let done = &AtomicBool::new(false);
    thread::scope(|scope| {
        let readers = readers.map(|read| {
            scope.spawn(move || {
                while !done.load(Ordering::Relaxed) {
                    thread::sleep(Duration::from_secs(1));
                    read()?;
                }
                Ok(())
            })
        });
        let loaded = load(&server);
        done.store(true, Ordering::Relaxed);
        readers.into_iter().try_for_each(joined).and(loaded)
    })?;
    server.memory_mib("VmHWM")
}

/// JVMs through the relay, each of which compiles on all its connections and keeps them open.
pub fn fleet(traffic: &Traffic) -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let trace = scratch.path().join("fleet.csv");
    std::fs::write(&trace, fleet_trace(traffic))?;
    let (relay, mock) = (free_address()?.to_string(), free_address()?.to_string());
    let names = ["--openj9", "0.56", "--java", "8"];
    let flags = [&["--relay", &relay, "--upstream", &mock][..], &names].concat();
    let mib = while_read(scratch.path(), &flags, |server| {
        let mut command = Command::new(ours("client-sim"));
        command.args(["--wire", "--server", &relay, "--mock-server", &mock, "--paced"]).args(names);
        command.args(["--clients", &JVMS.to_string(), "--replay"]).arg(&trace);
        thread::scope(|scope| {
            let (playing, mut most_files) = (scope.spawn(|| finish(&mut command)), 0);
            while !playing.is_finished() {
                most_files = most_files.max(server.open_files()?);
                thread::sleep(Duration::from_millis(100));
            }
            joined(playing)?;
            // On a busy machine a few of the JVMs fall behind the others.
            let sockets = 2 * JVMS * JVM_CONNECTIONS as usize;
            ensure!(most_files >= sockets * 95 / 100, "only {most_files} files were open at once");
            Ok(())
        })
    })?;
    let what = "200 JVMs with 16 connections each, scraped and snapshotted";
    figure(what, mib, "MiB", Target::AtMost(FLEET_CAP_MIB));
    Ok(())
}

/// One JVM: compilations from all over the recording, on its connections in turn, a second apart.
fn fleet_trace(traffic: &Traffic) -> String {
    let role = |message: &Observation| traffic.numbering.role(message.type_id);
    let first = traffic.messages.first().and_then(|message| message.connection);
    let one: Vec<_> =
        traffic.messages.iter().filter(|message| message.connection == first).collect();
    let whole =
        |messages: &&[&Observation]| messages.last().is_some_and(|last| role(last).is_final());
    let compilations: Vec<_> =
        one.chunk_by(|_, next| role(next) != Role::Request).filter(whole).collect();
    let chosen = compilations.iter().step_by((compilations.len() / 48).max(1));

    let mut trace = "time_us,client,connection,sender,type,bytes\n".to_owned();
    for (number, compilation) in (0..).zip(chosen) {
        let (time, connection) = (number * 1_000_000, number % JVM_CONNECTIONS + 1);
        for message @ Observation { sender, bytes, .. } in *compilation {
            trace += &format!("{time},1,{connection},{sender},{},{bytes}\n", traffic.name(message));
        }
    }
    trace
}

type Scenario<'a> = &'a dyn Fn(SocketAddr) -> BoxFuture<'a, anyhow::Result<()>>;

/// Each scenario gets a daemon of its own.
fn reporters(scratch: &Path, traffic: &Traffic) -> anyhow::Result<()> {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let (streams_cap, cap) = (Target::AtMost(STREAMS_CAP_MIB), Target::AtMost(CAP_MIB));
    let load = Load::encode(traffic, 256);
    let empty_messages = framed(false, &[0x12, 0].repeat(30 << 20));
    let bomb = framed(true, &gzip(&vec![0; 1 << 30])?);
    let too_long = framed(false, &vec![0; 100 << 20]);
    let largest = framed(false, &encoded(vec![with_payload(54); 1 << 20]));
    let refused = Code::ResourceExhausted;
    let scenarios: [(&str, Target, Scenario); 9] = [
        ("1,000 ordinary streams", streams_cap, &|at| ordinary_streams(at, &load).boxed()),
        ("a request of 100 MiB", cap, &|at| send(at, &too_long, refused).boxed()),
        ("a request that unpacks to 1 GiB", cap, &|at| send(at, &bomb, refused).boxed()),
        ("60 MiB of empty messages", cap, &|at| send(at, &empty_messages, refused).boxed()),
        ("the largest request that is counted", cap, &|at| send(at, &largest, Code::Ok).boxed()),
        ("5,000 streams at once", cap, &|at| too_many_streams(at).boxed()),
        ("10,100 idle connections, whose peers then go", cap, &|at| idle_peers(at).boxed()),
        ("a reporter that never reads", cap, &|at| deaf_reporter(at).boxed()),
        ("5,000 types from each of 300 clients", Target::None, &|at| crowd(at).boxed()),
    ];
    for (what, target, scenario) in scenarios {
        let mut elapsed = Duration::ZERO;
        let mib = while_read(scratch, &[], |server| {
            let start = Instant::now();
            runtime.block_on(scenario(server.address))?;
            elapsed = start.elapsed();
            // So that each reader comes by once more.
            thread::sleep(Duration::from_secs(2));
            Ok(())
        })?;
        figure(&format!("{what} ({:.1} s)", elapsed.as_secs_f64()), mib, "MiB", target);
    }
    Ok(())
}

/// Each has a connection, and sends a batch of javac's traffic every second, for ten seconds.
async fn ordinary_streams(address: SocketAddr, load: &Load) -> anyhow::Result<()> {
    let endpoint = endpoint(address)?;
    let report = async |number: u64| {
        let paced = stream::iter(load.requests(number as usize * 10, 10)).then(async |request| {
            sleep(Duration::from_secs(1)).await;
            request
        });
        expect(call(&endpoint, paced).await?, Code::Ok).await
    };
    try_join_all((0..STREAMS).map(report)).await.map(drop)
}

async fn send(address: SocketAddr, request: &Bytes, code: Code) -> anyhow::Result<()> {
    expect(call(&endpoint(address)?, stream::iter([request.clone()])).await?, code).await
}

async fn expect(acknowledgements: Body, code: Code) -> anyhow::Result<()> {
    let status = ending(acknowledgements).await?;
    ensure!(status.code() == code, "expected {code:?}, but got {status}");
    Ok(())
}

async fn too_many_streams(address: SocketAddr) -> anyhow::Result<()> {
    let client = StatisticsClient::new(endpoint(address)?.connect().await?);
    let open = async |_| client.clone().record(stream::pending()).await;
    let taken = join_all((0..5000).map(open)).await.into_iter().flatten().count();
    ensure!(taken == 1024, "{taken} streams were taken");
    Ok(())
}

/// Returns when the daemon has given up on the first of them, which answers no ping.
async fn idle_peers(address: SocketAddr) -> anyhow::Result<()> {
    let mut idle = Vec::new();
    for _ in 0..IDLE_CONNECTIONS {
        let mut socket = TcpStream::connect(address).await?;
        let _ = socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await;
        idle.push(socket);
    }
    idle[0].read_to_end(&mut Vec::new()).await?;
    Ok(())
}

/// Sends a million batches of one message, each in a frame of its own, before it reads.
async fn deaf_reporter(address: SocketAddr) -> anyhow::Result<()> {
    let one = framed(false, &encoded(vec![named(Sender::Client, "m".into(), 100)]));
    let (done, all_sent) = oneshot::channel();
    let end = stream::once(async { done.send(()) }).filter_map(async |_| None);
    let requests = stream::repeat(one).take(1_000_000).chain(end).boxed();
    let acknowledgements = call(&endpoint(address)?, requests).await?;
    all_sent.await?;
    expect(acknowledgements, Code::ResourceExhausted).await
}

fn with_payload(bytes: usize) -> Message {
    let size = Some(Size::Payload(vec![0; bytes].into()));
    Message { size, ..named(Sender::Client, "m".into(), 0) }
}

/// Every client is asked one query of every type, with sizes and waits all over their histograms.
async fn crowd(address: SocketAddr) -> anyhow::Result<()> {
    let batch = |client: u64| {
        let (mut random, mut time) = (fastrand::Rng::with_seed(client), 0);
        let mut spread = move || random.u64(..1 << 31) >> random.u32(..31);
        let queries = (0..5000).flat_map(|kind| {
            [Sender::Server, Sender::Client].map(|sender| (sender, format!("Family_type{kind}")))
        });
        let request = (Sender::Client, "compilationRequest".to_owned());
        let messages =
            [request].into_iter().chain(queries).zip(0..).map(|((sender, name), index)| {
                time += spread();
                let connection = client * 100 + index / 250;
                Message { client, connection, time_us: Some(time), ..named(sender, name, spread()) }
            });
        framed(false, &encoded(messages.collect()))
    };
    expect(call(&endpoint(address)?, stream::iter(1..=300).map(batch)).await?, Code::Ok).await
}

fn gzip(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(2));
    encoder.write_all(bytes).and_then(|()| encoder.finish())
}

/// The seconds and MiB that `jitstat report` takes to refuse it.
fn unpack_bomb(path: &Path, start: &str, filler: u8) -> anyhow::Result<(f64, f64)> {
    std::fs::write(
        path,
        [gzip(start.as_bytes())?, gzip(&vec![filler; 16 << 20])?.repeat(256)].concat(),
    )?;
    let mut output = Err(std::io::ErrorKind::Other.into());
    let elapsed = seconds(|| {
        output = Command::new("time")
            .args(["-f", "%M"])
            .arg(ours("jitstat"))
            .arg("report")
            .arg(path)
            .output()
    });
    let output = output?;
    ensure!(output.status.code() == Some(2), "it was not refused");
    Ok((
        elapsed,
        String::from_utf8(output.stderr)?.lines().last().unwrap_or("").parse::<f64>()? / 1024.0,
    ))
}
