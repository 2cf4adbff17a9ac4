//! Repeats, disorder, gaps and the ends of connections.

use std::collections::HashMap;

use jitstat_core::catalog::Outcome;
use jitstat_core::snapshot::Loss;

use super::files::PLAIN;
use super::packets::{ACK, FIN, RST, SYN};
use super::*;
use crate::support::{jitstatd, run};

fn in_ethernet_pieces() -> Vec<Tcp> {
    tiny().iter().flat_map(|packet| packet.split(1448)).collect()
}

/// Makes every direction's sequence numbers wrap after `bytes`.
fn wrap_after(bytes: u32, packets: &mut [Tcp]) {
    let starts = packets.iter().filter(|it| it.flags & SYN != 0);
    let starts: HashMap<_, _> = starts.map(|it| ((it.from, it.to), it.sequence)).collect();
    for packet in packets {
        let shifted = |number: u32, ends| number.wrapping_sub(starts[&ends]).wrapping_sub(bytes);
        packet.sequence = shifted(packet.sequence, (packet.from, packet.to));
        packet.ack = shifted(packet.ack, (packet.to, packet.from));
    }
}

fn ended(reading: &Reading, outcome: Outcome) -> u64 {
    let compilations = reading.snapshot.total.compilations.as_ref().unwrap();
    compilations.ended_where(|its, _| its == outcome).count
}

#[test]
fn a_wrap_a_repeat_and_a_swap_change_nothing() {
    let mut packets = in_ethernet_pieces();
    wrap_after(3000, &mut packets);
    assert!(packets[5].sequence > packets[6].sequence && packets[7].payload.len() == 1448);
    packets.swap(5, 6);
    packets.insert(8, packets[4].clone());
    Reading::of(&packets).assert_is_tiny();
}

#[test]
fn any_splitting_repeating_and_shuffling_counts_each_message_once() {
    let exact = Reading::of(&tiny());
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut packets = Vec::new();
        for packet in tiny() {
            // A repeat may be cut differently from the original.
            for _ in 0..random.usize(1..=2) {
                packets.extend(packet.split(random.usize(1..=packet.payload.len().max(1)).max(9)));
            }
        }
        wrap_after(random.u32(..20_000), &mut packets);
        let handshakes = |it: &Tcp| it.flags & (SYN | RST) != 0;
        for run in packets.split_mut(handshakes) {
            // The handshake's last packet is what shows that acknowledgements can be believed.
            let rest = run.get_mut(1..).unwrap_or_default();
            rest.chunks_mut(random.usize(2..20)).for_each(|chunk| random.shuffle(chunk));
        }
        let reading = Reading::of(&packets);
        assert!(messages(&reading.rows) == messages(&tiny_trace()), "seed {seed}");
        assert_eq!(reading.losses(), [], "seed {seed}");
        assert_eq!(reading.snapshot.total.compilations, exact.snapshot.total.compilations);
    }
}

#[test]
fn acknowledgements_that_are_filler_are_ignored() {
    let mut packets = tiny();
    wrap_after(3000, &mut packets);
    packets.iter_mut().filter(|it| it.flags & SYN == 0).for_each(|packet| packet.ack = 0);
    Reading::of(&packets).assert_is_tiny();
}

#[test]
fn packets_seen_on_two_interfaces_count_once() {
    let packets = tiny();
    for run in [1, 50, packets.len()] {
        let mut file = [PLAIN.section(), PLAIN.interface(1), PLAIN.interface(1)].concat();
        for (interface, run) in packets.chunks(run).flat_map(|run| [(0, run), (1, run)]) {
            run.iter().for_each(|packet| file.extend(PLAIN.packet_block(interface, packet)));
        }
        Reading::try_of(&file).unwrap().assert_is_tiny();
    }
}

#[test]
fn keep_alive_probes_are_no_data() {
    let mut packets = Vec::new();
    for packet in tiny() {
        if !packet.payload.is_empty() {
            let sequence = packet.sequence.wrapping_sub(1);
            packets.extend([vec![], vec![0xee]].map(|payload| Tcp {
                sequence,
                payload,
                ..packet.clone()
            }));
        }
        packets.push(packet);
    }
    Reading::of(&packets).assert_is_tiny();
}

#[test]
fn a_port_may_be_used_again_even_if_its_close_and_handshake_were_missed() {
    let twice = messages(&[tiny_trace(), tiny_trace()].concat());
    for (shift, unseen) in [(5000, 0), (5000, FIN | RST), (3 << 30, SYN | FIN | RST)] {
        let again = changed(&from_another_jvm(&tiny(), 1), |packet| packet.renumber(shift, shift));
        let mut packets = [tiny(), again].concat();
        packets.retain(|packet| packet.flags & unseen == 0);
        let reading = Reading::of(&packets);
        assert!(messages(&reading.rows) == twice, "{shift}, {unseen}");
        assert_eq!(reading.losses(), []);
    }
}

