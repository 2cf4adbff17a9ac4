//! What `--inspect` costs: in reading a capture, in a relayed round trip, and in memory.

#[path = "../../jitstat-core/src/wire/tests/requests.rs"]
mod requests;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};
use jitstat_core::snapshot::Snapshot;
use jitstat_core::wire::DEFAULT_PORT;
use jitstatd::unpack;

use self::requests::{BodyItem, BodyWriter, CODE_ID, CompilationRequest, JavaClass, REQUEST_ID};
use crate::programs::{finish, free_address, ours};
use crate::ratios::{Target, figure, interleave, ratio};
use crate::relay;
use crate::traffic::Traffic;

const ROUNDS: usize = 15;
/// As many messages as the javac recording has, whose bodies are zeroed.
const COPIES: u16 = 22;
const CLASSES: u32 = 10_000;
const METHODS_PER_CLASS: u32 = 10;
const QUERIES_PER_METHOD: u16 = 10;

/// What one packet carries.
struct SentBytes {
    client_port: u16,
    from_client: bool,
    bytes: Vec<u8>,
}

pub fn run(traffic: &Traffic) -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let recording = read_recording(&traffic.folder.with_file_name("methods"))?;
    capture(&recording, &scratch.path().join("copies.pcap"))?;
    relayed(traffic, &recording)?;
    memory(scratch.path())
}

