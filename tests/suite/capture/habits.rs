//! How captures are really made: rotated, joined, compressed, merged and mishandled.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use jitstat_core::snapshot::Loss;

use super::files::{PLAIN, Style};
use super::packets::Link;
use super::*;
use crate::support::{expected_table, jitstat, jitstatd, run, tables};

fn report(format: &str, inputs: &[PathBuf]) -> String {
    run(jitstat().args(["report", "--format", format]).args(inputs)).success()
}

fn written(folder: &tempfile::TempDir, files: &[Vec<u8>]) -> Vec<PathBuf> {
    let write = |(number, file)| {
        let path = folder.path().join(format!("run.pcap{number}"));
        fs::write(&path, file).unwrap();
        path
    };
    files.iter().enumerate().map(write).collect()
}

fn read_files(files: &[Vec<u8>]) -> Reading {
    let folder = tempfile::tempdir().unwrap();
    let open =
        |path: &PathBuf| capture::CaptureFile::new(path, unpack::open(path).unwrap()).unwrap();
    let files = written(&folder, files).iter().map(open).collect();
    let (naming, options) = (Naming::default(), CaptureOptions::default());
    let read = |recorder: &_| capture::read_files(files, recorder, &naming, &options);
    Reading::by(Limits::default(), read).unwrap()
}

#[test]
fn captures_of_real_networks_give_the_servers_table() {
    let table = expected_table(data("tiny/server.log"));
    for name in ["masquerade", "dnat", "vxlan", "two-hosts"] {
        let path = data(&format!("cases/{name}.pcap.gz"));
        assert_eq!(report("openj9", &[path.clone().into()]), table, "{name}");
        let reading = Reading::try_of(&unpacked(path)).unwrap();
        assert_eq!((reading.losses(), reading.notes()), (vec![], String::new()), "{name}");
        assert!(reading.rows.iter().all(|row| row.time_us.is_some()), "{name}");
    }
    Reading::try_of(&unpacked(data("cases/two-hosts.pcap.gz"))).unwrap().assert_is_tiny();
}

#[test]
fn rotated_files_give_the_servers_table_in_any_order() {
    for order in [["", "1", "2"], ["2", "", "1"]] {
        let files = order.map(|it| PathBuf::from(data(&format!("cases/rotated/run.pcap{it}.gz"))));
        assert_eq!(report("openj9", &files), expected_table(data("tiny/server.log")));
    }
}

#[test]
fn many_files_of_any_format_are_one_capture() {
    let packets: Vec<_> = tiny().iter().flat_map(|packet| packet.split(1448)).collect();
    let write =
        |(index, packets): (usize, _)| [Style::pcap, Style::pcapng][index % 2](PLAIN, packets);
    let mut files: Vec<_> = packets.chunks(50).enumerate().map(write).collect();
    files.push(PLAIN.pcap(&[]));
    fastrand::Rng::with_seed(1).shuffle(&mut files);
    read_files(&files).assert_is_tiny();
}

#[test]
fn files_that_cover_the_same_time_are_merged() {
    let (queries, answers): (Vec<_>, Vec<_>) = tiny().into_iter().partition(Tcp::is_from_server);
    let reading = read_files(&[files::pcap(&queries), files::pcap(&answers)]);
    assert!(messages(&reading.rows) == messages(&tiny_trace()));
    assert_eq!(reading.snapshot.total, Reading::of(&tiny()).snapshot.total);

    let other_end = changed(&tiny(), |packet| packet.time_us += 70_000);
    let ends = [&other_end[..2000], &other_end[2000..], &tiny()[..900], &tiny()[900..]];
    read_files(&ends.map(files::pcap)).assert_is_tiny();
}

