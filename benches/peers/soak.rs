//! Ten minutes of everything at once. Totals must be exact, and memory and descriptors flat.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;

use crate::load::scrape;
use crate::programs::{Server, free_address, joined, ours, simulate};
use crate::ratios::say;
use crate::traffic::Traffic;

const MINUTES: u32 = 10;
const MINUTE: Duration = Duration::from_secs(60);
/// By then every type has been seen, and the table of clients is full.
const WARM_MINUTES: usize = 2;
const ALLOWED_GROWTH: f64 = 1.15;

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let [grpc, relay, mock, metrics] =
        [free_address()?, free_address()?, free_address()?, free_address()?];
    let scratch = tempfile::tempdir()?;
    let mut command = Command::new(ours("jitstatd"));
    for (flag, address) in
        [("--listen", grpc), ("--relay", relay), ("--upstream", mock), ("--metrics", metrics)]
    {
        command.args([flag, &address.to_string()]);
    }
    command.args([
        "--timeline",
        "/dev/null",
        "--max-file-size",
        "1TiB",
        "--every",
        "1s",
        "--snapshot",
    ]);
    let daemon = Server::start(command.arg(scratch.path().join("snapshot.json")), grpc)?;
    scrape(metrics)?;
    let idle_files = daemon.open_files()?;

    // Each run has another seed, and so other clients.
    let (seeds, sent) = (AtomicU64::new(0), AtomicU64::new(0));
    let send = |server: SocketAddr, flags: &[&str]| {
        let seed = seeds.fetch_add(1, Ordering::Relaxed).to_string();
        let flags = [&["--seed", &seed, "--clients", "4"], flags].concat();
        sent.fetch_add(simulate(server, &flags)?, Ordering::Relaxed);
        anyhow::Ok(())
    };
    let (tiny, mock) =
        (traffic.folder.join("../tiny/trace.tsv.gz").display().to_string(), mock.to_string());
    let chores: [&(dyn Fn() -> anyhow::Result<()> + Sync); 3] = [
        &|| send(grpc, &["--count", "500"]),
        &|| send(relay, &["--wire", "--mock-server", &mock, "--replay", &tiny]),
        &|| {
            thread::sleep(Duration::from_millis(200));
            daemon.dump().and_then(|()| scrape(metrics))
        },
    ];

    let (start, mut resident) = (Instant::now(), Vec::new());
    thread::scope(|scope| {
        let repeat = |chore: &dyn Fn() -> anyhow::Result<()>| {
            std::iter::repeat(())
                .take_while(|()| start.elapsed() < MINUTE * MINUTES)
                .try_for_each(|()| chore())
        };
        let threads = chores.map(|chore| scope.spawn(move || repeat(chore)));
        for minute in 1..=MINUTES {
            thread::sleep((MINUTE * minute).saturating_sub(start.elapsed()));
            let (mib, files) = (daemon.memory_mib("VmRSS")?, daemon.open_files()?);
            say(&format!("  minute {minute:2}: {mib:5.1} MiB, {files} descriptors"));
            resident.push(mib);
        }
        threads.into_iter().try_for_each(joined)
    })?;

    thread::sleep(Duration::from_secs(2));
    let files = daemon.open_files()?;
    let snapshot = daemon.snapshot()?;
    let (sent, counted) = (sent.into_inner(), snapshot.total.messages());
    say(&format!(
        "  {sent} messages sent by {} runs, {counted} counted; losses: {:?}",
        seeds.into_inner(),
        snapshot.losses
    ));
    say(&format!("  {idle_files} descriptors before, {files} after"));
    ensure!(sent == counted, "the totals differ");
    // One more may be the snapshot file being written.
    ensure!(
        files <= idle_files + 1 && snapshot.open_connections == 0,
        "connections were left open"
    );
    let (early, late) = resident[WARM_MINUTES..].split_at((resident.len() - WARM_MINUTES) / 2);
    let highest = |minutes: &[f64]| minutes.iter().copied().fold(0.0, f64::max);
    ensure!(highest(late) <= highest(early) * ALLOWED_GROWTH, "memory grew");
    Ok(())
}
