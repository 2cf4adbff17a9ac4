//! What packets show of a server's health: the recordings, and `tiny` with trouble put into it.

use std::io::Write;
use std::net::SocketAddr;

use jitstat_core::report::view::health;
use jitstat_core::snapshot::{TcpCounts, Trouble};

use super::finding::connection;
use super::packets::{ACK, FIN, RST, SYN};
use super::*;
use crate::support::eventually;

const SECOND: u64 = 1_000_000;

impl Reading {
    /// Each finding's kind and server.
    fn findings(&self) -> Vec<String> {
        let findings = health::findings(&self.snapshot).into_iter();
        findings.map(|it| format!("{} {}", it.kind, it.server.unwrap_or_default())).collect()
    }

    fn troubles(&self) -> Vec<Trouble> {
        self.snapshot.health.iter().flat_map(|it| &it.incidents).map(|it| it.trouble).collect()
    }

    fn tcp(&self) -> TcpCounts {
        self.snapshot.health.as_ref().unwrap().tcp
    }
}

fn tls() -> Vec<Tcp> {
    files::parse(&unpacked(data("tls/capture.pcap.gz")))
}

/// The places of the packets with a payload that one end sent.
fn payloads(packets: &[Tcp], of_server: bool) -> impl Iterator<Item = usize> {
    let is_wanted = move |it: &Tcp| it.is_from_server() == of_server && !it.payload.is_empty();
    (0..packets.len()).filter(move |&place| is_wanted(&packets[place]))
}

fn paused_before(place: usize, pause_us: u64, packets: &[Tcp]) -> Vec<Tcp> {
    [packets[..place].to_vec(), changed(&packets[place..], |it| it.time_us += pause_us)].concat()
}

fn to_server(host: [u8; 4], packets: &[Tcp]) -> Vec<Tcp> {
    let moved = |end: &mut SocketAddr| {
        if end.port() == 38400 {
            end.set_ip(host.into());
        }
    };
    changed(packets, |packet| packet.change_ends(moved))
}

/// Each packet on both sides of the NAT from 10.96.0.1 to `server`, in the order of its way.
fn behind_nat(server: [u8; 4], packets: &[Tcp]) -> Vec<Tcp> {
    let sides = to_server([10, 96, 0, 1], packets).into_iter().zip(to_server(server, packets));
    let in_order = |(outer, inner): (Tcp, Tcp)| {
        if outer.is_from_server() { [inner, outer] } else { [outer, inner] }
    };
    sides.flat_map(in_order).collect()
}

#[test]
fn a_stall_takes_ten_seconds_with_or_without_tls_and_even_in_its_handshake() {
    for packets in [tiny(), tls()] {
        for answer in [0, 700].map(|n| payloads(&packets, true).nth(n).unwrap()) {
            let paused = |pause_us| Reading::of(&paused_before(answer, pause_us, &packets));
            assert_eq!(paused(10 * SECOND).findings(), ["stalled 127.0.0.1:38400"]);
            assert_eq!(paused(9 * SECOND).findings(), [""; 0]);
        }
    }
}

#[test]
fn a_jvm_that_is_idle_slow_or_gone_is_no_stall() {
    for packets in [tiny(), tls()] {
        let first_port = packets[0].client_port();
        let alone =
            Vec::from_iter(packets.iter().filter(|it| it.client_port() == first_port).cloned());
        // A large message of the client has several packets, between which it is not the server's turn.
        let turns = payloads(&alone, false).filter(|&place| {
            alone[..place]
                .iter()
                .rfind(|it| !it.payload.is_empty())
                .is_some_and(Tcp::is_from_server)
        });
        for turn in turns.step_by(40) {
            assert_eq!(Reading::of(&paused_before(turn, 60 * SECOND, &alone)).findings(), [""; 0]);
        }
        let later = changed(&packets, |it| {
            it.time_us += 100 * SECOND;
            it.renumber(1 << 30, 1 << 30);
        });
        assert_eq!(Reading::of(&[packets, later].concat()).findings(), [""; 0]);
    }
}

