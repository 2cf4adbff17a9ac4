//! TLS without keys: the two recordings, and `tiny` as it would be under TLS.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::net::SocketAddr;

use jitstat_core::observation::Sender;
use jitstat_core::snapshot::{Loss, SIZES_MEASURED};

use super::files::{PLAIN, Style};
use super::finding::connection;
use super::*;
use crate::inspect::recording::{parse, report, words};
use crate::support::{jitstat, jitstatd, run};

/// Messages and bytes from the client, and from the server.
pub type Totals = [(u64, u64); 2];

/// From the tables that the JVMs printed.
const RECORDINGS: [(&str, Totals); 2] = [
    ("tls", [(2976, 2_654_284), (2974, 425_732)]),
    ("tls-1.2", [(1183, 1_153_252), (1178, 183_940)]),
];

pub fn totals(snapshot: &Snapshot) -> Totals {
    Sender::BOTH.map(|sender| {
        let table = snapshot.total.table(Some(sender)).unwrap();
        (table.count_of("(encrypted)"), table.bytes.unwrap())
    })
}

pub fn totals_of(rows: &[SeenRow]) -> Totals {
    ["client", "server"].map(|sender| {
        let sizes = rows.iter().filter(|row| row.message.0 == sender).map(|row| row.message.2);
        (sizes.clone().count() as u64, sizes.map(u64::from).sum())
    })
}

fn capture_of(name: &str) -> String {
    data(&format!("{name}/capture.pcap.gz"))
}

fn recorded(name: &str) -> Vec<Tcp> {
    files::parse(&unpacked(capture_of(name)))
}

fn cut(packets: &[Tcp], snap_length: usize) -> Reading {
    Reading::try_of(&Style { snap_length, ..PLAIN }.pcap(packets)).unwrap()
}

/// As on Ethernet, where a record starts in the middle of the packet that ends the one before.
fn resegmented(packets: &[Tcp]) -> Vec<Tcp> {
    let mut joined = Vec::<Tcp>::new();
    for packet in packets.iter().filter(|it| !it.payload.is_empty() || it.flags & 7 != 0) {
        let is_next = |last: &&mut Tcp| {
            let end = last.sequence.wrapping_add(last.payload.len() as u32);
            (last.from, end, last.flags & 7) == (packet.from, packet.sequence, packet.flags & 7)
        };
        // The client sends its Finished at once.
        let is_finished = |last: &&mut Tcp| last.payload.first() == Some(&20);
        match joined.last_mut().filter(is_next).filter(|last| !is_finished(last)) {
            Some(last) => last.payload.extend(&packet.payload),
            None => joined.push(packet.clone()),
        }
    }
    joined.iter().flat_map(|packet| packet.split(1448)).collect()
}

#[test]
fn the_recordings_give_their_totals_in_any_segments_and_with_a_short_snap_length() {
    for (name, expected) in RECORDINGS {
        let packets = recorded(name);
        let whole = Reading::of(&packets);
        let split = Vec::from_iter(packets.iter().flat_map(|packet| packet.split(1001)));
        for packets in [resegmented(&packets), split, packets] {
            for snap_length in [80, 96, 256, 322, 65_535] {
                let reading = cut(&packets, snap_length);
                assert_eq!(totals(&reading.snapshot), expected, "{name}, -s {snap_length}");
                assert!(messages(&reading.rows) == messages(&whole.rows));
                assert_eq!((reading.losses(), reading.notes()), (vec![], String::new()));
            }
        }
    }
}

/// How many of `whole` are not in `part`, all of which must be in it.
#[track_caller]
fn left_out(part: &Reading, whole: &Reading) -> u64 {
    let mut left = BTreeMap::<_, u64>::new();
    for row in &whole.rows {
        *left.entry(&row.message).or_default() += 1;
    }
    for row in &part.rows {
        let count = left.get_mut(&row.message).filter(|count| **count > 0);
        *count.unwrap_or_else(|| panic!("{row:?} was never sent")) -= 1;
    }
    left.values().sum()
}

#[test]
fn a_connection_older_than_the_capture_is_sized_from_its_next_message() {
    for (name, _) in RECORDINGS {
        let packets = &resegmented(&recorded(name))[..300];
        let whole = Reading::of(packets);
        let mut missed = 0;
        for start in 8..120 {
            let mut late = cut(&packets[start..], 256);
            // A capture that starts with a message's second record cannot tell that it does.
            let size = late.rows[0].message.2;
            if whole
                .rows
                .iter()
                .any(|row| row.message.2 > size && row.message.2 % 16_384 == size % 16_384)
            {
                late.rows.remove(0);
            }
            let was_missed = std::mem::replace(&mut missed, left_out(&late, &whole));
            assert!(missed <= was_missed + 2, "{name} from packet {start}");
        }
        assert!((10..100).contains(&missed), "{missed}");
    }
}

