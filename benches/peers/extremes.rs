//! The daemon's peak memory with several limits exceeded at once.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::ensure;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::grpc::Load;
use crate::load::daemon;
use crate::programs::{finish, ours};
use crate::ratios::{Target, figure, seconds};
use crate::traffic::Traffic;

pub fn run(_: &Traffic) -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let trace = scratch.path().join("trace.csv");

    write_trace(&trace, 300, 5000)?;
    let crowded = daemon("jitstatd", &[])?;
    let server = crowded.address.to_string();
    finish(Command::new(ours("client-sim")).args(["--server", &server, "--replay"]).arg(&trace))?;
    figure(
        "5,000 types from each of 300 clients",
        crowded.memory_mib("VmHWM")?,
        "MiB",
        Target::None,
    );
    for _ in 0..3 {
        crowded.dump()?;
        thread::sleep(Duration::from_secs(8));
    }
    figure("  with three dumps", crowded.memory_mib("VmHWM")?, "MiB", Target::None);

    let flooded = daemon("jitstatd", &[])?;
    // Whether the last ones wait too long and are refused depends on the machine.
    if let Err(error) = Load::payloads((64 << 20) - 100).send(flooded.address, 48, Duration::ZERO) {
        ensure!(error.to_string().contains("--max-receive-memory"), error);
    }
    figure("48 streams of 64 MiB requests", flooded.memory_mib("VmHWM")?, "MiB", Target::None);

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

/// Every client is asked, and answers, one query of every type.
fn write_trace(path: &Path, clients: u64, types: u64) -> anyhow::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    writeln!(file, "time_us,client,connection,sender,type,bytes")?;
    for (index, client) in (0..clients * types).map(|index| (index, index / types + 1)) {
        for (sender, time_us) in [("server", index * 50), ("client", index * 50 + 20)] {
            writeln!(
                file,
                "{time_us},{client},{client},{sender},Family_type{},100",
                index % types
            )?;
        }
    }
    Ok(file.flush()?)
}

/// The seconds and MiB that `jitstat report` takes to refuse it.
fn unpack_bomb(path: &Path, start: &str, filler: u8) -> anyhow::Result<(f64, f64)> {
    let member = |bytes: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(bytes).and_then(|()| encoder.finish())
    };
    std::fs::write(
        path,
        [member(start.as_bytes())?, member(&vec![filler; 16 << 20])?.repeat(256)].concat(),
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
