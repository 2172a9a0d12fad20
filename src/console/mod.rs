//! The owner's web page. It is served here, with the owner's key, so that the broker needs no web surface.
//!
//! The page in `web/` is static. It posts JSON to `/api`, and each route there asks the broker, which decides what the key
//! may do.

mod answer;
mod api;
mod broker;
mod files;
mod guard;

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use futures_util::TryFutureExt;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use strongroom_protocol::Digest;

pub(crate) use self::broker::Broker;
use self::guard::Guard;
use crate::local_server::Port;

const MAX_BODY_BYTES: usize = 64 << 10;

/// `token` is the digest of the start-up token.
pub(crate) async fn serve(port: Port, token: Digest, broker: Broker) -> Infallible {
    let guard = Arc::new(Guard { address: port.address, token });
    let api = api::routes()
        .with_state(Arc::new(broker))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(guard.clone(), guard::token_holder_only));
    let site = files::routes().nest("/api", api).layer(from_fn_with_state(guard, guard::own_page_only));
    let service = TowerToHyperService::new(site);
    port.serve(move |request| service.call(request).map_err(|never| match never {})).await
}
