//! A token service that does as a test says, and the projects that use one.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::stream;
use serde_json::{Value, json};
use strongroom_broker::minting::IssuerKey;
use strongroom_test_support::api::{self, Api, Response, Seen, respond, streamed};
use strongroom_test_support::{Project, Ran, mode, wait_for};

use crate::rig::Site;

/// It has what Basic must encode.
pub(crate) const CLIENT_SECRET: &str = "lasting+canary:7c1e 9b/04%d2";
pub(crate) const CLIENT: &str = "client_id = 'agent:1', client_secret = 'file:client-secret'";
pub(crate) static RSA_KEY: LazyLock<String> = LazyLock::new(|| IssuerKey::generate_pem(false).to_string());

pub(crate) fn nth_token(number: usize) -> String {
    format!("minted-canary-{number:06}")
}

pub(crate) fn json_answer(status: u16, body: Value) -> Response {
    respond(status, &[("content-type", "application/json")], body.to_string())
}

/// Both login.test and api.test. `/token/SECONDS` gives a token with that life, and `/issued` echoes the latest few.
pub(crate) fn service() -> Api {
    let issued = Arc::new(AtomicUsize::new(0));
    Api::with_routes(&["login.test", "api.test", "localhost"], move |request| match request.path() {
        path if path.starts_with("/token/") => {
            let token = nth_token(issued.fetch_add(1, Ordering::SeqCst) + 1);
            json_answer(200, json!({ "access_token": token, "token_type": "Bearer", "expires_in": path[7..] }))
        }
        "/issued" => {
            let own: usize = request.header("authorization").rsplit('-').next().unwrap().parse().unwrap();
            respond(200, &[], format!("{} {} number={own}\n", nth_token(own), nth_token((own - 1).max(1))))
        }
        "/hang" => streamed(stream::pending()),
        "/down" => json_answer(503, json!({ "error": "temporarily_unavailable", "error_description": CLIENT_SECRET })),
        "/mirror" => json_answer(200, json!({ "access_token": CLIENT_SECRET })),
        _ => api::usual(request),
    })
}

pub(crate) fn oauth(service: &Api, path: &str) -> String {
    format!(
        "oauth = {{ token_url = 'https://login.test{path}', ca = 'ca.pem', dial = '{}', {CLIENT} }}",
        service.address
    )
}

/// The keys of a program that uses the upstream `name`, in either mode.
pub(crate) fn using(name: &str) -> String {
    let root = if mode() == "vm" { "root = { debian = ['dash', 'coreutils', 'sed', 'grep', 'curl'] }" } else { "" };
    format!("uses = ['{name}']\nlimits.time = '10m'\n{root}")
}

/// A secret, an upstream at api.test that carries it, and a tool that runs `script`, all called `name`.
pub(crate) fn tool_with(name: &str, secret: &str, api: SocketAddr, script: &str) -> String {
    format!(
        "[secrets.{name}]\n{secret}\n\
         [upstreams.{name}]\nurl = 'https://api.test'\nca = 'ca.pem'\ndial = '{api}'\nallow = ['GET /**']\n\
         auth = {{ type = 'bearer', secret = '{name}' }}\n\
         [tools.{name}]\ncommand = ['sh', '-c', '''{script}''']\n{}\n",
        using(name)
    )
}

/// Its logins are kept in its own folder, under `state`.
pub(crate) fn project(ca: &str, manifest: &str) -> Project {
    let project = Project::new(manifest);
    project.write("ca.pem", ca);
    project.write("client-secret", CLIENT_SECRET);
    project.write("key.pem", &*RSA_KEY);
    let state = project.path("state");
    project.env("XDG_STATE_HOME", state)
}

/// A site whose secret `api` is as `secret` says.
pub(crate) fn site(ca: &str, secret: &str) -> Site {
    let site = Site::new();
    site.write("ca.pem", ca);
    site.write("client-secret", CLIENT_SECRET);
    site.replace("strongroom.toml", "from = \"file:token\"", secret);
    site
}

/// On a busy machine a call can give up waiting for its token, and so is made again.
#[track_caller]
pub(crate) fn once_minted(mut call: impl FnMut() -> Ran) -> Ran {
    let causes = ["has no token yet", "cannot be reached in time", "too slow to ask"];
    let is_early = |ran: &Ran| ran.code == Some(4) && causes.iter().any(|cause| ran.stderr.contains(cause));
    wait_for("a token", || Some(call()).filter(|ran| !is_early(ran)))
}

pub(crate) fn call(project: &Project, tool: &str) -> Ran {
    once_minted(|| project.call(tool, &json!({})))
}

pub(crate) fn form(request: &Seen) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(&request.body).into_owned().collect()
}

/// A JWT's header and claims, unchecked.
pub(crate) fn opened(jwt: &str) -> [Value; 2] {
    [0, 1].map(|part| {
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(jwt.split('.').nth(part).unwrap()).unwrap()).unwrap()
    })
}
