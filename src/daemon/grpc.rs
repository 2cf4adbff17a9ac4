//! The gRPC port as a part of the daemon.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;

use super::{Context, Service, listener};
use crate::cli::values;
use crate::source::grpc::{Backend, BatchHandler, RequestLimits, Router, Session};
use crate::stats::{Loss, Snapshot};
use crate::tls;
use crate::tracepoints::tracepoint;

const NAME: &str = "gRPC";
const DEFAULT_ADDRESS: &str = "127.0.0.1:38700";
const OFF: &str = "off";
/// For a peer's first byte, and again for its TLS handshake.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// Out of file descriptors, `accept` fails at once; this keeps it from spinning.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// For the last acknowledgements to leave.
const FLUSH: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "gRPC")]
pub struct GrpcOptions {
    /// Where to serve gRPC [default: 127.0.0.1:38700, or off with --capture]
    #[arg(long, value_name = "ADDR|off", value_parser = address_or_off)]
    listen: Option<String>,

    /// Serve gRPC over TLS with this certificate chain
    #[arg(long, value_name = "PEM", requires = "grpc_tls_key")]
    grpc_tls_cert: Option<PathBuf>,

    /// The private key of --grpc-tls-cert
    #[arg(long, value_name = "PEM", requires = "grpc_tls_cert")]
    grpc_tls_key: Option<PathBuf>,

    /// Serve only clients whose certificate, or its CA's, is in this file
    #[arg(long, value_name = "PEM", requires = "grpc_tls_cert")]
    grpc_client_ca: Option<PathBuf>,

    /// The largest gRPC request
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = values::size)]
    max_request_size: u64,

    /// Memory for all gRPC requests that are being received
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = values::size)]
    max_receive_memory: u64,
}

fn address_or_off(text: &str) -> Result<String, String> {
    if text.eq_ignore_ascii_case(OFF) { Ok(OFF.to_owned()) } else { values::address(text) }
}

/// Checked and bound, but not yet at work.
pub struct Prepared {
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    limits: RequestLimits,
}

pub fn prepare(options: &GrpcOptions, off_by_default: bool) -> anyhow::Result<Option<Prepared>> {
    let address =
        options.listen.as_deref().unwrap_or(if off_by_default { OFF } else { DEFAULT_ADDRESS });
    if address == OFF {
        return Ok(None);
    }
    let mut tls = None;
    if let (Some(cert), Some(key)) = (&options.grpc_tls_cert, &options.grpc_tls_key) {
        let mut config = tls::server_config(cert, key, options.grpc_client_ca.as_deref())?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        tls = Some(TlsAcceptor::from(Arc::new(config)));
    }
    let limits = RequestLimits {
        request_bytes: options.max_request_size,
        receive_bytes: options.max_receive_memory,
    };
    Ok(Some(Prepared { listener: listener::bind(address, "--listen")?, tls, limits }))
}

impl Prepared {
    pub fn start(self, context: &Context) -> anyhow::Result<Box<dyn Service>> {
        let address = self.listener.local_addr()?;
        let (losses, stop) = (context.recorder.losses().clone(), context.stop.clone());
        let router = context.runtime.block_on(Router::new(
            Arc::new(context.clone()),
            self.limits,
            losses,
            stop,
        ))?;
        tracepoint!(listening(NAME, address));
        if self.tls.is_none() && !address.ip().to_canonical().is_loopback() {
            tracepoint!(grpc_exposed(address));
        }
        let _entered = context.runtime.enter();
        let port = Port { router: router.clone(), tls: self.tls, context: context.clone() };
        let accepting = tokio::spawn(Arc::new(port).accept(TcpListener::from_std(self.listener)?));
        Ok(Box::new(Running { accepting, router, runtime: context.runtime.clone() }))
    }
}

impl Backend for Context {
    fn open_stream(&self, peer: IpAddr) -> Box<dyn BatchHandler> {
        let address = peer.to_canonical().to_string();
        Box::new(Session::new(self.recorder.clone(), self.naming.clone(), Some(address)))
    }

    fn snapshot(&self) -> Snapshot {
        self.statistics.snapshot()
    }
}

struct Port {
    router: Router,
    tls: Option<TlsAcceptor>,
    context: Context,
}

impl Port {
    /// Returns the connections that are open at shutdown.
    async fn accept(self: Arc<Self>, listener: TcpListener) -> JoinSet<()> {
        let (mut connections, limit) = (JoinSet::new(), self.context.recorder.limits().connections);
        while let Some(accepted) = self.context.stop.run_until_cancelled(listener.accept()).await {
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok((_, peer)) if connections.len() >= limit => {
                    self.context.recorder.losses().add(Loss::RefusedConnections, 1);
                    tracepoint!(connection_refused(NAME, peer, limit));
                }
                Ok((stream, peer)) => drop(connections.spawn(self.clone().serve(stream, peer))),
                Err(error) => {
                    tracepoint!(accept_failed(NAME, error));
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        connections
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        // A probe that closes without a byte is not worth a line in the log.
        let mut first_byte = [0];
        let greeting = self
            .context
            .stop
            .run_until_cancelled(timeout(GREETING_TIMEOUT, stream.peek(&mut first_byte)));
        if !matches!(greeting.await, Some(Ok(Ok(1)))) || stream.set_nodelay(true).is_err() {
            return;
        }
        tracepoint!(connection_opened(NAME, peer));
        let router = self.router.clone();
        let ended = match &self.tls {
            None => router.serve(stream, peer.ip()).await,
            Some(tls) => match timeout(GREETING_TIMEOUT, tls.accept(stream))
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok(stream) => router.serve(stream, peer.ip()).await,
                Err(error) => {
                    self.context.recorder.losses().add(Loss::FailedHandshakes, 1);
                    let problem = tls::explain_io(&error);
                    tracepoint!(handshake_failed(NAME, peer, problem));
                    return;
                }
            },
        };
        tracepoint!(connection_closed(
            NAME,
            peer,
            ended.map_or_else(|error| error.to_string(), |()| "closed".into())
        ));
    }
}

struct Running {
    accepting: JoinHandle<JoinSet<()>>,
    router: Router,
    runtime: tokio::runtime::Handle,
}

impl Service for Running {
    fn drain(self: Box<Self>, deadline: Instant) -> anyhow::Result<()> {
        let Self { accepting, router, runtime } = *self;
        runtime.block_on(async {
            let mut connections = accepting.await?;
            if timeout_at(deadline.into(), router.drained()).await.is_ok() {
                let _ = timeout(FLUSH, async { while connections.join_next().await.is_some() {} })
                    .await;
            } else {
                while connections.try_join_next().is_some() {}
                tracepoint!(drain_expired(NAME, connections.len()));
            }
            // With the sockets closed, no batch can be acknowledged after the final dump.
            connections.shutdown().await;
            Ok(())
        })
    }
}
