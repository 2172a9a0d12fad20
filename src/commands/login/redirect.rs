//! The address on loopback to which a provider sends the browser back.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use http::{Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use strongroom_protocol::minting::Authorization;
use strongroom_protocol::{Check, Digest, Failure, Secret, random};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use url::Url;

const USUAL_URL: &str = "http://127.0.0.1:0/callback";
const MAX_REQUEST_BYTES: usize = 64 << 10;
const MAX_CONNECTIONS: usize = 64;
const REQUEST_TIME: Duration = Duration::from_secs(10);

pub(crate) struct Attempt {
    listener: TcpListener,
    pub(crate) redirect_url: Url,
    verifier: Secret,
    expected: Arc<Expected>,
}

struct Expected {
    path: String,
    state: String,
    issuer: Option<Issuer>,
}

/// What the `iss` of the browser's answer must be (RFC 9207).
pub(crate) struct Issuer {
    pub(crate) name: String,
    /// If not, an answer without one passes.
    pub(crate) is_promised: bool,
}

fn unguessable() -> String {
    URL_SAFE_NO_PAD.encode(random::<32>())
}

impl Attempt {
    pub(crate) async fn begin(redirect_url: Option<&Url>, issuer: Option<Issuer>) -> Result<Self, Failure> {
        let mut redirect_url = redirect_url.cloned().unwrap_or_else(|| USUAL_URL.parse().expect("it is a URL"));
        let port = redirect_url.port().unwrap_or(80);
        let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let (address, listener) =
            bound.and_then(|listener| Ok((listener.local_addr()?, listener))).map_err(|error| {
                let remedy = "stop what holds it, or change `redirect_url`";
                Failure::unavailable(Check::Listen, format!("cannot listen on port {port}: {error}; {remedy}"))
            })?;
        redirect_url.set_port(Some(address.port())).expect("it has a host");
        let expected = Expected { path: redirect_url.path().into(), state: unguessable(), issuer };
        Ok(Self { listener, redirect_url, verifier: Secret::new(unguessable().into()), expected: expected.into() })
    }

    /// Where the browser goes.
    pub(crate) fn url(&self, mut url: Url, client_id: &str, params: BTreeMap<String, String>) -> Url {
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", client_id)
            .append_pair("redirect_uri", self.redirect_url.as_str())
            .append_pair("state", &self.expected.state)
            .append_pair("code_challenge", &URL_SAFE_NO_PAD.encode(Digest::of(self.verifier.expose()).0))
            .append_pair("code_challenge_method", "S256")
            .extend_pairs(params);
        url
    }

    pub(crate) async fn finish(self) -> Result<Authorization, Failure> {
        let mut visits = JoinSet::new();
        loop {
            tokio::select! {
                Ok((stream, _)) = self.listener.accept(), if visits.len() < MAX_CONNECTIONS => {
                    visits.spawn(visit(stream, self.expected.clone()));
                }
                Some(visited) = visits.join_next() => if let Ok(Some(code)) = visited {
                    return Ok(Authorization::new(code?, self.verifier, self.redirect_url.into()));
                },
                else => return Err(Failure::unavailable(Check::Listen, "cannot accept the browser's connection")),
            }
        }
    }
}

async fn visit(stream: TcpStream, expected: Arc<Expected>) -> Option<Result<Secret, Failure>> {
    let outcome = Mutex::new(None);
    let respond = service_fn(|request| {
        let found = expected.code_in(request.uri());
        let (status, text) = match &found {
            Some(Ok(_)) => (StatusCode::OK, "You can close this page. The terminal says how the login ends.\n"),
            Some(Err(_)) => (StatusCode::BAD_REQUEST, "The login has failed. The terminal says why.\n"),
            None => (StatusCode::NOT_FOUND, "This is not the login that Strongroom waits for.\n"),
        };
        *outcome.lock().expect("no panic holds the outcome") = found;
        let response = Response::builder().status(status).header("content-type", "text/plain; charset=utf-8");
        std::future::ready(Ok::<_, Infallible>(response.body(Full::<Bytes>::from(text)).expect("the header is valid")))
    });
    let mut http = http1::Builder::new();
    let connection =
        http.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES).serve_connection(TokioIo::new(stream), respond);
    let _ = tokio::time::timeout(REQUEST_TIME, connection).await;
    outcome.into_inner().expect("no panic holds the outcome")
}

impl Expected {
    /// `None` for a request without this attempt's `state`, which any web page could make the browser send.
    fn code_in(&self, target: &Uri) -> Option<Result<Secret, Failure>> {
        let only = |name: &str| {
            let mut given = url::form_urlencoded::parse(target.query()?.as_bytes()).filter(|(key, _)| key == name);
            given.next().filter(|_| given.next().is_none()).map(|(_, value)| value.into_owned())
        };
        // Compared by digest, so that the time it takes says nothing of it.
        if target.path() != self.path || Digest::of(only("state")?.as_bytes()) != Digest::of(self.state.as_bytes()) {
            return None;
        }
        let refused = |message: String| Some(Err(Failure::refused(Check::Login, message)));
        let has_iss = url::form_urlencoded::parse(target.query()?.as_bytes()).any(|(key, _)| key == "iss");
        if let Some(Issuer { name, is_promised }) = &self.issuer
            && (has_iss || *is_promised)
            && only("iss").as_ref() != Some(name)
        {
            return refused(format!("the browser's answer is not from {name}; check the secret's addresses"));
        }
        match (only("error"), only("code")) {
            (None, Some(code)) if !code.is_empty() => Some(Ok(Secret::new(code.into()))),
            (error, _) => {
                let said = [error, only("error_description")].into_iter().flatten().collect::<Vec<_>>().join(": ");
                refused(format!("the provider gave no code: {:.300}", said.escape_debug().to_string()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_attempts_answer_from_this_issuer_counts() {
        let read_if = |is_promised, from: &str, to: &str| {
            let issuer = Some(Issuer { name: "https://id.test".into(), is_promised });
            let expected = Expected { path: "/back".into(), state: "S".into(), issuer };
            let target = "/back?code=C&state=S&iss=https%3A%2F%2Fid.test".replace(from, to).parse().unwrap();
            expected
                .code_in(&target)
                .map(|code| code.map(|code| code.expose().to_vec()).map_err(|failure| failure.check))
        };
        let read = |from, to| read_if(true, from, to);
        assert_eq!(read_if(false, "iss=", "x="), Some(Ok(b"C".into())));
        assert_eq!(read_if(false, "id.test", "other.test"), Some(Err(Check::Login)));
        assert_eq!(read("C", "C"), Some(Ok(b"C".into())));
        for (from, to) in [("state=S", "state=T"), ("state=S", "state=S&state=S"), ("&state=S", ""), ("/back", "/")] {
            assert_eq!(read(from, to), None, "{to}");
        }
        for (from, to) in
            [("id.test", "other.test"), ("iss=", "x="), ("code=C", "error=access_denied"), ("C", "C&code=D")]
        {
            assert_eq!(read(from, to), Some(Err(Check::Login)), "{to}");
        }
    }
}
