//! A running stack with scripted agents, a mock that stands for every upstream and the issuer, and its users.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use strongroom_client::Bundle;
use strongroom_protocol::SigningKey;
use strongroom_protocol::receipt::{Receipt, VerifiedReceipt};
use strongroom_protocol::token::Jwk;
use strongroom_test_support::api::{self, Api};
use strongroom_test_support::{Daemon, Project, WAIT_TIMEOUT, mode, wait_for};

pub(crate) const MODEL_KEY: &str = "sk-model-0123456789abcdef";
pub(crate) const ISSUER: &str = "https://login.test";
pub(crate) const MOCK: &str = "dial = '$MOCK'\nca = 'ca.pem'";
const HOSTS: [&str; 6] = ["login.test", "model.test", "repo.test", "page.test", "evil.test", "calendar.test"];

fn root() -> &'static str {
    if mode() == "vm" { "root.debian = ['python3', 'curl']" } else { "" }
}

pub(crate) fn agent(name: &str, keys: &str) -> String {
    format!("[agents.{name}]\ncommand = ['/usr/bin/python3', '/tool/agent.py']\nfiles = 'agent'\n{}\n{keys}\n", root())
}

pub(crate) fn tool(name: &str, shell: &str, keys: &str) -> String {
    format!("[tools.{name}]\ncommand = ['sh', '-c', {shell:?}]\n{}\n{keys}\n", root())
}

/// The table `staff`, for those in the group `eng`.
pub(crate) fn staff(keys: &str) -> String {
    let oidc =
        format!("url = '{ISSUER}', audience = 'strongroom', claims.groups = ['eng'], dial = '$MOCK', ca = 'ca.pem'");
    format!("[callers.staff]\noidc = {{ {oidc} }}\n{keys}\n")
}

pub(crate) fn model() -> String {
    format!(
        "[secrets.model]\nfrom = 'env:MODEL_KEY'\n[upstreams.model]\nurl = 'https://model.test'\n{MOCK}\n\
         auth = {{ type = 'bearer', secret = 'model' }}\nallow = ['POST /**']\nrecord = 'after'\n"
    )
}

pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

pub(crate) fn jwt(key: &SigningKey, header: &Value, claims: &Value) -> String {
    let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(key.sign(signed.as_bytes())))
}

pub(crate) fn claims(subject: &str) -> Value {
    json!({ "iss": ISSUER, "aud": "strongroom", "sub": subject, "groups": ["all", "eng"], "exp": now() + 3600 })
}

pub(crate) struct World {
    pub(crate) api: Api,
    pub(crate) issuer: SigningKey,
    /// What the issuer publishes.
    pub(crate) keys: Arc<Mutex<Vec<Value>>>,
}

impl World {
    pub(crate) fn new() -> Self {
        let issuer = SigningKey::generate();
        let keys = Arc::new(Mutex::new(vec![json!(Jwk::from(issuer.public()))]));
        let published = keys.clone();
        let api = Api::with_routes(&HOSTS, move |request| {
            let document = match request.path() {
                "/.well-known/openid-configuration" => {
                    json!({ "issuer": ISSUER, "jwks_uri": format!("{ISSUER}/keys") })
                }
                "/keys" => json!({ "keys": *published.lock().unwrap() }),
                // Whose token it was, without the token.
                "/whose" => request.header("authorization").rsplit('-').next().into(),
                _ => return api::usual(request),
            };
            api::respond(200, &[], document.to_string())
        });
        Self { api, issuer, keys }
    }

    /// With the tool `echo`. `$MOCK` stands for the mock's address.
    pub(crate) fn project(&self, manifest: &str) -> Project {
        let manifest =
            format!("{manifest}\n{}", tool("echo", "cat", "")).replace("$MOCK", &self.api.address.to_string());
        let project = Project::new(&manifest).env("MODEL_KEY", MODEL_KEY);
        if let Ok(platform) = std::env::var("STRONGROOM_TEST_PLATFORM") {
            project.extend(&format!("[machine]\nplatform = '{platform}'"));
        }
        project.write("ca.pem", &self.api.ca);
        project.write("agent/agent.py", include_str!("fixtures/agent.py"));
        project
    }

    pub(crate) fn token(&self, claims: &Value) -> String {
        jwt(&self.issuer, &json!({ "alg": "EdDSA" }), claims)
    }
}

pub(crate) struct Lab {
    pub(crate) up: Daemon,
    pub(crate) address: SocketAddr,
    pub(crate) project: Project,
    pub(crate) world: World,
}

