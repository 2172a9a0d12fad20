//! What `login` makes of metadata, one changed member at a time.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use strongroom_test_support::api::{Api, respond};
use strongroom_test_support::{Daemon, Project, Ran};
use url::Url;

use crate::lab::{self, add_server};
use crate::mock::{self, JSON};

const RESOURCE: &str = "/.well-known/oauth-protected-resource/mcp";
const PROVIDER: &str = "/.well-known/oauth-authorization-server";
const CLIENT_SECRET: &str = "client-secret-81d3f6";

/// A resource and its provider, which serve `documents` by host and path.
struct World {
    api: Api,
    project: Project,
    documents: Arc<Mutex<Value>>,
}

fn provider(origin: &str) -> Value {
    json!({
        "issuer": origin,
        "authorization_endpoint": format!("{origin}/authorize"),
        "token_endpoint": format!("{origin}/token"),
        "registration_endpoint": format!("{origin}/register"),
        "code_challenge_methods_supported": ["S256"],
    })
}

fn sound_documents() -> Value {
    let token = json!({ "access_token": "access-71c0e5b2", "expires_in": 3600 });
    json!({
        "mcp.test": { RESOURCE: { "resource": "https://mcp.test/mcp", "authorization_servers": ["https://login.test"] } },
        "login.test": { PROVIDER: provider("https://login.test"), "/token": token, "/register": { "client_id": "made" } },
        "other.test": { PROVIDER: provider("https://other.test"), "/token": token },
    })
}

impl World {
    fn new(keys: &str) -> Self {
        let documents = Arc::new(Mutex::new(sound_documents()));
        let served = documents.clone();
        let (api, project) =
            mock::start(move |request| match &served.lock().unwrap()[request.header("host")][request.path()] {
                Value::String(location) => Some(respond(302, &[("location", location)], "")),
                Value::Null => (request.path() != "/mcp").then(|| respond(404, &[], "")),
                document => Some(respond(200, &[JSON], document.to_string())),
            });
        add_server(&project, "s", "/mcp", api.address, "auth = { type = 'bearer', secret = 's' }");
        project.extend(&format!(
            "[secrets.s.oauth]\nresource = 'https://mcp.test/mcp'\n{}\n{keys}",
            lab::here(api.address)
        ));
        Self { api, project: project.env("CLIENT_SECRET", CLIENT_SECRET), documents }
    }

    /// Restores the documents, and then changes the member at `path`.
    fn change(&self, path: &[&str], value: Value) {
        let mut documents = self.documents.lock().unwrap();
        *documents = sound_documents();
        *path.iter().fold(&mut *documents, |inner, key| &mut inner[*key]) = value;
    }

    /// Plays the browser, which comes back with a code and `more`. `meanwhile` runs while it is away.
    fn log_in(&self, more: &str, meanwhile: impl FnOnce()) -> (Option<i32>, String) {
        let login = Daemon::start(self.project.line("login s --no-browser"));
        let url: Url = login.logged("/authorize?").parse().unwrap();
        let asked = |name| url.query_pairs().find(|(key, _)| key == name).unwrap().1;
        meanwhile();
        let back = format!("{}?code=c&state={}{more}", asked("redirect_uri"), asked("state"));
        Ran::of(self.project.program("curl", "-sS --noproxy '*'").arg(back)).succeeded();
        let code = login.wait().code();
        (code, login.logged(if code == Some(0) { "no refresh token" } else { "error [" }))
    }
}

#[test]
fn an_optional_login_is_left_out_until_it_is_made() {
    let world = World::new("optional = true");
    let (_stack, mut agent) = lab::start(&world.project);
    assert_eq!(agent.text("s__act", json!({})), "/mcp");
    assert!(world.api.seen("").iter().all(|request| !request.headers.contains_key("authorization")));
    assert_eq!(world.log_in("", || {}).0, Some(0));
    strongroom_test_support::wait_until("the token", || agent.text("s__act", json!({})).starts_with("/mcp Bearer ***"));

    let needed = World::new("");
    assert!(needed.project.run_json("call s__act").failed(4, "login").contains("strongroom login s"));
    assert!(needed.api.seen("").is_empty());
}

#[test]
fn metadata_cannot_lead_to_this_machine_or_speak_for_another() {
    let world = World::new("");
    assert_eq!(world.log_in("", || {}).0, Some(0));
    let own = TcpListener::bind("127.0.0.1:0").unwrap();
    own.set_nonblocking(true).unwrap();
    let port = own.local_addr().unwrap().port();
    let (resource, provider) = (|key| vec!["mcp.test", RESOURCE, key], |key| vec!["login.test", PROVIDER, key]);
    let (literal, named) = (format!("https://127.0.0.1:{port}/"), format!("https://localhost:{port}/"));
    let cases = [
        (resource("authorization_servers"), json!([literal]), "mint_address", "not a public address"),
        (resource("authorization_servers"), json!(["http://login.test"]), "mint_address", "not https"),
        (vec!["mcp.test", RESOURCE], json!(named), "mint_address", "not a public address"),
        (provider("token_endpoint"), json!(named), "mint_address", "not a public address"),
        (provider("registration_endpoint"), json!(literal), "mint_address", "not a public address"),
        (provider("authorization_endpoint"), json!(literal), "mint_address", "not a public address"),
        (provider("authorization_endpoint"), json!("file:///authorize"), "mint_address", "not a usable URL"),
        (resource("resource"), json!("https://other.test/mcp"), "login", "another resource"),
        (resource("resource"), json!("https://mcp.test/mc"), "login", "another resource"),
        (provider("issuer"), json!("https://other.test"), "login", "another issuer"),
        (provider("code_challenge_methods_supported"), json!(["plain"]), "login", "PKCE"),
        (provider("code_challenge_methods_supported"), json!(null), "login", "PKCE"),
        (provider("registration_endpoint"), json!(null), "login", "`client_id`"),
        (vec!["mcp.test", RESOURCE], json!(null), "login", "asks for no login"),
    ];
    for (path, value, check, reason) in cases {
        world.change(&path, value);
        let said = world.project.run_json("login s --no-browser --timeout 1s").failed(3, check);
        assert!(said.contains(reason), "{path:?}: {said}");
    }
    assert!(own.accept().is_err());
}

#[test]
fn a_code_and_a_clients_secret_go_only_to_the_provider_that_they_belong_to() {
    let world = World::new("client_id = 'own'\nclient_secret = 'env:CLIENT_SECRET'");
    let refused = |(code, said): (Option<i32>, String), reason: &str| {
        assert!(code == Some(3) && said.contains("[login]") && said.contains(reason), "{said}");
    };
    assert_eq!(world.log_in("&iss=https://login.test", || {}).0, Some(0));
    refused(world.log_in("&iss=https://other.test", || {}), "not from https://login.test");
    world.change(&["login.test", PROVIDER, "authorization_response_iss_parameter_supported"], json!(true));
    refused(world.log_in("", || {}), "not from https://login.test");

    let move_away = || world.change(&["mcp.test", RESOURCE, "authorization_servers"], json!(["https://other.test"]));
    refused(world.log_in("&iss=https://login.test", move_away), "the browser was sent elsewhere");
    refused(world.log_in("", || {}), "this client belongs to https://login.test");
    assert_eq!(world.api.seen("/token").len(), 1);

    world.project.extend("issuer = 'https://other.test'");
    assert_eq!(world.log_in("", || {}).0, Some(0));
    assert_eq!(world.api.seen("/token")[1].header("host"), "other.test");
    assert!(world.api.seen("/register").is_empty());
}