#[test]
fn dropped_packets_cost_only_the_messages_whose_header_they_held() {
    let (mut kept, mut expected) = (Vec::new(), tiny_trace());
    let (mut gap_bytes, mut undecoded, mut lost) = (0, 0, 0);
    let mut random = fastrand::Rng::with_seed(1);
    for (index, packet) in tiny().into_iter().enumerate() {
        let (mut pieces, length) = (packet.split(1448), packet.payload.len() as u32);
        let is_one_frame = packet.payload.starts_with(&length.to_le_bytes());
        if is_one_frame && index > 4 && (index % 40 == 0 || (pieces.len() > 2 && random.bool())) {
            let dropped = random.usize(..pieces.len());
            let missing = pieces.remove(dropped).payload.len() as u64;
            gap_bytes += missing;
            if dropped == 0 {
                undecoded += u64::from(length) - missing;
                lost += 1;
                let time_us = packet.time_us - kept.get(3).map_or(0, |it: &Tcp| it.time_us);
                expected.retain(|row| (row.time_us, row.message.2) != (Some(time_us), length));
            }
        }
        kept.extend(pieces);
    }
    assert!(lost > 50 && undecoded > 0 && expected.len() + lost == 3181);
    let reading = Reading::of(&kept);
    assert!(messages(&reading.rows) == messages(&expected));
    assert_eq!(reading.snapshot.lost(Loss::CaptureGapBytes), gap_bytes);
    assert_eq!(reading.snapshot.lost(Loss::UndecodedBytes), undecoded);
}

#[test]
fn dropped_packets_invent_no_outcome_and_no_time_and_their_trace_is_a_part() {
    let is = |packet: &Tcp, from_server: bool, id: u8| {
        packet.is_from_server() == from_server && packet.payload.get(12..14) == Some(&[id, 0])
    };
    let packets = tiny();
    let code = packets.iter().position(|packet| is(packet, true, 0)).unwrap();
    let follows = |it: &Tcp| it.has_uid() && it.client_port() == packets[code].client_port();
    let request = code + packets[code..].iter().position(follows).unwrap();
    // The first compilation's end alone, and with the request of the second.
    for (dropped, requested, timed) in [(vec![code], 93, 91), (vec![request, code], 92, 90)] {
        let mut packets = packets.clone();
        dropped.iter().for_each(|&index| drop(packets.remove(index)));
        let reading = Reading::of(&packets);
        assert_eq!(ended(&reading, Outcome::ConnectionLost), 0);
        let compilations = reading.snapshot.total.compilations.unwrap();
        let code = compilations.ended_where(|outcome, _| outcome == Outcome::Code);
        assert_eq!((compilations.requests(), code.count), (requested, 91));
        assert_eq!(code.duration_us.count, timed);

        let folder = tempfile::tempdir().unwrap();
        let [capture, trace] = ["run.pcap", "run.tsv"].map(|name| folder.path().join(name));
        std::fs::write(&capture, files::pcap(&packets)).unwrap();
        run(jitstatd().arg("--capture").arg(capture).arg("--record").arg(&trace)).success();
        let recorded = crate::traces::read(std::fs::read(trace).unwrap()).unwrap();
        assert!(recorded.why_partial().concat().contains("a capture with gaps"));
    }
}

#[test]
fn a_capture_may_start_anywhere() {
    let (packets, trace) = (in_ethernet_pieces(), tiny_trace());
    for start in (5..packets.len() / 2).step_by(97) {
        let reading = Reading::of(&packets[start..]);
        let sizes = |rows: &[SeenRow]| rows.iter().map(|row| row.message.2).collect::<Vec<_>>();
        assert!(sizes(&trace).ends_with(&sizes(&reading.rows)), "from {start}");
        let counted: u64 = reading.rows.iter().map(|row| u64::from(row.message.2)).sum();
        let captured: u64 = packets[start..].iter().map(|it| it.payload.len() as u64).sum();
        let undecoded = reading.snapshot.lost(Loss::UndecodedBytes);
        assert_eq!(counted + undecoded, captured);
        let cut = trace[trace.len() - reading.rows.len() - 1].message.2;
        assert!(undecoded < cut.into(), "from {start}");
        assert!(reading.notes().contains("middle of a connection"));
    }
}

