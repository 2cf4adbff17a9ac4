//! What crosses a relay without TLS, and how connections end.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::thread;
use std::time::{Duration, Instant};

use jitstat_core::catalog::Outcome;
use jitstat_core::observation::Sender::{Client, Server as Compiler};
use jitstat_core::snapshot::Loss;
use jitstatd::relay::RelayTimeouts;

use super::rig::*;
use crate::support::eventually;

#[test]
fn any_segmentation_arrives_unchanged_and_counts_the_same() {
    for spin in [0, 50] {
        let rig =
            Rig::with(MockServer::up(), |settings| settings.spin = Duration::from_micros(spin));
        let (mut jvm, mut server) = rig.pair();
        let mut random = fastrand::Rng::with_seed(spin);
        let mut trickle =
            |from: &mut std::net::TcpStream, to: &mut std::net::TcpStream, frame: Vec<u8>| {
                let mut rest = frame.as_slice();
                while !rest.is_empty() {
                    let longest = [2, 20, 2000][random.usize(..3)];
                    let (piece, later) = rest.split_at(random.usize(1..=longest).min(rest.len()));
                    from.write_all(piece).unwrap();
                    thread::yield_now();
                    rest = later;
                }
                assert!(to.peek(&mut [0; 16]).unwrap() >= 4, "OpenJ9 would fail this first read");
                expect(to, &frame);
            };
        for _ in 0..20 {
            trickle(&mut jvm, &mut server, request(7, 2000));
            trickle(&mut server, &mut jvm, query(16));
            trickle(&mut jvm, &mut server, query(68));
            trickle(&mut server, &mut jvm, code(9000));
        }
        let snapshot = rig.finish();
        let bytes = |sender| snapshot.total.table(Some(sender)).unwrap().bytes;
        assert_eq!((bytes(Client), bytes(Compiler)), (Some(20 * 2068), Some(20 * 9016)));
        assert_eq!(count(&snapshot, Compiler, "compilationCode"), 20);
        assert_eq!((snapshot.total.messages(), snapshot.losses.len()), (80, 0));
        assert_eq!(
            (snapshot.clients[0].uid, snapshot.clients[0].address.as_deref()),
            (Some(7), Some("127.0.0.1"))
        );
    }
}

#[test]
fn three_bytes_of_a_frame_are_held_and_four_are_not() {
    let rig = Rig::new();
    let (mut jvm, mut server) = rig.pair();
    let frame = request(1, 2000);
    jvm.write_all(&frame[..3]).unwrap();
    expect_silence(&server);
    jvm.write_all(&frame[3..4]).unwrap();
    expect(&mut server, &frame[..4]);
    pass(&mut jvm, &mut server, &frame[4..5]);

    // The next frame's start comes glued to this one's end.
    jvm.write_all(&[&frame[5..], &frame[..2]].concat()).unwrap();
    expect(&mut server, &frame[5..]);
    expect_silence(&server);
    jvm.shutdown(Shutdown::Write).unwrap();
    expect(&mut server, &frame[..2]);
    assert_eq!(next_read(&mut server), Ok(0));
    drop(server);
    assert_eq!(rig.finish().lost(Loss::IncompleteMessages), 1);
}

#[test]
fn a_half_close_passes_either_way_and_leaves_the_other_way_open() {
    let rig = Rig::new();
    let (mut jvm, mut server) = rig.pair();
    jvm.write_all(&request(1, 2000)).unwrap();
    jvm.shutdown(Shutdown::Write).unwrap();
    expect(&mut server, &request(1, 2000));
    assert_eq!(next_read(&mut server), Ok(0));
    pass(&mut server, &mut jvm, &code(400));
    drop(server);
    assert_eq!(next_read(&mut jvm), Ok(0));

    let (mut jvm, mut server) = rig.pair();
    server.shutdown(Shutdown::Write).unwrap();
    assert_eq!(next_read(&mut jvm), Ok(0));
    pass(&mut jvm, &mut server, &session_terminate(1));
    assert_eq!(rig.finish().total.messages(), 3);
}

#[test]
fn a_reset_passes_either_way_behind_the_last_bytes() {
    let rig = Rig::new();
    for jvm_resets in [true, false] {
        let (mut jvm, mut server) = rig.pair();
        pass(&mut jvm, &mut server, &request(1, 2000));
        let (mut from, mut to) = if jvm_resets { (jvm, server) } else { (server, jvm) };
        from.write_all(&query(68)).unwrap();
        reset(from);
        expect(&mut to, &query(68));
        assert_eq!(next_read(&mut to), Err(ErrorKind::ConnectionReset));
    }
    let compilations = rig.finish().total.compilations.unwrap();
    assert_eq!(compilations.ended_where(|outcome, _| outcome == Outcome::ConnectionLost).count, 2);
}

