//! Accepts connections, and serves them with tonic until shutdown.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::stream;
use jitstat_core::snapshot::Loss;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::{DropGuard, WaitForCancellationFutureOwned};
use tonic::codec::CompressionEncoding::Gzip;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::Connected;
use tonic_health::ServingStatus;

use super::limits::{CallLimits, GrpcPeer, unless_slow};
use super::proto::{self, statistics_server::SERVICE_NAME};
use super::service::{GrpcConfig, StatisticsService};
use crate::log::tracepoint;
use crate::tls;

const NAME: &str = "gRPC";
/// What a stream may have sent that is not yet being worked on.
const WINDOW_BYTES: u32 = 32 << 10;
/// Above the limits on calls, because a client waits silently at HTTP/2's limit but fails at ours.
const HTTP2_STREAMS: u32 = 4096;
/// For every request but `Record`'s.
const SMALL_REQUEST_BYTES: usize = 16 << 10;
/// More connections than there can be calls. A gRPC client reconnects when it needs to.
const MAX_KEPT: usize = 2048;
/// A read of this length holds too few frames to matter.
const SMALL_READ_BYTES: usize = 1 << 10;
/// Connections past this many read small frames in such steps, which is slower.
const FEW_CONNECTIONS: usize = 32;
const NO_DESCRIPTOR: &str = "the open-file limit leaves no room; raise ulimit -n";
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// Out of file descriptors, `accept` fails at once; this keeps it from spinning.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// For a connection to send its last acknowledgements, or to close.
const FLUSH: Duration = Duration::from_millis(250);

/// Serves until shutdown, and then until the calls in flight have ended or the deadline has come.
pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    config: GrpcConfig,
) -> anyhow::Result<()> {
    let config = Arc::new(config);
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_service_status(SERVICE_NAME, ServingStatus::Serving).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    macro_rules! configured {
        ($service:expr) => {
            $service.accept_compressed(Gzip).max_decoding_message_size(SMALL_REQUEST_BYTES)
        };
    }
    let routes = Routes::new(configured!(StatisticsService::server(config.clone())))
        .add_service(configured!(health_service))
        .add_service(configured!(reflection().build_v1()?))
        .add_service(configured!(reflection().build_v1alpha()?));

    let limits = CallLimits::new(config.recorder.losses().clone(), config.stop.clone());
    let layer = tower::layer::layer_fn(|routes: Routes| {
        let limits = limits.clone();
        tower::service_fn(move |request| limits.clone().call(request, routes.clone()))
    });
    let (connections, mut incoming) = mpsc::unbounded_channel();
    let incoming = stream::poll_fn(move |context| incoming.poll_recv(context));
    let serving = http2_server()
        .layer(layer)
        .add_routes(routes)
        .serve_with_incoming_shutdown(incoming, config.stop.cancelled());

    let mut acceptor = GrpcAcceptor { config: config.clone(), tls, peers: Vec::new(), connections };
    let drained = async {
        config.stop.run_until_cancelled(acceptor.accept(listener)).await;
        for service in ["", SERVICE_NAME] {
            health.set_service_status(service, ServingStatus::NotServing).await;
        }
        if config.deadline.run_until_cancelled(limits.drained()).await.is_some() {
            return sleep(FLUSH).await;
        }
        let busy = acceptor.peers.iter().filter(|peer| peer.calls.lock().0 > 0).count();
        if busy > 0 {
            tracepoint!(drain_expired(NAME, busy));
        }
    };
    tokio::select! {
        served = serving => served?,
        () = drained => {}
    }
    // With the sockets closed and the calls gone, nothing is counted after the final dump.
    acceptor.peers.iter().for_each(|peer| peer.closed.cancel());
    limits.drained().await;
    Ok(())
}

/// tonic's server with our HTTP/2 settings, and no service yet.
pub fn http2_server() -> Server {
    Server::builder()
        .max_concurrent_streams(HTTP2_STREAMS)
        .http2_max_pending_accept_reset_streams(Some(HTTP2_STREAMS as usize))
        .initial_stream_window_size(WINDOW_BYTES)
        // Never the limit, so that streams which wait for memory do not starve the others.
        .initial_connection_window_size(1 << 30)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_INTERVAL))
}

struct GrpcAcceptor {
    config: Arc<GrpcConfig>,
    tls: Option<TlsAcceptor>,
    peers: Vec<Arc<GrpcPeer>>,
    /// Those that are ready for tonic.
    connections: mpsc::UnboundedSender<io::Result<GrpcConnection>>,
}