#[test]
fn one_direction_alone_gives_its_table() {
    for sender in ["client", "server"] {
        let mut packets = tiny();
        packets.retain(|packet| packet.is_from_server() == (sender == "server"));
        let reading = Reading::of(&packets);
        let sent = tiny_trace().into_iter().filter(|row| row.message.0 == sender);
        let sizes = |mut rows: Vec<SeenRow>| {
            rows.sort_by_key(|row| row.connection);
            Vec::from_iter(rows.iter().map(|row| row.message.2))
        };
        assert!(sizes(reading.rows.clone()) == sizes(sent.collect()));
        assert_eq!(reading.losses(), []);
        assert!(reading.notes().contains("no packet from a "));
        let total = reading.snapshot.total;
        let known = (total.from_client.is_some(), total.from_server.is_some());
        assert_eq!(known, (sender == "client", sender == "server"));
    }
}

#[test]
fn a_compilation_is_lost_at_a_close_but_not_at_the_end_of_the_capture() {
    let packets = &tiny()[..20];
    let last = packets.iter().rfind(|packet| !packet.payload.is_empty()).unwrap();
    let sequence = last.sequence + last.payload.len() as u32;
    for (flags, lost) in [(ACK, 0), (ACK | FIN, 1), (RST, 1)] {
        let closing = Tcp { flags, sequence, payload: Vec::new(), ..last.clone() };
        let reading = Reading::of(&[packets, &[closing]].concat());
        assert_eq!(ended(&reading, Outcome::ConnectionLost), lost);
        assert_eq!(reading.snapshot.total.compilations.unwrap().in_flight, 1 - lost);
    }
}

#[test]
fn packets_behind_a_gap_wait_up_to_the_limit() {
    // The request's second piece comes after 2,000 more, as if retransmitted.
    let handshake = &tiny()[..4];
    let mut request = handshake[3].clone();
    request.payload.resize(2002 * 1448, 0);
    request.payload[..4].copy_from_slice(&(2002 * 1448u32).to_le_bytes());
    let mut pieces = request.split(1448);
    pieces[1..].rotate_left(1);
    let file = files::pcap(&[&handshake[..3], &pieces].concat());
    for (reassembly_bytes, gaps) in [(3300 << 10, 0), (100 << 10, 1)] {
        let options = CaptureOptions { reassembly_bytes, ..CaptureOptions::default() };
        let memory = allocation_counter::measure(|| {
            let reading = Reading::with(&file, &options, Limits::default()).unwrap();
            assert_eq!((reading.rows.len(), reading.snapshot.lost(Loss::CaptureGaps)), (1, gaps));
        });
        assert!(memory.bytes_max < reassembly_bytes + (1 << 20), "{memory:?}");
    }
}

#[test]
fn a_flood_of_connections_pushes_out_none_that_speaks() {
    let mut packets = tiny();
    let syn = packets[0].clone();
    let flood = (0..60_000u32).map(|index| Tcp {
        from: (std::net::Ipv4Addr::from_bits(0x0a00_0000 + index), 5000).into(),
        to: (syn.to.ip(), if index % 2 == 0 { 38400 } else { index as u16 }).into(),
        ..syn.clone()
    });
    packets.splice(100..100, flood);
    let (file, limits) = (files::pcap(&packets), Limits { connections: 100, ..Limits::default() });
    let [flooded, calm] = [file, files::pcap(&tiny())].map(|file| {
        let read =
            || Reading::with(&file, &CaptureOptions::default(), limits).unwrap().assert_is_tiny();
        allocation_counter::measure(read).bytes_max
    });
    assert!(flooded < calm + (4 << 20), "{flooded} bytes, against {calm}");
}

#[test]
fn connections_past_the_limit_are_forgotten_and_picked_up_again() {
    let first = &tiny()[..40];
    let on_port = |packet: &Tcp, port| {
        let mut packet = packet.clone();
        packet.change_ends(|end| end.set_port(if end.port() == 38400 { 38400 } else { port }));
        packet.renumber(u32::from(port) << 27, u32::from(port) << 27);
        packet.ip_id = port;
        from_another_jvm(&[packet], port as u8).remove(0)
    };
    let packets: Vec<_> =
        first.iter().flat_map(|packet| (1000..1020).map(|port| on_port(packet, port))).collect();
    let each = Reading::of(first).rows.len();
    for (connections, forgets) in [(20, false), (4, true)] {
        let limits = Limits { connections, ..Limits::default() };
        let reading =
            Reading::with(&files::pcap(&packets), &CaptureOptions::default(), limits).unwrap();
        assert_eq!(reading.rows.len(), 20 * each);
        assert_eq!(reading.snapshot.lost(Loss::ForgottenConnections) > 0, forgets);
    }
}
