//! TLS on either leg of a relay, on both, or passing through.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use jitstat_core::observation::Sender::Client;
use jitstat_core::snapshot::Loss;
use jitstatd::relay::UpstreamTls;
use jitstatd::tls;
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection, StreamOwned};

use super::certificates::Identity;
use super::rig::*;
use crate::support::{DEADLINE, eventually};

trait ReadWrite: Read + Write + Send {}
impl<T: Read + Write + Send> ReadWrite for T {}

fn showing(identity: &Identity) -> ServerConfig {
    tls::server_config(Path::new(&identity.cert), Path::new(&identity.key), None).unwrap()
}

fn trusting(identity: &Identity) -> Arc<ClientConfig> {
    Arc::new(tls::client_config(Path::new(&identity.cert), None, None).unwrap())
}

pub fn as_jvm(
    mut socket: TcpStream,
    roots: &Identity,
) -> std::io::Result<StreamOwned<ClientConnection, TcpStream>> {
    let mut tls =
        ClientConnection::new(trusting(roots), tls::server_name("127.0.0.1").unwrap()).unwrap();
    tls.complete_io(&mut socket).map(|_| StreamOwned::new(tls, socket))
}

pub fn as_server(
    mut socket: TcpStream,
    own: &Identity,
) -> std::io::Result<StreamOwned<ServerConnection, TcpStream>> {
    let mut tls = ServerConnection::new(Arc::new(showing(own))).unwrap();
    tls.complete_io(&mut socket).map(|_| StreamOwned::new(tls, socket))
}

fn rig(shown: Option<&Identity>, trusted: Option<&Identity>, timeout: Duration) -> Rig {
    Rig::with(MockServer::up(), |settings| {
        settings.tls = shown.map(showing);
        settings.upstream.tls =
            trusted.map(|roots| UpstreamTls { config: trusting(roots), host_name: None });
        settings.timeouts.connect = timeout;
    })
}

/// Both ends of a connection, each with TLS if it has an identity.
fn pair(rig: &Rig, roots: Option<&Identity>, own: Option<&Identity>) -> [Box<dyn ReadWrite>; 2] {
    let (jvm, server) = rig.pair();
    thread::scope(|scope| {
        let server = scope.spawn(|| -> Box<dyn ReadWrite> {
            let Some(own) = own else { return Box::new(server) };
            Box::new(as_server(server, own).unwrap())
        });
        let jvm: Box<dyn ReadWrite> = match roots {
            Some(roots) => Box::new(as_jvm(jvm, roots).unwrap()),
            None => Box::new(jvm),
        };
        [jvm, server.join().unwrap()]
    })
}

#[test]
fn either_leg_or_both_can_have_tls() {
    let (front, back) = (Identity::self_signed(), Identity::self_signed());
    for (front, back) in [(Some(&front), None), (None, Some(&back)), (Some(&front), Some(&back))] {
        let rig = rig(front, back, DEADLINE);
        let [mut jvm, mut server] = pair(&rig, front, back);
        compile(&mut jvm, &mut server, 1);
        let large = request(1, 8 << 20);
        let (progress, progressed) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(|| {
                for piece in large.chunks(64 << 10) {
                    jvm.write_all(piece).and_then(|()| jvm.flush()).unwrap();
                    progress.send(()).unwrap();
                }
            });
            // The server reads only once the buffers on the way take no more.
            while progressed.recv_timeout(SHORT).is_ok() {}
            expect(&mut server, &large);
        });
        pass(&mut server, &mut jvm, &code(400));
        // OpenJ9 closes without a close_notify.
        drop(jvm);
        assert_eq!(next_read(&mut server), Ok(0));
        let snapshot = rig.finish();
        assert_eq!((snapshot.total.messages(), snapshot.losses.len()), (6, 0));
    }
}

#[test]
fn each_frame_starts_a_record_that_holds_its_length() {
    let identity = Identity::self_signed();
    let rig = rig(Some(&identity), Some(&identity), DEADLINE);
    let (jvm, server) = rig.pair();
    let mut server = as_server(server, &identity).unwrap();
    let mut jvm = as_jvm(jvm, &identity).unwrap();
    let (first, second) = (request(1, 2000), request(1, 400));
    jvm.write_all(&first[..2]).unwrap();
    expect_silence(&server.sock);
    jvm.write_all(&[&first[2..], &second].concat()).unwrap();
    for frame in [first, second] {
        // Like OpenSSL's read, this gives one record.
        let record = std::io::BufRead::fill_buf(&mut server).unwrap();
        assert_eq!(record, frame);
        expect(&mut server, &frame);
    }
}