#[test]
fn a_lost_packet_gives_no_wrong_size_and_what_it_hides_is_counted() {
    for (name, _) in RECORDINGS {
        let packets = &resegmented(&recorded(name))[..300];
        let (whole, mut unsized_in_all) = (Reading::of(packets), 0);
        for lost in (2..150).filter(|&index| !packets[index].payload.is_empty()) {
            let reading = cut(&[&packets[..lost], &packets[lost + 1..]].concat(), 256);
            let (missing, counted) =
                (left_out(&reading, &whole), reading.snapshot.lost(Loss::UnsizedMessages));
            assert!(missing <= counted && counted <= 2, "{name}, {lost}: {missing}, {counted}");
            assert_eq!(reading.snapshot.lost(Loss::CaptureGaps), 1);
            unsized_in_all += counted;
        }
        assert!(unsized_in_all > 20);
    }
}

#[test]
fn one_direction_alone_gives_its_sizes() {
    for (name, expected) in RECORDINGS {
        for (side, sender) in Sender::BOTH.into_iter().enumerate() {
            let mut packets = recorded(name);
            packets.retain(|packet| packet.is_from_server() == (sender == Sender::Server));
            let reading = Reading::of(&packets);
            assert_eq!(totals_of(&reading.rows)[side], expected[side], "{name}, {sender}");
            assert_eq!(reading.snapshot.total.table(Some(sender.peer())), None);
        }
    }
}

/// `tiny` under TLS 1.3, without handshakes, between two other hosts and `delay_us` later. Each end
/// of a mesh sends a `greeting` of so many bytes, and a proxy cuts `records` as it reads.
fn tiny_encrypted(hosts: [[u8; 4]; 2], delay_us: i64, greeting: usize, records: usize) -> Vec<Tcp> {
    let (mut packets, mut added) = (tiny(), HashMap::<(u16, bool), u32>::new());
    for packet in &mut packets {
        let ours = (packet.client_port(), packet.is_from_server());
        let before = [ours, (ours.0, !ours.1)].map(|key| added.get(&key).copied().unwrap_or(0));
        let greets = before[0] == 0 && !packet.payload.is_empty() && greeting > 0;
        let texts = greets.then_some(greeting).into_iter();
        let record = |text: usize| {
            let length = text + 17;
            [vec![23, 3, 3, (length >> 8) as u8, length as u8], vec![0; length]].concat()
        };
        let texts = Vec::from_iter(texts.chain(packet.payload.chunks(records).map(<[u8]>::len)));
        let payload = Vec::from_iter(texts.into_iter().flat_map(record));
        *added.entry(ours).or_default() += (payload.len() - packet.payload.len()) as u32;
        packet.payload = payload;
        packet.sequence = packet.sequence.wrapping_add(before[0]);
        packet.ack = packet.ack.wrapping_add(before[1]);
        packet.renumber(0x1357_9bdf * u32::from(hosts[0][3] % 8), 0x2468_ace0);
        packet.change_ends(|end| {
            let (host, port) =
                if end.port() == 38400 { (1, 38400) } else { (0, end.port() - 9000) };
            *end = SocketAddr::from((hosts[host], port));
        });
        packet.time_us = packet.time_us.saturating_add_signed(delay_us);
        packet.clock = None;
    }
    packets.iter().flat_map(|packet| packet.split(60_000)).collect()
}

const POD_A: [u8; 4] = [10, 0, 0, 1];
const POD_B: [u8; 4] = [10, 0, 0, 2];
const POD_C: [u8; 4] = [10, 0, 0, 3];
const POD_D: [u8; 4] = [10, 0, 0, 4];

fn between(client: [u8; 4], server: [u8; 4], packets: &[Tcp]) -> Vec<Tcp> {
    changed(packets, |packet| {
        packet.change_ends(|end| {
            end.set_ip(if end.port() == 38400 { server } else { client }.into())
        });
    })
}

#[test]
fn a_mesh_counts_once_and_loses_nothing_on_either_side() {
    let at_the_client = between(POD_A, [10, 96, 0, 7], &tiny());
    for (plain, delay_us) in [(tiny(), -40), (at_the_client, 40), (tiny(), 2000), (tiny(), -2000)] {
        for (greeting, records) in [(0, 16_384), (1110, 4000)] {
            let encrypted = tiny_encrypted([POD_A, POD_B], delay_us, greeting, records);
            let reading = cut(&merged(&[&plain, &encrypted]), 256);
            reading.assert_is_tiny();
            assert_eq!(reading.notes(), "");
        }
    }
}

