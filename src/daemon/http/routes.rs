//! What each path of the metrics port answers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http::header::{ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use http_body::Body;
use http_body_util::Full;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::daemon::{Context, Statistics, host};
use crate::printable::quoted;
use crate::report::html;
use crate::report::metrics::{self, Exposition};
use crate::stats::Snapshot;
use crate::tracepoints::tracepoint;

/// Between two snapshots, so that no scraper can keep the recorder's locks busy.
const REST: Duration = Duration::from_millis(50);

type Reply = Response<Full<Bytes>>;

pub struct Routes {
    statistics: Arc<Statistics>,
    stop: CancellationToken,
    started: SystemTime,
    /// Held while a reply is made, so that they are made one at a time.
    latest: Arc<Mutex<Option<Taken>>>,
}

struct Taken {
    began: Instant,
    ended: Instant,
    snapshot: Snapshot,
}

impl Routes {
    pub fn new(context: &Context) -> Self {
        let (statistics, stop) = (context.statistics.clone(), context.stop.clone());
        Self { statistics, stop, started: SystemTime::now(), latest: Arc::default() }
    }

    /// hyper leaves the body out of the reply to a HEAD.
    pub async fn respond(&self, request: &Parts, peer: SocketAddr) -> Reply {
        let path = request.uri.path();
        let reply = match path {
            _ if !matches!(request.method, Method::GET | Method::HEAD) => {
                let mut reply = plain(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD");
                reply.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
                Ok(reply)
            }
            "/metrics" => self.metrics(request).await,
            "/" => self.page().await,
            "/healthz" if self.stop.is_cancelled() => {
                Ok(plain(StatusCode::SERVICE_UNAVAILABLE, "stopping"))
            }
            "/healthz" => Ok(plain(StatusCode::OK, "ok")),
            _ => Ok(plain(StatusCode::NOT_FOUND, "not found; there are /, /metrics and /healthz")),
        };
        let reply = reply.unwrap_or_else(|error| {
            tracepoint!(scrape_failed(peer, format_args!("{error:#}")));
            plain(StatusCode::INTERNAL_SERVER_ERROR, &format!("{error:#}"))
        });
        tracepoint!(scrape_served(peer, quoted(path), reply.body().size_hint().lower()));
        reply
    }

    async fn metrics(&self, request: &Parts) -> anyhow::Result<Reply> {
        let accept = request.headers.get_all(ACCEPT).iter().filter_map(|line| line.to_str().ok());
        let exposition = Exposition::accepted(&accept.collect::<Vec<_>>().join(","));
        let started = self.started;
        let render =
            move |now: &Snapshot| metrics::render(now, &host::process(started), exposition);
        Ok(reply(exposition.content_type(), self.rendered(render).await?))
    }

    async fn page(&self) -> anyhow::Result<Reply> {
        let page = self.rendered(|now| html::report(now).map(String::into_bytes)).await?;
        Ok(reply("text/html; charset=utf-8", page))
    }

    /// Renders a snapshot that is no older than this call. Calls that wait together share one.
    async fn rendered(
        &self,
        render: impl FnOnce(&Snapshot) -> anyhow::Result<Vec<u8>> + Send + 'static,
    ) -> anyhow::Result<Vec<u8>> {
        let asked = Instant::now();
        let mut latest = self.latest.clone().lock_owned().await;
        if let Some(stale) = latest.as_ref().filter(|taken| taken.began <= asked) {
            tokio::time::sleep_until((stale.ended + REST).into()).await;
        }
        let statistics = self.statistics.clone();
        let work = move || {
            latest.take_if(|taken| taken.began <= asked);
            let taken = latest.get_or_insert_with(|| {
                let (began, snapshot) = (Instant::now(), statistics.snapshot());
                Taken { began, ended: Instant::now(), snapshot }
            });
            render(&taken.snapshot)
        };
        tokio::task::spawn_blocking(work).await?
    }
}

fn plain(status: StatusCode, line: &str) -> Reply {
    let mut reply = reply("text/plain; charset=utf-8", format!("{line}\n").into_bytes());
    *reply.status_mut() = status;
    reply
}

fn reply(content_type: &'static str, body: Vec<u8>) -> Reply {
    let mut reply = Response::new(Full::from(body));
    let headers = [
        (CONTENT_TYPE, content_type),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    reply
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}
