//! File formats, link types, snap lengths and damage.

use jitstat_core::observation::Level;
use jitstat_core::snapshot::Loss;
use jitstat_core::time::{Micros, Window};

use super::files::{PLAIN, Style};
use super::packets::Link;
use super::*;

#[test]
fn every_link_type_gives_the_same_trace_over_ipv4_and_ipv6() {
    for (packets, address) in [(tiny(), "127.0.0.1"), (tunnels::over_ipv6(&tiny()), "::1")] {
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
            ("damaged", vec![0x7f; 4096]),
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
    let (from_us, to_us) = (trace[500].time_us.unwrap(), trace[2500].time_us.unwrap());
    let window = Window { from: Some(Micros(from_us)), to: Some(Micros(to_us)) };
    let options = CaptureOptions { period: window.into(), ..CaptureOptions::default() };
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
    let mut overlay = tunnels::RAW.pcap(&[]);
    for (id, packet) in (0..).zip(&packets) {
        let wrapped = tunnels::Tunnel::ALL[usize::from(id % 6)].wrap(&packet.ip(), id);
        let mut copy = packet.clone();
        copy.renumber(1 << 30, 1 << 31);
        for ip in tunnels::fragments(&wrapped, 4000, id).into_iter().chain([copy.ip()]) {
            overlay.extend(style.record(packet.time_us, &ip));
        }
    }
    let originals = [style.pcap(&packets), PLAIN.pcapng(&packets[20..]), overlay];
    let mut lossy = 0;
    for round in 0..300 {
        let mut file = originals[round % 3].clone();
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

#[test]
fn obsolete_packet_blocks_are_read() {
    for style in [PLAIN, Style { big_endian: true, ..PLAIN }] {
        let mut file = [style.section(), style.interface(105), style.interface(1)].concat();
        for packet in tiny() {
            let (frame, time) = (Link::Ethernet.frame(&packet), packet.time_us);
            let fields = [(time >> 32) as u32, time as u32, frame.len() as u32, frame.len() as u32];
            let interface_and_drops = style.halves([1, 7]);
            file.extend(
                style.block(2, &[interface_and_drops, style.words(&fields), frame].concat()),
            );
        }
        Reading::try_of(&file).unwrap().assert_is_tiny();
    }
}

#[test]
fn packets_without_a_time_leave_times_unknown() {
    let mut file = PLAIN.pcapng(&[]);
    for frame in tiny().iter().map(|packet| Link::Ethernet.frame(packet)) {
        file.extend(PLAIN.block(3, &[PLAIN.words(&[frame.len() as u32]), frame].concat()));
    }
    let reading = Reading::try_of(&file).unwrap();
    assert!(messages(&reading.rows) == messages(&tiny_trace()));
    assert!(reading.rows.iter().all(|row| row.time_us.is_none()));
    assert_eq!(reading.snapshot.total.timing, None);
}

#[test]
fn a_clock_that_steps_back_is_noted() {
    let mut packets = tiny();
    packets[100..].iter_mut().for_each(|packet| packet.time_us -= 60_000_000);
    let reading = Reading::of(&packets);
    assert!(messages(&reading.rows) == messages(&tiny_trace()));
    assert_eq!(reading.losses(), [("clock_steps", 1)]);
}

#[test]
fn a_record_of_16_mib_is_read_and_a_longer_one_names_the_limit() {
    let (packets, style) = (tiny(), Style { snap_length: 32 << 20, ..PLAIN });
    for length in [16 << 20, (16 << 20) + 1] {
        let frame = vec![0xee; length];
        let fields = PLAIN.words(&[0, 0, 0, length as u32, length as u32]);
        let rest = |file: Vec<u8>, header: Vec<u8>| file[header.len()..].to_vec();
        let pcap = [
            PLAIN.pcap(&packets[..100]),
            style.record(packets[99].time_us, &frame),
            rest(PLAIN.pcap(&packets[100..]), PLAIN.pcap(&[])),
        ];
        let pcapng = [
            PLAIN.pcapng(&packets[..100]),
            PLAIN.block(6, &[fields, frame].concat()),
            rest(PLAIN.pcapng(&packets[100..]), PLAIN.pcapng(&[])),
        ];
        for file in [pcap.concat(), pcapng.concat()] {
            let reading = Reading::try_of(&file).unwrap();
            match length > 16 << 20 {
                true => assert!(reading.notes().contains("limit of 16"), "{}", reading.notes()),
                false => reading.assert_is_tiny(),
            }
        }
    }
}