#[test]
fn a_proxy_with_two_addresses_shows_in_the_order_of_its_legs() {
    let plain = between(POD_C, POD_D, &tiny());
    for delay_us in [-3, 3] {
        let encrypted = changed(&tiny_encrypted([POD_A, POD_B], 0, 0, 16_384), |packet| {
            let delay_us = if packet.is_from_server() { -delay_us } else { delay_us };
            packet.time_us = packet.time_us.saturating_add_signed(delay_us);
        });
        Reading::of(&merged(&[&plain, &encrypted])).assert_is_tiny();
    }
}

#[test]
fn a_proxy_that_passes_tls_on_counts_once_and_two_jvms_that_run_alike_twice() {
    let first = tiny_encrypted([POD_A, POD_B], 0, 0, 16_384);
    let once = totals(&Reading::of(&first).snapshot);
    assert_eq!(once.map(|(_, bytes)| bytes), totals_of(&tiny_trace()).map(|(_, bytes)| bytes));
    for (hosts, times) in [([POD_B, POD_C], 1), ([POD_C, POD_B], 2), ([POD_C, POD_D], 2)] {
        let reading = Reading::of(&merged(&[&first, &tiny_encrypted(hosts, 30, 0, 16_384)]));
        assert_eq!(
            totals(&reading.snapshot),
            once.map(|(a, b)| (a * times, b * times)),
            "{hosts:?}"
        );
        assert_eq!(reading.snapshot.clients.len() as u64, times);
    }
}

/// `tiny` beside the recording `tls`, from the same host and at the same time.
fn mixed() -> Vec<Tcp> {
    let (plain, encrypted) = (tiny(), recorded("tls"));
    let shift = encrypted[0].time_us - plain[0].time_us;
    merged(&[&plain, &changed(&encrypted, |packet| packet.time_us -= shift)])
}

#[test]
fn other_plain_traffic_is_counted_beside_it_and_keeps_its_figures_per_compilation() {
    let far = [between(POD_C, POD_D, &tiny()), tiny_encrypted([POD_A, POD_B], 40, 0, 16_384)];
    assert!(Reading::of(&merged(&[&far[0], &far[1]])).snapshot.total.messages() >= 2 * 3181);

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, files::pcap(&mixed())).unwrap();
    let summary = words(&report(&[file.path().to_str().unwrap()]));
    assert!(summary.contains("total waits of 5,950 of the 9,131 messages"), "{summary}");
    assert!(summary.contains("17.1 messages and 16.7 KiB per compilation"), "{summary}");
    let table = parse(&report(&["--format", "csv", file.path().to_str().unwrap()]));
    assert_eq!([&table[1][1], &table[1][2], &table[1][11]], ["(encrypted)", "2976", ""]);
}

#[test]
fn another_protocol_under_tls_gives_no_messages() {
    let mut random = fastrand::Rng::with_seed(7);
    let record =
        |length: u16| [&[23, 3, 3][..], &length.to_be_bytes(), &vec![9; length.into()]].concat();
    let records = Vec::from_iter((0..200).map(|_| record(random.u16(60..900))));
    let https = connection(50_000, 38400, &Vec::from_iter(records.iter().map(Vec::as_slice)));
    let reading = Reading::of(&[&https[2..], &tiny()].concat());
    assert!(messages(&reading.rows) == messages(&tiny_trace()));
    assert_eq!(reading.losses(), [("undecoded_connections", 1)]);
    assert!(reading.notes().contains("another protocol, or a CBC cipher"));
}

#[test]
fn plain_bytecode_that_looks_like_a_record_is_no_tls() {
    let with = |bytecode: &[u8]| {
        let mut packets = tiny();
        let mut pieces = packets[3].split(1448);
        pieces[2].payload[..bytecode.len()].copy_from_slice(bytecode);
        packets.splice(3..4, pieces);
        packets
    };
    Reading::of(&with(&[0x17, 3, 3, 0, 40])).assert_is_tiny();
    // iload 3, iconst_1, bipush 100: a capture that starts late may see that first.
    let late = Reading::of(&with(&[0x15, 3, 4, 0x10, 0x64])[4..]);
    assert_eq!(late.rows.len(), tiny_trace().len() - 1);
}

#[test]
fn a_server_on_another_port_needs_that_port() {
    let moved = changed(&recorded("tls-1.2"), |packet| {
        packet.change_ends(|end| end.set_port(if end.port() == 38400 { 9999 } else { end.port() }));
    });
    let error = Reading::try_of(&files::pcap(&moved)).unwrap_err().to_string();
    assert!(error.contains("of TLS") && error.contains("--capture-port"), "{error}");
    let options = CaptureOptions { ports: vec![9999], ..CaptureOptions::default() };
    let reading = Reading::with(&files::pcap(&moved), &options, Limits::default()).unwrap();
    assert_eq!(totals(&reading.snapshot), RECORDINGS[1].1);
}