impl Lab {
    pub(crate) fn start(manifest: &str) -> Self {
        let world = World::new();
        Self::of(world.project(manifest), world)
    }

    pub(crate) fn of(project: Project, world: World) -> Self {
        let up = project.up(&mode());
        let connection: Value = serde_json::from_str(&project.read(".strongroom/local.connection.json")).unwrap();
        Self { up, address: connection["addresses"][0].as_str().unwrap().parse().unwrap(), project, world }
    }

    pub(crate) fn user(&self, subject: &str) -> User {
        User::new(self.address, &self.world.token(&claims(subject)))
    }

    /// Approves or denies the next request that waits, and returns it.
    pub(crate) fn settle(&self, verdict: &str) -> Value {
        let waiting = wait_for("a request", || {
            self.project.run_json("status").json()["deployments"][0]["approvals"].get(0).cloned()
        });
        self.project.run(&[verdict, waiting["id"].as_str().unwrap()]).ok();
        waiting
    }
}

/// It takes any certificate. The SDKs' tests are those of checking one.
#[derive(Clone)]
pub(crate) struct User {
    client: Client,
    address: SocketAddr,
    headers: HeaderMap,
}

impl User {
    pub(crate) fn new(address: SocketAddr, token: &str) -> Self {
        let client = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).timeout(WAIT_TIMEOUT);
        let client = client.redirect(reqwest::redirect::Policy::none()).pool_idle_timeout(Duration::from_secs(10));
        let this = Self { client: client.build().unwrap(), address, headers: HeaderMap::new() };
        this.with("authorization", &format!("Bearer {token}"))
    }

    pub(crate) fn with(&self, name: &'static str, value: &str) -> Self {
        let mut this = self.clone();
        this.headers.insert(name, value.parse().unwrap());
        this
    }

    /// `line` is a method and a path.
    pub(crate) fn request(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        let url = format!("https://{}{path}", self.address);
        self.client.request(method.parse::<Method>().unwrap(), url).headers(self.headers.clone())
    }

    pub(crate) fn send(&self, line: &str, body: impl ToString) -> Answer {
        self.request(line).body(body.to_string()).send().unwrap().into()
    }

    pub(crate) fn get(&self, path: &str) -> Answer {
        self.request(&format!("GET {path}")).send().unwrap().into()
    }

    /// See `fixtures/agent.py`.
    pub(crate) fn ask(&self, agent: &str, steps: Value) -> Answer {
        self.send(&format!("POST /agents/{agent}/do"), steps)
    }

    #[track_caller]
    pub(crate) fn step(&self, agent: &str, step: Value) -> Value {
        self.ask(agent, json!([step])).json()[0].take()
    }

    #[track_caller]
    pub(crate) fn bundle(&self, headers: &HeaderMap) -> Bundle {
        serde_json::from_value(self.get(headers["strongroom-receipt"].to_str().unwrap()).json()).unwrap()
    }

    #[track_caller]
    pub(crate) fn receipt(&self, headers: &HeaderMap) -> Receipt {
        let bundle = self.bundle(headers);
        open(&bundle.signed, &bundle)
    }
}

pub(crate) fn open(signed: &[u8], bundle: &Bundle) -> Receipt {
    VerifiedReceipt::check(signed, &bundle.proof.binding.enclave_key).unwrap().receipt().clone()
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl From<Response> for Answer {
    fn from(response: Response) -> Self {
        Self { status: response.status().as_u16(), headers: response.headers().clone(), text: response.text().unwrap() }
    }
}

impl Answer {
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        serde_json::from_str(&self.text).unwrap()
    }

    /// Returns the message.
    #[track_caller]
    pub(crate) fn refused(&self, status: u16, check: &str) -> String {
        let named = self.headers.get("strongroom-check").map(|check| check.to_str().unwrap());
        assert_eq!((self.status, named), (status, Some(check)), "{self:?}");
        let error = &serde_json::from_str::<Value>(&self.text).unwrap()["error"];
        assert_eq!(error["check"], check);
        error["message"].as_str().unwrap().into()
    }
}

/// All the text of an MCP result.
#[track_caller]
pub(crate) fn said(result: &Value) -> String {
    let blocks = result["content"].as_array().unwrap_or_else(|| panic!("{result}"));
    Vec::from_iter(blocks.iter().filter_map(|block| block["text"].as_str())).join("\n")
}
