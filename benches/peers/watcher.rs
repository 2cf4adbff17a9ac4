//! What `jitstat top` costs a daemon that has 256 clients and full gRPC load.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::ensure;

use crate::grpc::Load;
use crate::load::daemon;
use crate::programs::{ours, simulate};
use crate::ratios::{Target, interleave, ratio};
use crate::traffic::Traffic;

const ROUNDS: usize = 9;
/// The watcher reads at its start, and then once a second.
const READINGS: u64 = 3;
const STREAMS: usize = 2;

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let (server, load) = (daemon("jitstatd", &[])?, Load::encode(traffic, 256));
    let address = server.address.to_string();
    // Enough compilations for each client to have used most of the types.
    simulate(server.address, &["--clients", "256", "--count", "200"])?;

    let rate = || load.send(server.address, STREAMS, Duration::from_secs(READINGS));
    let mut watched = || {
        let mut top = Command::new(ours("jitstat"));
        top.args(["top", "--count", &(READINGS - 1).to_string(), &address]);
        let mut top = top.stdout(Stdio::null()).spawn()?;
        let rate = rate();
        ensure!(top.wait()?.success(), "jitstat top failed");
        rate
    };
    let [alone, watched] = interleave(ROUNDS, [&mut || rate(), &mut watched])?;
    let what = "throughput, 256 clients, `jitstat top` / no watcher";
    ratio(what, &watched, &alone, "k/s", Target::AtLeast(0.95));
    Ok(())
}
