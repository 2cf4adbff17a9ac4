//! A daemon on a host whose cores are all taken, and one whose page has many readers. Needs root.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use jitstat_core::snapshot::Loss;

use crate::interface::{Sniffer, jitstatd};
use crate::load::{daemon, get, scrape};
use crate::programs::{free_address, joined, simulate};
use crate::ratios::{Target, figure};
use crate::traffic::Traffic;

const ROUNDS: usize = 3;
const SCRAPES: usize = 30;
const BETWEEN_SCRAPES: Duration = Duration::from_millis(200);

pub fn run(_: &Traffic) -> anyhow::Result<()> {
    watch_64_clients()?;
    scrape_beside_readers()
}

/// With the settings of the shipped unit, but saved and scraped far more often.
fn watch_64_clients() -> anyhow::Result<()> {
    let (mut sent, mut counted, mut dropped) = (0, 0, 0);
    for _ in 0..ROUNDS {
        let (server, metrics, scratch) = (free_address()?, free_address()?, tempfile::tempdir()?);
        let mut command = jitstatd(server);
        command.args(["--interface", "any", "--metrics", &metrics.to_string(), "--every", "1s"]);
        command.arg("--snapshot").arg(scratch.path().join("snapshot.json"));
        let daemon = Sniffer::start(&mut command, "is ready")?;
        let mock = server.to_string();
        let load = ["--wire", "--mock-server", &mock, "--clients", "64", "--duration", "10s"];
        let scrape_and_pause = || scrape(metrics).map(|()| thread::sleep(BETWEEN_SCRAPES));
        sent += beside(1, scrape_and_pause, || simulate(server, &load))?;
        let snapshot = daemon.final_snapshot()?;
        counted += snapshot.total.messages();
        dropped += snapshot.lost(Loss::DroppedPackets);
    }
    figure("messages of 64 clients at full speed", sent as f64 / 1e6, "million", Target::None);
    figure("of those, not counted", sent.abs_diff(counted) as f64, "messages", Target::AtMost(0.0));
    figure("dropped by the kernel", dropped as f64, "packets", Target::AtMost(0.0));
    Ok(())
}

fn scrape_beside_readers() -> anyhow::Result<()> {
    let metrics = free_address()?;
    let server = daemon("jitstatd", &["--metrics", &metrics.to_string()])?;
    // Enough compilations for each client to have used most of the types.
    simulate(server.address, &["--clients", "256", "--count", "200"])?;
    for readers in [0, 100, 300] {
        let slowest = beside(readers, || get(metrics, "/"), || slowest_scrape_ms(metrics))?;
        let what = format!("slowest of {SCRAPES} scrapes, 256 clients, {readers} readers of /");
        figure(&what, slowest, "ms", Target::AtMost(250.0));
    }
    Ok(())
}

fn slowest_scrape_ms(metrics: SocketAddr) -> anyhow::Result<f64> {
    let mut slowest = Duration::ZERO;
    for _ in 0..SCRAPES {
        thread::sleep(BETWEEN_SCRAPES);
        let start = Instant::now();
        scrape(metrics)?;
        slowest = slowest.max(start.elapsed());
    }
    Ok(slowest.as_secs_f64() * 1e3)
}

/// Does `work` while so many threads each repeat `chore`, which must never fail.
fn beside<T>(
    threads: usize,
    chore: impl Fn() -> anyhow::Result<()> + Sync,
    work: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let is_done = AtomicBool::new(false);
    let repeat = || {
        while !is_done.load(Ordering::Relaxed) {
            chore()?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(repeat)));
        let result = work();
        is_done.store(true, Ordering::Relaxed);
        threads.into_iter().try_for_each(joined).and(result)
    })
}