fn capture(recording: &[SentBytes], path: &Path) -> anyhow::Result<()> {
    let mut file = PcapWriter::create(path)?;
    for copy in 0..COPIES {
        for SentBytes { client_port, from_client, bytes } in recording {
            // Each copy is another JVM's.
            let mut bytes = bytes.clone();
            if *from_client && bytes.get(12..16) == Some(&[REQUEST_ID as u8, 0, 26, 0]) {
                bytes[24] = copy as u8;
            }
            file.packet((copy as u8, *client_port), *from_client, &bytes)?;
        }
    }
    file.finish()?;
    let json = Command::new(ours("jitstat"))
        .args(["report", "--inspect", "--format", "json"])
        .arg(path)
        .output()?;
    let inspection = serde_json::from_slice::<Snapshot>(&json.stdout)?.total.inspection;
    let methods = inspection.context("the copies gave no methods")?.methods.len();
    ensure!((100..300).contains(&methods), "the copies gave {methods} methods");

    let milliseconds = |flags: &[&str]| {
        let start = Instant::now();
        finish(Command::new(ours("jitstat")).arg("report").args(flags).arg(path))?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    let [with, without] =
        interleave(ROUNDS, [&mut || milliseconds(&["--inspect"]), &mut || milliseconds(&[])])?;
    ratio(
        "time to read a capture, --inspect / without",
        &with,
        &without,
        "ms",
        Target::AtMost(2.0),
    );
    Ok(())
}

fn relayed(traffic: &Traffic, recording: &[SentBytes]) -> anyhow::Result<()> {
    let mock = free_address()?;
    let (inspecting, plain) = (relay::jitstatd(mock, &["--inspect"])?, relay::jitstatd(mock, &[])?);
    let play = |server| Ok(relay::round_trips(traffic, server, mock, 1)?.mean);
    let [with, without] =
        interleave(ROUNDS, [&mut || play(inspecting.address), &mut || play(plain.address)])?;
    ratio(
        "relayed round trip of javac, --inspect / without",
        &with,
        &without,
        "µs",
        Target::AtMost(1.1),
    );

    let server = TcpListener::bind(mock)?;
    let play = |relay| replay(recording, relay, &server);
    let [with, without] =
        interleave(ROUNDS, [&mut || play(inspecting.address), &mut || play(plain.address)])?;
    ratio("  with real bodies", &with, &without, "µs", Target::AtMost(1.1));
    Ok(())
}

/// Plays both ends, and returns the microseconds that a round trip takes.
fn replay(recording: &[SentBytes], relay: SocketAddr, server: &TcpListener) -> anyhow::Result<f64> {
    let (mut connections, mut received, start) = (BTreeMap::new(), Vec::new(), Instant::now());
    for SentBytes { client_port, from_client, bytes } in recording {
        let [client, server] = match connections.entry(client_port) {
            Entry::Occupied(ends) => ends.into_mut(),
            Entry::Vacant(place) => {
                let ends = [TcpStream::connect(relay)?, server.accept()?.0];
                for end in &ends {
                    end.set_nodelay(true)
                        .and(end.set_read_timeout(Some(Duration::from_secs(30))))?;
                }
                place.insert(ends)
            }
        };
        let (from, to) = if *from_client { (client, server) } else { (server, client) };
        received.resize(bytes.len(), 0);
        from.write_all(bytes)?;
        to.read_exact(&mut received)?;
    }
    Ok(start.elapsed().as_secs_f64() * 2e6 / recording.len() as f64)
}

fn memory(folder: &Path) -> anyhow::Result<()> {
    let (capture, snapshot) = (folder.join("distinct.pcap"), folder.join("distinct.json"));
    write_distinct(&capture)?;
    let peak_mib = |program: &str, arguments: &[&str], path: &Path| -> anyhow::Result<f64> {
        let mut command = Command::new("time");
        command.current_dir(folder).args(["-f", "%M"]).arg(ours(program)).args(arguments);
        let kib = finish(command.arg(path))?;
        Ok(kib.lines().last().unwrap_or_default().parse::<f64>()? / 1024.0)
    };
    let report = peak_mib("jitstat", &["report", "--by", "method", "--format", "csv"], &capture)?;
    figure(
        "peak memory, a million queries and 100,000 methods",
        report,
        "MiB",
        Target::AtMost(64.0),
    );
    let daemon =
        peak_mib("jitstatd", &["--inspect", "--snapshot", "distinct.json", "--capture"], &capture)?;
    figure("  of jitstatd, with its snapshot", daemon, "MiB", Target::AtMost(64.0));

    let snapshot: Snapshot = serde_json::from_slice(&std::fs::read(snapshot)?)?;
    let counted =
        snapshot.total.inspection.context("the snapshot has no methods")?.sum().compilations;
    ensure!(counted == u64::from(CLASSES * METHODS_PER_CLASS), "{counted} methods were counted");
    Ok(())
}

/// No method is compiled twice, and no query asked twice.
fn write_distinct(path: &Path) -> anyhow::Result<()> {
    let (mut file, writer) = (PcapWriter::create(path)?, BodyWriter::default());
    let names =
        Vec::from_iter((0..METHODS_PER_CLASS).map(|it| format!("aMethodOfTheUsualLength{it}")));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let mut send = |from_client, frame: Vec<u8>| file.packet((0, 50_000), from_client, &frame);
    for sequence in 0..CLASSES * METHODS_PER_CLASS {
        let (number, index) = (sequence / METHODS_PER_CLASS, sequence % METHODS_PER_CLASS);
        let name = format!("com/example/a/package/of/the/usual/depth/GeneratedClass{number}");
        let request =
            JavaClass::new(u64::from(number + 1) << 12, name, &names).request(sequence + 1);
        send(
            true,
            writer.request(&CompilationRequest { index, encloses_class: index == 0, ..request }),
        )?;
        for type_id in (30..).take(QUERIES_PER_METHOD.into()) {
            send(false, writer.frame(type_id, &[BodyItem::Pointer(sequence.into())]))?;
            send(true, writer.frame(type_id, &[BodyItem::Bool(true)]))?;
        }
        send(false, writer.frame(CODE_ID, &[BodyItem::Bool(true)]))?;
    }
    file.finish()
}

/// The payloads of a little-endian pcap of Ethernet frames, without retransmissions.
fn read_recording(folder: &Path) -> anyhow::Result<Vec<SentBytes>> {
    let (mut capture, mut sent, mut seen) = (Vec::new(), Vec::new(), BTreeMap::new());
    unpack::open(&folder.join("capture.pcap.gz"))?.read_to_end(&mut capture)?;
    let mut rest = capture.get(24..).unwrap_or_default();
    while let Some(header) = rest.split_off(..16) {
        let length = u32::from_le_bytes(header[8..12].try_into()?) as usize;
        let packet =
            SlicedPacket::from_ethernet(rest.split_off(..length).context("a cut packet")?)?;
        let Some(TransportSlice::Tcp(tcp)) = packet.transport else { continue };
        let from_client = tcp.destination_port() == DEFAULT_PORT;
        let client_port = if from_client { tcp.source_port() } else { tcp.destination_port() };
        let key = (client_port, from_client, tcp.sequence_number());
        if !tcp.payload().is_empty() && seen.insert(key, ()).is_none() {
            sent.push(SentBytes { client_port, from_client, bytes: tcp.payload().to_vec() });
        }
    }
    Ok(sent)
}

/// Writes raw IP packets, 20 µs apart.
struct PcapWriter {
    file: BufWriter<File>,
    packets: u32,
    /// By the client's host and port: how many bytes the server has sent, and the client.
    sent: BTreeMap<(u8, u16), [u32; 2]>,
}

impl PcapWriter {
    fn create(path: &Path) -> anyhow::Result<Self> {
        let mut file = BufWriter::new(File::create(path)?);
        let header = [0xa1b2_c3d4_u32, 0x0004_0002, 0, 0, 262_144, 101];
        file.write_all(header.map(u32::to_le_bytes).as_flattened())?;
        Ok(Self { file, packets: 0, sent: BTreeMap::new() })
    }

    fn packet(&mut self, client: (u8, u16), from_client: bool, bytes: &[u8]) -> anyhow::Result<()> {
        let ends = [([10, 0, 0, 1], DEFAULT_PORT), ([10, 0, 1, client.0], client.1)];
        let (from, to) = (usize::from(from_client), usize::from(!from_client));
        // Connections that start alike would be taken for one that was captured twice.
        let start = u32::from(client.0) << 27 | u32::from(client.1) << 8;
        let sent = self.sent.entry(client).or_insert([start; 2]);
        for bytes in bytes.chunks(60_000) {
            let builder = PacketBuilder::ipv4(ends[from].0, ends[to].0, 64);
            let builder = builder.tcp(ends[from].1, ends[to].1, sent[from], u16::MAX).ack(sent[to]);
            let (length, micros) = (builder.size(bytes.len()) as u32, self.packets * 20);
            let header = [1_700_000_000 + micros / 1_000_000, micros % 1_000_000, length, length];
            self.file.write_all(header.map(u32::to_le_bytes).as_flattened())?;
            builder.write(&mut self.file, bytes)?;
            sent[from] = sent[from].wrapping_add(bytes.len() as u32);
            self.packets += 1;
        }
        Ok(())
    }

    fn finish(self) -> anyhow::Result<()> {
        Ok(self.file.into_inner()?.sync_all()?)
    }
}
