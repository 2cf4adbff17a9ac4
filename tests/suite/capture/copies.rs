//! One connection that was captured twice counts once, and two JVMs count twice.

use std::net::SocketAddr;

use super::files::{PLAIN, Style};
use super::packets::{Link, SYN};
use super::*;
use crate::support::{jitstat, run};

/// Gives each packet's client and server to `change`.
fn readdressed(packets: &[Tcp], change: impl Fn(&mut SocketAddr, &mut SocketAddr)) -> Vec<Tcp> {
    changed(packets, |it| match it.is_from_server() {
        true => change(&mut it.to, &mut it.from),
        false => change(&mut it.from, &mut it.to),
    })
}

fn masqueraded(packets: &[Tcp]) -> Vec<Tcp> {
    readdressed(packets, |client, _| *client = ([10, 9, 9, 9], client.port() - 20_000).into())
}

fn behind_a_service(packets: &[Tcp]) -> Vec<Tcp> {
    readdressed(packets, |_, server| server.set_ip([10, 96, 0, 1].into()))
}

fn renumbered(packets: &[Tcp], client: u32, server: u32) -> Vec<Tcp> {
    changed(packets, |packet| packet.renumber(client, server))
}

fn later(packets: &[Tcp], micros: u64) -> Vec<Tcp> {
    changed(packets, |packet| packet.time_us += micros)
}

/// As another TCP would send them.
fn sent_anew(packets: &[Tcp]) -> Vec<Tcp> {
    changed(&renumbered(&masqueraded(packets), 0x5151_5151, 0x9393_9393), |packet| {
        packet.clock = packet.clock.map(|clock| clock ^ 0x5555_0000);
        packet.ip_id ^= 0x5555;
    })
}

/// From the first payload past this many packets.
fn midway(skipped: usize) -> Vec<Tcp> {
    tiny().into_iter().skip(skipped).skip_while(|packet| packet.payload.is_empty()).collect()
}