#[test]
fn a_last_message_survives_a_reset_right_after_the_handshake() {
    let identity = Identity::self_signed();
    let rig = rig(Some(&identity), Some(&identity), DEADLINE);
    for client in 1..=10 {
        let (jvm, server) = rig.pair();
        let mut server = as_server(server, &identity).unwrap();
        let mut jvm = as_jvm(jvm, &identity).unwrap();
        // A ticket left unread would turn a JVM's close into a reset.
        if client == 1 {
            expect_silence(&jvm.sock);
        }
        jvm.write_all(&session_terminate(client)).unwrap();
        reset(jvm.sock);
        expect(&mut server, &session_terminate(client));
        expect_end(&mut server);
    }
    let snapshot = rig.finish();
    assert_eq!(
        (count(&snapshot, Client, "clientSessionTerminate"), snapshot.losses.len()),
        (10, 0)
    );
}

#[test]
fn a_close_notify_is_a_half_close() {
    let identity = Identity::self_signed();
    let rig = rig(Some(&identity), None, DEADLINE);
    let (jvm, mut server) = rig.pair();
    let mut jvm = as_jvm(jvm, &identity).unwrap();
    pass(&mut jvm, &mut server, &request(1, 2000));
    jvm.conn.send_close_notify();
    jvm.flush().unwrap();
    assert_eq!(next_read(&mut server), Ok(0));
    pass(&mut server, &mut jvm, &code(400));
    drop(server);
    assert_eq!(next_read(&mut jvm), Ok(0));
}

#[test]
fn a_damaged_record_resets_the_connection_and_is_not_forwarded() {
    let identity = Identity::self_signed();
    let rig = rig(Some(&identity), None, DEADLINE);
    let (jvm, mut server) = rig.pair();
    let mut jvm = as_jvm(jvm, &identity).unwrap();
    compile(&mut jvm, &mut server, 1);
    // A good record comes in the same read.
    let mut records = Vec::new();
    jvm.conn.writer().write_all(&session_terminate(1)).unwrap();
    jvm.conn.write_tls(&mut records).unwrap();
    jvm.sock.write_all(&[&records, [0x17, 3, 3, 0, 32].as_slice(), &[0; 32]].concat()).unwrap();
    expect(&mut server, &session_terminate(1));
    assert_eq!(next_read(&mut server), Err(ErrorKind::ConnectionReset));
}

#[test]
fn tls_passes_through_a_plain_relay_undecoded() {
    let (identity, rig) = (Identity::self_signed(), Rig::new());
    let [mut jvm, mut server] = pair(&rig, Some(&identity), Some(&identity));
    compile(&mut jvm, &mut server, 1);
    let snapshot = rig.finish();
    assert_eq!((snapshot.total.messages(), snapshot.lost(Loss::UndecodedConnections)), (0, 1));
    assert!(snapshot.notes.iter().any(|note| note.contains("--relay-tls-cert")));
}

#[test]
fn handshakes_that_fail_are_closed_and_counted() {
    let (identity, stranger) = (Identity::self_signed(), Identity::self_signed());
    let rig = rig(Some(&identity), None, DEADLINE);
    let mut plain = rig.pair();
    plain.0.write_all(&request(1, 2000)).unwrap();
    let (suspicious, mut its_server) = rig.pair();
    assert!(as_jvm(suspicious, &stranger).is_err());
    for server in [&mut plain.1, &mut its_server] {
        assert_eq!(next_read(server), Ok(0));
    }
    let snapshot = rig.finish();
    assert_eq!((snapshot.lost(Loss::FailedHandshakes), snapshot.total.messages()), (2, 0));
}

#[test]
fn handshakes_that_stall_are_closed_and_counted_if_they_began() {
    let rig = rig(Some(&Identity::self_signed()), None, SHORT);
    let failures_after = |bytes: &[u8]| {
        let (mut jvm, mut server) = rig.pair();
        jvm.write_all(bytes).unwrap();
        assert_eq!(next_read(&mut server), Ok(0));
        rig.snapshot().lost(Loss::FailedHandshakes)
    };
    assert_eq!(failures_after(&[]), 0);
    // On a loaded machine the bytes may come after the timeout, which is silence again.
    eventually("a handshake to stall", || (failures_after(&[0x16, 3, 1]) > 0).then_some(()));
    let snapshot = rig.finish();
    assert_eq!((snapshot.lost(Loss::FailedHandshakes), snapshot.total.messages()), (1, 0));
}

#[test]
fn an_upstream_that_never_answers_the_handshake_is_given_up() {
    let rig = rig(None, Some(&Identity::self_signed()), SHORT);
    expect_end(&mut connect(rig.address));
    assert_eq!(rig.finish().lost(Loss::UpstreamFailures), 1);
}

#[test]
fn a_jvm_is_not_left_in_its_handshake_when_the_server_resets() {
    let identity = Identity::self_signed();
    let rig = rig(Some(&identity), None, 2 * DEADLINE);
    let (mut jvm, server) = rig.pair();
    let name = tls::server_name("127.0.0.1").unwrap();
    ClientConnection::new(trusting(&identity), name).unwrap().write_tls(&mut jvm).unwrap();
    // The answer to its hello shows that the relay is in the handshake.
    assert_eq!(jvm.peek(&mut [0]).unwrap(), 1);
    reset(server);
    let end = jvm.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
}
