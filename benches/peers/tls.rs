//! `jitstat report` on a capture of the same traffic under TLS, beside tcpdump.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use etherparse::PacketBuilder;

use crate::capture::{ROUNDS, read_by_tcpdump, report, snapshot_of};
use crate::ratios::{Target, interleave, ratio};
use crate::traffic::Traffic;

const FULL_RECORD: u32 = 16 << 10;
/// In TLS 1.3.
const RECORD_OVERHEAD: u32 = 17;
const START_SECONDS: u32 = 1_800_000_000;

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let capture = tempfile::NamedTempFile::new()?;
    write_encrypted(traffic, capture.path())?;
    let total = snapshot_of(capture.path())?.total;
    let bytes: Option<u64> = total.tables().map(|(_, table)| table.bytes).sum();
    let sent = traffic.messages.iter().map(|message| u64::from(message.bytes)).sum();
    ensure!(
        (total.messages(), bytes) == (traffic.messages.len() as u64, Some(sent)),
        "wrong totals"
    );

    let [ours, tcpdump] = interleave(
        ROUNDS,
        [&mut || report(capture.path()), &mut || read_by_tcpdump(capture.path())],
    )?;
    let what = "time under TLS, jitstat report / tcpdump -nr -w /dev/null";
    ratio(what, &ours, &tcpdump, "ms", Target::AtMost(1.0));
    Ok(())
}

/// A little-endian pcap with one packet for each record, as on loopback.
fn write_encrypted(traffic: &Traffic, path: &Path) -> anyhow::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    file.write_all(&words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 1 << 18, 1]))?;
    let mut next_sequence = HashMap::new();
    for message in &traffic.messages {
        let (connection, time) = message.connection.zip(message.time).context("a bare message")?;
        let (number, sender) = (connection.get() as u32, message.sender);
        let origins = [0x9e37_79b9, 0x85eb_ca6b].map(|odd: u32| odd.wrapping_mul(number));
        let sequences = next_sequence.entry(number).or_insert(origins);
        let ports = [40_000 + number as u16, 38_400];
        for start in (0..message.bytes).step_by(FULL_RECORD as usize) {
            let length = (message.bytes - start).min(FULL_RECORD) + RECORD_OVERHEAD;
            let mut record = [&[23, 3, 3][..], &(length as u16).to_be_bytes()].concat();
            record.extend(std::iter::repeat_with(|| fastrand::u8(..)).take(length as usize));
            let mut packet = Vec::new();
            PacketBuilder::ethernet2([0; 6], [0; 6])
                .ipv4([127, 0, 0, 1], [127, 0, 0, 1], 64)
                .tcp(ports[sender], ports[sender.peer()], sequences[sender], u16::MAX)
                .ack(sequences[sender.peer()])
                .write(&mut packet, &record)?;
            sequences[sender] = sequences[sender].wrapping_add(record.len() as u32);
            let (seconds, micros) = ((time.0 / 1_000_000) as u32, (time.0 % 1_000_000) as u32);
            let length = packet.len() as u32;
            file.write_all(&words(&[START_SECONDS + seconds, micros, length, length]))?;
            file.write_all(&packet)?;
        }
    }
    Ok(file.into_inner()?.sync_all()?)
}
