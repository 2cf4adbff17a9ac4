//! Peers that do not read, or have gone. The server runs in this process, with short timeouts.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use jitstat_core::recorder::{Limits, Recorder};
use jitstat_core::snapshot::Loss;
use jitstatd::grpc::proto::statistics_client::StatisticsClient;
use jitstatd::grpc::proto::{Message, RecordRequest};
use jitstatd::grpc::{self, GrpcConfig, GrpcTimeouts};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tonic::Code;
use tonic::transport::{Channel, Endpoint};

use super::raw::assert_status;
use crate::caller::{Stream, batch, block_on, message};
use crate::support::{DEADLINE, eventually};

const SHORT: Duration = Duration::from_millis(50);
const NEVER: GrpcTimeouts = GrpcTimeouts { unread: DEADLINE, silence: DEADLINE };

struct Port {
    address: SocketAddr,
    recorder: Arc<Recorder>,
    _runtime: Runtime,
}

impl Port {
    fn open(timeouts: GrpcTimeouts) -> Self {
        let (runtime, recorder) = (Runtime::new().unwrap(), Recorder::new(Limits::default()));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let config = GrpcConfig {
            recorder: recorder.clone(),
            naming: Arc::default(),
            read: Box::new(|_| Arc::default()),
            max_request_bytes: 1 << 20,
            max_connections: 100,
            timeouts,
            stop: Default::default(),
            deadline: Default::default(),
        };
        runtime.spawn(grpc::serve(listener, None, config));
        Self { address, recorder, _runtime: runtime }
    }

    /// With this window, the daemon can send few acknowledgements that are not read.
    async fn narrow_client(&self) -> StatisticsClient<Channel> {
        let endpoint = Endpoint::from_shared(format!("http://{}", self.address)).unwrap();
        StatisticsClient::new(endpoint.initial_stream_window_size(256).connect().await.unwrap())
    }

    fn messages(&self) -> u64 {
        self.recorder.snapshot().total.messages()
    }
}

fn ping() -> RecordRequest {
    batch([message("ping", 16)])
}

#[test]
fn streams_whose_acknowledgements_are_unread_are_read_on_and_acknowledged_later() {
    const STREAMS: u64 = 20;
    const BATCHES: u64 = 4000;
    let port = Port::open(NEVER);
    block_on(async {
        // A pause gives each batch an HTTP/2 frame of its own, as other gRPC libraries do.
        let alone = |_| tokio::task::yield_now().map(|()| ping());
        let requests = || stream::iter(0..BATCHES).then(alone);
        let mut clients = vec![port.narrow_client().await; STREAMS as usize];
        let mut calls = join_all(clients.iter_mut().map(|client| client.record(requests()))).await;
        while port.messages() < STREAMS * BATCHES {
            tokio::task::yield_now().await;
        }
        let acknowledgements = calls.pop().unwrap().unwrap().into_inner();
        let totals: Vec<_> = acknowledgements.map(|each| each.unwrap().messages).collect().await;
        assert_eq!(totals, Vec::from_iter(1..=BATCHES));
    });
}

#[test]
fn a_reporter_that_reads_only_after_it_has_sent_all_is_refused_and_does_not_hang() {
    // Far more than the windows and the daemon's queue hold.
    const BATCHES: usize = 200_000;
    let port = Port::open(GrpcTimeouts { unread: SHORT, ..NEVER });
    let mut responses: Vec<_> = block_on(async {
        let (done, all_sent) = oneshot::channel();
        let end = stream::once(async { done.send(()) }).filter_map(async |_| None);
        let requests = stream::repeat(ping()).take(BATCHES).chain(end).boxed();
        let call = port.narrow_client().await.record(requests).await.unwrap();
        all_sent.await.unwrap();
        call.into_inner().collect().await
    });
    let refusal = responses.pop().unwrap().unwrap_err();
    assert_status(&refusal, Code::ResourceExhausted, "read them while you send");
    assert_eq!(responses.pop().unwrap().unwrap().messages, port.messages());
    assert_eq!(port.recorder.losses().get(Loss::RefusedRequests), 1);
}

#[test]
fn a_peer_that_says_nothing_or_answers_no_ping_is_closed() {
    let port = Port::open(GrpcTimeouts { silence: SHORT, ..NEVER });
    for greeting in [&b""[..], b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"] {
        let mut peer = TcpStream::connect(port.address).unwrap();
        peer.set_read_timeout(Some(DEADLINE)).unwrap();
        peer.write_all(greeting).unwrap();
        let ended = peer.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(ended, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ended:?}");
    }
}

#[test]
fn a_reporter_that_goes_away_loses_its_compilation_and_was_not_refused() {
    let port = Port::open(NEVER);
    let request = Message { connection: 1, ..message("compilationRequest", 16) };
    // The socket closes with the runtime, while the stream is open.
    let _open = block_on(async {
        let mut stream = Stream::to(&port.address.to_string()).await;
        stream.send(batch([request])).await.unwrap();
        stream
    });
    let snapshot = eventually("the stream to end", || {
        Some(port.recorder.snapshot()).filter(|snapshot| snapshot.open_connections == 0)
    });
    assert_eq!(snapshot.lost(Loss::RefusedRequests), 0);
    let compilations = snapshot.total.compilations.unwrap();
    assert_eq!((compilations.in_flight, compilations.ended_where(|_, _| true).count), (0, 1));
}