#[test]
fn a_missing_or_cut_file_among_several_shows() {
    let mut files: Vec<_> = tiny().chunks(200).map(files::pcap).collect();
    files.remove(1);
    files[5].pop();
    let reading = read_files(&files);
    assert!(reading.snapshot.lost(Loss::CaptureGaps) > 0);
    assert!(reading.notes().contains("run.pcap5 is cut short"), "{}", reading.notes());
}

#[test]
fn captures_joined_with_cat_are_read_to_the_end() {
    let other = Style { link: Link::Sll2, big_endian: true, nanoseconds: true, ..PLAIN };
    let packets = tiny();
    let parts: Vec<_> = packets.chunks(800).collect();
    let joined = [
        PLAIN.pcap(parts[0]),
        PLAIN.pcap(&[]),
        other.pcap(parts[1]),
        PLAIN.pcapng(parts[2]),
        PLAIN.pcap(&parts[3..].concat()),
    ];
    Reading::try_of(&joined.concat()).unwrap().assert_is_tiny();
}

#[test]
fn captures_joined_in_the_wrong_order_are_a_part() {
    let packets = tiny();
    let (earlier, later) = packets.split_at(100);
    let reading = Reading::try_of(&[later, earlier].map(files::pcap).concat()).unwrap();
    assert!(reading.rows.len() < 3181);
    assert!(reading.snapshot.why_partial().concat().contains("give rotated files one by one"));

    let last = earlier.iter().rfind(|packet| !packet.payload.is_empty()).unwrap().clone();
    let retransmitted = Reading::of(&[&later[..9], &[last], &later[9..]].concat());
    assert_eq!(retransmitted.snapshot.why_partial(), [""; 0]);
}

#[test]
fn a_capture_appended_to_one_that_was_cut_is_read() {
    let packets = tiny();
    let at = (1000..).find(|&at| packets[at].payload.len() > 1000).unwrap();
    for write in [Style::pcap, Style::pcapng] {
        let mut cut = write(PLAIN, &packets[..=at]);
        cut.truncate(cut.len() - 200);
        let reading = Reading::try_of(&[cut, write(PLAIN, &packets[at..])].concat()).unwrap();
        reading.assert_is_tiny();
        assert!(reading.notes().contains("where another begins"), "{}", reading.notes());
    }
}

fn compressed(bytes: &[u8], format: niffler::Format) -> Vec<u8> {
    let mut packed = Vec::new();
    let writer = niffler::get_writer(Box::new(&mut packed), format, niffler::Level::One);
    writer.unwrap().write_all(bytes).unwrap();
    packed
}

#[test]
fn any_input_may_be_compressed_and_joined_after_that() {
    let (folder, table) = (tempfile::tempdir().unwrap(), expected_table(data("tiny/server.log")));
    let halves = [&tiny()[..2000], &tiny()[2000..]].map(files::pcap);
    let log = fs::read(data("tiny/server.log")).unwrap();
    // A log keeps its sizes in any build.
    let logged = tables(&String::from_utf8_lossy(&log)).pop().unwrap();
    for format in [niffler::Format::Gzip, niffler::Format::Zstd, niffler::Format::Lzma] {
        let joined = halves.each_ref().map(|half| compressed(half, format)).concat();
        let cut = joined[..joined.len() * 3 / 4].to_vec();
        let paths = written(&folder, &[joined, compressed(&log, format), cut]);
        assert_eq!(report("openj9", &paths[..1]), table, "{format:?}");
        assert_eq!(report("openj9", &paths[1..2]), logged, "{format:?}");
        let daemon = |path| run(jitstatd().args(["--format", "openj9", "--capture"]).arg(path));
        assert_eq!(daemon(&paths[0]).success(), table, "{format:?}");
        assert!(daemon(&paths[2]).exited(0).stderr.contains("cut short"), "{format:?}");
    }
    let bzip2 = written(&folder, &[b"BZh91AY&SY".to_vec()]);
    run(jitstat().arg("report").args(bzip2)).refused("bzip2 -dc");
}

