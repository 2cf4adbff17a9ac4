//! `jitstat report` on a capture, beside tools that only read it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, ensure};
use jitstat_core::snapshot::Snapshot;
use jitstatd::unpack;

use crate::programs::{finish, ours};
use crate::ratios::{Target, figure, interleave, ratio};
use crate::traffic::Traffic;

pub const ROUNDS: usize = 15;
const COPIES: u32 = 10;
const FILE_HEADER: usize = 24;
const PACKET_HEADER: usize = 16;
/// After the Ethernet and IPv4 headers.
const TCP_AT: usize = 34;

pub fn tcpdump() -> Command {
    let mut command = Command::new("tcpdump");
    // As root, tcpdump would give up the right to read the scratch folder.
    if rustix::process::geteuid().is_root() {
        command.args(["-Z", "root"]);
    }
    command
}

pub fn milliseconds(command: &mut Command) -> anyhow::Result<f64> {
    let start = Instant::now();
    finish(command).map(|_| start.elapsed().as_secs_f64() * 1e3)
}

pub fn report(capture: &Path) -> anyhow::Result<f64> {
    milliseconds(Command::new(ours("jitstat")).arg("report").arg(capture))
}

pub fn read_by_tcpdump(capture: &Path) -> anyhow::Result<f64> {
    milliseconds(tcpdump().arg("-nr").arg(capture).args(["-w", "/dev/null"]))
}

pub fn snapshot_of(capture: &Path) -> anyhow::Result<Snapshot> {
    let mut report = Command::new(ours("jitstat"));
    let json = report.args(["report", "--format", "json"]).arg(capture).output()?.stdout;
    Ok(serde_json::from_slice(&json)?)
}

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let (once, many) = (scratch.path().join("once.pcap"), scratch.path().join("many.pcap"));
    let mut capture = Vec::new();
    unpack::open(&traffic.folder.join("capture.pcap.gz"))?.read_to_end(&mut capture)?;
    fs::write(&once, &capture)?;
    write_copies(capture, &many)?;
    let counted = snapshot_of(&many)?.total.messages();
    ensure!(
        counted == traffic.messages.len() as u64 * u64::from(COPIES),
        "the copies gave {counted} messages"
    );

    let [ours_once, ours_many, tcpdump] = interleave(
        ROUNDS,
        [&mut || report(&once), &mut || report(&many), &mut || read_by_tcpdump(&once)],
    )?;
    ratio(
        "time, jitstat report / tcpdump -nr -w /dev/null",
        &ours_once,
        &tcpdump,
        "ms",
        Target::AtMost(0.6),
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
        kib.lines().last().unwrap_or_default().parse::<f64>()? / 1024.0,
        "MiB",
        Target::AtMost(16.0),
    );
    Ok(())
}

/// Repeats the packets of a little-endian pcap, each copy a minute later. Each is of
/// another JVM, or it would count as the same connections again.
fn write_copies(mut capture: Vec<u8>, path: &Path) -> anyhow::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(&capture[..FILE_HEADER])?;
    for _ in 0..COPIES {
        file.write_all(&capture[FILE_HEADER..])?;
        let mut packets = &mut capture[FILE_HEADER..];
        while let Some((header, rest)) = packets.split_first_chunk_mut::<PACKET_HEADER>() {
            let [seconds, _, captured, _] = header.as_chunks_mut::<4>().0 else { break };
            *seconds = (u32::from_le_bytes(*seconds) + 60).to_le_bytes();
            let cut = rest.split_at_mut_checked(u32::from_le_bytes(*captured) as usize);
            let frame;
            (frame, packets) = cut.context("the capture is cut short")?;
            become_another_jvm(frame.get_mut(TCP_AT..).context("a packet is cut short")?);
        }
    }
    Ok(file.sync_all()?)
}

fn become_another_jvm(tcp: &mut [u8]) {
    const TIMESTAMPS: [u8; 4] = [1, 1, 8, 10];
    let [_, sequence, ack, _, _, option, clock, ..] = tcp.as_chunks_mut::<4>().0 else { return };
    let has_clock = *option == TIMESTAMPS;
    for word in [sequence, ack].into_iter().chain(has_clock.then_some(clock)) {
        *word = u32::from_be_bytes(*word).wrapping_add(0x1357_9bdf).to_be_bytes();
    }
    // The UID of a compilationRequest or a clientSessionTerminate, after 32 bytes of TCP header.
    if let Some([8 | 10, 0, _, 0, 3, _, _, _, _, _, _, _, uid]) = tcp.get_mut(44..57) {
        *uid = uid.wrapping_add(1);
    }
}
