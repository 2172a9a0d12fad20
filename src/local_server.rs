//! What the bridge's HTTP mode, the proxy and the console share: a local port, for clients that hold a bearer token.

use std::convert::Infallible;
use std::error::Error;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use strongroom_local::files;
use strongroom_project::project::Project;
use strongroom_protocol::boot::Mode;
use strongroom_protocol::{Check, Digest, Failure, random};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use zeroize::Zeroizing;

use crate::outcome::Outcome;

pub(crate) const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];
/// For a request's head, and at the bridge for each piece of its body.
pub(crate) const READ_TIME: Duration = Duration::from_secs(30);
const MAX_CONNECTIONS: usize = 512;
const FULL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\n\r\ntoo many connections are open\n";
const TOKEN_BYTES: std::ops::RangeInclusive<usize> = 16..=1024;

/// Only the token's digest is kept and compared, so the time that a comparison takes says nothing of the token.
pub(crate) struct Token {
    digest: Digest,
    file: PathBuf,
}

impl Token {
    /// From the file that is `given`, or the `usual` one in the project's state. Makes it if it is missing.
    pub(crate) fn find(given: Option<PathBuf>, project: Option<&Project>, usual: &str) -> Result<Self, Failure> {
        let unnamed = || Failure::usage(Check::Usage, "with --connect, say where the token is kept with --token-file");
        let file = given.or_else(|| Some(project?.state.join(usual))).ok_or_else(unnamed)?;
        Ok(Self { digest: Self::read(&file)?, file })
    }

    fn read(path: &Path) -> Result<Digest, Failure> {
        if !path.exists() {
            files::create_private(path, format!("{}\n", hex::encode(random::<32>())).as_bytes())?;
        }
        let bytes = Zeroizing::new(files::read(path, 2 * TOKEN_BYTES.end())?);
        let token = files::without_bom(&bytes).trim_ascii();
        if !TOKEN_BYTES.contains(&token.len()) || !token.iter().all(u8::is_ascii_graphic) {
            let (least, most) = TOKEN_BYTES.into_inner();
            return Err(files::unreadable(path, format!("a token is one word of {least} to {most} ASCII characters")));
        }
        Ok(Digest::of(token))
    }

    pub(crate) fn is_carried_by<B>(&self, request: &Request<B>) -> bool {
        carries_token(request, self.digest)
    }

    /// Says that `url` is served.
    pub(crate) fn print_ready(&self, url: &str, mode: Mode, json: bool) {
        let token_file = self.file.display().to_string();
        Outcome::text(format!("ready: {url} takes the bearer token in {token_file}"))
            .with_json(json!({ "status": "ready", "url": url, "token_file": token_file, "mode": mode }))
            .print(json);
    }
}

/// Whether the request's bearer token has this digest.
pub(crate) fn carries_token<B>(request: &Request<B>, digest: Digest) -> bool {
    let credentials = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    credentials.is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer") && Digest::of(token.trim().as_bytes()) == digest
    })
}

pub(crate) struct Port {
    socket: TcpListener,
    pub(crate) address: SocketAddr,
}

impl Port {
    pub(crate) async fn bind(address: SocketAddr) -> Result<Self, Failure> {
        let unavailable = |error| Failure::unavailable(Check::Listen, format!("cannot listen on {address}: {error}"));
        let socket = TcpListener::bind(address).await.map_err(unavailable)?;
        Ok(Self { address: socket.local_addr().map_err(unavailable)?, socket })
    }

    pub(crate) async fn serve<A, F, B>(self, answer: A) -> Infallible
    where
        A: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
        F: Future<Output = http::Result<Response<B>>> + Send + 'static,
        B: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let Ok((stream, _)) = self.socket.accept().await else {
                // Most likely out of file descriptors, which a moment may mend.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Ok(place) = places.clone().try_acquire_owned() else {
                let _ = stream.into_std().and_then(|mut stream| stream.write(FULL));
                continue;
            };
            let _ = stream.set_nodelay(true);
            let mut server = hyper::server::conn::http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(READ_TIME);
            let served = server.serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer.clone()));
            let served = served.with_upgrades();
            tokio::spawn(async move {
                let _place = place;
                let _ = served.await;
            });
        }
    }
}