#[test]
fn a_reset_waits_for_a_slow_reader() {
    let server = MockServer::up();
    server.shrink_buffers();
    let rig = Rig::with(server, |_| {});
    let (mut jvm, mut server) = rig.pair();
    let frame = request(1, 40_000);
    jvm.write_all(&frame).unwrap();
    eventually("the request to be counted", || {
        (rig.snapshot().total.messages() == 1).then_some(())
    });
    reset(jvm);
    expect_no_reset(&server);
    expect(&mut server, &frame);
    assert_eq!(next_read(&mut server), Err(ErrorKind::ConnectionReset));
}

#[test]
fn a_peer_that_never_reads_is_dropped_some_time_after_the_other_resets() {
    let rig = Rig::with(MockServer::up(), |settings| settings.timeouts.reset = SHORT);
    let (mut jvm, mut server) = rig.pair();
    pass(&mut jvm, &mut server, &request(1, 2000));
    write_until_stalled(&mut jvm, &vec![0; 64 << 20]);
    reset(jvm);
    eventually("the connection to close", || (rig.snapshot().open_connections == 0).then_some(()));
}

#[test]
fn jvms_that_send_and_close_expire_if_the_upstream_never_reads() {
    let rig = Rig::with(MockServer::up(), |settings| {
        settings.timeouts.stall = SHORT;
        settings.max_connections = 2;
    });
    // One's close reaches the relay, and the other's is stuck behind its bytes.
    let unread = [2000, 64 << 20].map(|length| {
        let (mut jvm, server) = rig.pair();
        jvm.write_all(&request(1, 2000)).unwrap();
        write_until_stalled(&mut jvm, &vec![0; length - 2000]);
        server
    });
    eventually("both to expire", || {
        let compilations = rig.snapshot().total.compilations?;
        let lost = compilations.ended_where(|outcome, _| outcome == Outcome::ConnectionLost);
        (lost.count == 2).then_some(())
    });
    let (mut jvm, mut server) = rig.pair_once_admitted();
    compile(&mut jvm, &mut server, 2);
    drop(unread);
}

#[test]
fn a_half_closed_connection_lasts_while_it_has_traffic() {
    let stall = 2 * SHORT;
    let rig = Rig::with(MockServer::up(), |settings| settings.timeouts.stall = stall);
    let (mut jvm, mut server) = rig.pair();
    let start = Instant::now();
    pass(&mut jvm, &mut server, &request(1, 2000));
    jvm.shutdown(Shutdown::Write).unwrap();

    // On a loaded machine the traffic may pause, so only the silence before the end is judged.
    let mut last_traffic = start;
    let end = loop {
        let sending = Instant::now();
        if start.elapsed() < 2 * stall {
            let _ = server.write_all(&query(32));
        }
        match jvm.read_exact(&mut [0; 32]) {
            Ok(()) => last_traffic = sending,
            Err(error) => break error.kind(),
        }
    };
    assert_eq!(end, ErrorKind::ConnectionReset);
    assert!(last_traffic.elapsed() >= stall);
}

#[test]
fn a_stalled_reader_holds_up_its_own_sender_and_no_other() {
    let rig = Rig::new();
    let (mut jvm, mut server) = rig.pair();
    let mut frame = request(1, 2000);
    frame.resize(64 << 20, 0x5a);
    frame[..4].copy_from_slice(&(64u32 << 20).to_le_bytes());
    let written = write_until_stalled(&mut jvm, &frame);
    assert!(written < frame.len(), "the relay took it all");

    // More than there are workers, so that one shares the stalled connection's.
    for (mut jvm, mut server) in [(); 8].map(|()| rig.pair()) {
        compile(&mut jvm, &mut server, 2);
    }
    thread::scope(|scope| {
        scope.spawn(|| (jvm.write_all(&frame[written..]).unwrap(), jvm.shutdown(Shutdown::Write)));
        expect(&mut server, &frame);
    });
    assert_eq!(next_read(&mut server), Ok(0));
    drop(server);
    assert_eq!(
        rig.finish().clients.iter().find(|client| client.uid == Some(1)).unwrap().tally.messages(),
        1
    );
}

