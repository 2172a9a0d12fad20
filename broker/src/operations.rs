//! The plain HTTP listener: probes, metrics and the broker's public keys. Nothing here is secret or changes state.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::json;
use strongroom_protocol::token::Jwk;

use crate::service::{Arrival, Service};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// Anyone who reaches this port may ask, so the store is asked for the waiting requests no more often than this.
const COUNT_LIFETIME: Duration = Duration::from_secs(1);
/// A store that hangs must not take the other metrics with it.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);
const TEXT: &str = "text/plain; charset=utf-8";

pub(crate) async fn serve(service: Arc<Service>, Arrival { stream, ticket, .. }: Arrival) {
    let service = &*service;
    let respond = service_fn(|request: Request<Incoming>| async move {
        let (status, kind, body) = match *request.method() {
            Method::GET | Method::HEAD => route(service, request.uri().path()).await,
            _ => (StatusCode::METHOD_NOT_ALLOWED, TEXT, "only GET is served\n".into()),
        };
        let response = Response::builder().status(status).header(CONTENT_TYPE, kind).body(Full::<Bytes>::from(body));
        Ok::<_, Infallible>(response.expect("the header is valid"))
    });
    let mut http = http1::Builder::new();
    let connection =
        http.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES).serve_connection(TokioIo::new(stream), respond);
    tokio::select! {
        _ = tokio::time::timeout(REQUEST_TIMEOUT, connection) => {}
        () = ticket.evicted() => {}
        () = service.stopping.cancelled() => {}
    }
}

async fn route(service: &Service, path: &str) -> (StatusCode, &'static str, String) {
    let reload_failed = service.reload_failed.load(Ordering::Relaxed);
    if let Some(file) = service.minter.settings().issuer.as_ref().and_then(|issuer| issuer.file_at(path)) {
        return (StatusCode::OK, "application/json", file.to_string());
    }
    match path {
        "/healthz" if service.store.trouble.has_changed().is_err() => {
            (StatusCode::INTERNAL_SERVER_ERROR, TEXT, "the store's thread has stopped; restart the broker\n".into())
        }
        "/healthz" => (StatusCode::OK, TEXT, "alive\n".into()),
        "/readyz" if reload_failed => {
            let text = "the configuration could not be reloaded; see the broker's log, mend it, and send SIGHUP\n";
            (StatusCode::SERVICE_UNAVAILABLE, TEXT, text.into())
        }
        "/readyz" if store_works(service) => (StatusCode::OK, TEXT, "ready\n".into()),
        "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, TEXT, "the store is unavailable; see the broker's log\n".into()),
        "/metrics" => (StatusCode::OK, "text/plain; version=0.0.4", metrics(service).await),
        "/.well-known/jwks.json" => {
            let keys = Vec::from_iter(service.tls().identity.public_keys().into_iter().map(Jwk::from));
            (StatusCode::OK, "application/jwk-set+json", json!({ "keys": keys }).to_string())
        }
        _ => (StatusCode::NOT_FOUND, TEXT, "try /healthz, /readyz, /metrics or /.well-known/jwks.json\n".into()),
    }
}

fn store_works(service: &Service) -> bool {
    service.store.trouble.borrow().is_none() && service.store.trouble.has_changed().is_ok()
}

async fn metrics(service: &Service) -> String {
    let waiting = approvals_waiting(service).await;
    let enclaves = service.limits.enclaves - service.places.available_permits();
    let restored = service.store.catalog.borrow().iter().filter(|(_, grants)| grants.restored).count();
    let reload_failed = service.reload_failed.load(Ordering::Relaxed);
    let mut gauges = vec![
        ("enclaves", "Admitted enclaves that are connected", enclaves as u64),
        ("enclaves_limit", "How many enclaves may be connected", service.limits.enclaves as u64),
        ("unproven_connections", "Connections that wait for a verdict", service.gate.occupancy() as u64),
        ("store_up", "1 if the store works", store_works(service).into()),
        ("reload_failed", "1 if the latest SIGHUP found a mistake in the configuration", reload_failed.into()),
        ("restored_deployments", "Deployments that wait for an owner's review", restored as u64),
        ("log_entries", "Entries in the audit log", service.store.head.borrow().sequence),
        ("emulated", "1 if this broker trusts an emulated root", service.trust.is_emulated().into()),
    ];
    gauges.extend(waiting.map(|count| ("approvals_waiting", "Requests that wait for approval", count as u64)));
    service.metrics.render(&gauges)
}

async fn approvals_waiting(service: &Service) -> Option<usize> {
    let mut latest = service.metrics.approvals_waiting.lock().await;
    if let Some((_, count)) = latest.filter(|(counted, _)| counted.elapsed() < COUNT_LIFETIME) {
        return count;
    }
    let counting = service.store.read(|store| store.count_waiting_approvals());
    let count = tokio::time::timeout(COUNT_TIMEOUT, counting).await.ok().and_then(Result::ok);
    *latest = Some((Instant::now(), count));
    count
}
