//! The metrics port. A connection carries one request, and has a deadline.

mod routes;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use self::routes::Routes;
use super::{Context, Service, listener};
use crate::cli::values;
use crate::tracepoints::tracepoint;

const SERVICE: &str = "metrics";
const MAX_CONNECTIONS: usize = 128;
const MAX_REQUEST_BYTES: usize = 32 * 1024;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
/// From the start of a connection until the whole reply has been taken.
const TIME_IN_ALL: Duration = Duration::from_secs(30);
/// Accepting fails when descriptors run out, and would fail again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Metrics")]
pub struct HttpOptions {
    /// Serve Prometheus's /metrics, /healthz, and the HTML report at /
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    metrics: Option<String>,
}

/// Checked and bound, but not yet at work.
pub struct Prepared(std::net::TcpListener);

pub fn prepare(options: &HttpOptions) -> anyhow::Result<Option<Prepared>> {
    options.metrics.as_ref().map(|at| listener::bind(at, "--metrics").map(Prepared)).transpose()
}

impl Prepared {
    pub fn start(self, context: &Context) -> anyhow::Result<Box<dyn Service>> {
        let _runtime = context.runtime.enter();
        let listener = TcpListener::from_std(self.0).context("cannot serve --metrics")?;
        tracepoint!(listening(SERVICE, listener.local_addr()?));
        Ok(Box::new(Running(tokio::spawn(accept(listener, Arc::new(Routes::new(context)))))))
    }
}

struct Running(JoinHandle<()>);

impl Service for Running {
    /// A scrape is not worth waiting for: the final dump says more.
    fn drain(self: Box<Self>, _deadline: Instant) -> anyhow::Result<()> {
        self.0.abort();
        Ok(())
    }
}

async fn accept(listener: TcpListener, routes: Arc<Routes>) {
    let mut open = VecDeque::<(SocketAddr, JoinHandle<()>)>::new();
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracepoint!(accept_failed(SERVICE, error));
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            }
        };
        open.retain(|(_, task)| !task.is_finished());
        // The oldest gives way. Refusing the newest would let idle peers fail the health check.
        if open.len() == MAX_CONNECTIONS
            && let Some((oldest, task)) = open.pop_front()
        {
            tracepoint!(scrape_failed(oldest, "it gave way to a newer connection"));
            task.abort();
        }
        open.push_back((peer, tokio::spawn(serve(stream, peer, routes.clone()))));
    }
}

async fn serve(stream: TcpStream, peer: SocketAddr, routes: Arc<Routes>) {
    let routes = &*routes;
    let respond = service_fn(|request: http::Request<_>| async move {
        let (request, _) = request.into_parts();
        Ok::<_, Infallible>(routes.respond(&request, peer).await)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_TO_ASK)
        .max_buf_size(MAX_REQUEST_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), respond);
    match tokio::time::timeout(TIME_IN_ALL, connection).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracepoint!(scrape_failed(peer, error)),
        Err(_) => tracepoint!(scrape_failed(peer, "it did not take its reply in time")),
    }
}