impl GrpcAcceptor {
    async fn accept(&mut self, listener: TcpListener) {
        let recorder = self.config.recorder.clone();
        loop {
            let (socket, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracepoint!(accept_failed(NAME, error));
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            self.peers.retain(|peer| !peer.closed.is_cancelled());
            if self.peers.len() >= recorder.limits().connections {
                tracepoint!(connection_refused(NAME, address, recorder.limits().connections));
            } else if let Some(descriptor) = self.make_room().await {
                self.open(socket, address, descriptor);
                continue;
            } else {
                tracepoint!(connection_dropped(NAME, address, NO_DESCRIPTOR));
            }
            recorder.losses().add(Loss::RefusedConnections, 1);
        }
    }

    /// A descriptor for a new connection, if need be that of the one that has been idle longest.
    async fn make_room(&self) -> Option<OwnedSemaphorePermit> {
        let cause = match self.config.descriptors.clone().try_acquire_owned() {
            Ok(descriptor) if self.peers.len() < MAX_KEPT => return Some(descriptor),
            Ok(_) => format!("{MAX_KEPT} are open"),
            Err(_) => NO_DESCRIPTOR.to_owned(),
        };
        let idlest = self.peers.iter().min_by_key(|peer| *peer.calls.lock());
        let idlest = idlest.filter(|peer| peer.calls.lock().0 == 0)?;
        let cause = format!("it has no call, and {cause}");
        tracepoint!(connection_dropped(NAME, idlest.address, cause));
        idlest.closed.cancel();
        timeout(FLUSH * 8, self.config.descriptors.clone().acquire_owned()).await.ok()?.ok()
    }

    fn open(&mut self, socket: TcpStream, address: SocketAddr, descriptor: OwnedSemaphorePermit) {
        let peer = Arc::new(GrpcPeer {
            address,
            calls: Mutex::new((0, Instant::now())),
            sends_large_frames: false.into(),
            closed: Default::default(),
        });
        self.peers.push(peer.clone());
        let (config, tls) = (self.config.clone(), self.tls.clone());
        let (connections, is_crowded) =
            (self.connections.clone(), self.peers.len() > FEW_CONNECTIONS);
        tokio::spawn(async move {
            let guard = peer.closed.clone().drop_guard();
            let greeting = greet(socket, address, tls, &config);
            let socket = peer.closed.run_until_cancelled(greeting).await??;
            let closed = Box::pin(peer.closed.clone().cancelled_owned());
            let (end, has_read, _held) = (None, false, (guard, descriptor));
            let connection =
                GrpcConnection { socket, peer, closed, end, has_read, is_crowded, _held };
            connections.send(Ok(connection)).ok()
        });
    }
}

type GrpcSocket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Waits for the peer to speak, and shakes hands if the port has TLS.
async fn greet(
    socket: TcpStream,
    peer: SocketAddr,
    tls: Option<TlsAcceptor>,
    config: &GrpcConfig,
) -> Option<GrpcSocket> {
    let refuse = |cause: &str| {
        tracepoint!(connection_dropped(NAME, peer, cause));
        None
    };
    let mut start = [0; 3];
    let length = match unless_slow(|| 0, socket.peek(&mut start)).await {
        Some(Ok(length @ 1..)) => length,
        // A probe that closes without a byte is not worth a line in the log.
        Some(_) => return None,
        None => return refuse("it sent nothing for 30 s"),
    };
    socket.set_nodelay(true).ok()?;
    tracepoint!(connection_opened(NAME, peer));
    let Some(tls) = tls else {
        return match b"PRI".starts_with(&start[..length]) {
            true => Some(Either::Left(socket)),
            false => refuse("it does not speak plain HTTP/2; for TLS, see --grpc-tls-cert"),
        };
    };
    let handshake = Box::pin(unless_slow(|| 0, tls.accept(socket))).await;
    match handshake.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())) {
        Ok(stream) => Some(Either::Right(stream.into())),
        Err(error) => {
            config.recorder.losses().add(Loss::FailedHandshakes, 1);
            tracepoint!(handshake_failed(NAME, peer, tls::explain_io(&error)));
            None
        }
    }
}

/// A socket that can be closed under tonic, and that tells how it ended.
struct GrpcConnection {
    socket: GrpcSocket,
    peer: Arc<GrpcPeer>,
    closed: Pin<Box<WaitForCancellationFutureOwned>>,
    /// `None` if it is HTTP/2 that ends it.
    end: Option<String>,
    has_read: bool,
    is_crowded: bool,
    _held: (DropGuard, OwnedSemaphorePermit),
}

impl GrpcConnection {
    fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        operation: impl FnOnce(Pin<&mut GrpcSocket>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let result = match self.closed.as_mut().poll(context) {
            Poll::Ready(()) => Err(io::Error::other("closed by the daemon")),
            Poll::Pending => ready!(operation(Pin::new(&mut self.socket), context)),
        };
        Poll::Ready(result.inspect_err(|error| self.end = Some(error.to_string())))
    }
}

impl AsyncRead for GrpcConnection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // h2 takes about 256 bytes for each frame that waits, and never frees them, so the calls
        // get to take their small frames before it reads more.
        let small_frames = !self.peer.sends_large_frames.load(Relaxed);
        if std::mem::take(&mut self.has_read) && small_frames {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let most = if small_frames && self.is_crowded { SMALL_READ_BYTES } else { usize::MAX };
        let mut room = ReadBuf::new(buffer.initialize_unfilled_to(buffer.remaining().min(most)));
        ready!(self.poll(context, |socket, context| socket.poll_read(context, &mut room)))?;
        let length = room.filled().len();
        buffer.advance(length);
        self.has_read = length >= SMALL_READ_BYTES;
        if length == 0 {
            self.end = Some("closed".to_owned());
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for GrpcConnection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(context, |socket, context| socket.poll_write(context, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(context, AsyncWrite::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(context, AsyncWrite::poll_shutdown)
    }
}

impl Connected for GrpcConnection {
    type ConnectInfo = Arc<GrpcPeer>;

    fn connect_info(&self) -> Arc<GrpcPeer> {
        self.peer.clone()
    }
}

impl Drop for GrpcConnection {
    fn drop(&mut self) {
        let GrpcPeer { address, calls, .. } = &*self.peer;
        if self.end.is_none() && calls.lock().0 > 0 {
            let cause = "it broke HTTP/2's rules or limits, or left a ping unanswered for 60 s";
            tracepoint!(connection_dropped(NAME, address, cause));
        }
        tracepoint!(connection_closed(NAME, address, self.end.as_deref().unwrap_or("closed")));
    }
}