#[test]
fn other_protocols_are_forwarded_counted_and_explained_once() {
    let rig = Rig::new();
    let (question, answer) = (b"GET /metrics HTTP/1.1\r\n\r\n", b"HTTP/1.1 204 No Content\r\n\r\n");
    for _ in 0..3 {
        let (mut browser, mut server) = rig.pair();
        pass(&mut browser, &mut server, question);
        pass(&mut server, &mut browser, answer);
        pass(&mut browser, &mut server, b"x");
    }
    let snapshot = rig.finish();
    assert_eq!(snapshot.total.messages(), 0);
    assert_eq!(snapshot.lost(Loss::UndecodedConnections), 3);
    assert_eq!(snapshot.lost(Loss::UndecodedBytes), 3 * (question.len() + answer.len() + 1) as u64);
    assert_eq!(snapshot.notes.iter().filter(|note| note.contains("HTTP")).count(), 1);
}

#[test]
fn a_lone_session_terminate_with_junk_words_counts_and_renames_nothing() {
    let rig = Rig::new();
    let terminate = |junk: [u8; 8]| {
        let mut frame = session_terminate(5);
        frame[4..12].copy_from_slice(&junk);
        connect(rig.address).write_all(&frame).unwrap();
        let mut received = Vec::new();
        rig.server.accept().read_to_end(&mut received).unwrap();
        assert_eq!(received, frame);
    };
    terminate([0xde; 8]);
    let (mut jvm, mut server) = rig.pair();
    compile(&mut jvm, &mut server, 5);
    // Protocol 1.23 on Java 11, which numbers the types differently.
    terminate([0, 23, 0, 1, 11, 0x10, 0, 0]);
    compile(&mut jvm, &mut server, 5);
    let snapshot = rig.finish();
    assert_eq!(count(&snapshot, Client, "clientSessionTerminate"), 2);
    assert_eq!(count(&snapshot, Client, "compilationRequest"), 2);
    let protocols = snapshot.numberings.keys().filter_map(|edition| edition.protocol);
    assert_eq!(protocols.map(|protocol| protocol.minor).collect::<Vec<_>>(), [89]);
    assert_eq!(snapshot.clients.len(), 1);
}

#[test]
fn a_pause_longer_than_any_timeout_closes_nothing() {
    let timeouts = RelayTimeouts { connect: SHORT, reset: SHORT, stall: SHORT };
    let rig = Rig::with(MockServer::up(), |settings| settings.timeouts = timeouts);
    let (mut jvm, mut server) = rig.pair();
    compile(&mut jvm, &mut server, 1);
    expect_silence(&jvm);
    expect_silence(&server);
    compile(&mut jvm, &mut server, 1);
    assert_eq!(rig.finish().total.messages(), 8);
}

#[test]
fn jvms_are_turned_away_while_the_upstream_is_down() {
    for host in ["127.0.0.1", "localhost"] {
        let server = MockServer::down();
        let address = format!("{host}:{}", server.address().port());
        let rig = Rig::with(server, |settings| settings.upstream.address = address);
        for _ in 0..5 {
            assert_eq!(next_read(&mut connect(rig.address)), Ok(0));
        }
        rig.server.listen();
        let (mut jvm, mut server) = rig.pair();
        compile(&mut jvm, &mut server, 1);
        let snapshot = rig.finish();
        assert_eq!((snapshot.lost(Loss::UpstreamFailures), snapshot.total.messages()), (5, 4));
    }
}

#[test]
fn connections_past_the_limit_are_refused_until_one_closes() {
    let rig = Rig::with(MockServer::up(), |settings| settings.max_connections = 3);
    let mut open: Vec<_> = (0..3).map(|_| rig.pair()).collect();
    for _ in 0..50 {
        expect_end(&mut connect(rig.address));
    }
    open.iter_mut().for_each(|(jvm, server)| compile(jvm, server, 1));
    assert_eq!(rig.snapshot().lost(Loss::RefusedConnections), 50);
    open.pop();
    eventually("the connection to close", || (rig.snapshot().open_connections == 2).then_some(()));
    let (mut jvm, mut server) = rig.pair_once_admitted();
    compile(&mut jvm, &mut server, 1);
}

#[test]
fn a_message_that_is_still_queued_at_a_stop_is_delivered() {
    let rig = Rig::new();
    for client in 1..=20 {
        connect(rig.address).write_all(&session_terminate(client)).unwrap();
    }
    assert_eq!(count(&rig.finish(), Client, "clientSessionTerminate"), 20);
}
