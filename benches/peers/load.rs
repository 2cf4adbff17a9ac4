//! The whole daemon under full gRPC load: what dumps, scrapes, sizes and a timeline cost.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use jitstat_core::snapshot::Loss;

use crate::grpc::Load;
use crate::programs::{Server, free_address, joined, ours};
use crate::ratios::{Target, figure, interleave, ratio};
use crate::traffic::Traffic;

const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_secs(1);
const STREAMS: usize = 2;
const INTERVAL: Duration = Duration::from_millis(100);

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let (load, metrics) = (Load::encode(traffic, 256), free_address()?);
    let plain = daemon("jitstatd", &["--metrics", &metrics.to_string()])?;
    let without_sizes = daemon("jitstatd-without-sizes", &[])?;
    let with_timeline = |path| daemon("jitstatd", &["--timeline", path, "--max-file-size", "1TiB"]);
    let scratch = tempfile::tempdir()?;
    let file = scratch.path().join("timeline").display().to_string();
    let (to_null, to_file) = (with_timeline("/dev/null")?, with_timeline(&file)?);
    let rate = |server: &Server| load.send(server.address, STREAMS, ROUND);
    let disturbed = |disturb: &(dyn Fn() -> anyhow::Result<()> + Sync)| {
        thread::scope(|scope| {
            let start = Instant::now();
            let disturbing = scope.spawn(move || {
                (0..ROUND.div_duration_f64(INTERVAL) as u32).try_for_each(|tick| {
                    thread::sleep((INTERVAL * tick).saturating_sub(start.elapsed()));
                    disturb()
                })
            });
            let rate = rate(&plain);
            joined(disturbing).and(rate)
        })
    };

    let [quiet, dumped, scraped, sizeless, discarded, written] = interleave(
        ROUNDS,
        [
            &mut || rate(&plain),
            &mut || disturbed(&|| plain.dump()),
            &mut || disturbed(&|| scrape(metrics)),
            &mut || rate(&without_sizes),
            &mut || rate(&to_null),
            &mut || rate(&to_file),
        ],
    )?;
    ratio("throughput, a dump every 100 ms / none", &dumped, &quiet, "k/s", Target::AtLeast(0.9));
    ratio(
        "throughput, a scrape every 100 ms / none",
        &scraped,
        &quiet,
        "k/s",
        Target::AtLeast(0.9),
    );
    ratio("throughput, with message-size-stats / without", &quiet, &sizeless, "k/s", Target::None);
    for (path, server, rates) in [("/dev/null", to_null, discarded), ("FILE", to_file, written)] {
        let what = format!("throughput, with --timeline {path} / without");
        ratio(&what, &rates, &quiet, "k/s", Target::AtLeast(0.4));
        let snapshot = server.snapshot()?;
        let dropped =
            snapshot.lost(Loss::TimelineRecords) as f64 / snapshot.total.messages() as f64;
        figure("  records dropped", dropped * 100.0, "for 100 messages", Target::None);
    }
    Ok(())
}

pub fn daemon(program: &str, flags: &[&str]) -> anyhow::Result<Server> {
    let address = free_address()?;
    Server::start(
        Command::new(ours(program)).args(["--listen", &address.to_string()]).args(flags),
        address,
    )
}

pub fn scrape(address: SocketAddr) -> anyhow::Result<()> {
    get(address, "/metrics")
}

pub fn get(address: SocketAddr, path: &str) -> anyhow::Result<()> {
    let (mut stream, mut reply) = (TcpStream::connect(address)?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut reply)?;
    ensure!(reply.starts_with("HTTP/1.1 200"), "the request for {path} failed");
    Ok(())
}