fn copies_of(packets: &[Tcp]) -> [(&'static str, Vec<Tcp>); 7] {
    [
        ("the same", packets.to_vec()),
        ("source NAT", masqueraded(packets)),
        ("destination NAT", behind_a_service(packets)),
        ("a firewall", renumbered(packets, 0x1234_5678, 0x7654_3210)),
        ("one that rewrites the client's", renumbered(packets, 0x1234_5678, 0)),
        ("one that rewrites the server's", renumbered(packets, 0, 0x9234_5678)),
        ("one with NAT", renumbered(&masqueraded(packets), 0xf234_5678, 0x0765_4321)),
    ]
}

#[test]
fn a_copy_counts_once_and_gives_no_time_however_far_it_lags() {
    let (packets, exact) = (tiny(), Reading::of(&tiny()));
    for (name, copy) in copies_of(&packets) {
        for lag_us in [3, 150_000, 3_600_000_000] {
            let reading = Reading::of(&merged(&[&packets, &later(&copy, lag_us)]));
            assert!(reading.rows == exact.rows, "{name}, {lag_us} µs later");
            assert!(reading.snapshot == exact.snapshot, "{name}, {lag_us} µs later");
        }
    }
}

#[test]
fn a_copy_counts_once_in_a_capture_that_starts_midway() {
    let (packets, exact) = (midway(100), Reading::of(&midway(100)));
    for (name, copy) in copies_of(&packets) {
        let reading = Reading::of(&merged(&[&packets, &later(&copy, 3)]));
        if name.starts_with("one that") {
            // With half of the numbers the same, it may take a request to tell.
            assert!(reading.rows == exact.rows || reading.notes().contains("warning: "), "{name}");
        } else {
            assert!(reading.rows == exact.rows, "{name}");
            assert_eq!(reading.notes(), exact.notes(), "{name}");
        }
    }
    // It may also start between the two copies of one packet.
    let both = merged(&[&packets, &later(&masqueraded(&packets), 3)]);
    assert!(messages(&Reading::of(&both[1..]).rows) == messages(&exact.rows));
}

#[test]
fn a_server_behind_nat_is_one_server_whichever_address_a_late_capture_meets_first() {
    let packets: Vec<_> = midway(100).into_iter().skip_while(|it| !it.is_from_server()).collect();
    // A router sees each packet first as its sender addressed it.
    let outside = changed(&packets, |it| it.time_us += u64::from(it.is_from_server()));
    let inside = changed(&packets, |it| it.time_us += u64::from(!it.is_from_server()));
    let reading = Reading::of(&merged(&[&behind_a_service(&outside), &inside]));
    let exact = Reading::of(&packets);
    assert_eq!(reading.snapshot.total.from_client, exact.snapshot.total.from_client);
    assert_eq!(reading.notes(), exact.notes());
}

#[test]
fn a_copy_that_shows_only_at_a_request_is_folded_there_with_a_warning() {
    let copy = renumbered(&masqueraded(&midway(110)), 0x1234_5678, 0x7654_3210);
    let reading = Reading::of(&merged(&[&midway(100), &later(&copy, 3)]));
    let exact = Reading::of(&midway(100));
    let requests = |it: &Reading| it.snapshot.total.compilations.as_ref().unwrap().requests();
    assert_eq!(requests(&reading), requests(&exact));
    assert!(reading.notes().contains("warning: a connection was captured twice"));
}

#[test]
fn times_come_from_one_capture_point_though_each_end_sees_its_own_packets_first() {
    const LATENCY_US: u64 = 200;
    // Slowed down, so that no answer comes sooner than the network allows.
    let at_the_client = |packets: &[Tcp]| {
        changed(packets, |it| it.time_us = it.time_us * 1000 % (1 << 50) + LATENCY_US)
    };
    let near = at_the_client(&tiny()[..400]);
    let far = changed(&near, |it| match it.is_from_server() {
        true => it.time_us -= LATENCY_US,
        false => it.time_us += LATENCY_US,
    });
    let exact = Reading::of(&near);
    Reading::of(&merged(&[&near, &masqueraded(&far)])).assert_rows(&exact.rows);

    let mut copies: Vec<_> =
        near.iter().map(|it| (0, it)).chain(far.iter().map(|it| (1, it))).collect();
    copies.sort_by_key(|(_, packet)| packet.time_us);
    let mut pcapng = [PLAIN.section(), PLAIN.interface(1), PLAIN.interface(1)].concat();
    let mut any = Style { link: Link::Sll2, ..PLAIN }.pcap(&[]);
    for (interface, packet) in copies {
        pcapng.extend(PLAIN.packet_block(interface, packet));
        let mut frame = Link::Sll2.frame(packet);
        frame[7] = interface as u8;
        any.extend(PLAIN.record(packet.time_us, &frame));
    }
    for file in [pcapng, any] {
        Reading::try_of(&file).unwrap().assert_rows(&exact.rows);
    }
}

#[test]
fn directions_that_take_different_interfaces_keep_their_times() {
    let mut file =
        [PLAIN.section(), PLAIN.interface(1), PLAIN.interface(1), PLAIN.interface(1)].concat();
    for packet in tiny() {
        // Like a bond and its two members.
        let interfaces = if packet.is_from_server() { [1, 2] } else { [0, 1] };
        interfaces
            .iter()
            .for_each(|&interface| file.extend(PLAIN.packet_block(interface, &packet)));
    }
    Reading::try_of(&file).unwrap().assert_is_tiny();
}

#[test]
fn what_one_end_missed_comes_from_the_other_without_a_time() {
    let (mut packets, trace) = (tiny(), tiny_trace());
    let at = (200..).find(|&at| (1..100).contains(&packets[at].payload.len())).unwrap();
    packets.remove(at);
    for copy in [tiny(), masqueraded(&tiny())] {
        let reading = Reading::of(&merged(&[&packets, &later(&copy, 300_000)]));
        assert_eq!(reading.losses(), []);
        let (timed, untimed): (Vec<_>, Vec<_>) =
            reading.rows.iter().partition(|it| it.time_us.is_some());
        assert_eq!((timed.len(), untimed.len()), (trace.len() - 1, 1));
        assert!(timed.iter().all(|row| trace.contains(row)));
    }
}

#[test]
fn one_end_may_stop_capturing_before_the_other() {
    let copy = later(&masqueraded(&tiny()), 5_000_000);
    let reading = Reading::of(&merged(&[&tiny()[..200], &copy]));
    assert!(messages(&reading.rows) == messages(&tiny_trace()));
    assert_eq!(reading.losses(), []);
}

#[test]
fn two_jvms_that_send_the_same_bytes_at_the_same_time_count_twice() {
    let twice = messages(&[tiny_trace(), tiny_trace()].concat());
    let other = from_another_jvm(&tiny(), 1);
    let twins = [
        ("another UID", sent_anew(&other)),
        ("and the same numbers", masqueraded(&other)),
        ("and the same TCP clock", renumbered(&masqueraded(&other), 1 << 31, 1 << 30)),
        ("even the same UID", sent_anew(&tiny())),
    ];
    for (name, twin) in twins {
        let reading = Reading::of(&merged(&[&tiny(), &twin]));
        assert!(messages(&reading.rows) == twice, "{name}");
    }
    let twin = sent_anew(&from_another_jvm(&midway(100), 1));
    let reading = Reading::of(&merged(&[&midway(100), &twin]));
    assert_eq!(reading.rows.len(), 2 * Reading::of(&midway(100)).rows.len());
}

/// The second leg sends what the first received, and the other way round, in pieces of its own.
fn through_a_proxy(packets: &[Tcp], server: SocketAddr) -> Vec<Tcp> {
    let second = changed(&sent_anew(packets), |it| {
        it.time_us += u64::from(it.flags & SYN == 0 || !it.is_from_server())
    });
    let second: Vec<_> = second.iter().flat_map(|packet| packet.split(4096)).collect();
    let second = readdressed(&second, |client, old| {
        client.set_ip([127, 0, 0, 6].into());
        *old = server;
    });
    let first = readdressed(packets, |client, server| {
        client.set_ip([10, 0, 0, 1].into());
        server.set_ip([10, 0, 0, 2].into());
    });
    merged(&[&first, &second])
}

#[test]
fn a_proxys_two_legs_count_once() {
    // Another host, another port, and a sidecar that keeps the server's address.
    for server in ["10.0.0.3:38400", "10.0.0.2:39000", "10.0.0.2:38400"] {
        let reading = Reading::of(&through_a_proxy(&tiny(), server.parse().unwrap()));
        reading.assert_is_tiny();
        assert_eq!(reading.notes(), "", "{server}");
        assert_eq!(reading.snapshot.clients[0].address.as_deref(), Some("10.0.0.1"));
    }
}

#[test]
fn a_proxy_that_the_requests_do_not_show_gets_a_warning() {
    let unnumbered = changed(&tiny(), |packet| {
        if packet.has_uid() && packet.payload.len() > 44 {
            packet.payload[40..44].fill(0);
        }
    });
    let reading = Reading::of(&through_a_proxy(&unnumbered, "10.0.0.3:38400".parse().unwrap()));
    assert!(reading.notes().contains("warning: the figures add up"));
}

#[test]
fn the_same_request_is_a_proxys_only_while_the_first_waits_for_its_answer() {
    let twice = messages(&[tiny_trace(), tiny_trace()].concat());
    let first = readdressed(&tiny(), |client, _| client.set_ip([10, 0, 0, 1].into()));
    // A replay after the first has closed, and two JVMs that were restored from one checkpoint.
    for (server, lag_us) in [
        ("127.0.0.1:39000", 15_000_000),
        ("10.0.0.3:38400", 500_000),
        ("127.0.0.1:38400", 15_000_000),
    ] {
        let second = readdressed(&sent_anew(&tiny()), |_, old| *old = server.parse().unwrap());
        let reading = Reading::of(&merged(&[&first, &later(&second, lag_us)]));
        assert!(messages(&reading.rows) == twice, "{server}: {}", reading.rows.len());
        assert!(!reading.notes().contains("count twice"), "{}", reading.notes());
    }
}

#[test]
fn a_server_with_two_addresses_is_not_called_several() {
    let other = sent_anew(&from_another_jvm(&tiny(), 1));
    let notes = |server: &str| {
        let other = readdressed(&other, |_, old| *old = server.parse().unwrap());
        Reading::of(&merged(&[&tiny(), &other])).notes()
    };
    let one_port = notes("10.0.0.3:38400");
    assert!(!one_port.contains("several servers") && !one_port.contains("warning"), "{one_port}");
    assert!(one_port.contains("10.0.0.3:38400, 127.0.0.1:38400"), "{one_port}");
    assert!(notes("127.0.0.1:39000").contains("several servers"));
}

#[test]
fn a_server_on_another_port_is_found_though_its_connections_are_older_than_the_capture() {
    let port = tiny()[0].client_port();
    let mut older = midway(100);
    older.retain(|packet| packet.client_port() == port);
    let other =
        readdressed(&sent_anew(&from_another_jvm(&older, 1)), |_, server| server.set_port(39000));
    let both = Reading::of(&merged(&[&older, &other]));
    assert_eq!(both.rows.len(), 2 * Reading::of(&older).rows.len());
}

fn saved(folder: &tempfile::TempDir, name: &str, packets: &[Tcp]) -> String {
    let path = folder.path().join(name);
    std::fs::write(&path, files::pcap(packets)).unwrap();
    path.display().to_string()
}

#[test]
fn a_merge_refuses_two_sightings_of_the_same_traffic_and_adds_all_others() {
    let folder = tempfile::tempdir().unwrap();
    let merge = |one: &[Tcp], other: &[Tcp]| {
        let inputs = [saved(&folder, "one", one), saved(&folder, "other", other)];
        run(jitstat().arg("merge").args(inputs).args(["-o", "-"]))
    };
    let sum = |one: &[Tcp], other: &[Tcp]| {
        serde_json::from_str::<Snapshot>(&merge(one, other).success()).unwrap().total.messages()
    };
    let packets = tiny();
    // A second tcpdump, which began later or ended sooner, or ran at the other end.
    let elsewhere = later(&masqueraded(&packets), 40);
    for (one, other) in [(&packets[..], &elsewhere[..]), (&packets[..2000], &elsewhere[1000..])] {
        merge(one, other).refused("count twice");
    }

    let (even, odd): (Vec<_>, Vec<_>) =
        tiny().into_iter().partition(|it| it.client_port() % 4 == 0);
    assert_eq!(sum(&even, &behind_a_service(&odd)), 3181, "one JVM on two servers");
    assert_eq!(sum(&packets, &from_another_jvm(&packets, 1)), 2 * 3181);
    assert_eq!(sum(&packets, &later(&packets, 15_000_000)), 2 * 3181);
}
