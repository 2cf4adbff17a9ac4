//! The metrics port. A connection carries one request, and has a deadline.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context as _;
use axum::Router;
use axum::body::HttpBody;
use axum::http::Request;
use futures_util::TryFutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use jitstat_core::fmt::quoted;
use jitstat_core::report::html::LivePage;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;

use super::context::{Context, Task};
use super::routes;
use crate::log::tracepoint;

const SERVICE: &str = "metrics";
const MAX_CONNECTIONS: usize = 128;
const MAX_REQUEST_BYTES: usize = 32 * 1024;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// From the start of a connection until the whole reply has been taken.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// Accepting fails when descriptors run out, and would fail again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// `clients` is how many get series of their own.
pub fn start(
    listener: std::net::TcpListener,
    context: &Context,
    page: LivePage,
    clients: usize,
) -> anyhow::Result<Task> {
    let listener = TcpListener::from_std(listener).context("cannot serve --metrics")?;
    tracepoint!(listening(SERVICE, listener.local_addr()?));
    Ok(Box::pin(accept(listener, routes::router(context, page, clients))))
}

async fn accept(listener: TcpListener, router: Router) -> anyhow::Result<()> {
    let mut open = VecDeque::<(SocketAddr, AbortOnDropHandle<()>)>::new();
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
        if open.len() >= MAX_CONNECTIONS
            && let Some((oldest, task)) = open.pop_front()
        {
            tracepoint!(connection_dropped(SERVICE, oldest, "it gave way to a newer connection"));
            task.abort();
            // Its descriptor is free only then.
            let _ = task.await;
        }
        let task = tokio::spawn(serve(stream, peer, router.clone()));
        open.push_back((peer, AbortOnDropHandle::new(task)));
    }
}

async fn serve(stream: TcpStream, peer: SocketAddr, router: Router) {
    let respond = service_fn(|request: Request<_>| {
        let path = quoted(request.uri().path());
        router.clone().oneshot(request).inspect_ok(move |reply| {
            if reply.status().is_server_error() {
                tracepoint!(scrape_failed(peer, format_args!("{path} gave {}", reply.status())));
            }
            tracepoint!(scrape_served(peer, path, reply.body().size_hint().lower()));
        })
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(MAX_REQUEST_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), respond);
    match tokio::time::timeout(CONNECTION_TIMEOUT, connection).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) if error.is_parse() || error.is_timeout() => {
            tracepoint!(connection_dropped(SERVICE, peer, error));
        }
        Ok(Err(error)) => tracepoint!(scrape_failed(peer, error)),
        Err(_) => {
            tracepoint!(connection_dropped(SERVICE, peer, "it did not take its reply in time"))
        }
    }
}
