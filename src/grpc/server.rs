//! Accepts connections, and serves them with tonic until shutdown.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use jitstat_core::snapshot::Loss;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::either::Either;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::transport::Server;
use tonic::transport::server::{Connected, TcpConnectInfo};
use tonic_health::ServingStatus;

use super::proto::DESCRIPTORS;
use super::proto::statistics_server::{SERVICE_NAME, StatisticsServer};
use super::service::{GrpcConfig, SERVICE, StatisticsService};
use crate::log::tracepoint;
use crate::tls;

/// Each stream has tonic's own window. h2 also reckons from the connection's window how many small
/// frames may wait, and with the usual one it hangs up on a reporter that sends single messages fast.
const CONNECTION_WINDOW_BYTES: u32 = 256 << 20;
/// An error like running out of files would come again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// At shutdown, for connections to send their last acknowledgements.
const FLUSH: Duration = Duration::from_millis(250);

/// Serves until shutdown, and then until the calls in flight have ended.
pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    config: GrpcConfig,
) -> anyhow::Result<()> {
    let config = &Arc::new(config);
    let service = Arc::new(StatisticsService::new(config.clone()));
    let statistics = StatisticsServer::from_arc(service.clone())
        .max_decoding_message_size(config.max_request_bytes);
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_service_status(SERVICE_NAME, ServingStatus::Serving).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };

    let (greeted, connections) = mpsc::unbounded_channel();
    let serving = Server::builder()
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .http2_keepalive_interval(Some(config.timeouts.silence))
        .http2_keepalive_timeout(Some(config.timeouts.silence))
        .add_service(statistics.accept_compressed(Gzip))
        .add_service(health_service.accept_compressed(Gzip))
        .add_service(reflection().build_v1()?.accept_compressed(Gzip))
        .add_service(reflection().build_v1alpha()?.accept_compressed(Gzip))
        .serve_with_incoming_shutdown(
            UnboundedReceiverStream::new(connections),
            config.stop.cancelled(),
        );

    // tonic would wait for every peer to hang up, even for one that only watches our health.
    let drained = async {
        config.stop.run_until_cancelled(accept(listener, tls, config, greeted)).await;
        for name in ["", SERVICE_NAME] {
            health.set_service_status(name, ServingStatus::NotServing).await;
        }
        service.idle().await;
        sleep(FLUSH).await;
    };
    tokio::select! {
        served = serving => served?,
        () = drained => {}
    }
    service.idle().await;
    Ok(())
}

/// Takes connections up to the limit, and passes on each that has greeted.
async fn accept(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    config: &Arc<GrpcConfig>,
    greeted: mpsc::UnboundedSender<io::Result<Connection>>,
) {
    let places = Arc::new(Semaphore::new(config.max_connections.min(Semaphore::MAX_PERMITS)));
    loop {
        let (socket, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracepoint!(accept_failed(SERVICE, error));
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            }
        };
        let Ok(place) = places.clone().try_acquire_owned() else {
            config.recorder.losses().add(Loss::RefusedConnections, 1);
            tracepoint!(connection_refused(SERVICE, address, config.max_connections));
            continue;
        };
        let (tls, config, greeted) = (tls.clone(), config.clone(), greeted.clone());
        tokio::spawn(async move {
            if let Some(socket) = greet(socket, address, tls, &config).await {
                tracepoint!(connection_opened(SERVICE, address));
                let _ = greeted.send(Ok(Connection { socket, address, place: Some(place) }));
            }
        });
    }
}

type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Waits for the peer to speak, and shakes hands if the port has TLS.
async fn greet(
    socket: TcpStream,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    config: &GrpcConfig,
) -> Option<Socket> {
    let patience = config.timeouts.silence;
    let mut start = [0; 3];
    let Ok(peeked) = timeout(patience, socket.peek(&mut start)).await else {
        tracepoint!(connection_dropped(SERVICE, address, "it sent nothing"));
        return None;
    };
    // A probe that closes without a byte is not worth a line in the log.
    let length = peeked.ok().filter(|&length| length > 0)?;
    socket.set_nodelay(true).ok()?;

    let Some(tls) = tls else {
        if !b"PRI".starts_with(&start[..length]) {
            let cause = "it does not speak plain HTTP/2; for TLS, see --grpc-tls-cert";
            tracepoint!(connection_dropped(SERVICE, address, cause));
            return None;
        }
        return Some(Either::Left(socket));
    };
    let handshake = timeout(patience, Box::pin(tls.accept(socket))).await;
    match handshake.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(socket) => Some(Either::Right(socket.into())),
        Err(error) => {
            config.recorder.losses().add(Loss::FailedHandshakes, 1);
            tracepoint!(handshake_failed(SERVICE, address, tls::explain_io(&error)));
            None
        }
    }
}

/// tonic has no limit on connections and does not say when one ends, so the socket holds its own
/// place. Bytes pass through untouched.
struct Connection {
    socket: Socket,
    address: SocketAddr,
    place: Option<OwnedSemaphorePermit>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Once the log says so, the next connection must find the place free.
        drop(self.place.take());
        tracepoint!(connection_closed(SERVICE, self.address, "closed"));
    }
}

impl Connected for Connection {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        TcpConnectInfo { local_addr: None, remote_addr: Some(self.address) }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(task, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(task, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(task)
    }
}
