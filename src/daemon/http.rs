//! The metrics port, and what each path answers. A connection carries one request, and has a deadline.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context as _;
use axum::Router;
use axum::body::{Bytes, HttpBody};
use axum::extract::{Query, State};
use axum::http::header::{
    ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Request, StatusCode, Uri};
use axum::middleware::{map_request_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::TryFutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use jitstat_core::fmt::quoted;
use jitstat_core::formats::snapshot::to_json;
use jitstat_core::report::html::{LivePage, PageQuery};
use jitstat_core::report::metrics::{self, Exposition};
use jitstat_core::snapshot::Scope;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;

use super::flags::HttpFlags;
use super::host;
use super::start::{Context, Task};
use crate::clock;
use crate::log::tracepoint;

const SERVICE: &str = "metrics";
const MAX_REQUEST_BYTES: usize = 32 * 1024;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// From the start of a connection until the whole reply has been taken.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// Accepting fails when descriptors run out, and would fail again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub fn start(
    listener: std::net::TcpListener,
    context: &Context,
    page: LivePage,
    flags: &HttpFlags,
) -> anyhow::Result<Task> {
    let listener = TcpListener::from_std(listener).context("cannot serve --metrics")?;
    let address = listener.local_addr()?;
    tracepoint!(listening(SERVICE, address));
    let mut router = router(context, page, flags.metrics_clients.into());
    if address.ip().to_canonical().is_loopback() {
        let given = flags.metrics.clone().unwrap_or_default();
        router = router.layer(map_request_with_state(given, check_host));
    } else {
        tracepoint!(metrics_exposed(address));
    }
    Ok(Box::pin(accept(listener, router)))
}

/// A web page could point its own name at loopback, and then read the replies as its own. It cannot
/// do that with an address, with `localhost`, or with the name that `--metrics` was `given`.
async fn check_host<B>(
    State(given): State<String>,
    request: Request<B>,
) -> Result<Request<B>, (StatusCode, &'static str)> {
    let name = |authority: &[u8]| {
        let authority = Authority::try_from(authority).ok()?;
        Some(authority.host().trim_matches(['[', ']']).to_ascii_lowercase())
    };
    let is_ours = |host: &String| {
        host == "localhost"
            || host.parse::<IpAddr>().is_ok()
            || Some(host) == name(given.as_bytes()).as_ref()
    };
    match request.headers().get(HOST) {
        Some(host) if !name(host.as_bytes()).as_ref().is_some_and(is_ours) => {
            Err((StatusCode::FORBIDDEN, OTHER_HOST))
        }
        _ => Ok(request),
    }
}

struct Connection {
    peer: SocketAddr,
    is_scrape: Arc<AtomicBool>,
    task: AbortOnDropHandle<()>,
}

async fn accept(listener: TcpListener, router: Router) -> anyhow::Result<()> {
    let (mut open, limit) = (Vec::<Connection>::new(), host::metrics_connections() as usize);
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracepoint!(accept_failed(SERVICE, error));
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            }
        };
        open.retain(|connection| !connection.task.is_finished());
        // The oldest gives way, and scrapes last. Refusing the newest would let idle peers fail the
        // health check.
        if open.len() >= limit {
            let oldest = open.iter().position(|it| !it.is_scrape.load(Ordering::Relaxed));
            let Connection { peer, task, .. } = open.remove(oldest.unwrap_or(0));
            tracepoint!(connection_dropped(SERVICE, peer, "it gave way to a newer connection"));
            task.abort();
            // Its descriptor is free only then.
            let _ = task.await;
        }
        let is_scrape = Arc::<AtomicBool>::default();
        let task = tokio::spawn(serve(stream, peer, router.clone(), is_scrape.clone()));
        open.push(Connection { peer, is_scrape, task: AbortOnDropHandle::new(task) });
    }
}