#[test]
fn an_answer_that_the_capture_missed_is_no_stall() {
    let mut packets = tiny();
    let answer = payloads(&packets, true).nth(9).unwrap();
    let Tcp { time_us, from, to, sequence, ack, payload, .. } = packets[answer].clone();
    packets.truncate(answer);
    let (sequence, ack) = (ack, sequence + payload.len() as u32);
    let bare = Tcp { time_us, from: to, to: from, sequence, ack, flags: ACK, ..packets[0].clone() };
    let close = Tcp { time_us: time_us + 30 * SECOND, flags: FIN | ACK, ..bare.clone() };
    let with = |last: &[Tcp]| Reading::of(&[&packets, last].concat()).findings();
    assert_eq!(with(&[bare, close.clone()]), [""; 0]);
    let unanswered = Tcp { ack: ack - payload.len() as u32, ..close };
    assert_eq!(with(&[unanswered]), ["stalled 127.0.0.1:38400"]);

    let mut one_way = paused_before(answer, 60 * SECOND, &tiny());
    one_way.retain(|packet| !packet.is_from_server());
    assert_eq!(Reading::of(&one_way).findings(), [""; 0]);
}

#[test]
fn a_healthy_server_does_not_hide_a_hung_one_behind_the_same_address() {
    let answer = payloads(&tiny(), true).nth(700).unwrap();
    let hung = paused_before(answer, 12 * SECOND, &tiny());
    let start = hung[0].time_us;
    let busy = changed(&from_another_jvm(&tiny(), 1), |packet| {
        packet.time_us = start + 5 * (packet.time_us - start);
        packet.renumber(1 << 30, 1 << 30);
        packet.change_ends(|end| end.set_port(end.port() - u16::from(end.port() != 38400)));
    });
    let both = merged(&[&behind_nat([10, 0, 0, 7], &hung), &behind_nat([10, 0, 0, 8], &busy)]);
    assert_eq!(Reading::of(&both).findings(), ["stalled 10.0.0.7:38400"]);
}

#[test]
fn refusals_count_once_behind_nat_and_only_on_a_servers_port() {
    let attempt = |port, n: u32| {
        let mut packets = connection(50_000 + n as u16, port, &[]);
        packets[1] = Tcp { flags: RST | ACK, sequence: 0, ..packets[1].clone() };
        changed(&packets, |packet| packet.renumber(1000 * n, 0))
    };
    let refused = [1, 2, 3].map(|n| attempt(38400, n)).concat();
    let reading = Reading::of(&behind_nat([10, 0, 0, 7], &refused));
    assert_eq!(reading.findings(), ["refusing 10.0.0.7:38400"]);
    assert_eq!(reading.troubles(), [Trouble::Refusing { connections: 3 }]);
    assert_eq!(reading.tcp(), TcpCounts { refused_connections: 3, ..TcpCounts::default() });

    let mut probe = connection(50_009, 38400, &[]);
    probe.push(Tcp { flags: RST, sequence: 1001, ..probe[0].clone() });
    assert_eq!(Reading::of(&[attempt(80, 1), probe, tiny()].concat()).findings(), [""; 0]);
}

#[test]
fn a_host_that_ignores_a_jvm_is_stalled_but_not_one_that_ignores_a_scan() {
    let syn = Tcp { flags: SYN, ..connection(50_000, 38400, &[]).remove(0) };
    let attempts = |seconds: &[u64]| {
        let attempt = |second: &u64| Tcp { time_us: second * SECOND, ..syn.clone() };
        Reading::of(&[seconds.iter().map(attempt).collect(), tiny()].concat())
    };
    assert_eq!(
        attempts(&[0, 1, 3, 7, 15]).troubles(),
        [Trouble::Stalled { waited_us: 15 * SECOND }]
    );
    assert_eq!(attempts(&[0, 1]).findings(), [""; 0]);
}

