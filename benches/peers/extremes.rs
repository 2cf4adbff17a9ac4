//! The daemon's peak memory with every limit driven at once, and with a large fleet.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::ensure;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use jitstat_core::catalog::Role;
use jitstat_core::observation::Observation;
use jitstatd::grpc::client::{TlsOptions, fetch_snapshot_json};
use jitstatd::grpc::proto::message::Size;
use jitstatd::grpc::proto::{Message, Sender};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::grpc::{call, encoded, ending, endpoint, framed, named};
use crate::load::{daemon, scrape};
use crate::programs::{Server, finish, free_address, joined, ours};
use crate::ratios::{Target, figure, seconds};
use crate::traffic::Traffic;

const CAP_MIB: f64 = 512.0;
const FLEET_CAP_MIB: f64 = 128.0;
const JVMS: usize = 200;
const JVM_CONNECTIONS: u64 = 16;
/// With those of the large requests, the limit of 1,024.
const SMALL_STREAMS: usize = 1000;
const LARGE_STREAMS: usize = 3;
const IDLE_CONNECTIONS: usize = 3000;

pub fn run(_: &Traffic) -> anyhow::Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let scratch = tempfile::tempdir()?;
    every_limit(scratch.path())?;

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

/// Fills a daemon, and runs `load` on it while it is dumped, scraped, saved and read.
fn while_read(
    scratch: &Path,
    flags: &[&str],
    fill: impl FnOnce(SocketAddr) -> anyhow::Result<()>,
    load: impl FnOnce(&Server) -> anyhow::Result<()>,
) -> anyhow::Result<f64> {
    let metrics = free_address()?;
    let (port, file) = (metrics.to_string(), scratch.join("snapshot.json").display().to_string());
    let own = ["--metrics", &port, "--snapshot", &file, "--every", "1s"];
    let server = daemon("jitstatd", &[&own, flags].concat())?;
    fill(server.address)?;
    let read =
        || fetch_snapshot_json(&server.address.to_string(), &TlsOptions::default(), u64::MAX);
    let readers: [&(dyn Fn() -> anyhow::Result<()> + Sync); 5] = [
        &|| server.dump(),
        &|| scrape(metrics),
        &|| scrape(metrics),
        &|| read().map(drop),
        &|| read().map(drop),
    ];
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
    let mib = while_read(
        scratch.path(),
        &flags,
        |_| Ok(()),
        |_| {
            let mut command = Command::new(ours("client-sim"));
            command
                .args(["--wire", "--server", &relay, "--mock-server", &mock, "--paced"])
                .args(names);
            finish(command.args(["--clients", &JVMS.to_string(), "--replay"]).arg(&trace)).map(drop)
        },
    )?;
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

fn every_limit(scratch: &Path) -> anyhow::Result<()> {
    let step = |what: &str, server: &Server| {
        thread::sleep(Duration::from_secs(15));
        figure(what, server.memory_mib("VmHWM")?, "MiB", Target::None);
        anyhow::Ok(())
    };
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let fill = |address| runtime.block_on(crowd(address));
    let mib = while_read(scratch, &[], fill, |server| {
        step("5,000 types from each of 300 clients, and their readers", server)?;
        let _held = runtime.block_on(hold(server.address))?;
        step("  and 1,000 streams never read, 256 watches, 3,000 idle peers", server)?;
        runtime.block_on(flood(server.address))
    })?;
    figure("  and the largest requests: every limit at once", mib, "MiB", Target::AtMost(CAP_MIB));
    Ok(())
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
    let status = ending(call(&endpoint(address)?, stream::iter(1..=300).map(batch)).await?).await?;
    ensure!(status.code() == Code::Ok, "{status}");
    Ok(())
}

/// Fills the limits on connections and calls, for as long as the result is kept.
async fn hold(address: SocketAddr) -> anyhow::Result<impl Sized> {
    let mut idle = Vec::new();
    for _ in 0..IDLE_CONNECTIONS {
        let mut socket = TcpStream::connect(address)?;
        socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0")?;
        idle.push(socket);
    }
    let mut health = HealthClient::new(endpoint(address)?.connect().await?);
    let mut watches = Vec::new();
    for _ in 0..256 {
        watches.push(health.watch(HealthCheckRequest::default()).await?);
    }
    // Each batch has a frame of its own, and this window takes few acknowledgements.
    let deaf = endpoint(address)?.initial_stream_window_size(1024);
    let one = framed(false, &encoded(vec![named(Sender::Client, "Family_type1".into(), 100)]));
    let requests = || stream::repeat(one.clone()).take(500).chain(stream::pending());
    let streams = try_join_all((0..SMALL_STREAMS).map(|_| call(&deaf, requests()))).await?;
    Ok((idle, watches, streams))
}

/// Sends the requests that take the most memory, all at once. Each must wait, not fail.
async fn flood(address: SocketAddr) -> anyhow::Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut with_payload = |bytes: usize| {
        let mut payload = vec![0; bytes];
        random.fill(&mut payload);
        Message {
            size: Some(Size::Payload(payload.into())),
            ..named(Sender::Client, "m".into(), 0)
        }
    };
    let one_payload = encoded(vec![with_payload((64 << 20) - 100)]);
    let most_messages = encoded((0..1 << 20).map(|_| with_payload(54)).collect());
    let kinds = [
        (framed(false, &one_payload), Code::Ok),
        (framed(false, &most_messages), Code::Ok),
        (framed(true, &gzip(&most_messages)?), Code::Ok),
        (framed(true, &gzip(&[0x12, 0].repeat(30 << 20))?), Code::InvalidArgument),
        (framed(true, &gzip(&vec![0; 1 << 30])?), Code::ResourceExhausted),
    ];
    let endpoint = &endpoint(address)?;
    let calls =
        kinds.iter().cycle().take(kinds.len() * LARGE_STREAMS).map(|(request, code)| async {
            let status = ending(call(endpoint, stream::iter([request.clone()])).await?).await?;
            ensure!(status.code() == *code, "expected {:?}, but got {status}", *code);
            Ok(())
        });
    try_join_all(calls).await.map(drop)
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
