use super::*;

/// Builds a request from the layout rules, without the encoder. `items` are (data type, size).
fn request_by_hand(version_word: [u8; 4], type_id: u8, items: &[(u8, u8)]) -> Vec<u8> {
    let mut frame = [[0; 4], version_word, [8, 0x10, 0, 0], [type_id, 0, 13, 0]].concat();
    for &(data_type, size) in items {
        let leading = if size > 4 && frame.len() % 8 != 0 { 4 } else { 0 };
        frame.extend([data_type, 0, leading, 0, size + leading, 0, 0, 0]);
        frame.extend(vec![0xee; leading.into()]);
        frame.extend((0..size).map(|at| if at == 8 { Level::Scorching as u8 } else { 0x77 }));
    }
    frame[0] = frame.len() as u8;
    frame
}

#[test]
fn the_level_is_found_in_the_layout_of_every_release() {
    let (uid, number, pointer, plan) = ((3, 8), (2, 4), (6, 8), (6, 64));
    for (minor, id, numbers) in [(0, 5, 1), (5, 5, 2), (17, 5, 3), (34, 6, 2), (105, 8, 2)] {
        let items = [&[uid][..], &vec![number; numbers], &[pointer, pointer, plan]].concat();
        let frame = request_by_hand([0, minor, 0, 1], id, &items);
        let request =
            Connection::new().bytes(Sender::Client, &frame).end().observations().remove(0);
        assert_eq!(request.level, Some(Level::Scorching), "1.{minor}");
        assert_eq!(request.client.unwrap().get(), 0x7777_7777_7777_7777);
    }
}

#[test]
fn a_big_endian_conversation_reads_like_a_little_endian_one() {
    let request = first_request().encode(ByteOrder::Big);
    assert_eq!(request[..16], [0, 0, 7, 0xd0, 1, 0, 89, 0, 0, 0, 0x10, 8, 0, 8, 0, 26]);
    let found = (Connection::new().bytes(Sender::Client, &request))
        .bytes(Sender::Server, &Frame::failure(48, 33).encode(ByteOrder::Big))
        .end();
    let [request, failure] = &found.observations()[..] else { panic!() };
    assert_eq!((request.bytes, request.level), (2000, Some(Level::Hot)));
    assert_eq!((failure.client.unwrap().get(), failure.status), (UID, Some(33)));
}

#[test]
fn the_byte_order_of_an_unversioned_frame_is_guessed() {
    for order in ByteOrder::BOTH {
        for frame in [Frame::plain(11, 16), Frame::plain(230, 256), Frame::plain(0, 65_536)] {
            let found = Connection::new().bytes(Sender::Client, &frame.encode(order)).end();
            let message = found.observations().remove(0);
            assert_eq!((message.type_id, message.bytes), (frame.type_id.into(), frame.length));
        }
    }
}

#[test]
fn other_protocols_are_named_once_and_all_their_bytes_are_counted() {
    let hello = [&[0x16, 3, 1, 2, 0, 1, 0, 1, 0xfc, 3, 3][..], &[0x5a; 506]].concat();
    let others: [(&[u8], _); 3] = [
        (&hello, Foreign::Tls),
        (b"GET /metrics HTTP/1.1\r\n\r\n", Foreign::Http),
        (b"SSH-2.0-OpenSSH_9.2\r\n", Foreign::Other),
    ];
    for (bytes, kind) in others {
        let mut connection = Connection::new();
        connection.bytes(Sender::Client, bytes).server(Frame::plain(0, 64));
        assert_eq!(connection.decoder.piece(Sender::Client, b"x"), 1);
        assert!(!connection.decoder.in_frame());
        let found = connection.end();
        let kinds = found.missed.iter().filter(|it| matches!(it, Missed::Connection(_)));
        assert_eq!(kinds.collect::<Vec<_>>(), [&Missed::Connection(kind)]);
        assert_eq!((found.messages.len(), found.missed_bytes()), (0, bytes.len() as u64 + 64));
    }
}

#[test]
fn decoding_resumes_at_the_next_turn_after_a_bad_header() {
    let found = (Connection::new().client(first_request()).bytes(Sender::Server, &[0xff; 40]))
        .client(Frame::plain(20, 32))
        .server(Frame::plain(0, 64))
        .end();
    assert_eq!((found.messages.len(), found.missed_bytes()), (3, 40));
    assert!(found.missed.contains(&Missed::Boundary));
}

#[test]
fn a_frame_is_under_way_from_its_first_byte_to_its_last() {
    let request = first_request().encode(ByteOrder::Little);
    let mut connection = Connection::new();
    assert!(!connection.decoder.in_frame());
    assert!(connection.bytes(Sender::Client, &request[..1]).decoder.in_frame());
    assert!(!connection.bytes(Sender::Client, &request[1..]).decoder.in_frame());
    assert!(!connection.server(Frame::plain(0, 64)).decoder.in_frame());
    let found = connection.bytes(Sender::Client, &request[..99]).end();
    assert_eq!(found.missed, [Missed::Message(99)]);
}

#[test]
fn the_longest_frame_is_counted_without_being_held() {
    let mut header = Frame::plain(20, 16).encode(ByteOrder::Little);
    header[..4].fill(0xff);
    let mut connection = Connection::new();
    connection.client(first_request()).bytes(Sender::Server, &header);
    let block = vec![0; 1 << 20];
    let allocations = allocation_counter::measure(|| {
        (0..4095).for_each(|_| _ = connection.bytes(Sender::Server, &block));
    });
    assert_eq!(allocations.count_total, 0);
    let found = connection.bytes(Sender::Server, &block[17..]).end();
    assert_eq!(found.observations()[1].bytes, u32::MAX);
    assert!(size_of::<Decoder>() < 512);
}

#[test]
fn a_boundary_is_found_inside_a_packet() {
    let frames = [Frame::plain(20, 400), Frame::plain(21, 48), Frame::plain(22, 32)];
    let bytes = frames.map(|frame| frame.encode(ByteOrder::Big)).concat();
    let found = Connection::to(&server(), Start::Midway).bytes(Sender::Server, &bytes[7..]).end();
    assert_eq!((found.names(), found.missed_bytes()), (vec!["#21".into(), "#22".into()], 393));
}

#[test]
fn a_false_boundary_is_dropped_when_the_peer_speaks() {
    let lookalike = &Frame::plain(20, 1 << 20).encode(ByteOrder::Big)[..100];
    let found = (Connection::to(&server(), Start::Midway).bytes(Sender::Client, lookalike))
        .server(Frame::plain(21, 32))
        .client(Frame::plain(21, 48))
        .end();
    assert_eq!((found.messages.len(), found.missed), (2, vec![Missed::Bytes(100)]));
}