#[test]
fn resets_count_once_behind_nat_and_are_no_finding() {
    // `tcpdump 'tcp[13] & 4 != 0'` shows one on each of its five connections.
    let packets = files::parse(&unpacked(data("tls-1.2/capture.pcap.gz")));
    for reading in [Reading::of(&packets), Reading::of(&behind_nat([10, 0, 0, 7], &packets))] {
        assert_eq!(reading.tcp(), TcpCounts { reset_connections: 5, ..TcpCounts::default() });
        assert_eq!(reading.findings(), [""; 0]);
    }
}

/// Every hundredth packet with a payload is sent again after 200 ms. Returns how many were.
fn lossy(packets: &[Tcp]) -> (Vec<Tcp>, u64) {
    let (mut sent, mut payloads, mut repeats) = (Vec::new(), 0, 0);
    let delayed = |packet: &Tcp, repeats: u32| Tcp {
        time_us: packet.time_us + 200_000 * u64::from(repeats),
        clock: packet.clock.map(|clock| clock.wrapping_add(200 * repeats)),
        ..packet.clone()
    };
    for packet in packets {
        sent.push(delayed(packet, repeats));
        payloads += u32::from(!packet.payload.is_empty());
        if payloads == 100 {
            (payloads, repeats) = (0, repeats + 1);
            sent.push(delayed(packet, repeats));
        }
    }
    (sent, repeats.into())
}

#[test]
fn retransmissions_count_once_behind_nat_with_or_without_tls_and_timestamps() {
    for packets in [tiny(), tls(), changed(&tiny(), |packet| packet.clock = None)] {
        let (packets, repeats) = lossy(&to_server([10, 0, 0, 7], &packets));
        let direct = Reading::of(&packets);
        for reading in [&direct, &Reading::of(&behind_nat([10, 0, 0, 7], &packets))] {
            assert_eq!(reading.tcp().retransmissions, repeats);
            assert_eq!(reading.findings(), ["retransmitting 10.0.0.7:38400"]);
        }
        let [Trouble::Retransmitting { packets, delay_us }] = direct.troubles()[..] else {
            panic!()
        };
        assert_eq!((packets, delay_us), (repeats, 200_000 * repeats));
    }
}

#[test]
fn a_packet_that_is_captured_twice_is_no_retransmission() {
    for lag_us in [3, 30_000, 2 * SECOND] {
        let copies = changed(&tiny(), |packet| packet.time_us += lag_us);
        let reading = Reading::of(&merged(&[&tiny(), &copies]));
        assert_eq!((reading.tcp(), reading.findings()), Default::default(), "{lag_us}");
    }
}

#[test]
fn a_pipe_shows_a_stall_without_another_packet_unless_its_writer_holds_packets_back() {
    let packets = tiny();
    let answer = payloads(&packets, true).nth(700).unwrap();
    let (whole, until_answer) = (files::pcap(&packets), files::pcap(&packets[..answer]).len());
    for (length, expected) in [(until_answer, 1), (until_answer + 20, 0)] {
        let ((stream, recorder), (reader, mut writer)) = (live_capture(), std::io::pipe().unwrap());
        let found_after = |ticks| {
            (0..ticks).for_each(|_| stream.tick());
            health::findings(&recorder.snapshot()).len()
        };
        let messages = Reading::of(&packets[..answer]).snapshot.total.messages();
        let found = std::thread::scope(|scope| {
            scope.spawn(|| stream.read(reader, false));
            writer.write_all(&whole[..length]).unwrap();
            eventually("the packets", || {
                (recorder.snapshot().total.messages() == messages).then_some(())
            });
            let found = [found_after(9), found_after(3)];
            drop(writer);
            found
        });
        assert_eq!(found, [0, expected]);
    }
}