#[test]
fn the_report_says_once_what_is_unknown_and_shows_none_of_it() {
    let summary = report(&["--inspect", &capture_of("tls")]);
    let (top, tables) = summary.split_once("\n\n").unwrap();
    assert!(words(top).contains("types, compilations and total waits; to see them, use the relay"));
    for word in ["TLS", "relay", "compil", "wait", "/comp"] {
        assert!(!tables.contains(word), "{word}: {tables}");
    }
    assert_eq!(tables.contains("not measured"), !SIZES_MEASURED, "{tables}");
    let clients =
        run(jitstat().args(["report", "--by", "client", "--format", "csv", &capture_of("tls")]));
    assert!(clients.stderr.contains("--relay"), "{}", clients.stderr);
    assert!(clients.success().ends_with("\n1,,127.0.0.1,,,5950,3080016,\n"));
}

#[test]
fn each_address_has_histograms_and_the_median_is_that_of_the_packets() {
    let packets = recorded("tls-1.2");
    let (mut asked, mut gaps) = (HashMap::new(), Vec::new());
    for packet in packets.iter().filter(|packet| packet.payload.first() == Some(&23)) {
        let since =
            asked.insert(packet.client_port(), packet.is_from_server().then_some(packet.time_us));
        gaps.extend(
            since.flatten().filter(|_| !packet.is_from_server()).map(|it| packet.time_us - it),
        );
    }
    gaps.sort_unstable();
    let other = changed(&between(POD_A, [127, 0, 0, 1], &packets), |packet| {
        packet.renumber(1 << 30, 1 << 29);
        packet.clock = None;
    });
    let Snapshot { total, clients, .. } = Reading::of(&merged(&[&packets, &other])).snapshot;
    let addresses =
        Vec::from_iter(clients.iter().map(|it| (it.address.as_deref().unwrap(), it.uid)));
    assert_eq!(addresses, [("127.0.0.1", None), ("10.0.0.1", None)]);
    for tally in [&total, &clients[0].tally, &clients[1].tally] {
        let median = tally.encrypted_round_trip_us.percentile(50);
        assert_eq!(median, SIZES_MEASURED.then(|| gaps[gaps.len().div_ceil(2) - 1]));
        for (_, table) in tally.tables() {
            let median = table.types["(encrypted)"].sizes().and_then(|sizes| sizes.percentile(50));
            assert_eq!(median, SIZES_MEASURED.then_some(56));
        }
        assert_eq!((&tally.compilations, &tally.timing), (&None, &None));
    }
}

#[test]
fn it_survives_a_trace_a_cut_a_merge_and_a_subtraction() {
    let (folder, capture) = (tempfile::tempdir().unwrap(), capture_of("tls"));
    let path = |name: &str| folder.path().join(name).display().to_string();
    let csv = |arguments: &[&str]| report(&[arguments, &["--format", "csv"]].concat());
    let save = |name: &str, flags: &[&str]| {
        fs::write(path(name), report(&[flags, &["--format", "json", &capture]].concat())).unwrap();
        path(name)
    };
    run(jitstatd().args(["--capture", &capture, "--record", &path("trace")])).success();
    assert_eq!(csv(&[&path("trace")]), csv(&[&capture]));
    assert!(!report(&[&path("trace")]).contains("roles"));

    let [early, late] =
        [("early", "--to"), ("late", "--from")].map(|(name, flag)| save(name, &[flag, "1s"]));
    run(jitstat().args(["merge", &early, &late, "-o", &path("sum")])).success();
    assert_eq!(csv(&["--by", "client", &path("sum")]), csv(&["--by", "client", &capture]));
    let snapshot = |arguments: &[&str]| -> Snapshot {
        serde_json::from_str(&report(&[arguments, &["--format", "json"]].concat())).unwrap()
    };
    let interval = snapshot(&["--since", &early, &save("whole", &[])]);
    assert_eq!(totals(&interval), totals(&snapshot(&[&late])));
    assert!(
        interval.total.compilations.is_none() && interval.total.encrypted_round_trip_us.count > 100
    );
}

#[test]
fn a_diff_takes_no_type_for_gone_and_a_gate_cannot_judge() {
    let runs = [capture_of("tiny"), capture_of("tls")];
    let csv = run(jitstat().args(["diff", "--format", "csv"]).args(&runs)).exited(0);
    assert!(csv.stderr.contains("TLS hides"), "{}", csv.stderr);
    assert!(!csv.stdout.contains("gone") && !csv.stdout.contains(",new"), "{}", csv.stdout);
    run(jitstat().args(["diff", "--fail-over", "5%"]).args(&runs)).exited(2);
}
