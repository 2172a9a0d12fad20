//! The page's own files, which are built into the command.

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$((concat!("/", $name), include_str!(concat!("web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "shell.css",
    "parts.css",
    "pages.css",
    "api.mjs",
    "chart.mjs",
    "dom.mjs",
    "format.mjs",
    "frame.mjs",
    "live.mjs",
    "main.mjs",
    "parts.mjs",
    "revoking.mjs",
    "route.mjs",
    "pages/call.mjs",
    "pages/calls.mjs",
    "pages/enclaves.mjs",
    "pages/grants.mjs",
    "pages/requests.mjs",
    "pages/revocation.mjs",
];

pub(super) fn routes() -> Router {
    FILES.iter().fold(Router::new(), |router, &(path, text)| {
        let (path, kind) = match path.rsplit('.').next() {
            Some("html") => ("/", "text/html; charset=utf-8"),
            Some("css") => (path, "text/css; charset=utf-8"),
            Some("svg") => (path, "image/svg+xml"),
            _ => (path, "text/javascript; charset=utf-8"),
        };
        router.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], text) }))
    })
}
