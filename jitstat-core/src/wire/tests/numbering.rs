use super::*;

const MAP_REQUEST_IN_0_56: u16 = 233;

fn compile(server: &Arc<Server>, request: Frame) -> Found {
    Connection::to(server, Start::FirstByte).client(request).server(Frame::plain(0, 64)).end()
}

fn say(server: &Arc<Server>, frame: Frame) -> Found {
    Connection::to(server, Start::FirstByte).client(frame).end()
}

#[test]
fn a_connection_without_a_version_is_named_by_a_later_one() {
    let server = server();
    let early = say(&server, Frame::plain(MAP_REQUEST_IN_0_56, 40));
    assert_eq!(early.names(), ["#233"]);
    compile(&server.another(), first_request());
    assert_eq!(early.names(), ["#233"]);
    compile(&server, first_request());
    assert_eq!(early.names(), ["AOTCacheMap_request"]);
}

#[test]
fn junk_in_the_version_words_is_never_believed() {
    for junk in [version(0, 11), version(53, 17), version(90, 8), version(999, 21)] {
        let server = server();
        let frames = [Frame::session_terminate(10, 7), Frame::plain(MAP_REQUEST_IN_0_56, 40)];
        let before = frames.map(|frame| say(&server, frame.stating(junk)));
        compile(&server, first_request());
        let after = frames.map(|frame| say(&server, frame.stating(junk)));
        for [terminate, map_request] in [before, after] {
            assert_eq!(terminate.names(), ["clientSessionTerminate"], "{junk:?}");
            assert_eq!(terminate.observations()[0].client.unwrap().get(), 7);
            assert_eq!(map_request.names(), ["AOTCacheMap_request"], "{junk:?}");
        }
    }
}

#[test]
fn junk_that_reads_as_a_version_does_not_decide_the_byte_order() {
    let mut terminate = Frame::session_terminate(10, 7).encode(ByteOrder::Little);
    terminate[4..12].copy_from_slice(&[1, 0, 89, 0, 0, 0, 0x10, 8]);
    let found = Connection::new().bytes(Sender::Client, &terminate).end();
    assert_eq!(found.names(), ["clientSessionTerminate"]);
}

#[test]
fn a_refused_version_names_only_its_own_clients_messages() {
    let server = server();
    let early = say(&server, Frame::plain(MAP_REQUEST_IN_0_56, 40));
    let old = Frame::request(5, 2000, 7, Level::Warm).stating(version(30, 8));
    let refuse = || {
        Connection::to(&server, Start::FirstByte).client(old).server(Frame::failure(48, 52)).end()
    };
    refuse();
    compile(&server, first_request());
    refuse();
    assert_eq!(early.names(), ["AOTCacheMap_request"]);
    assert_eq!(say(&server, Frame::session_terminate(7, 7)).names(), ["clientSessionTerminate"]);
    assert_eq!(say(&server, Frame::plain(11, 16)).names(), ["connectionTerminate"]);
}

#[test]
fn a_request_without_a_version_is_known_by_its_shape() {
    for id in [5, 6, 8] {
        let found = compile(&server(), Frame::request(id, 2000, UID, Level::Cold));
        assert_eq!(found.names(), ["compilationRequest", "compilationCode"]);
        let request = found.observations().remove(0);
        assert_eq!((request.client.unwrap().get(), request.level), (UID, Some(Level::Cold)));
    }
    assert_eq!(say(&server(), Frame::plain(6, 2000)).names(), ["#6"]);
}

#[test]
fn uncertain_versions_count_without_a_wrong_name() {
    for (id, version, flag) in [(6, version(53, 11), "--openj9"), (9, version(300, 25), "--types")]
    {
        let found = Connection::new()
            .client(Frame::request(id, 2000, UID, Level::Hot).stating(version))
            .server(Frame::plain(100, 32))
            .end();
        assert_eq!(found.names(), ["compilationRequest", "#100"]);
        assert_eq!(found.observations()[0].level, Some(Level::Hot));
        assert!(found.messages[1].1.doubt().unwrap().contains(flag));
    }
}

#[test]
fn connections_share_a_numbering_and_a_flood_of_versions_is_forgotten() {
    let server = server();
    let [first, second] = [(); 2].map(|()| compile(&server, first_request()).messages.remove(0).1);
    assert!(Arc::ptr_eq(&first, &second));
    let flood = |javas: std::ops::Range<u16>| {
        let state = |java| compile(&server, first_request().stating(version(89, java)));
        allocation_counter::measure(|| javas.for_each(|java| drop(state(java)))).bytes_current
    };
    let (few, many) = (flood(9..39), flood(39..255));
    assert!(many < few, "{many} bytes more for 216 versions, after {few} for 30");
}
