//! File formats, link types, snap lengths and damage.

use std::net::Ipv6Addr;

use jitstatd::internal::observation::{Level, Window};
use jitstatd::internal::stats::Loss;

use super::files::{PLAIN, Style};
use super::packets::Link;
use super::*;

#[test]
fn every_link_type_gives_the_same_trace_over_ipv4_and_ipv6() {
    let mut over_ipv6 = tiny();
    let to_ipv6 = |it: &mut Tcp| it.change_ends(|end| end.set_ip(Ipv6Addr::LOCALHOST.into()));
    over_ipv6.iter_mut().for_each(to_ipv6);
    for (packets, address) in [(tiny(), "127.0.0.1"), (over_ipv6, "::1")] {
        for link in Link::ALL {
            let reading = Reading::try_of(&Style { link, ..PLAIN }.pcap(&packets)).unwrap();
            reading.assert_is_tiny();
            assert_eq!(reading.snapshot.clients[0].address.as_deref(), Some(address));
        }
    }
}

#[test]
fn both_formats_are_read_in_either_byte_order_and_resolution() {
    let packets = tiny();
    for (big_endian, nanoseconds) in [(false, false), (false, true), (true, false), (true, true)] {
        let style = Style { big_endian, nanoseconds, ..PLAIN };
        for file in [style.pcap(&packets), style.pcapng(&packets)] {
            assert!(capture::is_capture(&file[..12]));
            Reading::try_of(&file).unwrap().assert_is_tiny();
        }
    }
}

#[test]
fn each_pcapng_section_has_its_own_order_and_interfaces() {
    let packets = tiny();
    let (early, late) = packets.split_at(1000);
    let style = Style { link: Link::Sll, big_endian: true, nanoseconds: true, ..PLAIN };
    let mut file =
        [PLAIN.pcapng(early), style.section(), style.interface(105), style.interface(113)].concat();
    late.iter().for_each(|packet| file.extend(style.packet_block(1, packet)));
    Reading::try_of(&file).unwrap().assert_is_tiny();

    file.extend(style.packet_block(0, &late[0]));
    let reading = Reading::try_of(&file).unwrap();
    assert_eq!(reading.losses(), [("unread_packets", 1)]);
    assert!(reading.notes().contains("link type 105"));
}

#[test]
fn an_unknown_link_type_is_an_error_that_names_it() {
    let mut pcap = files::pcap(&tiny());
    pcap[20] = 105;
    let pcapng =
        [PLAIN.section(), PLAIN.interface(105), PLAIN.packet_block(0, &tiny()[0])].concat();
    for file in [pcap, pcapng] {
        let error = Reading::try_of(&file).unwrap_err().to_string();
        assert!(error.contains("link type is 105 (IEEE802_11)"), "{error}");
    }
}

#[test]
fn a_short_snap_length_gives_exact_sizes_and_counts_what_it_hides() {
    let packets: Vec<_> = tiny().iter().flat_map(|packet| packet.split(1448)).collect();
    let snapped = |snap_length| Reading::try_of(&Style { snap_length, ..PLAIN }.pcap(&packets));
    snapped(256).unwrap().assert_is_tiny();

    let reading = snapped(128).unwrap();
    reading.assert_rows(&tiny_trace());
    let requests = tiny_trace().iter().filter(|row| row.message.1 == "compilationRequest").count();
    assert_eq!(reading.losses(), [("unread_fields", requests as u64)]);
    let levels = reading.snapshot.total.compilations.unwrap().requested;
    assert_eq!(levels, [(Level::Unknown, requests as u64)].into());

    assert_eq!(messages(&snapped(80).unwrap().rows), messages(&tiny_trace()));
    for snap_length in [40, 68] {
        assert!(snapped(snap_length).unwrap_err().to_string().contains("-s 256"));
    }
}

#[test]
fn offloaded_packets_without_an_ip_length_are_as_long_as_their_record_says() {
    let style = Style { snap_length: 256, ..PLAIN };
    let mut file = style.pcap(&[]);
    for packet in tiny() {
        let mut frame = Link::Ethernet.frame(&packet);
        frame[16..18].fill(0);
        file.extend(style.record(packet.time_us, &frame));
    }
    Reading::try_of(&file).unwrap().assert_is_tiny();
}

#[test]
fn a_file_cut_short_or_damaged_gives_what_came_before_and_a_warning() {
    let packets = tiny();
    let expected = Reading::of(&packets[..2000]);
    assert_eq!(expected.notes(), "");
    for write in [Style::pcap, Style::pcapng] {
        let (before, longer) = (write(PLAIN, &packets[..2000]), write(PLAIN, &packets[..2001]));
        let endings = [
            ("cut short", longer[before.len()..longer.len() - 1].to_vec()),
            ("damaged", vec![0; 4096]),
            ("damaged", vec![0x7f; 17 << 20]),
        ];
        for (problem, ending) in endings {
            let reading = Reading::try_of(&[&before[..], &ending].concat()).unwrap();
            reading.assert_rows(&expected.rows);
            let warning = format!("{problem} after byte {}", before.len());
            assert!(reading.notes().contains(&warning), "{}", reading.notes());
        }
    }
}

#[test]
fn a_window_holds_the_traces_rows_of_that_time() {
    let trace = tiny_trace();
    let (from_us, to_us) = (trace[500].time_us, trace[2500].time_us);
    let window = Window { from_us: Some(from_us), to_us: Some(to_us) };
    let options = Options { window, ..Options::default() };
    let reading = Reading::with(&files::pcap(&tiny()), &options, Limits::default()).unwrap();
    assert_eq!(messages(&reading.rows), messages(&trace[500..2500]));
    assert_eq!(reading.losses(), []);
    assert!(reading.snapshot.total.compilations.unwrap().in_flight > 0);
}

#[test]
fn changed_bytes_cause_no_panic_and_take_little_memory() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut packets: Vec<_> = tiny().into_iter().take(60).collect();
    packets.iter_mut().for_each(|packet| packet.payload.truncate(20_000));
    let style = Style { snap_length: 200, ..PLAIN };
    let originals = [style.pcap(&packets), PLAIN.pcapng(&packets[20..])];
    let mut lossy = 0;
    for round in 0..200 {
        let mut file = originals[round % 2].clone();
        for _ in 0..random.usize(1..40) {
            let at = random.usize(..file.len());
            file[at] = [0, 0xff, random.u8(..), file[at] ^ 1][random.usize(..4)];
        }
        let memory = allocation_counter::measure(|| {
            let gaps = Reading::try_of(&file).map(|it| it.snapshot.lost(Loss::CaptureGaps));
            lossy += u32::from(gaps.is_ok_and(|gaps| gaps > 0));
        });
        assert!(memory.bytes_max < 8 << 20, "round {round}: {memory:?}");
    }
    assert!(lossy > 15, "only {lossy} rounds reached reassembly");
}
