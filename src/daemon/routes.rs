//! What each path of the metrics port answers.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use axum::Router;
use axum::extract::{Query, State};
use axum::http::header::{ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use jitstat_core::formats::snapshot::to_json;
use jitstat_core::report::html::{LivePage, PageQuery};
use jitstat_core::report::metrics;
use jitstat_core::report::metrics::Exposition;
use jitstat_core::snapshot::Snapshot;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::context::Context;
use super::host;
use crate::clock;

const NOT_FOUND: &str = "not found; there are /, /metrics, /snapshot and /healthz\n";

struct Routes {
    context: Context,
    started: SystemTime,
    /// How many get series of their own.
    clients: usize,
    page: LivePage,
    /// Replies are made one at a time, so that they take no more than one core.
    rendering: Arc<Mutex<()>>,
}

pub fn router(context: &Context, page: LivePage, clients: usize) -> Router {
    let routes = Routes {
        context: context.clone(),
        started: SystemTime::now(),
        clients,
        page,
        rendering: Arc::default(),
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
    let render = move |routes: &Routes, snapshot: &Snapshot| {
        let process = host::process(routes.started);
        metrics::render_with_clients(snapshot, routes.clients, &process, exposition)
    };
    routes.reply(exposition.content_type(), render).await
}

async fn live_page(State(routes): State<Arc<Routes>>, Query(query): Query<PageQuery>) -> Response {
    let render = move |routes: &Routes, snapshot: &Snapshot| {
        routes.page.render(&query, snapshot, clock::now()).map(String::into_bytes)
    };
    routes.reply("text/html; charset=utf-8", render).await
}

async fn download(State(routes): State<Arc<Routes>>) -> Response {
    routes.reply("application/json", |_, snapshot| Ok(to_json(snapshot).into_bytes())).await
}

impl Routes {
    async fn reply(
        self: Arc<Self>,
        content_type: &'static str,
        render: impl FnOnce(&Self, &Snapshot) -> anyhow::Result<Vec<u8>> + Send + 'static,
    ) -> Response {
        let asked = Instant::now();
        let turn = self.rendering.clone().lock_owned().await;
        let rendered = spawn_blocking(move || {
            // A peer that hangs up does not stop this work, so the turn ends only with it.
            let _turn = turn;
            render(&self, &self.context.statistics.read_since(asked))
        });
        match rendered.await.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(body) => ([(CONTENT_TYPE, content_type)], body).into_response(),
            Err(error) => {
                (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")).into_response()
            }
        }
    }
}
