//! Peers that are slow, idle or many.

use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use jitstatd::grpc::proto::GetSnapshotRequest;
use jitstatd::grpc::proto::statistics_client::StatisticsClient;
use prost::Message as _;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use super::raw::{self, MIB, announced, assert_status, channel, endpoint, framed};
use crate::caller::{Stream, batch, block_on, connect, message, record};
use crate::support::{Daemon, Signal, program_path};

#[test]
fn streams_whose_acknowledgements_are_unread_are_read_on_and_acknowledged_later() {
    const STREAMS: u64 = 140;
    const BATCHES: u64 = 1500;
    let daemon = Daemon::start(&[]);
    block_on(async {
        // With this window, the daemon can send few acknowledgements.
        let channel = endpoint(&daemon).initial_stream_window_size(256).connect().await.unwrap();
        // A pause gives each batch an HTTP/2 frame of its own, and waiting frames are what costs.
        let alone = |_| tokio::task::yield_now().map(|()| batch([message("ping", 16)]));
        let requests = || stream::iter(0..BATCHES).then(alone);
        let mut clients = vec![StatisticsClient::new(channel); STREAMS as usize];
        let mut calls = join_all(clients.iter_mut().map(|client| client.record(requests()))).await;

        let mut reader = connect(&daemon.grpc()).await;
        let mut counted = async || {
            let figures = reader.get_snapshot(GetSnapshotRequest::default()).await.unwrap();
            figures.get_ref().types.first().map(|ping| ping.count)
        };
        while counted().await != Some(STREAMS * BATCHES) {
            sleep(Duration::from_millis(50)).await;
        }
        let acknowledgements = calls.pop().unwrap().unwrap().into_inner();
        let totals: Vec<_> = acknowledgements.map(|each| each.unwrap().messages).collect().await;
        assert_eq!(totals, Vec::from_iter(1..=BATCHES));
    });
}

#[test]
fn health_watches_leave_room_for_checks_and_snapshots() {
    let daemon = Daemon::start(&[]);
    block_on(async {
        let mut health = HealthClient::new(channel(&daemon).await);
        let mut watches = Vec::new();
        for _ in 0..256 {
            watches.push(health.watch(HealthCheckRequest::default()).await.unwrap());
        }
        let refusal = health.watch(HealthCheckRequest::default()).await.unwrap_err();
        assert_status(&refusal, Code::ResourceExhausted, "256 health Watch streams");
        health.check(HealthCheckRequest::default()).await.unwrap();
        connect(&daemon.grpc()).await.get_snapshot(GetSnapshotRequest::default()).await.unwrap();
    });
    daemon.process.logged("256 health Watch streams");
}

/// Both take over 30 s, so they share one test.
#[test]
fn a_trickling_request_is_ended_but_a_stopped_daemon_blames_no_peer() {
    let (trickled, stopped) = (Daemon::start(&[]), Daemon::start(&[]));
    let trickling = async {
        let bytes = stream::repeat(()).then(|()| sleep(Duration::from_secs(1))).map(|()| vec![0]);
        let start = [announced(64 * MIB), vec![0; 100_000]].concat();
        let request = raw::request(stream::iter([start]).chain(bytes));
        let status = raw::status(channel(&trickled).await, request);
        let waiting = async {
            sleep(Duration::from_secs(2)).await;
            Stream::to(&trickled.grpc()).await.send(batch([message("small", 1)])).await.unwrap();
            Stream::to(&trickled.grpc()).await.send(batch(vec![message("large", 1); 9000])).await
        };
        let (status, waited) = tokio::join!(status, waiting);
        assert_status(&status, Code::DeadlineExceeded, "30 s behind");
        assert_eq!(waited.unwrap().messages, 9000);
    };
    let stopping = async {
        let (pieces, mut outgoing) = mpsc::unbounded_channel();
        let request = raw::request(stream::poll_fn(move |context| outgoing.poll_recv(context)));
        let status = raw::status(channel(&stopped).await, request);
        let whole = framed(&batch([message("ping", 16)]).encode_to_vec());
        let pause = async {
            pieces.send(whole[..8].to_vec()).unwrap();
            sleep(Duration::from_secs(1)).await;
            stopped.process.signal(Signal::STOP);
            sleep(Duration::from_secs(31)).await;
            stopped.process.signal(Signal::CONT);
            sleep(Duration::from_millis(500)).await;
            pieces.send(whole[8..].to_vec()).unwrap();
            drop(pieces);
        };
        assert_eq!(tokio::join!(status, pause).0.code(), Code::Ok);
    };
    block_on(async { tokio::join!(trickling, stopping) });
    assert_eq!(stopped.snapshot().total.messages(), 1);
    trickled.process.logged("30 s behind");
}

#[test]
fn idle_peers_give_way_when_descriptors_run_out() {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 64 && exec "$0" --listen 127.0.0.1:0"#]);
    command.arg(program_path("jitstatd")).stdout(Stdio::piped()).stderr(Stdio::piped());
    let daemon = Daemon::spawn(&mut command);
    let _idle = block_on(async {
        let mut busy = Stream::to(&daemon.grpc()).await;
        let idle: Vec<_> = (0..100).map(|_| TcpStream::connect(daemon.grpc()).unwrap()).collect();
        daemon.process.logged("it has no call, and the open-file limit");
        busy.send(batch([message("ping", 16)])).await.unwrap();
        idle
    });
    record(&daemon, batch([message("ping", 16)])).unwrap();
    assert_eq!(daemon.snapshot().total.messages(), 2);
}