async fn serve(stream: TcpStream, peer: SocketAddr, router: Router, is_scrape: Arc<AtomicBool>) {
    let respond = service_fn(|request: Request<_>| {
        is_scrape.store(request.uri().path() == "/metrics", Ordering::Relaxed);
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

const OTHER_HOST: &str =
    "on loopback, ask for localhost or an IP address; have a proxy send one as Host\n";
const UNKNOWN_SCOPE: &str = "scope is client-totals, or the number of a client\n";
const NOT_FOUND: &str = "not found; there are /, /metrics, /snapshot and /healthz\n";

struct Routes {
    context: Context,
    started: SystemTime,
    /// How many get series of their own.
    clients: usize,
    page: LivePage,
    /// Scrapes have their own, so that they do not wait behind the readers of the page.
    for_scrapes: Renderer,
    for_readers: Renderer,
}

fn router(context: &Context, page: LivePage, clients: usize) -> Router {
    let routes = Routes {
        context: context.clone(),
        started: SystemTime::now(),
        clients,
        page,
        for_scrapes: Renderer::default(),
        for_readers: Renderer::default(),
    };
    let headers = [(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Router::new()
        .route("/", get(live_page))
        .route("/metrics", get(scrape))
        .route("/snapshot", get(download))
        .route("/healthz", get(health))
        .fallback((StatusCode::NOT_FOUND, NOT_FOUND))
        .method_not_allowed_fallback(async || {
            (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "GET, HEAD")], "only GET and HEAD\n")
        })
        .layer(map_response(move |reply: Response| std::future::ready((headers.clone(), reply))))
        .with_state(Arc::new(routes))
}

async fn health(State(routes): State<Arc<Routes>>) -> (StatusCode, &'static str) {
    if routes.context.stop.is_cancelled() {
        return (StatusCode::SERVICE_UNAVAILABLE, "stopping\n");
    }
    (StatusCode::OK, "ok\n")
}

async fn scrape(State(routes): State<Arc<Routes>>, uri: Uri, headers: HeaderMap) -> Response {
    let accept = headers.get_all(ACCEPT).iter().filter_map(|line| line.to_str().ok());
    let exposition = Exposition::accepted(&accept.collect::<Vec<_>>().join(","));
    let renderer = routes.for_scrapes.clone();
    let render = move |asked| {
        let snapshot = routes.context.statistics.read_own_since(asked);
        let process = host::process(routes.started);
        metrics::render(&snapshot, routes.clients, &process, exposition)
    };
    renderer.reply(uri, exposition.content_type(), render).await
}

async fn live_page(
    State(routes): State<Arc<Routes>>,
    uri: Uri,
    Query(query): Query<PageQuery>,
) -> Response {
    let renderer = routes.for_readers.clone();
    let render = move |asked| {
        let snapshot = routes.context.statistics.read_since(asked);
        routes.page.render(&query, &snapshot, clock::now()).map(String::into_bytes)
    };
    renderer.reply(uri, "text/html; charset=utf-8", render).await
}

/// `top` asks with `?scope=` for only what it shows, as it does over gRPC.
async fn download(
    State(routes): State<Arc<Routes>>,
    uri: Uri,
    Query(query): Query<HashMap<String, String>>,
) -> Response {
    let scope = match query.get("scope").map(|scope| (&**scope, scope.parse())) {
        None => None,
        Some(("client-totals", _)) => Some(Scope::ClientTotals),
        Some((_, Ok(number))) => Some(Scope::Client(number)),
        Some(_) => return (StatusCode::BAD_REQUEST, UNKNOWN_SCOPE).into_response(),
    };
    let renderer = routes.for_readers.clone();
    let render = move |asked| {
        let whole = routes.context.statistics.read_since(asked);
        let part = scope.map(|scope| whole.within(scope));
        Ok(to_json(part.as_ref().unwrap_or(&whole)).into_bytes())
    };
    renderer.reply(uri, "application/json", render).await
}

/// Makes replies one at a time, so that they take no more than one core.
#[derive(Clone, Default)]
struct Renderer(Arc<Mutex<Vec<Rendered>>>);

struct Rendered {
    uri: Uri,
    content_type: &'static str,
    began: Instant,
    body: Bytes,
}

impl Renderer {
    /// Those who have waited for the same reply since before it was begun all share it. `render`
    /// gets the instant at which it was asked for.
    async fn reply(
        self,
        uri: Uri,
        content_type: &'static str,
        render: impl FnOnce(Instant) -> anyhow::Result<Vec<u8>> + Send + 'static,
    ) -> Response {
        let asked = Instant::now();
        let mut recent = self.0.lock_owned().await;
        // The lock is taken in order of asking, so what is too old now is too old for all who follow.
        recent.retain(|reply| reply.began > asked);
        let shared = recent.iter().find(|it| it.uri == uri && it.content_type == content_type);
        let body = match shared {
            Some(reply) => Ok(reply.body.clone()),
            // A peer that hangs up does not stop this work, so the lock goes with it.
            None => spawn_blocking(move || {
                let began = Instant::now();
                let body = Bytes::from(render(asked)?);
                recent.push(Rendered { uri, content_type, began, body: body.clone() });
                Ok(body)
            })
            .await
            .unwrap_or_else(|panic| Err(anyhow::Error::from(panic))),
        };
        match body {
            Ok(body) => ([(CONTENT_TYPE, content_type)], body).into_response(),
            Err(error) => {
                (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")).into_response()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU8;

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn only_those_who_wait_together_for_the_same_reply_share_it() {
        let (renderer, made) = (Renderer::default(), Arc::new(AtomicU8::new(0)));
        // Each reply is the number of those made before it.
        let ask = async |(uri, content_type)| {
            let made = made.clone();
            let render = move |_| Ok(vec![made.fetch_add(1, Ordering::Relaxed)]);
            let reply = renderer.clone().reply(Uri::from_static(uri), content_type, render).await;
            axum::body::to_bytes(reply.into_body(), 1).await.unwrap()[0]
        };
        let page = ("/", "text/html");
        let requests = [page, ("/?client=1", "text/html"), page, ("/", "text/plain"), page];
        let busy = renderer.0.lock().await;
        let (replies, ()) = tokio::join!(join_all(requests.map(&ask)), async { drop(busy) });
        assert_eq!(replies, [0, 1, 0, 2, 0]);
        assert_eq!(ask(page).await, 3);
    }
}
