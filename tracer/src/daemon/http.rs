//! The read-only HTTP routes. Anyone who can reach them may read, so they hold no addresses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use super::connections::{self, Outbox, REQUEST_TIMEOUT, SerialExecutor};
use super::metrics;
use super::security::Security;
use super::series::Limits;
use super::watch::{NotWatched, Watch};
use crate::model::finding::Finding;
use crate::model::site::Frame;
use crate::model::snapshot::Snapshot;
use crate::render::{self, Format};

const MAX_REQUEST_BYTES: usize = 16 << 10;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(60);
/// Requests for the overview that come this close together share one snapshot.
const OVERVIEW_REUSE: Duration = Duration::from_millis(500);
const JSON: &str = "application/json";

struct Server {
    watch: Arc<Watch>,
    limits: Limits,
    /// Apart, so that a slow profile delays no scrape.
    overview_executor: SerialExecutor,
    detail_executor: SerialExecutor,
    /// Apart too, so that slow readers of other pages cannot refuse a scrape.
    metrics_outbox: Outbox,
    outbox: Outbox,
    overview: std::sync::Mutex<Option<(Instant, Arc<Snapshot>)>>,
}

pub async fn serve(listener: TcpListener, watch: Arc<Watch>, limits: Limits, security: Security) {
    let server = Server {
        watch,
        limits,
        overview_executor: SerialExecutor::default(),
        detail_executor: SerialExecutor::default(),
        metrics_outbox: Outbox::default(),
        outbox: Outbox::default(),
        overview: Default::default(),
    };
    let router = Router::new()
        .route(
            "/",
            get(async || "/metrics\n/healthz\n/v1/processes\n/v1/incidents\n/debug/pprof/heap\n"),
        )
        .route("/metrics", get(scrape))
        .route("/v1/processes", get(processes))
        .route("/v1/processes/{pid}", get(process))
        .route("/debug/pprof/heap", get(profile))
        .route("/v1/incidents", get(incidents))
        .layer(middleware::from_fn_with_state(security.clone(), require_token))
        // The probes of Kubernetes carry no token.
        .route("/healthz", get(health))
        .with_state(Arc::new(server));
    connections::serve(CONNECTION_LIFETIME, async || {
        let (stream, _) = listener.accept().await?;
        let (router, tls) = (router.clone(), security.tls.clone());
        Ok(async move {
            match tls {
                None => answer(stream, router).await,
                Some(tls) => {
                    let handshake = tokio::time::timeout(REQUEST_TIMEOUT, tls.accept(stream));
                    answer(handshake.await??, router).await
                }
            }
        })
    })
    .await;
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) -> Result<()> {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(MAX_REQUEST_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    Ok(connection.await?)
}

async fn require_token(State(security): State<Security>, request: Request, next: Next) -> Response {
    if security.admits(request.headers()) {
        return next.run(request).await;
    }
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    (StatusCode::UNAUTHORIZED, challenge, "this needs the daemon's bearer token\n").into_response()
}

impl Server {
    fn overview(&self) -> Result<Arc<Snapshot>> {
        let mut cached = self.overview.lock().expect("no panic holds the overview");
        if let Some((at, snapshot)) = &*cached
            && at.elapsed() < OVERVIEW_REUSE
        {
            return Ok(snapshot.clone());
        }
        *cached = None;
        let snapshot = Arc::new(without_addresses(self.watch.snapshot(None, false)?));
        *cached = Some((Instant::now(), snapshot.clone()));
        Ok(snapshot)
    }

    fn with_sites(&self, pid: Option<u32>) -> Result<Snapshot> {
        self.watch.snapshot(pid, true).map(without_addresses)
    }
}

type Shared = State<Arc<Server>>;

async fn health(State(server): Shared) -> (StatusCode, &'static str) {
    match server.watch.is_stalled() {
        false => (StatusCode::OK, "ok\n"),
        true => (StatusCode::SERVICE_UNAVAILABLE, "the search for processes has stalled\n"),
    }
}

async fn scrape(State(server): Shared) -> Response {
    respond(
        server.overview_executor.clone(),
        server.metrics_outbox.clone(),
        metrics::CONTENT_TYPE,
        move || {
            let (snapshot, events) = (server.overview()?, server.watch.events());
            let recent = server.watch.recent(&snapshot);
            Ok(metrics::render(snapshot, events, recent, server.limits)?.into_bytes())
        },
    )
    .await
}

async fn incidents(State(server): Shared) -> Response {
    respond(server.overview_executor.clone(), server.outbox.clone(), JSON, move || {
        json(&server.watch.incidents())
    })
    .await
}

async fn processes(State(server): Shared) -> Response {
    respond(server.overview_executor.clone(), server.outbox.clone(), JSON, move || {
        json(&*server.overview()?)
    })
    .await
}

async fn process(State(server): Shared, Path(pid): Path<u32>) -> Response {
    respond(server.detail_executor.clone(), server.outbox.clone(), JSON, move || {
        json(&server.with_sites(Some(pid))?)
    })
    .await
}

#[derive(Deserialize)]
struct ProfileQuery {
    pid: Option<u32>,
}

async fn profile(State(server): Shared, Query(query): Query<ProfileQuery>) -> Response {
    respond(
        server.detail_executor.clone(),
        server.outbox.clone(),
        "application/octet-stream",
        move || {
            let options = render::Options { format: Format::Pprof, ..render::Options::default() };
            render::snapshot(&server.with_sites(query.pid)?, &options)
        },
    )
    .await
}

async fn respond(
    executor: SerialExecutor,
    outbox: Outbox,
    content_type: &'static str,
    body: impl FnOnce() -> Result<Vec<u8>> + Send + 'static,
) -> Response {
    match executor.run(body).await.map(|body| outbox.admit(body)) {
        Ok(Some(body)) => ([(header::CONTENT_TYPE, content_type)], body).into_response(),
        Ok(None) => (StatusCode::SERVICE_UNAVAILABLE, "too many answers are waiting to be read\n")
            .into_response(),
        Err(error) if error.is::<NotWatched>() => {
            (StatusCode::NOT_FOUND, format!("{error}\n")).into_response()
        }
        Err(error) => {
            log::warn!("cannot answer an HTTP request: {error:#}");
            (StatusCode::INTERNAL_SERVER_ERROR, "failed; see the daemon's log\n").into_response()
        }
    }
}

/// An address would undo the target's address randomisation. Offsets within files are harmless.
/// Titles, the names of files and the addresses of sockets may tell of users, and go too.
fn without_addresses(mut snapshot: Snapshot) -> Snapshot {
    for cgroup in &mut snapshot.cgroups {
        cgroup.remove_names();
        cgroup.findings.iter_mut().flat_map(frames_of).for_each(remove_address);
    }
    for process in &mut snapshot.processes {
        (process.regions, process.title) = (None, None);
        let traced = process.sites.iter_mut().flatten().flat_map(|site| &mut site.stack);
        let found = process.findings.iter_mut().flatten().flat_map(frames_of);
        let profile = process.census.iter_mut().flat_map(|census| &mut census.sites);
        let sampled = profile.flat_map(|site| &mut site.stack);
        traced.chain(found).chain(sampled).for_each(remove_address);
    }
    snapshot
}

fn frames_of(finding: &mut Finding) -> impl Iterator<Item = &mut Arc<Frame>> {
    finding.frame.iter_mut().chain(&mut finding.stack)
}

fn remove_address(frame: &mut Arc<Frame>) {
    if frame.module.starts_with('[') {
        Arc::make_mut(frame).offset = 0;
    }
}

/// A sentence of a finding or an incident may name a frame as `[anonymous]+0x7f…`. The address goes.
fn json(value: &impl Serialize) -> Result<Vec<u8>> {
    let text = serde_json::to_string(value)?;
    let mut pieces = text.split("]+0x");
    let mut body = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        body.push(b']');
        body.extend(piece.trim_start_matches(|c: char| c.is_ascii_hexdigit()).as_bytes());
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::census::{Census, ProfileSite};
    use crate::model::site::{Region, Site};
    use crate::model::snapshot::Process;

    #[test]
    fn only_offsets_within_files_are_served() {
        let address = 0x7f12_3456_7000;
        let frame =
            |module: &str, offset| Frame { module: module.into(), offset, ..Frame::default() };
        let stack: Vec<Arc<Frame>> =
            vec![frame("[anonymous]", address).into(), frame("libz.so.1", 4242).into()];
        let finding = Finding {
            text: format!("{} kept it for {}.", stack[0].name(), stack[1].name()),
            frame: Some(stack[0].clone()),
            stack: stack.clone(),
            ..Finding::default()
        };
        let sampled = ProfileSite { bytes: 1, count: 1, stack: stack.clone(), growth: None };
        let process = Process {
            sites: Some(vec![Site { stack, ..Site::default() }]),
            findings: Some(vec![finding]),
            census: Some(Census { sites: vec![sampled], ..Census::default() }),
            regions: Some(vec![Region { start: address, ..Region::default() }]),
            ..Process::default()
        };
        let snapshot = Snapshot { processes: vec![process], ..Snapshot::default() };
        let json = String::from_utf8(json(&without_addresses(snapshot)).unwrap()).unwrap();
        assert!(!json.contains(&address.to_string()) && json.contains("4242"), "{json}");
        assert!(json.contains("\"[anonymous] kept it for libz.so.1+0x1092.\""), "{json}");
    }
}
