//! `jitstat diff` of 2,000 inputs beside 200, which it must not compare pair by pair.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use jitstat_core::formats::snapshot::to_json;
use jitstat_core::snapshot::Snapshot;

use crate::capture::milliseconds;
use crate::load::daemon;
use crate::programs::{ours, simulate};
use crate::ratios::{Target, interleave, ratio};
use crate::traffic::Traffic;

const ROUNDS: usize = 5;
const FEW: usize = 200;
const MANY: usize = 2000;

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let (readings, intervals) = write_readings_and_intervals(scratch.path())?;
    for (what, inputs) in [
        ("logs", vec![traffic.folder.join("client.log"); MANY]),
        ("copies of a snapshot", vec![readings[FEW].clone(); MANY]),
        ("readings of one daemon", readings),
        ("intervals of one daemon", intervals),
    ] {
        let [many, few] =
            interleave(ROUNDS, [&mut || diff(&inputs), &mut || diff(&inputs[..FEW])])?;
        ratio(&format!("time, {MANY} / {FEW} {what}"), &many, &few, "ms", Target::AtMost(12.0));
    }
    Ok(())
}

fn diff(inputs: &[PathBuf]) -> anyhow::Result<f64> {
    let (before, after) = inputs.split_at(inputs.len() / 2);
    let mut diff = Command::new(ours("jitstat"));
    milliseconds(diff.args(["diff", "--before"]).args(before).arg("--after").args(after))
}

fn write_readings_and_intervals(folder: &Path) -> anyhow::Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let server = daemon("jitstatd", &[])?;
    // The same load each time, so that a late reading is no larger than an early one.
    let read = || simulate(server.address, &["--count", "5"]).and_then(|_| server.snapshot());
    let save = |name: String, snapshot: &Snapshot| {
        let path = folder.join(name);
        fs::write(&path, to_json(snapshot)).map(|()| path)
    };
    let (mut readings, mut intervals, mut earlier) = (Vec::new(), Vec::new(), read()?);
    for number in 0..MANY {
        let reading = read()?;
        readings.push(save(format!("reading-{number}"), &reading)?);
        intervals.push(save(format!("interval-{number}"), &reading.since(&earlier)?)?);
        earlier = reading;
    }
    Ok((readings, intervals))
}
