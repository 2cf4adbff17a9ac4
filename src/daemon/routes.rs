//! What each path of the metrics port answers.

use std::convert::Infallible;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::header::{ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::stream;
use jitstat_core::recorder::Scope;
use jitstat_core::report::html::{LivePage, PageQuery};
use jitstat_core::report::metrics;
use jitstat_core::report::metrics::Exposition;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::spawn_blocking;

use super::context::Context;
use super::host;
use crate::clock;
use crate::output::snapshot::write_json;

/// For the replies that peers have yet to take. None counts for more than half of it, so that one
/// peer that stalls holds up no other.
const REPLY_MEMORY: usize = 32 << 20;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
const CHUNK_BYTES: usize = 64 << 10;
const NOT_FOUND: &str = "not found; there are /, /metrics, /snapshot and /healthz\n";

struct Routes {
    context: Context,
    started: SystemTime,
    /// How many get series of their own.
    clients: usize,
    page: LivePage,
    /// Replies are made one at a time, and not before the instant that this holds.
    rendering: Arc<Mutex<Instant>>,
    /// A download holds a full snapshot for as long as its peer reads.
    downloading: Arc<Mutex<()>>,
    reply_memory: Arc<Semaphore>,
}

pub fn router(context: &Context, page: LivePage, clients: usize) -> Router {
    let routes = Routes {
        context: context.clone(),
        started: SystemTime::now(),
        clients,
        page,
        rendering: Arc::new(Mutex::new(Instant::now())),
        downloading: Arc::default(),
        reply_memory: Arc::new(Semaphore::new(REPLY_MEMORY)),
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

async fn scrape(State(routes): State<Arc<Routes>>, headers: HeaderMap) -> Response {
    let accept = headers.get_all(ACCEPT).iter().filter_map(|line| line.to_str().ok());
    let exposition = Exposition::accepted(&accept.collect::<Vec<_>>().join(","));
    let render = move |routes: &Routes| {
        let scope = if routes.clients == 0 { Scope::Totals } else { Scope::ClientTotals };
        let (now, process) = (routes.context.statistics.read(scope), host::process(routes.started));
        metrics::render_with_clients(&now, routes.clients, &process, exposition)
    };
    routes.reply(exposition.content_type(), render).await
}

async fn live_page(State(routes): State<Arc<Routes>>, Query(query): Query<PageQuery>) -> Response {
    let render = move |routes: &Routes| {
        let read = |scope, name: Option<&str>| routes.context.statistics.read_type(scope, name);
        routes.page.render(&query, read, clock::now()).map(String::into_bytes)
    };
    routes.reply("text/html; charset=utf-8", render).await
}

/// Streams the snapshot, since its JSON is too large to keep a copy for each peer.
async fn download(State(routes): State<Arc<Routes>>) -> Response {
    let turn = routes.downloading.clone().lock_owned().await;
    let (sender, mut chunks) = mpsc::channel(1);
    spawn_blocking(move || {
        let (_turn, snapshot) = (turn, routes.context.statistics.read(Scope::All));
        let mut body = BufWriter::with_capacity(CHUNK_BYTES, ChunkSender(sender));
        // The peer sees JSON that is cut short, if it is still there.
        let _ = write_json(&mut body, &snapshot).and_then(|()| body.flush());
    });
    let body = Body::from_stream(stream::poll_fn(move |task| chunks.poll_recv(task)));
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

impl Routes {
    async fn reply(
        self: Arc<Self>,
        content_type: &'static str,
        render: impl FnOnce(&Self) -> anyhow::Result<Vec<u8>> + Send + 'static,
    ) -> Response {
        match self.rendered(render).await {
            Ok(body) => ([(CONTENT_TYPE, content_type)], body).into_response(),
            Err(error) => {
                (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")).into_response()
            }
        }
    }

    async fn rendered(
        self: Arc<Self>,
        render: impl FnOnce(&Self) -> anyhow::Result<Vec<u8>> + Send + 'static,
    ) -> anyhow::Result<Bytes> {
        let mut turn = self.rendering.clone().lock_owned().await;
        tokio::time::sleep_until((*turn).into()).await;
        let routes = self.clone();
        // The turn goes along, since a peer that hangs up does not stop this work.
        let (_turn, body) = spawn_blocking(move || {
            let (began, body) = (Instant::now(), render(&routes));
            // So that no scraper can keep the recorder busy.
            *turn = Instant::now() + began.elapsed().min(LONGEST_PAUSE);
            body.map(|body| (turn, body))
        })
        .await??;
        let share = body.len().min(REPLY_MEMORY / 2) as u32;
        let memory = self.reply_memory.clone().acquire_many_owned(share).await?;
        Ok(Bytes::from_owner(ReplyBody { body, _memory: memory }))
    }
}

struct ReplyBody {
    body: Vec<u8>,
    _memory: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for ReplyBody {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

struct ChunkSender(mpsc::Sender<Result<Vec<u8>, Infallible>>);

impl Write for ChunkSender {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(chunk.to_vec())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