#[test]
fn a_capture_that_was_saved_wrongly_is_refused_with_the_cause() {
    let through_a_terminal =
        |bytes: &[u8]| Vec::from_iter(bytes.split(|&byte| byte == b'\n')).join(&b"\r\n"[..]);
    let (pcap, pcapng) = (unpacked(data("tiny/capture.pcap.gz")), PLAIN.pcapng(&tiny()));
    let with_stderr = [&b"tcpdump: listening on lo, link-type EN10MB\n"[..], &pcap].concat();
    let cases = [
        (through_a_terminal(&pcap), "without -t"),
        (through_a_terminal(&pcapng), "without -t"),
        (through_a_terminal(&with_stderr), "without -t"),
        (with_stderr, "without 2>&1"),
        (fs::read(data("tcpdump-text.txt")).unwrap(), "with -w"),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (file, fix) in cases {
        let path = written(&folder, &[file]);
        run(jitstat().arg("report").args(&path)).refused(fix);
        run(jitstatd().arg("--capture").args(&path)).refused(fix);
    }
}

#[test]
fn a_capture_that_starts_mid_run_has_one_name_for_each_type() {
    let folder = tempfile::tempdir().unwrap();
    let path = written(&folder, &[files::pcap(&tiny()[10..])]);
    let text = run(jitstat().args(["report", "--full"]).args(&path)).success();
    assert!(text.contains("Slowest compilations") && !text.contains("#0"), "{text}");
}

#[test]
fn a_load_balancers_proxy_header_is_passed_over() {
    let line = b"PROXY TCP4 192.0.2.9 192.0.2.1 40000 38400\r\n".to_vec();
    let binary = [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c"[..], &[9; 12]].concat();
    for (header, is_apart) in [(&line, false), (&line, true), (&binary, false), (&binary, true)] {
        let (mut packets, mut begun) = (Vec::new(), Vec::new());
        for mut packet in tiny() {
            if begun.contains(&packet.client_port()) {
                packet.renumber(header.len() as u32, 0);
            } else if !packet.payload.is_empty() {
                begun.push(packet.client_port());
                let first = if is_apart { header.len() } else { usize::MAX };
                packet.payload.splice(..0, header.iter().copied());
                if let Some(rest) = packet.payload.get(first..).map(<[u8]>::to_vec) {
                    packets.push(Tcp { payload: header.clone(), ..packet.clone() });
                    packet.renumber(header.len() as u32, 0);
                    packet.payload = rest;
                }
            }
            packets.push(packet);
        }
        Reading::of(&packets).assert_is_tiny();
    }
}

#[test]
fn an_archive_or_an_empty_file_gets_its_cause_and_no_advice_for_logs() {
    let (folder, pcap) = (tempfile::tempdir().unwrap(), unpacked(data("tiny/capture.pcap.gz")));
    let mut tar = [b"run.pcap".to_vec(), vec![0; 1528], pcap.clone()].concat();
    tar[257..262].copy_from_slice(b"ustar");
    // A log beside the capture would give a table of its own.
    tar.extend(fs::read(data("tiny/server.log")).unwrap());
    for (file, cause) in [
        (compressed(&tar, niffler::Format::Gzip), "tar archive"),
        (tar, "tar archive"),
        (Vec::new(), "is empty"),
    ] {
        let path = written(&folder, &[file]);
        for refusal in
            [run(jitstat().arg("report").args(&path)), run(jitstatd().arg("--capture").args(&path))]
        {
            assert!(!refusal.refused(cause).stderr.contains("TR_Print"));
        }
    }
    // pzstd puts a frame that is to be skipped before each of its own.
    let frame = compressed(&pcap, niffler::Format::Zstd);
    let skipped = [0x184d_2a50, 4, frame.len() as u32].map(u32::to_le_bytes).concat();
    let path = written(&folder, &[[skipped, frame].concat()]);
    assert_eq!(report("openj9", &path), expected_table(data("tiny/server.log")));
}
