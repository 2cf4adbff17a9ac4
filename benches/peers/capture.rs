//! `jitstat report` on a capture, beside tools that only read it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, ensure};
use jitstatd::internal::files::unpack;
use jitstatd::internal::stats::Snapshot;

use crate::programs::{finish, ours};
use crate::ratios::{Target, figure, interleave, ratio};
use crate::traffic::Traffic;

const ROUNDS: usize = 15;
const COPIES: u32 = 10;
const FILE_HEADER: usize = 24;
const PACKET_HEADER: usize = 16;

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let (once, many) = (scratch.path().join("once.pcap"), scratch.path().join("many.pcap"));
    let mut capture = Vec::new();
    unpack::open(&traffic.folder.join("capture.pcap.gz"))?.read_to_end(&mut capture)?;
    fs::write(&once, &capture)?;
    write_copies(capture, &many)?;
    let json = Command::new(ours("jitstat"))
        .args(["report", "--format", "json"])
        .arg(&many)
        .output()?
        .stdout;
    let counted = serde_json::from_slice::<Snapshot>(&json)?.total.messages();
    ensure!(
        counted == traffic.messages.len() as u64 * u64::from(COPIES),
        "the copies gave {counted} messages"
    );

    let milliseconds = |command: &mut Command| {
        let start = Instant::now();
        finish(command).map(|_| start.elapsed().as_secs_f64() * 1e3)
    };
    let report = |path: &Path| milliseconds(Command::new(ours("jitstat")).arg("report").arg(path));
    // As root, tcpdump would give up the right to read the scratch folder.
    let user = if rustix::process::geteuid().is_root() { &["-Z", "root"][..] } else { &[] };
    let [ours_once, ours_many, tcpdump] = interleave(
        ROUNDS,
        [&mut || report(&once), &mut || report(&many), &mut || {
            milliseconds(
                Command::new("tcpdump").args(user).arg("-nr").arg(&once).args(["-w", "/dev/null"]),
            )
        }],
    )?;
    ratio(
        "time, jitstat report / tcpdump -nr -w /dev/null",
        &ours_once,
        &tcpdump,
        "ms",
        Target::AtMost(1.0),
    );
    let [ours_again, tshark] = interleave(
        3,
        [&mut || report(&once), &mut || {
            milliseconds(
                Command::new("tshark").arg("-nr").arg(&once).args(["-q", "-z", "conv,tcp"]),
            )
        }],
    )?;
    ratio("time, tshark -q -z conv,tcp / jitstat report", &tshark, &ours_again, "ms", Target::None);
    ratio(
        "time, the capture ten times over / once",
        &ours_many,
        &ours_once,
        "ms",
        Target::AtMost(COPIES.into()),
    );

    let kib = finish(
        Command::new("time").args(["-f", "%M"]).arg(ours("jitstat")).arg("report").arg(&many),
    )?;
    figure(
        "peak memory, ten times over",
        kib.trim().parse::<f64>()? / 1024.0,
        "MiB",
        Target::AtMost(32.0),
    );
    Ok(())
}

/// Repeats the packets of a little-endian pcap, each copy a minute later.
fn write_copies(mut capture: Vec<u8>, path: &Path) -> anyhow::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(&capture[..FILE_HEADER])?;
    for _ in 0..COPIES {
        file.write_all(&capture[FILE_HEADER..])?;
        let mut packets = &mut capture[FILE_HEADER..];
        while let Some((header, rest)) = packets.split_first_chunk_mut::<PACKET_HEADER>() {
            let [seconds, _, captured, _] = header.as_chunks_mut::<4>().0 else { break };
            *seconds = (u32::from_le_bytes(*seconds) + 60).to_le_bytes();
            packets = rest
                .get_mut(u32::from_le_bytes(*captured) as usize..)
                .context("the capture is cut short")?;
        }
    }
    Ok(file.sync_all()?)
}
